// The four types of shape, as the server writes them: ellipse, outline, curve and point. Nothing here changes one in place.

import { areaWithin, boundsOf, distance, minus, plus, resampled, times } from "./vectors.js";

const POINTS = { outline: 48, curve: 17 };
const RADIANS = Math.PI / 180;

// Only the values that define a shape. The ellipse that the server fits to an outline would be wrong after a change.
export function definition(shape) {
  if (!shape) return null;
  const { type, points, x, y, major, minor, angle } = shape;
  return points ? { type, points } : type === "point" ? { type, x, y } : { type, x, y, major, minor, angle };
}

export const isSame = (a, b) => JSON.stringify(definition(a)) === JSON.stringify(definition(b));

export function semiAxes({ major, minor, angle }) {
  const [cos, sin] = [Math.cos(angle * RADIANS), Math.sin(angle * RADIANS)];
  return [times([cos, sin], major / 2), times([-sin, cos], minor / 2)];
}

// The points to draw it through. A closed line ends where it began.
export function lineOf(shape, steps = 96) {
  if (shape.points) return shape.type === "outline" ? [...shape.points, shape.points[0]] : shape.points;
  if (shape.type === "point") return [[shape.x, shape.y]];
  const [along, across] = semiAxes(shape);
  const at = (turn) => plus([shape.x, shape.y], plus(times(along, Math.cos(turn)), times(across, Math.sin(turn))));
  return Array.from({ length: steps + 1 }, (_, step) => at((2 * Math.PI * step) / steps));
}

export const boxOf = (shape) => boundsOf(lineOf(shape));

export function moved(shape, by) {
  if (shape.points) return { type: shape.type, points: shape.points.map((point) => plus(point, by)) };
  return { ...shape, x: shape.x + by[0], y: shape.y + by[1] };
}

// Under a linear map about a point that stays.
function mapped(shape, map, about) {
  const place = (point) => plus(about, map(minus(point, about)));
  if (shape.points) return { type: shape.type, points: shape.points.map(place) };
  if (shape.type === "point") return shape;
  const [[ax, ay], [bx, by]] = semiAxes(shape).map(map);
  const [xx, yy, xy] = [ax * ax + bx * bx, ay * ay + by * by, ax * ay + bx * by];
  const [mean, spread] = [(xx + yy) / 2, Math.hypot((xx - yy) / 2, xy)];
  const [x, y] = place([shape.x, shape.y]);
  const [major, minor] = [spread, -spread].map((more) => 2 * Math.sqrt(Math.max(mean + more, 0)));
  return { type: "ellipse", x, y, major, minor, angle: Math.atan2(2 * xy, xx - yy) / 2 / RADIANS };
}

// Wider and taller by these pixels.
export function grown(shape, by, about = boxOf(shape).centre) {
  const [across, down] = boxOf(shape).size.map((size, axis) => (size && by[axis] ? Math.max(size + by[axis], 2) / size : 1));
  return mapped(shape, ([x, y]) => [x * across, y * down], about);
}

export function turned(shape, degrees) {
  const [cos, sin] = [Math.cos(degrees * RADIANS), Math.sin(degrees * RADIANS)];
  return mapped(shape, ([x, y]) => [x * cos - y * sin, x * sin + y * cos], boxOf(shape).centre);
}

export const freed = (ellipse) => ({ type: "outline", points: lineOf(ellipse, POINTS.outline).slice(0, -1) });

// A method may give a free-form line where its modality asks for an ellipse.
export const asAllowed = (shape, type) =>
  type === "ellipse" && shape.points ? definition({ ...shape, type, points: undefined }) : shape;

// A plain shape of this type, to start from.
export function filling(type, [x, y], [width, height]) {
  if (type === "point") return { type, x, y };
  if (type === "curve") return { type, points: resampled([[x - width / 2, y], [x + width / 2, y]], POINTS.curve) };
  const ellipse = { type: "ellipse", x, y, major: Math.max(width, 2), minor: Math.max(height, 2), angle: 0 };
  return type === "outline" ? freed(ellipse) : ellipse;
}

// A stroke that goes on past its start would overlap itself, so it is cut after one turn around the centre.
function firstTurn(stroke, centre) {
  const angles = stroke.map((point) => Math.atan2(...minus(point, centre)));
  let turn = 0;
  const end = angles.findIndex((angle, index) => {
    const step = angle - (angles[index - 1] ?? angle);
    turn += Math.atan2(Math.sin(step), Math.cos(step));
    return Math.abs(turn) >= 2 * Math.PI;
  });
  return end < 0 ? stroke : stroke.slice(0, end);
}

// What a stroke of the pointer draws. A closed shape is either traced, or pulled out from corner to corner.
export function stroked(type, stroke) {
  if (type === "point") return filling(type, stroke.at(-1), []);
  if (type === "curve") return { type, points: resampled(stroke, POINTS.curve) };
  const { centre, size } = boundsOf(stroke);
  const loop = firstTurn(stroke, centre);
  const traced = areaWithin(loop) > 0.4 * size[0] * size[1] && distance(loop[0], loop.at(-1)) < 0.6 * Math.hypot(...size);
  if (type === "ellipse" || !traced) return filling(type, centre, size);
  return { type, points: resampled([...loop, loop[0]], POINTS.outline + 1).slice(0, -1) };
}
