"""Outputs, the visits that each of them follows, and the deliveries that were or will be made to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ocupipe.model.messages import Filing, ReportStatus

DeliveryKind = Literal["report", "withdrawal", "flag", "urgent", "misfiled"]
"""The last three are alerts."""
DeliveryState = Literal["waiting", "sent", "failed", "replaced", "dismissed"]

RESTORED = "it may have been sent or amended after the backup was made"
OUTPUT_REMOVED = "its output was removed from the config"


@dataclass(frozen=True)
class StoredOutput:
    """An output as the database knows it, which outlasts changes to its address."""

    id: int
    name: str
    named: bool
    """Whether the config gave that name."""
    plugin: str
    settings: str
    """A hash of its parameters, by which an output without a name is recognised."""
    place: int | None
    """Its place in the config's list, or None if it was removed from there."""
    receives: Literal["signed", "measured", "alerts"]
    decisions: tuple[str, ...] | None = None
    restored_on: str | None = None
    outages: int = 0
    """How many tries in a row have not reached it."""


@dataclass(frozen=True)
class OutboxEntry:
    """A visit that an output follows."""

    id: int
    visit_id: int
    patient: str
    day: str
    changes: int
    """How often the visit has changed since it was last compared with what the output holds."""
    changed_at: float
    """0 for a past visit that somebody asked to have sent."""
    held: str | None


class SentResult(NamedTuple):
    """As much of a result as is needed to tell later whether what was sent is still true."""

    capture_id: int
    sha256: str
    pipeline: str
    position: str | None
    eye: str | None
    values_digest: str
    """Empty if the result had no values."""

    @property
    def statement(self) -> tuple[object, ...]:
        """Everything but the capture's number, which may be another after a restore."""
        return self.sha256, self.pipeline, self.position, self.eye, self.values_digest


class SentFigure(NamedTuple):
    eye: str
    modality: str
    pipeline: str
    name: str
    label: str
    unit: str


@dataclass(frozen=True)
class SentStudy:
    filing: Filing
    header: str | None = None
    """The hash of the image whose DICOM header describes the study."""


@dataclass(frozen=True)
class ReportContents:
    """What one version of a report is about. It holds no value and no name."""

    version: int
    status: ReportStatus
    digest: str
    studies: tuple[SentStudy, ...]
    results: tuple[SentResult, ...] = ()
    figures: tuple[SentFigure, ...] = ()
    unmeasured: tuple[str, ...] | None = None
    """The eyes and modalities that it named as not measured, or None if that was not recorded."""
    signature: str | None = None
    """A digest of the signature that it carried. Empty if it had none, and None if that was not recorded."""
    under_review: bool = False
    withdrawal_reason: str | None = None


@dataclass(frozen=True)
class Delivery:
    """One version of a report, or one alert, for one output."""

    id: int
    outbox_id: int | None
    kind: DeliveryKind
    state: DeliveryState
    made_at: str
    may_have_arrived: bool = False
    """Whether the receiver may hold it, or a part of it. It is set before each try, so that a kill hides none."""
    tries: int = 0
    due_at: float = 0
    misfiled: Literal["open", "dismissed"] | None = None


@dataclass(frozen=True)
class ReportVersion:
    """A delivery that is a report or a withdrawal."""

    delivery: Delivery
    identifier: str
    contents: ReportContents


@dataclass(frozen=True)
class OutboxItem:
    """A line of `ocupipe outbox`. A visit that has no delivery yet has no `id`."""

    id: int | None
    output: str
    state: str
    kind: str
    patient: str | None
    day: str | None
    edition: int | None
    tries: int
    reason: str | None
    identifier: str | None


@dataclass(frozen=True)
class OutputSummary:
    """How an output is doing. Nothing in it names a patient."""

    name: str
    plugin: str
    hears: str
    problem: str | None
    """Why the output cannot be reached."""
    waiting: int
    held: int
    blocked: int
    """The held visits for which a report is due."""
    failed: int
    sent: int
    misfiled: int
    waiting_since: str | None
    setback: str | None
    """Why a waiting delivery was not accepted at its last try."""
    refusal: str | None
    """Why a failed delivery was refused."""
