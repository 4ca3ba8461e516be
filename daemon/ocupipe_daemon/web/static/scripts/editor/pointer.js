// Mouse, pen and touch: dragging a shape, drawing one, panning and pinching.

import { byId, isPressed } from "../dom.js";
import { handlesOf, hasCentreHandle, holdAt, moving } from "./handles.js";
import { paint } from "./painting.js";
import { place } from "./placing.js";
import { lineOf, stroked } from "./shapes.js";
import { between, distance, distanceToLine, indexOfLeast, minus, times } from "./vectors.js";

// In pixels of the screen.
const REACH = { touch: 22, other: 10 };
const SLIP = { touch: 6, other: 2 };

export function followPointer(sketch, viewport) {
  const { svg } = viewport;
  const pointers = new Map();
  let gesture = null;

  const onScreen = (event) => [event.clientX, event.clientY];
  const forPointer = (sizes, event) => sizes[event.pointerType] ?? sizes.other;

  // The nearest handle within reach, and failing that the nearest line. Where handles crowd, the chosen shape's come first.
  function holdUnder(event) {
    const at = viewport.pointAt(onScreen(event));
    const shapes = sketch.structures.map(({ name }) => [name, sketch.editable(name)]).filter(([, shape]) => shape);
    const handles = shapes.flatMap(([name, shape]) =>
      [...handlesOf(shape), ...(name === sketch.selected && hasCentreHandle(shape) ? [moving(shape)] : [])]
        .map((handle) => ({ name, handle, away: distance(at, handle.at) })));
    const lines = shapes.map(([name, shape]) => ({ name, handle: holdAt(shape, at), away: distanceToLine(at, lineOf(shape)) }));
    const chosen = handles.filter(({ name }) => name === sketch.selected);
    const nearest = [chosen, handles, lines].map((holds) => holds[indexOfLeast(holds.map((each) => each.away))]);
    return isPressed(byId("toggle")) && nearest.find((hold) => hold?.away <= forPointer(REACH, event) * viewport.pixel);
  }

  function drawing(start) {
    const { name, type } = sketch.structure();
    const stroke = [start];
    // Until it is let go, nobody can tell whether an outline is being traced or pulled out, so only the stroke shows.
    const follows = type !== "outline";
    return {
      changes: follows,
      move(event, continuing) {
        stroke.push(viewport.pointAt(onScreen(event)));
        if (follows) sketch.change({ [name]: stroked(type, stroke) }, { continuing });
        else paint(sketch, viewport, stroke);
      },
      end(moved) {
        if (!moved) return place(sketch, viewport, start);
        if (!follows) sketch.change({ [name]: stroked(type, stroke) });
        sketch.choose(name);
      },
    };
  }

  function pulling({ name, handle }, start) {
    sketch.choose(name);
    const move = (event, continuing) =>
      sketch.change({ [name]: handle.pull(minus(viewport.pointAt(onScreen(event)), start), event.shiftKey) }, { continuing });
    return { changes: true, move };
  }

  const panning = (start) => ({
    move: (event) => viewport.pan(minus(start, viewport.pointAt(onScreen(event)))),
    end: (moved) => moved || sketch.choose(null),
  });

  function pinch(event) {
    const before = [...pointers.values()];
    const after = [...pointers.set(event.pointerId, onScreen(event)).values()];
    const [from, to] = [before, after].map(([a, b]) => between(a, b, 0.5));
    viewport.pan(times(minus(from, to), viewport.pixel));
    viewport.zoom(distance(after[0], after[1]) / (distance(before[0], before[1]) || 1), viewport.pointAt(to));
  }

  // The first finger of a pinch may have landed on an outline.
  function abandon() {
    if (gesture?.changes && gesture.moved) sketch.undo({ permanently: true });
    gesture = null;
    sketch.dispatchEvent(new Event("change"));
  }

  svg.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    svg.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, onScreen(event));
    if (pointers.size > 1) return abandon();
    const [start, hold] = [viewport.pointAt(onScreen(event)), holdUnder(event)];
    gesture = { ...(sketch.drawing ? drawing(start) : hold ? pulling(hold, start) : panning(start)), from: onScreen(event) };
  });
  svg.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return void (svg.style.cursor = sketch.drawing ? "crosshair" : holdUnder(event) ? "move" : "");
    if (pointers.size > 1) return pinch(event);
    pointers.set(event.pointerId, onScreen(event));
    if (!gesture || (!gesture.moved && distance(gesture.from, onScreen(event)) < forPointer(SLIP, event))) return;
    gesture.move(event, Boolean(gesture.moved));
    gesture.moved = true;
  });
  svg.addEventListener("pointercancel", abandon);
  svg.addEventListener("lostpointercapture", (event) => {
    pointers.delete(event.pointerId);
    gesture?.end?.(gesture.moved);
    gesture = null;
  });
  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    viewport.zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, viewport.pointAt(onScreen(event)));
  });
}
