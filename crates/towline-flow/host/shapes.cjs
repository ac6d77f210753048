// What a flow, a node and an edge must look like. The messages are acpx's, since scripts match them.
"use strict";

/** Marks what `defineFlow` has returned, in any copy of acpx. */
const DEFINED = Symbol.for("acpx.flow.definition");

/** @typedef {(value: any, path: string[]) => string[]} Rule Gives the problems, each after its path. */

/** @param {unknown} value */
const kindOf = (value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);
/** @type {(path: string[], problem: string) => string[]} */
const at = (path, problem) => [path.length ? `${path.join(".")}: ${problem}` : problem];
/** @type {(expected: string, holds: (value: any) => boolean) => Rule} */
const is = (expected, holds) => (value, path) => (holds(value) ? [] : at(path, `Invalid input: expected ${expected}, received ${kindOf(value)}`));
/** @type {(kind: string) => Rule} */
const typed = (kind) => is(kind, (value) => kindOf(value) === kind);
/** @type {(rule: Rule) => Rule} */
const optional = (rule) => (value, path) => (value === undefined ? [] : rule(value, path));
/** @type {(first: Rule, second: Rule) => Rule} */
const then = (first, second) => (value, path) => [first, second].reduce((found, rule) => (found.length ? found : rule(value, path)), /** @type {string[]} */ ([]));
/** @type {(problem: string, holds: (value: any) => boolean) => Rule} */
const demand = (problem, holds) => (value, path) => (holds(value) ? [] : at(path, problem));
/** @type {(fields: Record<string, Rule>) => Rule} */
const object = (fields) => then(typed("object"), (value, path) => Object.entries(fields).flatMap(([key, rule]) => rule(value[key], [...path, key])));
/** @type {(rule: Rule) => Rule} */
const record = (rule) => then(typed("object"), (value, path) => Object.entries(value).flatMap(([key, inner]) => rule(inner, [...path, key])));
/** @type {(...choices: string[]) => Rule} */
const oneOf = (...choices) => demand(`Invalid option: expected one of ${choices.join(", ")}`, (value) => choices.includes(value));
/** @type {(least: number) => Rule} */
const count = (least) => optional(is(`a whole number from ${least}`, (value) => Number.isSafeInteger(value) && value >= least));
/** @type {Rule} */
const callback = (value, path) => (typeof value === "function" ? [] : at(path, `${path.at(-1)} must be a function`));
/** @type {(one: string, other: string) => (value: any) => boolean} */
const hasEither = (one, other) => (value) => Object.hasOwn(Object(value), one) !== Object.hasOwn(Object(value), other);

const text = typed("string");
const flag = optional(typed("boolean"));
const words = then(text, demand("must not be empty", (value) => value.trim() !== ""));
const textOrCallback = optional(is("string or function", (value) => ["string", "function"].includes(typeof value)));
const span = optional(is("a finite number from 0", (value) => Number.isFinite(value) && value >= 0));

/** @type {(fields: Record<string, Rule>) => Rule} */
const nodeWith = (fields) => object({ timeoutMs: span, heartbeatMs: span, statusDetail: optional(text), retries: count(0), retryDelayMs: span, ...fields });
/** @type {(...types: string[]) => Rule} */
const nodeAmong = (...types) => then(object({ nodeType: oneOf(...types) }), (node, path) => NODES[node.nodeType]?.(node, path) ?? []);

const plain = nodeWith({ run: callback });
const command = then(nodeWith({ exec: callback, parse: optional(callback) }), demand("shell action nodes must not define run", (node) => !Object.hasOwn(node, "run")));
const branch = nodeAmong("acp", "compute", "action");

/** @type {Record<string, Rule>} */
const NODES = {
  compute: plain,
  "shell action": command,
  action: then(demand("action nodes must define exactly one of run or exec", hasEither("run", "exec")), (node, path) => (Object.hasOwn(node, "exec") ? command : plain)(node, path)),
  checkpoint: nodeWith({ summary: optional(text), run: optional(callback) }),
  acp: nodeWith({
    profile: optional(text),
    cwd: textOrCallback,
    session: optional(object({ handle: optional(text), isolated: flag })),
    prompt: callback,
    parse: optional(callback),
    model: optional(words),
  }),
  fanOut: then(
    demand("fanOut nodes must define either branches, or items and each", (node) => (node.branches ? !node.items && !node.each : node.items && node.each)),
    nodeWith({ branches: optional(record(branch)), items: optional(callback), each: optional(branch), concurrency: count(1), settle: flag }),
  ),
};

const FLOW = object({
  name: words,
  run: optional(object({ title: textOrCallback })),
  permissions: optional(object({ requiredMode: oneOf("approve-all", "approve-reads", "deny-all"), requireExplicitGrant: flag, reason: optional(words) })),
  startAt: text,
  nodes: typed("object"),
  edges: typed("array"),
  maxSteps: count(1),
});
const EDGE = then(demand("edge must define exactly one of to or switch", hasEither("to", "switch")), (edge, path) =>
  object(Object.hasOwn(edge, "to") ? { from: text, to: text } : { from: text, switch: object({ on: text, cases: record(text), otherwise: optional(text) }) })(edge, path),
);

/**
 * @param {string} what
 * @param {Rule | undefined} rule
 * @param {unknown} value
 */
function check(what, rule, value) {
  const problems = rule?.(value, []) ?? [];
  if (problems.length) throw new Error(`Invalid ${what}: ${problems.join("; ")}`);
}

/**
 * @param {string} kind
 * @param {unknown} node
 */
function checkNode(kind, node) {
  check(`${kind} node definition`, NODES[kind], node);
}

/** @param {import("acpx/flows").FlowDefinition} flow */
function checkFlow(flow) {
  check("flow definition", FLOW, flow);
  const node = nodeAmong("acp", "compute", "action", "checkpoint", "fanOut");
  for (const [id, definition] of Object.entries(flow.nodes)) check(`flow node "${id}"`, node, definition);
  flow.edges.forEach((edge, index) => check(`flow definition: edges.${index}`, EDGE, edge));
}

module.exports = { DEFINED, checkFlow, checkNode };
