"""Drawing on RGB arrays, and encoding them."""

from __future__ import annotations

import struct
import zlib
from typing import cast

import cv2
import imagecodecs
import numpy as np

from ocupipe.geometry import Window, line_of
from ocupipe.model.image import Array
from ocupipe.model.shapes import Point, Shape
from ocupipe.plugin.subject import Colour

INK, PAPER = (240, 240, 240), (24, 26, 30)
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def png(pixels: Array) -> bytes:
    """Encode one plane, or BGR pixels."""
    if pixels.ndim != 2 or pixels.dtype != np.uint8:
        return cv2.imencode(".png", pixels)[1].tobytes()
    # A mask is as large as its photograph. zlib-ng compresses it five times as fast as the PNG libraries' zlib.
    rows = cv2.copyMakeBorder(pixels, 0, 0, 1, 0, cv2.BORDER_CONSTANT, value=0)  # each row starts with "no filter"
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 0, 0, 0, 0)  # 8-bit grey
    chunks = (b"IHDR" + header, b"IDAT" + imagecodecs.zlibng_encode(cast(bytes, rows), level=2), b"IEND")
    return _PNG_SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def preview(rgb: Array, longest: int = 1600) -> bytes:
    return jpeg(Window.whole(rgb.shape, max(1, max(rgb.shape) / longest)).cut(rgb))


def blank(width: int, height: int) -> Array:
    return cv2.rectangle(np.empty((height, width, 3), np.uint8), (0, 0), (width, height), PAPER, cv2.FILLED)


def panel(rgb: Array, view: Window) -> Array:
    """The view's pixels. What lies outside the image is blank."""
    return cv2.copyTo(view.cut(rgb), view.covered(rgb.shape).astype(np.uint8), blank(view.width, view.height))


def overview(rgb: Array, view: Window) -> Array:
    """As `panel`, for a view that is centred on the whole image. It is faster, and may be half a pixel out of place."""
    if view.step < 4:
        return panel(rgb, view)
    fitted, canvas = Window.whole(rgb.shape, view.step), blank(view.width, view.height)
    samples = cv2.resize(rgb, (2 * fitted.width, 2 * fitted.height), interpolation=cv2.INTER_NEAREST)
    top, left = (view.height - fitted.height) // 2, (view.width - fitted.width) // 2
    place = np.s_[top : top + fitted.height, left : left + fitted.width]
    canvas[place] = cv2.resize(samples, (fitted.width, fitted.height), interpolation=cv2.INTER_AREA)
    return canvas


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
