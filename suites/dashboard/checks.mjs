import assert from "node:assert/strict";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { faultsOf, launch, painted, towlineIn } from "./browser.mjs";

const browser = await launch();
after(() => browser.close());

/** Runs `check` with a tower of its own, and a page that is signed in to it. */
function withTower(name, check) {
  test(name, async () => {
    const home = realpathSync(mkdtempSync(join(tmpdir(), "towline-dashboard-")));
    const towline = towlineIn(home, { HOME: home, AGENT_STATE: home, PATH: process.env.PATH });
    const agents = { scripted: { argv: [process.execPath, process.env.SCRIPTED_AGENT, "--modes", "--config", "--caps", "load,steer"] } };
    mkdirSync(join(home, ".acpx"));
    writeFileSync(join(home, ".acpx/config.json"), JSON.stringify({ agents }));
    const { url, link } = JSON.parse(towline("up", "--port", "0", "--json"));
    const context = await browser.newContext({ baseURL: url });
    try {
      const page = await context.newPage();
      const faults = faultsOf(page, url);
      await page.goto(link);
      const button = (label) => page.getByRole("button", { name: label, exact: true });
      await check({
        page, context, towline, home, link, url, button,
        release: (gate) => writeFileSync(join(home, `gate-${gate}`), ""),
        shows: (text, within = "main") => page.locator(within).getByText(text).first().waitFor(),
        open: (...args) => page.goto(`/sessions/${JSON.parse(towline("run", "--detach", "--json", ...(args.includes("--name") ? [] : ["--name", "a"]), ...args)).towerId}`),
        async write(text, key = "Enter") {
          await page.getByLabel("Prompt").fill(text);
          await page.getByLabel("Prompt").press(key);
          await page.waitForFunction(() => !document.querySelector("#composer textarea").value);
        },
      });
      assert.deepEqual(faults, []);
    } finally {
      await context.close();
      for (const { id } of JSON.parse(towline("ps", "--json"))) towline("stop", id);
      towline("node", "leave");
      towline("down");
      rmSync(home, { recursive: true, force: true, maxRetries: 5 });
    }
  });
}

const replies = (page) => page.locator("#blocks > .prose").allInnerTexts();

/** Returns how many pages the history has. */
async function showAll(page) {
  let pages = 1;
  for (; await page.locator("#earlier").count(); pages++) {
    const button = await page.locator("#earlier").elementHandle();
    await button.click();
    await button.waitForElementState("hidden");
  }
  return pages;
}

withTower("a link signs in once, with a cookie that scripts and other sites cannot use", async ({ page, context, link, url, shows, button }) => {
  await shows("No sessions are open");
  const [cookie] = await context.cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite, await page.evaluate("document.cookie")], [true, "Lax", ""]);
  assert.equal((await context.request.post("/api/tasks", { data: { title: "forged" } })).status(), 403);
  assert.equal((await context.request.get("/live", { headers: { Origin: "http://localhost:1" } })).status(), 403);
  await button("Sign out").click();
  await shows("towline login --link");
  await page.goto(link);
  await shows("has been used");
  assert.equal((await page.goto(url)).status(), 401);
});

withTower("a session is started, streams, queues, is steered and is cancelled", async ({ page, home, shows, release, write, button }) => {
  await page.getByRole("link", { name: "Start a session" }).click();
  await page.getByLabel("Runtime").selectOption("scripted");
  await page.getByLabel("Directory").fill(home);
  await page.getByLabel("First prompt").fill("think musing ; say **bo ; gate go ; say ld** ; diff a.txt ; plan ; usage ; hang");
  await button("Start").click();
  await shows("**bo", "#blocks > .prose");
  release("go");
  await shows("bold", ".prose strong");
  await shows("-b", ".tool .removed");
  await shows("Change", ".plan");
  assert.equal(await page.locator(".thought .prose").isVisible(), false);

  await write("say never");
  await write("say next");
  await page.locator(".queued", { hasText: "never" }).getByRole("button").click();
  await write("to port", "Alt+Enter");
  await shows("steered", ".prompt");
  await button("Cancel").click();
  await shows("next", "#blocks > .prose");
  assert.ok(!(await replies(page)).join().includes("never"));

  for (const [key, value] of [["mode", "plan"], ["model", "large"]]) {
    await page.locator(`#o-${key} select`).selectOption(value);
    await page.locator(`#o-${key} button`).click();
    await page.locator(`#o-${key} option[value=${value}][selected]`).waitFor({ state: "attached" });
  }
  await write("state");
  await shows(/"plan".*"large"|"large".*"plan"/, "#blocks > .prose");
  await page.getByRole("link", { name: "Usage" }).click();
  await shows("$0.25", "#totals");
  assert.equal(await page.locator(".chart rect").count(), 2);
});

