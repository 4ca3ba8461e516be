// Draws the sketch over the image. Dotted are the saved shapes under a change, and dashed the machine's.

import { byId, isPressed } from "../dom.js";
import { handlesOf, hasCentreHandle, moving } from "./handles.js";
import { lineOf } from "./shapes.js";

const UNDECLARED_COLOUR = "#ffc83c";

function element(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const cross = ([x, y], arm) => element("path", { d: `M${x - arm} ${y}h${2 * arm}M${x} ${y - arm}v${2 * arm}` });

export function paint(sketch, { pixel }, stroke) {
  const group = (name, shape, className, ...more) => {
    const line = shape.type === "point" ? cross([shape.x, shape.y], 11 * pixel) : element("polyline", { points: lineOf(shape).join(" ") });
    const color = sketch.structure(name)?.colour ?? UNDECLARED_COLOUR;
    return element("g", { class: className, color, "data-name": name }, line, ...more);
  };
  const handles = (name) => {
    const [shape, chosen] = [sketch.editable(name), name === sketch.selected];
    if (!shape || sketch.drawing || shape.type === "point") return [];
    const dot = ({ at: [cx, cy] }, number) =>
      element("circle", { cx, cy, r: (chosen ? 5.5 : 4) * pixel, class: chosen && number === sketch.handle ? "handle picked" : "handle" });
    return [...handlesOf(shape).map(dot), ...(chosen && hasCentreHandle(shape) ? [cross(moving(shape).at, 7 * pixel)] : [])];
  };
  const present = (shapes) => Object.entries(shapes ?? {}).filter(([, shape]) => shape);
  const replaced = present(sketch.given.shapes).filter(([name]) => name in sketch.state.changes);
  const machine = isPressed(byId("machine")) ? present(sketch.given.machine?.shapes) : [];
  byId("ghosts").replaceChildren(
    ...(isPressed(byId("toggle")) ? replaced : []).map(([name, shape]) => group(name, shape, "saved")),
    ...machine.map(([name, shape]) => group(name, shape, "machine")),
  );
  for (const id of ["outlines", "mask"]) byId(id)?.classList.toggle("off", !isPressed(byId("toggle")));
  byId("outlines").replaceChildren(
    ...present(sketch.shapes).map(([name, shape]) => group(name, shape, name === sketch.selected ? "selected" : "", ...handles(name))),
    ...(stroke ? [group(sketch.selected, { type: "curve", points: stroke }, "selected")] : []),
  );
}
