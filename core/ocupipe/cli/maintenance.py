"""Commands that look after the database: back it up, check it, bring it up to date, and erase from it."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import DEFAULT_FILE, load_config
from ocupipe.console import ConfigOption, PatientOption, SchedulerOption, WorkersOption, open_catalogue, say
from ocupipe.errors import UsageError

_MOST_LISTED = 20


def _say_some(lines: Sequence[str]) -> None:
    for line in lines[:_MOST_LISTED]:
        say(f"  {line}")
    if len(lines) > _MOST_LISTED:
        say(f"  ... and {len(lines) - _MOST_LISTED} more")


def _end_cleanly_when_terminated() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")], config: ConfigOption = None
) -> None:
    """Copy the database, the store, the config, its plugins and its models. The daemon may go on running."""
    from ocupipe.records.backup import back_up

    _end_cleanly_when_terminated()
    if missing := back_up(load_config(config, required=True), target):
        say(f"The backup in {target} is INCOMPLETE. `ocupipe verify` may repair these:")
        _say_some(missing)
        raise typer.Exit(1)
    say(f"Backed up to {target}")


def restore(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="A backup.")], config: ConfigOption = None
) -> None:
    """Put a backup in this clinic's place, or in a new folder. What is there now is set aside."""
    from ocupipe.records import restoring

    _end_cleanly_when_terminated()
    restored = restoring.restore(source, config or DEFAULT_FILE)
    say(f"Restored {restored.config.database}. The daemon will take in what the cameras have saved since.")
    if restored.aside:
        say(f"What was there is in {restored.aside}. It holds patients' data, so delete it once you are content.")
    if restored.faults:
        say("The backup was INCOMPLETE. `ocupipe verify` may repair these:")
        _say_some(restored.faults)
        raise typer.Exit(1)


def verify(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what is wrong, and repair nothing.")] = False,
    new_store: Annotated[bool, typer.Option("--new-store", help="The store is lost: make it again.")] = False,
    config: ConfigOption = None,
) -> None:
    """Check the database and the store, and repair what can be. Exits with 1 if a fault remains."""
    from ocupipe.records import Records, verifying
    from ocupipe.store.opening import claim_store

    with Records.open(config) as records:
        if not dry_run:
            deleted = records.config.store is None and not os.path.lexists(records.config.store_folder)
            claim_store(records.database, records.config, may_be_new=new_store or deleted)
        repaired = left = 0
        for fault in verifying.verify(records, repair=not dry_run):
            say(f"{'Repaired' if fault.repaired else 'FAULT'}: {fault.what}")
            repaired, left = repaired + fault.repaired, left + (not fault.repaired)
    say(f"{repaired} fault(s) repaired, {left} left." if repaired or left else "All is sound.")
    raise typer.Exit(int(left > 0))


def reprocess(
    pipeline: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all that the folders name.")] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this patient's images.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    config: ConfigOption = None,
) -> None:
    """Analyse stored images again under a changed pipeline. Earlier analyses and reviews are kept."""
    from ocupipe.engine.pool import open_pool
    from ocupipe.records import Records, reprocessing

    with Records.open(config) as records:
        catalogue, trouble = open_catalogue(records.config), False
        names = [pipeline] if pipeline else sorted(records.config.pipelines_in_use)
        for chosen in [catalogue.ready(name) for name in names]:
            with open_pool(records.config, [chosen], workers, scheduler) as pool:
                counts = reprocessing.reprocess(records, chosen, pool, patient=patient)
            say(f"{chosen.name}: {', '.join(f'{count} {status}' for status, count in counts.items()) or 'up to date'}")
            trouble |= bool(counts.keys() - {"measured", "ungradable"})
    raise typer.Exit(int(trouble))


def forget(
    patient: PatientOption,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Erase a patient's rows and stored pictures for good."""
    from ocupipe.records import Records, forgetting
    from ocupipe.records.restoring import ASIDE

    with Records.open(config) as records:
        own, mentions = forgetting.captures_of(records, patient)
        unfiled = [each for each in mentions if each.filed_under is None]
        known = bool(own) or forgetting.leaves_traces(records, patient)
        if not (known or unfiled or forgetting.is_unscrubbed(records.database)):
            raise UsageError(f"there is no capture of the patient {patient!r}; IDs are text, so leading zeros count")
        if known and not yes:
            typer.confirm(
                f"Erase {len(own)} capture(s) of the patient {patient!r}, with their reviews, for good?", abort=True
            )
        if unfiled:
            say("These have no patient, but their names hold that ID:")
        for each in unfiled:
            say(f"  {each.file}")
        if yes:
            also = [each for each in unfiled if each.likely]
        else:
            also = unfiled if unfiled and typer.confirm("Erase these too?") else []
        say(f"Erased {forgetting.forget(records, patient, [each.capture_id for each in also])} capture(s).")
    left = [each for each in unfiled if each not in also]
    if left:
        why = ", as the ID may stand in them by chance; repeat without --yes to be asked" if yes else ""
        say(f"Not erased{why}:")
        _say_some([each.file for each in left])
    if filed := [each.file for each in mentions if each.filed_under and each.likely]:
        say("These are filed under other patients, and stay, though their names hold that ID:")
        _say_some(filed)
    say("The camera's own files, and any backups, exports and reports, are not touched.")
    _say_some([f"Nor is {each}" for each in sorted(records.config.database.parent.glob(f"{ASIDE}*"))])
    raise typer.Exit(int(yes and bool(left)))


def readmit(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files in the watched folders.")],
    config: ConfigOption = None,
) -> None:
    """Let the daemon take in again files that `forget` has barred."""
    from ocupipe.records import Records, forgetting

    with Records.open(config) as records:
        barred = {file: forgetting.readmit_file(records, file) for file in files}
    for file, was in barred.items():
        say(f"{file}: {'the daemon will take it in' if was else 'it is not barred'}")
