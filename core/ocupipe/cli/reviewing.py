"""`ocupipe review`, `sign` and `followup`: what a grader does on the pages, for scripts."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace as with_fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ocupipe.console import ConfigOption, JsonOption, PatientOption, say, say_json, say_result
from ocupipe.errors import UsageError, unknown
from ocupipe.model.filters import Filters
from ocupipe.model.messages import GraderFinding

if TYPE_CHECKING:
    from ocupipe.model.patient_record import PatientRecord
    from ocupipe.model.results import Result

ACTIONS = ("accept", "reject", "exclude", "correct", "choose", "mend", "undo")
ByOption = Annotated[str, typer.Option(metavar="NAME", help="Your name.")]
NoteOption = Annotated[str, typer.Option(metavar="TEXT", help="A note, on one line.")]
FollowUpId = Annotated[int, typer.Argument(metavar="ID", min=0, max=2**62, help="As `list followups` shows it.")]
followup = typer.Typer(help="Close a retake, a referral or a recall, or undo that.", no_args_is_help=True)


def review(
    capture: Annotated[
        int, typer.Argument(metavar="CAPTURE", min=0, max=2**62, help="`capture_id` from `results --json`.")
    ],
    action: Annotated[str, typer.Argument(metavar="|".join(ACTIONS))],
    by: ByOption,
    pipeline: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the capture has several.")] = None,
    position: Annotated[str | None, typer.Option(metavar="left|right", help="Which eye, in an image of two.")] = None,
    note: NoteOption = "",
    revision: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Refuse if the result has changed since.")
    ] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="For mend. '' removes the patient.")] = None,
    eye: Annotated[str | None, typer.Option(metavar="OD|OS", help="For mend.")] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY", help="For mend: when it was taken, as 2026-03-01.")] = None,
    shapes: Annotated[Path | None, typer.Option(metavar="FILE", help="For correct: JSON, like `shapes`.")] = None,
    subject: Annotated[
        str | None, typer.Option(metavar="NAME", help="For correct: a refused image's modality.")
    ] = None,
    category: Annotated[list[str] | None, typer.Option(metavar="NAME=LABEL", help="For correct: a new label.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Review one result. ACTION is one of:

    \b
    accept   agree with the result
    reject   say that this pipeline's result is wrong
    exclude  reject the image under every pipeline
    correct  give new outlines or a new category
    choose   select this image as the one that counts for its eye
    mend     correct the identity: the patient, the eye or the date
    undo     undo the last of these
    """
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.reviewing import Reviewer

    _check_action(action, {"mend": (patient, eye, date), "correct": (shapes, subject, category or None)})
    with Clinic.open(config) as clinic:
        of_whole_image = action in ("mend", "exclude")
        results = _narrowed(clinic.results_of(capture), "pipeline", pipeline, needed=not of_whole_image)
        found = _narrowed(results, "position", position, needed=not of_whole_image or eye is not None)[0]
        seen, reviewer = with_fields(found, revision=revision or found.revision), Reviewer(clinic, by)
        if action == "mend":
            reviewer.correct_identity(seen, patient, eye, note, date)
        elif action == "correct" and category and not shapes:
            reviewer.correct_categories(seen, dict(_pair(each, "=", "NAME=LABEL") for each in category), note)
        elif action == "correct":
            reviewer.correct(seen, _read_shapes(None if category else shapes), note, subject)
        else:
            getattr(reviewer, "select" if action == "choose" else action)(seen, note)
        for result in (each for each in clinic.results_of(capture) if each.key == found.key):
            say_result(clinic.line_of(result), clinic.catalogue, as_json=as_json)
            if action == "mend" and result.patient:
                typer.echo(_destination(result, clinic.record_of(result.patient)), err=True)


def _check_action(action: str, options_by_action: Mapping[str, Sequence[object]]) -> None:
    if action not in ACTIONS:
        raise UsageError(unknown("action", action, ACTIONS))
    for owner, options in options_by_action.items():
        if action != owner and any(option is not None for option in options):
            raise UsageError(f"{action} does not take the options of {owner}")


def _destination(result: Result, record: PatientRecord) -> str:
    """Say which visit an image has joined. Without a date, that may not be the one that the grader expects."""
    advice = "" if result.dated else " It has no date; give --date to put it in the visit of another day."
    visit = next((each for each in record.visits if each.id == result.visit_id), None)
    if visit is None:
        return f"The image is in no visit.{advice}"
    others = len({each.capture.id for each in visit.results} - {result.capture.id})
    return f"The image is in the visit of {visit.day}, with {others or 'no'} other image(s).{advice}"


