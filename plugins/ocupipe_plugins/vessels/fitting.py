"""The training loop, and the way to and from ONNX. Needs the `train` extra."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ocupipe import TrainingRun
from ocupipe.progress import track
from ocupipe_plugins.networks.fitting import save_checkpoint
from ocupipe_plugins.networks.onnx_files import read_weights, write_onnx
from ocupipe_plugins.vessels.architecture import VesselNet
from ocupipe_plugins.vessels.patches import Patches

_BATCH = 6
_CHECKPOINT_EVERY = 200
_FILTER_RATE, _OTHER_RATE, _FINE_TUNING = 0.02, 0.006, 0.25
_MOMENTUM, _DECAY = 0.9, 0.03


def fit(network: VesselNet, patches: Patches, steps: int, run: TrainingRun) -> None:
    """Train in place. An existing checkpoint is resumed."""
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    inner = {name: p for name, p in network.named_parameters() if p.ndim == 4 and not name.startswith("classify")}
    others = torch.optim.Adam([p for name, p in network.named_parameters() if name not in inner], fused=True)
    momenta, done = {name: torch.zeros_like(weights) for name, weights in inner.items()}, 0
    if run.checkpoint.exists():
        saved = torch.load(run.checkpoint, weights_only=True)
        momenta, done = saved["momenta"], saved["done"]
        network.load_state_dict(saved["network"])
        others.load_state_dict(saved["others"])
    for step in track(range(done, steps), "Training the network"):
        pace = min((step + 1) / 30, 1, 2 * (1 - step / steps)) * (_FINE_TUNING if run.start else 1)
        rng = np.random.default_rng([run.seed, step])  # so that a resumed run draws what an unbroken one would
        drawn = zip(*(patches.draw(rng) for _ in range(_BATCH)), strict=True)
        images, labels = (torch.from_numpy(np.stack(part)).permute(0, 3, 1, 2) for part in drawn)
        network.zero_grad()
        _loss(network(images), labels.contiguous() / 255).backward()
        others.param_groups[0]["lr"] = _OTHER_RATE * pace
        others.step()
        for name, weights in inner.items():
            _orthogonal_step(weights, momenta[name], _FILTER_RATE * pace)
        if (step + 1) % _CHECKPOINT_EVERY == 0:
            state = {"network": network.state_dict(), "others": others.state_dict(), "momenta": momenta}
            save_checkpoint(state | {"done": step + 1}, run.checkpoint)


def _loss(scores: tuple[Tensor, Tensor], labels: Tensor) -> Tensor:
    (vessel, artery), truth = scores, labels[:, 0]
    found = vessel.sigmoid()
    dice = (2 * (found * truth).sum() + 1) / (found.sum() + truth.sum() + 1)
    # Only the pixels that a label names teach artery from vein.
    arteries, veins = functional.avg_pool2d(labels[:, 1:], 2).unbind(1)
    naming = (arteries * functional.softplus(-artery) + veins * functional.softplus(artery)).sum()
    naming = naming / (arteries.sum() + veins.sum() + 500)
    loss: Tensor = 2 * functional.binary_cross_entropy_with_logits(vessel, truth) + 0.7 * (1 - dice) + 0.4 * naming
    return loss


def _orthogonal_step(weights: Tensor, momentum: Tensor, rate: float) -> None:
    """Muon (Jordan et al., 2024): a step of equal length in every direction, which suits a short training."""
    assert weights.grad is not None
    momentum.lerp_(weights.grad, 1 - _MOMENTUM)
    update = weights.grad.lerp(momentum, _MOMENTUM).flatten(1)
    update = update / (update.norm() + 1e-12)
    for _ in range(4):
        gram = update @ update.T
        update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
    weights.data.mul_(1 - rate * _DECAY).sub_(update.reshape(weights.shape), alpha=rate)


def starting_network(seed: int, file: Path | None) -> VesselNet:
    """With the weights of an ONNX file that `export` wrote, or random ones."""
    torch.manual_seed(seed)
    network = VesselNet()
    if file:
        stored = read_weights(file)
        weights = network.state_dict()
        network.load_state_dict(weights | {n: stored[n] for n in weights if "num_batches" not in n})
    return network


def export(network: VesselNet, file: Path) -> None:
    write_onnx(network.eval(), file, "contrast", ["vessel", "artery"])
