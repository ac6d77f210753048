// What each verb of a script does with the rest of its step.

import { once } from "node:events";
import { setTimeout as pause } from "node:timers/promises";

import { isStored, store, storeNumbered, storedLines } from "./state.mjs";
import { RpcError, partition, sendUpdate, textBlock, titled, writeLine } from "./wire.mjs";

const STANDARD_OPTIONS = "allow:allow_once,always:allow_always,reject:reject_once,never:reject_always";

const unescape = (text) => text.replaceAll("\\n", "\n").replaceAll("\\s", " ");
const inProject = (path) => (path.startsWith("/") ? path : `${process.cwd()}/${path}`);
const parseParams = (json) => JSON.parse(json.replaceAll("$PWD", () => process.cwd()) || "{}");
const shellWords = (line) => [...line.matchAll(/'([^']*)'|"([^"]*)"|(\S+)/g)].map((word) => word[1] ?? word[2] ?? word[3]);

const output = {
  say: (turn, text) => turn.say(unescape(text)),
  think: (turn, text) => turn.say(unescape(text), "agent_thought"),
  /** `COUNT TEXT`, as one chunk. */
  repeat(turn, argument) {
    const [count, text] = partition(argument);
    return output.say(turn, text.repeat(Number(count)));
  },
  /** Any session update, as JSON. */
  update: (turn, json) => sendUpdate(turn.sessionId, JSON.parse(json)),
  /** `KIND TITLE`: a tool call that starts and completes. */
  async tool(turn, argument) {
    const [[kind, title], toolCallId, path] = [partition(argument), turn.nextCall(), "notes.txt"];
    await turn.update("tool_call", { toolCallId, title, kind, status: "in_progress", rawInput: { path }, locations: [{ path, line: 3 }] });
    await turn.update("tool_call_update", { toolCallId, status: "completed", content: [{ type: "content", content: textBlock("line one\nline two") }] });
  },
  diff(turn, path) {
    const content = [{ type: "diff", path, oldText: "a\nb\n", newText: "a\nc\nd\n" }];
    return turn.update("tool_call", { toolCallId: turn.nextCall(), title: `Edit ${path}`, kind: "edit", status: "completed", content });
  },
  plan(turn) {
    const steps = Object.entries({ Look: "completed", Change: "in_progress", Test: "pending" });
    return turn.update("plan", { entries: steps.map(([content, status]) => ({ content, priority: "medium", status })) });
  },
  usage(turn) {
    turn.result.usage = { inputTokens: 10, outputTokens: 5, cachedReadTokens: 2, totalTokens: 17 };
    return turn.update("usage_update", { used: 1200, size: 8000, cost: { amount: 0.25, currency: "USD" } });
  },
  /** Merges JSON into the prompt's result. */
  result: (turn, json) => Object.assign(turn.result, JSON.parse(json)),
  noise: (_, line) => writeLine(process.stdout, line),
  stderr: (_, line) => writeLine(process.stderr, line),
};

const surroundings = {
  env: (turn, names) => output.say(turn, shellWords(names).map((name) => `${name}=${process.env[name] ?? "(unset)"}`).join(" ")),
  argv: (turn) => output.say(turn, JSON.stringify(process.argv.slice(2))),
  cwd: (turn) => output.say(turn, process.cwd()),
  state: (turn) => turn.say(JSON.stringify({ session: turn.sessionId, turn: storedLines(`history-${turn.sessionId}`).length, ...turn.agent.settings })),
};

const calls = {
  /** `METHOD JSON`, where `$PWD` stands for the working directory. */
  call(turn, argument) {
    const [method, json] = partition(argument);
    return turn.call(method, parseParams(json));
  },
  /** `KIND TITLE [@ID:KIND,...]` requests permission. A KIND of `-` leaves the kind out. */
  ask(turn, argument) {
    const [head, offered] = partition(argument, " @");
    const [kind, title] = partition(head);
    const options = (offered || STANDARD_OPTIONS).split(",").map((option) => option.split(":"));
    return turn.call("session/request_permission", {
      toolCall: { toolCallId: turn.nextCall(), title, kind: kind === "-" ? undefined : kind },
      options: options.map(([optionId, effect]) => ({ optionId, name: titled(optionId), kind: effect })),
    });
  },
  /** `PATH [LINE [LIMIT]]` */
  read(turn, argument) {
    const [path, ...window] = argument.split(" ");
    const [line, limit] = window.map(Number);
    return turn.call("fs/read_text_file", { path: inProject(path), line, limit });
  },
  /** `PATH TEXT` */
  write(turn, argument) {
    const [path, text] = partition(argument);
    return turn.call("fs/write_text_file", { path: inProject(path), content: unescape(text) });
  },
  /** Starts a command line, or terminal/create's parameters as JSON. */
  async spawn(turn, argument) {
    const [command, ...args] = shellWords(argument);
    turn.terminalId = (await turn.call("terminal/create", argument.startsWith("{") ? parseParams(argument) : { command, args }))?.terminalId;
  },
  /** `output`, `wait_for_exit`, `kill` or `release` on the last terminal. */
  terminal: (turn, action) => turn.terminalId && turn.call(`terminal/${action}`, { terminalId: turn.terminalId }),
  /** As `spawn`, and runs it to its end. */
  async term(turn, argument) {
    await calls.spawn(turn, argument);
    for (const action of ["wait_for_exit", "output", "release"]) await calls.terminal(turn, action);
  },
};

const faults = {
  error(_, spec) {
    throw RpcError.parse(spec);
  },
  /** Fails the first TIMES attempts. */
  flaky(_, times) {
    if (storeNumbered("attempts", "") <= Number(times)) throw new RpcError(-32603, "Internal error", { details: "try again" });
  },
  crash: (_, code) => process.exit(Number(code || 1)),
};

const timing = {
  /** Waits for session/cancel. */
  hang: ({ cancelled }) => cancelled.aborted || once(cancelled, "abort"),
  /** Ignores session/cancel. */
  sleep: (_, seconds) => pause(seconds * 1000),
  mark: (_, name) => store(`mark-${name}`, ""),
  /** Waits for the test to release NAME, or for session/cancel. */
  async gate({ cancelled }, name) {
    while (!isStored(`gate-${name}`) && !cancelled.aborted) await pause(20);
  },
};

export const STEPS = { ...output, ...surroundings, ...calls, ...faults, ...timing };
