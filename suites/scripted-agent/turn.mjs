// One session/prompt.

import { store } from "./state.mjs";
import { STEPS } from "./steps.mjs";
import { partition, sendChunk, sendUpdate } from "./wire.mjs";

export class Turn {
  result = { stopReason: "end_turn" };
  terminalId;
  #calls = 0;

  constructor(agent, { sessionId, prompt }) {
    const blocks = prompt.filter((block) => block.type === "text" && !("towline/recap" in (block._meta ?? {})));
    Object.assign(this, { agent, sessionId, cancelled: agent.cancelled.signal, text: blocks.map((block) => block.text).join("\n") });
  }

  async run() {
    store(`history-${this.sessionId}`, JSON.stringify(this.text));
    for (const step of (this.agent.flags.script ?? this.text).split(" ; ")) {
      const [verb, argument] = partition(step.trim());
      await (Object.hasOwn(STEPS, verb) ? STEPS[verb](this, argument) : this.say(`echo: ${step}`));
      if (this.cancelled.aborted) return { stopReason: "cancelled" };
    }
    return this.result;
  }

  nextCall() {
    return `call-${++this.#calls}`;
  }

  say(text, kind = "agent_message") {
    return sendChunk(this.sessionId, kind, text);
  }

  update(sessionUpdate, fields) {
    return sendUpdate(this.sessionId, { sessionUpdate, ...fields });
  }

  /** Calls the client, says what it answered, and returns the result. */
  async call(method, params) {
    const { error, result } = await this.agent.request(method, { sessionId: this.sessionId, ...params });
    await this.say(`${method} -> ${JSON.stringify(error ?? result)}\n`);
    return result;
  }
}
