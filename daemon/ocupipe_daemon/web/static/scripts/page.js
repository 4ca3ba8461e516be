// What every page has: its keys, its heartbeat, zoom, and a reminder of unsaved work.

import { all, byId, make } from "./dom.js";
import "./heartbeat.js";
import "./keys.js";
import "./reminder.js";
import { reload } from "./request_queue.js";
import "./zoom.js";

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.ask ?? event.target.dataset.ask;
  if (question && !confirm(question)) event.preventDefault();
}, { capture: true });

// The attribute maxlength would cut a pasted text without a word.
document.addEventListener("input", ({ target: field }) => {
  const longest = Number(field.dataset.longest);
  if (!longest) return;
  const length = [...field.value.trim()].length;
  field.setCustomValidity(length > longest ? `This has ${length} characters. Shorten it to at most ${longest}.` : "");
});

function reportFailure(image) {
  const words = "This image could not be loaded. Reload the page; if that does not help, run ocupipe verify.";
  image.closest("a[data-zoom]")?.replaceWith(make("p", { className: "notice bad failed-image", role: "alert" }, words));
}

document.addEventListener("error", (event) => event.target.tagName === "IMG" && reportFailure(event.target), { capture: true });
all("img:not([loading])").filter((image) => image.complete && !image.naturalWidth).forEach(reportFailure);

// After Back, the focus is on the link that was followed or, if that row has gone, on the row that took its place.
const FOLLOWED = `followed from ${location.pathname}`;
document.addEventListener("click", (event) => {
  const link = event.target.closest("main a[href]");
  if (link) sessionStorage.setItem(FOLLOWED, JSON.stringify({ id: link.id, href: link.href, row: all("#rows a").indexOf(link) }));
});

function restoreFocus() {
  const followed = JSON.parse(sessionStorage.getItem(FOLLOWED));
  sessionStorage.removeItem(FOLLOWED);
  if (!followed || performance.getEntriesByType("navigation")[0]?.type === "navigate") return;
  const { id, href, row } = followed;
  const rows = all("#rows a");
  const link = byId(id) ?? all("main a").find((each) => each.href === href) ?? rows[Math.min(row, rows.length - 1)];
  link?.focus();
}

addEventListener("pageshow", (event) => {
  // A page that the browser kept would show old results, perhaps to someone else.
  if (event.persisted) return reload();
  restoreFocus();
  // On Back, browsers put in what was last chosen, which is not what the rows were filtered by.
  setTimeout(() => document.querySelector("form.filters[autocomplete]:not([method])")?.reset());
});
