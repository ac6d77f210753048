// Putting what the tower rendered into the page, and disturbing only what has changed.

/** A question that has just appeared or moved cannot be answered yet, since the click was meant for something else. */
const SETTLING_MS = 500;

/** @type {WeakMap<Element, string>} The markup that each element came as. */
const sources = new WeakMap();
/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function find(selector, kind, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} markup */
export function parse(markup) {
  const template = document.createElement("template");
  template.innerHTML = markup;
  return template.content;
}

/** @param {ParentNode} within */
export function showTimes(within) {
  const now = new Date();
  for (const time of within.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    if (Number.isNaN(moment.getTime())) continue;
    const today = moment.toDateString() === now.toDateString();
    time.textContent = moment.toLocaleString([], { timeStyle: "short", dateStyle: today ? undefined : "medium" });
    time.title = moment.toLocaleString();
  }
}

/** @param {Iterable<Element>} elements as they came, before anything has been changed in them */
export function adopt(elements) {
  for (const element of elements) {
    sources.set(element, element.outerHTML);
    showTimes(element);
  }
}

/**
 * Replaces `old` unless it came as the same markup, and gives whichever is then in the page.
 * @param {Element} old
 * @param {Element} fresh
 */
export function renew(old, fresh) {
  const before = sources.get(old);
  if (before === fresh.outerHTML || old.querySelector("form.fields[data-edited]")) return old;
  adopt([fresh]);
  if (old instanceof HTMLDetailsElement && fresh instanceof HTMLDetailsElement) fresh.open = old.open;
  const focusable = (/** @type {Element} */ root) => [root, ...root.querySelectorAll("a, button, select, summary")];
  const focused = focusable(old).findIndex((element) => element === document.activeElement);
  old.replaceWith(fresh);
  const heir = focusable(fresh)[focused];
  if (heir instanceof HTMLElement && !fresh.matches(".question")) heir.focus({ preventScroll: true });
  return fresh;
}

/**
 * Makes `wanted` what follows the children of `parent` that are `kept`.
 * @param {Element} parent
 * @param {Element[]} wanted
 * @param {(child: Element) => boolean} [kept]
 */
export function arrange(parent, wanted, kept = () => false) {
  const ids = new Set(wanted.map((element) => element.id));
  const others = [...parent.children].filter((child) => !kept(child));
  others.filter((child) => !ids.has(child.id)).forEach((child) => child.remove());
  const present = new Map(others.map((child) => [child.id, child]));
  let next = others.find((child) => child.isConnected) ?? null;
  for (const fresh of wanted) {
    const old = present.get(fresh.id);
    present.delete(fresh.id);
    const inPlace = old === next;
    if (!old) adopt([fresh]);
    const element = old ? renew(old, fresh) : fresh;
    if (inPlace) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  present.forEach((child) => child.remove());
}

/**
 * Brings each live region up to its namesake in `source`.
 * @param {ParentNode} source
 */
export function refreshRegions(source) {
  for (const fresh of source.querySelectorAll("[data-live]")) {
    const region = document.getElementById(fresh.id);
    if (region) arrange(region, [...fresh.children]);
  }
}

/**
 * Runs `change`, and notes the questions that it brought or moved on the screen.
 * @param {() => void} change
 */
export function watchingQuestions(change) {
  const buttons = () => [...document.querySelectorAll(".question .actions")];
  const before = new Map(buttons().map((element) => [element, element.getBoundingClientRect().top]));
  change();
  for (const element of buttons()) {
    const { top } = element.getBoundingClientRect();
    if (!(Math.abs((before.get(element) ?? NaN) - top) < 4)) unsettle(element);
  }
}

/** @param {Element} actions */
function unsettle(actions) {
  const allow = (/** @type {boolean} */ allowed) => actions.querySelectorAll("button").forEach((button) => (button.disabled = !allowed));
  clearTimeout(timers.get(actions));
  allow(false);
  timers.set(actions, setTimeout(() => allow(true), SETTLING_MS));
}

/**
 * Shows `text` until it is dismissed, or for a while if it is good news.
 * @param {string} text
 * @param {boolean} [bad]
 */
export function tell(text, bad = true) {
  const notice = Object.assign(document.createElement("button"), { className: bad ? "notice bad" : "notice", textContent: text, title: "Dismiss" });
  notice.onclick = () => notice.remove();
  find("#told", HTMLElement).replaceChildren(notice);
  if (!bad) setTimeout(() => notice.remove(), 6000);
}
