// A session's page: its conversation or its terminal, and the box to write in.

import { adopt, arrange, find, parse, refreshRegions, renew, tell, watchingQuestions } from "./dom.js";
import { serveTerminal } from "./terminal.js";
import { Link, call, complain, request } from "./tower.js";

/** Each block makes every later layout dearer. */
const MOST_ADDED = 2000;
/** A long block counts as one for each of these. */
const BLOCK_CHARACTERS = 200;

const page = find("#session", HTMLElement);
const { id = "", node = "" } = page.dataset;
const route = `/api/ai/sessions/${id}`;
const blocks = document.getElementById("blocks");
const box = find("#composer textarea", HTMLTextAreaElement);
const scroller = document.documentElement;

/** Where to read from after a lost link. A terminal has none, since only its screen matters. */
let { resume } = page.dataset;
/** The node has checked this link's ticket, so it takes keys. */
let attached = false;
/** @type {{text: string, turn: string} | undefined} Sent again under the same id, a prompt still runs once. */
let attempt;
/** Blocks that have come since the conversation was loaded. */
let added = 0;
let reloading = false;

async function locate() {
  const seat = `/api/runtime/nodes/${node}/agents/${id}`;
  const ticket = await call("POST", `${seat}/tickets`).catch(() => undefined);
  // Only now, since the conversation may have been loaded afresh meanwhile.
  const query = `?html=true&${resume ? `cursor=${resume}` : "turns=1"}`;
  attached = Boolean(ticket);
  // With its node away there is no ticket, but the history can still be followed.
  return ticket ? `${seat}/attach${query}&ticket=${encodeURIComponent(ticket.token)}` : `${route}/follow${query}`;
}

/** @param {import("./tower.js").Frame} frame */
function paint(frame) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  const wasAway = document.getElementById("away");
  refreshRegions(parse(frame.regions));
  if (blocks && !reloading) {
    const fresh = [...parse(frame.blocks).children];
    for (const block of fresh) if (!document.getElementById(block.id)) added += Math.ceil(block.textContent.length / BLOCK_CHARACTERS);
    if (added > MOST_ADDED && atEnd && getSelection()?.isCollapsed !== false) return void reloadBlocks(blocks);
    resume = frame.resume;
    if (frame.replaces) arrange(blocks, fresh, (block) => block.id === "earlier" || block.id < frame.replaces);
    else fresh.forEach((block) => place(blocks, block));
  }
  if (blocks && atEnd) scroller.scrollTop = scroller.scrollHeight;
  if (!attached && wasAway && !document.getElementById("away")) link.reopen();
}

/**
 * Keeps only what a new page would have, with the rest behind "Show earlier".
 * @param {Element} parent
 */
async function reloadBlocks(parent) {
  [reloading, added] = [true, 0];
  try {
    const fresh = parse(await (await request("GET", location.pathname)).text());
    const kept = [...find("#blocks", HTMLElement, fresh).children];
    resume = find("#session", HTMLElement, fresh).dataset.resume;
    watchingQuestions(() => {
      arrange(parent, kept);
      scroller.scrollTop = scroller.scrollHeight;
    });
  } catch {
    // The link tells of a tower that is out of reach, and brings again what was passed over.
  }
  reloading = false;
  link.reopen();
}

/**
 * @param {Element} parent
 * @param {Element} block
 */
function place(parent, block) {
  const old = document.getElementById(block.id);
  if (old) renew(old, block);
  else adopt([parent.appendChild(block)]);
}

const link = new Link(locate, (frame) => {
  if (frame.kind === "page") {
    watchingQuestions(() => paint(frame));
    if (frame.replaces && attached) fit?.();
  } else if (frame.kind === "outdated") location.reload();
  else if (frame.kind === "terminated" && !reloading) link.end();
  else if (frame.kind === "error" && frame.reason !== "SECRET_ROTATED") tell(frame.detail);
});

const fit = blocks
  ? undefined
  : serveTerminal((message) => {
      if (attached && link.send(message)) return;
      if (typeof message !== "string") tell("The session is out of reach, so that was not typed.");
      if (!attached) link.reopen();
    });

/** @param {boolean} steer */
async function send(steer) {
  const text = box.value;
  if (!text.trim() || box.readOnly) return;
  const turn = attempt?.text === text ? attempt.turn : crypto.getRandomValues(new BigUint64Array(2)).join("-");
  attempt = { text, turn };
  box.readOnly = true;
  try {
    await call("POST", `${route}/turns`, { message: text, turn_id: turn, steer });
    [box.value, attempt] = ["", undefined];
    sessionStorage.removeItem(id);
    document.querySelector("#told .bad")?.remove();
    scroller.scrollTop = scroller.scrollHeight;
  } catch (error) {
    complain(error);
  }
  box.readOnly = false;
  box.focus();
}

/** @param {HTMLElement} button */
async function showEarlier(button) {
  button.inert = true;
  try {
    const earlier = [...parse(await (await request("GET", button.dataset.path ?? "")).text()).children];
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    adopt(earlier);
    button.replaceWith(...earlier);
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
    document.getElementById("earlier")?.focus({ preventScroll: true });
  } catch (error) {
    complain(error);
    button.inert = false;
  }
}

find("#composer", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  void send(event.submitter?.id === "steer");
};
box.value = sessionStorage.getItem(id) ?? "";
box.oninput = () => sessionStorage.setItem(id, box.value);
box.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  void send(event.altKey);
};
page.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.id === "earlier") void showEarlier(target);
  // By its id, so that a late click cannot cancel the turn after it.
  if (target.id === "cancel") call("POST", `${route}/cancel`, { turn_id: find("#about", HTMLElement).dataset.turn }).catch(complain);
});
history.scrollRestoration = "manual";
if (blocks) scroller.scrollTop = scroller.scrollHeight;
if (blocks && matchMedia("(hover: hover)").matches) box.focus({ preventScroll: true });
