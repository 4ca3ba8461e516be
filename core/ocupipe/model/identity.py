"""Decides whose eye an image shows and when it was taken, from the claims of all its sources."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple, get_args

Eye = Literal["OD", "OS"]
"""`OD` is the right eye and `OS` is the left eye."""
EYES: tuple[Eye, ...] = get_args(Eye)
EYE_NAMES = {"OD": "Right eye (OD)", "OS": "Left eye (OS)"}

REVIEW = "review"
HEADER = "header"
SIDECAR = "sidecar"
NAME = "name"
EARLIER_NAME = "earlier name"
EXIF = "EXIF"
ORIGINS = (REVIEW, HEADER, SIDECAR, NAME, EARLIER_NAME, EXIF)
"""A grader's claim overrules the others, and EXIF counts only if the others say nothing. The rest must agree."""

MAIN_FIELDS = ("patient", "eye", "captured_at")
PERSON_FIELDS = {"issuer": "issuers", "person_name": "names", "birth_date": "birth dates"}
"""The fields that tell apart two people with the same ID, and the plural of each for messages."""
DETAILS = ("issuer", "accession_number", "study_uid", "device", "operator", "mm_per_pixel", "left_of_frame")
AMBIGUITY = "doubt"
"""The field of a claim whose value describes a conflict, such as a file name that can be read in two ways."""
BOTH_EYES = "both"
NOBODY = ""
EYE_WORDS = (
    dict.fromkeys(("od", "r", "re", "right"), "OD") | dict.fromkeys(("os", "l", "le", "left"), "OS") | {"ou": BOTH_EYES}
)
# Clocks that lose their battery start again in 1970, 1980, 2000 or 2001.
_EARLIEST_DAY = "2002-01-01"
_CLOCK_TOLERANCE = timedelta(days=2)


class Claim(NamedTuple):
    """What one source says about one field of an image's identity.

    Parameters
    ----------
    field
        `patient`, `eye`, `captured_at` (ISO 8601, by the camera's clock), `utc_offset` (such as `+02:00`), or one of
        the details, such as `accession_number` or `operator`.
    value
        The text. A grader's value may be empty, to remove the field, or None, to leave it to the other origins again.
    origin
        `name`, `sidecar`, `header` or `EXIF`; or `review` for a grader.
    position
        `left` or `right`, if the claim is about one of two eyes in the image.
    """

    field: str
    value: str | None
    origin: str
    position: str | None = None


class _Resolved(NamedTuple):
    """One field after its claims were compared."""

    value: str | None = None
    source: str | None = None
    conflict: str | None = None


@dataclass(frozen=True)
class Identity:
    """The patient, eye and time of an image. A value is None if no source gives it, or if the sources disagree."""

    patient: str | None = None
    patient_source: str | None = None
    eye: str | None = None
    eye_source: str | None = None
    captured_at: str | None = None
    """A day or a time, without a zone. A time whose source gives a UTC offset is converted to this computer's zone."""
    captured_at_source: str | None = None
    instant: str | None = None
    """The capture time with its own UTC offset, if its source gives one."""
    conflicts: tuple[str, ...] = ()
    details: Mapping[str, str] = field(default_factory=dict)
    sides: Mapping[str, str] = field(default_factory=dict)
    """For an image of two eyes: the eye that a grader has assigned to each position."""

    @property
    def mm_per_pixel(self) -> float | None:
        return float(self.details["mm_per_pixel"]) if "mm_per_pixel" in self.details else None

    def of_finding(self, position: str | None, apparent_eye: str | None, left_of_frame: str | None) -> Identity:
        """Return the identity of one eye in the image. `left_of_frame` is the setting of the image's source."""
        eye = self._eye_at(position, left_of_frame) if position else _Resolved(self.eye, self.eye_source)
        conflicts = [*self.conflicts]
        if eye.conflict:
            conflicts.append(eye.conflict)
        if eye.value and eye.source != REVIEW and apparent_eye not in (None, eye.value):
            conflicts.append(f"eye is {eye.value} in the {eye.source}, but the image looks like {apparent_eye}")
        return replace(self, eye=eye.value, eye_source=eye.source, conflicts=tuple(conflicts))

    def _eye_at(self, position: str, configured: str | None) -> _Resolved:
        if position in self.sides:
            eye, source = self.sides[position], REVIEW
        else:
            in_header = self.details.get("left_of_frame")
            if configured and in_header and configured != in_header:
                conflict = f"the left of the frame is {in_header} in the header, but {configured} in the config"
                return _Resolved(conflict=conflict)
            on_the_left = in_header or configured
            if on_the_left is None:
                return _Resolved()
            eye = on_the_left if position == "left" else other_eye(on_the_left)
            source = HEADER if in_header else "config"
        if any(side == eye for other, side in self.sides.items() if other != position):
            return _Resolved(eye, source, f"both eyes are given as {eye}")
        return _Resolved(eye, source)


def other_eye(eye: str) -> str:
    return "OS" if eye == "OD" else "OD"


def reconcile(claims: Iterable[Claim], arrived: date) -> Identity:
    """Combine an image's claims into its identity.

    `claims` are in the order in which they were made. `arrived` is the day on which the file arrived.
    """
    corrections, stated = _corrections_and_other_claims(claims)
    offsets = {claim.origin: claim.value for claim in stated if claim.field == "utc_offset"}

    def corrected(name: str) -> _Resolved | None:
        value = corrections.get((name, None))
        return None if value is None else _Resolved(value or None, REVIEW)

    patient = corrected("patient") or _agreed_value(_claims_of("patient", stated))
    eye = corrected("eye") or _agreed_value(_claims_of("eye", stated))
    if eye.value == BOTH_EYES:
        eye = _Resolved()
    time = corrected("captured_at") or _agreed_time(_claims_of("captured_at", stated), offsets, arrived)
    instant = _instant(time.value, offsets.get(time.source or ""))
    conflicts = [each.conflict for each in (patient, eye, time) if each.conflict]
    if patient.source != REVIEW:
        conflicts += _reasons_for_uncertainty(stated)
    return Identity(
        patient=patient.value,
        patient_source=patient.source,
        eye=eye.value,
        eye_source=eye.source,
        captured_at=_local_time(instant) if instant else time.value,
        captured_at_source=time.source,
        instant=instant,
        conflicts=tuple(conflicts),
        details=_details(stated),
        sides={position: value for (_, position), value in corrections.items() if position and value},
    )


