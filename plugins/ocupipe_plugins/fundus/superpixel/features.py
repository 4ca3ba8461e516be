"""Section 2.1 of Cheng et al., "Superpixel classification based optic cup segmentation".

`labels` is a (rows, columns) image of superpixel numbers that run from 0 without a gap.
"""

from __future__ import annotations

import cv2
import numpy as np
from scipy.sparse import csc_array

from ocupipe import Array, Ellipse

_PYRAMID_LEVELS = 9
_CENTRE_AND_SURROUND = ((2, 5), (2, 6), (3, 6), (3, 7), (4, 7), (4, 8))


def intensity_maps(rgb: Array) -> Array:
    """(rows, columns, 6): each channel after histogram equalisation, then each less its mean. Units of 255."""
    equalised = cv2.merge([cv2.equalizeHist(channel) for channel in cv2.split(rgb)])
    return np.asarray(np.dstack([equalised, rgb - np.array(cv2.mean(rgb)[:3], np.float32)]) / np.float32(255))


def center_surround_maps(rgb: Array) -> Array:
    """(rows, columns, 18): differences between fine and coarse levels of each channel's Gaussian pyramid."""
    pyramid: list[Array] = [rgb.astype(np.float32) / 255]
    while len(pyramid) < _PYRAMID_LEVELS:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    maps = []
    for centre, surround in _CENTRE_AND_SURROUND:
        difference = pyramid[centre] - cv2.resize(pyramid[surround], pyramid[centre].shape[1::-1])
        maps.append(cv2.resize(difference, rgb.shape[1::-1]))
    return cv2.merge(maps)


def region_means(maps: Array, labels: Array) -> Array:
    """(superpixels, maps): each map's mean within each superpixel."""
    flat = labels.ravel()
    membership = csc_array((np.ones(flat.size, np.float32), flat, np.arange(flat.size + 1)))
    return np.asarray(membership @ maps.reshape(flat.size, -1) / np.bincount(flat)[:, None])


def region_means_and_variances(maps: Array, labels: Array) -> Array:
    means = region_means(maps, labels)
    return np.hstack([means, np.maximum(region_means(maps**2, labels) - means**2, 0)])


def region_centres(labels: Array) -> Array:
    """(superpixels, 2): x and y."""
    sums = [np.bincount(labels.ravel(), place.ravel()) for place in np.indices(labels.shape, float)[::-1]]
    return np.asarray(np.column_stack(sums) / np.bincount(labels.ravel())[:, None])


def distances_from_centre(labels: Array, disc: Ellipse) -> Array:
    """(superpixels, 1): the paper's D, with x over the disc's width and y over its height."""
    offsets = (region_centres(labels) - (disc.x, disc.y)) / (disc.width, disc.height)
    return np.asarray(np.hypot(*offsets.T)[:, None])


def neighbours(labels: Array) -> Array:
    """(superpixels, 4): the first other superpixel left, right, up and down from each one's centre.

    At the crop's edge there is none, and a superpixel stands in for its own neighbour.
    """
    found = []
    for own, (x, y) in enumerate(region_centres(labels).round().astype(int)):
        for path in (labels[y, x::-1], labels[y, x:], labels[y::-1, x], labels[y:, x]):
            found.append(path[(path != own).argmax()])
    return np.reshape(found, (-1, 4))
