"""Name templates, such as `{patient}_{date:%Y%m%d}_{eye}*`.

A regular expression returns one way in which a name matches. A template returns every way, so that nothing is guessed.
"""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from ocupipe.errors import unknown
from ocupipe.model.identity import iso_moment

FIELDS = ("patient", "eye", "date", "time", "operator")
_FREE_TEXT_FIELDS = ("patient", "operator")
_STAR, _FOLDERS, _TEXT = "*", "**/", "text"
_MOST_PARTS, _MOST_READINGS, _LONGEST_MOMENT = 40, 4, 40
_CODES = {"Y": r"\d{4}", "y": r"\d\d", "j": r"\d{3}", "f": r"\d{1,6}", "b": "[a-z]{3}", "B": "[a-z]{3,9}", "p": "[ap]m"}
_TWO_DIGITS = "mdHIMS"
_PROBE = datetime(2021, 11, 23, 17, 45)


class Part(NamedTuple):
    kind: str
    """A field, or one of _STAR, _FOLDERS and _TEXT."""
    detail: str = ""
    """The field's format, or the text."""


class Reading(NamedTuple):
    patient: str | None = None
    eye: str | None = None
    date: str | None = None
    time: str | None = None
    operator: str | None = None
    """Empty if it can be read in several ways."""

    @property
    def captured_at(self) -> str | None:
        return f"{self.date[:10]}T{self.time}" if self.date and self.time else self.date


class NameTemplate:
    """A parsed template. An invalid one raises ValueError with a message for the person who wrote it."""

    def __init__(self, text: str, date_format: str | None = None, time_format: str = "%H%M%S") -> None:
        text = unicodedata.normalize("NFC", text).replace("\\", "/")
        self._whole_path = "/" in text
        self.parts = list(_parse(re.sub(r"^\.?/", "", text), {"date": date_format, "time": time_format}))
        fields = [part.kind for part in self.parts if part.kind in FIELDS]
        if not fields:
            raise ValueError("the template has no field, such as {patient}")
        if "time" in fields and "date" not in fields:
            raise ValueError("a {time} needs a {date} too")
        if len(self.parts) > _MOST_PARTS:
            raise ValueError(f"the template has more than {_MOST_PARTS} parts")
        self.wording = " ".join(part.detail for part in self.parts if part.kind == _TEXT)
        self.exactness = len(fields) + sum(map(str.isalnum, self.wording))
        """How much of a name the template accounts for."""

    def matched_part(self, path: str) -> str:
        """Return the part of a path that is matched. macOS writes accents as separate characters."""
        return unicodedata.normalize("NFC", path if self._whole_path else path.rpartition("/")[2])

    def readings(self, path: str, eyes: Mapping[str, str]) -> list[Reading]:
        """Return up to a few ways in which the path matches. `eyes` has each spelling in lower case."""
        name = self.matched_part(path)
        # For each position in the name, the readings of the text before it.
        reached: dict[int, list[Reading]] = {0: [Reading()]}
        for index, part in enumerate(self.parts):
            further: dict[int, list[Reading]] = {}
            for start, so_far in reached.items():
                for end, value in self._fits(index, name, start, eyes):
                    there = further.get(end, [])
                    if len(there) < _MOST_READINGS:
                        further[end] = _distinct([*there, *_with(so_far, part.kind, value)])
            reached = further
        return reached.get(len(name), [])[:_MOST_READINGS]

    def _fits(self, index: int, name: str, start: int, eyes: Mapping[str, str]) -> Iterator[tuple[int, str | None]]:
        """Yield each position at which this part can end, with its value."""
        kind, detail = self.parts[index]
        slash = f"{name}/".index("/", start)
        if kind == _TEXT:
            if name[start : start + len(detail)].casefold() == detail.casefold():
                yield start + len(detail), None
        elif kind == _FOLDERS:
            yield from ((end, None) for end in range(start, len(name) + 1) if end == start or name[end - 1] == "/")
        elif kind == _STAR:
            yield from ((end, None) for end in self._ends(index, name, start, slash))
        elif not self._splits_a_word(index, index - 1, name, start):
            suffix = re.search(r"\.[a-z][a-z0-9]{1,4}\Z", name, re.IGNORECASE)
            if kind in _FREE_TEXT_FIELDS:
                last = min(slash, suffix.start() if suffix else slash)
            else:
                last = start + _LONGEST_MOMENT
            for end in self._ends(index, name, start + 1, min(last, len(name))):
                value = _value(kind, detail, name[start:end], eyes)
                if value is not None and not self._splits_a_word(index, index + 1, name, end):
                    yield end, value

    def _ends(self, index: int, name: str, first: int, last: int) -> Iterator[int]:
        """Return only the positions at which the next part can start, which saves most of the work."""
        if index + 1 == len(self.parts):
            return iter([len(name)] if first <= len(name) <= last else [])
        kind, detail = self.parts[index + 1]
        sign = detail[0] if kind == _TEXT and not detail[0].isalpha() else ""
        return (end for end in range(first, last + 1) if name.startswith(sign, end))

    def _splits_a_word(self, index: int, beside: int, name: str, at: int) -> bool:
        """The R of Retina is no eye, and 08 is not the patient in 0819."""
        if not 0 < at < len(name) or not 0 <= beside < len(self.parts):
            return False
        kind, other, pair = self.parts[index].kind, self.parts[beside].kind, name[at - 1 : at + 1]
        if kind == "eye":
            return other in (_STAR, *_FREE_TEXT_FIELDS) and (pair.isalpha() or pair.isdigit())
        return other == _STAR and (pair.isalnum() if kind in _FREE_TEXT_FIELDS else pair.isdigit())


