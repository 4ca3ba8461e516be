"""Drawing on RGB arrays, and encoding them."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe.geometry import Window, line_of
from ocupipe.model.image import Array
from ocupipe.model.shapes import Point, Shape
from ocupipe.plugin.subject import Colour

INK, PAPER = (240, 240, 240), (24, 26, 30)


def png(plane: Array) -> bytes:
    return cv2.imencode(".png", plane)[1].tobytes()


def preview(rgb: Array, longest: int = 1600) -> bytes:
    return jpeg(Window.whole(rgb.shape, max(1, max(rgb.shape) / longest)).cut(rgb))


def panel(rgb: Array, view: Window) -> Array:
    paper = cv2.rectangle(
        np.empty((view.height, view.width, 3), np.uint8), (0, 0), (view.width, view.height), PAPER, cv2.FILLED
    )
    return cv2.copyTo(view.cut(rgb), view.covered(rgb.shape).astype(np.uint8), paper)


def draw_line(canvas: Array, view: Window, points: Array, colour: Colour, thickness: int) -> None:
    sixteenths = np.round(view.points_from_image(points) * 16).astype(np.int32)
    cv2.polylines(canvas, [sixteenths], False, colour, thickness, cv2.LINE_AA, 4)


def write(canvas: Array, text: str, x: int, y: int, size: float, colour: Colour) -> int:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)
    return int(cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 1)[0][0])


def jpeg(rgb: Array) -> bytes:
    # Colour at full resolution, or the thin outlines would fade.
    options = [cv2.IMWRITE_JPEG_QUALITY, 90, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def draw_shape(canvas: Array, view: Window, shape: Shape, colour: Colour) -> None:
    points = line_of(shape)
    if isinstance(shape, Point):
        points = points + 6 * view.step * np.array([[-1, 0], [1, 0], [0, 0], [0, -1], [0, 1]])
    draw_line(canvas, view, points, colour, 2)
