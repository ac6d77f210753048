// A small agent for tests of real processes. It runs each prompt as JavaScript, and its arguments are
// the auth methods that it advertises.

import { spawn } from "node:child_process";
import { writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { runInNewContext } from "node:vm";

const send = (frame) => writeSync(1, `${JSON.stringify({ jsonrpc: "2.0", ...frame })}\n`);

function say(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  send({ method: "session/update", params: { sessionId: "s", update: { sessionUpdate: "agent_message_chunk", content: { type: "text", text } } } });
}

const logins = [];
for await (const line of createInterface(process.stdin)) {
  const { id, method, params } = JSON.parse(line);
  let result = { sessionId: "s", stopReason: "end_turn" };
  if (method === "initialize") result = { protocolVersion: 1, authMethods: process.argv.slice(2).map((name) => ({ id: name })) };
  if (method === "authenticate") logins.push(params);
  if (method === "session/prompt") runInNewContext(params.prompt[0].text, { process, spawn, writeSync, say, logins });
  if (id !== undefined) send({ id, result });
}
