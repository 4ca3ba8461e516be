"""`ocupipe import patients`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import load_config
from ocupipe.console import ConfigOption, say
from ocupipe.errors import UsageError, unknown
from ocupipe.model.people import Actor

importing = typer.Typer(
    help="Import data from the clinic's other systems.", no_args_is_help=True, rich_markup_mode=None
)


@importing.command()
def patients(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or xlsx file with the column `patient`.")],
    dates: Annotated[
        str | None, typer.Option(metavar="day-first|month-first", help="How to read a date such as 01/02/1960.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as cp1250. [default: UTF-8, UTF-16 or Windows-1252]")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Add or update patients' names, birth dates and further columns. If any row is bad, nothing is imported."""
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.register import import_patients
    from ocupipe.clinic.register_file import DATE_ORDERS

    order = next((each for each in DATE_ORDERS if each == dates), None)
    if dates and not order:
        raise UsageError(unknown("order of dates", dates, DATE_ORDERS))
    with Clinic(load_config(config, required=True), create=True) as clinic:
        summary = import_patients(clinic, file, Actor.at_terminal(), dates=order, encoding=encoding)
    say(f"Patients: {summary.added} added, {summary.updated} updated, {summary.unchanged} unchanged.")
    if summary.encoding == "cp1252" and not encoding:
        say("The file was read as Windows-1252. If names have wrong letters, import it again with --encoding.")
    if summary.lost_zeros:
        imported, with_zeros = next(iter(summary.lost_zeros.items()))
        say(
            f"Warning: {len(summary.lost_zeros)} ID(s) may have lost their leading zeros. For example, the file has "
            f"{imported} and the images have {with_zeros}. They count as different patients."
        )
