"""Imitations of disease, poor quality and other modalities, made from scikit-image's retina."""

import cv2
import numpy as np

from support.images import retina, rgb

DISC, FOVEA = (110, 318), (350, 345)  # in retina()
DOWN, ACROSS = np.indices((700, 700), np.float32)
FIELD = retina().max(axis=2) > 20


def hazy(strength):
    return np.uint8((retina() + strength * (np.float32([190, 150, 110]) - retina())) * FIELD[..., None])


def with_exudate_over_the_disc():
    rng = np.random.default_rng(0)
    ragged = 1 + 3 * cv2.GaussianBlur(rng.normal(size=(700, 700)), (0, 0), 6)
    weight = cv2.GaussianBlur(np.float32(np.hypot(ACROSS - 125, DOWN - 318) * ragged < 80), (0, 0), 3) * FIELD
    return np.uint8(retina() + weight[..., None] * (np.float32([235, 205, 120]) - retina()))


def angiogram():
    green = retina()[..., 1]
    vessels = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, np.ones((15, 15), np.uint8))
    return rgb(cv2.addWeighted(green, 0.5, vessels, 5, 0) * FIELD)


def autofluorescence():
    disc = cv2.GaussianBlur(np.float32(np.hypot(ACROSS - DISC[0], DOWN - DISC[1]) < 52), (0, 0), 3)
    return rgb(cv2.convertScaleAbs(retina()[..., 1] * (1 - 0.85 * disc), alpha=1.6))


def oct_scan():
    depth = DOWN[:300] - 110 - 0.0001 * (ACROSS[:300] - 350) ** 2
    pit = 35 * np.exp(-(((ACROSS[:300] - 350) / 45) ** 2))
    layers = np.interp(depth, [0, 5, 12, 30, 40, 60, 72, 78, 88, 150], [170, 190, 80, 120, 60, 50, 90, 230, 110, 15])
    speckle = np.random.default_rng(0).gamma(12, 1 / 12, depth.shape)
    return rgb(np.uint8(np.clip(np.where(depth < pit, 12, layers) * speckle, 0, 255)))


def with_a_swollen_disc():
    halo = cv2.GaussianBlur(np.float32(np.hypot(ACROSS - DISC[0], DOWN - DISC[1]) < 75), (0, 0), 20) * FIELD
    vessels = np.minimum(retina() / (cv2.medianBlur(retina(), 25) + 1.0), 1) ** 0.7
    return np.uint8(retina() + halo[..., None] * (np.float32([250, 170, 120]) * vessels - retina()))