def sign(
    decision: Annotated[str, typer.Argument(metavar="DECISION|undo", help="One of the config's, such as refer.")],
    patient: PatientOption,
    day: Annotated[str, typer.Option("--day", metavar="DAY", help="The day of the visit, such as 2026-03-01.")],
    by: ByOption,
    note: NoteOption = "",
    eye: Annotated[
        list[str] | None, typer.Option(metavar="OD|OS", help="For a retake: its eye. Default: both.")
    ] = None,
    modality: Annotated[str | None, typer.Option(metavar="NAME", help="For a retake: only this modality.")] = None,
    finding: Annotated[list[str] | None, typer.Option(metavar="EYE:NAME", help="Such as OD:retinopathy.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace another grader's decision.")] = False,
    revision: Annotated[str | None, typer.Option(metavar="TEXT", help="Refuse if the visit has changed since.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Sign a visit with a decision, or undo its last signature."""
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.grading import Grader
    from ocupipe.reports.lines import visit_line
    from ocupipe.reports.wording import decision_in_words

    with Clinic.open(config) as clinic:
        grader, problems = Grader(clinic, by), []
        was_open = {row["id"] for row in clinic.listing("followups", Filters(patient=patient))}
        if decision == "undo":
            grader.undo(patient, day, note, revision)
        else:
            findings = [GraderFinding(*_pair(each, ":", "EYE:NAME")) for each in finding or ()]
            problems = grader.sign(
                patient,
                day,
                decision,
                note,
                revision=revision,
                replace=replace,
                findings=findings,
                eyes=eye or (),
                modality=modality,
            )
        record = clinic.record_of(patient)
    visit = record.visit_on(day)
    status = record.statuses[visit.id] if visit else None
    if as_json:
        say_json(visit_line(status) if status else None)
    else:
        say(
            decision_in_words(status) if status else "Signature undone. The visit was removed because it has no images."
        )
    for each in (each for each in record.follow_ups if each.key.day == day):
        if each.status.state == "open" or each.id in was_open:
            state = "open" if each.status.state == "open" else "no longer open"
            typer.echo(f"Follow-up {each.id} is {state}: {each.key.kind} {each.key.eye}".rstrip() + ".", err=True)
    for problem in problems:
        typer.echo(f"Warning: {problem}.", err=True)


@followup.command()
def close(
    follow_up_id: FollowUpId,
    by: ByOption,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why nothing more is owed to the patient.")],
    config: ConfigOption = None,
) -> None:
    """Close a follow-up."""
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.follow_ups import close_follow_up

    with Clinic.open(config) as clinic:
        closed = close_follow_up(clinic, follow_up_id, by, reason)
    undo = f"ocupipe followup reopen {closed.id}"
    say(f"Closed the {closed.key.kind} of the patient {closed.patient}. To undo that: {undo}")


@followup.command()
def reopen(follow_up_id: FollowUpId, by: ByOption, config: ConfigOption = None) -> None:
    """Undo the closing of a follow-up."""
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.follow_ups import reopen_follow_up

    with Clinic.open(config) as clinic:
        reopened = reopen_follow_up(clinic, follow_up_id, by)
    say(f"The {reopened.key.kind} of the patient {reopened.patient} is open again.")


def _narrowed(results: Sequence[Result], name: str, wanted: str | None, *, needed: bool) -> list[Result]:
    """Keep the results with this `pipeline` or `position`. Shadow results count only if they are asked for."""
    if not results:
        raise UsageError(
            "there is no such capture, or it has no result yet; `ocupipe results --json` gives each capture_id"
        )
    if wanted is None:
        results = [each for each in results if not each.shadow] or results
    choices = {getattr(result, name) for result in results} - {None}
    if wanted is not None and wanted not in choices:
        raise UsageError(unknown(f"{name} of this capture", wanted, choices))
    if wanted is None and needed and len(choices) > 1:
        raise UsageError(f"this capture has several results; say which with --{name}: {' or '.join(sorted(choices))}")
    return [result for result in results if wanted in (None, getattr(result, name))]


def _pair(text: str, separator: str, form: str) -> tuple[str, str]:
    first, found, second = text.partition(separator)
    if not found:
        raise UsageError(f"cannot read {text!r}; write it as {form}")
    return first.strip(), second.strip()


def _read_shapes(file: Path | None) -> Any:
    if file is None:
        raise UsageError("correct needs either --shapes FILE or --category NAME=LABEL")
    try:
        return json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON: {error}") from None
