"""Draws the sketches that a method's stages left, for `ocupipe run --explain`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ocupipe.drawing.canvas import INK, PAPER, draw_shape, panel, png, write
from ocupipe.geometry import Window
from ocupipe.model.image import Array, Sketch
from ocupipe.plugin.subject import AMBER, Colour

_SIDE, _TITLE, _GAP, _ACROSS = 440, 36, 6, 3


def draw_stages(sketches: Sequence[Sketch], reason: str | None, colours: Mapping[str, Colour]) -> dict[str, bytes]:
    """A PNG of each stage by its number and title, and one called `stages` with all of them."""
    tiles = [_tile(number, sketch, colours) for number, sketch in enumerate(sketches, 1)]
    names = [
        f"stage_{n}_{re.sub('[^a-z0-9]+', '_', s.title.lower())[:30].strip('_')}" for n, s in enumerate(sketches, 1)
    ]
    filled = tiles + [np.full_like(tiles[0], PAPER)] * (-len(tiles) % _ACROSS)
    rows = [np.hstack(filled[start : start + _ACROSS]) for start in range(0, len(filled), _ACROSS)]
    if reason:
        rows.append(np.full((_TITLE, rows[0].shape[1], 3), PAPER, np.uint8))
        write(rows[-1], reason, _GAP, 24, 0.6, INK)
    images = {"stages": np.vstack(rows)} | dict(zip(names, tiles, strict=True))
    return {name: png(cv2.cvtColor(image, cv2.COLOR_RGB2BGR)) for name, image in images.items()}


def _tile(number: int, sketch: Sketch, colours: Mapping[str, Colour]) -> Array:
    rows, columns = sketch.image.shape[:2]
    view = Window.around((columns - 1) / 2, (rows - 1) / 2, max(rows, columns) / _SIDE, _SIDE, _SIDE)
    image = panel(_as_rgb(sketch.image), view)
    if sketch.labels is not None:
        labels = view.cut_labels(sketch.labels.astype(np.float32))
        image[1:, 1:][(labels[1:, 1:] != labels[:-1, 1:]) | (labels[1:, 1:] != labels[1:, :-1])] = PAPER
    for name, shape in (sketch.shapes or {}).items():
        if shape:
            draw_shape(image, view, shape, colours.get(name, AMBER))
    tile = cv2.copyMakeBorder(image, _TITLE, _GAP, _GAP, _GAP, cv2.BORDER_CONSTANT, value=PAPER)
    write(tile, f"{number}. {sketch.title}", _GAP, 25, 0.6, INK)
    return tile


def _as_rgb(image: Array) -> Array:
    """One plane runs from black to white or, if it has both signs, from blue through white at zero to red."""
    if image.ndim == 3:
        return image.astype(np.uint8, copy=False)
    values = np.nan_to_num(image.astype(np.float32))
    low, high = float(values.min()), float(values.max())
    if low < 0 < high:
        stops, colours = [low, 0, high], [(40, 80, 170), (245, 245, 245), (200, 40, 30)]
    else:
        stops, colours = [low, max(high, low + 1e-6)], [(0, 0, 0), (255, 255, 255)]
    return np.dstack([np.interp(values, stops, levels) for levels in zip(*colours, strict=True)]).astype(np.uint8)
