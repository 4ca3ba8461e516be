// Asks the server now and then how the daemon is, who else is here, and whether this login still holds.

import { all, byId, make } from "./dom.js";
import { isBusy, reload } from "./request_queue.js";

const SECONDS = 5;
let wasActive = false;

function showProblems(words) {
  const parts = words.split("`").map((text, place) => (place % 2 ? make("code", {}, text) : text));
  byId("problems").replaceChildren(...parts);
  byId("problems").parentElement.hidden = !words || location.pathname === "/health";
}

export function showOffline(isOffline) {
  byId("offline").hidden = !isOffline;
  document.body.classList.toggle("offline", isOffline);
}

// Returns false if this page is no longer that of the login. It throws if the server does not answer.
export async function sendHeartbeat({ quick = false } = {}) {
  const address = new URL(document.body.dataset.heartbeat, location);
  if (quick) address.searchParams.set("quick", "");
  if (wasActive) address.searchParams.set("active", "");
  wasActive = false;
  const response = await fetch(address, { signal: AbortSignal.timeout(6000 * SECONDS) });
  if (response.status === 401) return false;
  const { csrf, who, role, problems, others } = await response.json();
  if (who !== document.body.dataset.who || role !== document.body.dataset.role) return false;
  for (const field of all("input[name=csrf]")) field.value = csrf;
  showOffline(false);
  showProblems(problems);
  if (byId("others")) {
    byId("others").hidden = !others.length;
    byId("others").firstElementChild.textContent = others.join(", ");
  }
  return true;
}

async function beat() {
  try {
    // If the login has ended, the same address shows the form to sign in, and no longer the patient.
    if (!document.hidden && !(await sendHeartbeat()) && !isBusy()) reload();
  } catch {
    showOffline(true);
  }
}

// Typing a long note or studying an image is not being idle.
for (const type of ["keydown", "input", "pointerdown", "wheel"]) {
  document.addEventListener(type, () => (wasActive = true), { capture: true, passive: true });
}
setInterval(beat, 1000 * SECONDS);
document.addEventListener("visibilitychange", beat);
beat();
