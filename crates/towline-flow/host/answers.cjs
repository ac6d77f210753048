// Finding the JSON in what an agent said.
"use strict";

/** The search gives up after reading the text this many times over. */
const MOST_PASSES = 8;

/**
 * Where the object or array that opens at `start` closes, or where it turns out not to.
 * @param {string} text
 * @param {number} start
 */
function extent(text, start) {
  const tokens = /"[^"\\]*(?:\\[^][^"\\]*)*(?:"|\\?$)|[[\]{}]/g;
  /** @type {string[]} */
  const awaited = [];
  tokens.lastIndex = start;
  for (let token; (token = tokens.exec(text)?.[0]); ) {
    if (token === "{" || token === "[") awaited.push(token === "{" ? "}" : "]");
    else if (token[0] === '"') continue;
    else if (awaited.pop() !== token) return { end: tokens.lastIndex, closed: false };
    if (awaited.length === 0) return { end: tokens.lastIndex, closed: true };
  }
  return { end: text.length, closed: false };
}

/**
 * @param {string} text
 * @param {string} mode
 */
function* candidates(text, mode) {
  yield text;
  if (mode !== "fenced" && mode !== "compat") return;
  const [, fenced, rest] = text.split("```", 3);
  if (rest !== undefined) yield fenced?.replace(/^json\s/i, "") ?? "";
  if (mode !== "compat") return;
  let budget = MOST_PASSES * text.length;
  for (const { index } of text.matchAll(/[[{]/g)) {
    const { end, closed } = extent(text, index);
    budget -= (closed ? 2 : 1) * (end - index);
    if (budget < 0) return;
    if (closed) yield text.slice(index, end);
  }
}

/** @type {typeof import("acpx/flows").parseJsonObject} */
function parseJsonObject(said, { mode = "compat" } = {}) {
  const text = typeof said === "object" || typeof said === "function" ? "" : String(said ?? "").trim();
  if (!text) throw new Error("Expected JSON output, got empty text");
  for (const candidate of candidates(text, mode)) {
    try {
      return JSON.parse(candidate);
    } catch {
      // A later one may be.
    }
  }
  throw new Error(`Could not parse JSON from assistant output:\n${text}`);
}

module.exports = { parseJsonObject };
