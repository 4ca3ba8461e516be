// Puts the editor together, and connects it to the form that saves.

import { all, byId, isPressed, press } from "../dom.js";
import { Images } from "./images.js";
import { followKeys } from "./keyboard.js";
import { paint } from "./painting.js";
import { followPointer } from "./pointer.js";
import { followFigures } from "./readout.js";
import { asAllowed, lineOf } from "./shapes.js";
import { Sketch } from "./sketch.js";
import { followToolbar } from "./toolbar.js";
import { boundsOf } from "./vectors.js";
import { Viewport } from "./viewport.js";

const ZOOM = 1.4;

const given = () => JSON.parse(byId("drawing").textContent);

// An optional shape that was only forgotten would be measured as one that is not there.
function askAboutUndrawnShapes(sketch) {
  const fromNothing = !Object.keys(sketch.given.shapes).length;
  const undrawn = sketch.structures.filter(({ name, optional }) => fromNothing && optional && !sketch.shapes[name]);
  const question = `Save it as having no ${undrawn.map(({ label }) => label).join(", no ")}?`;
  byId("correct")?.setAttribute("data-ask", undrawn.length ? question : "");
}

// The shapes of an earlier analysis become the sketch.
function startFrom(sketch, { modality, shapes }) {
  const structures = sketch.given.modalities[modality]?.structures ?? [];
  const taken = structures.map(({ name, type }) => [name, shapes[name] ? asAllowed(shapes[name], type) : null]);
  if (taken.length) sketch.change(Object.fromEntries(taken), { modality });
}

// A point may lie far from the other shapes, and would make them small.
function zoomToShapes(sketch, viewport) {
  const shapes = Object.values(sketch.shapes).filter((shape) => shape && shape.type !== "point");
  if (!shapes.length) return;
  const { centre, size } = boundsOf(shapes.flatMap((shape) => lineOf(shape)));
  viewport.show(centre, size.map((side) => side + 0.6 * Math.max(...size)));
}

function followViewButtons(viewport, repaint) {
  for (const button of all("#toggle, #machine")) {
    button.onclick = () => {
      press(button, !isPressed(button));
      repaint();
    };
  }
  byId("zoom-in").onclick = () => viewport.zoom(ZOOM);
  byId("zoom-out").onclick = () => viewport.zoom(1 / ZOOM);
  byId("zoom-whole").onclick = () => viewport.showWhole();
}

export function startEditor() {
  const sketch = new Sketch(given());
  const images = new Images(sketch);
  const viewport = new Viewport(byId("viewer"), sketch.given.size);
  const repaint = () => paint(sketch, viewport);
  let sent = null;

  sketch.addEventListener("change", () => askAboutUndrawnShapes(sketch));
  for (const source of [sketch, viewport]) source.addEventListener("change", repaint);
  followToolbar(sketch, viewport);
  followFigures(sketch);
  followPointer(sketch, viewport);
  followKeys(sketch, viewport);
  followViewButtons(viewport, repaint);

  document.addEventListener("click", ({ target }) => {
    if (target.dataset.take) startFrom(sketch, sketch.given.corrections[target.dataset.take] ?? sketch.given.machine);
  });
  document.addEventListener("sending", ({ detail: form }) => {
    sent = sketch.state.changes;
    form.set("shapes", JSON.stringify(sent));
    form.set("subject", sketch.state.modality ?? "");
  });
  document.addEventListener("shown", ({ detail: action }) => {
    sketch.rebase(given(), action === "correct" ? sent : null);
    images.load();
  });

  zoomToShapes(sketch, viewport);
  sketch.choose(null);
  return { sketch, images };
}
