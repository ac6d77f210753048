// What every page does: keep its lists fresh, and say when something waits for a person.

import { adopt, find, refreshRegions, showTimes, tell, watchingQuestions } from "./dom.js";
import { serveForms } from "./forms.js";
import { Link, call, request } from "./tower.js";

/** @typedef {{id: string, session: string, title: string}} Question */

const title = document.title;
/** @type {Set<string> | undefined} Those that were waiting at the last look. */
let known;
let [fetching, outdated] = [false, false];

async function refresh() {
  outdated = true;
  if (fetching || document.hidden || !document.querySelector("[data-follows]")) return;
  [fetching, outdated] = [true, false];
  try {
    const page = new DOMParser().parseFromString(await (await request("GET", location.href)).text(), "text/html");
    watchingQuestions(() => refreshRegions(page));
  } catch {
    // The link says so, and brings another look when it is back.
  }
  fetching = false;
  if (outdated) void refresh();
}

/** @param {Question[]} waiting */
function announce(waiting) {
  Object.assign(find("#waiting", HTMLElement), { hidden: waiting.length === 0, textContent: waiting.length });
  document.title = waiting.length ? `(${waiting.length}) ${title}` : title;
  const fresh = waiting.filter(({ id }) => known && !known.has(id));
  known = new Set(waiting.map(({ id }) => id));
  if (window.Notification?.permission !== "granted") return;
  for (const { id, session, title } of fresh) {
    if (document.hasFocus() && document.getElementById(`q-${id}`)) continue;
    new Notification("An agent asks for approval", { body: title, tag: id }).onclick = () => {
      focus();
      location.assign(`/sessions/${session}`);
    };
  }
}

function offerNotifications() {
  const button = document.getElementById("notify");
  if (!button) return;
  button.hidden = window.Notification?.permission !== "default";
  button.onclick = () => Notification.requestPermission().then(offerNotifications);
}

adopt(document.querySelectorAll("[data-live] > *, #blocks > *"));
serveForms(refresh);
offerNotifications();
document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
document.addEventListener("visibilitychange", () => {
  showTimes(document);
  void refresh();
});
const notices = sessionStorage.getItem("notices");
sessionStorage.removeItem("notices");
if (notices) tell(notices, false);

// A socket cannot say why it was refused, and this request shows the sign-in page if that is why.
new Link(
  () => call("GET", "/api/me").then(() => "/live"),
  (frame) => {
    void refresh();
    announce(frame.waiting);
  },
);
if (document.getElementById("session")) await import("./session.js");
