"""Takes files in, hands out the jobs for them, and records their outcomes."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from ocupipe.config import Camera, Config, caller_name
from ocupipe.delivery.worker import plan_changed_visits
from ocupipe.engine.outcome import Job, Outcome
from ocupipe.engine.reading import Streamed, read_chunks, read_for_job
from ocupipe.errors import Skipped, Unreadable
from ocupipe.imaging.files import named_as_image
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.store import Transaction, job_queue
from ocupipe.store.analyses import StoredOutcome, add_fingerprint, add_outcome, find_outcome
from ocupipe.store.callers import Instance, add_new_claims, merge_reencoded, place_for
from ocupipe.store.captures import (
    NOT_AN_IMAGE,
    Arrival,
    drop_if_overwritten,
    original_is_needed,
    paths_with_inode,
    record_arrival,
    record_departure,
)
from ocupipe.store.deliveries import end_pauses
from ocupipe.store.derived import derive_first_identities, derive_some, is_deriving, refresh, refresh_analysed
from ocupipe.store.file_store import BufferedFileStore, StagedFile, name_of, sync_folder_of
from ocupipe.store.health import record_heartbeat
from ocupipe.store.job_queue import Conditions, Task
from ocupipe.store.namings import apply_naming
from ocupipe.store.opening import Declarations, adopt, claim_store, open_database
from ocupipe.store.outbox import queue_flag_alert
from ocupipe.store.outputs import output_changes, stored_outputs, write_outputs
from ocupipe.store.settings import clear_config_problem
from ocupipe.store.sources import find_predecessor, set_source_state, stored_sources, take_over
from ocupipe.store.statistics import store_one_stale_day

__all__ = ["Arrival", "Batch", "Ingest", "Instance", "Task"]


@dataclass
class Batch:
    """A transaction that records files. Their captures are derived together at its end, which is much faster."""

    transaction: Transaction
    files: BufferedFileStore
    unanalysed: set[int] = field(default_factory=set)
    """The captures that have no result yet."""
    changed: set[int] = field(default_factory=set)

    def derive(self) -> None:
        if self.unanalysed:
            self.changed |= derive_first_identities(self.transaction, self.unanalysed - self.changed)
        if self.changed:
            refresh(self.transaction, self.changed)


class Ingest:
    """The queue is in the database and the files are in the store, so a restart loses neither.

    `pipelines` are those that can run. Files wait for the others. `config_is_current` is False while the config file
    holds a newer config that was refused.
    """

    def __init__(self, config: Config, pipelines: Mapping[str, Pipeline], *, config_is_current: bool = True) -> None:
        self._config, self._pipelines = config, pipelines
        # A new version may read files that an older one skipped.
        self._limits = json.dumps(config.limits.model_dump() | {"version": version("ocupipe")})
        declared = Declarations(config)
        self.readers = declared.registry.identity
        self.database = open_database(config, create=True)
        try:
            self.files = claim_store(self.database, config)
            with self.database.writing() as transaction:
                adopt(transaction, declared)
                write_outputs(transaction, output_changes(transaction, config, declared.registry))
                end_pauses(transaction)  # whoever restarts the daemon expects every delivery to be tried at once
                if config_is_current:
                    clear_config_problem(transaction)
                self._register_sources(transaction)
                self._resume_queue(transaction)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.database.close()

    def _register_sources(self, transaction: Transaction) -> None:
        config, sources = self._config, {each.name: each for each in stored_sources(transaction)}
        self.folders = {sources[config.source_name(folder)].id: folder for folder in config.folders}
        self.callers = {title: sources[caller_name(title)].id for title in config.callers}
        self.cameras: dict[int, Camera] = {self.callers[title]: each for title, each in config.callers.items()}
        self.cameras |= self.folders
        self.root_marks = {each.id: each.root_mark for each in sources.values()}
        self._any_retired = any(each.retired_after is not None for each in stored_sources(transaction))
        for setup in {camera.setup for camera in self.cameras.values()}:
            for pipeline in self._pipelines.values():
                add_fingerprint(transaction, pipeline.under(setup))
        self._namings = {
            each: apply_naming(transaction, each, folder, self.readers) for each, folder in self.folders.items()
        }

    def _resume_queue(self, transaction: Transaction) -> None:
        self._rescans = job_queue.rescans_asked(transaction)
        waiting = job_queue.all_tasks(transaction)
        for task in waiting:
            camera = self.cameras.get(task.source_id)
            if camera and task.pipeline not in (camera.shadow if task.shadow else camera.pipeline):
                job_queue.cancel(transaction, task)  # the config has changed since it was queued
                self._enqueue(transaction, task.capture_id, task.source_id, 0, None, is_new=False)
                refresh(transaction, [task.capture_id])
        # A received file is in no folder to be read from again, so one that a new version may read is queued here.
        for capture_id, source_id in job_queue.unanalysed_captures(transaction, self.callers.values()):
            _, waits = self._enqueue(transaction, capture_id, source_id, 0, None, is_new=False)
            if waits:
                refresh(transaction, [capture_id])
        self.files.clear_held({task.sha256 for task in waiting})

    def known_files(self, source_id: int) -> dict[str, str]:
        """Return each recorded file's signature by its path. It is empty for a file that should be read again."""
        camera = self.cameras[source_id]
        conditions = {name: self._conditions(name, source_id) for name in camera.pipeline + camera.shadow}
        with self.database.reading() as transaction:
            return job_queue.known_files(transaction, source_id, conditions)

    def read(self, folder: Path, path: str, alive: Callable[[], object]) -> tuple[bytes, StagedFile | None]:
        """Return a whole file, or the start of a long video together with its copy in the store.

        `alive` is called as each part is read. Raises Skipped or Unreadable.
        """
        content, streamed = read_for_job(folder / path, path, self._config.limits, alive)

        def chunks() -> Iterator[bytes]:
            for chunk in read_chunks(content, streamed):
                alive()
                yield chunk

        return content, self.files.stage(chunks()) if streamed else None

    def paths_with_inode(self, source_id: int, inode: str) -> list[str]:
        with self.database.reading() as transaction:
            return paths_with_inode(transaction, source_id, inode)

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """Open a transaction in which to record several arrivals and departures."""
        with self.database.writing() as transaction:
            batch = Batch(transaction, BufferedFileStore(self.files.root))
            yield batch
            batch.files.flush()
            batch.derive()

    def arrive(self, batch: Batch, source_id: int, file: Arrival) -> tuple[int | None, bool]:
        """Record and queue a file. Return its capture (None if it was erased), and whether it is new at its path."""
        transaction = batch.transaction
        if self._any_retired and (former := find_predecessor(transaction, source_id, file.path, file.sha256)):
            take_over(transaction, source_id, former)
            self._namings[source_id] = apply_naming(transaction, source_id, self.folders[source_id], self.readers)
        return self._record(batch, source_id, self._namings[source_id], file)

    def depart(self, batch: Batch, source_id: int, path: str) -> None:
        record_departure(batch.transaction, source_id, path)

    def receive(self, source_id: int, instance: Instance) -> tuple[int | None, bool]:
        """Like `arrive`, for a received image. On return it is on the disk, and the camera may delete its copy."""
        sha256, claims = hashlib.sha256(instance.content).hexdigest(), self.readers.from_content(instance.content)
        with self.batch() as batch:
            transaction = batch.transaction
            place = place_for(transaction, self.callers.values(), instance, sha256, claims)
            capture_id, is_new = place.capture_id, False
            if capture_id is None:
                file = Arrival(
                    place.path,
                    place.signature,
                    content=instance.content,
                    sha256=sha256,
                    content_claims=claims,
                    priority=time.time(),
                )
                capture_id, is_new = self._record(batch, source_id, 0, file)
            else:
                add_new_claims(transaction, capture_id, claims)
            if capture_id and place.sha256 == sha256:  # the store may have lost it, or its analysis may have failed
                self.files.hold(sha256, instance.content)
                self._enqueue(transaction, capture_id, place.source_id or source_id, time.time(), None, is_new=False)
                batch.changed.add(capture_id)
            if capture_id and place.sha256 in (None, sha256):
                # Ours may be the only copy of a received file, so it is kept whatever its outcome will be.
                batch.files.flush()
                self.files.keep(sha256)
                sync_folder_of(self.files.original(sha256))
        return capture_id, is_new

    def _record(self, batch: Batch, source_id: int, naming: int, file: Arrival) -> tuple[int | None, bool]:
        capture_id, is_new, file = record_arrival(batch.transaction, source_id, naming, file)
        if capture_id:
            was_known, waits = self._enqueue(
                batch.transaction, capture_id, source_id, file.priority, file.refusal, is_new=is_new
            )
            if waits and file.sha256:
                batch.files.hold(file.sha256, file.staged or file.content or b"")
            if was_known or file.refusal:
                batch.changed.add(capture_id)
            else:
                batch.unanalysed.add(capture_id)
        return capture_id, is_new

    def _conditions(self, pipeline: str, source_id: int) -> Conditions:
        runnable = self._pipelines.get(pipeline)
        return Conditions(runnable.under(self.cameras[source_id].setup).fingerprint if runnable else None, self._limits)

    def _fingerprint(self, task: Task) -> str:
        return self._conditions(task.pipeline, task.source_id).fingerprint or ""

    def _enqueue(
        self,
        transaction: Transaction,
        capture_id: int,
        source_id: int,
        priority: float,
        refusal: Outcome | None,
        *,
        is_new: bool,
    ) -> tuple[bool, bool]:
        """Give a capture an outcome for each pipeline. Return whether it had any before, and whether any now waits."""
        camera, earlier = self.cameras[source_id], job_queue.outcomes_of(transaction, capture_id)
        waits = False
        for name in dict.fromkeys(camera.pipeline + camera.shadow):
            conditions, outcome = self._conditions(name, source_id), earlier.get(name)
            shadow = name not in camera.pipeline
            if refusal:
                refused = StoredOutcome(None, refusal.status, refusal.reason)
                job_queue.set_outcome(transaction, capture_id, name, refused, conditions, shadow=shadow)
            elif outcome and outcome.status == "pending":
                waits = True
            elif outcome is None or _is_worth_another_try(outcome, conditions, is_new=is_new):
                job_queue.enqueue(transaction, capture_id, name, conditions, priority, shadow=shadow)
                waits = True
        return bool(earlier), waits

    def backlog(self, *, shadow: bool = False) -> int:
        """Count the clinical tasks, or the shadow ones, that can be analysed now."""
        with self.database.reading() as transaction:
            return job_queue.count_tasks(transaction, self.cameras, self._pipelines, shadow=shadow)

    def next_tasks(self, count: int, *, shadow: bool | None = None) -> list[Task]:
        with self.database.reading() as transaction:
            return job_queue.next_tasks(transaction, self.cameras, self._pipelines, count, shadow=shadow)

    def job_for(self, task: Task) -> Job | Outcome:
        """Return what a worker is to do, or the outcome if there is nothing for a worker."""
        if (file := self.files.original(task.sha256)) is None:
            return Outcome.failure("The file's copy in the store is missing.")
        name, limits = PurePosixPath(task.path).name, self._config.limits
        try:
            data, streamed = read_for_job(file, name, limits)
        except (Unreadable, Skipped) as error:
            return Outcome.refusal(error)
        # A streamed file must not move while a worker reads it, so it goes to its final place now.
        if streamed and (kept := self.files.keep(task.sha256)):
            streamed = Streamed.of(self.files.root / kept)
        return Job(
            data,
            task.pipeline,
            draw=True,
            preview=not self._config.keep_originals,
            named_as_image=named_as_image(task.path),
            setup=self.cameras[task.source_id].setup,
            streamed=streamed,
        )

    def settle_from_earlier(self, tasks: Sequence[Task]) -> dict[Task, str]:
        """Settle each task whose content was already analysed with its fingerprint. Return those tasks' statuses."""
        with self.database.reading() as transaction:
            analysed = [task for task in tasks if find_outcome(transaction, task.sha256, self._fingerprint(task))]
        return {task: status for task in analysed if (status := self._use_earlier_analysis(task))}

    def _use_earlier_analysis(self, task: Task) -> str | None:
        original = None
        with self.database.writing() as transaction:
            earlier = find_outcome(transaction, task.sha256, self._fingerprint(task))
            if earlier and job_queue.tries_of(transaction, task) is not None:  # unless it was erased meanwhile
                original = self._keep(task, earlier.status)
                self._finish(transaction, {task: earlier})
        if original is None:
            self._release([task.sha256])
        return earlier.status if earlier else None

    def settle(self, outcomes: Sequence[tuple[Task, Outcome]]) -> dict[Task, str]:
        """Record the workers' outcomes in one transaction, and return each task's status.

        A task that will be tried again, or that no longer exists, is left out.
        """
        finished: dict[Task, StoredOutcome] = {}
        not_kept = {task.sha256 for task, _ in outcomes}
        files = BufferedFileStore(self.files.root)
        with self.database.writing() as transaction:
            for task, outcome in outcomes:
                if (tries := job_queue.tries_of(transaction, task)) is None:
                    continue
                if outcome.status == "failed" and tries + 1 < self._config.limits.tries:
                    job_queue.requeue(transaction, task)
                    continue
                if original := self._keep(task, outcome.status):
                    not_kept.discard(task.sha256)
                fingerprint = self._fingerprint(task)
                finished[task] = add_outcome(transaction, files, task.sha256, fingerprint, outcome, original)
            files.flush()
            self._finish(transaction, finished)
        if not_kept:
            self._release(not_kept)
        return {task: outcome.status for task, outcome in finished.items()}

    def _finish(self, transaction: Transaction, outcomes: Mapping[Task, StoredOutcome]) -> None:
        for task, outcome in outcomes.items():
            conditions = self._conditions(task.pipeline, task.source_id)
            job_queue.set_outcome(transaction, task.capture_id, task.pipeline, outcome, conditions, shadow=task.shadow)
        refresh_analysed(transaction, {task.capture_id for task in outcomes})
        unneeded: set[str] = set()
        for task, outcome in outcomes.items():
            if task.source_id in self.callers.values():
                unneeded |= merge_reencoded(transaction, self.callers.values(), task.capture_id, task.path)
            if not task.shadow:
                queue_flag_alert(transaction, task.capture_id)
            if outcome.status in NOT_AN_IMAGE:
                drop_if_overwritten(transaction, task.capture_id)
        self.files.delete(unneeded)

    def _keep(self, task: Task, status: str) -> str | None:
        """Return the name of the task's original in the store, if that is to be kept."""
        is_received = task.source_id in self.callers.values()
        if is_received or (self._config.keep_originals and status not in NOT_AN_IMAGE):
            return self.files.keep(task.sha256)
        return None

    def _release(self, hashes: Collection[str]) -> None:
        """Delete the files that are not to be kept, unless another capture needs them."""
        with self.database.writing() as transaction:
            for sha256 in hashes:
                if not original_is_needed(transaction, sha256):
                    self.files.delete([name_of(sha256)])
                elif not job_queue.is_waited_for(transaction, sha256):
                    self.files.release(sha256)

    def derive_some(self) -> bool:
        """Apply changed settings or, when idle, store statistics, for one step. Return whether there was work."""
        with self.database.reading() as transaction:
            settings_changed = is_deriving(transaction)
        if not settings_changed:
            return not self.backlog() and store_one_stale_day(self.database)
        with self.database.writing() as transaction:
            derive_some(transaction)
        return True

    def report_health(self, unread_files: int, states: Mapping[int, Mapping[str, str | None]]) -> bool:
        """Record the heartbeat and each source's state. Return whether a rescan has been asked for."""
        with self.database.writing() as transaction:
            record_heartbeat(transaction, unread_files)
            for source_id, state in states.items():
                set_source_state(transaction, source_id, state)
            removed = [
                each for each in stored_outputs(transaction) if each.place is None and not is_deriving(transaction)
            ]
            rescan = job_queue.rescans_asked(transaction) != self._rescans
        for output in removed:  # they have no worker, but a correction that they cannot get must still be noticed
            plan_changed_visits(self.database, output.id, time.time(), 0)
        return rescan


def _is_worth_another_try(outcome: job_queue.QueuedOutcome, conditions: Conditions, *, is_new: bool) -> bool:
    if outcome.analysis_id:
        return False
    return outcome.conditions != conditions or (is_new and outcome.status in NOT_AN_IMAGE)
