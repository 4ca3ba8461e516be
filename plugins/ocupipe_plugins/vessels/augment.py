"""Augmentations that make a patch of local contrast look like another eye's, or another camera's."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array
from ocupipe_plugins.networks.augment import log_uniform, smooth_noise, soften
from ocupipe_plugins.vessels.contrast import LARGEST_CONTRAST, less_surroundings


def another_eye(rng: Generator, contrast: Array, vessels: Array, veins: Array) -> Array:
    """Sometimes add what is no vessel: shine, a mottled background, lesions or a bright disc.

    `vessels` and `veins` give the share of each pixel, from 0 to 1, that the label marks.
    """
    lit = contrast[..., 1] != 0
    if rng.random() < 0.25:
        contrast = contrast * (1 - _central_reflex(rng, vessels, veins))[..., None]
    if rng.random() < 0.25:
        mottle = smooth_noise(rng, lit.shape, int(log_uniform(rng, 5, 40))) * lit
        contrast = contrast + mottle[..., None] * (rng.uniform(0.1, 0.6) * rng.uniform((0.5, 0.7, 0), 1.3)).astype("f4")
    for share, draw in ((0.15, _lesions), (0.15, _shine), (0.2, _disc)):
        if rng.random() < share:
            # In a real image's local contrast, a bright area has a dark halo, which can look like a vessel.
            added = less_surroundings(draw(rng, vessels)) * lit
            colour = np.array([rng.uniform(0.3, 1), 1, rng.uniform(0.3, 1.3)], np.float32)
            contrast = np.clip(contrast + added[..., None] * colour, -LARGEST_CONTRAST, LARGEST_CONTRAST)
    return contrast


def _central_reflex(rng: Generator, vessels: Array, veins: Array) -> Array:
    """The share of the contrast that a bright line along each wide vessel removes. It is stronger on arteries."""
    depth = soften(cv2.distanceTransform((vessels > 0.5).view("u1"), cv2.DIST_L2, 3), 0.8)
    deepest = cv2.dilate(depth, np.ones((9, 9), "u1"))
    ridge = (depth / (deepest + 0.1)) ** np.float32(rng.uniform(2, 6)) * np.clip(deepest - 2, 0, 1)
    return np.asarray(np.float32(rng.uniform(0.4, 1.3)) * ridge * (vessels - np.float32(rng.uniform(0.2, 0.8)) * veins))


def _lesions(rng: Generator, vessels: Array) -> Array:
    """Dark haemorrhages or bright exudates."""
    spots = np.zeros(vessels.shape, np.uint8)
    for centre in rng.uniform(0, len(spots), (rng.integers(1, 12), 2)):
        axes = log_uniform(rng, 3, 24) * rng.uniform(0.6, 1.4, 2)
        cv2.ellipse(spots, (tuple(centre), tuple(axes), rng.uniform(0, 180)), 1, cv2.FILLED)
    return soften(spots, rng.uniform(0.7, 3)) * np.float32(rng.choice([-1, 1]) * rng.uniform(1, 4))


def _shine(rng: Generator, vessels: Array) -> Array:
    """The patchy reflections of a young retina, which lie beside its large vessels."""
    nearness = soften(vessels, rng.uniform(5, 10)) * (1 - np.minimum(3 * soften(vessels, rng.uniform(1, 3)), 1))
    patchiness = np.maximum(smooth_noise(rng, vessels.shape, int(log_uniform(rng, 5, 30))) + 0.3, 0)
    return np.asarray(nearness * patchiness * np.float32(rng.uniform(5, 20)))


def _disc(rng: Generator, vessels: Array) -> Array:
    """The edge of a bright disc in a dark fundus, sometimes with a crescent of pigment."""
    middle, radius, direction = len(vessels) / 2, rng.uniform(55, 120), rng.uniform(0, 2 * np.pi)
    centre = middle + rng.uniform(0.3, 1.2) * radius * np.array([np.cos(direction), np.sin(direction)])
    axes, angle = tuple(2 * radius * rng.uniform(0.9, 1.1, 2)), rng.uniform(0, 180)
    shade = np.zeros(vessels.shape, np.float32)
    if rng.random() < 0.5:
        cv2.ellipse(shade, (tuple(centre + rng.normal(0, 7, 2)), axes, angle), -rng.uniform(0.5, 3), cv2.FILLED)
    cv2.ellipse(shade, (tuple(centre), axes, angle), rng.uniform(2, 10), cv2.FILLED)
    return soften(shade, rng.uniform(1.5, 5))


def another_camera(rng: Generator, contrast: Array) -> Array:
    """Change a patch's colours, sharpness and noise, and sometimes fade a part of it."""
    size = len(contrast)
    gains = np.exp(rng.normal(-0.05, 0.25) + rng.normal(0, (0.22, 0.05, 0.35)))
    contrast = cv2.transform(contrast, gains[:, None] * (np.eye(3) + rng.normal(0, 0.03, (3, 3))))
    if rng.random() < 0.2:  # a dark eye returns too little blue to tell anything
        grain = smooth_noise(rng, contrast.shape, int(log_uniform(rng, 10, size))) * rng.uniform(0, 1.5)
        contrast[..., 2] = contrast[..., 2] * rng.uniform(0, 0.7) + grain * (contrast[..., 1] != 0)
    if rng.random() < 0.35:  # haze, flare and shadow fade the vessels in part of the field, most of all at its edge
        fading = np.minimum(rng.uniform(0.3, 0.9) * (smooth_noise(rng, contrast.shape, 3) - 0.5), 0.2)
        contrast *= np.exp(np.maximum(fading, -1.4))[..., None]
    choice = rng.random()
    if choice > 0.8:  # a camera with fewer pixels
        side = int(size * rng.uniform(0.45, 0.8))
        contrast = cv2.resize(cv2.resize(contrast, (side, side), interpolation=cv2.INTER_AREA), (size, size))
    elif choice < 0.2:
        contrast = cv2.GaussianBlur(contrast, (0, 0), rng.uniform(0.6, 1.8))
    elif choice < 0.3:
        amount = rng.uniform(0.3, 1)
        contrast = cv2.addWeighted(contrast, 1 + amount, cv2.GaussianBlur(contrast, (0, 0), 2), -amount, 0)
    if rng.random() < 0.25:
        cells = int(rng.integers(size // 3, size))
        noise = cv2.resize(rng.standard_normal((cells, cells, 3), np.float32), (size, size))
        contrast += noise * np.float32(rng.uniform(0, 0.4)) * (contrast != 0)
    return contrast
