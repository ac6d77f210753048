// Giving `import` TypeScript and `acpx/flows`.
"use strict";

const { readFileSync } = require("node:fs");
const { isBuiltin } = require("node:module");
const { join } = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");
const { askNow } = require("./channel.cjs");

/** @param {string} path */
const isTyped = (path) => /\.([cm]?ts|[jt]sx)$/.test(path);
/** @param {string} path */
const isInPackage = (path) => path.includes("/node_modules/");
/** @param {string | undefined} url */
const pathOf = (url) => (url?.startsWith("file:") ? fileURLToPath(url) : undefined);
/** @param {{conditions?: string[]}} context */
const isRequire = ({ conditions }) => conditions?.includes("require") ?? true;

/**
 * The file that `specifier` means, unless Node's own rules are to find it.
 * @param {string} specifier
 * @param {string | undefined} path the importer
 * @param {"commonjs" | "module"} format
 */
function resolveSpecially(specifier, path, format) {
  if (specifier === "acpx/flows") return join(__dirname, "flows.cjs");
  if (!path || !isTyped(path) || isBuiltin(specifier) || /^\w+:/.test(specifier)) return null;
  return askNow("resolve", { path, specifier, format });
}

/** @type {import("node:module").ResolveHookSync} */
function resolve(specifier, context, next) {
  const path = isRequire(context) ? null : resolveSpecially(specifier, pathOf(context.parentURL), "module");
  return path ? { url: pathToFileURL(path).href, shortCircuit: true } : next(specifier, context);
}

/** @type {import("node:module").LoadHookSync} */
function load(url, context, next) {
  const path = pathOf(url);
  if (!path || isRequire(context) || path.startsWith(__dirname) || (isInPackage(path) && !isTyped(path))) return next(url, context);
  let source = askNow("compile", { path, format: "module" });
  if (path.endsWith(".cts")) {
    source = `import { createRequire } from "node:module"; export default createRequire(import.meta.url)(${JSON.stringify(path)});`;
  } else if (path.endsWith(".json") && !context.importAttributes?.type) {
    source = `export default JSON.parse(${JSON.stringify(new TextDecoder().decode(readFileSync(path)))});`;
  }
  return source === null ? next(url, context) : { format: "module", source, shortCircuit: true };
}

module.exports = { resolve, load, resolveSpecially, isTyped, isInPackage };
