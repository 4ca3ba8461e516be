"""Checks of the values that plugins return. Each function returns a description of the fault, or None."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ocupipe.model.findings import Finding, Refusal
from ocupipe.model.identity import EYES
from ocupipe.model.image import Box, Photo
from ocupipe.model.quantities import Measurement
from ocupipe.model.recording import Recording, Trace
from ocupipe.model.shapes import Ellipse, shape_fault
from ocupipe.model.stage_values import EdgeMaps

Fault = str | None
"""What was expected and what was returned instead, or None if the value is valid."""
_DTYPES = {"numbers": "biuf", "integers": "iu", "uint8": "u"}


def array_fault(answer: Any, *shapes: tuple[int | str, ...], of: str = "numbers") -> Fault:
    """Check that `answer` is a finite NumPy array with one of the `shapes`, in which "k" stands for any length.

    `of` is "numbers", "integers" or "uint8".
    """
    import numpy as np

    if not isinstance(answer, np.ndarray):
        actual = f"a {type(answer).__name__}"
    elif not answer.size or not any(
        len(shape) == answer.ndim and all(want in ("k", got) for want, got in zip(shape, answer.shape, strict=True))
        for shape in shapes
    ):
        actual = f"shape {answer.shape}"
    elif answer.dtype.kind not in _DTYPES[of] or (of == "uint8" and answer.itemsize > 1):
        actual = str(answer.dtype)
    elif answer.dtype.kind == "f" and not np.isfinite(answer).all():
        actual = "NaN or infinity"
    else:
        return None
    return f"an array of {of} with shape {' or '.join(map(str, shapes))}, but gave {actual}".replace("'", "")


def type_fault(answer: Any, wanted: type) -> Fault:
    """Check that `answer` is an instance of `wanted`."""
    return None if isinstance(answer, wanted) else f"an ocupipe.{wanted.__name__}, but gave a {type(answer).__name__}"


def weights_fault(answer: Any) -> Fault:
    """Check that `answer` maps names to arrays that can be saved without pickling."""
    import numpy as np

    valid = isinstance(answer, Mapping) and all(
        isinstance(name, str) and np.asarray(value).dtype != object for name, value in answer.items()
    )
    return None if valid else "a dictionary of plain arrays by name, as a model is never a pickle"


def edge_maps_fault(answer: Any, shape: tuple[int, ...]) -> Fault:
    """Check that `answer` is an EdgeMaps whose arrays are uint8 and have this (rows, columns) shape."""
    return type_fault(answer, EdgeMaps) or first_fault(
        *(array_fault(plane, shape, of="uint8") for plane in vars(answer).values())
    )


def ellipse_fault(answer: Any) -> Fault:
    """Check that `answer` is None or an Ellipse with finite values and an area."""
    return None if answer is None else type_fault(answer, Ellipse) or shape_fault(answer)


def first_fault(*faults: Fault) -> Fault:
    """Return the first fault that is not None."""
    return next(filter(None, faults), None)


def measurements_fault(answer: Any) -> Fault:
    """Check that `answer` is a sequence of Measurement with different names."""
    if not isinstance(answer, Sequence):
        return f"a list of ocupipe.Measurement, but gave a {type(answer).__name__}"
    if fault := first_fault(*(type_fault(each, Measurement) for each in answer)):
        return fault
    return None if len({each.name for each in answer}) == len(answer) else "each measurement's name only once"


def side_fault(side: Any) -> Fault:
    """Check that `side` is "OD", "OS" or None."""
    return None if side in (None, *EYES) else f"an apparent_eye of 'OD', 'OS' or None, but gave {side!r}"


def boxes_fault(answer: Any, photo: Photo) -> Fault:
    """Check that `answer` is empty, or is a left and a right Box inside the image."""
    rows, columns = photo.pixels.shape[:2]
    valid = isinstance(answer, Sequence) and len(answer) in (0, 2)
    valid = valid and all(
        isinstance(box, Box) and 0 <= box.left < box.right <= columns and 0 <= box.top < box.bottom <= rows
        for box in answer
    )
    if valid and (not answer or answer[0].left < answer[1].left):
        return None
    return f"no ocupipe.Box, or a left and a right one within the image, but gave {answer!r}"


def answer_fault(answer: Any, photo: Photo) -> Fault:
    """Check that `answer` is a valid Finding for this image, or a Finding or Refusal for each of two eyes."""
    return _eyes_fault(answer, lambda eye: _finding_fault(eye, photo))


def recording_answer_fault(answer: Any, recording: Recording) -> Fault:
    """Check the same as `answer_fault` for a video, where each Finding also needs a frame."""
    return _eyes_fault(answer, _traced_finding_fault)


def _traced_finding_fault(answer: Any) -> Fault:
    if fault := type_fault(answer, Finding):
        return fault
    if fault := array_fault(answer.frame, ("k", "k", 3), of="uint8"):
        return f"as its frame {fault}"
    if (trace := answer.trace) is not None and not (
        isinstance(trace, Trace) and {len(values) for values in trace.columns.values()} == {len(trace.times_s)}
    ):
        return "an ocupipe.Trace with at least one column, each with a value for every time"
    return _finding_fault(answer, Photo(answer.frame))


def _eyes_fault(answer: Any, finding_fault: Callable[[Any], Fault]) -> Fault:
    eyes = answer if isinstance(answer, list | tuple) and answer else [answer]
    if fault := first_fault(*(finding_fault(eye) for eye in eyes if not isinstance(eye, Refusal))):
        return fault
    positions = [eye.position for eye in eyes]
    if positions not in ([None], ["left"], ["right"], ["left", "right"], ["right", "left"]):
        return f"one finding, or one for each position, 'left' and 'right', but gave the positions {positions}"
    return None


def _finding_fault(answer: Any, photo: Photo) -> Fault:
    if fault := type_fault(answer, Finding):
        return fault
    for name, value in (("confidence", answer.confidence), ("quality", answer.quality)):
        if value is not None and not 0 <= value <= 1:
            return f"a {name} from 0 to 1, but gave {value}"
    if not isinstance(answer.categories, Mapping):
        return f"categories as a dictionary of labels by name, but gave a {type(answer.categories).__name__}"
    return first_fault(
        measurements_fault(answer.measurements),
        side_fault(answer.apparent_eye),
        None if answer.mask is None else array_fault(answer.mask, photo.pixels.shape[:2], of="uint8"),
        answer.edges and edge_maps_fault(answer.edges, photo.pixels.shape[:2]),
        *(shape_fault(shape) for shape in answer.shapes.values() if shape is not None),
    )
