// `acpx` and `acp-spawn` drive a scripted agent, and all that they write is validated.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { parseFrames, validate } from "./schema.mjs";

/** @typedef {import("./sandbox.mjs").Sandbox} Sandbox */

const OPENING = ["InitializeRequest", "NewSessionRequest", "PromptRequest"];
const CALLS = [
  "ask edit Change",
  "ask edit Change @only:allow_once",
  "write a.txt hi",
  "read a.txt",
  "read missing.txt",
  "call _vendor/none {}",
  "term echo hi",
  "spawn sleep 60",
  "terminal output",
  "terminal kill",
  "terminal wait_for_exit",
  "terminal output",
].join(" ; ");
const REFUSALS = ["RequestPermissionResponse", "Error"];
const FILE_RESULTS = ["WriteTextFileResponse", "ReadTextFileResponse"];
const TERMINAL_RESULTS = [
  "CreateTerminalResponse",
  "TerminalOutputResponse",
  "WaitForTerminalExitResponse",
  "KillTerminalResponse",
  "ReleaseTerminalResponse",
];

/**
 * The scripted agent logs what it reads. `tee` adds what it writes, which says what each response
 * answers.
 * @param {Sandbox} sandbox
 */
function agentCommand(sandbox) {
  return ["sh", "-c", 'node "$0" "$@" | tee -a "$AGENT_STATE/written"', sandbox.scriptedAgent];
}

/**
 * @param {Sandbox} sandbox
 * @param {{args: string[], agentFlags?: string[], config?: object}} setUp
 */
function acpx(sandbox, { args, agentFlags = [], config = {} }) {
  const agents = { scripted: { argv: [...agentCommand(sandbox), ...agentFlags] } };
  mkdirSync(join(sandbox.home, ".acpx"));
  const settings = JSON.stringify({ agents, defaultAgent: "scripted", ...config });
  writeFileSync(join(sandbox.home, ".acpx/config.json"), settings);
  return sandbox.start("acpx", args);
}

/**
 * @param {Sandbox} sandbox
 * @param {string[]} args
 */
function acpSpawn(sandbox, args) {
  return sandbox.start("acp-spawn", ["run", ...args, "--", ...agentCommand(sandbox)]);
}

/**
 * Waits for the client, and returns its frames if they are valid and of exactly these kinds.
 * @param {Sandbox} sandbox
 * @param {ReturnType<Sandbox["start"]>} client
 * @param {string[]} definitions Besides those that open a turn.
 */
async function validated(sandbox, { child, closed }, definitions) {
  child.stdin.end();
  child.stdout.resume();
  const [, signal] = await closed;
  assert.equal(signal, null);
  const [frames, agentFrames] = ["frames", "written"].map((name) =>
    parseFrames(readFileSync(join(sandbox.home, name), "utf8")),
  );
  assert.deepEqual(validate("client", frames, agentFrames), new Set([...OPENING, ...definitions]));
  return frames;
}

/**
 * @param {ReturnType<Sandbox["start"]>} client
 * @param {string} text
 */
function interruptAt({ child }, text) {
  let printed = "";
  child.stdout.on("data", (chunk) => {
    printed += chunk;
    if (!child.killed && printed.includes(text)) child.kill("SIGINT");
  });
}

/** @type {import("./sandbox.mjs").Checks} */
export const checks = {
  async "acpx: approvals, file and terminal results, and errors"(sandbox) {
    const client = acpx(sandbox, { args: ["--approve-all", "exec", CALLS] });
    await validated(sandbox, client, [...REFUSALS, ...FILE_RESULTS, ...TERMINAL_RESULTS]);
  },

  async "acpx: refusals"(sandbox) {
    await validated(sandbox, acpx(sandbox, { args: ["--deny-all", "exec", CALLS] }), REFUSALS);
  },

  async "acpx: an escalation"(sandbox) {
    const args = ["--policy", '{"escalate":["edit"]}', "exec", "ask edit Change"];
    const frames = await validated(sandbox, acpx(sandbox, { args }), ["RequestPermissionResponse"]);
    assert(frames.some((frame) => frame.result?._meta));
  },

  async "acpx: a login, and a session with MCP servers"(sandbox) {
    const mcpServers = [
      { name: "bare", command: "server" },
      { name: "full", type: "stdio", command: "server", args: ["a"], env: [{ name: "K", value: "v" }] },
      { name: "web", type: "http", url: "http://mcp.invalid/" },
      { name: "events", type: "sse", url: "http://mcp.invalid/", headers: [{ name: "H", value: "v" }] },
    ];
    const config = { mcpServers, auth: { key: "made up" } };
    const client = acpx(sandbox, { args: ["exec", "hi"], agentFlags: ["--auth", "key"], config });
    const frames = await validated(sandbox, client, ["AuthenticateRequest"]);
    assert.equal(frames.find((frame) => frame.method === "session/new")?.params.mcpServers.length, 4);
  },

  async "acpx: a model and an option"(sandbox) {
    const args = ["--model", "large", "exec", "--config-option", "effort=high", "hi"];
    const client = acpx(sandbox, { args, agentFlags: ["--config"] });
    const frames = await validated(sandbox, client, ["SetSessionConfigOptionRequest"]);
    assert.deepEqual(frames.flatMap((frame) => frame.params?.value ?? []), ["large", "high"]);
  },

  async "acpx: a cancel"(sandbox) {
    const client = acpx(sandbox, { args: ["exec", "say waiting\\n ; hang"] });
    interruptAt(client, "waiting");
    await validated(sandbox, client, ["CancelNotification"]);
  },

  async "acp-spawn: approvals and errors"(sandbox) {
    await validated(sandbox, acpSpawn(sandbox, ["--approve-all", "--prompt", CALLS]), REFUSALS);
  },

  async "acp-spawn: refusals"(sandbox) {
    await validated(sandbox, acpSpawn(sandbox, ["--deny-all", "--prompt", CALLS]), REFUSALS);
  },

  async "acp-spawn: a cancel"(sandbox) {
    const client = acpSpawn(sandbox, ["--prompt", "say waiting ; hang"]);
    interruptAt(client, '"text":"waiting"');
    await validated(sandbox, client, ["CancelNotification"]);
  },
};
