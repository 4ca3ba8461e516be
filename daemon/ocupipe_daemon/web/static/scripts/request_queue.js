// While a save is under way, further actions and links wait in a queue. If the save fails, they are dropped.

const waiting = [];
let busy = false;
let leaving = false;
let linkIsWaiting = false;

export const isBusy = () => busy;

export const isLeaving = () => leaving;

// From then on, what the user presses is meant for the next page.
export const isAboutToLeave = () => leaving || linkIsWaiting;

export function enqueue(action, { leaves = false } = {}) {
  if (isAboutToLeave()) return;
  if (!busy) return void action();
  waiting.push(action);
  linkIsWaiting = leaves;
}

// `work` returns whether it succeeded.
export async function runExclusively(work) {
  let succeeded = false;
  document.body.classList.toggle("saving", (busy = true));
  try {
    succeeded = await work();
  } finally {
    document.body.classList.toggle("saving", (busy = false));
    if (!succeeded) clearQueue();
    while (waiting.length && !busy) {
      const action = waiting.shift();
      if (!waiting.length) linkIsWaiting = false;
      action();
    }
  }
}

export function clearQueue() {
  waiting.length = 0;
  linkIsWaiting = false;
  document.dispatchEvent(new Event("queue-cleared"));
}

export function leave() {
  leaving = true;
  setTimeout(() => (leaving = false), 10_000); // the user may have stopped the browser
}

// Drafts outlast it, so there is nothing to ask about.
export function reload() {
  leave();
  location.reload();
}

// A save puts new controls in the place of the old, so the one that was clicked is looked for again.
function successorOf(control) {
  if (control.isConnected) return control;
  if (control.id) return document.getElementById(control.id);
  const twin = control.dataset.key ? `a[data-key="${control.dataset.key}"]` : `a[href="${CSS.escape(control.getAttribute("href"))}"]`;
  return document.querySelector(twin);
}

export const leavesPage = (control) => control.matches("a[href]:not([data-zoom], [target], [download])");

export const mustWait = (control) => leavesPage(control) || control.matches("[data-waits]") || Boolean(control.form && control.type === "submit");

document.addEventListener("click", (event) => {
  const control = event.target.closest("a[href], button");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey || !mustWait(control)) return;
  const secondOfDoubleClick = event.detail > 1 && control.type === "submit";
  if (busy || secondOfDoubleClick || (leaving && !control.href)) {
    event.preventDefault();
    event.stopPropagation();
    if (!secondOfDoubleClick) enqueue(() => successorOf(control)?.click(), { leaves: leavesPage(control) });
  } else if (control.href) leave();
}, { capture: true });