@lru_cache(maxsize=256)
def compiled(text: str, date_format: str | None, time_format: str) -> NameTemplate:
    return NameTemplate(text, date_format, time_format)


def _distinct(readings: list[Reading]) -> list[Reading]:
    """Merge readings that differ only in the operator, so that they cannot crowd out a second patient or eye."""
    operators: dict[Reading, set[str | None]] = {}
    for reading in readings:
        operators.setdefault(reading._replace(operator=None), set()).add(reading.operator)
    return [reading._replace(operator=names.pop() if len(names) == 1 else "") for reading, names in operators.items()]


def _with(readings: list[Reading], kind: str, value: str | None) -> list[Reading]:
    """Add a value to each reading. A field that appears twice with different values gives a reading for each."""
    if not value:
        return readings
    twice = [each for each in readings if getattr(each, kind) not in (None, value)]
    return list(dict.fromkeys([*twice, *(each._replace(**{kind: value}) for each in readings)]))


def _value(kind: str, form: str, text: str, eyes: Mapping[str, str]) -> str | None:
    """Return None if the text is not a value of this kind, and an empty string for a placeholder date."""
    if kind == "eye":
        return eyes.get(text.casefold())
    if kind in _FREE_TEXT_FIELDS:
        return text.strip() if (text.isdecimal() if form else any(map(str.isalnum, text))) else None
    try:
        moment = read_moment(text, form)
    except ValueError:
        return None
    return f"{moment:%H:%M:%S}" if kind == "time" else iso_moment(moment, with_time="%H" in form or "%I" in form) or ""


def read_moment(text: str, form: str) -> datetime:
    """Parse like `strptime`, but strictly: that function reads 2026111 as the 1st of November."""
    if not _shape(form).fullmatch(text):
        raise ValueError("the text does not have that form")
    return datetime.strptime(text, form)


@lru_cache(maxsize=256)
def _shape(form: str) -> re.Pattern[str]:
    pieces = re.findall(r"%.?|[^%]+", form)
    pattern = ""
    for index, piece in enumerate(pieces):
        if piece[0] != "%":
            pattern += re.escape(piece)
        elif piece[1:] and piece[1] in _TWO_DIGITS:
            packed = sum(each[0] == "%" for each in pieces[max(index - 1, 0) : index + 2]) > 1
            pattern += r"\d\d" if packed else r"\d\d?"
        elif piece[1:] in _CODES:
            pattern += _CODES[piece[1:]]
        else:
            raise ValueError(f"{piece!r} is none of the codes %{', %'.join([*_CODES, *_TWO_DIGITS])}")
    return re.compile(pattern, re.IGNORECASE)


def check_format(kind: str, form: str) -> None:
    try:
        moment = datetime.strptime(_PROBE.strftime(form), form)
    except (ValueError, re.error):
        moment = datetime.min
    if kind == "date" and moment.date() != _PROBE.date():
        raise ValueError(f"{form!r} does not give year, month and day, as '%Y%m%d' does")
    if kind == "time" and f"{moment:%H%M}" != f"{_PROBE:%H%M}":
        raise ValueError(f"{form!r} does not give hour and minute, as '%H%M%S' does")


def _parse(text: str, formats: Mapping[str, str | None]) -> Iterator[Part]:
    try:
        pieces = list(string.Formatter().parse(text))
    except ValueError:
        raise ValueError("its braces do not pair up; a brace that is in the name is written twice") from None
    for plain, field, form, conversion in pieces:
        for piece in filter(None, re.split(r"(\*\*/|\*+)", plain)):
            if piece == _FOLDERS:
                yield Part(_FOLDERS)
            else:
                yield Part(_STAR) if piece[0] == "*" else Part(_TEXT, piece)
        if field is None:
            continue
        if (kind := field.strip().lower()) not in FIELDS or conversion:
            raise ValueError(unknown("field", field + (f"!{conversion}" if conversion else ""), FIELDS))
        if kind in formats:
            if not (form := form or formats[kind]):
                raise ValueError("say in which order the date is written, as in {date:%Y%m%d} or {date:%d-%m-%Y}")
            check_format(kind, form)
            _shape(form)
        elif form and (kind, form) != ("patient", "digits"):
            raise ValueError(f"{{{kind}}} cannot be {form!r}; besides dates and times there is {{patient:digits}}")
        yield Part(kind, form or "")
