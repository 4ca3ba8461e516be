"""Proposes name templates and eye names from the names in a folder, for a person to confirm."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from ocupipe.config.name_template import NameTemplate, read_moment
from ocupipe.model.identity import EYES

_MOST_SHAPES = 3
_DATE = r"(?<![^\W_])(?:(?:19|20)\d\d([-._]?)\d\d\1\d\d|\d\d?([-._])\d\d?\2\d{4}|\d{8})(?:\d{6})?(?![^\W_])"
_TIME = r"\d\d([-._]?)\d\d\1\d\d"
_COUNTERS = re.compile(r"(img|image|dsc[fn]?|pic|picture|photo|capture|scan|frame|screenshot)[-_ ]?\d*", re.IGNORECASE)
_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST = "%Y{0}%m{0}%d", "%d{0}%m{0}%Y", "%m{0}%d{0}%Y"
# Spanish, Portuguese, French, Italian and German. They are only suggested, as each can also mean something else.
_FOREIGN_EYES = dict.fromkeys(("dx", "ra", "derecho", "direito", "droit", "destro", "rechts"), "OD") | dict.fromkeys(
    ("oi", "oe", "og", "sx", "la", "izquierdo", "esquerdo", "gauche", "sinistro", "links"), "OS"
)


class Proposal(NamedTuple):
    templates: tuple[str, ...]
    """One template or, if the order of the date is unknown, a day-first and a month-first one to choose from."""
    paths: list[str]


class _Date(NamedTuple):
    day: date
    forms: tuple[str, ...]


def suggest_eye_names(paths: Sequence[str], eyes: Mapping[str, str]) -> dict[str, str]:
    """Return the unknown words that seem to name an eye, each with the eye that it probably means."""
    suggestions: dict[str, str] = {}
    known_at: dict[tuple[int, int], set[str]] = {}
    unknown_at: dict[tuple[int, int], set[str]] = {}
    for path in paths:
        words = re.findall(r"[^\W\d_]+|\d+", posixpath.splitext(path)[0])
        has_eye = any(word.casefold() in eyes for word in words)
        for index, word in enumerate(words):
            place = len(words), index
            if word.casefold() in eyes:
                known_at.setdefault(place, set()).add(eyes[word.casefold()])
            elif not has_eye and word.casefold() in _FOREIGN_EYES:
                suggestions[word.upper()] = _FOREIGN_EYES[word.casefold()]
            elif not has_eye and word.isalpha():
                unknown_at.setdefault(place, set()).add(word.upper())
    if "RA" not in suggestions:
        suggestions.pop("LA", None)  # it is common in surnames
    # One unknown word, where the other names all give the same eye, is probably the other eye.
    for place, candidates in unknown_at.items():
        missing = set(EYES) - known_at.get(place, set())
        if len(candidates) == len(missing) == 1 and not suggestions:
            suggestions[candidates.pop()] = missing.pop()
    return suggestions


def propose(paths: Sequence[str], eyes: Mapping[str, str]) -> list[Proposal]:
    """Propose templates for the most common forms of name. Each template reads its paths in one way only."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for path in paths:
        if templates := _templates_for(path, eyes):
            groups.setdefault(templates, []).append(path)
    # Digits are the safer field, but one template should do for a clinic some of whose IDs have letters.
    for templates in list(groups):
        wider = tuple(text.replace("{patient:digits}", "{patient}") for text in templates)
        if wider != templates and wider in groups:
            groups[wider] += groups.pop(templates)
    commonest = Counter({templates: len(group) for templates, group in groups.items()}).most_common(_MOST_SHAPES)
    return [Proposal(templates, sorted(groups[templates])) for templates, _ in commonest]


