// What is typed or ticked and not yet saved. A field names in data-kept the actions that save it.

import { all, byId } from "./dom.js";
import { keep, ownDraft } from "./drafts.js";

const isBox = (field) => field.type === "checkbox" || field.type === "radio";

const valueOf = (field) => (isBox(field) ? field.checked : field.value);

function savedValueOf(field) {
  if (isBox(field)) return field.defaultChecked;
  return field.options ? (field.querySelector("[selected]") ?? field.options[0]).value : field.defaultValue;
}

export function changedFields(action) {
  const fields = all(action ? `[data-kept~="${action}"]` : "[data-kept]");
  return Object.fromEntries(fields.filter((each) => valueOf(each) !== savedValueOf(each)).map((each) => [each.id, valueOf(each)]));
}

function keepFields() {
  const changed = changedFields();
  keep("fields", Object.keys(changed).length ? changed : null);
}

// `saved` are the fields that an action has just saved. One that was changed again meanwhile is still a draft.
export function restoreFields(saved = {}) {
  for (const [id, value] of Object.entries(ownDraft()?.fields ?? {})) {
    const field = byId(id);
    if (!field || saved[id] === value) continue;
    field[isBox(field) ? "checked" : "value"] = value;
    field.closest("details")?.setAttribute("open", "");
  }
  keepFields();
}

document.addEventListener("input", (event) => event.target.matches("[data-kept]") && keepFields());

// An action that was refused because the name was missing continues once the name is typed.
let lastPressed = null;
let interrupted = null;
document.addEventListener("click", (event) => (lastPressed = event.target.closest("button")?.id));
document.addEventListener("invalid", () => (interrupted = lastPressed), { capture: true });
document.addEventListener("focusout", (event) => event.target.value && (interrupted = null));

document.addEventListener("keydown", (event) => {
  const field = event.target;
  if (event.key !== "Enter" || event.isComposing || field.form?.id !== "action-form" || !field.matches("input, select")) return;
  event.preventDefault();
  const button = byId(field.dataset.enter ?? (field.id === "reviewer" ? interrupted : null));
  field.blur();
  button?.click();
});
