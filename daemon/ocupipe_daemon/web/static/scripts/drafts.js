// Unsaved work, by the address of its page. The browser keeps it for this clinic and account until it is saved or
// discarded, so it survives a restart of the server, the end of a login and the closing of the tab.

const PREFIX = `draft ${document.body.dataset.clinic} ${document.body.dataset.who} `;
// A draft names a patient, so one that was abandoned must not stay in the browser for ever.
const DAYS_KEPT = 14;

const here = () => document.getElementById("heading")?.dataset;

const storedUnder = (prefix) =>
  Object.entries(localStorage).filter(([key]) => key.startsWith(prefix)).map(([key, text]) => [key, JSON.parse(text)]);

const announce = () => document.dispatchEvent(new Event("drafts"));

export const allDrafts = () => storedUnder(PREFIX).map(([, draft]) => draft);

export const ownDraft = () => allDrafts().find((draft) => draft.address === here()?.address);

export function discard(draft) {
  localStorage.removeItem(PREFIX + draft.address);
  announce();
}

// `part` is "fields" or "sketch". `value` is null if that part has nothing to keep.
export function keep(part, value) {
  const { address, title, visit, revision, seen } = here();
  const draft = { revision, seen, ...ownDraft(), address, title, visit, changedAt: Date.now(), [part]: value };
  if (!draft.fields && !draft.sketch) return discard(draft);
  localStorage.setItem(PREFIX + address, JSON.stringify(draft));
  announce();
}

// Call this once the grader has been shown what others did meanwhile.
export function catchUp() {
  const { address, revision, seen } = here();
  if (ownDraft()) localStorage.setItem(PREFIX + address, JSON.stringify({ ...ownDraft(), revision, seen }));
}

for (const [key, draft] of storedUnder("draft ")) {
  if (Date.now() - draft.changedAt > DAYS_KEPT * 24 * 3600 * 1000) localStorage.removeItem(key);
}
addEventListener("storage", announce); // another tab has changed a draft
