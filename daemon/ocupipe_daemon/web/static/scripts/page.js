// What every page has: its keys, its pulse, and a reminder of unsaved work.

import "./keys.js";
import "./heartbeat.js";
import "./reminder.js";
import { reload } from "./request_queue.js";

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.ask ?? event.target.dataset.ask;
  if (question && !confirm(question)) event.preventDefault();
}, { capture: true });

addEventListener("pageshow", (event) => {
  // A page that the browser kept would show old results, perhaps to someone else.
  if (event.persisted) return reload();
  // On Back, browsers put in what was last chosen, which is not what the rows were filtered by.
  setTimeout(() => document.querySelector("form.filters[autocomplete]:not([method])")?.reset());
});
