"""The training loop, and the way to and from ONNX. Needs the `train` extra."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ocupipe.progress import track
from ocupipe_plugins.networks.architecture import Segmenter
from ocupipe_plugins.networks.onnx_files import read_weights, write_onnx
from ocupipe_plugins.networks.tasks import Sample, Task
from ocupipe_plugins.networks.views import FIRST_FAULT_OUTPUT, SIDE_OUTPUT

_SMALL_REGION = 1000  # pixels
_FAULT_PACE = 5
"""Faults are rare, so their outputs would otherwise stay timid for thousands of steps."""
_CHECKPOINT_EVERY = 100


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
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - min(1, 20 / steps)), use_buffers=True)
    groups = [
        {
            "params": [value for name, value in network.named_parameters() if name.startswith("faults") == fast],
            "pace": pace,
        }
        for fast, pace in ((False, 1), (True, _FAULT_PACE))
    ]
    optimiser = torch.optim.AdamW(groups, rate, weight_decay=0.05, fused=True)
    parts: dict[str, torch.nn.Module | torch.optim.Optimizer] = {
        "network": network,
        "average": average,
        "optimiser": optimiser,
    }
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        done = saved["done"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    for step in track(range(done, steps), "Training the network"):
        warmth = min(1, (step + 1) / (0.04 * steps))
        for group in optimiser.param_groups:
            group["lr"] = group["pace"] * rate * warmth * (0.51 + 0.49 * math.cos(math.pi * step / steps))
        rng = np.random.default_rng([seed, step])  # so that a resumed run draws what an unbroken one would
        optimiser.zero_grad()
        samples = [task.draw(rng) for _ in range(task.batch)]
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))
        other = rng.uniform(0, 0.5) if rng.random() < task.blended_share else 0
        scores, whole, _ = network(images.lerp(images.roll(1, 0), other).contiguous(memory_format=torch.channels_last))
        chances = scores.contiguous().softmax(1)
        loss = (1 - other) * _loss(chances, whole, task, samples)
        if other:
            loss += other * _loss(chances, whole, task, [samples[-1], *samples[:-1]])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        average.update_parameters(network)
        if (step + 1) % _CHECKPOINT_EVERY == 0:
            save_checkpoint({"done": step + 1} | {name: part.state_dict() for name, part in parts.items()}, checkpoint)
    network.load_state_dict(average.module.state_dict())
    return network.eval()


def save_checkpoint(state: dict[str, object], checkpoint: Path) -> None:
    partial = checkpoint.with_suffix(".part")
    torch.save(state, partial)
    partial.replace(checkpoint)


def _loss(chances: Tensor, whole: Tensor, task: Task, samples: list[Sample]) -> Tensor:
    table = np.ones((task.classes, 256), np.float32)
    for value, classes in task.meanings.items():
        table[:, value] = np.isin(np.arange(task.classes), classes)
    allowed = torch.from_numpy(np.stack([table[:, sample.mask] for sample in samples]))
    loss: Tensor = -((chances * allowed).sum(1) + 1e-6).log().mean()
    choices = allowed.sum(1)
    for region in task.regions:
        # A pixel counts towards a region's overlap only if its label puts it surely in or surely out.
        inside = allowed[:, list(region)].sum(1)
        truth = inside == choices
        found = chances[:, list(region)].sum(1) * (truth | (inside == 0))
        shared, size = (found * truth).sum((1, 2)), truth.sum((1, 2))
        dice = (2 * shared + 1) / (found.sum((1, 2)) + size + 1)
        # An empty region has no overlap, so there what is found all the same counts against it.
        stray = found.sum((1, 2)) / (found.sum((1, 2)) + _SMALL_REGION)
        loss = loss + torch.where(size > 0, 1 - dice, stray * (region in task.spans)).mean()
        if region in task.spans:
            rows = found.amax(2).sum(1) - truth.any(2).sum(1)
            loss = loss + (rows.abs() * (size > 0)).mean() / found.shape[1]
    sides, subjects = torch.tensor([(sample.right_eye, sample.subject) for sample in samples]).T
    side_loss = functional.binary_cross_entropy_with_logits(whole[:, SIDE_OUTPUT], sides.float(), reduction="none")
    subject_loss = functional.cross_entropy(whole[:, :SIDE_OUTPUT], subjects, ignore_index=-1, reduction="none")
    loss += 0.1 * (side_loss * (sides >= 0)).mean() + 0.3 * subject_loss.mean()
    if task.faults and whole.shape[1] > FIRST_FAULT_OUTPUT:
        has = torch.tensor([[float(sample.faults.get(name, -1)) for name in task.faults] for sample in samples])
        fault_loss = functional.binary_cross_entropy_with_logits(whole[:, FIRST_FAULT_OUTPUT:], has, reduction="none")
        loss += 0.25 * (fault_loss * (has + 1) * (has >= 0)).sum(1).mean()
    return loss


def export(network: Segmenter, file: Path) -> None:
    write_onnx(network, file, "image", ["pixels", "whole", "features"])


def load_network(file: Path, faults: int = 0) -> Segmenter:
    """The network in an ONNX file. If that has no outputs for faults, `faults` new ones are added."""
    stored = read_weights(file)
    network = Segmenter(len(stored["classify.weight"]), len(stored.get("faults.weight", range(faults))))
    weights = network.state_dict()
    weights.update({name: stored[name] for name in weights if name in stored})
    network.load_state_dict(weights)
    return network
