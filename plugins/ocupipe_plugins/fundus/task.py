"""Training data for the cup networks: random views of labelled discs, valid or degraded, and negative samples."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from ocupipe import Array, Ellipse, Example, UsageError
from ocupipe.geometry import Window, moment_ellipse
from ocupipe_plugins.fundus import artefacts, reshaping
from ocupipe_plugins.fundus.mask import FundusClass, marked_ratio, whole_disc
from ocupipe_plugins.networks import augment, negative_samples, views
from ocupipe_plugins.networks.augment import UNKNOWN
from ocupipe_plugins.networks.tasks import Sample, Source, Task

SIZE = views.DISC_VIEW_SIZE
_IN_THE_MIDDLE = Ellipse(SIZE / 2, SIZE / 2, views.DISC_DIAMETER, views.DISC_DIAMETER)
_SOURCE_DISC, _SOURCE_SIZE = 112, 256


@dataclass(frozen=True)
class DiscSource(Source):
    ratio: float | None = None
    elsewhere: Array | None = None
    """A view of the retina away from the disc, if the image has room for one."""


class CupTask(Task):
    classes = 3
    meanings: ClassVar = {0: (0,), 1: (1,), 2: (2,), FundusClass.WHOLE_DISC: (1, 2), reshaping.RIM_OR_OUTSIDE: (0, 1)}
    regions = ((1, 2), (2,))
    spans = ((2,),)
    faults = views.DISC_FAULTS
    batch = 16
    keeps_early_layers = True
    mixup_share = 0.4

    def prepare(self, example: Example, subject: str) -> Source:
        pixels, mask = example.load()
        disc = marked_disc(example, mask)
        window = Window.around(disc.x, disc.y, disc.diameter / _SOURCE_DISC, _SOURCE_SIZE, _SOURCE_SIZE)
        window = window.within(mask.shape)
        labels = window.cut_labels(mask)
        ratio = marked_ratio(labels)
        # Large cups are rare in every set, and they are the ones that must not be missed.
        weight = 0.6
        if ratio is not None:
            weight = 1.8 if ratio >= 0.7 else 1.0
        elsewhere = _elsewhere(np.random.default_rng(zlib.crc32(example.image.name.encode())), pixels, disc)
        return DiscSource(
            window.cut(pixels), labels, window.from_image(disc), subject, example.eye, weight, ratio, elsewhere
        )

    def draw(self, rng: Generator) -> Sample:
        source = self.choose(rng)
        assert isinstance(source, DiscSource)
        if rng.random() < 0.07:
            return _no_disc(rng, source)
        quarters = int(rng.choice(4, p=(0.8, 0.03, 0.14, 0.03)))
        view = _view(rng, source, *_with_another_cup(rng, source), quarters)
        faults = dict.fromkeys(self.faults, False) | {"sideways": quarters % 2 == 1}
        view, faults = _degraded(rng, view, faults)
        side = -1 if quarters % 2 else source.right_eye(view.mirrored != (quarters == 2))
        return replace(_as_sample(rng, view, faults), right_eye=side)


def marked_disc(example: Example, mask: Array) -> Ellipse:
    disc = moment_ellipse(whole_disc(mask))
    if disc is None:
        raise UsageError(f"{example.mask} marks no disc")
    return disc


def _elsewhere(rng: Generator, pixels: Array, disc: Ellipse) -> Array | None:
    for x, y in rng.uniform(0.15, 0.85, (5, 2)) * pixels.shape[1::-1]:
        if np.hypot(x - disc.x, y - disc.y) > 1.5 * disc.major:
            return Window.around(x, y, disc.diameter / views.DISC_DIAMETER, SIZE, SIZE).cut(pixels)
    return None


def _with_another_cup(rng: Generator, source: DiscSource) -> tuple[Array, Array]:
    pixels, mask, disc, choice = source.pixels, source.mask, source.region, rng.random()
    # A large cup is never filled: it shows in its vessels' bends too, which must go on counting.
    if source.ratio is not None and source.ratio < 0.7 and choice < 0.06:
        return reshaping.swell_disc(rng, pixels, mask, disc)
    if source.ratio is not None and source.ratio < 0.56 and choice < 0.17:
        pixels, mask = reshaping.fill_cup(rng, pixels, mask, disc, 0 if choice < 0.08 else rng.uniform(0.3, 0.8))
    if source.ratio is not None and source.ratio > 0.45 and choice > 0.84:
        return reshaping.thin_rim(rng, pixels, mask, disc)
    return reshaping.swell_or_shrink(rng, pixels, mask, disc) if rng.random() < 0.55 else (pixels, mask)


def _view(rng: Generator, source: Source, pixels: Array, mask: Array, quarters: int = 0) -> augment.View:
    disc, loose = source.region, rng.random() < 0.25  # the first pass has only the locator's guess to go by
    scale = np.exp(np.clip(rng.normal(0, 0.16 if loose else 0.06), -0.4, 0.3))
    x, y = rng.normal((disc.x, disc.y), disc.diameter * (0.08 if loose else 0.03))
    zoom = views.DISC_DIAMETER / disc.diameter * scale
    view = augment.reframe(rng, pixels, mask, (x, y), zoom, (SIZE, SIZE), turn=24, quarters=quarters)
    if rng.random() < 0.1:  # a crop that the disc nearly fills
        left, top, right, bottom = _bounds(view.mask) + views.DISC_DIAMETER * rng.uniform(0, 0.25, 4) * (-1, -1, 1, 1)
        return replace(view, covered=view.covered & augment.box(view.covered.shape, left, top, right, bottom))
    return view


def _bounds(mask: Array) -> Array:
    rows, columns = np.nonzero(whole_disc(mask))
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def _degraded(rng: Generator, view: augment.View, faults: dict[str, bool]) -> tuple[augment.View, dict[str, bool]]:
    """Sometimes adds an artefact. If it only grazes the disc, that fault is left without a label."""
    inside, choice = whole_disc(view.mask), rng.random()
    disc = moment_ellipse(inside) or _IN_THE_MIDDLE

    def judged(fault: str, touched: Array, harmless: float, harmful: float) -> dict[str, bool]:
        share = touched[inside].mean()
        others = {name: has for name, has in faults.items() if name != fault}
        return others if harmless < share < harmful else others | {fault: bool(share >= harmful)}

    if choice < 0.025:
        mask = np.where(inside, FundusClass.WHOLE_DISC, view.mask).astype(np.uint8)
        return replace(view, pixels=artefacts.darken_disc(rng, view.pixels, inside), mask=mask), faults | {"dark": True}
    if choice < 0.14:
        pixels, glare = artefacts.add_glare(rng, view.pixels, disc)
        return replace(view, pixels=pixels), judged("glare", glare, 0.008, 0.03)
    if choice < 0.22:
        outwards = rng.integers(4) * np.pi / 2 + (0 if rng.random() < 0.6 else rng.normal(0, 0.5))
        way = np.array([np.cos(outwards), np.sin(outwards)])
        cutting, grazing = rng.uniform(-0.15, 0.45), rng.uniform(0.5, 0.75)
        offset = grazing if rng.integers(2) else cutting
        through = (disc.x, disc.y) + way * disc.diameter * offset
        pixels, hidden = artefacts.add_surround(rng, view.pixels, through, outwards)
        covered = view.covered & ~hidden if rng.random() < 0.25 else view.covered
        mask = np.where(hidden & inside, UNKNOWN, view.mask).astype(np.uint8)
        return replace(view, pixels=pixels, mask=mask, covered=covered), judged("cut", hidden, 0.002, 0.03)
    return view, faults


def _no_disc(rng: Generator, source: DiscSource) -> Sample:
    view, choice = _view(rng, source, source.pixels, source.mask), rng.random()
    centre, diameter = rng.normal(SIZE / 2, 5, 2), views.DISC_DIAMETER * rng.uniform(0.8, 1.15)
    inside = whole_disc(view.mask)
    if choice < 0.15:
        pixels = negative_samples.drawn_fundus(rng, SIZE, centre, diameter)
    elif choice < 0.22:
        pixels = negative_samples.round_object(rng, SIZE, centre, diameter)
    elif choice < 0.28:
        pixels = negative_samples.unrelated_image(rng, SIZE)
    elif choice < 0.38:
        pixels = artefacts.shade_over(rng, view.pixels, moment_ellipse(inside) or _IN_THE_MIDDLE)
    elif choice < 0.55 or source.elsewhere is None:
        pixels = augment.blot_out(rng, view.pixels, inside)
    else:
        pixels = artefacts.add_lesion(rng, source.elsewhere, _IN_THE_MIDDLE) if choice < 0.75 else source.elsewhere
    # The whole-image output refuses these, so the pixels' outputs are left to their own work.
    return _as_sample(rng, replace(view, pixels=pixels, mask=np.full_like(view.mask, UNKNOWN)), {"no_disc": True})


def _as_sample(rng: Generator, view: augment.View, faults: dict[str, bool]) -> Sample:
    pixels = augment.posterise(rng, view.pixels) if rng.random() < 0.02 else view.pixels
    pixels = augment.recolour(rng, pixels)
    if rng.random() < 0.1:
        pixels = artefacts.veil(rng, pixels, rng.uniform(0.2, 0.65))
    pixels = augment.degrade(rng, augment.relight(rng, pixels), blur=2)
    mask = np.where(view.covered, view.mask, UNKNOWN).astype(np.uint8)
    return Sample(views.standardise(pixels, view.covered), mask, faults=faults)
