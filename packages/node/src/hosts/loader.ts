// Finds native/load.cjs from wherever a bundler has put this code. The CommonJS build replaces this file with a `require`.

import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { importByName } from "#by-name";
import type { Native } from "../host.js";
import trace from "./traced.cjs";

export async function loadNative(): Promise<Native> {
  trace(process.platform);
  // Not `new URL("…", import.meta.url)`, which bundlers take for an asset to copy.
  const beside = import.meta.url?.replace(/dist\/esm\/hosts\/loader\.js(\?.*)?$/, "native/load.cjs");
  // webpack fixes `import.meta.url` when it builds, so output that has moved finds the package by its name.
  const loader =
    beside?.endsWith("/load.cjs") && existsSync(/* turbopackIgnore: true */ fileURLToPath(beside))
      ? await import(/* webpackIgnore: true */ /* turbopackIgnore: true */ /* @vite-ignore */ beside)
      : await importByName();
  return loader.default.load();
}
