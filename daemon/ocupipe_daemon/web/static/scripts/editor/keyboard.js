// Changing the chosen shape by keys. With none chosen, the arrows pan.

import { byId, isPressed } from "../dom.js";
import { isTyping } from "../keys.js";
import { handlesOf } from "./handles.js";
import { place } from "./placing.js";
import { boxOf, grown, moved, turned } from "./shapes.js";
import { times } from "./vectors.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TURNS = { "[": -2, "]": 2 };
const PICKS = { ",": -1, ".": 1 };
const STEPS_ACROSS = 200;

export function followKeys(sketch, viewport) {
  // A share of the outermost shape, so that a step means as much in any image; and more, the further one zooms out.
  function step() {
    const outermost = sketch.structures.map(({ name }) => sketch.shapes[name]).find(Boolean);
    return Math.max(Math.max(...boxOf(outermost).size) / STEPS_ACROSS, viewport.pixel);
  }

  function afterKey(shape, { key, shiftKey }) {
    if (key in TURNS) return turned(shape, TURNS[key]);
    const [dx, dy] = times(ARROWS[key], step());
    if (sketch.handle !== null) return handlesOf(shape)[sketch.handle]?.pull([dx, dy], shiftKey) ?? shape;
    return shiftKey ? grown(shape, [2 * dx, -2 * dy]) : moved(shape, [dx, dy]);
  }

  // Through each handle, and then the whole shape again.
  function pick(shape, direction) {
    const count = handlesOf(shape).length;
    const next = ((sketch.handle ?? count) + direction + count + 1) % (count + 1);
    sketch.choose(sketch.selected, { handle: next === count ? null : next });
  }

  function handleKey(event) {
    const { key } = event;
    const shape = isPressed(byId("toggle")) && sketch.editable();
    if (key === "Escape") sketch.choose(null);
    else if (key === "Enter" && sketch.drawing) place(sketch, viewport);
    else if (shape && key in PICKS) pick(shape, PICKS[key]);
    else if (shape && (key in ARROWS || key in TURNS)) sketch.change({ [sketch.selected]: afterKey(shape, event) }, { continuing: event.repeat });
    else if (key in ARROWS) viewport.pan(times(ARROWS[key], Math.min(...viewport.size) / 12));
    else return false;
    return true;
  }

  document.addEventListener("keydown", (event) => {
    // Some keyboards need AltGr for brackets, which shows as Ctrl with Alt.
    if (isTyping(event) || event.defaultPrevented || (event.altKey && !event.ctrlKey)) return;
    if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") event.shiftKey ? sketch.redo() : sketch.undo();
    else if (!handleKey(event)) return;
    event.preventDefault();
  });
}
