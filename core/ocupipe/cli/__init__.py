"""The `ocupipe` command. A command imports what it needs when it runs, so that the others start quickly."""

from __future__ import annotations

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ocupipe.cli import maintenance, measuring, queries, register, reviewing, setup, training
from ocupipe.cli.repeated_options import refuse_repeated_options
from ocupipe.errors import UsageError
from ocupipe.plugin.registry import Registry


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ocupipe {version('ocupipe')}")
        raise typer.Exit


def _global_options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Measure fundus photographs and infrared eye images. For research and evaluation; not a medical device.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # those show variables, which may hold patient data
    )
    app.callback()(_global_options)
    for command in (
        *(setup.init, setup.check, setup.plugins, measuring.run, measuring.compare),
        *(queries.results, queries.list_, queries.query, queries.stats, queries.export, queries.report),
        *(reviewing.review, reviewing.sign, maintenance.reprocess),
        *(maintenance.backup, maintenance.restore, maintenance.verify, maintenance.forget, maintenance.readmit),
        *(training.train, training.adapt, training.evaluate),
    ):
        app.command(command.__name__.rstrip("_"))(command)
    app.add_typer(reviewing.followup, name="followup")
    app.add_typer(register.importing, name="import")
    Registry().add_commands(app)
    refuse_repeated_options(app)
    return app


def _set_output_encoding() -> None:
    """Windows would write to a pipe or a file in its ANSI code page, which cannot hold every name."""
    encoding = "utf-8" if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING") else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name that the encoding cannot hold must not end the run
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def main() -> None:
    _set_output_encoding()
    try:
        build_app()(prog_name="ocupipe")
    except (UsageError, OSError) as error:
        print(f"ocupipe: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        from ocupipe.clinic import database_failure

        if (cause := database_failure(error)) is None:
            raise
        advice = "The work was not finished; fix the cause, and repeat the command."
        print(f"ocupipe: the database cannot be used: {cause}. {advice}", file=sys.stderr)
        sys.exit(2)
