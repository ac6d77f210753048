// JSON-RPC on stdin and stdout.

export class RpcError extends Error {
  constructor(code, message, data) {
    super(message);
    this.body = { code, message, data };
  }

  /** `CODE MESSAGE [JSON-OBJECT]` */
  static parse(spec) {
    const [, code, message, data] = /^\s*(\S+) ?([^{]*?)\s*(\{.*)?$/s.exec(spec);
    return new RpcError(Number(code), message, data && JSON.parse(data));
  }
}

/** `text` before and after its first `separator`. */
export function partition(text, separator = " ") {
  const [head, ...rest] = text.split(separator);
  return [head, rest.join(separator)];
}

export const titled = (text) => text.toLowerCase().replace(/[a-z]+/g, (word) => word[0].toUpperCase() + word.slice(1));
export const textBlock = (text) => ({ type: "text", text });
export const writeLine = (stream, line) => new Promise((written) => stream.write(`${line}\n`, written));
export const send = (fields) => writeLine(process.stdout, JSON.stringify({ jsonrpc: "2.0", ...fields }));
export const sendUpdate = (sessionId, update) => send({ method: "session/update", params: { sessionId, update } });
export const sendChunk = (sessionId, kind, text) => sendUpdate(sessionId, { sessionUpdate: `${kind}_chunk`, content: textBlock(text) });

/** Not node:readline, which in some versions also ends a line at U+2028. */
export async function* receivedLines() {
  let begun = "";
  for await (const chunk of process.stdin.setEncoding("utf8")) {
    const lines = chunk.split("\n");
    lines[0] = begun + lines[0];
    begun = lines.pop();
    yield* lines;
  }
}
