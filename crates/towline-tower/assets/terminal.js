// Keys, pastes and the size of a terminal, as its program expects them.

import { find } from "./dom.js";

/** @type {Record<string, string>} */
const PLAIN = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b", Interrupt: "\x03" };
/** @type {Record<string, string>} */
const LETTERED = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F", F1: "P", F2: "Q", F3: "R", F4: "S" };
/** @type {Record<string, number>} */
const NUMBERED = { Insert: 2, Delete: 3, PageUp: 5, PageDown: 6, F5: 15, F6: 17, F7: 18, F8: 19, F9: 20, F10: 21 };

const modes = () => document.getElementById("modes")?.dataset ?? {};

/**
 * What a key sends, unless it is text or is the browser's.
 * @param {{key: string, shiftKey?: boolean, altKey?: boolean, ctrlKey?: boolean}} event
 */
function sequenceOf({ key, shiftKey, altKey, ctrlKey }) {
  const held = 1 + Number(!!shiftKey) + 2 * Number(!!altKey) + 4 * Number(!!ctrlKey);
  const [letter, number, escape] = [LETTERED[key], NUMBERED[key], altKey ? "\x1b" : ""];
  if (letter && held > 1) return `\x1b[1;${held}${letter}`;
  if (letter) return `\x1b${"cursorKeys" in modes() || key.startsWith("F") ? "O" : "["}${letter}`;
  if (number) return `\x1b[${number}${held > 1 ? `;${held}` : ""}~`;
  if (key === "Tab" && shiftKey) return "\x1b[Z";
  if (PLAIN[key]) return escape + PLAIN[key];
  // Both together are AltGr, which makes text.
  if (ctrlKey && !altKey && !shiftKey && /^[a-z@[\\^_ ]$/i.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  if (altKey && !ctrlKey && /^[ -~]$/.test(key)) return escape + key;
  return undefined;
}

/**
 * Returns what gives the program the size of this terminal, on each new link.
 * @param {(message: string | Uint8Array<ArrayBuffer>) => void} send
 */
export function serveTerminal(send) {
  const [frame, keys] = [find("#terminal", HTMLElement), find("#keys", HTMLTextAreaElement)];
  /** @type {{from: string, cols: number, rows: number} | undefined} A change of size that the screen does not show yet. */
  let asked;

  /** Narrowing cuts off what the screen shows, so only typing does that. */
  function fit(typing = false) {
    // The hidden field is one cell large.
    const [{ width, height }, margin] = [keys.getBoundingClientRect(), 2 * parseFloat(getComputedStyle(frame).paddingTop)];
    const from = `${modes().cols}x${modes().rows}`;
    if (asked?.from !== from) asked = undefined;
    const expected = asked ?? { cols: Number(modes().cols ?? 0), rows: Number(modes().rows) };
    const cols = Math.max(Math.floor((frame.clientWidth - margin) / width), typing ? 0 : expected.cols);
    const rows = Math.floor((frame.clientHeight - margin) / height);
    if ((cols === expected.cols && rows === expected.rows) || document.querySelector("[data-ended]")) return;
    asked = { from, cols, rows };
    send(JSON.stringify({ kind: "resize", cols, rows }));
  }

  /** @param {string | undefined} text */
  function type(text) {
    if (!text) return;
    fit(true);
    send(new TextEncoder().encode(text));
  }

  function typeField() {
    type(keys.value.replaceAll("\n", "\r"));
    keys.value = "";
  }

  keys.onkeydown = (event) => {
    if (event.isComposing || event.metaKey) return;
    if (event.ctrlKey && event.key === "]") return find("[data-key]", HTMLElement).focus();
    const sequence = event.ctrlKey && event.key === "v" ? undefined : sequenceOf(event);
    if (sequence) event.preventDefault();
    type(sequence);
  };
  // A phone's keyboard names no keys.
  keys.addEventListener("beforeinput", ({ inputType }) => inputType === "deleteContentBackward" && !keys.value && type(PLAIN.Backspace));
  keys.oninput = (event) => event.isComposing || typeField();
  keys.addEventListener("compositionend", typeField);
  keys.onpaste = (event) => {
    event.preventDefault();
    // An escape in it could end the paste early, and have the rest run.
    const text = (event.clipboardData?.getData("text") ?? "").replaceAll("\x1b", "").replace(/\r?\n/g, "\r");
    type("bracketed" in modes() ? `\x1b[200~${text}\x1b[201~` : text);
  };
  frame.onclick = () => getSelection()?.isCollapsed !== false && keys.focus({ preventScroll: true });
  for (const button of document.querySelectorAll("button")) {
    const { key } = button.dataset;
    if (!key) continue;
    button.onpointerdown = (event) => event.preventDefault();
    button.onclick = () => type(sequenceOf({ key }));
  }
  new ResizeObserver(() => modes().cols && fit()).observe(frame);
  keys.focus({ preventScroll: true });
  return () => {
    // What was asked on an earlier link may never have arrived.
    asked = undefined;
    fit();
  };
}
