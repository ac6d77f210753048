// The official ACP client joins a session over acpxd's WebSocket.

import assert from "node:assert/strict";

import * as acp from "@agentclientprotocol/sdk";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket } from "ws";

const CURSOR = "towline/cursor";

/** One connection, which allows whatever it is asked. */
class Visit {
  /** @type {acp.SessionNotification[]} */
  updates = [];
  /** @type {string[]} */
  asked = [];
  #changed = () => {};

  /** @param {{url: URL, headers: Record<string, string>}} daemon */
  constructor({ url, headers }) {
    const stream = createWebSocketStream(`ws://${url.host}/acp`, { WebSocket, headers });
    this.connection = acp
      .client({ name: "sdk-suite" })
      .onNotification("session/update", ({ params }) => {
        this.updates.push(params);
        this.#changed();
      })
      .onRequest("session/request_permission", ({ params }) => {
        this.asked.push(params.toolCall.title ?? "");
        const chosen = params.options.find((option) => option.kind === "allow_once");
        assert(chosen);
        return { outcome: { outcome: "selected", optionId: chosen.optionId } };
      })
      .connect(stream);
    this.agent = this.connection.agent;
  }

  get text() {
    const texts = this.updates.map(({ update }) =>
      update.sessionUpdate === "agent_message_chunk" && update.content.type === "text" ? update.content.text : "",
    );
    return texts.join("");
  }

  /** @param {string} text */
  until(text) {
    return new Promise((resolve, reject) => {
      this.#changed = () => this.text.includes(text) && resolve(true);
      this.#changed();
      this.connection.closed.then(() => reject(new Error(`no ${text} in ${this.text}`)));
    });
  }

  greet() {
    return this.agent.request("initialize", { protocolVersion: acp.PROTOCOL_VERSION });
  }
}

/** @type {import("./sandbox.mjs").Checks} */
export const checks = {
  async "acpxd: an ACP client is asked for permission, reconnects, and gets what it missed"(sandbox) {
    const daemon = await sandbox.daemon();
    /** @type {acp.NewSessionRequest} */
    const place = { cwd: sandbox.cwd, mcpServers: [] };
    const first = new Visit(daemon);
    assert((await first.greet()).agentCapabilities?.loadSession);
    const { sessionId } = await first.agent.request("session/new", place);
    /**
     * @param {Visit} visit
     * @param {string} text
     * @returns {Promise<acp.PromptResponse>}
     */
    const prompt = (visit, text) =>
      visit.agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });

    assert.equal((await prompt(first, "ask edit One")).stopReason, "end_turn");
    assert.deepEqual(first.asked, ["One"]);
    assert.match(first.text, /"optionId":"allow"/);

    const cut = assert.rejects(prompt(first, "say <1> ; gate away ; say <2> ; ask edit Two ; say <3>"));
    await first.until("<1>");
    first.connection.close();
    await cut;
    sandbox.release("away");
    sandbox.run("towline", ["wait", sessionId, "--until", "approval"]);

    const second = new Visit(daemon);
    await second.greet();
    const { sessions } = await second.agent.request("session/list", {});
    assert.deepEqual(sessions.map((session) => session.sessionId), [sessionId]);
    const _meta = { [CURSOR]: first.updates.at(-1)?._meta?.[CURSOR] };
    await second.agent.request("session/load", { sessionId, ...place, _meta });
    await second.until("<3>");
    assert.deepEqual(second.asked, ["Two"]);
    assert.deepEqual(second.text.match(/<\d>/g), ["<2>", "<3>"]);

    const hanging = prompt(second, "say <4> ; hang");
    await second.until("<4>");
    await second.agent.notify("session/cancel", { sessionId });
    assert.equal((await hanging).stopReason, "cancelled");
    second.connection.close();
  },
};
