// The answer to each of ACP's methods.

import { store, storeNumbered, storedLines } from "./state.mjs";
import { Turn } from "./turn.mjs";
import { RpcError, partition, receivedLines, send, sendChunk, titled } from "./wire.mjs";

const CHOICES = { mode: ["default", "plan", "auto"], model: ["small", "large", "huge[fast]"], effort: ["low", "high"] };
const PAGE = 2;

const listed = (choice, key) => CHOICES[choice].map((value) => ({ [key]: value, name: titled(value) }));
const knownSessions = () => storedLines("sessions").map((line, index) => ({ sessionId: `sess-${index + 1}`, cwd: line.split("\t")[0] }));

export class Agent {
  settings = { mode: "default", model: "small", effort: "low" };
  cancelled = new AbortController();
  #authenticated = false;
  #nextId = 100;
  #pending = new Map();
  #methods = {
    initialize: () => this.#initialize(),
    authenticate: () => void (this.#authenticated = true),
    "session/new": (params) => this.#create(params),
    "session/load": (params) => this.#load(params),
    "session/resume": (params) => this.#resume(params),
    "session/fork": (params) => this.#fork(params),
    "session/list": (params) => this.#list(params),
    "session/close": () => {},
    "session/set_mode": ({ modeId }) => this.#choose("mode", modeId),
    "session/set_model": ({ modelId }) => this.#choose("model", modelId),
    "session/set_config_option": ({ configId, value }) => this.#choose(configId, value) ?? { configOptions: this.#configOptions() },
    "session/prompt": (params) => new Turn(this, params).run(),
    "_session/steering": async ({ sessionId, prompt }) => {
      await sendChunk(sessionId, "agent_message", `steered: ${prompt[0].text}`);
      return { outcome: "injected" };
    },
  };

  constructor(flags) {
    this.flags = flags;
  }

  async serve() {
    for await (const line of receivedLines()) {
      store("frames", line);
      const frame = JSON.parse(line);
      if (frame.method === "session/prompt") this.cancelled = new AbortController();
      if (!frame.method) this.#pending.get(frame.id)(frame);
      else if (frame.method === "session/cancel") this.cancelled.abort();
      else if ("id" in frame) void this.#answer(frame);
    }
  }

  request(method, params) {
    const id = this.#nextId++;
    void send({ id, method, params });
    return new Promise((answered) => this.#pending.set(id, answered));
  }

  async #answer({ id, method, params = {} }) {
    if (this.flags.hang.includes(method)) return;
    if (this.flags.crash.includes(method)) process.exit(3);
    try {
      const failure = this.flags.fail.map((spec) => partition(spec)).find(([name]) => name === method);
      if (failure) throw RpcError.parse(failure[1]);
      if (!Object.hasOwn(this.#methods, method)) throw new RpcError(-32601, "Method not found");
      await send({ id, result: (await this.#methods[method](params)) ?? {} });
    } catch (error) {
      // A mistake in a test's script must fail, not hang.
      await send({ id, error: error.body ?? { code: -1, message: `bad script: ${error}` } });
    }
  }

  #initialize() {
    const has = (capability) => this.flags.caps.split(",").includes(capability);
    return {
      protocolVersion: 1,
      agentCapabilities: {
        loadSession: has("load"),
        promptCapabilities: { image: has("image"), audio: has("audio"), embeddedContext: has("embedded") },
        sessionCapabilities: Object.fromEntries(["resume", "list", "close", "fork"].filter(has).map((name) => [name, {}])),
      },
      agentInfo: { name: this.flags["agent-name"], version: "1.0" },
      authMethods: this.flags.auth.map((id) => ({ id, name: id })),
      _meta: has("steer") ? { steering: { supported: true } } : undefined,
    };
  }

  #configOptions() {
    return Object.entries({ model: "model", effort: "thought_level" }).map(([id, category]) => (
      { id, name: titled(id), category, type: "select", currentValue: this.settings[id], options: listed(id, "value") }
    ));
  }

  #describe(sessionId) {
    const { flags, settings } = this;
    return {
      modes: flags.modes && { currentModeId: settings.mode, availableModes: listed("mode", "id") },
      models: flags.models && { currentModelId: settings.model, availableModels: listed("model", "modelId") },
      configOptions: flags.config && this.#configOptions(),
      _meta: flags["native-id"] && { agentSessionId: `native-${sessionId}` },
    };
  }

  #create({ cwd }) {
    if (this.flags["need-auth"] && !this.#authenticated) throw new RpcError(-32000, "Authentication required");
    const sessionId = `sess-${storeNumbered("sessions", cwd)}`;
    return { sessionId, ...this.#describe(sessionId) };
  }

  #resume({ sessionId }) {
    if (!knownSessions().some((known) => known.sessionId === sessionId)) throw new RpcError(-32002, "Resource not found");
    return this.#describe(sessionId);
  }

  async #load({ sessionId }) {
    const result = this.#resume({ sessionId });
    for (const line of storedLines(`history-${sessionId}`)) {
      await sendChunk(sessionId, "user_message", JSON.parse(line));
      await sendChunk(sessionId, "agent_message", "(replayed)");
    }
    return result;
  }

  #fork(params) {
    this.#resume(params);
    const result = this.#create(params);
    for (const line of storedLines(`history-${params.sessionId}`)) store(`history-${result.sessionId}`, line);
    return result;
  }

  #list({ cwd, cursor }) {
    const rows = knownSessions().filter((known) => !cwd || known.cwd === cwd).map((known) => ({ ...known, title: `Title of ${known.sessionId}` }));
    const end = Number(cursor ?? 0) + PAGE;
    return { sessions: rows.slice(end - PAGE, end), nextCursor: rows.length > end ? String(end) : undefined };
  }

  #choose(key, value) {
    if (!CHOICES[key]?.includes(value)) throw new RpcError(-32602, "Invalid params", { details: `bad ${key}: ${value}` });
    this.settings[key] = value;
  }
}
