"""Section 4 of the iris paper. Images are (rows, columns) float32 from 0 to 1."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from ocupipe import Array

_ORIENTATIONS = 4
_SCALES = (0.7, 2.0)
_SOBEL_GAIN = 8
_HIGH_OVER_LOW = 2.5


def _bytes(grey: Array) -> Array:
    return cv2.convertScaleAbs(grey, alpha=255)


def equalise(grey: Array) -> Array:
    return cv2.equalizeHist(_bytes(grey)).astype(np.float32) / 255


def diffuse(grey: Array, steps: int, sensitivity: float) -> Array:
    """Perona and Malik's diffusion with conduction exp(-(gradient / sensitivity)²): edges stay, texture goes."""
    image = grey.copy()

    def flow(difference: Array) -> Array:
        conduction = cv2.multiply(difference, difference, scale=-1 / sensitivity**2)
        # A step above a quarter would be unstable on a four-neighbour grid.
        return cv2.multiply(difference, cv2.exp(conduction, conduction), difference, scale=0.2)

    for _ in range(steps):
        down, right = flow(image[1:] - image[:-1]), flow(cv2.subtract(image[:, 1:], image[:, :-1]))
        image[:-1] += down
        image[1:] -= down
        cv2.add(image[:, :-1], right, image[:, :-1])
        cv2.subtract(image[:, 1:], right, image[:, 1:])
    return image


def with_gradients(image: Array) -> Array:
    """(rows, columns, 11): the image, then at each of two scales the gradient magnitude and its four orientations."""
    planes = np.empty((1 + len(_SCALES) * (1 + _ORIENTATIONS), *image.shape), np.float32)
    planes[0] = image
    for sigma, (relative, *oriented) in zip(_SCALES, np.split(planes[1:], len(_SCALES)), strict=True):
        smooth = cv2.GaussianBlur(image, (0, 0), sigma)
        magnitude, angle = cv2.cartToPolar(cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1))
        # Relative to its surroundings, a faint lid margin counts as much as a strong one.
        np.divide(magnitude, cv2.blur(magnitude, (17, 17)) + 0.08, out=relative)
        half_turns = angle * (1 / np.pi)
        position = (half_turns - np.floor(half_turns)) * _ORIENTATIONS
        # Each orientation's weight falls from 1 at its own angle to 0 at its neighbours'. The angles wrap around.
        for centre, plane in enumerate(oriented):
            away = np.abs(position - centre)
            weight = 1 - np.minimum(away, _ORIENTATIONS - away)
            np.multiply(relative, cv2.threshold(weight, 0, 0, cv2.THRESH_TOZERO)[1], out=plane)
    return np.moveaxis(planes, 0, 2)


def canny(grey: Array, lows: Iterable[float]) -> list[Array]:
    """Boolean edges for each low threshold, given in grey levels (of 255) a pixel."""
    dx, dy = cv2.spatialGradient(_bytes(cv2.GaussianBlur(grey, (0, 0), 2**0.5)))
    return [
        cv2.Canny(dx, dy, _SOBEL_GAIN * low, _SOBEL_GAIN * low * _HIGH_OVER_LOW, L2gradient=True) > 0 for low in lows
    ]
