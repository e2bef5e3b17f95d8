// Writes bundle/, which the server embeds. With --check it changes nothing, and fails if bundle/ is out of date.

import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { build } from "esbuild";

const BUNDLE = "bundle";
const RULE = "=".repeat(80);
const text = (...path: string[]) => readFileSync(join(...path), "utf8");

const { outputFiles, metafile } = await build({
  entryPoints: ["src/main.tsx", { in: "src/styles/main.css", out: "main" }],
  outdir: BUNDLE,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox128", "safari17.5"],
  legalComments: "none",
  lineLimit: 500,
  banner: { js: "// Generated from console/src. The licences of the libraries in it are in licenses.txt." },
  metafile: true,
  write: false,
});

/** A package's licence file. One that has none states its terms at the top of its source files. */
function notice(name: string, sources: string[]): string {
  const folder = join("node_modules", name);
  const { version, license } = JSON.parse(text(folder, "package.json"));
  const headers = sources.map((source) => text(source).match(/^\/\/ Copyright.*\n(\/\/.*\n)*/)?.[0] ?? "");
  const terms = existsSync(join(folder, "LICENSE"))
    ? text(folder, "LICENSE")
    : [...new Set(headers)].join("\n").replace(/^\/\/ ?/gm, "");
  if (!terms.trim()) throw new Error(`${name} has no licence text`);
  return `${RULE}\n${name} ${version} (${license})\n${RULE}\n\n${terms.trim()}\n\n`;
}

function notices(): string {
  const sources = Object.keys(metafile.inputs).sort();
  const packageOf = (source: string) => source.match(/^node_modules\/((@[^/]+\/)?[^/]+)/)?.[1] ?? [];
  const sourcesOf = (name: string) => sources.filter((source) => packageOf(source) === name);
  const sections = [...new Set(sources.flatMap(packageOf))].map((name) => notice(name, sourcesOf(name)));
  return `${sections.join("")}${RULE}\nThe Apache License, which some of the above name\n${RULE}\n\n${text("../LICENSE")}`;
}

const fresh = new Map([
  ...outputFiles.map((file) => [basename(file.path), file.text] as const),
  ["index.html", text("src/index.html")],
  ["icon.svg", text("src/icon.svg")],
  ["licenses.txt", notices()],
]);
mkdirSync(BUNDLE, { recursive: true });
const committed = new Map(readdirSync(BUNDLE).map((name) => [name, text(BUNDLE, name)]));

// Writing the same bytes again would rebuild the server.
if (!isDeepStrictEqual(fresh, committed)) {
  if (process.argv.includes("--check")) {
    console.error("console/bundle is out of date: run `cargo xtask console build` and commit the result");
    process.exit(1);
  }
  for (const name of committed.keys()) rmSync(join(BUNDLE, name));
  for (const [name, content] of fresh) writeFileSync(join(BUNDLE, name), content);
}
