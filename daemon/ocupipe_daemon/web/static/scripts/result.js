// A result's page: the editor, the buttons that give a verdict, and the preview of an identity correction.

import { resume, showProblem } from "./actions.js";
import { byId } from "./dom.js";
import { startEditor } from "./editor/editor.js";
import { changedFields } from "./fields.js";

const { sketch, images } = byId("drawing") ? startEditor() : {};
const isChanged = (action) => Object.keys(changedFields(action)).length > 0;

// A verdict is on what the screen shows, so there is none while that differs from what is saved.
function obstacleToVerdict() {
  if (sketch?.isChanged) return "Save your outlines first, or undo them.";
  return isChanged("categories") ? "Save the category first, or set it back." : null;
}

function obstacleToAccepting() {
  if (images && !images.areShown) return "The image is not shown, so the result cannot be accepted yet.";
  if (byId("accept")?.value) return obstacleToVerdict();
  return `There are no figures to accept.${sketch?.given.editable ? " You can outline the image by hand." : ""}`;
}

function updateButtons() {
  const enabled = {
    accept: !obstacleToAccepting(),
    reject: !obstacleToVerdict(),
    undo: byId("undo")?.value && !obstacleToVerdict(),
    correct: sketch?.isChanged && images.areShown,
    "save-categories": isChanged("categories") && images?.areShown,
  };
  for (const [id, isEnabled] of Object.entries(enabled)) byId(id)?.toggleAttribute("disabled", !isEnabled);
  // U undoes unsaved steps first. Pressed once too often, it must not go on to a saved review without asking.
  if (sketch?.isChanged) byId("undo")?.setAttribute("data-ask", byId("undo").title);
}

let latestPreview = 0;

async function previewDestination() {
  const number = ++latestPreview;
  let html = "";
  if (isChanged("mend")) {
    const request = { method: "POST", body: new URLSearchParams(new FormData(byId("action-form"))) };
    const response = await fetch(byId("destination").dataset.address, request).catch(() => null);
    if (response?.ok) html = await response.text();
  }
  if (number === latestPreview && byId("destination")) byId("destination").innerHTML = html;
}

let typingPause;
document.addEventListener("input", ({ target }) => {
  updateButtons();
  if (!target.matches("[data-kept=mend]")) return;
  // Each preview is entered in the audit trail, so half a typed ID should not cause one.
  clearTimeout(typingPause);
  typingPause = setTimeout(previewDestination, 400);
});

document.addEventListener("click", ({ target }) => {
  if (!target.dataset.day) return;
  byId("taken").value = target.dataset.day;
  byId("taken").dispatchEvent(new Event("input", { bubbles: true }));
  byId("mend").focus();
});

document.addEventListener("unavailable", ({ detail: key }) => {
  const obstacle = byId("accept") && { a: obstacleToAccepting(), r: obstacleToVerdict() }[key];
  if (obstacle) showProblem(obstacle);
});

function update() {
  updateButtons();
  previewDestination();
}

for (const source of [sketch, images]) source?.addEventListener("change", updateButtons);
document.addEventListener("shown", update);
resume();
update();
