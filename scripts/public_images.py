"""Reads the train splits of the public sets for the training scripts."""

import csv
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocupipe import Ellipse, Photo
from ocupipe.imaging.decoding import read_pixels
from ocupipe.progress import track
from ocupipe_plugins.networks import LocatorNetwork

FUNDUS_SETS = ("origa", "drishti", "refuge-canon", "refuge-zeiss", "palm", "odir", "mexico", "idrid-fovea", "swollen")
HOLD_OUT = 0.15


@dataclass(frozen=True)
class PublicImage:
    pixels: np.ndarray
    labels: dict[str, str]
    """Its row of labels.csv."""
    disc: Ellipse | None
    """As the shipped locator finds it."""
    held_out: bool


def train_images(folder: Path, every: int = 1) -> Iterator[PublicImage]:
    with (folder / "labels.csv").open(newline="", encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table) if row["split"] == "train"]
    for row in track(rows[::every], f"Reading {folder.name}"):
        pixels = read_pixels(folder / row["image"])
        sighting = LocatorNetwork().locate(Photo(pixels))
        person = row.get("subject") or row["image"]
        held_out = zlib.crc32(person.encode()) % 1000 < 1000 * HOLD_OUT
        yield PublicImage(pixels, row, sighting.region if sighting.subject == "fundus" else None, held_out)


def is_wide_field(image: PublicImage) -> bool | None:
    """For the Mexican set, whose last patients were imaged with a wide-field camera. None where both kinds occur."""
    person = int(image.labels["subject"])
    return None if 1976 <= person < 1989 else person >= 1989


def match_colours(pixels: np.ndarray, model: np.ndarray, contrast: float = 0.5) -> np.ndarray:
    """`pixels` with the mean colour of `model`, and the share `contrast` of the way to its contrast."""
    own, wanted = (image[::4, ::4].reshape(-1, 3).astype(np.float32) for image in (pixels, model))
    own, wanted = (values[values.max(axis=1) >= 0.3 * values.max()] for values in (own, wanted))  # not the surround
    gain = ((wanted.std(axis=0) + 2) / (own.std(axis=0) + 2)) ** contrast
    matched = np.clip((pixels - own.mean(axis=0)) * gain + wanted.mean(axis=0), 0, 255)
    return np.where(pixels.max(axis=2, keepdims=True) > 15, matched, pixels).astype(np.uint8)
