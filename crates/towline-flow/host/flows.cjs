// The module `acpx/flows`.
"use strict";

const { parseJsonObject } = require("./answers.cjs");
const { DEFINED, checkFlow, checkNode } = require("./shapes.cjs");

/** @typedef {typeof import("acpx/flows")} Api */

/** @type {Api["defineFlow"]} */
function defineFlow(flow) {
  checkFlow(flow);
  return DEFINED in flow ? flow : Object.defineProperty(flow, DEFINED, { value: true });
}

/**
 * @param {string} nodeType
 * @param {string} [kind] what messages call it
 * @returns {(fields?: object) => any}
 */
function builder(nodeType, kind = nodeType) {
  return (fields) => {
    const node = { nodeType, ...fields };
    checkNode(kind, node);
    return node;
  };
}

const [acp, action, checkpoint, compute, fanOut] = [builder("acp"), builder("action"), builder("checkpoint"), builder("compute"), builder("fanOut")];
const shell = builder("action", "shell action");
const quote = (/** @type {unknown} */ value) => JSON.stringify(value);

/** @type {Api["extractJsonObject"]} */
const extractJsonObject = (text) => parseJsonObject(text);
/** @type {Api["parseStrictJsonObject"]} */
const parseStrictJsonObject = (text) => parseJsonObject(text, { mode: "strict" });
/** @type {Api["flowRunsBaseDir"]} */
const flowRunsBaseDir = (home = require("node:os").homedir()) => require("node:path").join(home, ".acpx/flows/runs");

/**
 * Returns the field that holds the choice.
 * @param {{choices: readonly string[], field?: string}} decision
 */
function checkDecision({ choices, field: chosen }) {
  const [field, identifier] = [chosen ?? "route", /^[A-Za-z_][A-Za-z0-9_]*$/];
  if (!identifier.test(field)) throw new Error(`Decision field must be a simple JSON key matching ${identifier.source}`);
  if (choices.length === 0) throw new Error("Decision choices must include at least one value");
  if (!choices.every((choice) => typeof choice === "string" && choice)) throw new Error("Decision choices must be non-empty strings");
  const repeated = choices.find((choice, index) => choices.indexOf(choice) < index);
  if (repeated) throw new Error(`Decision choices must be unique; duplicate ${quote(repeated)}`);
  return field;
}

/** @type {Api["decision"]} */
function decision({ question, choices, field: chosen, ...fields }) {
  const [field, listed] = [checkDecision({ choices, field: chosen }), choices.map(quote).join(", ")];
  const form = `Answer with one JSON object and nothing else. Set its ${quote(field)} to one of ${listed}, and its "reason" to a short explanation.`;
  return acp({
    ...fields,
    prompt: async (/** @type {import("acpx/flows").FlowNodeContext} */ context) => `${typeof question === "function" ? await question(context) : question}\n\n${form}`,
    parse(/** @type {string} */ text) {
      /** @type {any} */
      const answer = extractJsonObject(text);
      if (Object(answer) !== answer || Array.isArray(answer)) throw new Error(`Decision response must be a JSON object, got ${typeof answer}`);
      if (!choices.includes(answer[field])) throw new Error(`Decision returned invalid ${field}=${quote(answer[field])}; expected one of ${listed}`);
      return answer;
    },
  });
}

/** @type {Api["decisionEdge"]} */
function decisionEdge({ from, choices, field, cases }) {
  const on = `$.${checkDecision({ choices, field })}`;
  const missing = choices.find((choice) => !Object.hasOwn(cases, choice));
  if (missing) throw new Error(`Decision edge is missing case for choice ${quote(missing)}`);
  return { from, switch: { on, cases } };
}

module.exports = {
  acp, action, checkpoint, compute, decision, decisionEdge, defineFlow, extractJsonObject, fanOut, flowRunsBaseDir,
  parseJsonObject, parseStrictJsonObject, shell,
};
