"""How the vessel network learns: its loss, its optimisers and its ONNX file. Needs the `train` extra."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ocupipe_plugins.networks.training import Muon, read_weights, restore_weights, train, write_onnx
from ocupipe_plugins.vessels.architecture import VesselNet
from ocupipe_plugins.vessels.patches import Patches

_BATCH = 6
_FILTER_RATE, _OTHER_RATE, _FINE_TUNING_FACTOR = 0.02, 0.006, 0.25
# The loss on centrelines raises the log odds of a vessel everywhere. This value was chosen on the train splits.
_EXCESS_ODDS = 0.3


def fit(patches: Patches, steps: int, seed: int, start: Path | None, checkpoint: Path) -> VesselNet:
    """Train from the ONNX file `start`, or from random weights. An existing `checkpoint` is resumed."""
    torch.manual_seed(seed)
    network, factor = VesselNet(), 1.0
    if start:
        restore_weights(network, read_weights(start))
        factor = _FINE_TUNING_FACTOR
    filters, others = [], []
    for name, weights in network.named_parameters():
        if weights.ndim == 4 and not name.startswith("classify"):
            filters.append(weights)
        else:
            others.append(weights)
    optimisers = [Muon(filters, factor * _FILTER_RATE), torch.optim.Adam(others, factor * _OTHER_RATE, fused=True)]

    def batch_loss(rng: Generator) -> Tensor:
        drawn = zip(*(patches.draw(rng) for _ in range(_BATCH)), strict=True)
        images, labels = (torch.from_numpy(np.stack(part)).permute(0, 3, 1, 2) for part in drawn)
        return _loss(network(images), labels.contiguous() / 255)

    train(network, batch_loss, optimisers, steps, seed, checkpoint)
    network.lower_vessel_odds(_EXCESS_ODDS)
    return network


def _loss(scores: tuple[Tensor, Tensor], labels: Tensor) -> Tensor:
    (vessel, artery), truth = scores, labels[:, 0]
    found = vessel.sigmoid()
    dice = (2 * (found * truth).sum() + 1) / (found.sum() + truth.sum() + 1)
    # Only the pixels that a label names teach artery from vein.
    arteries, veins = functional.avg_pool2d(labels[:, 1:3], 2).unbind(1)
    naming = (arteries * functional.softplus(-artery) + veins * functional.softplus(artery)).sum()
    naming = naming / (arteries.sum() + veins.sum() + 500)
    # A fine vessel has few pixels, so its length must count as well as its area.
    centrelines = labels[:, 3]
    missed_length = (centrelines * functional.softplus(-vessel)).sum() / (centrelines.sum() + 100)
    area = 2 * functional.binary_cross_entropy_with_logits(vessel, truth) + 0.7 * (1 - dice)
    loss: Tensor = area + 0.4 * naming + 0.1 * missed_length
    return loss


def export(network: VesselNet, file: Path) -> None:
    write_onnx(network, file, "contrast", ["vessel", "artery"])
