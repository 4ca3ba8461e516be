// The figures of an unsaved sketch. The server measures them, just as it will when the sketch is saved.

import { byId, make } from "../dom.js";

const RETRY_SECONDS = 3;

function table(rows) {
  const row = ([label, ...values]) => make("tr", {}, make("th", {}, label), ...values.map((value) => make("td", {}, value)));
  const head = make("tr", {}, make("td"), make("th", {}, "Not saved"), make("th", {}, "Saved"));
  return make("table", { className: "figures" }, make("thead", {}, head), make("tbody", {}, ...rows.map(row)));
}

export function followFigures(sketch) {
  let [asking, answered, answer] = [false, null, null];
  const question = () => JSON.stringify([sketch.state, byId("heading").dataset.revision]);

  function show() {
    const { rows, flags, problem } = (sketch.isChanged && answer) || {};
    byId("saved-figures").hidden = Boolean(rows);
    byId("draft-figures").hidden = !rows;
    byId("draft-figures").replaceChildren(...(rows ? [table(rows)] : []));
    // A saved figure may be followed by its interval, which a draft does not have.
    const [label, value] = rows?.find(([, draft, saved]) => draft !== saved.split(" (")[0]) ?? rows?.[0] ?? [];
    byId("readout").value = label ? `${label} ${value}${flags ? ` (${flags})` : ""}, not saved` : (problem ?? "");
    for (const id of ["readout", "draft-figures"]) byId(id).classList.toggle("behind", answered !== question());
  }

  // One request at a time, and always for the latest sketch.
  async function ask() {
    if (!sketch.isChanged) answer = answered = null;
    show();
    if (asking || !sketch.isChanged || answered === question()) return;
    const asked = question();
    const body = new URLSearchParams({ csrf: byId("action-form").elements.csrf.value, subject: sketch.state.modality, shapes: JSON.stringify(sketch.state.changes) });
    asking = true;
    try {
      [answer, answered] = [await (await fetch(sketch.given.figures, { method: "POST", body })).json(), asked];
    } catch {
      answer = { problem: "The outlines cannot be measured because the server does not answer. They are kept." };
      show();
      await new Promise((resolve) => setTimeout(resolve, 1000 * RETRY_SECONDS));
    }
    asking = false;
    ask();
  }

  sketch.addEventListener("change", ask);
}
