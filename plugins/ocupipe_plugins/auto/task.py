"""Training data for the locator: whole frames of both modalities at every framing, and negative samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array, Ellipse, Example, LabelledSet, UsageError
from ocupipe.geometry import Window, moment_ellipse
from ocupipe_plugins.fundus import artefacts
from ocupipe_plugins.fundus.task import marked_disc
from ocupipe_plugins.infrared.augment import lower_lid, vary_eye
from ocupipe_plugins.infrared.mask import within_limbus
from ocupipe_plugins.infrared.task import infrared_source
from ocupipe_plugins.networks import augment, negative_samples, views
from ocupipe_plugins.networks.augment import UNKNOWN
from ocupipe_plugins.networks.tasks import Sample, Source, Task, cut_source

SIZE = views.LOCATOR_SIZE


class LocatorTask(Task):
    classes = 3
    meanings: ClassVar = {0: (0,), 1: (1,), 2: (2,)}
    regions = ((1,), (2,))
    faults = views.LOCATOR_FAULTS
    batch = 16
    keeps_early_layers = True

    def __init__(self, sets: Sequence[LabelledSet]) -> None:
        if {labelled.subject for labelled in sets} != {"fundus", "ir"}:
            raise UsageError("telling the modalities apart needs at least one fundus folder and one infrared folder")
        super().__init__(sets)

    def prepare(self, example: Example, subject: str) -> Source:
        if subject != "fundus":
            return infrared_source(example, lambda _, shape: Window.whole(shape, max(shape) / 240))
        pixels, mask = example.load()
        outlined, (rows, columns) = mask.min() != UNKNOWN, mask.shape
        disc = marked_disc(example, mask) if outlined else Ellipse(columns / 2, rows / 2, rows / 7, rows / 7)
        source = cut_source(example, subject, pixels, mask, disc, Window.whole(mask.shape, max(mask.shape) / 320))
        return replace(source, weight=1 if outlined else 2)

    def draw(self, rng: Generator) -> Sample:
        frame = _random_frame(rng)
        if rng.random() < 0.2:
            return _finish(rng, _no_eye(rng), np.zeros((SIZE, SIZE), np.uint8), frame, None)
        subject = "fundus" if rng.random() < 0.66 else "ir"
        while (source := self.choose(rng)).subject != subject:
            pass
        return self._fundus(rng, source, frame) if subject == "fundus" else self._infrared(rng, source, frame)

    def _fundus(self, rng: Generator, source: Source, frame: Array) -> Sample:
        # An image without outlines is probably a poor one, so a part of it may not be recognisable as a fundus.
        outlined = source.mask.min() != UNKNOWN
        disc, (rows, columns), choice = source.region, source.mask.shape, rng.random() * outlined
        whole, quarters = SIZE / max(rows, columns), int(rng.choice(4, p=(0.76, 0.08, 0.08, 0.08)))
        if choice < 0.62:
            zoom, centre = whole * augment.log_uniform(rng, 0.6, 1.35), rng.normal((columns / 2, rows / 2), 12)
            if rng.random() < 0.3 or not outlined:
                zoom, centre = whole * rng.uniform(0.85, 1.08), rng.normal((columns / 2, rows / 2), 3)
                frame = frame | (rng.random() < 0.7)
        elif choice < 0.9:  # closer, down to a crop that the disc nearly fills
            diameter = augment.log_uniform(rng, min(disc.diameter * whole, 100), 150)
            zoom, frame = diameter / disc.diameter, frame | (diameter > 90)
            centre = np.array([disc.x, disc.y]) + rng.uniform(-0.5, 0.5, 2) * (SIZE - diameter) / zoom
        else:  # anywhere, so the disc may be cut or missing
            zoom, centre = whole * rng.uniform(1.2, 3), rng.uniform(0.2, 0.8, 2) * (columns, rows)
        view = augment.reframe(rng, source.pixels, source.mask, tuple(centre), zoom, (SIZE, SIZE), 20, quarters)
        pixels, mask = view.pixels * view.covered[..., None], np.isin(view.mask, (1, 2, 3)).astype(np.uint8)
        frame = frame.T if quarters % 2 and rng.random() < 0.8 else frame
        if disc.diameter > 0.4 * columns:  # the source is itself a crop: what lies past it is not black
            frame = frame & view.covered
        pixels, mask = _degraded(rng, pixels, mask if outlined else np.full_like(mask, UNKNOWN))
        seen = bool((mask == 1).any())
        side = source.right_eye(view.mirrored != (quarters == 2)) if seen and quarters % 2 == 0 else -1
        sample = _finish(rng, augment.recolour(rng, pixels), mask, frame, "fundus", side)
        return replace(sample, faults={"sideways": quarters % 2 == 1} if seen else {})

    def _infrared(self, rng: Generator, source: Source, frame: Array) -> Sample:
        iris, (plane, mask) = source.region, vary_eye(rng, source)
        if rng.random() < 0.05:
            plane, mask = lower_lid(source.pixels, source.mask, 1)
        elif rng.random() < 0.04:
            plane, mask = augment.blot_out(rng, plane, np.isin(mask, (1, 2, 3))), np.zeros_like(mask)
        native = iris.diameter * SIZE / mask.shape[1]
        diameter = native * rng.uniform(0.9, 1.3) if rng.random() < 0.5 else augment.log_uniform(rng, 22, 148)
        zoom = diameter / iris.diameter
        centre = np.array([iris.x, iris.y]) + rng.uniform(-1, 1, 2) * (0.45, 0.3) * max(SIZE - diameter, 20) / zoom
        view = augment.reframe(rng, plane, mask, tuple(centre), zoom, (SIZE, SIZE), turn=20)
        # Around a close-up, imitate the brow, hair and spectacle frames of a wider view.
        clutter = views.grey(negative_samples.unrelated_image(rng, SIZE)).astype(np.float32)
        beyond = augment.soften(view.pixels, 5) + rng.uniform(0, 0.7) * (clutter - clutter.mean())
        weight = np.clip(2 * augment.soften(view.covered, 3) - 1, 0, 1)
        plane = np.clip(weight * view.pixels + (1 - weight) * beyond, 0, 255).astype(np.uint8)
        pixels = negative_samples.as_rgb(plane)
        if rng.random() < 0.2:  # a colour sensor without its infrared filter, usually magenta
            tint = rng.uniform((0.85, 0.4, 0.7), (1.2, 0.95, 1.2))
            pixels = cv2.transform(pixels, np.diag(tint if rng.random() < 0.8 else rng.permutation(tint)))
        visible = within_limbus(view.mask)
        return _finish(rng, pixels, 2 * visible.astype(np.uint8), frame, "ir")


def _no_eye(rng: Generator) -> Array:
    choice, diameter = rng.random(), augment.log_uniform(rng, 14, 60)
    centre = SIZE / 2 + rng.uniform(-1, 1, 2) * (0.35, 0.15) * SIZE
    if choice < 0.62:
        return negative_samples.unrelated_image(rng, SIZE)
    if choice < 0.82:
        return negative_samples.round_object(rng, SIZE, centre, diameter)
    drawing = negative_samples.drawn_fundus(rng, SIZE, centre, diameter)
    return drawing * _round_field(rng, np.full(2, SIZE / 2))[..., None] if rng.random() < 0.6 else drawing


def _round_field(rng: Generator, centre: Array) -> Array:
    y, x = np.indices((SIZE, SIZE))
    return np.asarray(np.hypot(x - centre[0], y - centre[1]) < SIZE * rng.uniform(0.36, 0.52))


def _degraded(rng: Generator, pixels: Array, mask: Array) -> tuple[Array, Array]:
    """Sometimes adds an artefact. It is still a fundus, so that a gate can name the artefact."""
    disc, choice = moment_ellipse(mask == 1), rng.random()
    if disc is not None and (mask == 1).mean() < 0.1:
        if choice < 0.07:
            pixels, mask = augment.blot_out(rng, pixels, mask == 1), np.zeros_like(mask)
        elif choice < 0.12:
            pixels, mask = artefacts.shade_over(rng, pixels, disc), np.zeros_like(mask)
        elif choice < 0.15:
            pixels = artefacts.darken_disc(rng, pixels, mask == 1)
        elif choice < 0.25:
            outwards = np.arctan2(disc.y - SIZE / 2, disc.x - SIZE / 2)
            outwards = outwards if rng.random() < 0.4 else np.pi / 2 * np.round(outwards / (np.pi / 2))
            way = np.array([np.cos(outwards), np.sin(outwards)]) * disc.diameter * rng.uniform(-0.2, 0.8)
            pixels, hidden = artefacts.add_surround(rng, pixels, np.add((disc.x, disc.y), way), outwards)
            mask = mask * ~hidden
        elif choice < 0.29:
            pixels = artefacts.add_glare(rng, pixels, disc)[0]
    somewhere = Ellipse(SIZE * rng.uniform(0.25, 0.75), SIZE * rng.uniform(0.25, 0.75), 20, 20)
    if rng.random() < 0.12:
        pixels = artefacts.add_glare(rng, pixels, somewhere)[0]
    if rng.random() < 0.12:
        pixels = artefacts.veil(rng, pixels, rng.uniform(0.2, 0.7)) * (pixels.max(axis=2, keepdims=True) > 8)
    if rng.random() < 0.08:  # through a hand-held lens: a small field with a coloured fringe
        field = _round_field(rng, rng.normal(SIZE / 2, 4, 2))
        fringe = np.clip(2 * augment.soften(~field, rng.uniform(3, 12)), 0, 1) * rng.uniform(0.3, 1)
        pixels = artefacts.blend(pixels, fringe, rng.uniform(20, 220, 3)) * field[..., None]
        mask = np.where(field, mask, 0).astype(np.uint8)
    return pixels, mask


def _random_frame(rng: Generator) -> Array:
    short = SIZE * rng.choice([1, 1, 0.875, 0.75, 0.75, 0.667, 0.5625])
    frame = augment.box((SIZE, SIZE), 0, (SIZE - short) / 2, SIZE, (SIZE + short) / 2)
    return frame.T if rng.random() < 0.08 else frame


def _finish(
    rng: Generator, pixels: Array, mask: Array, frame: Array, subject: str | None, right_eye: int = -1
) -> Sample:
    # Poor images must still be recognised, so that a gate can say what is wrong with them.
    pixels = augment.degrade(rng, augment.relight(rng, pixels, 1.7), blur=2.5)
    if rng.random() < 0.04:
        pixels = cv2.convertScaleAbs(pixels, alpha=rng.uniform(1.5, 5), beta=rng.uniform(0, 60))
    elif rng.random() < 0.04:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(2, 7))
    image = views.standardise(pixels, frame)
    return Sample(image, mask * frame, right_eye, views.LOCATOR_SUBJECTS.index(subject))
