"""Checks the names, notes and dates that people type."""

from __future__ import annotations

import unicodedata
from dataclasses import replace
from datetime import date, datetime, timedelta

from ocupipe.errors import UsageError
from ocupipe.model.identity import EYES, iso_moment
from ocupipe.model.people import Actor

LONGEST_TEXT = 500


def one_line(given: str, what: str) -> str | None:
    """Return the text without surrounding space, or None if it is empty. `what` names it in an error."""
    text = unicodedata.normalize("NFC", given.strip())
    if len(text) > LONGEST_TEXT or any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise UsageError(f"{what} must be one line of at most {LONGEST_TEXT} characters")
    return text or None


def named_actor(who: str | Actor) -> Actor:
    actor = Actor(who) if isinstance(who, str) else who
    if not (name := one_line(actor.name, "your name")):
        raise UsageError("this needs your name")
    return replace(actor, name=name)


def known_eye(given: str) -> str:
    if (eye := given.strip().upper()) not in EYES:
        raise UsageError(f"the eye must be OD or OS, not {given!r}")
    return eye


def past_time(given: str) -> str:
    """Return a day or a time in ISO 8601. A time with a UTC offset is converted to this computer's zone."""
    try:
        parsed = datetime.fromisoformat(given.strip())
        time = iso_moment(parsed.astimezone() if parsed.tzinfo else parsed, with_time=len(given.strip()) > 10)
    except (ValueError, OSError, OverflowError):  # the last two: a time that this system cannot convert
        time = None
    if time is None or time[:10] > (date.today() + timedelta(days=1)).isoformat():
        raise UsageError(f"{given!r} is not a day in the past; write it as 2026-03-01 (year, month, day)")
    return time
