// Requests to the tower, and sockets that come back by themselves.

import { find, tell } from "./dom.js";

/** The tower sends something every 15 seconds. */
const SILENCE_MS = 35_000;
const LONGEST_PAUSE_MS = 2000;

/** @typedef {{kind: string, [key: string]: any}} Frame */

/** @type {Set<unknown>} */
const adrift = new Set();

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<Response>}
 */
export async function request(method, path, body) {
  const headers = { "Content-Type": "application/json", "X-Towline-CSRF": "1" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error(method === "GET" ? "The tower is out of reach." : "The tower did not answer, so this may or may not have been done.");
  });
  if (response.status === 401) location.reload();
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The tower answered ${response.status}.` }));
  throw new Error(problem.detail);
}

/**
 * Calls a route, and shows whatever its answer has for a person.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body) {
  const answer = await (await request(method, path, body)).json();
  if (answer?.notices?.length) tell(answer.notices.join("\n"), false);
  return answer;
}

/** @param {unknown} error */
export function complain(error) {
  tell(error instanceof Error ? error.message : String(error));
}

/** A WebSocket that is opened again whenever it closes or falls silent, as it does when a laptop sleeps. */
export class Link {
  /** @type {WebSocket | undefined} */
  #socket;
  #heard = 0;
  #pause = 100;
  #ended = false;
  #locate;
  #hear;

  /**
   * @param {() => Promise<string>} locate gives the path for each attempt
   * @param {(frame: Frame) => void} hear
   */
  constructor(locate, hear) {
    this.#locate = locate;
    this.#hear = hear;
    const check = () => Date.now() - this.#heard > SILENCE_MS && this.reopen();
    setInterval(check, 5000);
    document.addEventListener("visibilitychange", check);
    addEventListener("online", () => this.reopen());
    void this.#open();
  }

  async #open() {
    const path = await this.#locate().catch(() => undefined);
    if (!path) return this.#retry();
    const socket = new WebSocket(location.origin.replace(/^http/, "ws") + path);
    [this.#socket, this.#heard] = [socket, Date.now()];
    socket.onclose = () => this.reopen();
    socket.onmessage = (message) => {
      [this.#heard, this.#pause] = [Date.now(), 100];
      this.#show(false);
      this.#hear(JSON.parse(message.data));
    };
  }

  #retry() {
    // One attempt that succeeds at once is not worth a word.
    this.#show(this.#pause > 100);
    setTimeout(() => this.#open(), this.#pause * (0.5 + Math.random() / 2));
    this.#pause = Math.min(this.#pause * 2, LONGEST_PAUSE_MS);
  }

  /** @param {boolean} lost */
  #show(lost) {
    if (lost) adrift.add(this);
    else adrift.delete(this);
    find("#adrift", HTMLElement).hidden = adrift.size === 0;
  }

  reopen() {
    const socket = this.#socket;
    if (!socket) return;
    this.#socket = undefined;
    socket.onclose = socket.onmessage = null;
    socket.close();
    if (!this.#ended) this.#retry();
  }

  end() {
    this.#ended = true;
    this.reopen();
  }

  /**
   * Returns whether it was sent. Nothing is kept for later.
   * @param {string | Uint8Array<ArrayBuffer>} message
   */
  send(message) {
    const open = this.#socket?.readyState === WebSocket.OPEN;
    if (open) this.#socket?.send(message);
    return open;
  }
}
