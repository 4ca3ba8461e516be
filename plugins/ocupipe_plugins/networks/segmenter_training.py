"""How a Segmenter learns a Task: its loss, its optimiser and its ONNX file. Needs the `train` extra."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ocupipe_plugins.networks.architecture import Segmenter
from ocupipe_plugins.networks.tasks import Sample, Task
from ocupipe_plugins.networks.training import read_weights, restore_weights, train, write_onnx
from ocupipe_plugins.networks.views import FIRST_FAULT_OUTPUT, SIDE_OUTPUT

_SMALL_REGION = 1000  # pixels
_FAULT_RATE_FACTOR = 5
"""Faults are rare, so at the usual rate their outputs would stay near zero for thousands of steps."""


def fit(task: Task, steps: int, rate: float, seed: int, start: Path | None, checkpoint: Path) -> Segmenter:
    """Train from the ONNX file `start`, or from an ImageNet encoder. An existing `checkpoint` is resumed."""
    torch.manual_seed(seed)
    if start is None:
        network = Segmenter(task.classes, len(task.faults))
        network.encoder.load_imagenet()
    else:
        network = load_network(start, len(task.faults))
        if task.keeps_early_layers:
            network.encoder.freeze_early_layers()
    fault_weights = [value for name, value in network.named_parameters() if name.startswith("faults")]
    other_weights = [value for name, value in network.named_parameters() if not name.startswith("faults")]
    groups = [{"params": other_weights, "lr": rate}, {"params": fault_weights, "lr": _FAULT_RATE_FACTOR * rate}]
    optimiser = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)

    def batch_loss(rng: Generator) -> Tensor:
        samples = [task.draw(rng) for _ in range(task.batch)]
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))
        mixup = rng.uniform(0, 0.5) if rng.random() < task.mixup_share else 0
        blended = images.lerp(images.roll(1, 0), mixup)
        scores, image_logits, _ = network(blended.contiguous(memory_format=torch.channels_last))
        probabilities = scores.contiguous().softmax(1)

        def loss_for(labels: Sequence[Sample]) -> Tensor:
            return _pixel_loss(probabilities, task, labels) + _image_loss(image_logits, task, labels)

        if not mixup:
            return loss_for(samples)
        return (1 - mixup) * loss_for(samples) + mixup * loss_for([samples[-1], *samples[:-1]])

    train(network, batch_loss, [optimiser], steps, seed, checkpoint)
    return network


def _pixel_loss(probabilities: Tensor, task: Task, samples: Sequence[Sample]) -> Tensor:
    """Cross-entropy over the classes that each label allows, plus the Dice loss of each of the task's regions."""
    allowed_by_value = np.ones((task.classes, 256), np.float32)
    for value, classes in task.meanings.items():
        allowed_by_value[:, value] = np.isin(np.arange(task.classes), classes)
    allowed = torch.from_numpy(np.stack([allowed_by_value[:, sample.mask] for sample in samples]))
    loss: Tensor = -((probabilities * allowed).sum(1) + 1e-6).log().mean()
    choices = allowed.sum(1)
    for region in task.regions:
        # A pixel counts towards a region's overlap only if its label puts it certainly inside or certainly outside.
        inside = allowed[:, list(region)].sum(1)
        truth = inside == choices
        found = probabilities[:, list(region)].sum(1) * (truth | (inside == 0))
        true_size, found_size = truth.sum((1, 2)), found.sum((1, 2))
        dice_loss = 1 - (2 * (found * truth).sum((1, 2)) + 1) / (found_size + true_size + 1)
        if region not in task.spans:
            loss = loss + (dice_loss * (true_size > 0)).mean()
            continue
        # An empty region has no overlap, so there the area that was found is penalised instead.
        loss = loss + torch.where(true_size > 0, dice_loss, found_size / (found_size + _SMALL_REGION)).mean()
        height_error = found.amax(2).sum(1) - truth.any(2).sum(1)
        loss = loss + (height_error.abs() * (true_size > 0)).mean() / found.shape[1]
    return loss


def _image_loss(logits: Tensor, task: Task, samples: Sequence[Sample]) -> Tensor:
    """The loss of the outputs for the whole image. A label of -1 is unknown, and adds nothing."""
    sides, subjects = torch.tensor([(sample.right_eye, sample.subject) for sample in samples]).T
    side_loss = functional.binary_cross_entropy_with_logits(logits[:, SIDE_OUTPUT], sides.float(), reduction="none")
    subject_loss = functional.cross_entropy(logits[:, :SIDE_OUTPUT], subjects, ignore_index=-1, reduction="none")
    loss: Tensor = 0.1 * (side_loss * (sides >= 0)).mean() + 0.3 * subject_loss.mean()
    if task.faults and logits.shape[1] > FIRST_FAULT_OUTPUT:
        labels = torch.tensor([[float(sample.faults.get(name, -1)) for name in task.faults] for sample in samples])
        losses = functional.binary_cross_entropy_with_logits(logits[:, FIRST_FAULT_OUTPUT:], labels, reduction="none")
        weights = labels + 1  # 0 if unknown, 1 if absent and 2 if present
        loss = loss + 0.25 * (losses * weights).sum(1).mean()
    return loss


def export(network: Segmenter, file: Path) -> None:
    write_onnx(network, file, "image", ["pixels", "whole", "features"])


def load_network(file: Path, faults: int = 0) -> Segmenter:
    """The network in an ONNX file. If that has no outputs for faults, `faults` new ones are added."""
    stored = read_weights(file)
    if "faults.weight" in stored:
        faults = len(stored["faults.weight"])
    network = Segmenter(len(stored["classify.weight"]), faults)
    restore_weights(network, stored)
    return network