def _corrections_and_other_claims(
    claims: Iterable[Claim],
) -> tuple[dict[tuple[str, str | None], str | None], list[Claim]]:
    """The graders' last value for each field and position, and all other claims with the most trusted first."""
    corrections: dict[tuple[str, str | None], str | None] = {}
    stated = []
    for claim in claims:
        if claim.origin == REVIEW:
            corrections[claim.field, claim.position] = claim.value
        elif claim.value:
            stated.append(claim)
    return corrections, sorted(stated, key=lambda claim: ORIGINS.index(claim.origin))


def _reasons_for_uncertainty(stated: Sequence[Claim]) -> list[str]:
    return list(dict.fromkeys(claim.value for claim in stated if claim.field == AMBIGUITY and claim.value))


def _claims_of(name: str, stated: Sequence[Claim]) -> list[Claim]:
    claims = list(dict.fromkeys(claim for claim in stated if claim.field == name))
    return [claim for claim in claims if claim.origin != EXIF] or claims


def _agreed_value(claims: Sequence[Claim]) -> _Resolved:
    if not claims:
        return _Resolved()
    if len({claim.value for claim in claims}) > 1:
        return _Resolved(conflict=_describe_disagreement(claims[0].field, claims))
    return _Resolved(claims[0].value, claims[0].origin)


def _agreed_time(claims: Sequence[Claim], offsets: Mapping[str, str | None], arrived: date) -> _Resolved:
    """A file is named a moment after the image is taken, so the claims must agree only on the day."""
    if not claims:
        return _Resolved()
    if not set.intersection(*(_possible_days(claim.value or "", offsets.get(claim.origin)) for claim in claims)):
        return _Resolved(conflict=_describe_disagreement("time", claims))
    for claim in claims:
        if reason := _why_implausible(claim.value or "", arrived):
            return _Resolved(conflict=f"time is {claim.value} in the {claim.origin}, {reason}")
    most_precise = max(claims, key=lambda claim: len(claim.value or ""))
    return _Resolved(most_precise.value, most_precise.origin)


def _possible_days(time: str, offset: str | None) -> set[str]:
    """The day by the camera's clock, and the day in this computer's zone."""
    instant = _instant(time, offset)
    return {time[:10], _local_time(instant)[:10]} if instant else {time[:10]}


def _instant(time: str | None, offset: str | None) -> str | None:
    return time + offset if time and offset and "T" in time else None


def _local_time(instant: str) -> str:
    moment = datetime.fromisoformat(instant)
    with suppress(OSError, OverflowError):  # Windows converts no time before 1970, and no system one after 9999
        moment = moment.astimezone()
    return moment.replace(tzinfo=None).isoformat(timespec="seconds")


def _why_implausible(time: str, arrived: date) -> str | None:
    if time[:10] > (arrived + _CLOCK_TOLERANCE).isoformat():
        return "which is after the file arrived"
    early_on_new_years_day = "-01-01T00" <= time[4:] < "-01-01T06"
    if time < _EARLIEST_DAY or early_on_new_years_day:
        return "as from a clock that was reset"
    return None


def _describe_disagreement(what: str, claims: Sequence[Claim]) -> str:
    if {claim.origin for claim in claims} in ({NAME}, {SIDECAR}):
        values = " or ".join(claim.value or "" for claim in claims)
        return f"the {claims[0].origin} can be read in two ways: {what} is {values}"
    return f"{what} is " + ", but ".join(f"{claim.value} in the {claim.origin}" for claim in claims)


def _details(stated: Sequence[Claim]) -> dict[str, str]:
    """Each detail comes from the most trusted origin that gives it. Within one origin, the latest claim counts."""
    least_trusted_first = sorted(stated, key=lambda claim: -ORIGINS.index(claim.origin))
    return {claim.field: claim.value or "" for claim in least_trusted_first if claim.field in DETAILS}


def in_words(parts: Iterable[str | None]) -> str | None:
    """Join the phrases that are not empty, or return None if there are none."""
    return "; ".join(filter(None, parts)) or None


def plain_text(text: str) -> str:
    """An ID or a name as it is compared and stored. macOS writes accents as separate characters."""
    return printable(unicodedata.normalize("NFC", text.strip()))


def name_words(name: str) -> list[str]:
    """Return the words of a person's name, without case or accents."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return re.findall(r"\w+", "".join(each for each in letters if not unicodedata.combining(each)))


def comparable_name(name: str) -> str:
    """Return the value of a `person_name` claim, which is the same for any case, accents and order of the words."""
    return " ".join(sorted(name_words(name)))


def iso_moment(moment: datetime, *, with_time: bool) -> str | None:
    """The camera's own clock, as ISO 8601 without a zone. None for the placeholder year 1900, or before."""
    if moment.year <= 1900:
        return None
    return moment.replace(tzinfo=None).isoformat(timespec="seconds") if with_time else moment.date().isoformat()


def printable(name: str) -> str:
    r"""A file name as valid text: a byte that is not UTF-8 becomes an escape such as \udce9."""
    return name.encode("utf-8", "backslashreplace").decode()
