"""The settings of grading: what may be decided of a visit, and how long a login lasts."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from ocupipe.errors import unknown
from ocupipe.model.settings import Settings, refuse

_Decision = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60, pattern=r"^\P{Cc}*$")]


class Grading(Settings):
    decisions: tuple[_Decision, ...] = Field(default=("routine", "retake", "refer", "refer urgently"), min_length=1)
    retake: str = "retake"
    """The decision that puts a visit on the list of retakes."""
    urgent: str = "refer urgently"
    """The decision of which an output of alerts is told."""
    idle_minutes: float = Field(default=30, gt=0)

    @model_validator(mode="after")
    def _tell_apart(self) -> Self:
        folded = [decision.casefold() for decision in self.decisions]
        for index, decision in enumerate(folded):
            if decision in folded[:index]:
                refuse(("decisions", index), "this decision is listed twice")
        if "undo" in folded:
            refuse(("decisions", folded.index("undo")), "`ocupipe sign` keeps this word for taking a signature back")
        for name, decision in (("retake", self.retake), ("urgent", self.urgent)):
            if name in self.model_fields_set and decision not in self.decisions:
                refuse((name,), unknown("decision", decision, self.decisions))
        return self
