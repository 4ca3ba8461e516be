"""Training data: random patches of labelled photographs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array, Example, LabelledSet, UsageError
from ocupipe.progress import track
from ocupipe_plugins.vessels.augment import another_camera, another_eye
from ocupipe_plugins.vessels.centrelines import skeleton_of
from ocupipe_plugins.vessels.contrast import local_contrast
from ocupipe_plugins.vessels.field import find_field
from ocupipe_plugins.vessels.mask import VesselClass
from ocupipe_plugins.vessels.widths import excess_width, widened

SIZE = 192
_ON_A_VESSEL = 0.6  # the share of patches that are centred on one; thick vessels are drawn the most
_COLOURLESS, _CUT_BY_A_RIM = 0.04, 0.15
_OWN_CAMERA = 0.45  # the share of patches that keep the look of their own camera


@dataclass(frozen=True)
class _Source:
    contrast: Array
    labels: Array
    """The share of each pixel, out of 255, that is vessel, artery, vein and centreline."""
    excess_width: float
    lit_points: Array
    vessel_points: Array


def _prepare(example: Example) -> _Source:
    pixels, mask = example.load()
    field = find_field(pixels)
    kinds = (mask > 0, mask == VesselClass.ARTERY, mask == VesselClass.VEIN)
    vessels, arteries, veins = (field.view(kind.astype(np.uint8) * 255) * field.lit for kind in kinds)
    lit_points, vessel_points = (4 * np.argwhere(where[::4, ::4])[:, ::-1] for where in (field.lit, vessels > 127))
    if not len(vessel_points):
        raise UsageError(f"{example.mask} marks no vessel in the lit part of its image")
    labels = cv2.merge([vessels, arteries, veins, skeleton_of(vessels > 80) * vessels])
    contrast = local_contrast(field.view(pixels), field.lit)
    return _Source(contrast, labels, excess_width(vessels, contrast), lit_points, vessel_points)


class Patches:
    """Draws training patches. Each set counts by the square root of its size, so small sets have an effect.

    Labellers differ in how wide they draw a vessel, and a network learns to tell them apart by their cameras. For a
    new camera it would then follow one labeller by accident. So with `standard_width`, a patch that is made to look
    like a new camera's has its vessels redrawn at the width where they have half of their contrast.
    """

    def __init__(self, sets: Sequence[LabelledSet], standard_width: bool) -> None:
        self._sources = [_prepare(e) for each in sets for e in track(each.examples, f"Reading {each.name}")]
        weights = np.array([len(each.examples) ** -0.5 for each in sets for _ in each.examples])
        self._probabilities = weights / weights.sum()
        self._standard_width = standard_width

    def draw(self, rng: Generator) -> tuple[Array, Array]:
        """A float32 input of shape (SIZE, SIZE, 3), and its uint8 labels of shape (SIZE, SIZE, 4)."""
        source = self._sources[rng.choice(len(self._sources), p=self._probabilities)]
        is_own_camera = rng.random() < _OWN_CAMERA
        points = source.vessel_points if rng.random() < _ON_A_VESSEL else source.lit_points
        zoom = np.exp(rng.uniform(-0.12, 0.12) if is_own_camera else rng.uniform(-0.3, 0.5))
        matrix = _framing(rng, points[rng.integers(len(points))] + rng.uniform(-20, 20, 2), zoom)
        contrast = cv2.warpAffine(source.contrast, matrix, (SIZE, SIZE), flags=cv2.INTER_CUBIC)  # linear would blur
        labels = cv2.warpAffine(source.labels, matrix, (SIZE, SIZE))
        if is_own_camera:
            return contrast * np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.08, 3)).astype(np.float32), labels
        if rng.random() < _COLOURLESS:
            contrast, labels[..., 1:3] = cv2.merge([contrast[..., 1]] * 3), 0
        shares = labels / np.float32(255)
        contrast = another_camera(rng, another_eye(rng, contrast, shares[..., 0], shares[..., 2]))
        if self._standard_width:
            labels[..., 0] = widened(labels[..., 0], -zoom * source.excess_width)
        if rng.random() < _CUT_BY_A_RIM:
            outside = _beyond_a_rim(rng)
            contrast[outside], labels[outside] = 0, 0
        return contrast, labels


def _beyond_a_rim(rng: Generator) -> Array:
    """The part of a patch that lies outside an imagined field. Real labels often stop short of the field's rim."""
    angle, offsets = rng.uniform(0, 2 * np.pi), np.arange(SIZE) - SIZE / 2
    return np.asarray(np.cos(angle) * offsets + np.sin(angle) * offsets[:, None] > rng.uniform(10, SIZE / 2))


def _framing(rng: Generator, centre: Array, zoom: float) -> Array:
    """The affine matrix of a patch about `centre`, turned by any angle and mirrored half of the time."""
    angle = rng.uniform(0, 2 * np.pi)
    linear = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear[:, 0] *= rng.choice([-1, 1])
    return np.column_stack([linear, (SIZE - 1) / 2 - linear @ centre])
