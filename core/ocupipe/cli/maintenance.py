"""Commands that maintain the record: back it up, restore it, check it, update it, and erase from it."""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ocupipe.config import DEFAULT_FILE, load_config
from ocupipe.console import ConfigOption, PatientOption, SchedulerOption, WorkersOption, open_catalogue, say
from ocupipe.errors import UsageError

if TYPE_CHECKING:
    from ocupipe.clinic.erasing import Mention

_MOST_LISTED = 20


def _say_list(heading: str, lines: Sequence[str], most: int = _MOST_LISTED) -> None:
    if lines:
        say(heading)
    for line in lines[:most]:
        say(f"  {line}")
    if len(lines) > most:
        say(f"  ... and {len(lines) - most} more")


def _end_cleanly_when_terminated() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")], config: ConfigOption = None
) -> None:
    """Copy the database, the store, the config, its plugins and its models. The daemon may keep running."""
    from ocupipe.clinic.backup import back_up

    _end_cleanly_when_terminated()
    if missing := back_up(load_config(config, required=True), target):
        _say_list(f"The backup in {target} is INCOMPLETE. `ocupipe verify` may repair these:", missing)
        raise typer.Exit(1)
    say(f"Backed up to {target}")


def restore(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="A backup.")], config: ConfigOption = None
) -> None:
    """Put back from a backup what this clinic has lost, and keep later work. Exits with 1 if anything is not kept."""
    from ocupipe.clinic import restoring

    _end_cleanly_when_terminated()
    restored = restoring.restore(source, config or DEFAULT_FILE)
    say(f"Restored {restored.config.database}.")
    for note in restored.notes:
        say(note)
    _say_list("The backup was INCOMPLETE. `ocupipe verify` may repair these:", restored.faults)
    _say_list("NOT KEPT:", restored.lost, most=len(restored.lost))
    if restored.aside:
        advice = "Keep it until you have dealt with the list above" if restored.lost else "Delete it after a check"
        say(f"What was replaced is in {restored.aside}. It holds patients' data. {advice}.")
    raise typer.Exit(1 if restored.faults or restored.lost else 0)


def verify(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what is wrong, and repair nothing.")] = False,
    new_store: Annotated[bool, typer.Option("--new-store", help="The store is lost: make it again.")] = False,
    config: ConfigOption = None,
) -> None:
    """Check the database and the store, and repair what can be repaired. Exits with 1 if a fault remains."""
    from ocupipe.clinic import Clinic, verifying

    with Clinic.open(config) as clinic:
        if not dry_run:
            verifying.prepare_store(clinic, start_anew=new_store)
        repaired = left = 0
        for fault in verifying.verify(clinic, repair=not dry_run):
            say(f"{'Repaired' if fault.repaired else 'FAULT'}: {fault.what}")
            repaired, left = repaired + fault.repaired, left + (not fault.repaired)
    say(f"{repaired} fault(s) repaired, {left} left." if repaired or left else "No fault was found.")
    raise typer.Exit(1 if left else 0)


def reprocess(
    pipeline: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all that the config uses.")] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this patient's images.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    config: ConfigOption = None,
) -> None:
    """Analyse stored images again with a changed pipeline. Earlier analyses and reviews are kept."""
    from ocupipe.clinic import Clinic, reprocessing
    from ocupipe.engine.pool import open_pool

    with Clinic.open(config) as clinic:
        catalogue, statuses = open_catalogue(clinic.config), set[str]()
        names = [pipeline] if pipeline else sorted(clinic.config.pipelines_in_use)
        for chosen in [catalogue.ready(name) for name in names]:
            with open_pool(clinic.config, [chosen], workers, scheduler) as pool:
                counts = reprocessing.reprocess(clinic, chosen, pool, patient=patient)
            say(f"{chosen.name}: {', '.join(f'{count} {status}' for status, count in counts.items()) or 'up to date'}")
            statuses.update(counts)
    raise typer.Exit(0 if statuses <= {"measured", "ungradable"} else 1)


def forget(
    patient: PatientOption,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Permanently erase a patient's record and stored images."""
    from ocupipe.clinic import Clinic, erasing
    from ocupipe.clinic.restoring import folders_set_aside

    with Clinic.open(config) as clinic:
        traces = erasing.find_traces(clinic, patient)
        unfiled = [each for each in traces.mentions if each.filed_under is None]
        if not (traces.on_record or unfiled or erasing.is_unfinished(clinic)):
            raise UsageError(f"there is no record of the patient {patient!r}; IDs are text, so leading zeros count")
        if traces.on_record and not yes:
            question = f"Permanently erase the patient {patient!r}, with {traces.captures} capture(s) and all gradings?"
            typer.confirm(question, abort=True)
        also = _unfiled_to_erase(unfiled, ask=not yes)
        count = erasing.forget(clinic, patient, [each.capture_id for each in also])
        say(f"Erased {count} capture(s), and everything else that was recorded under this ID.")
    left = [each.file for each in unfiled if each not in also]
    why = ", because the ID may be in their names by chance; repeat without --yes to be asked" if yes else ""
    _say_list(f"Not erased{why}:", left)
    filed = [each.file for each in traces.mentions if each.filed_under and each.likely]
    _say_list("These are filed under other patients, so they were kept, although their names contain that ID:", filed)
    if traces.reports_at_receivers:
        say(f"{traces.reports_at_receivers} delivered report(s) stay at their receivers, and must be removed there.")
    say("The cameras' own files, backups, exports and saved reports were not changed.")
    _say_list(
        "These folders from earlier restores were not changed either:", list(map(str, folders_set_aside(clinic.config)))
    )
    raise typer.Exit(1 if yes and left else 0)


def _unfiled_to_erase(unfiled: list[Mention], *, ask: bool) -> list[Mention]:
    heading = "These captures have no patient, but their names contain that ID:"
    _say_list(heading, [each.file for each in unfiled], most=len(unfiled))
    if not ask:
        return [each for each in unfiled if each.likely]
    return unfiled if unfiled and typer.confirm("Erase these too?") else []


def readmit(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files in the watched folders.")],
    config: ConfigOption = None,
) -> None:
    """Let the daemon take in files again that `forget` has banned."""
    from ocupipe.clinic import Clinic, erasing

    with Clinic.open(config) as clinic:
        banned = {file: erasing.readmit_file(clinic, file) for file in files}
    for file, was_banned in banned.items():
        say(f"{file}: {'the daemon will take it in' if was_banned else 'it is not banned'}")
