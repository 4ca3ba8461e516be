"""Reads claims from an XML or JSON sidecar, using its folder's `sidecar` setting."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, time
from itertools import islice, product, takewhile
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ocupipe import Claim, identity
from ocupipe.config import Folder
from ocupipe_plugins.identity.times import capture_time, parse_time

_MOST_VALUES, _LONGEST_ID = 4, 128
_ADVICE = {
    "patient": "is too long for an ID",
    "eye": "is not a known word for an eye; add it to eye_names",
    "date": "cannot be read; unless the year comes first, set the folder's date_format",
}
_PARTS = {"date": ("year", "month", "day", "hour", "minute", "second"), "time": ("hour", "minute", "second")}
_NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# Windows writes its own supersets under these names, and .NET declares UTF-16 in text that it then saves as UTF-8.
_MEANT = {"shift_jis": "cp932", "gb2312": "gbk", "euc_kr": "cp949", "utf-16": "utf-8"}
_Children = Callable[[Any, str], Iterator[Any]]


class _Members(list[tuple[str, Any]]):
    """A JSON object, in which a key may come twice."""


def read_values(content: bytes, folder: Folder) -> list[Claim]:
    """A path that leads to several values claims each, which makes a conflict."""
    if not folder.sidecar:
        return []
    try:
        root, children = _parse(content, folder.sidecar.suffix)
    except ValueError as error:
        return [Claim(identity.AMBIGUITY, f"the sidecar is broken: {error}", identity.SIDECAR)]
    paths = folder.sidecar.paths
    texts = {field: _field_texts(root, field, path, children) for field, path in paths.items()}
    claims = []
    for field, advice in _ADVICE.items():
        if field not in paths:
            continue
        if not texts[field]:
            where = paths[field] if isinstance(paths[field], str) else ", ".join(paths[field])
            claims.append(Claim(identity.AMBIGUITY, f"the sidecar has no {field} at {where}", identity.SIDECAR))
        for text in texts[field]:
            values = _claimed_values(field, text, texts.get("time", []), folder)
            if values is None:
                claims.append(
                    Claim(identity.AMBIGUITY, f"the sidecar's {field}, {text[:40]!r}, {advice}", identity.SIDECAR)
                )
            else:
                claims += [Claim(name, value, identity.SIDECAR) for name, value in values.items()]
    if operators := texts.get("operator"):  # a missing operator is no conflict of identity
        claims.append(Claim("operator", ", ".join(operators), identity.SIDECAR))
    return claims


def _claimed_values(field: str, text: str, times: list[str], folder: Folder) -> dict[str, str] | None:
    """Return None if the text cannot be read."""
    if field == "patient":
        return {"patient": text} if len(text) <= _LONGEST_ID else None
    if field == "eye":
        eye = folder.eyes.get(text.casefold())
        return {"eye": eye} if eye else None
    return _capture_time(text, times, folder)


def _parse(content: bytes, suffix: str) -> tuple[Any, _Children]:
    if not content.strip():
        raise ValueError("it is empty")
    try:
        if suffix.lower().endswith(".json"):  # numbers stay as they were typed, as an ID is text
            return json.loads(content, object_pairs_hook=_Members, parse_int=str, parse_float=str), _json_children
        return ElementTree.fromstring(_as_declared(content)), _xml_children
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are not read") from None
    except UnicodeError:
        raise ValueError("it is not UTF-8 or UTF-16 text, nor in an encoding that it declares") from None
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    except (ParseError, LookupError) as error:
        raise ValueError(str(error)) from None


def _as_declared(xml: bytes) -> str | bytes:
    """Decode XML as it declares, because the parser does not support multi-byte encodings such as Shift JIS."""
    if not (declared := re.match(rb"""(?:\xef\xbb\xbf)?<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""", xml)):
        return xml
    encoding = codecs.lookup(declared[1].decode()).name
    return xml.decode("utf-8" if xml.startswith(codecs.BOM_UTF8) else _MEANT.get(encoding, encoding))


def _field_texts(root: Any, field: str, path: str | tuple[str, ...], children: _Children) -> list[str]:
    """Return the texts at a path. A date or time that is split into parts is joined into one text."""
    if isinstance(path, tuple):
        return _joined(field, [_texts(root, each, children) for each in path])
    texts = _texts(root, path, children)
    if texts or field not in _PARTS:
        return texts
    for node in _nodes(root, path, children):
        texts += _joined(field, [_texts(node, part, children) for part in _PARTS[field]])
    return list(dict.fromkeys(texts))[:_MOST_VALUES]


def _joined(field: str, parts: list[list[str]]) -> list[str]:
    """Join the parts of a date or time. If a part has several values, each combination gives a text."""
    texts = []
    for combination in islice(product(*takewhile(bool, parts)), _MOST_VALUES):
        padded = [part.zfill(2) for part in combination]
        if field == "time" and len(padded) >= 2:
            texts.append(":".join(padded))
        elif field == "date" and len(padded) >= 3:
            year, month, day, *clock = padded
            if len(year) != 4:  # with two digits, nothing shows that the parts are in the right order
                texts.append(f"year {year}, month {month}, day {day}")
                continue
            date = f"{year}-{month}-{day}" if month.isdecimal() else f"{day} {month} {year}"
            texts.append(f"{date} {':'.join(clock)}" if len(clock) >= 2 else date)
    return texts


def _nodes(root: Any, path: str, children: _Children) -> list[Any]:
    nodes = [root]
    for step in filter(None, re.split(r"[/\\]", path)):
        nodes = [child for node in nodes for child in children(node, step.strip().casefold())]
    return nodes


def _texts(root: Any, path: str, children: _Children) -> list[str]:
    texts = ((node.text or "") if isinstance(node, Element) else node for node in _nodes(root, path, children))
    return list(dict.fromkeys(text.strip() for text in texts if isinstance(text, str) and text.strip()))[:_MOST_VALUES]


def _xml_children(node: Any, step: str) -> Iterator[Any]:
    """Elements, or else attributes. Namespaces are ignored."""

    def is_named(name: str) -> bool:
        return name.rpartition("}")[2].casefold() == step.removeprefix("@").rpartition(":")[2]

    if isinstance(node, Element):
        elements = [child for child in node if is_named(child.tag) and not step.startswith("@")]
        yield from elements or (value for name, value in node.attrib.items() if is_named(name))


def _json_children(node: Any, step: str) -> Iterator[Any]:
    """A list stands for each of its items, unless the step is a number."""
    if not isinstance(node, list):
        return
    if not isinstance(node, _Members) and step.isdecimal():
        yield from node[int(step) : int(step) + 1]
        return
    for item in [node] if isinstance(node, _Members) else node:
        if isinstance(item, _Members):
            yield from (value for key, value in item if key.casefold() == step)


def _capture_time(text: str, times: list[str], folder: Folder) -> dict[str, str] | None:
    """A placeholder date gives no values. Only `date_format` can say whether the day or the month is first."""
    if not (day := _day(text, folder.date_format)):
        return None
    moment, timed = day
    if len(times) == 1:
        with suppress(ValueError):
            clock = _clock(times[0], folder.time_format)
            moment, timed = datetime.combine(moment, clock, clock.tzinfo or moment.tzinfo), True
    return capture_time(moment, with_time=timed)


def _day(text: str, form: str | None) -> tuple[datetime, bool] | None:
    for whole in (day + clock for day in filter(None, (form, *_NAMED_MONTHS)) for clock in _CLOCKS):
        with suppress(ValueError, re.error):  # the latter if `form` has a clock already
            return parse_time(text, whole), "%H" in whole or "%I" in whole
    if written := re.fullmatch(r"((?:19|2\d)\d\d|0001)([-/.:]?)(\d\d)\2(\d\d)(?:[T _]?(\d.*)|Z|[+-]\d\d:\d\d)?", text):
        year, _, month, day, clock = written.groups()
        with suppress(ValueError):
            return datetime.fromisoformat(f"{year}-{month}-{day}T{clock or '00'}"), bool(clock)
    return None


def _clock(text: str, form: str) -> time:
    with suppress(ValueError):
        return time.fromisoformat(text)
    return datetime.strptime(text, form).timetz()
