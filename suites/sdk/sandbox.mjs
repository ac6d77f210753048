// A throw-away home and working directory, and the programs started in them.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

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
  }

  /**
   * Starts one of our programs. It is killed if it hangs, which fails its check.
   * @param {string} program
   * @param {string[]} args
   */
  start(program, args) {
    const child = spawn(join(this.bin, program), args, {
      cwd: this.cwd,
      env: { HOME: this.home, AGENT_STATE: this.home, PATH: process.env.PATH },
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
    rmSync(this.home, { recursive: true, force: true });
  }
}