def _templates_for(path: str, eyes: Mapping[str, str]) -> tuple[str, ...]:
    folders, _, name = path.rpartition("/")
    stem, extension = posixpath.splitext(name)
    stem, ending = (stem, ".*") if extension[1:].isalnum() and not extension[1:].isdigit() else (name, "")
    pieces = _pieces(stem)
    parts, forms = _label(pieces, eyes)
    if not any("{patient" in part for part in parts) and folders:  # cameras also make a folder for each patient
        pieces = [piece for folder in folders.split("/") for piece in [*_pieces(folder), "/"]] + pieces
        parts, forms = _label(pieces, eyes)
    if not any("{patient" in part or part == "{eye}" for part in parts):
        return ()
    last = max(index for index, part in enumerate(parts) if part.startswith("{") or part == "/")
    brief = "".join(parts[: last + 1]) + ("*" if parts[last] in ("{eye}", "/") else "".join(parts[last + 1 :]) + ending)
    stars_merged = re.sub(r"(?<!\*)\*([-_ ]\*)+(?=.*\{eye)", "*", brief)
    for text in (stars_merged, brief, "".join(parts) + ending):  # the shortest that has only one reading
        templates = tuple(text.replace("{date}", f"{{date:{form}}}") for form in forms or [""])
        with suppress(ValueError):
            if max(len(NameTemplate(each).readings(path, eyes)) for each in templates) == 1:
                return templates
    return ()


def _pieces(stem: str) -> list[str]:
    """Return the words at even indices, and their separators at odd ones. `-` separates only if `_` and ` ` do not."""
    if joined := re.fullmatch(r"(\d+)(O[DS]|[RL]E?)", stem, re.IGNORECASE):
        return [joined[1], "", joined[2]]
    if re.search("[_ ]", stem):
        marks = "_ "
    elif re.fullmatch(r"[\d.]+|.*-.*", stem):
        marks = "-"
    else:
        marks = "."
    word = rf"(?<![^{marks}]){_DATE}(?![^{marks}])|(?<![^{marks}])\d\d-\d\d-\d\d(?![^{marks}])|[^{marks}]+"
    pieces, end = [], 0
    for found in re.finditer(word, stem):
        pieces += [stem[end : found.start()], found[0]]
        end = found.end()
    return (["", *pieces] if pieces and pieces[0] else pieces[1:]) or [""]


def _label(pieces: list[str], eyes: Mapping[str, str]) -> tuple[list[str], tuple[str, ...]]:
    """Replace each word with a field or a star. Return these parts, and the formats that the date may have."""
    words = dict(list(enumerate(pieces))[::2])
    parts = [("*" if piece else "") if index in words else piece for index, piece in enumerate(pieces)]
    dates = {index: found for index, word in words.items() if (found := _date(word))}
    forms: tuple[str, ...] = ()
    if dates:
        index = max(dates, key=lambda each: dates[each].day)  # any other is the date of birth
        if dates[index].day.year > 2001:
            parts[index], forms = "{date}", dates[index].forms
            if (clock := re.fullmatch(_TIME, words.get(index + 2, ""))) and _is_time(clock[0]) and "%H" not in forms[0]:
                parts[index + 2] = "{{time:%H{0}%M{0}%S}}".format(clock[1])
    if sides := [index for index, word in words.items() if word.casefold() in eyes]:
        parts[max(sides, key=lambda index: (len(words[index]) > 1, index))] = "{eye}"
    free = [index for index in words if parts[index] == "*" and index not in dates and _may_be_id(pieces, index)]
    if free:
        parts[free[0]] = "{patient:digits}" if words[free[0]].isdecimal() else "{patient}"
    return parts, forms


def _may_be_id(pieces: list[str], index: int) -> bool:
    """Not a UID, a year's folder, or an image counter."""
    word, before, after = pieces[index], pieces[index - 2] if index else "", "".join(pieces[index + 1 : index + 2])
    if "." in word or _COUNTERS.fullmatch(word) or _COUNTERS.fullmatch(before):
        return False
    if after == "/" and re.fullmatch(r"20[0-3]\d", word):
        return False
    digits = len(re.findall(r"\d", word))
    if index and word.isdecimal():  # a short number after the first word is probably a counter
        return digits >= 4
    return digits >= (1 if after else 3)


def _date(word: str) -> _Date | None:
    if not (found := re.fullmatch(_DATE, word)):
        return None
    separator = found[1] or found[2] or ""
    clock = "%H%M%S" if len(word) > 10 else ""
    for orders in ([_YEAR_FIRST], [_DAY_FIRST, _MONTH_FIRST]):
        forms = tuple(order.format(separator) + clock for order in orders)
        for form in forms:
            with suppress(ValueError):
                if 1900 < (day := read_moment(word, form).date()).year <= date.today().year + 1:
                    return _Date(day, forms)
    return None


def _is_time(word: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.strptime(re.sub(r"\D", "", word), "%H%M%S"))
    return False
