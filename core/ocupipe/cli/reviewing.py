"""`ocupipe review` and `sign`: what the pages do, for scripts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ocupipe.console import ConfigOption, JsonOption, PatientOption, say, say_json, say_result
from ocupipe.errors import UsageError, unknown

ACTIONS = ("accept", "reject", "correct", "choose", "mend", "undo")


def review(
    capture: Annotated[
        int, typer.Argument(metavar="CAPTURE", min=0, max=2**62, help="`capture_id` from `results --json`.")
    ],
    action: Annotated[str, typer.Argument(metavar="|".join(ACTIONS))],
    by: Annotated[str, typer.Option(metavar="NAME", help="The reviewer.")],
    pipeline: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the capture has several.")] = None,
    position: Annotated[str | None, typer.Option(metavar="left|right", help="Which eye, in a picture of two.")] = None,
    note: Annotated[str, typer.Option(metavar="TEXT")] = "",
    revision: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Refuse unless the result is still this one.")
    ] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="For mend; '' detaches the image.")] = None,
    eye: Annotated[str | None, typer.Option(metavar="OD|OS", help="For mend.")] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY", help="For mend: when it was taken, as 2026-03-01.")] = None,
    shapes: Annotated[Path | None, typer.Option(metavar="FILE", help="For correct: JSON, as `shapes` is.")] = None,
    subject: Annotated[str | None, typer.Option(metavar="NAME", help="For correct, if the image was refused.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Judge a result, correct its shapes, choose it among an eye's shots, mend its identity, or undo that."""
    from ocupipe.records import Records
    from ocupipe.records.reviewing import Reviewer

    if action not in ACTIONS:
        raise UsageError(unknown("action", action, ACTIONS))
    for owner, options in {"mend": (patient, eye, date), "correct": (shapes, subject)}.items():
        if action != owner and any(option is not None for option in options):
            raise UsageError(f"{action} does not take the options of {owner}")
    with Records.open(config) as records:
        found = _one(records.of_capture(capture), pipeline, position, action == "mend", eye is not None)
        seen, reviewer = found | {"revision": revision or found["revision"]}, Reviewer(records, by)
        if action == "mend":
            reviewer.mend(seen, patient, eye, note, date)
        elif action == "correct":
            reviewer.correct(seen, _read_shapes(shapes), note, subject)
        else:
            getattr(reviewer, action)(seen, note)
        for record in records.of_capture(capture):
            if (record["pipeline"], record["position"]) == (found["pipeline"], found["position"]):
                say_result(record, records.quantity_catalogue, as_json=as_json)


def sign(
    decision: Annotated[str, typer.Argument(metavar="DECISION|undo", help="One of the config's, such as refer.")],
    patient: PatientOption,
    day: Annotated[str, typer.Option("--day", metavar="DAY", help="The visit's, such as 2026-03-01.")],
    by: Annotated[str, typer.Option(metavar="NAME", help="The grader.")],
    note: Annotated[str, typer.Option(metavar="TEXT")] = "",
    revision: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Refuse unless the visit is still this one.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Sign a visit with a decision, or undo its last signature."""
    from ocupipe.records import Records
    from ocupipe.records.patient import decision_in_words
    from ocupipe.records.signing import Signer, visit_on

    with Records.open(config) as records:
        if decision == "undo":
            Signer(records, by).undo(patient, day, note, revision)
        else:
            Signer(records, by).sign(patient, day, decision, note, revision)
        visit = visit_on(records, patient, day)
    if as_json:
        say_json(visit)
    else:
        say(decision_in_words(visit) if visit else "Undone. The visit has no picture left, so it is no more.")


def _one(
    records: Sequence[dict[str, Any]], pipeline: str | None, position: str | None, mending: bool, of_eye: bool
) -> dict[str, Any]:
    """A mend is of the capture, so any of its results will do, unless it is of one of two eyes."""
    if not records:
        raise UsageError(
            "there is no such capture, or it has no result yet; `ocupipe results --json` gives each capture_id"
        )
    for name, wanted, needed in (("pipeline", pipeline, not mending), ("position", position, not mending or of_eye)):
        choices = {record[name] for record in records} - {None}
        if wanted is not None and wanted not in choices:
            raise UsageError(unknown(f"{name} of this capture", wanted, choices))
        if wanted is None and needed and len(choices) > 1:
            raise UsageError(
                f"this capture has several results; say which with --{name}: {' or '.join(sorted(choices))}"
            )
        records = [record for record in records if wanted in (None, record[name])]
    return records[0]


def _read_shapes(file: Path | None) -> Any:
    if file is None:
        raise UsageError("correct needs --shapes FILE")
    try:
        return json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON: {error}") from None
