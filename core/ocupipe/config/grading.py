"""The settings of grading: the decisions and findings, what each decision leads to, and how long a login lasts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from ocupipe.errors import unknown
from ocupipe.model.settings import Place, Settings, refuse

_Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60, pattern=r"^\P{Cc}*$")]
_DEFAULT_FINDINGS = ("disc haemorrhage", "swollen disc", "retinopathy", "maculopathy", "media opacity", "other")


class GradingSettings(Settings):
    decisions: tuple[_Label, ...] = Field(default=("routine", "retake", "refer", "refer urgently"), min_length=1)
    retake: str = "retake"
    """The decision that opens a retake."""
    urgent: str = "refer urgently"
    """The decision that never waits for a second reading, and that an output of alerts is notified of."""
    referrals: tuple[str, ...] | None = None
    """The decisions that open a referral. See `refers` for the default."""
    recall_months: dict[str, Annotated[int, Field(ge=1, le=120)]] = Field(default_factory=dict)
    findings: tuple[_Label, ...] = _DEFAULT_FINDINGS
    second_read: float = Field(default=0, ge=0, le=1)
    idle_minutes: float = Field(default=30, gt=0)

    def refers(self, decision: str) -> bool:
        """Whether a decision opens a referral.

        Unless `referrals` is set, a decision is taken for a referral if in doubt: all are but the first in the list,
        `routine`, the retake and those that have a recall.
        """
        if self.referrals is not None:
            return decision in self.referrals
        if decision == self.urgent or decision.casefold().startswith("refer"):
            return True
        return decision not in (self.decisions[0], "routine", self.retake, *self.recall_months)

    @model_validator(mode="after")
    def _names_are_distinct_and_known(self) -> Self:
        _refuse_repeats("decisions", self.decisions)
        _refuse_repeats("findings", self.findings)
        for index, decision in enumerate(self.decisions):
            if decision.casefold() == "undo":
                refuse(("decisions", index), "`ocupipe sign` uses this word to undo a signature; choose another")
        named: dict[Place, str] = {
            (name,): getattr(self, name) for name in {"retake", "urgent"} & self.model_fields_set
        }
        named |= {("referrals", index): decision for index, decision in enumerate(self.referrals or ())}
        named |= {("recall_months", decision): decision for decision in self.recall_months}
        for place, decision in named.items():
            if decision not in self.decisions:
                refuse(place, unknown("decision", decision, self.decisions))
        return self


def _refuse_repeats(setting: str, labels: Sequence[str]) -> None:
    folded = [label.casefold() for label in labels]
    for index, label in enumerate(folded):
        if label in folded[:index]:
            refuse((setting, index), f"{labels[index]!r} is listed twice")
