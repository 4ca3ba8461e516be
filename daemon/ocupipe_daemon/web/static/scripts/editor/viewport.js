// Which part of the image is in view. It sends a "change" event.

import { between, minus, plus, times } from "./vectors.js";

const NARROWEST = 16;

export class Viewport extends EventTarget {
  constructor(svg, whole) {
    super();
    Object.assign(this, { svg, whole, centre: times(whole, 0.5), size: whole });
    new ResizeObserver(() => this.dispatchEvent(new Event("change"))).observe(svg);
  }

  // The length in the image of one pixel of the screen.
  get pixel() {
    return 1 / this.svg.getScreenCTM().a;
  }

  pointAt([x, y]) {
    const point = new DOMPoint(x, y).matrixTransform(this.svg.getScreenCTM().inverse());
    return [point.x, point.y];
  }

  contains(point) {
    const onScreen = [this.svg.clientWidth, this.svg.clientHeight];
    return minus(point, this.centre).every((offset, axis) => Math.abs(offset) < (onScreen[axis] * this.pixel) / 2);
  }

  show(centre, size) {
    Object.assign(this, { centre, size });
    this.svg.setAttribute("viewBox", [...minus(centre, times(size, 0.5)), ...size].join(" "));
    this.dispatchEvent(new Event("change"));
  }

  showWhole() {
    this.show(times(this.whole, 0.5), this.whole);
  }

  pan(by) {
    this.show(plus(this.centre, by), this.size);
  }

  zoom(factor, about = this.centre) {
    const scale = Math.min(Math.max(this.size[0] / factor, NARROWEST), 2 * this.whole[0]) / this.size[0];
    this.show(between(about, this.centre, scale), times(this.size, scale));
  }
}