withTower("a write waits on top of the list, notifies, and is approved by keyboard", async ({ page, context, towline, home, shows, button }) => {
  await context.grantPermissions(["notifications"]);
  await page.evaluate(() => (window.Notification = class { static permission = "granted"; constructor(_, { body }) { window.notified = body; } }));
  for (const name of ["asker", "newer"]) towline("run", "scripted", "--detach", "--name", name);
  await shows("newer");
  towline("send", "asker", "write made.txt ahoy ; write refused.txt no");
  await page.waitForFunction(() => window.notified?.includes("made.txt"));
  await shows("Asks:", "#sessions > :first-child");
  await page.getByRole("link", { name: "Inbox" }).click();
  await shows("ahoy", ".question");
  assert.equal(existsSync(join(home, "made.txt")), false);
  await button("Approve").press("Enter");
  await shows("refused.txt", ".question");
  // A second press must not answer the question that took the first one's place.
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "asker" }).click();
  await button("Deny").click();
  await shows("Not approved");
  assert.deepEqual([readFileSync(join(home, "made.txt"), "utf8"), existsSync(join(home, "refused.txt"))], ["ahoy", false]);
});

withTower("a page survives a restart of the tower and of the agent with no gap or repeat", async ({ page, towline, open, write, shows, release }) => {
  await open("scripted", "say one");
  await write("say two ; tool read A ; say thr ; gate go ; say ee ; tool read B ; say four");
  await shows("thr", "#blocks > .prose");
  await page.getByLabel("Prompt").fill("a draft");
  towline("down");
  await page.locator("#adrift").waitFor();
  release("go");
  towline("wait", "a");
  process.kill(JSON.parse(towline("ps", "--json"))[0].pid, "SIGKILL");
  towline("wait", "a", towline("send", "a", "say five"));
  towline("up");
  await shows("five", "#blocks > .prose");
  await page.locator("#adrift").waitFor({ state: "hidden" });
  assert.deepEqual(await replies(page), ["one", "two", "three", "four", "five"]);
  assert.equal(await page.getByLabel("Prompt").inputValue(), "a draft");
  await shows("was restarted");
  await write("say six");
  await shows("six", "#blocks > .prose");
  await page.locator("#about:not([data-busy])").waitFor();
  const live = await page.locator("#blocks").innerText();
  await page.reload();
  assert.equal(await page.locator("#blocks").innerText(), live);
});

withTower("a long history loads in pages that join up", async ({ page, towline, open, shows }) => {
  await open("scripted");
  const words = Array.from({ length: 9000 }, (_, number) => `w${number}.`);
  for (const [from, to] of [[0, 10], [10, 7000], [7000, 8500], [8500, 9000]]) {
    towline("wait", "a", towline("send", "a", words.slice(from, to).map((word) => `say ${word}`).join(" ; ")));
  }
  await shows("w8999.", "#blocks > .prose");
  assert.equal((await replies(page)).join(""), words.join(""));
  await page.reload();
  assert.ok((await showAll(page)) > 2);
  assert.equal((await replies(page)).join(""), words.join(""));
});

withTower("an open page puts old blocks behind its button, and loses none", async ({ page, towline, open, shows }) => {
  await open("scripted");
  await page.getByLabel("Prompt").fill("a draft");
  const titles = Array.from({ length: 2400 }, (_, number) => `t${number}.`);
  for (let from = 0; from < titles.length; from += 800) {
    const steps = titles.slice(from, from + 800).map((title) => `tool read ${title}`);
    towline("wait", "a", towline("send", "a", [...steps, `say done ${from}`].join(" ; ")));
    await shows(`done ${from}`, "#blocks > .prose");
  }
  const tools = () => page.evaluate(() => [...document.querySelectorAll("#blocks > .tool code")].map((code) => /t\d+\./.exec(code.textContent)[0]));
  assert.ok((await tools()).length <= 1600);
  assert.equal(await page.getByLabel("Prompt").inputValue(), "a draft");
  await showAll(page);
  assert.deepEqual(await tools(), titles);
});

withTower("a session that ends while its page is being cut back is shown to its end", async ({ page, towline, open, shows }) => {
  const ended = Promise.withResolvers();
  page.on("websocket", (socket) => socket.on("framereceived", ({ payload }) => payload.includes('"kind":"terminated"') && ended.resolve()));
  await open("scripted");
  const fetched = Promise.withResolvers();
  await page.route(page.url(), async (route) => {
    const response = await route.fetch();
    fetched.resolve();
    await ended.promise;
    await route.fulfill({ response });
  });
  towline("wait", "a", towline("send", "a", "repeat 100000 words"));
  await fetched.promise;
  towline("wait", "a", towline("send", "a", "say farewell"));
  towline("stop", "a");
  await shows("farewell", "#blocks > .prose");
});

