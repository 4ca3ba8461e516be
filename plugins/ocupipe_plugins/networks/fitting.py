"""The training loop, and the way to and from ONNX. Needs the `train` extra."""

from __future__ import annotations

import logging
import math
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxscript import optimizer
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ocupipe.progress import track
from ocupipe_plugins.networks.architecture import Segmenter
from ocupipe_plugins.networks.tasks import Sample, Task
from ocupipe_plugins.networks.views import SIDE_OUTPUT

BATCH = 10
_CHECKPOINT_EVERY = 100


def fit(task: Task, steps: int, rate: float, seed: int, start: Path | None, checkpoint: Path) -> Segmenter:
    """Train from the ONNX file `start`, or from an ImageNet encoder. An existing `checkpoint` is resumed."""
    torch.manual_seed(seed)
    network = Segmenter(task.classes)
    if start is None:
        network.encoder.load_imagenet()
    else:
        load_weights(network, start)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - min(1, 20 / steps)), use_buffers=True)
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)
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
        optimiser.param_groups[0]["lr"] = rate * warmth * (0.51 + 0.49 * math.cos(math.pi * step / steps))
        rng = np.random.default_rng([seed, step])  # so that a resumed run draws what an unbroken one would
        optimiser.zero_grad()
        samples = [task.draw(rng) for _ in range(BATCH)]
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))
        other = rng.uniform(0, 0.5) if rng.random() < task.blended_share else 0
        scores, whole = network(images.lerp(images.roll(1, 0), other).contiguous(memory_format=torch.channels_last))
        loss = (1 - other) * _loss(scores, whole, task, samples)
        if other:
            loss += other * _loss(scores, whole, task, [samples[-1], *samples[:-1]])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        average.update_parameters(network)
        if (step + 1) % _CHECKPOINT_EVERY == 0:
            partial = checkpoint.with_suffix(".part")
            torch.save({"done": step + 1} | {name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(checkpoint)
    network.load_state_dict(average.module.state_dict())
    return network.eval()


def _loss(scores: Tensor, whole: Tensor, task: Task, samples: list[Sample]) -> Tensor:
    table = np.ones((task.classes, 256), np.float32)
    for value, classes in task.meanings.items():
        table[:, value] = np.isin(np.arange(task.classes), classes)
    allowed = torch.from_numpy(np.stack([table[:, sample.mask] for sample in samples]))
    chances = scores.contiguous().softmax(1)
    loss: Tensor = -((chances * allowed).sum(1) + 1e-6).log().mean()
    choices = allowed.sum(1)
    for region in task.regions:
        # A pixel counts towards a region's overlap only if its label puts it surely in or surely out.
        inside = allowed[:, list(region)].sum(1)
        truth = inside == choices
        found = chances[:, list(region)].sum(1) * (truth | (inside == 0))
        shared, size = (found * truth).sum((1, 2)), truth.sum((1, 2))
        dice = (2 * shared + 1) / (found.sum((1, 2)) + size + 1)
        loss = loss + ((1 - dice) * (size > 0)).mean()
    sides, subjects = torch.tensor([(sample.right_eye, sample.subject) for sample in samples]).T
    side_loss = functional.binary_cross_entropy_with_logits(whole[:, SIDE_OUTPUT], sides.float(), reduction="none")
    subject_loss = functional.cross_entropy(whole[:, :SIDE_OUTPUT], subjects, ignore_index=-1, reduction="none")
    loss += 0.1 * (side_loss * (sides >= 0)).mean() + 0.3 * subject_loss.mean()
    return loss


def export(network: Segmenter, file: Path) -> None:
    """Write ONNX unoptimised, so that it keeps every weight under its name and can be trained further."""
    rows, columns = torch.export.Dim("rows", min=2, max=256), torch.export.Dim("columns", min=2, max=256)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of torchvision, which is not used
    program = torch.onnx.export(
        network.to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
        (torch.zeros(1, 3, 160, 192),),
        input_names=["image"],
        output_names=["pixels", "whole"],
        dynamic_shapes=({2: 16 * rows, 3: 16 * columns},),
        optimize=False,
        verbose=False,
    )
    assert program is not None
    # Folding constants is all that ONNX Runtime needs in order to fuse the rest as it loads.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    # The exporter notes each node's stack trace, with the paths of the machine that trained it.
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        del part.metadata_props[:]
    onnx.save(model, file)


def load_weights(network: Segmenter, file: Path) -> None:
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(file).graph.initializer}
    weights = network.state_dict()
    weights.update({name: torch.tensor(stored[name]) for name in weights if "num_batches" not in name})
    network.load_state_dict(weights)
