// A visit's page. A signature covers what is saved and what was seen, so anything else is settled first.

import { resume, showProblem } from "./actions.js";
import { all, byId, make } from "./dom.js";
import { allDrafts } from "./drafts.js";
import { showZoomed } from "./zoom.js";

const TYPED_AHEAD = "typed ahead";

function unsavedWork() {
  const { address, visit } = byId("heading").dataset;
  return allDrafts().find((draft) => draft.visit === visit && draft.address !== address);
}

function confirmsSigning(button) {
  const decision = document.querySelector("[name=decision]:checked");
  if (!decision) return true; // the server says what is missing
  const isUnseen = document.querySelector(".failed-image") && !("retake" in decision.dataset);
  const questions = [button.dataset.replaces, isUnseen && "An image could not be loaded. Sign without having seen it?"];
  return questions.filter(Boolean).every((question) => confirm(question));
}

document.addEventListener("submit", (event) => {
  if (event.submitter?.id !== "sign") return;
  const unsaved = unsavedWork();
  if (unsaved) showProblem(`Not signed: you have unsaved work on ${unsaved.title}. Save or discard it first.`);
  if (unsaved || !confirmsSigning(event.submitter)) event.preventDefault();
});

function showNote(words) {
  byId("notices").replaceChildren(make("p", { className: "notice flag", role: "status" }, words));
  byId("notices").scrollIntoView({ block: "nearest" });
}

document.addEventListener("unavailable", ({ detail: key }) => {
  const [firstImage] = all("a[data-zoom]");
  if (key === "z" && firstImage) showZoomed(firstImage);
  if (key === "u" && byId("sign")) showNote("You have no signature to undo on this visit. To undo that of another visit, go back to it.");
});

// Keys that are pressed after N wait for the next visit. They may choose a decision there, but never sign a visit unseen.
let typedAhead = [];
document.addEventListener("typed-ahead", ({ detail: key }) => typedAhead.push(key));
document.addEventListener("queue-cleared", () => (typedAhead = []));
addEventListener("pagehide", () => sessionStorage.setItem(TYPED_AHEAD, JSON.stringify({ keys: typedAhead, from: location.href })));

function pressTypedAhead() {
  const { keys, from } = JSON.parse(sessionStorage.getItem(TYPED_AHEAD)) ?? {};
  sessionStorage.removeItem(TYPED_AHEAD);
  if (!keys?.length || from !== document.referrer) return;
  const decision = all("[name=decision]").find((each) => each.dataset.key === keys[0]);
  decision?.click();
  if (keys.length > (decision ? 1 : 0)) showNote("Not signed: you pressed keys before this visit was shown. Look at it, and then press S.");
}

// On a narrow screen, the form is below all the images.
const shortcut = byId("to-decision");
if (shortcut) {
  shortcut.addEventListener("click", () => byId("decision").scrollIntoView());
  new IntersectionObserver(([{ isIntersecting }]) => (shortcut.hidden = isIntersecting)).observe(byId("decision"));
}

resume();
pressTypedAhead();
