// Keeps the elements marked data-live up to date, by fetching this same page again.

import { all, byId, parsePage } from "./dom.js";
import { showOffline } from "./heartbeat.js";
import "./page.js";

const SECONDS = 3;
const POINTED_AT = matchMedia("(hover: hover)").matches ? "#rows a:hover" : "#rows a:active";

// What has not changed stays, with its image and its focus.
function renew(element, fresh) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  const kept = new Map([...element.children].map((child) => [child.outerHTML, child]));
  element.replaceChildren(...[...fresh.children].map((child) => kept.get(child.outerHTML) ?? child));
  if (focused) all("a", element).find((link) => link.id === focused.id && (link.id || link.href === focused.href))?.focus({ preventScroll: true });
}

const contentOf = (element) => [...element.children].map((child) => child.outerHTML).join();

async function update() {
  const response = await fetch(location.href, { headers: { "X-Background": "1" } }).catch(() => null);
  showOffline(!response);
  const page = parsePage(await response.text());
  const changed = all("[data-live]").filter((each) => contentOf(each) !== contentOf(page.getElementById(each.id)));
  // Rows must not move from under a pointer that is about to choose one.
  if (changed.length && document.querySelector(POINTED_AT)) return "Paused: the list has changed. Move the pointer off the rows to update it.";
  for (const each of changed) renew(each, page.getElementById(each.id));
  return "";
}

async function repeat() {
  const words = document.hidden ? "" : await update().catch(() => "This page is not being updated.");
  Object.assign(byId("paused"), { textContent: words, hidden: !words });
  setTimeout(repeat, 1000 * SECONDS);
}

setTimeout(repeat, 1000 * SECONDS);
