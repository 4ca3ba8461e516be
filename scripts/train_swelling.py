"""Train the network that scores swollen discs. Needs the `train` extra.

    python scripts/train_swelling.py DATA MODEL

All its swollen discs come from one set, whose colour, scale and framing differ from those of the other sets.
The augmentations remove these shortcuts.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from public_images import FUNDUS_SETS, HOLD_OUT, match_colours, train_images
from torch.nn import functional

from ocupipe import Ellipse, model_folder
from ocupipe.geometry import Window
from ocupipe_plugins.fundus import artefacts
from ocupipe_plugins.fundus.swelling import DISC_DIAMETER, VIEW_SIZE
from ocupipe_plugins.networks import SHIPPED, augment, training, views
from ocupipe_plugins.networks.architecture import ImageClassifier
from ocupipe_plugins.networks.runtime import NETWORK_FILE

MAY_BE_SWOLLEN = re.compile("edema|central retinal vein")
"""ODIR's findings that do not rule out a swollen disc."""
SOURCE_DISC, SOURCE_SIZE = 80, 224
BATCH, SWOLLEN_IN_BATCH, RATE = 24, 8, 0.001
FALSE_FLAG_SHARE = 0.015
IN_THE_MIDDLE = Ellipse(VIEW_SIZE / 2, VIEW_SIZE / 2, DISC_DIAMETER, DISC_DIAMETER)


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray
    disc: Ellipse
    swollen: bool
    source: str
    held_out: bool


def read_crops(data: Path) -> list[Crop]:
    crops = []
    for name in FUNDUS_SETS:
        for image in train_images(data / "fundus" / name):
            label, disc = image.labels.get("swollen", "0"), image.disc
            is_doubtful = label == "" or (name == "odir" and MAY_BE_SWOLLEN.search(image.labels["findings"]))
            if disc is None or is_doubtful:
                continue
            window = Window.around(disc.x, disc.y, disc.diameter / SOURCE_DISC, SOURCE_SIZE, SOURCE_SIZE)
            window = window.within(image.pixels.shape)
            crops.append(Crop(window.cut(image.pixels), window.from_image(disc), label == "1", name, image.held_out))
    return crops


def random_view(rng: Generator, crop: Crop) -> augment.View:
    disc = crop.disc
    # The locator's estimate of a swollen disc's size is uncertain, so the scale varies widely.
    zoom = DISC_DIAMETER / disc.diameter * np.exp(rng.normal(0.04 if crop.swollen else 0, 0.17))
    centre = tuple(rng.normal((disc.x, disc.y), 0.08 * disc.diameter))
    no_mask, quarters = np.zeros(crop.pixels.shape[:2], np.uint8), int(rng.choice(4, p=(0.45, 0.05, 0.45, 0.05)))
    return augment.reframe(rng, crop.pixels, no_mask, centre, zoom, (VIEW_SIZE, VIEW_SIZE), 24, quarters)


def draw(rng: Generator, crop: Crop, other: Crop) -> np.ndarray:
    """A random view of `crop`, often in the colours or the surroundings of `other`, which is not swollen."""
    view, background = random_view(rng, crop), random_view(rng, other)
    pixels, covered = view.pixels, view.covered
    if rng.random() < 0.6:
        pixels = match_colours(pixels, background.pixels, rng.uniform(0, 0.8))
        if rng.random() < 0.5:
            distance = np.hypot(*(np.indices(covered.shape) - VIEW_SIZE / 2))
            inside = (distance < DISC_DIAMETER * rng.uniform(0.7, 0.95)) & covered
            pixels = artefacts.blend(background.pixels, augment.soften(inside, 5), pixels)
            covered = background.covered
    if rng.random() < (0.1 if crop.source == "swollen" else 0.3):  # that set's images are tight crops already
        left, top, right, bottom = np.maximum(rng.uniform(-25, 26, 4), 0)
        covered = covered & augment.box(covered.shape, left, top, VIEW_SIZE - right, VIEW_SIZE - bottom)
    choice = rng.random()
    if choice < 0.08:
        pixels = artefacts.veil(rng, pixels, rng.uniform(0.2, 0.6))
    elif choice < 0.12:
        pixels = artefacts.add_glare(rng, pixels, IN_THE_MIDDLE)[0]
    elif choice < 0.2:
        outwards = rng.uniform(0, 2 * np.pi)
        edge = VIEW_SIZE / 2 + DISC_DIAMETER * rng.uniform(0.55, 0.9) * np.array([np.cos(outwards), np.sin(outwards)])
        pixels = artefacts.add_surround(rng, pixels, edge, outwards)[0]
    elif choice < 0.4 and crop.swollen:  # most of the swollen discs are softly focused, and others will not be
        amount = rng.uniform(0.5, 1.8)
        pixels = cv2.addWeighted(pixels, 1 + amount, cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 3)), -amount, 0)
    pixels = augment.relight(rng, augment.recolour(rng, pixels))
    return views.standardise(augment.degrade(rng, pixels, blur=1.3 if crop.swollen else 2.5), covered)


