"""The accounts with which people sign in to the pages, and their logins."""

from __future__ import annotations

from dataclasses import dataclass, field

VIEWER, GRADER, ADMIN = ROLES = ("viewer", "grader", "admin")
"""Each role may do everything that the roles before it may."""


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    role: str
    password_hash: str = field(repr=False)


@dataclass(frozen=True)
class Login:
    """One browser that is signed in. Only the browser keeps the secret; the database has its hash."""

    secret: str = field(repr=False)
    account: Account
    active_at: float
    """The time of the last activity, in seconds since 1970."""
