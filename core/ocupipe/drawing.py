"""The pictures that go with a result: an overlay for people, and PNG planes for programs."""

from __future__ import annotations

from collections.abc import Mapping

import cv2
import numpy as np

from ocupipe.geometry import outline
from ocupipe.values import DISCLAIMER, Array, Ellipse, Finding, Lid
from ocupipe.window import Window

_SIDE, _CAPTION = 560, 84
INK, PAPER = (240, 240, 240), (24, 26, 30)
# RGB. Neither occurs in a retina, and they differ for red-green blind eyes too.
_OUTER, _INNER, _LID = (70, 240, 130), (60, 140, 255), (255, 200, 60)
_COLOURS = {"disc": _OUTER, "iris": _OUTER, "cup": _INNER, "pupil": _INNER}
_HEADLINES = {
    "vcdr": "Vertical cup/disc {:.2f}",
    "hcdr": "horizontal {:.2f}",
    "area_cdr": "area {:.2f}",
    "pupil_iris_ratio": "Pupil/iris {:.2f}",
    "pupil_diameter_px": "pupil {:.0f} px",
    "iris_diameter_px": "iris {:.0f} px",
    "fissure_height_px": "fissure {:.0f} px",
}


def png(plane: Array) -> bytes:
    return cv2.imencode(".png", plane)[1].tobytes()


def preview(rgb: Array, longest: int = 1600) -> bytes:
    return _jpeg(Window.whole(rgb.shape, max(1, max(rgb.shape) / longest)).cut(rgb))


def overlay(rgb: Array, finding: Finding) -> bytes:
    """A JPEG: the whole picture beside a close-up with the outlines, above the main figures."""
    rows, columns = rgb.shape[:2]
    whole = Window.around((columns - 1) / 2, (rows - 1) / 2, max(rows, columns) / _SIDE, _SIDE, _SIDE)
    ellipses = [shape for shape in finding.shapes.values() if isinstance(shape, Ellipse)]
    close = whole
    if ellipses:
        outer = max(ellipses, key=lambda ellipse: ellipse.major)
        close = Window.around(outer.x, outer.y, 1.7 * outer.major / _SIDE, _SIDE, _SIDE)
    left, right = panel(rgb, whole), panel(rgb, close)
    corners = close.points_to_image(np.array([[0, 0], [_SIDE, 0], [_SIDE, _SIDE], [0, _SIDE], [0, 0]]))
    _line(left, whole, corners, INK, 1)
    draw_shapes(right, close, finding.shapes)
    for name, shape in finding.shapes.items():
        if finding.subject == "fundus" and isinstance(shape, Ellipse):
            _caliper(right, close, shape, 16 if shape is outer else 34, _COLOURS.get(name, _LID))
    return _jpeg(np.vstack([np.hstack([left, right]), _caption(finding)]))


def draw_shapes(canvas: Array, view: Window, shapes: Mapping[str, Ellipse | Lid | None]) -> None:
    for name, shape in shapes.items():
        if shape:
            points = np.array(shape.points) if isinstance(shape, Lid) else outline(shape)[np.arange(181) % 180]
            _line(canvas, view, points, _COLOURS.get(name, _LID), 2)


def panel(rgb: Array, view: Window) -> Array:
    paper = cv2.rectangle(
        np.empty((view.height, view.width, 3), np.uint8), (0, 0), (view.width, view.height), PAPER, cv2.FILLED
    )
    return cv2.copyTo(view.cut(rgb), view.covered(rgb.shape).astype(np.uint8), paper)


def _line(canvas: Array, view: Window, points: Array, colour: tuple[int, int, int], thickness: int) -> None:
    sixteenths = np.round(view.points_from_image(points) * 16).astype(np.int32)
    cv2.polylines(canvas, [sixteenths], False, colour, thickness, cv2.LINE_AA, 4)


def _caliper(canvas: Array, view: Window, ellipse: Ellipse, inset: int, colour: tuple[int, int, int]) -> None:
    """A bracket as tall as the ellipse: the vertical ratio is the one bracket's length over the other's."""
    x, tick = view.left + (_SIDE - inset) * view.step, 10 * view.step
    top, bottom = ellipse.y - ellipse.height / 2, ellipse.y + ellipse.height / 2
    _line(canvas, view, np.array([[x - tick, top], [x, top], [x, bottom], [x - tick, bottom]]), colour, 2)


def _caption(finding: Finding) -> Array:
    values = {m.name: m.value for m in finding.measurements if m.value is not None}
    figures = [form.format(values[name]) for name, form in _HEADLINES.items() if name in values]
    figures = figures or [f"{name} {value:.3g}" for name, value in list(values.items())[:3]]
    if finding.confidence is not None:
        figures.append(f"confidence {finding.confidence:.2f}")
    band = np.full((_CAPTION, 2 * _SIDE, 3), PAPER, np.uint8)
    write(band, "    ".join(figures), 16, 36, 0.75, INK)
    write(band, DISCLAIMER, 16, 68, 0.5, (160, 160, 160))
    x = _SIDE + 16
    for name in (name for name, shape in finding.shapes.items() if shape):
        x += write(band, name.replace("_", " "), x, 68, 0.6, _COLOURS.get(name, _LID)) + 24
    return band


def write(canvas: Array, text: str, x: int, y: int, size: float, colour: tuple[int, int, int]) -> int:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)
    return int(cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 1)[0][0])


def _jpeg(rgb: Array) -> bytes:
    # Colour at full resolution, or the thin outlines would fade.
    options = [cv2.IMWRITE_JPEG_QUALITY, 90, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()