def logits_of(network: ImageClassifier, crops: list[Crop]) -> np.ndarray:
    def plain_view(crop: Crop) -> np.ndarray:
        window = Window.around(crop.disc.x, crop.disc.y, crop.disc.diameter / DISC_DIAMETER, VIEW_SIZE, VIEW_SIZE)
        return views.standardise(window.cut(crop.pixels), window.covered(crop.pixels.shape))

    logits = []
    with torch.no_grad():
        for start in range(0, len(crops), BATCH):
            images = torch.from_numpy(np.stack([plain_view(crop) for crop in crops[start : start + BATCH]]))
            logits.append(network(images.contiguous(memory_format=torch.channels_last)).numpy())
    return np.concatenate(logits)


def fit(
    network: ImageClassifier, crops: list[Crop], weights: np.ndarray, steps: int, seed: int, checkpoint: Path
) -> None:
    """`weights` say how often each crop is drawn, among those of its class."""
    is_swollen = np.array([crop.swollen for crop in crops])
    swollen, others = (weights * members / weights[members].sum() for members in (is_swollen, ~is_swollen))

    def batch_loss(rng: Generator) -> torch.Tensor:
        chosen = [*rng.choice(len(crops), SWOLLEN_IN_BATCH, p=swollen)]
        chosen += [*rng.choice(len(crops), BATCH - SWOLLEN_IN_BATCH, p=others)]
        pairs = zip(chosen, rng.choice(len(crops), BATCH, p=others), strict=True)
        images = torch.from_numpy(np.stack([draw(rng, crops[one], crops[other]) for one, other in pairs]))
        labels = torch.from_numpy(np.where(is_swollen[chosen], 0.98, 0.005).astype(np.float32))
        logits = network(images.contiguous(memory_format=torch.channels_last))
        return functional.binary_cross_entropy_with_logits(logits, labels)

    network.train().encoder.freeze_early_layers()
    optimiser = torch.optim.AdamW(network.parameters(), RATE, weight_decay=0.05, fused=True)
    training.train(network, batch_loss, [optimiser], steps, seed, checkpoint)


def train(crops: list[Crop], model: Path, steps: int, seed: int) -> ImageClassifier:
    torch.manual_seed(seed)
    network = ImageClassifier()
    training.restore_weights(network, training.read_weights(SHIPPED / "fundus" / NETWORK_FILE))
    train_crops = [crop for crop in crops if not crop.held_out]
    names, which, sizes = np.unique([crop.source for crop in train_crops], return_inverse=True, return_counts=True)
    weights = sizes[which] ** -0.4
    fit(network, train_crops, weights, steps // 3, seed, model.with_suffix(".first"))
    # The second round draws the discs that the first got wrong, or nearly wrong, more often.
    signs = np.where([crop.swollen for crop in train_crops], -0.5, 1)
    weights = weights * (1 + 12 * torch.sigmoid(torch.tensor(signs * logits_of(network, train_crops))).numpy())
    fit(network, train_crops, weights, steps - steps // 3, seed + 1, model.with_suffix(".second"))

    normal = [crop for crop in crops if crop.held_out and not crop.swollen and crop.source != "swollen"]
    threshold = float(np.quantile(logits_of(network, normal), 1 - FALSE_FLAG_SHARE))
    network.score.bias.data -= threshold
    model.mkdir(parents=True, exist_ok=True)
    training.write_onnx(network, model / NETWORK_FILE, "image", ["swollen"])
    facts = {"sets": list(zip(names.tolist(), sizes.tolist(), strict=True)), "hold_out": HOLD_OUT, "seed": seed}
    facts |= {"steps": steps, "started_from": model_folder.digest(SHIPPED / "fundus")}
    model_folder.write_manifest(model, "disc-swelling", {}, facts)
    return network


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the public sets")
    parser.add_argument("model", type=Path, help="the folder to write; checkpoints are kept beside it")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    train(read_crops(options.data), options.model, options.steps, options.seed)
