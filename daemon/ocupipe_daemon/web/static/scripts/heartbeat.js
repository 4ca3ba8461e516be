// Asks the server now and then how the daemon is, who else is here, and whether this login still holds.

import { all, byId } from "./dom.js";
import { isBusy, reload } from "./request_queue.js";

const SECONDS = 5;

function showProblems(words) {
  byId("problems").textContent = words;
  byId("problems").parentElement.hidden = !words || location.pathname === "/health";
}

// Gives false if the login has ended. It throws if the server does not answer.
export async function sendHeartbeat({ quick = false } = {}) {
  const address = new URL(document.body.dataset.heartbeat, location);
  if (quick) address.searchParams.set("quick", "");
  const response = await fetch(address);
  if (response.status === 401) return false;
  const { csrf, who, problems, others } = await response.json();
  if (who !== document.body.dataset.who) return false; // someone else has signed in, in another tab
  for (const field of all("input[name=csrf]")) field.value = csrf;
  showProblems(problems);
  if (byId("others")) {
    byId("others").hidden = !others.length;
    byId("others").firstElementChild.textContent = others.join(", ");
  }
  return true;
}

async function beat() {
  try {
    // The same address then shows the form to sign in, and no longer the patient.
    if (!document.hidden && !(await sendHeartbeat()) && !isBusy()) reload();
  } catch {
    showProblems("The server does not answer, so this page may be out of date. Is ocupipe serve still running?");
  }
}

setInterval(beat, 1000 * SECONDS);
document.addEventListener("visibilitychange", beat);
beat();
