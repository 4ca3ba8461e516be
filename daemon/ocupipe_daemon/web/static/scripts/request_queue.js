// While a save is under way, further acts and links wait their turn. If it fails, they are dropped.

const waiting = [];
let busy = false;
let leaving = false;

export const isBusy = () => busy;

export function enqueue(act) {
  // What is pressed on the way out is meant for a page that nobody has seen yet.
  if (leaving) return;
  if (busy) waiting.push(act);
  else act();
}

// `work` gives whether it succeeded.
export async function runExclusively(work) {
  let succeeded = false;
  document.body.classList.toggle("saving", (busy = true));
  try {
    succeeded = await work();
  } finally {
    document.body.classList.toggle("saving", (busy = false));
    if (!succeeded) clearQueue();
    while (waiting.length && !busy) enqueue(waiting.shift());
  }
}

export function clearQueue() {
  waiting.length = 0;
}

export const isLeaving = () => leaving;

export function leave() {
  leaving = true;
  setTimeout(() => (leaving = false), 10_000); // the browser may have been stopped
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

export const mustWait = (control) => control.matches("a[href], [data-waits]") || Boolean(control.form && control.type === "submit");

document.addEventListener("click", (event) => {
  const control = event.target.closest("a[href], button");
  const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey || control?.matches("[target], [download]");
  if (!control || elsewhere || !mustWait(control)) return;
  const secondOfDoubleClick = event.detail > 1 && control.type === "submit";
  if (busy || secondOfDoubleClick || (leaving && !control.href)) {
    event.preventDefault();
    event.stopPropagation();
    if (!secondOfDoubleClick) enqueue(() => successorOf(control)?.click());
  } else if (control.href) leave();
}, { capture: true });
