// A throw-away home and working directory, and the programs started in them.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** @typedef {Record<string, (sandbox: Sandbox) => void | Promise<void>>} Checks */

const MOST_MS = 30_000;

export class Sandbox {
  /** @type {{child: import("node:child_process").ChildProcess, closed: Promise<unknown>}[]} */
  #started = [];

  /**
   * @param {string} bin
   * @param {string} scriptedAgent
   */
  constructor(bin, scriptedAgent) {
    this.bin = bin;
    this.scriptedAgent = scriptedAgent;
    this.home = realpathSync(mkdtempSync(join(tmpdir(), "towline-sdk-")));
    this.cwd = join(this.home, "work");
    mkdirSync(this.cwd);
    this.env = { HOME: this.home, AGENT_STATE: this.home, PATH: process.env.PATH ?? "" };
  }

  /**
   * The stdout of one of our programs, which must succeed.
   * @param {string} program
   * @param {string[]} args
   */
  run(program, args) {
    const options = { cwd: this.cwd, env: this.env, timeout: MOST_MS };
    return execFileSync(join(this.bin, program), args, options).toString().trim();
  }

  /** Makes `scripted` the default agent. */
  configure() {
    const agents = { scripted: { argv: [process.execPath, this.scriptedAgent] } };
    mkdirSync(join(this.home, ".acpx"), { recursive: true });
    writeFileSync(join(this.home, ".acpx/config.json"), JSON.stringify({ agents, defaultAgent: "scripted" }));
  }

  /** Starts `acpxd` on a free port. */
  async daemon() {
    this.configure();
    const { child } = this.start("acpxd", ["--http-port", "0"]);
    const [line] = await once(createInterface(child.stderr), "line");
    const url = new URL(line.split(" ").at(-1));
    return { url, headers: { Authorization: `Bearer ${this.run("acpxd", ["--print-token"])}` } };
  }

  /**
   * Ends the scripted agent's step `gate NAME`.
   * @param {string} name
   */
  release(name) {
    writeFileSync(join(this.home, `gate-${name}`), "");
  }

  /**
   * Starts one of our programs. It is killed if it hangs, which fails its check.
   * @param {string} program
   * @param {string[]} args
   */
  start(program, args) {
    const child = spawn(join(this.bin, program), args, {
      cwd: this.cwd,
      env: this.env,
      timeout: MOST_MS,
      killSignal: "SIGKILL",
    });
    child.stderr.resume();
    const closed = once(child, "close");
    this.#started.push({ child, closed: closed.catch(() => {}) });
    return { child, closed };
  }

  async remove() {
    for (const { child, closed } of this.#started) {
      child.kill("SIGKILL");
      await closed;
    }
    for (const { id } of JSON.parse(this.run("towline", ["ps", "--json"]))) this.run("towline", ["stop", id]);
    rmSync(this.home, { recursive: true, force: true });
  }
}
