import fs = require("node:fs");
import path = require("node:path");

/**
 * Turbopack ships the files that code is seen to look at, and cannot follow the loader, which it must not bundle.
 * Looking at them here brings them into standalone output and serverless functions with no `next.config` line.
 */
function trace(platform: string): void {
  fs.existsSync(path.join(__dirname, "../../../native/load.cjs"));
  fs.existsSync(path.join(__dirname, `../../../native/oncehook.${platform}.node`));
  fs.existsSync(path.join(__dirname, `../../../../oncehook-${platform}/oncehook.node`));
}

export = trace;
