"""The patient register: what an import says about a patient, and which DICOM headers agree with that."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations

from ocupipe.model.identity import HEADER, Claim, comparable_name, name_words
from ocupipe.model.people import Patient

UNDATED = ""
_MOST_NAME_WORDS = 8
# Devices that have only ASCII write these letters in one of two ways.
_WITHOUT_STROKES = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i"}
)
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})


@dataclass
class RegisterEntry:
    """What one file says about one patient. An empty value removes the stored one, and a missing key keeps it."""

    patient: str
    details: dict[str, str] = field(default_factory=dict)
    """Any of `name`, `birth_date` and `issuer`."""
    fields: dict[str, dict[str, str]] = field(default_factory=dict)
    """The further fields by day, or under `UNDATED`."""

    def applied_to(self, patient: Patient, spellings: Mapping[str, str]) -> Patient:
        """Return the updated patient. `spellings` gives the stored name of each field by its `column_key`."""
        by_day = {UNDATED: patient.fields, **patient.fields_by_day}
        for day, given in self.fields.items():
            merged = {**by_day.get(day, {}), **{spellings[column_key(name)]: value for name, value in given.items()}}
            by_day[day] = {name: value for name, value in merged.items() if value}
        return replace(
            patient,
            name=self.details.get("name", patient.name) or None,
            birth_date=self.details.get("birth_date", patient.birth_date) or None,
            issuer=self.details.get("issuer", patient.issuer) or None,
            fields=by_day.pop(UNDATED),
            fields_by_day={day: values for day, values in by_day.items() if values},
        )


def column_key(heading: str) -> str:
    """Return a heading as the name of an SQL column: `IOP OD (mmHg)` becomes `iop_od_mmhg`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", heading).casefold()).strip("_")


def agreeing_claims(patient: Patient) -> list[Claim]:
    """Return every name, birth date and issuer that a header may claim without contradicting the register."""
    claims = [Claim("person_name", name, HEADER) for name in sorted(_shorter_names(patient.name or ""))]
    others = {"birth_date": patient.birth_date, "issuer": patient.issuer}
    return claims + [Claim(name, value, HEADER) for name, value in others.items() if value]


def search_words(patient: Patient) -> set[str]:
    """Return the words by which a patient is found. Each matches any of its beginnings in `query_words`."""
    words = {word for spelling in _spellings(patient.name or "") for word in name_words(spelling)}
    values = [value for fields in (patient.fields, *patient.fields_by_day.values()) for value in fields.values()]
    return words.union(*map(query_words, [patient.birth_date or "", *values]))


def query_words(text: str) -> list[str]:
    """A date or a decimal number is one word."""
    numbers = re.compile(r"\d+(?:[-.]\d+)+")
    return [*numbers.findall(text), *name_words(numbers.sub(" ", text))]


def _spellings(name: str) -> set[str]:
    lower = unicodedata.normalize("NFC", name).casefold()
    written = {lower, lower.translate(_WITHOUT_STROKES), lower.translate(_SPELLED_OUT).translate(_WITHOUT_STROKES)}
    return written | {re.sub(marks, "", each) for each in written for marks in ("['\u2019]", "['\u2019-]")}


def _shorter_names(name: str) -> set[str]:
    """A header may leave out titles, middle names and second family names, or give only an initial."""
    names: set[str] = set()
    for spelling in _spellings(name):
        words = name_words(spelling)
        parts = [*(f"{word} {other[0]}" for word, other in permutations(words, 2)), " ".join(words)]
        for count in range(1, _MOST_NAME_WORDS + 1):
            parts += map(" ".join, combinations(words[-_MOST_NAME_WORDS:], count))
        names.update(map(comparable_name, parts))
    return names - {""}
