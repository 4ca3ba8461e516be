"""Applies a changed pipeline to stored images. Earlier analyses are kept, and an interrupted run loses nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ocupipe.clinic.session import Clinic
from ocupipe.clinic.stored_images import Originals
from ocupipe.engine.outcome import Job, Outcome
from ocupipe.engine.pool.interface import Pool
from ocupipe.model.identity import plain_text
from ocupipe.model.setup import Setup
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.progress import track
from ocupipe.store import Transaction, job_queue
from ocupipe.store.analyses import add_fingerprint, add_outcome, find_outcome, setup_under
from ocupipe.store.captures import capture_exists
from ocupipe.store.derived import refresh_analysed
from ocupipe.store.opening import claim_store
from ocupipe.store.reprocessing import Role, Selection, count_outdated, outdated_after
from ocupipe.store.results import results_of_captures

MISSING = "missing"
OTHER_EYE = "left unchanged, because the result would move to the other eye"
_CAPTURES_PER_PAGE = 500


class Due(NamedTuple):
    """A capture that is to be analysed again."""

    id: int
    sha256: str
    setup: Setup
    shadow: bool


def reprocess(clinic: Clinic, pipeline: Pipeline, pool: Pool[Due], *, patient: str | None = None) -> Counter[str]:
    """Update every capture that has an outcome under this pipeline, or whose source names it. Count them by status.

    A capture keeps its outcome if the new analysis fails, or if it is counted as `MISSING` or `OTHER_EYE`.
    """
    claim_store(clinic.database, clinic.config)
    sources = clinic.config.sources
    roles: dict[str, Role] = {name: "shadow" for name, each in sources.items() if pipeline.name in each.shadow}
    roles |= {name: "pipeline" for name, each in sources.items() if pipeline.name in each.pipeline}
    fingerprints = {name: pipeline.under(each.setup).fingerprint for name, each in sources.items()}
    selection = Selection(pipeline.name, pipeline.fingerprint, fingerprints, roles, patient and plain_text(patient))
    with clinic.database.reading() as transaction:
        total = count_outdated(transaction, selection)
    analysed = _analysed(clinic, pipeline, _due(clinic, selection), pool)
    return Counter(_record(clinic, pipeline, due, outcome) for due, outcome in track(analysed, "Reprocessing", total))


def _due(clinic: Clinic, selection: Selection) -> Iterator[Due]:
    """In pages, because a query that stays open for a day keeps SQLite from trimming its log."""
    setups: dict[str | None, Setup] = {name: each.setup for name, each in clinic.config.sources.items()}
    last_id = 0
    while True:
        with clinic.database.reading() as transaction:
            # A folder that has left the config keeps the setup that it had.
            page = [
                Due(
                    each.id,
                    each.sha256,
                    setups.get(each.source) or setup_under(transaction, each.fingerprint),
                    each.shadow,
                )
                for each in outdated_after(transaction, selection, last_id, _CAPTURES_PER_PAGE)
            ]
        if not page:
            return
        yield from page
        last_id = page[-1].id


def _analysed(
    clinic: Clinic, pipeline: Pipeline, captures: Iterator[Due], pool: Pool[Due]
) -> Iterator[tuple[Due, Outcome | None]]:
    """Each capture with its new outcome, or with None if it was analysed before or its original is missing."""
    originals, preview = Originals(clinic), not clinic.config.keep_originals
    for due in captures:
        while pool.room <= 0:
            yield from pool.collect(0.5)
        with clinic.database.reading() as transaction:
            known = find_outcome(transaction, due.sha256, pipeline.under(due.setup).fingerprint)
        if known or (original := originals.find(due.sha256)) is None:
            yield due, None
        else:
            data, streamed = original
            pool.submit(due, Job(data, pipeline.name, draw=True, preview=preview, setup=due.setup, streamed=streamed))
    while pool.unfinished:
        yield from pool.collect(0.5)


def _record(clinic: Clinic, pipeline: Pipeline, due: Due, outcome: Outcome | None) -> str:
    if outcome and outcome.status not in ("measured", "ungradable"):
        return outcome.status
    pipeline = pipeline.under(due.setup)
    with clinic.writing() as transaction:
        if not capture_exists(transaction, due.id):  # it was erased meanwhile
            return MISSING
        add_fingerprint(transaction, pipeline)
        stored = find_outcome(transaction, due.sha256, pipeline.fingerprint)
        if outcome:
            original = clinic.files.keep(due.sha256) if clinic.config.keep_originals else None
            stored = add_outcome(transaction, clinic.files, due.sha256, pipeline.fingerprint, outcome, original)
        if stored is None:
            return MISSING
        eyes_before = _measured_eyes(transaction, due, pipeline)
        with transaction.begin_nested() as savepoint:
            conditions = job_queue.Conditions(pipeline.fingerprint, "")
            job_queue.set_outcome(transaction, due.id, pipeline.name, stored, conditions, shadow=due.shadow)
            refresh_analysed(transaction, [due.id])
            eyes = _measured_eyes(transaction, due, pipeline)
            if eyes_before - eyes and eyes - eyes_before:
                savepoint.rollback()
                return OTHER_EYE
    return stored.status


def _measured_eyes(transaction: Transaction, due: Due, pipeline: Pipeline) -> set[str]:
    results = results_of_captures(transaction, [due.id])
    return {
        each.eye
        for each in results
        if each.pipeline == pipeline.name and each.measured and each.eye and not each.shadow
    }
