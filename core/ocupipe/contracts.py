"""Checks what each plugin returns, as it returns it, so that a wrong shape is laid at the right door."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, get_args

from ocupipe.errors import WrongAnswer
from ocupipe.values import Disc, EdgeMaps, Ellipse, Finding, Lid, Measurement, Photo, Sighting, Subject

Fault = str | None
"""What was wanted and what came instead, or None if all is well."""
_DTYPES = {"numbers": "biuf", "integers": "iu", "uint8": "u"}


def _array(answer: Any, *shapes: tuple[int | str, ...], of: str = "numbers") -> Fault:
    """In a shape, "k" stands for any length."""
    import numpy as np

    if not isinstance(answer, np.ndarray):
        came = f"a {type(answer).__name__}"
    elif not answer.size or not any(
        len(shape) == answer.ndim and all(want in ("k", got) for want, got in zip(shape, answer.shape, strict=True))
        for shape in shapes
    ):
        came = f"shape {answer.shape}"
    elif answer.dtype.kind not in _DTYPES[of] or (of == "uint8" and answer.itemsize > 1):
        came = str(answer.dtype)
    elif answer.dtype.kind == "f" and not np.isfinite(answer).all():
        came = "NaN or infinity"
    else:
        return None
    return f"an array of {of} with shape {' or '.join(map(str, shapes))}, but gave {came}".replace("'", "")


def _instance(answer: Any, wanted: type) -> Fault:
    return None if isinstance(answer, wanted) else f"an ocupipe.{wanted.__name__}, but gave a {type(answer).__name__}"


def _ellipse(answer: Any) -> Fault:
    if answer is None:
        return None
    if fault := _instance(answer, Ellipse):
        return fault
    sound = all(map(math.isfinite, vars(answer).values())) and answer.major > 0 and answer.minor > 0
    return None if sound else f"an ellipse with finite values and positive axes, but gave {answer}"


def _weights(answer: Any) -> Fault:
    import numpy as np

    sound = isinstance(answer, Mapping) and all(
        isinstance(name, str) and np.asarray(value).dtype != object for name, value in answer.items()
    )
    return None if sound else "a dictionary of plain arrays by name, as a model is never a pickle"


def _edge_maps(answer: Any, shape: tuple[int, ...]) -> Fault:
    return _instance(answer, EdgeMaps) or _first(*(_array(plane, shape, of="uint8") for plane in vars(answer).values()))


def _finding(answer: Any, photo: Photo) -> Fault:
    if fault := _instance(answer, Finding) or _first(*(_instance(each, Measurement) for each in answer.measurements)):
        return fault
    if not 0 < len({each.name for each in answer.measurements}) == len(answer.measurements):
        return "at least one measurement, and each name only once"
    if answer.subject not in get_args(Subject):
        return f"the subject 'fundus' or 'ir', but gave {answer.subject!r}"
    if answer.confidence is not None and not 0 <= answer.confidence <= 1:
        return f"a confidence from 0 to 1, but gave {answer.confidence}"
    return _first(
        None if answer.mask is None else _array(answer.mask, photo.pixels.shape[:2], of="uint8"),
        answer.edges and _edge_maps(answer.edges, photo.pixels.shape[:2]),
        *(_ellipse(shape) for shape in answer.shapes.values() if not isinstance(shape, Lid)),
    )


def _first(*faults: Fault) -> Fault:
    return next(filter(None, faults), None)


# By kind and member: a function of the answer and of the member's own arguments.
_CONTRACTS: dict[str, dict[str, Callable[..., Fault]]] = {
    "locator": {"locate": lambda answer, photo: _instance(answer, Sighting) or _ellipse(answer.region)},
    "disc": {"find": lambda answer, photo: _instance(answer, Disc) or _ellipse(answer.outline)},
    "superpixels": {"segment": lambda answer, pixels: _array(answer, pixels.shape[:2], of="integers")},
    "features": {"describe": lambda answer, view, labels: _array(answer, (int(labels.max()) + 1, "k"))},
    "classifier": {
        "fit": lambda answer, features, is_cup, seed: _weights(answer),
        "decide": lambda answer, weights, features: _array(answer, (len(features),)),
    },
    "smoothing": {"smooth": lambda answer, values: _array(answer, values.shape)},
    "ellipse": {"fit": lambda answer, points: _ellipse(answer)},
    "channels": {"compute": lambda answer, grey: _array(answer, grey.shape, (*grey.shape, "k"))},
    "edges": {
        "fit": lambda answer, views, channels, seed: _weights(answer),
        "detect": lambda answer, grey, channels, weights: _edge_maps(answer, grey.shape),
    },
    "method": {"analyse": _finding},
}


def hold_to_contract(plugin: type) -> None:
    """Wrap the members of a plugin class, whichever method may come to call them."""
    for member, contract in _CONTRACTS.get(getattr(plugin, "kind", ""), {}).items():
        work = getattr(plugin, member, None)
        if work and not hasattr(work, "contract"):
            setattr(plugin, member, _checked(work, contract))


def _checked(work: Callable[..., Any], contract: Callable[..., Fault]) -> Callable[..., Any]:
    @wraps(work)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        answer = work(self, *arguments, **named)
        if fault := contract(answer, *arguments, **named):
            raise WrongAnswer(f"the {self.kind} plugin {self.name} must give {fault}")
        return answer

    vars(checked)["contract"] = contract
    return checked
