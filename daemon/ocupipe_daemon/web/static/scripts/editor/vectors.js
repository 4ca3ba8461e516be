// Arithmetic on points, which are [x, y] in the image's pixels, and on lines through them.

export const plus = ([x, y], [dx, dy]) => [x + dx, y + dy];

export const minus = ([x, y], [dx, dy]) => [x - dx, y - dy];

export const times = ([x, y], factor) => [x * factor, y * factor];

export const dot = ([x, y], [u, v]) => x * u + y * v;

export const distance = (a, b) => Math.hypot(...minus(a, b));

export const between = (a, b, share) => plus(a, times(minus(b, a), share));

export function boundsOf(points) {
  const [low, high] = [Math.min, Math.max].map((most) => [0, 1].map((axis) => most(...points.map((point) => point[axis]))));
  return { size: minus(high, low), centre: between(low, high, 0.5) };
}

export const indexOfLeast = (values) => values.indexOf(Math.min(...values));

// How far along the line each point lies.
export function lengthsAlong(points) {
  let length = 0;
  return points.map((point, index) => (length += distance(point, points[index - 1] ?? point)));
}

// `count` points, evenly spaced from the first to the last.
export function resampled(points, count) {
  const lengths = lengthsAlong(points);
  return Array.from({ length: count }, (_, step) => {
    const wanted = (lengths.at(-1) * step) / (count - 1);
    const end = Math.max(lengths.findIndex((length) => length >= wanted - 1e-9), 1);
    return between(points[end - 1], points[end], (wanted - lengths[end - 1]) / (lengths[end] - lengths[end - 1] || 1));
  });
}

export function distanceToLine(point, points) {
  const toSide = (start, end) => {
    const side = minus(end, start);
    const share = dot(minus(point, start), side) / (dot(side, side) || 1);
    return distance(point, between(start, end, Math.min(Math.max(share, 0), 1)));
  };
  return Math.min(...points.map((start, index) => toSide(start, points[index + 1] ?? start)));
}

export function areaWithin(points) {
  const cross = ([x, y], index) => dot([-y, x], points[(index + 1) % points.length]);
  return Math.abs(points.map(cross).reduce((sum, each) => sum + each)) / 2;
}
