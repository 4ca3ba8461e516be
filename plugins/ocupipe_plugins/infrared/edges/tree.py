"""Grows one structured tree (section 3 of the iris paper). Compiled, and reads features as it needs them.

A label is a flattened 16 × 16 patch of region numbers. Two labels are alike if the same pairs of
pixels share a region in both.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from ocupipe import Array

PAIRS = 256
_FEATURES_PER_NODE = 384
_SAMPLES_PER_SPLIT = 1500
_SAMPLES_FOR_PCA = 200
_LEVELS = 32
_DEEPEST = 64
_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(*, fastmath: bool = False) -> Callable[[_Function], _Function]:
    """Compile with Numba, and cache the result if there is a writable folder for it."""

    def decorate(function: _Function) -> _Function:
        dispatcher: Any = njit(fastmath=fastmath)(function)
        with suppress(RuntimeError):  # a service's account may write neither to the installation nor to a home
            dispatcher.enable_caching()
        return cast("_Function", dispatcher)

    return decorate


@compiled()
def _pair_vectors(labels: Array, members: Array, pairs: Array) -> Array:
    """(members, pairs): 1 where the pair's two pixels lie in the same region."""
    vectors = np.empty((len(members), len(pairs)), np.float32)
    for row, member in enumerate(members):
        for column in range(len(pairs)):
            vectors[row, column] = labels[member, pairs[column, 0]] == labels[member, pairs[column, 1]]
    return vectors


@compiled(fastmath=True)
def _products(vectors: Array, direction: Array) -> Array:
    products = np.empty(len(vectors), np.float32)
    for row in range(len(vectors)):
        total = np.float32(0)
        for column in range(len(direction)):
            total += vectors[row, column] * direction[column]
        products[row] = total
    return products


@compiled(fastmath=True)
def _centre(vectors: Array) -> Array:
    """Subtract the mean in place, and return each vector's squared distance from it."""
    mean = np.zeros(vectors.shape[1], np.float32)
    for row in range(len(vectors)):
        for column in range(len(mean)):
            mean[column] += vectors[row, column]
    mean /= len(vectors)
    distances = np.zeros(len(vectors), np.float32)
    for row in range(len(vectors)):
        total = np.float32(0)
        for column in range(len(mean)):
            vectors[row, column] -= mean[column]
            total += vectors[row, column] * vectors[row, column]
        distances[row] = total
    return distances


@compiled(fastmath=True)
def _two_classes(centred: Array, start: np.intp) -> Array:
    """Which side of the mean each vector lies on along the first principal component (by power iteration)."""
    direction, some = centred[start].copy(), centred[:_SAMPLES_FOR_PCA]
    for _ in range(6):
        products = _products(some, direction)
        direction *= 1e-3  # keeps a trace of the start, in case `some` are all alike
        for row in range(len(some)):
            for column in range(len(direction)):
                direction[column] += products[row] * some[row, column]
        direction /= np.sqrt((direction * direction).sum())
    return _products(centred, direction) > 0


@compiled()
def _read(stack: Array, corners: Array, pitches: Array, depth: int, features: Array) -> Array:
    """(samples, features)."""
    values = np.empty((len(corners), len(features)), np.int16)
    first_row, second_row = features[:, 0].astype(np.int64), features[:, 3].astype(np.int64)
    first, second = features[:, 1] * depth + features[:, 2], features[:, 4] * depth + np.maximum(features[:, 5], 0)
    subtracts = (features[:, 5] >= 0).astype(np.int16)
    for sample in range(len(corners)):
        corner, pitch = corners[sample], pitches[sample]
        for index in range(len(features)):
            # Unsigned places spare the compiled code its test for negative indices.
            value = np.int16(stack[np.uint64(corner + first_row[index] * pitch + first[index])])
            other = np.int16(stack[np.uint64(corner + second_row[index] * pitch + second[index])])
            values[sample, index] = value - subtracts[index] * other
    return values


