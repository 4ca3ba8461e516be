"""The training loop of every network, and the conversion to and from ONNX. Needs the `train` extra."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from onnxscript import optimizer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ocupipe.progress import track

_CHECKPOINT_EVERY = 100
_WARM_UP_SHARE = 0.04
_LARGEST_GRADIENT = 2.0
_STRIDE = 16


def train(
    network: nn.Module,
    batch_loss: Callable[[Generator], Tensor],
    optimisers: Sequence[Optimizer],
    steps: int,
    seed: int,
    checkpoint: Path,
) -> None:
    """Train a network in place, and leave it in evaluation mode with the moving average of its weights.

    `batch_loss` draws one batch and returns the network's loss on it. Each optimiser's learning rate warms up and
    then follows a cosine. If `checkpoint` exists, training resumes from it.
    """

    def rate_factor(step: int) -> float:
        warm_up = min(1, (step + 1) / (_WARM_UP_SHARE * steps))
        return warm_up * (0.51 + 0.49 * math.cos(math.pi * step / steps))

    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - min(1, 20 / steps)), use_buffers=True)
    schedules = [LambdaLR(each, rate_factor) for each in optimisers]
    stateful: list[nn.Module | Optimizer | LambdaLR] = [network, average, *optimisers, *schedules]
    steps_done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        steps_done = saved["steps_done"]
        for part, state in zip(stateful, saved["states"], strict=True):
            part.load_state_dict(state)
    for step in track(range(steps_done, steps), "Training the network"):
        network.zero_grad()
        # A generator for each step lets a resumed run draw the same batches as an uninterrupted one.
        batch_loss(np.random.default_rng([seed, step])).backward()
        nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT)
        for each, schedule in zip(optimisers, schedules, strict=True):
            each.step()
            schedule.step()
        average.update_parameters(network)
        if (step + 1) % _CHECKPOINT_EVERY == 0:
            partial = checkpoint.with_suffix(".part")
            torch.save({"steps_done": step + 1, "states": [part.state_dict() for part in stateful]}, partial)
            partial.replace(checkpoint)
    network.load_state_dict(average.module.state_dict())
    network.eval()


class Muon(Optimizer):
    """Muon (Jordan et al., 2024) for convolution filters, which PyTorch's own does not accept.

    It takes a step of equal length in every direction, which suits a short training.
    """

    def __init__(self, filters: Iterable[Tensor], rate: float) -> None:
        super().__init__(filters, {"lr": rate, "momentum": 0.9, "weight_decay": 0.03})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                momentum.lerp_(weights.grad, 1 - group["momentum"])
                update = weights.grad.lerp(momentum, group["momentum"]).flatten(1)
                update = update / (update.norm() + 1e-12)
                for _ in range(4):  # Newton-Schulz iterations, which make the update orthogonal
                    gram = update @ update.T
                    update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_(update.reshape(weights.shape), alpha=group["lr"])


def write_onnx(network: nn.Module, file: Path, input_name: str, output_names: Sequence[str]) -> None:
    """Export a network for one three-channel image whose sides are multiples of 16.

    The graph is not optimised, so it keeps the name of every weight and can be trained further.
    """
    sides = {axis: _STRIDE * torch.export.Dim(name, min=2, max=256) for axis, name in ((2, "rows"), (3, "columns"))}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of torchvision, which is not used
    program = torch.onnx.export(
        network.eval().to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
        (torch.zeros(1, 3, 160, 192),),
        input_names=[input_name],
        output_names=output_names,
        dynamic_shapes=(sides,),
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


def read_weights(file: Path) -> dict[str, Tensor]:
    """The weights in a file that `write_onnx` wrote, by name."""
    return {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in onnx.load(file).graph.initializer}


def restore_weights(network: nn.Module, stored: dict[str, Tensor]) -> None:
    """Give the network each stored weight that it has a place for. The others keep their values."""
    network.load_state_dict({name: stored.get(name, value) for name, value in network.state_dict().items()})
