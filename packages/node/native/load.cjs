// Loads the native binary. This file is never bundled, and names each platform's package so that file tracers see it.

const { existsSync } = require("node:fs");
const { join } = require("node:path");

const PACKAGES = {
  "darwin-arm64": () => require("oncehook-darwin-arm64/oncehook.node"),
  "darwin-x64": () => require("oncehook-darwin-x64/oncehook.node"),
  "linux-arm64-gnu": () => require("oncehook-linux-arm64-gnu/oncehook.node"),
  "linux-arm64-musl": () => require("oncehook-linux-arm64-musl/oncehook.node"),
  "linux-x64-gnu": () => require("oncehook-linux-x64-gnu/oncehook.node"),
  "linux-x64-musl": () => require("oncehook-linux-x64-musl/oncehook.node"),
  "win32-x64-msvc": () => require("oncehook-win32-x64-msvc/oncehook.node"),
};

function libc() {
  // A report would otherwise look up the name of every open socket's peer.
  const { excludeNetwork } = process.report;
  process.report.excludeNetwork = true;
  const { header } = process.report.getReport();
  process.report.excludeNetwork = excludeNetwork ?? false;
  return header.glibcVersionRuntime ? "gnu" : "musl";
}

function platform() {
  const abi = process.platform === "linux" ? `-${libc()}` : process.platform === "win32" ? "-msvc" : "";
  return `${process.platform}-${process.arch}${abi}`;
}

/** A binary that was built from source lies beside this file, and comes first. */
function load() {
  const name = platform();
  const built = join(__dirname, `oncehook.${name}.node`);
  if (existsSync(built)) return require(built);
  if (!PACKAGES[name]) throw new Error(`no binary is published for ${name}: install from git to build one`);
  try {
    return PACKAGES[name]();
  } catch (cause) {
    throw new Error(`oncehook-${name} did not load: install on this platform, with optional dependencies`, { cause });
  }
}

module.exports = { load, platform, platforms: Object.keys(PACKAGES) };
