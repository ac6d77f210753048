// Validates frames by the definition of their method. The schema's top level would take nearly
// anything for an extension.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { Ajv2020 } from "ajv/dist/2020.js";

/** @typedef {{jsonrpc?: string, id?: unknown, method?: string, params?: any, result?: any, error?: any}} Frame */

const file = new URL("node_modules/@agentclientprotocol/sdk/schema/v1/schema.json", import.meta.url);
/** @type {{$defs: Record<string, {"x-method"?: string, "x-side"?: string}>}} */
const { $defs } = JSON.parse(readFileSync(file, "utf8"));
// Its formats are number widths, which its bounds repeat, and its `x-` keywords are notes.
const ajv = new Ajv2020({ strict: false, validateFormats: false });
ajv.addSchema({ $defs }, "acp");

/**
 * @param {string} name
 * @param {unknown} value
 */
function assertIs(name, value) {
  const valid = ajv.validate(`acp#/$defs/${name}`, value);
  assert(valid, `${JSON.stringify(value)} is no ${name}: ${ajv.errorsText()}`);
  return name;
}

/**
 * @param {string | undefined} method
 * @param {"Request" | "Response" | "Notification"} shape
 * @param {string} servedBy
 */
function definition(method, shape, servedBy) {
  const found = Object.entries($defs).find(
    ([name, notes]) =>
      name.endsWith(shape) && notes["x-method"] === method && notes["x-side"] === servedBy,
  );
  assert(found, `ACP has no ${shape} of ${method} that the ${servedBy} serves`);
  return found[0];
}

/** @param {string} lines @returns {Frame[]} */
export function parseFrames(lines) {
  assert(lines.endsWith("\n"), "the last frame has no line end");
  return lines.slice(0, -1).split("\n").map((line) => JSON.parse(line));
}

/**
 * Validates all that one side wrote, and returns the names of the definitions that it met.
 * @param {"agent" | "client"} side
 * @param {Frame[]} written
 * @param {Frame[]} read The other side's frames, which say what each response answers.
 */
export function validate(side, written, read) {
  const other = side === "agent" ? "client" : "agent";
  const requests = read.filter((frame) => frame.method && "id" in frame);
  const open = new Map(requests.map((frame) => [frame.id, frame.method]));
  const names = written.map((frame) => {
    assert.equal(frame.jsonrpc, "2.0");
    if (frame.method) {
      const shape = "id" in frame ? "Request" : "Notification";
      return assertIs(definition(frame.method, shape, other), frame.params);
    }
    const method = open.get(frame.id);
    assert(open.delete(frame.id), `${JSON.stringify(frame)} answers no open request`);
    assert.notEqual("result" in frame, "error" in frame, "a response has a result or an error");
    return "error" in frame
      ? assertIs("Error", frame.error)
      : assertIs(definition(method, "Response", side), frame.result);
  });
  return new Set(names);
}
