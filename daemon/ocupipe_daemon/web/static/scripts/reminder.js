// Points to unsaved work on other pages, and asks before anything that would lose it.

import { byId, make } from "./dom.js";
import { allDrafts, discard, ownDraft } from "./drafts.js";
import { isBusy, isLeaving, leave } from "./request_queue.js";

function show() {
  const elsewhere = allDrafts().filter((draft) => draft.address !== ownDraft()?.address);
  const entry = (draft) => [
    make("a", { href: draft.address }, draft.title),
    make("button", { onclick: () => confirm(`Discard your unsaved work on ${draft.title}?`) && discard(draft) }, "Discard"),
  ];
  byId("drafts").hidden = !elsewhere.length;
  byId("drafts").replaceChildren("You have unsaved work on", ...elsewhere.flatMap(entry));
}

document.addEventListener("drafts", show);
show();

byId("sign-out")?.addEventListener("submit", (event) => {
  if (allDrafts().length && !confirm("Sign out, and discard your unsaved work?")) event.preventDefault();
  else allDrafts().forEach(discard);
});

addEventListener("submit", (event) => event.defaultPrevented || event.target.id === "action-form" || leave());

// A draft survives the tab, but the grader may believe that it was saved.
addEventListener("beforeunload", (event) => {
  if (!isLeaving() && (isBusy() || ownDraft())) event.preventDefault();
});
