// A key presses the control that names it in data-key, unless the grader is typing.

import { all } from "./dom.js";
import { enqueue, isAboutToLeave, leavesPage, mustWait } from "./request_queue.js";

export const isTyping = (event) => event.target.matches("input:not([type=radio], [type=checkbox]), select, textarea");

const named = (key) => all("[data-key]").filter((each) => each.dataset.key === key);

function pressKey(key) {
  const control = named(key).find((each) => !each.disabled && !each.closest("[hidden]"));
  if (!control) return void document.dispatchEvent(new CustomEvent("unavailable", { detail: key }));
  if (control.type === "text") return control.focus();
  if (!control.matches("summary")) return control.click();
  control.parentElement.open = true;
  control.parentElement.querySelector("input").focus();
}

document.addEventListener("keydown", (event) => {
  if (isTyping(event)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  // A held key must not accept image after image.
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const key = { "=": "+", Backspace: "delete" }[event.key] ?? event.key.toLowerCase();
  const controls = named(key);
  if (controls.length) event.preventDefault();
  if (isAboutToLeave()) {
    if (key.length === 1) document.dispatchEvent(new CustomEvent("typed-ahead", { detail: key }));
  } else if (controls.length && !controls.some(mustWait)) pressKey(key);
  // A control that is not there yet may be once the save is done, as Undo is.
  else if (key.length === 1) enqueue(() => pressKey(key), { leaves: controls.some(leavesPage) });
});
