"""A kind of plugin: the members that it must have, and what they must return."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from ocupipe.errors import WrongAnswer
from ocupipe.model.stage_values import Sighting
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.contracts import (
    Fault,
    answer_fault,
    boxes_fault,
    ellipse_fault,
    measurements_fault,
    recording_answer_fault,
    type_fault,
)
from ocupipe.plugin.identity import IdentityReader
from ocupipe.plugin.method import Method
from ocupipe.plugin.subject import Measurer, Subject
from ocupipe.stages import EllipseFitter, Gate, Locator, Splitter


@dataclass(frozen=True)
class Kind:
    """A kind of plugin, such as "gate": the members that its plugins have, and the checks of what they return.

    Parameters
    ----------
    name : str
        The value of `kind` in its plugins, and the argument of `Stage`.
    protocol : type
        A Protocol whose members every plugin of this kind has, or a subclass of Plugin that they all extend.
    contracts : mapping of str to callable, optional
        For a member's name, a function that takes the member's return value and then its arguments, and returns a
        description of the fault or None. It runs on every call, so that an error names the plugin that caused it.
    check : callable, optional
        For `ocupipe.testing.check_plugin`: runs a plugin on an easy case, and raises AssertionError if it fails.
    """

    name: str
    protocol: type
    contracts: Mapping[str, Callable[..., Fault]] = field(default_factory=dict)
    check: Callable[[Any], None] | None = None

    def admit(self, plugin: type[Plugin]) -> None:
        """Raise TypeError unless the class is of this kind. From then on, the contracts check its return values."""
        if issubclass(self.protocol, Plugin) and not issubclass(plugin, self.protocol):
            raise TypeError(f"{plugin.__name__} is a {self.name} plugin, so it must extend {self.protocol.__name__}")
        members = {*vars(self.protocol), *self.protocol.__annotations__} - plugin.model_fields.keys()
        if missing := sorted(name for name in members if not name.startswith("_") and not hasattr(plugin, name)):
            raise TypeError(f"{plugin.__name__} is a {self.name} plugin, so it needs {' and '.join(missing)}")
        for member, contract in self.contracts.items():
            if not hasattr(work := getattr(plugin, member), "contract"):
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


CORE_KINDS = (
    Kind("method", Method, {"analyse": answer_fault, "analyse_recording": recording_answer_fault}),
    Kind("subject", Subject),
    Kind("measurer", Measurer, {"measure": lambda answer, photo, finding: measurements_fault(answer)}),
    Kind("identity", IdentityReader),
    Kind("gate", Gate),
    Kind("splitter", Splitter, {"split": boxes_fault}),
    Kind(
        "locator",
        Locator,
        {"locate": lambda answer, photo: type_fault(answer, Sighting) or ellipse_fault(answer.region)},
    ),
    Kind("ellipse", EllipseFitter, {"fit": lambda answer, points: ellipse_fault(answer)}),
)
