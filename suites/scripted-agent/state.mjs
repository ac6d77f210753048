// The files in $AGENT_STATE.

import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

const path = (name) => join(process.env.AGENT_STATE ?? ".", name);

export const isStored = (name) => existsSync(path(name));
export const storedLines = (name) => (isStored(name) ? readFileSync(path(name), "utf8").split("\n").filter(Boolean) : []);
export const store = (name, line) => appendFileSync(path(name), `${line}\n`);

/** Returns the line's number, which a tag after a tab tells from those of agents that store at once. */
export function storeNumbered(name, text) {
  const line = `${text}\t${randomUUID()}`;
  store(name, line);
  return storedLines(name).indexOf(line) + 1;
}
