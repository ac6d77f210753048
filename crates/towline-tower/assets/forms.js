// Forms that call the API. `data-call` is a method and a path, and `data-then` what follows a success.

import { find, tell } from "./dom.js";
import { call, complain } from "./tower.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */

/** @param {Field} field */
function valueOf(field) {
  if (field instanceof HTMLInputElement && field.type === "checkbox") return field.checked;
  if (field.dataset.type === "shell") return ["sh", "-c", field.value];
  if (field.dataset.type !== "json") return field.value;
  try {
    return JSON.parse(field.value);
  } catch (error) {
    field.focus();
    throw new Error(`${field.labels?.[0]?.firstChild?.textContent}: ${error}`, { cause: error });
  }
}

/** @type {Record<string, (form: HTMLFormElement, answer: any) => void>} */
const sequels = {
  reload: () => location.reload(),
  clear: (form) => form.reset(),
  saved: () => tell("Saved. Sessions that are running keep what they have.", false),
  session: (_, answer) => {
    sessionStorage.setItem("notices", answer.notices.join("\n"));
    location.assign(`/sessions/${answer.id}`);
  },
  join: (_, answer) => {
    const plain = location.protocol === "http:" && !["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);
    const command = `towline node join ${location.origin} --token ${answer.token} --allow-agent claude --allow-dir .`;
    find("#joining pre", HTMLElement).textContent = command + (plain ? " --allow-http" : "");
    find("#joining", HTMLElement).hidden = false;
    find("[data-copy]", HTMLElement).focus();
  },
};

/** @param {HTMLFormElement} form */
async function submit(form) {
  const [method = "", route = ""] = (form.getAttribute("data-call") ?? "").split(" ");
  const fields = /** @type {Field[]} */ ([...form.querySelectorAll("[name]:enabled")]);
  const body = Object.fromEntries(fields.filter((field) => field.value.trim()).map((field) => [field.name, valueOf(field)]));
  const path = route.replace("{name}", encodeURIComponent(body.name));
  if (form.hasAttribute("data-new") && (await call("GET", path).then(Boolean, () => false))) {
    throw new Error(`There is one called ${body.name} already.`);
  }
  const answer = await call(method, path, method === "DELETE" ? undefined : body);
  form.removeAttribute("data-edited");
  sequels[form.getAttribute("data-then") ?? ""]?.(form, answer);
}

/** @param {() => void} changed is called after each success */
export function serveForms(changed) {
  document.addEventListener("input", ({ target }) => target instanceof Element && target.closest("form")?.setAttribute("data-edited", ""));
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!(form instanceof HTMLFormElement) || !form.hasAttribute("data-call")) return;
    event.preventDefault();
    const question = form.getAttribute("data-confirm");
    if (form.ariaBusy || (question && !confirm(question))) return;
    form.ariaBusy = "true";
    find("#told", HTMLElement).replaceChildren();
    await submit(form).then(changed, complain);
    form.ariaBusy = null;
  });
  document.querySelector("[data-copy]")?.addEventListener("click", async () => {
    const command = find("#joining pre", HTMLElement);
    getSelection()?.selectAllChildren(command);
    // A page that is not on HTTPS has no clipboard, and the selection then has to do.
    await navigator.clipboard?.writeText(command.textContent).then(() => tell("Copied.", false), complain);
  });
  const start = document.getElementById("start");
  if (start) offerChoices(start);
}

/**
 * Offers what the chosen node allows, and the fields of the chosen runtime.
 * @param {HTMLElement} form
 */
function offerChoices(form) {
  const [node, runtime] = [find("[name=node]", HTMLSelectElement, form), find("[name=runtime_kind]", HTMLSelectElement, form)];
  const showFields = () => {
    for (const label of form.querySelectorAll("label")) {
      if (label.dataset.for) label.hidden = find("input", HTMLInputElement, label).disabled = label.dataset.for !== runtime.value;
    }
  };
  const showOffer = () => {
    /** @type {{agents: string[], directories: string[]}} */
    const { agents, directories } = JSON.parse(node.selectedOptions[0]?.dataset.offer ?? "");
    const chosen = [runtime.value, localStorage.getItem("runtime"), "claude"].find((name) => agents.includes(name ?? ""));
    runtime.replaceChildren(...agents.toSorted().map((name) => new Option(name, name, false, name === chosen)));
    find("#directories", HTMLElement).replaceChildren(...directories.map((path) => new Option(path)));
    find("[name=workspace_path]", HTMLInputElement, form).placeholder = directories[0] ?? "";
    showFields();
  };
  node.onchange = showOffer;
  runtime.onchange = () => {
    localStorage.setItem("runtime", runtime.value);
    showFields();
  };
  showOffer();
}
