"""The part of an image that a network receives, and the way back from its output to the image."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ocupipe import Array, Disc, Photo
from ocupipe.geometry import Window
from ocupipe.stages import Locator
from ocupipe_plugins.infrared.anatomy import sighted_iris
from ocupipe_plugins.onnx_models.card import Input
from ocupipe_plugins.vessels.field import field_of


@dataclass(frozen=True)
class Crop:
    """A rectangle of whole pixels, which may reach past the image. Unlike a Window, it can be stretched."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def around(cls, x: float, y: float, width: float, height: float) -> Crop:
        columns, rows = max(round(width), 1), max(round(height), 1)
        return cls(round(x - (columns - 1) / 2), round(y - (rows - 1) / 2), columns, rows)

    def cut(self, pixels: Array, size: tuple[int, int]) -> Array:
        """Return the crop resized to (rows, columns). It is black outside the image."""
        left, top = max(self.left, 0), max(self.top, 0)
        inside = pixels[top : max(self.top + self.height, 0), left : max(self.left + self.width, 0)]
        if inside.shape[:2] == (self.height, self.width):
            whole = inside
        else:
            whole = np.zeros((self.height, self.width, 3), np.uint8)
            whole[top - self.top :, left - self.left :][: inside.shape[0], : inside.shape[1]] = inside
        is_shrinking = self.height * self.width > size[0] * size[1]
        return cv2.resize(whole, size[::-1], interpolation=cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR)

    def points_to_image(self, points: Array, size: tuple[int, ...]) -> Array:
        """Convert (n, 2) points of x and y in an output of (rows, columns) to the image's pixels."""
        return np.asarray((points + 0.5) * (self.width / size[1], self.height / size[0]) + (self.left, self.top) - 0.5)

    def resample(self, plane: Array, window: Window, outside: float) -> Array:
        """Return a float32 plane of the output as `window` shows it, with the value `outside` beyond the crop."""
        scale_x, scale_y = plane.shape[1] / self.width, plane.shape[0] / self.height
        x = (window.left + (np.arange(window.width) + 0.5) * window.step - self.left) * scale_x
        y = (window.top + (np.arange(window.height) + 0.5) * window.step - self.top) * scale_y
        matrix = np.array([[window.step * scale_x, 0, x[0] - 0.5], [0, window.step * scale_y, y[0] - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        resampled = cv2.warpAffine(plane, matrix, (window.width, window.height), None, flags, cv2.BORDER_REPLICATE)
        resampled[(y < 0) | (y > plane.shape[0])] = outside
        resampled[:, (x < 0) | (x > plane.shape[1])] = outside
        return resampled


def choose_crop(photo: Photo, wanted: Input, locator: Locator, disc: Disc | None) -> Crop:
    """Return the region that the card names. `disc` is given if that region is the disc."""
    aspect = wanted.size[0] / wanted.size[1]
    if disc or wanted.region == "iris":
        centre = disc.outline if disc else sighted_iris(photo, locator)
        width = wanted.span * centre.diameter
        return Crop.around(centre.x, centre.y, width, width * aspect)
    crop = Crop(0, 0, photo.pixels.shape[1], photo.pixels.shape[0])
    if wanted.region == "field":
        rows, columns = field_of(photo).box
        crop = Crop(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
    if wanted.resize == "stretch":
        return crop
    width = max(crop.width, crop.height / aspect)
    return Crop.around(crop.left + (crop.width - 1) / 2, crop.top + (crop.height - 1) / 2, width, width * aspect)
