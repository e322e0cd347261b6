#!/usr/bin/env node
// Fails if the library's docs lack a public item of the last release. Run `cargo doc --all-features` first.
//
//   scripts/check-api.mjs              compares with the list
//   scripts/check-api.mjs DOCS         prints the list for the docs in this folder, after a release
//
// A line of the list that starts with "-" was removed or changed on purpose, and the changelog has its upgrade step.

import { readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const LIST = join(root, "crates/oncehook/tests/released-api.txt");
const ENTITIES = { lt: "<", gt: ">", amp: "&", quot: '"', "#39": "'" };
/** A function or constant; a method or a trait's implementation; a field; a variant. */
const ITEMS =
  /item-decl"><code>(pub (?:async |const )?(?:fn|const|type|static) .*?)<\/code>|code-header">(.*?)<\/h[34]>|class="structfield section-header">.*?<code>(.*?)<\/code>/gs;

const plain = (html) =>
  html
    .replace(/<a href="#" class="tooltip".*?<\/a>|<[^>]*>/gs, "")
    .replace(/&(\w+|#39);/g, (_, name) => ENTITIES[name])
    .replace(/\s+/g, " ")
    .replace(/\( /g, "(")
    .replace(/, ?(\)|$)/g, "$1")
    .trim();

function items(docs) {
  const pages = readdirSync(docs, { recursive: true }).filter((path) => /(^|\/)\w+\.\w+\.html$/.test(path));
  return pages.sort().flatMap((path) => {
    const html = readFileSync(join(docs, path), "utf8");
    if (html.includes('http-equiv="refresh"')) return [];
    const name = path.replace(/\w+\.(\w+)\.html$/, "$1").replaceAll("/", "::");
    // Other crates' blanket implementations, and the methods of implemented traits, are not ours to keep.
    const [own] = html.split('id="blanket-implementations"');
    const [inherent, traits = ""] = own.split(/id="(?:trait|synthetic)-implementations"(.*)/s);
    const lines = (part) => [...part.matchAll(ITEMS)].map((found) => plain(found.slice(1).join("")));
    const kept = lines(traits).filter((line) =>
      /^impl(?!.*\b(Freeze|\w*Unpin|\w*UnwindSafe|Structural\w*|\w*Schema) for)(?!.* !)/.test(line),
    );
    const open = own.includes("#[non_exhaustive]") ? [] : ["is exhaustive"];
    return ["exists", ...open, ...lines(inherent), ...kept].map((line) => `${name}: ${line}`);
  });
}

if (process.argv[2]) {
  console.log([...new Set(items(process.argv[2]))].join("\n"));
} else {
  const now = new Set(items(resolve(root, process.env.CARGO_TARGET_DIR ?? "target", "doc/oncehook")));
  const wanted = readFileSync(LIST, "utf8").trim().split("\n");
  const wrong = wanted.filter((line) => (line.startsWith("- ") ? now.has(line.slice(2)) : !now.has(line)));
  for (const line of wrong) console.error(line.startsWith("- ") ? `still there: ${line.slice(2)}` : `gone: ${line}`);
  console.log(`check-api: ${wanted.length - wrong.length} of ${wanted.length} items are as listed`);
  process.exitCode = wrong.length > 0 ? 1 : 0;
}