withTower("a terminal takes keys, fits the page, and is there after a reload", async ({ page, towline, open, shows, button }) => {
  await open("custom", "--pty", "--", "sh", "-c", "echo ready; exec sh");
  await shows("ready", "#screen");
  await page.keyboard.type("printf '\\033[31m%s\\033[m\\n' $((6 * 7))éx");
  await page.keyboard.press("Backspace");
  await page.keyboard.press("Enter");
  await shows(/^42é$/, "#screen .f1");
  await page.keyboard.type("echo going $((1 + 1)); sleep 999\n");
  await shows("going 2", "#screen");
  await button("Interrupt").click();
  await shows("^C", "#screen");
  const resize = async (height) => {
    await page.setViewportSize({ width: 390, height });
    await page.waitForFunction((wanted) => innerHeight === wanted, height);
    await painted(page);
  };
  // A phone's keyboard takes some of the height while the narrowing is still on its way.
  const [{ pid }] = JSON.parse(towline("ps", "--json"));
  process.kill(pid, "SIGSTOP");
  try {
    await resize(800);
    await page.keyboard.press("Enter");
    await resize(700);
  } finally {
    process.kill(pid, "SIGCONT");
  }
  await page.waitForFunction(() => document.getElementById("modes").dataset.cols < 50);
  await page.reload();
  await shows("42é", "#screen");
  await page.keyboard.type("stty size\n");
  await shows(/^\d+ [34]\d$/, "#screen");
});

withTower("markup from an agent stays inert", async ({ page, towline, open, shows, url }) => {
  const markup = `<img src=x onerror=window.ran=1><script>window.ran=1</script>"'><b id=planted>`;
  const links = `![picture](${url.replace("127.0.0.1", "localhost")}/a.png) [click](javascript:window.ran=1)`;
  await open("scripted", "--name", markup, `say ${markup}\\n\\n${links} ; think ${markup} ; tool execute ${markup} ; diff ${markup} ; ask edit ${markup}`);
  await shows(markup, ".question");
  await shows(markup, "#blocks > .prose");
  await page.locator("#blocks > .prose").getByText("click").click();
  towline("task", "add", markup);
  towline("profile", "set", "p", "--instructions", `</textarea>${markup}`);
  for (const path of [undefined, page.url(), "/", "/inbox", "/tasks", "/audit", "/profiles"]) {
    if (path) assert.match((await page.goto(path)).headers()["content-security-policy"], /default-src 'none'/);
    assert.ok((await page.locator("main").textContent()).includes(markup), path);
    assert.equal(await page.locator("main :is(img, script, #planted, [href^=javascript])").count(), 0, path);
    assert.equal(await page.evaluate("window.ran"), undefined);
  }
});

withTower("nodes, tasks and profiles are managed, and no page overflows a phone", async ({ page, towline, shows, button }) => {
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto("/nodes");
  await button("Add a node").click();
  await shows(/towline node join http.* --token twj_/);
  await button("Drain").click();
  await shows("draining");
  await button("Resume").click();
  await page.goto("/tasks");
  await page.getByLabel("A new task").fill("Swab the deck");
  await button("Add").click();
  await button("Cancel").click();
  await shows("cancelled", "#tasks");
  await page.goto("/profiles");
  await page.getByText("New profile").click();
  await page.getByLabel("Name").fill("work");
  await page.getByLabel("Rules").fill('{"autoDeny": ["rm"]}');
  await button("Save").click();
  await page.locator("#p-work summary").click();
  await button("Use for new sessions").click();
  await shows("active", "#p-work");
  assert.deepEqual(JSON.parse(towline("profile", "show", "work", "--json")).policy, { autoDeny: ["rm"] });

  const long = "x".repeat(200);
  const { towerId } = JSON.parse(towline("run", "scripted", "--detach", "--json", "--name", long, `say ${long} ; tool execute ${long} ; ask edit ${long}`));
  towline("wait", long, "--until", "approval");
  await page.setViewportSize({ width: 360, height: 700 });
  for (const path of ["", "start", "inbox", "nodes", "tasks", "artifacts", "audit", "profiles", "usage", `sessions/${towerId}`]) {
    assert.equal((await page.goto(`/${path}`)).status(), 200);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), path);
  }
});
