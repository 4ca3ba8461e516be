"""The people in the record: patients, and the staff who act on it."""

from __future__ import annotations

import getpass
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self


@dataclass(frozen=True)
class Patient:
    """A patient. The name, birth date and further fields are stored only if the clinic imports them."""

    key: int
    """The number of the patient's row, which means nothing outside the database."""
    id: str
    """The ID by which the clinic's cameras and other systems know the patient."""
    issuer: str | None = None
    name: str | None = None
    birth_date: str | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    fields_by_day: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The imported fields that belong to one day, such as the eye pressure."""


@dataclass(frozen=True)
class Actor:
    """Whoever acts on the record. Without an account, the name is only what was typed."""

    name: str
    account_id: int | None = None
    address: str | None = None
    """The network address of the browser, or None for a command."""

    @classmethod
    def at_terminal(cls) -> Self:
        try:
            return cls(getpass.getuser())
        except (OSError, KeyError, ImportError):  # the operating system has no name for this user
            return cls("unknown")


def folded(name: str) -> str:
    """Return a form of a name that is equal for all spellings that a reader would take for the same name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
