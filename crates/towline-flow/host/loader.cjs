// Loading a flow's module, and giving `require` TypeScript and `acpx/flows`.
"use strict";

const { extname, dirname } = require("node:path");
const { pathToFileURL } = require("node:url");
const { askNow } = require("./channel.cjs");
const hooks = require("./hooks.cjs");
const { DEFINED, checkFlow } = require("./shapes.cjs");

/** @type {any} Its loader's hooks have no declared types. */
const Module = require("node:module");

let importsAreHooked = false;

/** Put off until something is imported, since every `require` passes through these hooks too. */
function hookImports() {
  if (importsAreHooked) return;
  importsAreHooked = true;
  Module.registerHooks(hooks);
}

/**
 * What an `import` sees of a module that was required.
 * @param {any} exports
 */
function asNamespace(exports) {
  if (exports?.__esModule || exports?.[Symbol.toStringTag] === "Module") return exports;
  const namespace = { default: exports };
  reexport(namespace, Object(exports));
  return namespace;
}

/**
 * @param {object} target
 * @param {any} source
 */
function reexport(target, source) {
  for (const key of Object.getOwnPropertyNames(source)) {
    if (key === "default" || Object.hasOwn(target, key)) continue;
    const enumerable = Object.prototype.propertyIsEnumerable.call(source, key);
    Object.defineProperty(target, key, { enumerable, configurable: true, get: () => source[key] });
  }
}

/**
 * What a compiled module's imports and exports call; see `typescript.rs`.
 * @param {any} module
 * @param {boolean} hasExports
 * @param {(specifier: string, options?: object) => Promise<unknown>} importNatively
 */
function link(module, hasExports, importNatively) {
  const { exports: exported, filename } = module;
  if (hasExports) Object.defineProperty(exported, "__esModule", { value: true });
  const importNow = (/** @type {string} */ specifier) => asNamespace(module.require(specifier));
  /** @type {typeof importNatively} */
  const importLater = async (specifier, options) => {
    const path = hooks.resolveSpecially(String(specifier), filename, "commonjs");
    // Required, so that it is the instance which static imports have.
    if (path && /\.(c?ts|tsx)$/.test(path)) return importNow(path);
    hookImports();
    return importNatively(specifier, options);
  };
  const resolve = (/** @type {string} */ specifier) => pathToFileURL(Module._resolveFilename(specifier, module)).href;
  const meta = { url: pathToFileURL(filename).href, filename, dirname: dirname(filename), resolve };
  return [importNow, importLater, meta, exported, (/** @type {object} */ source) => reexport(exported, source)];
}

function hookRequire() {
  const { _resolveFilename: resolveFilename, _extensions: loaders } = Module;
  /** @type {(specifier: string, parent: any, ...rest: unknown[]) => string} */
  Module._resolveFilename = (specifier, parent, ...rest) =>
    hooks.resolveSpecially(specifier, parent?.filename, "commonjs") ?? resolveFilename.call(Module, specifier, parent, ...rest);
  const usual = { ...loaders };
  for (const ending of [".js", ".json", ".ts", ".tsx", ".cts", ".mts", ".jsx"]) {
    /** @type {(module: any, path: string) => unknown} */
    const loader = (module, path) => {
      // A package's own ES modules are left to Node, which can require them.
      const isLeft = path.startsWith(__dirname) || (hooks.isInPackage(path) && !hooks.isTyped(path));
      const code = isLeft ? null : askNow("compile", { path, format: "commonjs" });
      if (code === null) return (usual[ending] ?? usual[".js"])(module, path);
      module.link = link.bind(null, module);
      return module._compile(code, path, "commonjs");
    };
    // Those that can be listed are tried for every path without an extension, in packages too.
    Object.defineProperty(loaders, ending, { value: loader, enumerable: ending === ".js" || ending === ".json", writable: true, configurable: true });
  }
}

/**
 * @param {string} path
 * @returns {Promise<import("acpx/flows").FlowDefinition>}
 */
async function loadFlow(path) {
  if (parseInt(process.versions.node) < 26) throw new Error(`Flows need Node.js 26 or later, and the \`node\` on PATH is ${process.version}`);
  hookRequire();
  const isRequired = [".ts", ".tsx", ".cts"].includes(extname(path).toLowerCase());
  if (!isRequired) hookImports();
  const exports = isRequired ? require(path) : await import(pathToFileURL(path).href);
  const flow = [exports, exports?.default, exports?.default?.default].find((candidate) => candidate?.[DEFINED] === true);
  if (!flow) throw new Error(`Flow module must export default defineFlow({...}) from "acpx/flows": ${path}`);
  checkFlow(flow);
  return flow;
}

module.exports = { loadFlow };
