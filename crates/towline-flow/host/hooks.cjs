// Giving `import` TypeScript and `acpx/flows`. These serve as synchronous and as asynchronous hooks alike.
"use strict";

const { readFileSync } = require("node:fs");
const { isBuiltin } = require("node:module");
const { join } = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");
const { askNow } = require("./channel.cjs");

/** @typedef {{conditions: Iterable<string>, parentURL?: string, importAttributes?: {type?: string}}} Context */

let descriptor = 4;

/** @param {string} path */
const isTyped = (path) => /\.([cm]?ts|[jt]sx)$/.test(path);
/** @param {string} path */
const isInPackage = (path) => path.includes("/node_modules/");
/** @param {string | undefined} url */
const pathOf = (url) => (url?.startsWith("file:") ? fileURLToPath(url) : undefined);
/** @param {Context} context Only the hooks of the main thread see `require`. */
const isRequire = ({ conditions }) => descriptor === 4 && [...(conditions ?? ["require"])].includes("require");

/**
 * The file that `specifier` means, unless Node's own rules are to find it.
 * @param {number} channel
 * @param {string} specifier
 * @param {string | undefined} path the importer
 * @param {"commonjs" | "module"} format
 */
function resolveSpecially(channel, specifier, path, format) {
  if (specifier === "acpx/flows") return join(__dirname, "flows.cjs");
  if (!path || !isTyped(path) || isBuiltin(specifier) || /^\w+:/.test(specifier)) return null;
  return askNow(channel, "resolve", { path, specifier, format });
}

/** @param {number} own the descriptor of the thread that these run on */
function initialize(own) {
  descriptor = own;
}

/**
 * @param {string} specifier
 * @param {Context} context
 * @param {(specifier: string, context: Context) => unknown} next
 */
function resolve(specifier, context, next) {
  const path = isRequire(context) ? null : resolveSpecially(descriptor, specifier, pathOf(context.parentURL), "module");
  return path ? { url: pathToFileURL(path).href, shortCircuit: true } : next(specifier, context);
}

/**
 * @param {string} url
 * @param {Context} context
 * @param {(url: string, context: Context) => unknown} next
 */
function load(url, context, next) {
  const path = pathOf(url);
  if (!path || isRequire(context) || path.startsWith(__dirname) || (isInPackage(path) && !isTyped(path))) return next(url, context);
  let source = askNow(descriptor, "compile", { path, format: "module" });
  if (path.endsWith(".cts")) {
    source = `import { createRequire } from "node:module"; export default createRequire(import.meta.url)(${JSON.stringify(path)});`;
  } else if (path.endsWith(".json") && !context.importAttributes?.type) {
    source = `export default JSON.parse(${JSON.stringify(new TextDecoder().decode(readFileSync(path)))});`;
  }
  return source === null ? next(url, context) : { format: "module", source, shortCircuit: true };
}

module.exports = { initialize, resolve, load, resolveSpecially, isTyped, isInPackage };
