// Sends the form #action-form without leaving the page, and puts the server's answer in the place of each data-region.

import { all, byId, make, parsePage } from "./dom.js";
import { catchUp, ownDraft } from "./drafts.js";
import { changedFields, restoreFields } from "./fields.js";
import "./page.js";
import { sendHeartbeat } from "./heartbeat.js";
import { clearQueue, runExclusively, leave, reload } from "./request_queue.js";

const UNSENT = "unsent";
const PATIENCE_SECONDS = 60;

export function showProblem(words) {
  clearQueue();
  byId("notices").replaceChildren(make("p", { className: "notice bad", role: "alert" }, words));
  byId("notices").scrollIntoView({ block: "nearest" });
}

function replaceRegion(region) {
  const current = byId(region.id);
  if (region.dataset.region !== "unless-unchanged" || !current.isEqualNode(region)) current?.replaceWith(region);
}

function show(page, action, saved) {
  const { id, selectionStart, selectionEnd } = document.activeElement;
  const name = byId("reviewer")?.value;
  all("[data-region]", page).forEach(replaceRegion);
  document.body.dataset.heartbeat = page.body.dataset.heartbeat;
  if (name && byId("reviewer")) byId("reviewer").value = name;
  restoreFields(saved);
  document.dispatchEvent(new CustomEvent("shown", { detail: action }));
  catchUp();
  byId(id)?.focus({ preventScroll: true });
  if (selectionStart != null) byId(id)?.setSelectionRange(selectionStart, selectionEnd);
  byId("notices").scrollIntoView({ block: "nearest" });
}

async function post(address, body) {
  const attempt = () => fetch(address, { method: "POST", body, signal: AbortSignal.timeout(1000 * PATIENCE_SECONDS) });
  const response = await attempt();
  if (response.status !== 403 || !(await sendHeartbeat({ quick: true }))) return response;
  body.set("csrf", byId("action-form").elements.csrf.value); // the login was renewed in another tab
  return attempt();
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const action = body.get("action");
  const fields = action ? changedFields(action) : {};
  document.dispatchEvent(new CustomEvent("sending", { detail: body }));
  byId("notices").replaceChildren(make("p", { className: "notice plain" }, "Saving…"));
  let response, page;
  try {
    response = await post(form.getAttribute("action"), body);
    page = parsePage(await response.text());
  } catch {
    showProblem("The server did not answer, so it is not known whether this was saved. What you drew or typed is kept, and it is safe to try again.");
    return false;
  }
  if (response.status === 401) {
    sessionStorage.setItem(UNSENT, "");
    reload();
  } else if (page.getElementById("heading")) show(page, response.ok ? action : null, response.ok ? fields : {});
  else if (response.ok) {
    leave();
    location.assign(response.url);
  } else showProblem(`${page.querySelector("[role=alert]")?.textContent ?? "The server refused."} What you drew or typed is kept.`);
  // A notice that the grader must read stops the keys that are waiting.
  return response.ok && !page.querySelector("[data-halts]");
}

addEventListener("submit", (event) => {
  if (event.target.id !== "action-form") return;
  if (event.defaultPrevented) return clearQueue();
  event.preventDefault();
  runExclusively(() => send(event.target, event.submitter));
});
document.addEventListener("invalid", clearQueue, { capture: true });

// A draft from before the last change is restored, with a notice of that change.
export function resume() {
  const draft = ownDraft();
  restoreFields();
  if (sessionStorage.getItem(UNSENT) !== null) showProblem("Your login had ended, so what you last pressed was not saved.");
  sessionStorage.removeItem(UNSENT);
  if (!draft || draft.revision === byId("heading").dataset.revision) return;
  runExclusively(async () => {
    const address = new URL(location);
    address.searchParams.set("seen", draft.seen);
    show(parsePage(await (await fetch(address)).text()), null, {});
    return false;
  });
}
