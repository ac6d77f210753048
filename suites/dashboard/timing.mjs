// Usage: node timing.mjs AGENT   Times Chromium's following and opening of a session with 100,000 updates. AGENT is built from bench/agent.rs.

import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { launch, painted, towlineIn } from "./browser.mjs";

const home = mkdtempSync(join(tmpdir(), "timing-"));
const towline = towlineIn(home, { PATH: process.env.PATH, HOME: home });
const { url, link } = JSON.parse(towline("--json", "up", "--port", "0"));
const browser = await launch();
try {
  const page = await (await browser.newContext()).newPage();
  await page.goto(link);
  for (const prompt of ["stream 100000 64", "mixed 10000"]) {
    const { id, towerId } = JSON.parse(towline("--json", "run", "--detach", process.argv[2]));
    const shown = async () => {
      await page.waitForFunction(() => document.querySelector("#blocks > .prose:nth-last-child(-n + 2)")?.textContent.includes("echo: the last word"));
      await painted(page);
    };
    await page.goto(`${url}/sessions/${towerId}`);
    const sent = performance.now();
    for (const text of [prompt, "the last word"]) towline("send", id, text);
    await shown();
    console.log(`${prompt}, followed: ${(performance.now() - sent).toFixed(0)} ms`);
    const times = [];
    for (let round = 0; round < 7; round++) {
      const start = performance.now();
      await page.goto(`${url}/sessions/${towerId}`);
      await shown();
      times.push(performance.now() - start);
    }
    towline("stop", id);
    console.log(`${prompt}, opened: ${times.sort((a, b) => a - b)[3].toFixed(0)} ms`);
  }
} finally {
  await browser.close();
  towline("down");
  process.kill(JSON.parse(readFileSync(join(home, ".acpx/acpxd.lock"), "utf8")).pid);
  rmSync(home, { recursive: true, maxRetries: 5 });
}
