// A run's live values, and the calls of its nodes' callbacks.
"use strict";

const { Written } = require("./channel.cjs");
const { Watch, changedVariables, keep, put, revive } = require("./values.cjs");

/** @typedef {import("acpx/flows").FlowNodeContext} Context */
/** @typedef {import("./values.cjs").Kept} Kept */
/** @typedef {{of: [string, string], key: string | null, index: number}} Branch */
/** @typedef {{attempt: string, node: string, branch: Branch | null, argument: any, probe: string[] | null, live: object}} Call */
/** @typedef {{node: any, context: Context, abort: AbortController, command?: any, items?: unknown[], output?: unknown, kept?: string}} Attempt */

const PASSING = ["currentNode", "currentAttemptId", "currentNodeType", "currentNodeStartedAt", "lastHeartbeatAt", "statusDetail"];
const startingVariables = { ...process.env };
/** @type {import("acpx/flows").FlowRunState} */
const state = /** @type {any} */ ({ input: undefined, outputs: {}, results: {}, steps: [], sessionBindings: {} });
const services = {};
/** @type {Map<string, Attempt>} */
const attempts = new Map();
/** @type {Map<string, unknown>} By attempt. */
const outputs = new Map();

/** @type {{flow: import("acpx/flows").FlowDefinition, path: string, channel: InstanceType<typeof import("./channel.cjs").Channel>, watch: InstanceType<typeof Watch>}} */
let run;

/** @type {(flow: typeof run.flow, path: string, channel: typeof run.channel) => void} */
function serve(flow, path, channel) {
  run = { flow, path, channel, watch: new Watch() };
}

/** @param {Call} call */
function attemptOf({ attempt: id, node: nodeId, branch, live }) {
  for (const key of PASSING) Reflect.set(state, key, undefined);
  Object.assign(state, live);
  const known = attempts.get(id);
  if (known) return known;
  /** @type {any} */
  const outer = run.flow.nodes[branch?.of[0] ?? nodeId];
  const node = branch ? (outer.each ?? outer.branches[branch.key ?? ""]) : outer;
  const abort = new AbortController();
  /** @type {Context} */
  const context = { input: state.input, outputs: state.outputs, results: state.results, state, services, signal: abort.signal };
  if (branch?.key === null) Object.assign(context, { item: attempts.get(branch.of[1])?.items?.[branch.index], index: branch.index });
  if (node.nodeType === "action" && "run" in node) context.runShell = (command) => runShell(id, abort.signal, command);
  /** @type {Attempt} */
  const attempt = { node, context, abort };
  attempts.set(id, attempt);
  return attempt;
}

/** @param {import("acpx/flows").ShellActionExecution} execution */
function commandOf({ command, args, cwd, env, stdin, shell, timeoutMs, maxBufferBytes: most, allowNonZeroExit }) {
  if (typeof command !== "string" || !command) throw new Error("Shell action command must be a non-empty string");
  if (most !== undefined && !(Number.isSafeInteger(most) && most >= 0)) throw new Error("Shell action maxBufferBytes must be a non-negative safe integer");
  const variables = Object.entries({ ...process.env, ...env }).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  return {
    command, args: (args ?? []).map(String), cwd: cwd ?? "", env: Object.fromEntries(variables), stdin: stdin?.toString(), shell,
    timeoutMs, maxBufferBytes: most, allowNonZeroExit: allowNonZeroExit === true,
  };
}

/**
 * @param {{command: string, args?: string[]}} execution
 * @param {any} ran
 */
function resultOf({ command, args }, { cwd, stdout, stderr, exitCode, signal, durationMs }) {
  return { command, args: args ?? [], cwd, stdout, stderr, combinedOutput: stdout + stderr, exitCode, signal, durationMs };
}

/** @type {(attempt: string, signal: AbortSignal, execution: import("acpx/flows").FlowShellExecution) => Promise<import("acpx/flows").FlowShellResult>} */
async function runShell(attempt, signal, execution) {
  signal.throwIfAborted();
  const { Ok: ran, Err: refusal } = await run.channel.request("runShell", { attempt, command: commandOf(execution) });
  signal.throwIfAborted();
  if (refusal) throw Object.assign(new Error(refusal.message), { code: refusal.code ?? undefined });
  return { ...resultOf(execution, ran), timedOut: ran.timedOut };
}

/**
 * What a switch finds along `path`, if that is something it can match.
 * @param {unknown} output
 * @param {string[] | null} path
 */
function follow(output, path) {
  const found = path?.reduce((value, key) => (typeof value === "object" && value !== null ? Reflect.get(value, key) : undefined), output);
  if (typeof found === "number" && !Number.isFinite(found)) return String(found);
  return ["string", "number", "boolean"].includes(typeof found) ? found : null;
}

/**
 * Makes a method of what gives a node's output.
 * @param {(attempt: Attempt, call: Call) => unknown} give
 */
function yielding(give) {
  return async (/** @type {Call} */ call) => {
    const attempt = attemptOf(call);
    const output = await give(attempt, call);
    attempt.abort.signal.throwIfAborted();
    [attempt.output, attempt.kept] = [output, keep(output)];
    const changes = run.watch.look(state, call.branch ? undefined : call.node, attempt.node.nodeType === "checkpoint");
    return new Written(`{${attempt.kept},"probed":${JSON.stringify(follow(output, call.probe))},"changes":${changes}}`);
  };
}

