"""Samples labelled patches and grows a forest for each boundary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array, UsageError, Weights
from ocupipe.progress import track
from ocupipe.stages import Channels
from ocupipe_plugins.infrared.edges.patches import LABEL, SHRINK, feature_table, plane_ranges, planes_of, stack_of
from ocupipe_plugins.infrared.edges.tree import PAIRS, grow_tree
from ocupipe_plugins.infrared.mask import BOUNDARIES, IrClass, boundary

_MOST_STACK_BYTES = 3_500_000_000
_PATCHES_PER_DETECTOR = 3  # times those of one tree
_ON_EDGE = 128
# For each detector, the region that each mask value from 0 to 4 belongs to.
_REGIONS = {"pupil": (0, 0, 0, 1, 0), "limbus": (0, 0, 1, 1, 0), "eyelid": (0, 1, 1, 1, 1), "combined": (0, 1, 2, 3, 1)}


@dataclass(frozen=True)
class _Patches:
    corners: Array
    pitches: Array
    labels: Array
    """(patches, 256): the region of each pixel, plus _ON_EDGE where it lies on the boundary."""


def train_forests(
    views: Sequence[Callable[[], tuple[Array, Array]]],
    channels: Sequence[Channels],
    seed: int,
    *,
    trees: int,
    patches_per_tree: int,
    feature_share: float,
    smallest_leaf: int,
) -> Weights:
    rng = np.random.default_rng(seed)
    views = [views[index] for index in rng.permutation(len(views))]
    first = [planes_of(view()[0], channels) for view in views[:24]]
    ranges = plane_ranges(first)
    # Memory is bounded however many images or channels there are: past the bound, a random part is used.
    views = views[: max(1, int(_MOST_STACK_BYTES / np.mean([planes.size for planes in first])))]
    stack, pools = _collect(views, channels, ranges, _PATCHES_PER_DETECTOR * patches_per_tree, rng)
    features = feature_table(len(ranges) // 2)
    pairs = rng.integers(0, LABEL * LABEL, (2, PAIRS))
    parts: dict[str, list[Array]] = defaultdict(list)
    for name, _ in track(list(product(BOUNDARIES, range(trees))), "Growing trees"):
        pool = pools[name]
        bag = rng.integers(0, len(pool.corners), min(patches_per_tree, len(pool.corners)))
        subset = rng.permutation(len(features))[: max(1, round(feature_share * len(features)))]
        regions = pool.labels[bag] % _ON_EDGE
        chosen, thresholds, children, medoids = grow_tree(
            stack, pool.corners[bag], pool.pitches[bag], len(ranges), regions, features[subset],
            smallest_leaf, int(rng.integers(2**31)),
        )  # fmt: skip
        leaves = children == 0
        root, first_leaf = (sum(map(len, parts[f"{name}.{part}"])) for part in ("next", "edges"))
        leaf_regions = regions[medoids[leaves]]
        for part, values in {
            "roots": np.array([root], np.int32),
            "feature": np.where(leaves, 0, subset[chosen]).astype(np.int32),
            "threshold": thresholds,
            # A left child's place, or the complement of a leaf's place among the leaves.
            "next": np.where(leaves, ~(first_leaf + np.cumsum(leaves) - 1), root + children).astype(np.int32),
            "edges": np.packbits(pool.labels[bag[medoids[leaves]]] >= _ON_EDGE, axis=1),
            "pairs": np.packbits(leaf_regions[:, pairs[0]] != leaf_regions[:, pairs[1]], axis=1),
        }.items():
            parts[f"{name}.{part}"].append(values)
    return {"ranges": ranges} | {name: np.concatenate(values) for name, values in parts.items()}


def _collect(
    views: Sequence[Callable[[], tuple[Array, Array]]],
    channels: Sequence[Channels],
    ranges: Array,
    wanted: int,
    rng: Generator,
) -> tuple[Array, dict[str, _Patches]]:
    """Every view's stack end to end, and about `wanted` patches for each detector."""
    stacks = bytearray()
    found: dict[str, list[tuple[Array, Array, Array]]] = defaultdict(list)
    for view in track(views, "Computing channels"):
        grey, mask = view()
        stack = stack_of(planes_of(grey, channels), ranges)
        smooth = cv2.GaussianBlur(grey, (0, 0), 2)
        busy = cv2.blur(np.hypot(*np.gradient(smooth)), (LABEL, LABEL))[::SHRINK, ::SHRINK]
        for name in BOUNDARIES:
            y, x, labels = _sample(mask, name, busy, -(-wanted // len(views)), rng)
            found[name].append(
                (len(stacks) + y * stack.strides[0] + x * stack.strides[1], np.full(len(y), stack.strides[0]), labels)
            )
        stacks += stack.data
    pools = {name: _Patches(*map(np.concatenate, zip(*found.pop(name), strict=True))) for name in BOUNDARIES}
    if unmarked := [name for name, pool in pools.items() if not pool.labels.any()]:
        raise UsageError(f"no mask marks the {unmarked[0]} boundary, so there is nothing to learn it from")
    return np.frombuffer(stacks, np.uint8), pools


def _sample(mask: Array, name: str, busy: Array, count: int, rng: Generator) -> tuple[Array, Array, Array]:
    """Places and labels of patches, half of them on the boundary. The rest favour `busy` places, which mislead."""

    def holds(pixels: Array) -> Array:
        return cv2.dilate(pixels.astype(np.uint8), np.ones((LABEL, LABEL), np.uint8))[::SHRINK, ::SHRINK] > 0

    edge = boundary(mask, name, both_sides=True)
    usable, on_edge = ~holds(mask == IrClass.UNKNOWN), holds(edge)
    if name in ("eyelid", "combined"):  # where skin and sclera are not distinguished, a lid may pass unmarked
        beside_iris = holds(mask == IrClass.IRIS) & ~holds(mask == IrClass.SKIN)
        usable &= ~holds(mask == IrClass.SKIN_OR_SCLERA) | beside_iris
    places = []
    for allowed, weights in (
        (usable & on_edge, np.ones(busy.shape)),
        (usable & ~on_edge, busy + 0.5 * busy.mean() + 1e-9),
    ):
        candidates = np.flatnonzero(allowed)
        keys = rng.exponential(size=len(candidates)) / weights.ravel()[candidates]
        places.append(candidates[np.argsort(keys)[: -(-count // 2)]])
    y, x = np.unravel_index(np.concatenate(places), usable.shape)
    marked = np.array(_REGIONS[name], np.uint8)[np.minimum(mask, 4)] + edge.astype(np.uint8) * _ON_EDGE
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(marked, LABEL // 2, "edge"), (LABEL, LABEL))
    return y, x, patches[SHRINK * y, SHRINK * x].reshape(len(y), LABEL * LABEL) * on_edge[y, x, None]
