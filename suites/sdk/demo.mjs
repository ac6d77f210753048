// The SDK's client drives the demo agent.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PassThrough, Readable, Writable } from "node:stream";

import * as acp from "@agentclientprotocol/sdk";

import { parseFrames, validate } from "./schema.mjs";

/** @typedef {import("./sandbox.mjs").Sandbox} Sandbox */

/** One connection, as its client sees it. */
class Conversation {
  /** @type {acp.SessionUpdate[]} */
  updates = [];
  /** @type {acp.RequestPermissionRequest[]} */
  questions = [];
  /** @type {acp.PermissionOptionKind} */
  answer = "reject_once";
  onUpdate = () => {};

  /**
   * @param {acp.Stream} stream
   * @param {string} cwd
   */
  constructor(stream, cwd) {
    /** @type {acp.NewSessionRequest} */
    this.place = { cwd, mcpServers: [] };
    this.agent = acp
      .client({ name: "sdk-suite" })
      .onNotification("session/update", ({ params }) => {
        this.updates.push(params.update);
        this.onUpdate();
      })
      .onRequest("session/request_permission", ({ params }) => {
        this.questions.push(params);
        const chosen = params.options.find((option) => option.kind === this.answer);
        assert(chosen);
        return { outcome: { outcome: "selected", optionId: chosen.optionId } };
      })
      .onRequest("fs/read_text_file", ({ params }) => ({ content: readFileSync(params.path, "utf8") }))
      .onRequest("fs/write_text_file", ({ params }) => {
        writeFileSync(params.path, params.content);
        return {};
      })
      .connect(stream).agent;
  }

  async open() {
    return (await this.agent.request("session/new", this.place)).sessionId;
  }

  /**
   * @param {string} sessionId
   * @param {string} text
   */
  async prompt(sessionId, text) {
    const reply = await this.agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
    return reply.stopReason;
  }

  /** @param {"agent_message_chunk" | "user_message_chunk"} kind */
  text(kind) {
    const texts = this.updates.map((update) =>
      update.sessionUpdate === kind && update.content.type === "text" ? update.content.text : "",
    );
    return texts.join("");
  }
}

/**
 * Lets `use` talk to a demo agent of its own, then validates all that the agent wrote.
 * @template T
 * @param {Sandbox} sandbox
 * @param {(conversation: Conversation) => Promise<T>} use
 */
async function withDemo(sandbox, use) {
  const { child, closed } = sandbox.start("acpx", ["--serve-demo"]);
  const input = new PassThrough();
  input.pipe(child.stdin);
  const [sent, received] = [record(input), record(child.stdout)];
  const output = /** @type {ReadableStream<Uint8Array>} */ (Readable.toWeb(child.stdout));
  const conversation = new Conversation(acp.ndJsonStream(Writable.toWeb(input), output), sandbox.cwd);
  await conversation.agent.request("initialize", {
    protocolVersion: acp.PROTOCOL_VERSION,
    clientCapabilities: { fs: { readTextFile: true, writeTextFile: true } },
  });
  const result = await use(conversation);
  input.end();
  assert.deepEqual(await closed, [0, null]);
  validate("agent", received(), sent());
  return result;
}

/** @param {Readable} stream */
function record(stream) {
  /** @type {Buffer[]} */
  const chunks = [];
  stream.on("data", (chunk) => chunks.push(Buffer.from(chunk)));
  return () => parseFrames(Buffer.concat(chunks).toString());
}

/** @param {Sandbox} sandbox */
function earlierSession(sandbox) {
  return withDemo(sandbox, async (first) => {
    const sessionId = await first.open();
    await first.prompt(sessionId, "count 2");
    return sessionId;
  });
}

/** @type {import("./sandbox.mjs").Checks} */
export const checks = {
  "the demo writes a file once approved, and reads it back": (sandbox) =>
    withDemo(sandbox, async (demo) => {
      demo.answer = "allow_once";
      const sessionId = await demo.open();
      assert.equal(await demo.prompt(sessionId, "write a.txt hi"), "end_turn");
      assert.deepEqual(demo.questions.map(({ toolCall }) => toolCall.kind), ["edit"]);
      assert.equal(readFileSync(join(sandbox.cwd, "a.txt"), "utf8"), "hi\n");
      await demo.prompt(sessionId, "read a.txt");
      assert.match(demo.text("agent_message_chunk"), /It begins:\nhi/);
    }),

  "the demo writes nothing once refused": (sandbox) =>
    withDemo(sandbox, async (demo) => {
      assert.equal(await demo.prompt(await demo.open(), "write a.txt hi"), "end_turn");
      assert.equal(demo.questions.length, 1);
      assert(!existsSync(join(sandbox.cwd, "a.txt")));
      assert(demo.updates.some((u) => u.sessionUpdate === "tool_call_update" && u.status === "failed"));
    }),

  "the demo stops when cancelled, and takes another prompt": (sandbox) =>
    withDemo(sandbox, async (demo) => {
      const sessionId = await demo.open();
      const counting = new Promise((resolve) => {
        demo.onUpdate = () => demo.text("agent_message_chunk").includes("1 ") && resolve(true);
      });
      const turn = demo.prompt(sessionId, "count 500");
      await Promise.race([counting, turn]);
      await demo.agent.notify("session/cancel", { sessionId });
      assert.equal(await turn, "cancelled");
      assert.equal(await demo.prompt(sessionId, "count 1"), "end_turn");
    }),

  async "a second demo process lists and loads a session, with its history"(sandbox) {
    const sessionId = await earlierSession(sandbox);
    await withDemo(sandbox, async (demo) => {
      const { sessions } = await demo.agent.request("session/list", {});
      assert.deepEqual(sessions.map((session) => session.sessionId), [sessionId]);
      await demo.agent.request("session/load", { sessionId, ...demo.place });
      assert.equal(demo.text("user_message_chunk"), "count 2");
      assert.match(demo.text("agent_message_chunk"), /1 2\n$/);
    });
  },

  async "a second demo process resumes a session, with no replay"(sandbox) {
    const sessionId = await earlierSession(sandbox);
    await withDemo(sandbox, async (demo) => {
      await demo.agent.request("session/resume", { sessionId, ...demo.place });
      await demo.prompt(sessionId, "recall");
      assert.equal(demo.text("agent_message_chunk"), "Earlier you said:\n- count 2\n");
    });
  },

  "the demo refuses an unknown session and an unknown method": (sandbox) =>
    withDemo(sandbox, async ({ agent, place }) => {
      await assert.rejects(agent.request("session/load", { sessionId: "none", ...place }), { code: -32002 });
      await assert.rejects(agent.request("_vendor/none", {}), { code: -32601 });
    }),
};
