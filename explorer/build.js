// Bundle the page's script and styles into the Python package, which then needs no Node.
// With --check, only say whether the bundles there are current.

import { readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const licence = readFileSync("node_modules/preact/LICENSE", "utf8").trim();
const origin = "Built from explorer/ in detmap's source. Do not edit.";

const { outputFiles } = buildSync({
  entryPoints: [
    { in: "src/main.tsx", out: "explorer" },
    { in: "styles/index.css", out: "explorer" },
  ],
  outdir: "../detmap/report/static",
  banner: { js: `/* ${origin}\n\nIt includes Preact:\n\n${licence} */`, css: `/* ${origin} */` },
  bundle: true,
  minify: true,
  lineLimit: 200,
  format: "esm",
  target: "es2022",
  write: false,
});

for (const { path, text } of outputFiles) {
  if (!process.argv.includes("--check")) {
    writeFileSync(path, text);
  } else if (readFileSync(path, "utf8").replaceAll("\r\n", "\n") !== text) {
    console.error(`${path} is out of date: run "npm run build" in explorer/`);
    process.exitCode = 1;
  }
}
