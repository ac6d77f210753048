// Writing down a flow's values so that a resumed run gets them back as they were, or knows that it cannot.
"use strict";

/** @typedef {{clone?: string, obstacle?: string}} Exact */
/** @typedef {{json?: any, exact?: Exact}} Kept */

/**
 * The first part of `value` that JSON would lose or change, if there is one. It has no cycle.
 * @param {any} value
 * @returns {string | undefined}
 */
function beyondJson(value) {
  if (typeof value === "number") return Number.isFinite(value) ? undefined : String(value);
  if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
  if (typeof value !== "object" || value === null) return undefined;
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Array.prototype && value.includes(undefined)) return "a gap in an array";
  if (![Object.prototype, Array.prototype, null].includes(prototype)) return `an instance of ${value.constructor?.name}`;
  for (const key in value) {
    const part = beyondJson(value[key]);
    if (part) return part;
  }
  return undefined;
}

/**
 * @param {unknown} value
 * @returns {Exact | undefined}
 */
function exactly(value) {
  const obstacle = beyondJson(value);
  if (!obstacle) return undefined;
  try {
    const { serialize, deserialize } = require("node:v8");
    const bytes = serialize(value);
    // A clone keeps Maps and Dates, but makes a class's instance a plain object.
    if (require("node:util").isDeepStrictEqual(deserialize(bytes), value)) return { clone: bytes.toString("base64") };
  } catch {
    // It holds a function.
  }
  return { obstacle };
}

/**
 * The members of a `Kept`, as JSON. Throws if the value cannot be written.
 * @param {unknown} value
 */
function keep(value) {
  const json = JSON.stringify(value);
  return `${json === undefined ? "" : `"json":${json},`}"exact":${JSON.stringify(exactly(value) ?? null)}`;
}

/** @param {Kept} kept */
function revive({ json, exact }) {
  return exact?.clone ? require("node:v8").deserialize(Buffer.from(exact.clone, "base64")) : json;
}

/**
 * Even if `key` is `__proto__`.
 * @param {object} object
 * @param {string} key
 * @param {unknown} value
 */
function put(object, key, value) {
  Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}

/** What has been changed since the flow's module was loaded; null for what has been removed. */
function changedVariables(/** @type {NodeJS.ProcessEnv} */ before) {
  const now = { ...process.env };
  const changed = Object.keys({ ...before, ...now }).filter((name) => before[name] !== now[name]);
  return Object.fromEntries(changed.map((name) => [name, now[name] ?? null]));
}

/** In milliseconds. `performance` takes several of them to load. */
const clock = () => process.uptime() * 1000;

/** Finds what callbacks have changed in place. That takes reading every output, so it is rationed. */
class Watch {
  /** Looking takes at most one part in this many of the time, once this many milliseconds have been spent. */
  static #THRIFT = 10;
  static #ALLOWANCE = 25;

  /** @type {Map<string | null, string>} As the runner has each output, and under null the input. */
  #known = new Map();
  #variables = { ...process.env };
  #start = clock();
  #spent = 0;

  /**
   * @param {string | null} whose
   * @param {string} kept
   */
  note(whose, kept) {
    this.#known.set(whose, kept);
  }

  /**
   * The runner's `Changes` as JSON, or null if it is too soon to look again.
   * @param {{input: unknown, outputs: Record<string, unknown>}} state
   * @param {string | undefined} replaced a node whose output is about to be
   * @param {boolean} insist
   */
  look({ input, outputs }, replaced, insist) {
    const start = clock();
    if (!insist && this.#spent > Watch.#ALLOWANCE + (start - this.#start) / Watch.#THRIFT) return "null";
    /** @type {(whose: string | null, value: unknown) => string | undefined} */
    const change = (whose, value) => {
      const [before, now] = [this.#known.get(whose), keep(value)];
      this.note(whose, now);
      return before === now ? undefined : `{${now}}`;
    };
    const nodes = new Set([...this.#known.keys(), ...Object.keys(outputs)]);
    const changed = [...nodes].flatMap((node) => {
      const kept = node === null || node === replaced ? undefined : change(node, Object.hasOwn(outputs, node) ? outputs[node] : undefined);
      return kept ? [`${JSON.stringify(node)}:${kept}`] : [];
    });
    const variables = Object.entries(changedVariables(this.#variables)).flatMap(([name, value]) => (value === null ? [] : [name]));
    const changes = `{"outputs":{${changed}},"input":${change(null, input) ?? null},"variables":${JSON.stringify(variables)}}`;
    this.#spent += clock() - start;
    return changes;
  }
}

module.exports = { Watch, changedVariables, keep, put, revive };
