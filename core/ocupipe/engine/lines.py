"""The result lines that `ocupipe run --json` prints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

from ocupipe.model.findings import Position, Status
from ocupipe.model.identity import Eye


class ResultLine(TypedDict):
    """One pipeline's result for one eye of one file. docs/commands.md describes the keys."""

    file: str
    sha256: str | None
    pipeline: str
    status: Status
    reason: str | None
    patient: str | None
    eye: str | None
    position: Position | None
    captured_at: str | None
    conflict: str | None
    apparent_eye: Eye | None
    subject: str | None
    confidence: float | None
    quality: float | None
    fingerprint: str
    measurements: dict[str, float | str | None]
    """A number, or the label of a category."""
    shapes: Mapping[str, Any]
    artifacts: dict[str, str]
    flagged: bool
    flags: str | None


Line: TypeAlias = Mapping[str, Any]
"""A ResultLine, or a stored result, which has the same keys and more."""


def numbers_of(line: Line) -> dict[str, float | None]:
    return {name: value for name, value in line["measurements"].items() if not isinstance(value, str)}


def categories_of(line: Line) -> dict[str, str]:
    return {name: value for name, value in line["measurements"].items() if isinstance(value, str)}