/** @param {any} block */
function shownText(block) {
  if (block.type === "image" || block.type === "audio") return `[${block.type}] ${block.mimeType}`;
  if (block.type === "resource") return block.resource?.text ?? block.resource?.uri;
  return block.type === "resource_link" ? (block.title ?? block.name ?? block.uri) : block.text;
}

/** @type {(old: unknown, answer: unknown) => unknown} */
function merged(old, answer) {
  const both = [old, answer].every((value) => typeof value === "object" && value !== null && !Array.isArray(value));
  return both ? { ...Object(old), ...Object(answer) } : answer;
}

/** @type {Record<string, (params: any) => unknown>} */
const methods = {
  async title([input]) {
    state.input = input;
    run.watch.note(null, keep(input));
    const { name, run: about } = run.flow;
    const title = typeof about?.title === "function" ? await about.title({ input, flowName: name, flowPath: run.path }) : about?.title;
    return title?.trim() || null;
  },
  run: yielding(({ node, context }, { node: id }) => (node.run ? node.run(context) : { checkpoint: id, summary: node.summary ?? id })),
  async exec(call) {
    const attempt = attemptOf(call);
    attempt.command = await attempt.node.exec(attempt.context);
    return commandOf(attempt.command ?? {});
  },
  parseResult: yielding(({ node, context, command }, { argument }) => {
    const result = resultOf(command, argument);
    return node.parse ? node.parse(result, context) : result;
  }),
  async prompt(call) {
    const { node, context } = attemptOf(call);
    const cwd = (typeof node.cwd === "function" ? await node.cwd(context) : node.cwd) ?? "";
    const given = await node.prompt(context);
    const prompt = typeof given === "string" ? [{ type: "text", text: given }] : given;
    if (!Array.isArray(prompt)) throw new Error(`A prompt must be text or a list of content blocks, and this is ${typeof given}`);
    const text = prompt.map((block) => String(shownText(block) ?? "")).filter((part) => part.trim()).join("\n\n").trim();
    return { cwd, prompt, text, env: changedVariables(startingVariables) };
  },
  parseReply: yielding(({ node, context }, { argument }) => (node.parse ? node.parse(argument, context) : argument)),
  /** Gives a digest of each, by which a branch that has been run is known again. */
  async items(call) {
    const attempt = attemptOf(call);
    const items = await attempt.node.items(attempt.context);
    if (typeof items !== "object" || !items?.[Symbol.iterator]) throw new Error(`The items of ${call.node} must be a list`);
    attempt.items = [...items];
    return attempt.items.map((item) => require("node:crypto").createHash("sha256").update(keep(item)).digest("base64"));
  },
  join: yielding(({ node }, { argument: parts }) => {
    const joined = parts.map((/** @type {any} */ part) => {
      if (!node.settle) return outputs.get(part.attempt);
      return part.attempt ? { outcome: "ok", output: outputs.get(part.attempt) } : part;
    });
    return node.each ? joined : Object.fromEntries(Object.keys(node.branches).map((key, index) => [key, joined[index]]));
  }),
  abort([id, name, message]) {
    attempts.get(id)?.abort.abort(Object.assign(new Error(message), { name }));
  },
  step([step, isBranch, isInline, restored]) {
    const { attemptId, nodeId, nodeType, outcome, startedAt, finishedAt, error, session } = step;
    const attempt = attempts.get(attemptId);
    const output = outcome !== "ok" ? undefined : restored ? revive(restored) : attempt?.output;
    attempts.delete(attemptId);
    outputs.set(attemptId, output);
    if (isInline) step.trace = { ...step.trace, outputInline: output };
    state.steps.push({ ...step, output });
    if (session && !session.key.startsWith("isolated")) put(state.sessionBindings, session.key, session);
    if (isBranch) return;
    const durationMs = Date.parse(finishedAt) - Date.parse(startedAt);
    put(state.results, nodeId, { attemptId, nodeId, nodeType, outcome, startedAt, finishedAt, durationMs, output, error });
    if (outcome !== "ok") return;
    put(state.outputs, nodeId, output);
    run.watch.note(nodeId, attempt?.kept ?? keep(output));
  },
  restore([{ outputs: changed = {}, input }]) {
    for (const [node, kept] of Object.entries(changed)) replaceOutput(node, revive(/** @type {Kept} */ (kept)));
    if (input) run.watch.note(null, keep((state.input = revive(input))));
  },
  answer([answer, checkpoint]) {
    state.input = merged(state.input, answer);
    if (checkpoint !== null) replaceOutput(checkpoint, merged(state.outputs[checkpoint], answer));
    const changed = checkpoint === null ? "" : `${JSON.stringify(checkpoint)}:{${keep(state.outputs[checkpoint])}}`;
    return new Written(`{"outputs":{${changed}},"input":{${keep(state.input)}}}`);
  },
  probe: ([node, path]) => [follow(state.outputs[node], path)],
};

/**
 * @param {string} node
 * @param {unknown} output
 */
function replaceOutput(node, output) {
  const result = Object.hasOwn(state.results, node) ? state.results[node] : undefined;
  put(state.outputs, node, output);
  if (result?.outcome === "ok") result.output = output;
  run.watch.note(node, keep(output));
}

/** Everything that may have been changed in place since it was first written. */
function allValues() {
  const objects = [...outputs].filter(([, output]) => typeof output === "object" && output !== null);
  return { input: state.input, outputs: state.outputs, steps: Object.fromEntries(objects) };
}

module.exports = { allValues, methods, serve };
