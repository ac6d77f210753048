import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Gives what runs `towline` there, and returns its output. */
export function towlineIn(cwd, env) {
  return (...args) => execFileSync("towline", args, { cwd, env, timeout: 120_000, stdio: "pipe" }).toString().trim();
}

/** Waits until the page has been painted. */
export function painted(page) {
  return page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
}

/** Collects what no page may do. Failed requests are left out, since tests stop the tower. */
export function faultsOf(page, origin) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(`it asked for ${request.url()}`));
  page.on("console", (message) => {
    if (message.type() === "error" && !/Failed to load resource|WebSocket/.test(message.text())) faults.push(message.text());
  });
  return faults;
}
