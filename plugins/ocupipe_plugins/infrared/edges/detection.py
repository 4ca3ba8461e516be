"""Runs the forests over an image and sums their overlapping patches into soft edge maps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np

from ocupipe import Array, EdgeMaps, Weights
from ocupipe.stages import Channels
from ocupipe_plugins.infrared.edges.patches import (
    LABEL,
    MARGIN,
    SHRINK,
    feature_table,
    planes_of,
    stack_of,
    triangle_blur,
)
from ocupipe_plugins.infrared.edges.tree import compiled
from ocupipe_plugins.infrared.mask import BOUNDARIES

_GAIN = 1.5  # votes scatter over a few pixels, so even a sure edge gets only part of them
_BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)
_BITS_AS_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)).view(np.uint64)
_feature_table = cache(feature_table)


def detect_edges(
    grey: Array, channels: Sequence[Channels], weights: Weights, *, stride: int, trees_per_location: int, medoid: bool
) -> EdgeMaps:
    stack = stack_of(planes_of(grey, channels), weights["ranges"])
    offsets = _feature_offsets(*stack.shape[1:])
    maps = {}
    for name in BOUNDARIES:
        roots, feature, threshold, following, edges, pairs = (
            weights[f"{name}.{part}"] for part in ("roots", "feature", "threshold", "next", "edges", "pairs")
        )
        voters = min(trees_per_location, len(roots))
        leaves = _find_leaves(stack, stride // SHRINK, voters, roots, offsets, feature, threshold, following)
        if medoid:
            leaves = _medoids(leaves, pairs)
        votes = _sum_patches(leaves, edges, stride)[LABEL // 2 :, LABEL // 2 :]
        share = votes[: grey.shape[0], : grey.shape[1]] / np.float32(leaves.shape[2] * (LABEL / stride) ** 2)
        maps[name] = cv2.convertScaleAbs(triangle_blur(share, 1), alpha=255 * _GAIN)
    return EdgeMaps(**maps)


@lru_cache(16)
def _feature_offsets(columns: int, planes: int) -> Array:
    """Return (features, 3): the offsets of two values in a stack, and 1 if the second is subtracted."""
    table, steps = _feature_table(planes // 2), np.array([columns * planes, planes, 1])
    subtracts = table[:, 5] >= 0
    return np.column_stack([table[:, :3] @ steps, subtracts * (table[:, 3:] @ steps), subtracts]).astype(np.uint32)


@compiled()
def _find_leaves(
    stack: Array,
    step: int,
    voters: int,
    roots: Array,
    offsets: Array,
    feature: Array,
    threshold: Array,
    following: Array,
) -> Array:
    """(rows, columns, voters): the leaves reached at every `step`th place. Neighbouring places use other trees.

    One tree at a time stays in the cache. Its places go down a level together, so that none waits for another's
    memory, and no branch depends on the image.
    """
    flat, padding = stack.ravel(), 2 * MARGIN // SHRINK
    rows, columns = (stack.shape[0] - padding) // step + 1, (stack.shape[1] - padding) // step + 1
    leaves = np.empty(rows * columns * voters, np.int32)
    nodes, corners, slots = np.empty((3, columns + 1), np.uint32)
    for tree in range(len(roots)):
        for row in range(rows):
            active = 0
            for column in range(columns):
                voter = (tree - (row + column) * voters) % len(roots)
                nodes[active], slots[active] = roots[tree], (row * columns + column) * voters + voter
                corners[active] = step * (row * stack.shape[1] + column) * stack.shape[2]
                active += voter < voters
            while active:
                going = np.uint32(0)
                for index in range(np.uint32(active)):
                    node, corner, slot = nodes[index], corners[index], slots[index]
                    ahead, which = following[node], np.uint32(max(feature[node], 0))
                    value = np.int32(flat[corner + offsets[which, 0]])
                    value -= np.int32(flat[corner + offsets[which, 1]]) * np.int32(offsets[which, 2])
                    leaves[slot] = ~ahead
                    nodes[going], corners[going], slots[going] = ahead + (value >= threshold[node]), corner, slot
                    going += np.uint32(ahead >= 0)
                active = int(going)
    return leaves.reshape(rows, columns, voters)


@compiled()
def _medoids(leaves: Array, pairs: Array) -> Array:
    """At each place, the one leaf whose label is least far from the other trees' labels."""
    chosen = np.empty((leaves.shape[0], leaves.shape[1], 1), np.int32)
    for row, column in np.ndindex(leaves.shape[:2]):
        least = 1 << 30
        for leaf in leaves[row, column]:
            distance = 0
            for other in leaves[row, column]:
                for byte in range(pairs.shape[1]):
                    distance += _BITS_SET[pairs[leaf, byte] ^ pairs[other, byte]]
            if distance < least:
                least, chosen[row, column, 0] = distance, leaf
    return chosen


@compiled()
def _sum_patches(leaves: Array, edges: Array, stride: int) -> Array:
    """Votes for each pixel, on a canvas that starts half a label before the image."""
    votes = np.zeros((leaves.shape[0] * stride + LABEL, leaves.shape[1] * stride + LABEL), np.uint16)
    flat, pitch = votes.ravel(), votes.shape[1]
    words, sums = edges.view(np.uint64), np.zeros(edges.shape[1], np.uint64)
    patch = sums.view(np.uint8)  # the votes at one place, added eight pixels at a time
    for row, column in np.ndindex(leaves.shape[:2]):
        has_edge = False
        for voter in range(leaves.shape[2]):
            leaf = np.uint32(leaves[row, column, voter])
            if words[leaf, 0] | words[leaf, 1] | words[leaf, 2] | words[leaf, 3]:  # most patches hold no edge
                has_edge = True
                for byte in range(LABEL * LABEL // 8):
                    sums[byte] += _BITS_AS_BYTES[edges[leaf, byte]]
        if has_edge:
            for y in range(LABEL):
                start = (row * stride + y) * pitch + column * stride
                for x in range(LABEL):
                    flat[np.uint64(start + x)] += patch[y * LABEL + x]
            sums[:] = 0
    return votes
