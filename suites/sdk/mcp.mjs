// The official MCP client delegates through acpxd, over each transport.

import assert from "node:assert/strict";
import { join } from "node:path";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { LoggingMessageNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

/** @typedef {import("./sandbox.mjs").Sandbox} Sandbox */
/** @typedef {import("@modelcontextprotocol/sdk/shared/transport.js").Transport} Transport */
/** @typedef {import("@modelcontextprotocol/sdk/types.js").CallToolResult} Result */

const NUMBERS = Array.from({ length: 200 }, (_, number) => `${number},`);

/** @param {Result} result */
function text({ content: [block] }) {
  assert.equal(block.type, "text");
  return block.text;
}

/**
 * @param {Sandbox} sandbox
 * @param {Transport} transport
 */
async function delegate(sandbox, transport) {
  const client = new Client({ name: "sdk-suite", version: "0" });
  /** @type {any[]} */
  const events = [];
  client.setNotificationHandler(LoggingMessageNotificationSchema, ({ params }) => {
    events.push(params.data);
    // The turn can end only if its first update arrives while it runs.
    if (events.at(-1).type === "update") sandbox.release("seen");
  });
  /**
   * @param {string} name
   * @param {Record<string, unknown>} args
   */
  const call = async (name, args) => /** @type {Result} */ (await client.callTool({ name, arguments: args }));

  await client.connect(transport);
  try {
    assert.equal(client.getServerVersion()?.name, "acpx");
    const { tools } = await client.listTools();
    assert(tools.some((tool) => tool.name === "runPrompt" && tool.inputSchema.required?.includes("text")));

    const sessionId = text(await call("newSession", { agentCommand: "scripted", cwd: sandbox.cwd }));
    const [first, ...rest] = NUMBERS.map((number) => `say ${number}`);
    const turn = await call("runPrompt", { sessionId, text: [first, "gate seen", ...rest].join(" ; ") });
    assert.equal(text(turn), NUMBERS.join(""));
    assert.equal(turn.structuredContent?.stopReason, "end_turn");
    const updates = events.filter((event) => event.type === "update");
    assert.deepEqual(updates.map(({ update }) => update.content.text), NUMBERS);
    assert.equal(events.at(-1).type, "ended");

    const rested = await call("watchSession", { sessionId, cursor: updates.at(-2).cursor });
    const missed = /** @type {any[]} */ (rested.structuredContent?.events);
    assert.deepEqual(missed.flatMap(({ update }) => update?.content.text ?? []), NUMBERS.slice(-1));

    const refused = await call("runPrompt", { sessionId, text: "hi", permissionMode: "approve-all" });
    assert(refused.isError && text(refused).includes("remotePermissions"));
    assert.equal(text(await call("closeSession", { sessionId })), "true");
  } finally {
    await client.close();
  }
}

/** @type {import("./sandbox.mjs").Checks} */
export const checks = {
  "acpxd: an MCP client streams a turn over stdio"(sandbox) {
    sandbox.configure();
    const command = join(sandbox.bin, "acpxd");
    return delegate(sandbox, new StdioClientTransport({ command, args: ["--stdio"], env: sandbox.env }));
  },

  async "acpxd: an MCP client streams a turn over /mcp"(sandbox) {
    const { url, headers } = await sandbox.daemon();
    await delegate(sandbox, new StreamableHTTPClientTransport(new URL("/mcp", url), { requestInit: { headers } }));
  },

  async "acpxd: an MCP client streams a turn over /sse"(sandbox) {
    const { url, headers } = await sandbox.daemon();
    await delegate(sandbox, new SSEClientTransport(new URL("/sse", url), { requestInit: { headers } }));
  },
};