@compiled()
def _histograms(values: Array, classes: Array) -> tuple[Array, Array, Array]:
    """Counts by feature, level and class. A feature's level is (value - low) >> shift."""
    count, features = values.shape
    low, high = values[0].copy(), values[0].copy()
    for sample in range(count):
        for index in range(features):
            low[index], high[index] = min(low[index], values[sample, index]), max(high[index], values[sample, index])
    shifts = np.zeros(features, np.int16)
    for index in range(features):
        while (high[index] - low[index]) >> shifts[index] >= _LEVELS:
            shifts[index] += 1
    counts = np.zeros((features, _LEVELS, 2), np.int16)
    for sample in range(count):
        side = np.uint8(classes[sample])
        for index in range(features):
            counts[index, np.uint8((values[sample, index] - low[index]) >> shifts[index]), side] += 1
    return counts, low, shifts


@compiled()
def _best_split(values: Array, classes: Array, smallest: int, n_log_n: Array) -> tuple[int, int]:
    """The column of `values` and the threshold with the greatest entropy gain, or (-1, 0) if none gains."""
    count, ones = len(classes), classes.sum()
    best, best_index, best_threshold = n_log_n[count] - n_log_n[ones] - n_log_n[count - ones] - 1e-6, -1, 0
    counts, low, shifts = _histograms(values, classes)
    for index in range(len(counts)):
        left = left_ones = 0
        for level in range(_LEVELS):
            left_ones += counts[index, level, 1]
            left += counts[index, level, 0] + counts[index, level, 1]
            right, right_ones = count - left, ones - left_ones
            if right < smallest:
                break
            if left < smallest:
                continue
            entropy = n_log_n[left] - n_log_n[left_ones] - n_log_n[left - left_ones]
            entropy += n_log_n[right] - n_log_n[right_ones] - n_log_n[right - right_ones]
            if entropy < best:
                best, best_index, best_threshold = entropy, index, low[index] + ((level + 1) << shifts[index])
    return best_index, best_threshold


@compiled()
def grow_tree(
    stack: Array, corners: Array, pitches: Array, depth: int, labels: Array, features: Array, smallest: int, seed: int
) -> tuple[Array, Array, Array, Array]:
    """Sample i's patch starts at `stack[corners[i]]`, with `pitches[i]` bytes to a row and `depth` to a column.

    Returns, for each node: its row in `features`, its threshold, its left child (0 at a leaf; the right child
    follows it and takes values from the threshold up), and the sample whose label is its medoid.
    """
    np.random.seed(seed)
    most = 2 * len(corners) // smallest + 1
    chosen, thresholds = np.zeros(most, np.int32), np.zeros(most, np.int16)
    children, medoids = np.zeros(most, np.int32), np.zeros(most, np.int32)
    counts = np.arange(_SAMPLES_PER_SPLIT + 1)
    n_log_n = counts * np.log(np.maximum(counts, 1))
    # Samples are in random order and stay so, which makes a node's first ones a fair sample of it.
    open_nodes, nodes = [(0, 0, np.arange(len(corners)))], 1
    while open_nodes:
        node, level, members = open_nodes.pop()
        some = members[:_SAMPLES_PER_SPLIT]
        vectors = _pair_vectors(labels, some, np.random.randint(0, labels.shape[1], (PAIRS, 2)).astype(np.uint8))
        distances = _centre(vectors)
        medoids[node] = some[distances.argmin()]  # nearest the mean is least far from all the others
        if len(members) < 2 * smallest or level == _DEEPEST or distances.max() < 1e-3:
            continue
        candidates = np.random.randint(0, len(features), _FEATURES_PER_NODE)
        values = _read(stack, corners[some], pitches[some], depth, features[candidates])
        best, threshold = _best_split(values, _two_classes(vectors, distances.argmax()), smallest, n_log_n)
        if best < 0:
            continue
        feature = candidates[best]
        goes_left = (
            _read(stack, corners[members], pitches[members], depth, features[feature : feature + 1])[:, 0] < threshold
        )
        chosen[node], thresholds[node], children[node] = feature, threshold, nodes
        open_nodes.append((nodes, level + 1, members[goes_left]))
        open_nodes.append((nodes + 1, level + 1, members[~goes_left]))
        nodes += 2
    return chosen[:nodes], thresholds[:nodes], children[:nodes], medoids[:nodes]
