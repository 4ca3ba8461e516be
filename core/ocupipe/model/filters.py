"""Which results a user asks for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class Filters:
    """Conditions on results. All that are given must hold.

    Parameters
    ----------
    patient, eye, pipeline, status, subject
        The value that a result must have. `subject` is the modality, such as `fundus`.
    since, until
        The first and the last day, as dates or as text such as `2026-03-01`.
    folder
        The path of a watched folder, or the name of a camera.
    flagged
        Whether to keep only the results that are flagged for review.
    where
        Tests of measurements, such as `confidence<0.5` or `dr_grade=severe`.
    """

    patient: str | None = None
    eye: str | None = None
    since: date | str | None = None
    until: date | str | None = None
    folder: str | None = None
    pipeline: str | None = None
    status: str | None = None
    subject: str | None = None
    flagged: bool = False
    where: Sequence[str] = ()
