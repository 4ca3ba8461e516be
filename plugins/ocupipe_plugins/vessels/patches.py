"""Training data: random patches of labelled photographs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array, Example, LabelledSet, UsageError
from ocupipe.progress import track
from ocupipe_plugins.networks.augment import log_uniform, smooth_noise, soften
from ocupipe_plugins.vessels.contrast import local_contrast
from ocupipe_plugins.vessels.field import find_field
from ocupipe_plugins.vessels.mask import VesselClass

SIZE = 192
_ON_A_VESSEL = 0.6  # the share of patches that are centred on one; thick vessels are drawn the most
_COLOURLESS = 0.04


@dataclass(frozen=True)
class _Source:
    contrast: Array
    labels: Array
    """The share of each pixel, out of 255, that is vessel, artery and vein."""
    lit_points: Array
    vessel_points: Array


def _prepare(example: Example) -> _Source:
    pixels, mask = example.load()
    field = find_field(pixels)
    planes = (mask > 0, mask == VesselClass.ARTERY, mask == VesselClass.VEIN)
    labels = cv2.merge([field.view(plane.astype(np.uint8) * 255) * field.lit for plane in planes])
    lit, vessels = (4 * np.argwhere(where[::4, ::4])[:, ::-1] for where in (field.lit, labels[..., 0] > 127))
    if not len(vessels):
        raise UsageError(f"{example.mask} marks no vessel in the lit part of its image")
    return _Source(local_contrast(field.view(pixels), field.lit), labels, lit, vessels)


class Patches:
    """Draws training patches. Each set counts by the square root of its size, so small sets have an effect."""

    def __init__(self, sets: Sequence[LabelledSet]) -> None:
        self._sources = [_prepare(e) for each in sets for e in track(each.examples, f"Reading {each.name}")]
        weights = np.array([len(each.examples) ** -0.5 for each in sets for _ in each.examples])
        self._probabilities = weights / weights.sum()

    def draw(self, rng: Generator) -> tuple[Array, Array]:
        """A float32 input and its uint8 labels, both (SIZE, SIZE, 3)."""
        source = self._sources[rng.choice(len(self._sources), p=self._probabilities)]
        points = source.vessel_points if rng.random() < _ON_A_VESSEL else source.lit_points
        matrix = _framing(rng, points[rng.integers(len(points))] + rng.uniform(-20, 20, 2))
        contrast = cv2.warpAffine(source.contrast, matrix, (SIZE, SIZE), flags=cv2.INTER_CUBIC)  # linear would blur
        labels = cv2.warpAffine(source.labels, matrix, (SIZE, SIZE))
        if rng.random() < _COLOURLESS:
            contrast, labels[..., 1:] = cv2.merge([contrast[..., 1]] * 3), 0
        return _another_camera(rng, _another_eye(rng, contrast, labels)), labels


def _framing(rng: Generator, centre: Array) -> Array:
    """Any turn, either hand, and the zoom of a somewhat narrower or wider field."""
    angle, zoom = (
        rng.uniform(0, 2 * np.pi),
        np.exp(rng.uniform(-0.2, 0.25) if rng.random() < 0.7 else rng.uniform(-0.4, 0.55)),
    )
    linear = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear[:, 0] *= rng.choice([-1, 1])
    return np.column_stack([linear, (SIZE - 1) / 2 - linear @ centre])


def _another_eye(rng: Generator, contrast: Array, labels: Array) -> Array:
    """Sometimes adds a young eye's shine along its vessels, a mottled background, or bleeds and exudates."""
    lit = contrast[..., 1] != 0
    if rng.random() < 0.25:
        vessels = (labels[..., 0] - np.float32(rng.uniform(0.2, 0.8)) * labels[..., 2]) / 255
        depth = soften(cv2.distanceTransform((labels[..., 0] > 127).view("u1"), cv2.DIST_L2, 3), 0.8)
        deepest = cv2.dilate(depth, np.ones((9, 9), "u1"))
        ridge = (depth / (deepest + 0.1)) ** np.float32(rng.uniform(2, 6)) * np.clip(deepest - 2, 0, 1)
        contrast = contrast * (1 - np.float32(rng.uniform(0.4, 1.3)) * ridge * vessels)[..., None]
    if rng.random() < 0.25:
        mottle = smooth_noise(rng, lit.shape, int(log_uniform(rng, 5, 40))) * lit
        contrast = contrast + mottle[..., None] * (rng.uniform(0.1, 0.6) * rng.uniform((0.5, 0.7, 0), 1.3)).astype("f4")
    if rng.random() < 0.15:
        spots = np.zeros(lit.shape, np.uint8)
        for centre in rng.uniform(0, SIZE, (rng.integers(1, 12), 2)):
            axes = log_uniform(rng, 3, 24) * rng.uniform(0.6, 1.4, 2)
            cv2.ellipse(spots, (tuple(centre), tuple(axes), rng.uniform(0, 180)), 1, cv2.FILLED)
        shade = rng.choice([-1, 1]) * rng.uniform(1, 4) * np.array([rng.uniform(0.3, 0.7), 1, rng.uniform(0.3, 1)])
        contrast = contrast + (soften(spots, rng.uniform(0.7, 3)) * lit)[..., None] * shade.astype("f4")
    return contrast


def _another_camera(rng: Generator, contrast: Array) -> Array:
    gains = np.exp(rng.normal(-0.05, 0.25) + rng.normal(0, (0.22, 0.05, 0.35)))
    contrast = cv2.transform(contrast, gains[:, None] * (np.eye(3) + rng.normal(0, 0.03, (3, 3))))
    if rng.random() < 0.2:  # a dark eye returns too little blue to tell anything
        grain = smooth_noise(rng, contrast.shape, int(log_uniform(rng, 10, SIZE))) * rng.uniform(0, 1.5)
        contrast[..., 2] = contrast[..., 2] * rng.uniform(0, 0.7) + grain * (contrast[..., 1] != 0)
    if rng.random() < 0.35:  # haze, flare and shadow fade the vessels in part of the field, most of all at its edge
        fading = np.minimum(rng.uniform(0.3, 0.9) * (smooth_noise(rng, contrast.shape, 3) - 0.5), 0.2)
        contrast *= np.exp(np.maximum(fading, -1.4))[..., None]
    choice = rng.random()
    if choice > 0.8:  # a camera with fewer pixels
        side = int(SIZE * rng.uniform(0.45, 0.8))
        contrast = cv2.resize(cv2.resize(contrast, (side, side), interpolation=cv2.INTER_AREA), (SIZE, SIZE))
    elif choice < 0.2:
        contrast = cv2.GaussianBlur(contrast, (0, 0), rng.uniform(0.6, 1.8))
    elif choice < 0.3:
        amount = rng.uniform(0.3, 1)
        contrast = cv2.addWeighted(contrast, 1 + amount, cv2.GaussianBlur(contrast, (0, 0), 2), -amount, 0)
    if rng.random() < 0.25:
        cells = int(rng.integers(SIZE // 3, SIZE))
        noise = cv2.resize(rng.standard_normal((cells, cells, 3), np.float32), (SIZE, SIZE))
        contrast += noise * np.float32(rng.uniform(0, 0.4)) * (contrast != 0)
    return contrast
