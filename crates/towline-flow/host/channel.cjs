// JSON-RPC with the runner, one message a line, on descriptors that are not the flow's.
"use strict";

const { readSync, writeSync } = require("node:fs");
const { Socket } = require("node:net");
const { StringDecoder } = require("node:string_decoder");
const { setImmediate } = require("node:timers");

/** @typedef {{id?: number, method?: string, params?: any, result?: any, error?: {message: string}}} Message */

/** The descriptors that the runner gives us. */
const [CALLS, MODULES] = [3, 4];

/** JSON that has been written already. */
class Written {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** @param {object} message */
const line = (message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`;

/** The runner's next call mostly follows an answer within this many seconds. */
const MOMENT = 150e-6;
let awakeUntil = 0;

/** Keeps the event loop turning for a moment, since being woken takes longer than a quick step does. */
function stayAwake() {
  const turn = () => (process.uptime() < awakeUntil ? setImmediate(turn) : (awakeUntil = 0));
  if (awakeUntil === 0) setImmediate(turn);
  awakeUntil = process.uptime() + MOMENT;
}

/** The runner's calls, which may overlap, and ours to it. */
class Channel {
  #socket;
  /** @type {Map<number | undefined, (message: Message) => void>} */
  #open = new Map();
  #sent = 0;
  #left = false;
  #methods;

  /** @param {Record<string, (params: any) => unknown>} methods */
  constructor(methods) {
    this.#methods = methods;
    const [buffer, decoder] = [Buffer.allocUnsafe(1 << 16), new StringDecoder()];
    let unread = "";
    /** @param {number} count */
    const callback = (count) => {
      const lines = decoder.write(buffer.subarray(0, count)).split("\n");
      lines[0] = unread + lines[0];
      unread = lines.pop() ?? "";
      for (const whole of lines) void this.#take(JSON.parse(whole));
      return true;
    };
    this.#socket = new Socket({ fd: CALLS, onread: { buffer, callback } });
    this.#socket.on("error", () => {}).on("close", () => this.#left || process.exit(1));
  }

  /** @param {Message} message */
  async #take(message) {
    const { id, method, params } = message;
    if (method === undefined) return this.#open.get(id)?.(message);
    // A notification that fails is a fault of the host's, and so is left to end it.
    if (id === undefined) return this.#methods[method]?.(params);
    try {
      const result = await this.#methods[method]?.(params);
      const text = result instanceof Written ? result.text : JSON.stringify(result ?? null);
      this.#socket.write(`{"jsonrpc":"2.0","id":${id},"result":${text}}\n`);
      stayAwake();
    } catch (error) {
      this.#socket.write(line({ id, error: { code: -32603, message: describe(error) } }));
    }
  }

  /**
   * @param {string} method
   * @param {unknown} params
   * @returns {Promise<any>}
   */
  async request(method, params) {
    const id = ++this.#sent;
    this.#socket.write(line({ id, method, params }));
    /** @type {Message} */
    const answer = await new Promise((resolve) => this.#open.set(id, resolve));
    this.#open.delete(id);
    return resultOf(answer);
  }

  /**
   * @param {string} method
   * @param {unknown} params
   */
  notify(method, params) {
    this.#socket.write(line({ method, params }));
  }

  /** From now on the process lasts only as long as what the flow has left going. */
  leave() {
    this.#left = true;
    this.#socket.unref();
  }
}

/** @param {unknown} error whatever was thrown */
function describe(error) {
  try {
    return String(error instanceof Error ? error.message : error);
  } catch {
    return "The flow threw a value that has no text";
  }
}

/** @param {Message} answer */
function resultOf({ result, error }) {
  if (error) throw new Error(error.message);
  return result;
}

/**
 * Asks about a module and waits, since `require` cannot do otherwise. Null leaves the matter to Node.
 * @param {"resolve" | "compile"} method
 * @param {{path: string, specifier?: string, format: "commonjs" | "module"}} params
 * @returns {string | null}
 */
function askNow(method, params) {
  writeSync(MODULES, line({ id: 1, method, params }));
  /** @type {Buffer[]} */
  const blocks = [];
  while (blocks.at(-1)?.at(-1) !== 10) {
    const block = Buffer.allocUnsafe(1 << 16);
    const count = readSync(MODULES, block);
    if (count === 0) process.exit(1);
    blocks.push(block.subarray(0, count));
  }
  return resultOf(JSON.parse(Buffer.concat(blocks).toString()));
}

module.exports = { Channel, Written, askNow };
