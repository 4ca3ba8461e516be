// A visit's page. A signature covers what is saved, so unsaved work on its pictures is settled first.

import { showProblem, resume } from "./actions.js";
import { byId } from "./dom.js";
import { allDrafts } from "./drafts.js";

document.addEventListener("submit", (event) => {
  const { address, visit } = byId("heading").dataset;
  const unsaved = allDrafts().find((draft) => draft.visit === visit && draft.address !== address);
  if (event.submitter?.id !== "sign" || !unsaved) return;
  event.preventDefault();
  showProblem(`Not signed: you have unsaved work on ${unsaved.title}. Save or discard it first.`);
});

resume();
