"""Runs a network as its card describes, and names any mismatch between the two."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import cv2
import numpy as np
import onnxruntime
from scipy.special import expit, softmax

from ocupipe import Array, UsageError
from ocupipe_plugins.onnx_models.card import CARD_FILE, Card

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_ROUNDING = 0.002  # how far half-precision probabilities may be from summing to 1


class Network:
    """An ONNX Runtime session on one thread. Every mismatch with the card raises UsageError."""

    def __init__(self, file: Path, card: Card, providers: Sequence[str]) -> None:
        self._file = file
        self._card = card
        self._session = _open_session(file, providers)
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            self._mismatch(f"it takes {len(inputs)} inputs, but it can be given only the image")
        self._input = inputs[0]
        self._check_input()
        outputs = [output.name for output in self._session.get_outputs()]
        self._output_name = card.output.name or outputs[0]
        if self._output_name not in outputs:
            self._mismatch(f"`output.name` is {self._output_name!r}, but its outputs are {', '.join(outputs)}")

    def check(self) -> None:
        """Run the network once, on noise."""
        scores = self._scores(np.random.default_rng(0).integers(256, size=(*self._card.input.size, 3), dtype=np.uint8))
        self._probabilities(scores)
        output = self._card.output
        if output.mask and output.activation == "sigmoid" and _are_in_unit_range(scores) and scores.any():
            self._mismatch("its scores are already probabilities from 0 to 1; set `activation: none`")

    def predict(self, rgb: Array) -> Array:
        """Map uint8 RGB of the card's size to probabilities: (classes, rows, columns), or (labels,)."""
        return self._probabilities(self._scores(rgb))

    def _check_input(self) -> None:
        if self._input.type not in _INPUT_TYPES:
            self._mismatch(f"it takes a {self._input.type}, but it can be given only floating-point numbers")
        declared, given = tuple(self._input.shape), self._card.input.shape
        # An axis of any length has a name or None in place of a number.
        fits = len(declared) == len(given) and all(
            not isinstance(length, int) or length == wanted for length, wanted in zip(declared, given, strict=True)
        )
        if declared and not fits:
            self._mismatch(
                f"it takes an input of shape {declared}, but the card gives {given}; "
                "check `size` (height, width), `channels` and `layout` under `input`"
            )

    def _scores(self, rgb: Array) -> Array:
        wanted = self._card.input
        if wanted.channels == "grey":
            pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None]
        else:
            pixels = rgb[..., ::-1] if wanted.channels == "bgr" else rgb
        values = (pixels / np.float32(255) - np.array(wanted.mean, np.float32)) / np.array(wanted.std, np.float32)
        if wanted.layout == "channels_first":
            values = values.transpose(2, 0, 1)
        batch = np.ascontiguousarray(values[None], _INPUT_TYPES[self._input.type])
        try:
            (scores,) = self._session.run([self._output_name], {self._input.name: batch})
        except Exception as error:  # ONNX Runtime's errors have no common base class
            self._mismatch(f"it fails on an input of shape {wanted.shape}: {_in_one_line(error)}")
        if not isinstance(scores, np.ndarray) or scores.dtype.kind != "f":
            kind = getattr(scores, "dtype", type(scores).__name__)
            self._mismatch(f"its output {self._output_name!r} is of the type {kind}, and not floating-point scores")
        if not np.isfinite(scores).all():
            self._mismatch("its scores include NaN or infinity")
        scores = scores.astype(np.float32)
        return self._mask_scores(scores) if self._card.output.mask else self._label_scores(scores)

    def _mask_scores(self, scores: Array) -> Array:
        count, size = len(self._card.output.classes), self._card.input.size
        is_last = (self._card.output.layout or self._card.input.layout) == "channels_last"
        planes = scores  # a single channel may have no axis of its own
        if scores.ndim == 4 and len(scores) == 1:
            planes = scores[0].transpose(2, 0, 1) if is_last else scores[0]
        # An output that is smaller by another factor has lost its margins, and cannot be laid over the input.
        if planes.ndim != 3 or len(planes) != count or not all(map(_is_whole_multiple, planes.shape[1:], size)):
            expected = (1, *size, count) if is_last else (1, count, *size)
            self._mismatch(
                f"it gives an output of shape {scores.shape}, but a mask with {count} `classes` needs {expected}"
            )
        return planes

    def _label_scores(self, scores: Array) -> Array:
        count = len(self._card.output.labels)
        is_one_probability = count == 2 and scores.size == 1 and self._card.output.activation != "softmax"
        if not is_one_probability and scores.squeeze().shape != (count,):
            advice = "; for a single score, set `activation: sigmoid`" if count == 2 and scores.size == 1 else ""
            self._mismatch(
                f"it gives an output of shape {scores.shape}, but {count} `labels` need (1, {count}){advice}"
            )
        return scores.ravel()

    def _probabilities(self, scores: Array) -> Array:
        activation = self._card.output.activation
        if activation == "sigmoid":
            probabilities = expit(scores)
        elif activation == "softmax" and not _are_a_distribution(scores):
            probabilities = softmax(scores, axis=0)
        elif _are_in_unit_range(scores):
            probabilities = scores.clip(0, 1)
        else:
            self._mismatch(
                f"its scores run from {scores.min():.3g} to {scores.max():.3g}, but `activation: none` needs "
                "probabilities from 0 to 1"
            )
        if probabilities.shape == (1,):  # the probability of the second of two labels
            return np.concatenate([1 - probabilities, probabilities])
        return np.asarray(probabilities)

    def _mismatch(self, problem: str) -> NoReturn:
        raise UsageError(f"{self._file} does not fit its {CARD_FILE}: {problem}") from None


def _open_session(file: Path, providers: Sequence[str]) -> onnxruntime.InferenceSession:
    available = onnxruntime.get_available_providers()
    for provider in providers:
        if provider not in available:
            raise UsageError(
                f"the installed ONNX Runtime has no execution provider {provider!r}; it has {', '.join(available)}"
            )
    if not file.is_file():
        raise UsageError(f"{CARD_FILE} names the network {file}, but there is no such file")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised, and need not be logged as well
    try:
        # By its path, so that weights in a second file beside it are found.
        session = onnxruntime.InferenceSession(file, options, list(providers), enable_fallback=False)
    except Exception as error:
        raise UsageError(f"ONNX Runtime cannot load {file}: {_in_one_line(error)}") from None
    for provider in providers:
        if provider not in session.get_providers():
            raise UsageError(f"ONNX Runtime could not start {provider}; check that its drivers are installed")
    return session


def _is_whole_multiple(one: int, other: int) -> bool:
    return min(one, other) > 1 and max(one, other) % min(one, other) == 0


def _are_in_unit_range(scores: Array) -> bool:
    return bool(scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING)


def _are_a_distribution(scores: Array) -> bool:
    """Whether the network ends in a softmax of its own. A second one would flatten its probabilities."""
    return _are_in_unit_range(scores) and bool(np.abs(scores.sum(axis=0) - 1).max() < _ROUNDING)


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())
