"""Reads claims from a file's path, using its folder's `name_template` or `name_pattern`."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from ocupipe import Claim, identity
from ocupipe.config import Folder
from ocupipe_plugins.identity.times import capture_time, parse_time

_PLAIN_EYE_WORDS = {"od", "os", "right", "left"}  # R or LE may well stand for something else


def read_name(folder: Folder, path: str) -> list[Claim]:
    """If a name can be read in two ways, both are claimed, which makes a conflict."""
    values = _by_templates(folder, path) if folder.name_template else _by_pattern(folder, path)
    return list(dict.fromkeys(Claim(field, value, identity.NAME) for field, value in values if value))


def _by_templates(folder: Folder, path: str) -> Iterator[tuple[str, str | None]]:
    eyes = folder.eyes
    found = [(template, reading) for template in folder.templates for reading in template.readings(path, eyes)]
    operators = {reading.operator for _, reading in found if reading.operator is not None}
    if len(operators) == 1:
        yield "operator", operators.pop()
    for template, reading in found:
        # A looser template may read as part of the patient ID a date that a more exact template accounts for.
        if reading.patient and any(
            other.exactness > template.exactness and each.patient != reading.patient and each.patient in reading.patient
            for other, each in found
            if each.patient
        ):
            continue
        yield from ((field, getattr(reading, field)) for field in identity.MAIN_FIELDS)
        if reading.eye:  # a star may have passed over the other eye, as in 0819_L_OD.jpg
            loose = _words(template.matched_part(path)) - _words(
                f"{template.wording} {reading.patient} {reading.operator}"
            )
            yield from (("eye", eyes[word]) for word in sorted(loose & _PLAIN_EYE_WORDS))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _by_pattern(folder: Folder, path: str) -> Iterator[tuple[str, str | None]]:
    """A part that cannot be read claims nothing."""
    # macOS writes accents as separate characters; the ID is the same.
    match = folder.name_pattern.search(unicodedata.normalize("NFC", path)) if folder.name_pattern else None
    found = {group: text.strip() for group, text in match.groupdict().items() if text} if match else {}
    yield "patient", found.get("patient")
    yield "eye", folder.eyes.get(found.get("eye", "").casefold())
    yield "operator", found.get("operator")
    yield from _capture_time(folder, found).items()


def _capture_time(folder: Folder, found: dict[str, str]) -> dict[str, str]:
    if "date" not in found or not folder.date_format:
        return {}
    text, form = found["date"], folder.date_format
    if "time" in found:
        text, form = f"{text} {found['time']}", f"{form} {folder.time_format}"
    try:
        moment = parse_time(text, form)
    except (ValueError, re.error):
        return {}
    return capture_time(moment, with_time="%H" in form or "%I" in form)
