// Saves a picture of every page, after real agents have worked against the scripted model. See README.md.

import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { launch, towlineIn } from "./browser.mjs";

const out = process.argv[2];
// A short path, which only this namespace has.
execFileSync("mount", ["-t", "tmpfs", "none", "/srv"]);
const project = "/srv/shop";
[out, project].forEach((folder) => mkdirSync(folder, { recursive: true }));
writeFileSync(join(project, "cart.py"), "def total(items):\n    return sum(item.price for item in items)\n");
const towline = towlineIn(project, process.env);
const json = (...args) => JSON.parse(towline("--json", ...args));
const { url, link } = json("up");
const browser = await launch();
const signedIn = await browser.newContext();
await (await signedIn.newPage()).goto(link);

async function save(pages, storageState) {
  const looks = { desktop: [1200, 780, "light"], phone: [390, 780, "dark"] };
  for (const [look, [width, height, colorScheme]] of Object.entries(looks)) {
    const context = await browser.newContext({ baseURL: url, storageState, colorScheme, viewport: { width, height }, hasTouch: look === "phone" });
    const page = await context.newPage();
    for (const [name, path] of Object.entries(pages)) {
      await page.goto(path, { waitUntil: "networkidle" });
      if (name === "nodes") await page.getByText("Add a node").click().then(() => page.locator("#joining").waitFor());
      if (name === "profiles") await page.locator("summary").first().click();
      // The scripted model's directions are no part of what a person would write.
      await page.locator(".prompt .text").evaluateAll((texts) => texts.forEach((text) => (text.textContent = text.textContent.split("\nfake:")[0])));
      await page.screenshot({ path: join(out, `${name}-${look}.png`) });
    }
    await context.close();
  }
}

/** Runs a turn until it asks, and with `approving` to its end. */
function turn(session, text, script, approving = true) {
  const id = towline("send", session, script ? `${text}\n${script}` : text);
  for (let asked; (asked = json("wait", session, id, "--until", "approval").approvals[0]) && approving; ) towline("approve", asked.id);
}

await save({ "sign-in": "/" });
await save({ empty: "/" }, await signedIn.storageState());
towline("profile", "set", "work", "--instructions", "Run the tests before you finish.", "--activate");
const start = (name, ...args) => json("run", "--detach", "--name", name, ...args).towerId;
const [codex, gemini, claude] = [start("release-notes", "codex"), start("translate-docs", "gemini"), start("fix-cart-total", "claude")];
const shell = start("build-shell", "custom", "--pty", "--", "env", "PS1=shop$ ", "bash", "--norc");
turn("build-shell", "ls --color -la /usr | head; cat cart.py");
turn("translate-docs", "hello");
turn("release-notes", "Make a task for the notes.", 'fake:mcp create_task {"title": "Write the release notes", "description": "Cover the change to totals."}');
turn("release-notes", "Publish a draft.", 'fake:mcp publish_artifact {"name": "notes.md", "content": "# Notes"}');
turn("release-notes", "What has changed?", "fake:shell git status", false);
turn("fix-cart-total", "Why does a cart with two of one item charge for one?",
  "fake:say `total` adds each **price** once, and never looks at the *quantity*. A test would show it.");
turn("fix-cart-total", "Where is that?", "fake:shell grep -n price cart.py");
turn("fix-cart-total", "Write that test first.", `fake:write ${project}/test_cart.py assert total([Item(price=3, quantity=2)]) == 6`, false);
const lists = Object.fromEntries(["start", "inbox", "nodes", "tasks", "artifacts", "audit", "profiles", "usage"].map((name) => [name, `/${name}`]));
const sessions = Object.fromEntries(Object.entries({ claude, codex, gemini, shell }).map(([name, id]) => [name, `/sessions/${id}`]));
await save({ home: "/", ...lists, ...sessions }, await signedIn.storageState());
await browser.close();
