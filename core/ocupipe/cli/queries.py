"""Commands that get answers out of the database."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from ocupipe.console import ConfigOption, JsonOption, PatientOption, say, say_result, say_rows
from ocupipe.errors import UsageError, unknown
from ocupipe.model.filters import Filters
from ocupipe.model.identity import in_words
from ocupipe.model.statistics import DIMENSIONS, FIGURES

PatientFilter = Annotated[str | None, typer.Option(metavar="ID", help="Only this patient.")]
EyeFilter = Annotated[str | None, typer.Option(metavar="OD|OS", help="Only this eye.")]
SinceFilter = Annotated[str | None, typer.Option(metavar="DAY", help="From this day on, such as 2026-03-01.")]
UntilFilter = Annotated[str | None, typer.Option(metavar="DAY", help="Up to and including this day.")]
FolderFilter = Annotated[str | None, typer.Option(metavar="PATH", help="Only this watched folder, or this camera.")]
PipelineFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this pipeline.")]
StatusFilter = Annotated[
    str | None, typer.Option(metavar="NAME", help="measured, ungradable, rejected, skipped or failed.")
]
SubjectFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only measured images of this modality.")]
FlaggedFilter = Annotated[bool, typer.Option("--flagged", help="Only those flagged for review.")]
WhereFilter = Annotated[
    list[str] | None, typer.Option(metavar="TEST", help="Such as 'confidence<0.6'. May be repeated.")
]


def _filters(context: typer.Context) -> Filters:
    given = {field.name: context.params[field.name] for field in fields(Filters)}
    return Filters(**{name: value for name, value in given.items() if value is not None})


def results(
    context: typer.Context,
    patient: PatientFilter = None,
    eye: EyeFilter = None,
    since: SinceFilter = None,
    until: UntilFilter = None,
    folder: FolderFilter = None,
    pipeline: PipelineFilter = None,
    status: StatusFilter = None,
    subject: SubjectFilter = None,
    flagged: FlaggedFilter = False,
    where: WhereFilter = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List each capture's current outcome under each of its pipelines."""
    from ocupipe.clinic import Clinic

    with Clinic.open(config) as clinic:
        catalogue = clinic.catalogue
        for line in clinic.lines(_filters(context)):
            say_result(line, catalogue, as_json=as_json)


def list_(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    patient: PatientFilter = None,
    since: SinceFilter = None,
    until: UntilFilter = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Answer one of a clinic's usual questions. NAME is one of:

    \b
    queue          the visits that wait for a decision, the most urgent first
    decisions      the decision on each visit, with its grader and note
    followups      the open retakes, referrals and recalls
    flagged        the flagged results that nobody has reviewed or signed
    retakes        who needs a retake, and why
    history        both eyes, visit by visit
    disagreements  the images of one eye that differ by more than noise
    asymmetry      the difference between the eyes in each visit
    rises          the measurements that have worsened by more than noise
    incomparable   the visits that cannot be compared, and the remedy
    incomplete     the visits that lack an eye
    identities     the missing or conflicting patients, eyes and dates
    unseen         the imported patients who have no visit
    cameras        the number of images and the ungradable share of each camera
    audit          who saw, changed or exported which patient
    """
    from ocupipe.clinic import Clinic

    with Clinic.open(config) as clinic:
        say_rows(clinic.listing(name, Filters(patient=patient, since=since, until=until)), as_json=as_json)


def query(
    sql: Annotated[str, typer.Argument(metavar="SQL")], as_json: JsonOption = False, config: ConfigOption = None
) -> None:
    """Run one SQL statement, which may only read."""
    from ocupipe.clinic import Clinic

    with Clinic.open(config) as clinic:
        say_rows(clinic.query(sql), as_json=as_json)


def stats(
    by: Annotated[str, typer.Option(metavar="GROUP", help="camera, photographer, grader or month.")] = "camera",
    since: SinceFilter = None,
    until: UntilFilter = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show how the programme is doing in each month, and warn of a camera whose results have drifted."""
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.statistics import programme_statistics

    dimension = next((each for each in DIMENSIONS if each == by), None)
    if dimension is None:
        raise UsageError(unknown("group", by, DIMENSIONS))
    with Clinic.open(config) as clinic:
        found = programme_statistics(clinic, since, until)
    rows = []
    for totals in found.monthly[dimension]:
        row: dict[str, object] = {"month": totals.month}
        if dimension != "month":
            row[dimension] = totals.key if as_json else totals.name
        row |= {name: totals.value(name) if as_json else totals.text(name) for name in FIGURES}
        if dimension == "camera" and as_json:
            own = [each for each in found.drifts if (each.camera, each.month) == (totals.key, totals.month)]
            row["drift"] = in_words(each.description for each in own)
        rows.append(row)
    say_rows(rows, as_json=as_json)
    for drift in () if as_json else found.warnings:
        say(f"Warning of drift. {drift.sentence}")


def export(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write; for `labelled`, a new folder.")],
    form: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="NAME", help="csv, xlsx, parquet, json, fhir or labelled. [default: FILE's suffix]"
        ),
    ] = None,
    wide: Annotated[
        bool, typer.Option("--wide", help="Write one row for each image and eye, with all its pipelines.")
    ] = False,
    patient: PatientFilter = None,
    eye: EyeFilter = None,
    since: SinceFilter = None,
    until: UntilFilter = None,
    folder: FolderFilter = None,
    pipeline: PipelineFilter = None,
    status: StatusFilter = None,
    subject: SubjectFilter = None,
    flagged: FlaggedFilter = False,
    where: WhereFilter = None,
    config: ConfigOption = None,
) -> None:
    """Write results to a file, or reviewed images to a labelled folder for `train`."""
    from ocupipe.clinic import Clinic, reporting

    with Clinic.open(config) as clinic:
        exported = reporting.export(clinic, out, (form or out.suffix[1:]).lower(), _filters(context), wide=wide)
    for what, count in exported.left_out.items():
        typer.echo(f"Left out {count} {what}.", err=True)
    say(f"Wrote {exported.count} result(s) to {out}")


def report(
    patient: PatientOption,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The PDF to write.")],
    config: ConfigOption = None,
) -> None:
    """Write a patient's report as a PDF, with the latest visit first."""
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.reporting import write_report

    with Clinic.open(config) as clinic:
        visits, without_font = write_report(clinic, patient, out)
    say(f"Wrote {visits} visit(s) to {out}")
    if without_font:
        say(f"No installed font has {''.join(sorted(without_font))}, so their code points are printed beside them.")
