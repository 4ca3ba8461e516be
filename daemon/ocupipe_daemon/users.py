"""`ocupipe users`: the accounts with which people sign in to the pages."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ocupipe.config import load_config
from ocupipe.console import ConfigOption, JsonOption, say, say_rows
from ocupipe.errors import UsageError
from ocupipe.model.accounts import ADMIN, ROLES, VIEWER
from ocupipe.model.people import Actor

if TYPE_CHECKING:
    from ocupipe.clinic.accounts import Accounts

users = typer.Typer(help="Add, list, change and remove the accounts for the pages.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME")]
FromStdin = Annotated[bool, typer.Option("--password-stdin", help="Read the password from standard input.")]
_ROLES = "|".join(ROLES)


@contextmanager
def _accounts(config: Path | None, *, create: bool = False) -> Iterator[Accounts]:
    from ocupipe.clinic import Clinic  # slow to import
    from ocupipe.clinic.accounts import Accounts

    with Clinic(load_config(config, required=True), create=create) as clinic:
        yield Accounts(clinic, Actor.at_terminal())


def _warn_if_no_admin(accounts: Accounts) -> None:
    roles = {account.role for account in accounts.all()}
    if not roles:
        problem = "no account is left, so nobody can sign in, and `ocupipe serve` will next start with a token"
    elif ADMIN not in roles:
        problem = "no account is an admin, so nobody can manage accounts or read the audit trail on the pages"
    else:
        return
    print(f"Warning: {problem}. Add an admin with `ocupipe users add NAME --role admin`.", file=sys.stderr)


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n").removeprefix("\ufeff")  # PowerShell's pipes may add that mark
    if not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask for a password; give it with --password-stdin")
    return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))


@users.command()
def add(
    name: Name,
    role: Annotated[str, typer.Option(metavar=_ROLES)] = VIEWER,
    from_stdin: FromStdin = False,
    config: ConfigOption = None,
) -> None:
    """Add an account. Once there is an account, everyone must sign in."""
    with _accounts(config, create=True) as accounts:
        accounts.add(name, role, _password(from_stdin))
        say(f"Added {name} as {role}.")
        _warn_if_no_admin(accounts)


@users.command("list")
def list_(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show each account and its role."""
    with _accounts(config) as accounts:
        say_rows(({"name": each.name, "role": each.role} for each in accounts.all()), as_json=as_json)


@users.command()
def role(name: Name, role: Annotated[str, typer.Argument(metavar=_ROLES)], config: ConfigOption = None) -> None:
    """Change an account's role. The change applies at once to its current logins."""
    with _accounts(config) as accounts:
        accounts.set_role(name, role)
    say(f"{name} now has the role {role}.")


@users.command()
def password(name: Name, from_stdin: FromStdin = False, config: ConfigOption = None) -> None:
    """Give an account a new password, and end its logins."""
    with _accounts(config) as accounts:
        accounts.set_password(name, _password(from_stdin))
    say(f"{name} has a new password.")


@users.command()
def remove(name: Name, config: ConfigOption = None) -> None:
    """Remove an account and end its logins. Its reviews and signatures keep its name."""
    with _accounts(config) as accounts:
        accounts.remove(name)
        say(f"Removed {name}.")
        _warn_if_no_admin(accounts)
