"""Whose eye an image shows, and when it was taken: what each source claims, and what follows from them all."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from ocupipe.config import Folder

Field = Literal["patient", "eye", "captured_at"]
FIELDS: tuple[Field, ...] = ("patient", "eye", "captured_at")
REVIEW, HEADER, NAME, EARLIER_NAME = SOURCES = ("review", "header", "name", "earlier name")
BOTH_EYES = "both"


class Claim(NamedTuple):
    field: Field
    value: str
    source: str


@dataclass(frozen=True)
class Identity:
    """A value is None when no source gives it or the sources disagree; `conflict` then says how."""

    patient: str | None = None
    patient_source: str | None = None
    eye: str | None = None
    eye_source: str | None = None
    captured_at: str | None = None
    captured_at_source: str | None = None
    conflict: str | None = None


def read_name(folder: Folder, path: str) -> list[Claim]:
    """What the folder's `name_pattern` finds in a path below it. A part that cannot be read claims nothing."""
    # macOS writes accents as separate characters; the ID is the same.
    match = folder.name_pattern.search(unicodedata.normalize("NFC", path)) if folder.name_pattern else None
    found = {group: text.strip() for group, text in match.groupdict().items() if text} if match else {}
    eyes = {"od": "OD", "os": "OS"} | {name.casefold(): eye for name, eye in folder.eye_names.items()}
    values: dict[Field, str | None] = {
        "patient": printable(found.get("patient", "")),
        "eye": eyes.get(found.get("eye", "").casefold()),
        "captured_at": _moment(folder, found),
    }
    return [Claim(field, value, NAME) for field, value in values.items() if value]


def _moment(folder: Folder, found: dict[str, str]) -> str | None:
    if "date" not in found or not folder.date_format:
        return None
    text, form = found["date"], folder.date_format
    if "time" in found:
        text, form = f"{text} {found['time']}", f"{form} {folder.time_format}"
    try:
        moment = datetime.strptime(text, form)
    except (ValueError, re.error):
        return None
    return iso_moment(moment, with_time="%H" in form or "%I" in form)


def iso_moment(moment: datetime, *, with_time: bool) -> str | None:
    """The camera's own clock, as ISO 8601 without a zone. None for the placeholder year 1900, or before."""
    if moment.year <= 1900:
        return None
    return moment.replace(tzinfo=None).isoformat(timespec="seconds") if with_time else moment.date().isoformat()


def reconcile(claims: Iterable[Claim]) -> Identity:
    claims = sorted(claims, key=lambda claim: SOURCES.index(claim.source))
    settled: dict[str, str] = {}
    conflicts = []
    for field in FIELDS:
        relevant = [claim for claim in claims if claim.field == field]
        relevant = [claim for claim in relevant if claim.source == REVIEW] or relevant
        # A file is named a moment after the picture is taken, so times need only agree on the day.
        versions = {claim.value[:10] if field == "captured_at" else claim.value for claim in relevant}
        if len(versions) > 1:
            told = ", but ".join(f"{claim.value} in the {claim.source}" for claim in relevant)
            conflicts.append(f"{field.replace('captured_at', 'time')} is {told}")
        elif relevant and (field, relevant[0].value) != ("eye", BOTH_EYES):
            fullest = max(relevant, key=lambda claim: len(claim.value))
            settled |= {field: fullest.value, f"{field}_source": fullest.source}
    return Identity(**settled, conflict="; ".join(conflicts) or None)


def printable(name: str) -> str:
    r"""A file name as valid text: a byte that is not UTF-8 becomes an escape such as \udce9."""
    return name.encode("utf-8", "backslashreplace").decode()
