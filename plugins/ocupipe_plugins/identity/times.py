"""Turns a capture time into the values that the identity readers claim."""

from __future__ import annotations

import re
from datetime import datetime

from ocupipe import identity


def capture_time(moment: datetime, *, with_time: bool) -> dict[str, str]:
    """Return `captured_at` as the clock read, and `utc_offset` if it is stated. A placeholder date gives neither."""
    clock_reading = identity.iso_moment(moment, with_time=with_time)
    if clock_reading is None:
        return {}
    values = {"captured_at": clock_reading}
    if with_time and (offset := parse_utc_offset(f"{moment:%z}")):
        values["utc_offset"] = offset
    return values


def parse_time(text: str, form: str) -> datetime:
    """Like `strptime`, but a date without separators needs all its digits: 1032026 may be 1 March or 10 March."""
    moment = datetime.strptime(text, form)
    if any(moment.strftime(codes) not in text for codes in re.findall("(?:%[Yymd]){2,}", form)):
        raise ValueError("the date lacks a leading zero")
    return moment


def parse_utc_offset(text: str) -> str | None:
    """Return an offset such as +0200, +02:00 or Z in the form +02:00, or None if it is not one."""
    text = text.strip(" \0")
    if text in ("Z", "-0000", "-00:00"):
        return "+00:00"
    match = re.fullmatch(r"([+-](?:0[0-9]|1[0-4])):?([0-5][0-9])", text)
    return f"{match[1]}:{match[2]}" if match else None
