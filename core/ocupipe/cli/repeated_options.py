"""Refuses an option that takes one value and is given twice. Typer would silently drop the first value."""

from __future__ import annotations

from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from ocupipe.errors import UsageError


class _StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if (
                count > 1
                and isinstance(option, TyperOption)
                and not (option.multiple or option.is_flag or option.count)
            ):
                raise UsageError(
                    f"{option.opts[0]} is given {count} times, but this command takes only one value for it"
                )
        return super().parse_args(ctx, args)


def refuse_repeated_options(app: typer.Typer) -> None:
    """Apply the rule to every command of `app`, including those in its groups."""
    for command in app.registered_commands:
        if command.cls in (None, TyperCommand):
            command.cls = _StrictCommand
    for group in app.registered_groups:
        if group.typer_instance:
            refuse_repeated_options(group.typer_instance)
