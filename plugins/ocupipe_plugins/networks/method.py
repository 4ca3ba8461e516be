"""The base class of the methods that train a Segmenter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar

from ocupipe import Method, ModelFolder, UsageError, model_folder

if TYPE_CHECKING:
    from ocupipe import LabelledSet, TrainingRun
    from ocupipe_plugins.networks.tasks import Task

_RATE, _FINE_TUNING_RATE = 0.002, 0.001
_FINE_TUNING_STEPS = 400
_SEEDS_APART = 1000


class NetworkMethod(Method):
    steps_from_scratch: ClassVar[int]
    networks: ClassVar[int] = 1
    """How many are trained from scratch. Fine-tuning keeps as many as it starts from."""

    model: ModelFolder

    def task(self, sets: Sequence[LabelledSet]) -> Task:
        raise NotImplementedError

    def model_inputs(self) -> Mapping[str, Any]:
        return {}

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        need_pytorch()
        from ocupipe_plugins.networks import segmenter_training
        from ocupipe_plugins.networks.runtime import NETWORK_FILES, networks_in

        steps = run.steps or (_FINE_TUNING_STEPS if run.start else self.steps_from_scratch)
        task, rate = self.task(sets), _FINE_TUNING_RATE if run.start else _RATE
        for index, name in enumerate(networks_in(run.start) if run.start else NETWORK_FILES[: self.networks]):
            start = run.start / name if run.start else None
            checkpoint = run.checkpoint.with_suffix(f".{index}")
            seed = run.seed + index * _SEEDS_APART
            network = segmenter_training.fit(task, steps, rate, seed, start, checkpoint)
            segmenter_training.export(network, run.folder / name)
        return {"steps": steps, "started_from": run.start and model_folder.digest(run.start)}


def need_pytorch() -> None:
    if not all(map(find_spec, ("torch", "onnx", "onnxscript", "safetensors", "huggingface_hub"))):
        raise UsageError("training needs PyTorch: install ocupipe with the extra [train]; see docs/installing.md")
