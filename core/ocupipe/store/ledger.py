"""The daemon's book: which captures still wait for which pipeline, and how each one ended."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePosixPath

from sqlalchemy import ColumnElement, Connection, and_, bindparam, delete, exists, func, insert, select, update

from ocupipe.config import Camera, Config, caller_name
from ocupipe.engine.outcome import Job, Outcome
from ocupipe.engine.reading import read_for_job
from ocupipe.errors import Skipped, Unreadable
from ocupipe.imaging.files import named_as_image, read_file
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.store.analyses import Ending, add_fingerprint, add_outcome, find_analysis
from ocupipe.store.callers import Instance, place_for
from ocupipe.store.captures import Arrival, drop_if_overwritten, record_arrival
from ocupipe.store.database import Database, now
from ocupipe.store.derived import derive_first_identity, derive_some, is_deriving, refresh, refresh_analysed
from ocupipe.store.namings import apply_naming
from ocupipe.store.opening import Declarations, adopt, claim_store
from ocupipe.store.outbox import tell_of_flags
from ocupipe.store.outputs import output_changes, write_outputs
from ocupipe.store.schema import NOT_A_PICTURE, PENDING, captures, clinic, daemon, outcomes, sources
from ocupipe.store.sources import find_predecessor, id_of_source, take_over
from ocupipe.store.vault import make_lasting

_OF_CAPTURE = select(outcomes).where(outcomes.c.capture_id == bindparam("capture"))
_THIS_OUTCOME = (outcomes.c.capture_id == bindparam("capture")) & (outcomes.c.pipeline == bindparam("name"))
_TRIES = select(outcomes.c.tries).where(_THIS_OUTCOME, outcomes.c.status == PENDING)
_UPDATE_OUTCOME = update(outcomes).where(_THIS_OUTCOME)
_SET_OUTCOME = insert(outcomes).prefix_with("OR REPLACE")
_WAITING = select(outcomes.c.capture_id, outcomes.c.pipeline, captures.c.sha256, captures.c.source_id, captures.c.path)
_WAITING = _WAITING.join(captures).where(outcomes.c.status == PENDING)
_WAITING_FOR_CONTENT = _WAITING.where(captures.c.sha256 == bindparam("sha256")).limit(2)


@dataclass(frozen=True)
class Task:
    capture_id: int
    pipeline: str
    sha256: str
    source_id: int
    path: str


class Ledger:
    """One daemon's writes. The queue is in the database and the bytes in the vault, so a restart loses neither.

    `pipelines` are those that can run. Files wait for the others.
    """

    def __init__(self, config: Config, database: Database, pipelines: Mapping[str, Pipeline]) -> None:
        self.database, self.vault = database, claim_store(database, config)
        self._config, self._pipelines = config, pipelines
        self._limits = config.limits.model_dump_json()
        declared = Declarations(config)
        self.readers = declared.registry.identity
        with database.writing() as connection:
            adopt(connection, declared)
            write_outputs(connection, output_changes(connection, config, declared.registry))
            self.folders = {id_of_source(connection, config.source_name(folder)): folder for folder in config.folders}
            self.callers = {title: id_of_source(connection, caller_name(title)) for title in config.callers}
            self._received = set(self.callers.values())
            self.cameras: dict[int, Camera] = {self.callers[title]: each for title, each in config.callers.items()}
            self.cameras |= self.folders
            for pipeline, setup in product(pipelines.values(), {each.setup for each in self.cameras.values()}):
                add_fingerprint(connection, pipeline.under(setup))
            self._namings = {
                each: apply_naming(connection, each, folder, self.readers) for each, folder in self.folders.items()
            }
            self._any_retired = connection.scalar(select(exists().where(sources.c.retired_after.is_not(None))))
            self._rescans = connection.scalar(select(clinic.c.rescans))
            waiting = [Task(*row) for row in connection.execute(_WAITING)]
            for task in waiting:
                camera = self.cameras.get(task.source_id)
                if camera and task.pipeline not in camera.pipeline:  # the config has changed since
                    connection.execute(delete(outcomes).where(_THIS_OUTCOME), _key(task))
                    self._open(connection, task.capture_id, task.source_id, 0, None, again=False)
                    refresh(connection, [task.capture_id])
            self.vault.clear_held({task.sha256 for task in waiting})
        # `+ 0` keeps SQLite on the queue's index, rather than walking each source's captures.
        ours = _WAITING.where(
            (captures.c.source_id + 0).in_(list(self.cameras)), outcomes.c.pipeline.in_(list(pipelines))
        )
        self._next = ours.order_by(outcomes.c.priority.desc()).limit(bindparam("count"))
        self._count = ours.with_only_columns(func.count())

    def known_files(self, source_id: int) -> dict[str, str]:
        """Each recorded file's signature by path. It is empty for one that is worth reading again."""
        complete: list[ColumnElement[bool]] = []
        for name in self.folders[source_id].pipeline:
            unchanged = and_(*(outcomes.c[column] == value for column, value in self._under(name, source_id).items()))
            final = outcomes.c.status.not_in(("rejected", "failed")) | ((outcomes.c.status == "failed") & unchanged)
            complete.append(exists().where(outcomes.c.capture_id == captures.c.id, outcomes.c.pipeline == name, final))
        query = select(captures.c.path, captures.c.signature, *complete)
        with self.database.reading() as connection:
            rows = connection.execute(query.where(captures.c.source_id == source_id, captures.c.signature.is_not(None)))
            return {path: signature if all(settled) else "" for path, signature, *settled in rows}

    def root_mark(self, source_id: int) -> str | None:
        with self.database.reading() as connection:
            mark: str | None = connection.scalar(select(sources.c.root_mark).where(sources.c.id == source_id))
        return mark

    def arrive(self, connection: Connection, source_id: int, file: Arrival) -> tuple[int | None, bool]:
        """Record a file and queue it.

        Returns its capture, or None if it was erased; and whether it is new at its path.
        """
        folder = self.folders[source_id]
        if self._any_retired and (former := find_predecessor(connection, source_id, file.path, file.sha256)):
            take_over(connection, source_id, former)
            self._namings[source_id] = apply_naming(connection, source_id, folder, self.readers)
        return self._queue(connection, source_id, self._namings[source_id], file)

    def receive(self, source_id: int, instance: Instance) -> tuple[int | None, bool]:
        """As `arrive`, for what a camera has sent. On return it is on the disk, and the camera may delete its own."""
        sha256, claims = hashlib.sha256(instance.content).hexdigest(), self.readers.from_content(instance.content)
        with self.database.writing() as connection:
            path, signature, known = place_for(connection, self._received, instance, claims)
            if known and known.sha256 != sha256:
                return known.id, False
            file = Arrival(path, signature, "", instance.content, sha256, content_claims=claims, priority=time.time())
            taken = self._queue(connection, known.source_id if known else source_id, 0, file)
            if known and self.vault.original(sha256) is None:  # lost from the store, and now made good
                self.vault.hold(sha256, instance.content)
                self.vault.keep(sha256)
            make_lasting(self.vault.original(sha256))
        return taken

    def _keep(self, task: Task, status: str) -> str | None:
        """Of what was received, ours may be the only copy, so it stays whatever has become of it."""
        if task.source_id in self._received:
            original = self.vault.keep(task.sha256)
            make_lasting(self.vault.original(task.sha256))
            return original
        return self.vault.keep(task.sha256) if self._config.keep_originals and status not in NOT_A_PICTURE else None

    def _queue(self, connection: Connection, source_id: int, naming: int, file: Arrival) -> tuple[int | None, bool]:
        capture_id, new, file = record_arrival(connection, source_id, naming, file)
        if capture_id:
            had_rows, waits = self._open(connection, capture_id, source_id, file.priority, file.refusal, again=new)
            if waits and file.sha256:
                self.vault.hold(file.sha256, file.content or b"")
            if had_rows or file.refusal or derive_first_identity(connection, capture_id):
                refresh(connection, [capture_id])
        return capture_id, new

    def _fingerprint(self, name: str, source_id: int) -> str:
        return self._pipelines[name].under(self.cameras[source_id].setup).fingerprint

    def _under(self, name: str, source_id: int) -> dict[str, str | None]:
        return {
            "fingerprint": self._fingerprint(name, source_id) if name in self._pipelines else None,
            "limits": self._limits,
        }

    def _open(
        self,
        connection: Connection,
        capture_id: int,
        source_id: int,
        priority: float,
        refusal: Outcome | None,
        *,
        again: bool,
    ) -> tuple[bool, bool]:
        """Give the capture a row for each pipeline. Returns whether it had any before, and whether any now waits."""
        rows = {row.pipeline: row for row in connection.execute(_OF_CAPTURE, {"capture": capture_id})}
        waits = False
        for name in self.cameras[source_id].pipeline:
            under = self._under(name, source_id)
            if (row := rows.get(name)) and not refusal:
                changed = (row.fingerprint, row.limits) != tuple(under.values())
                waits |= row.status == PENDING
                if row.status == PENDING or row.analysis_id or not (changed or (again and row.status in NOT_A_PICTURE)):
                    continue
            state = {"status": refusal.status if refusal else PENDING, "reason": refusal and refusal.reason}
            fresh = {"capture_id": capture_id, "pipeline": name, "tries": 0, "priority": priority}
            connection.execute(_SET_OUTCOME, fresh | state | under)
            waits |= refusal is None
        return bool(rows), waits

    def backlog(self) -> int:
        """Of what can be analysed now."""
        with self.database.reading() as connection:
            return connection.scalar(self._count) or 0

    def next_tasks(self, count: int) -> list[Task]:
        """The newest arrivals first."""
        with self.database.reading() as connection:
            return [Task(*row) for row in connection.execute(self._next, {"count": count})]

    def job_for(self, task: Task) -> Job | Outcome:
        """What a worker is to do, or the outcome if there is nothing for one."""
        if (file := self.vault.original(task.sha256)) is None:
            return Outcome.failure("The file's copy in the store is missing.")
        name, limits = PurePosixPath(task.path).name, self._config.limits
        try:
            data, streamed = read_for_job(file, name, limits)
            if streamed and self._waiting_for(task.sha256) > 1:  # the first to finish moves the file
                data, streamed = read_file(file, name, limits), None
        except (Unreadable, Skipped) as error:
            return Outcome.refusal(error)
        job = Job(data, task.pipeline, True, not self._config.keep_originals, named_as_image(task.path))
        return replace(job, setup=self.cameras[task.source_id].setup, streamed=streamed)

    def settle_from_earlier(self, task: Task) -> str | None:
        """If the content has an analysis under this fingerprint, give the task that one and return its status."""
        fingerprint = self._fingerprint(task.pipeline, task.source_id)
        with self.database.reading() as connection:
            if find_analysis(connection, task.sha256, fingerprint) is None:
                return None
        with self.database.writing() as connection:
            if ending := find_analysis(connection, task.sha256, fingerprint):  # unless it was forgotten meanwhile
                self._close(connection, task, ending)
                self._keep(task, ending.status)
        self._release(task.sha256)
        return ending and ending.status

    def settle(self, task: Task, outcome: Outcome) -> str | None:
        """Record a worker's answer. Returns the status, or None if the task is to be tried again or has gone."""
        status, original = None, None
        with self.database.writing() as connection:
            tries = connection.scalar(_TRIES, _key(task))
            if tries is not None and outcome.status == "failed" and tries + 1 < self._config.limits.tries:
                # To the back of the queue: a file that hangs must not hold up the rest twice over.
                connection.execute(_UPDATE_OUTCOME, _key(task) | {"tries": tries + 1, "priority": -1})
            elif tries is not None:
                original = self._keep(task, outcome.status)
                fingerprint = self._fingerprint(task.pipeline, task.source_id)
                self._close(
                    connection, task, add_outcome(connection, self.vault, task.sha256, fingerprint, outcome, original)
                )
                status = outcome.status
        if original is None:
            self._release(task.sha256)
        return status

    def _close(self, connection: Connection, task: Task, ending: Ending) -> None:
        connection.execute(_UPDATE_OUTCOME, _key(task) | ending._asdict() | self._under(task.pipeline, task.source_id))
        refresh_analysed(connection, task.capture_id, task.sha256)
        tell_of_flags(connection, task.capture_id)
        if ending.status in NOT_A_PICTURE:
            drop_if_overwritten(connection, task.capture_id)

    def _release(self, sha256: str) -> None:
        if not self._waiting_for(sha256):
            self.vault.release(sha256)

    def _waiting_for(self, sha256: str) -> int:
        """How many tasks need this content, counted no further than 2."""
        with self.database.reading() as connection:
            return len(connection.execute(_WAITING_FOR_CONTENT, {"sha256": sha256}).all())

    def derive_some(self) -> bool:
        """Take a step towards following changed settings. Returns whether there was any to take."""
        with self.database.reading() as connection:
            if not is_deriving(connection):
                return False
        with self.database.writing() as connection:
            derive_some(connection)
        return True

    def report_health(self, unread_files: int, states: Mapping[int, Mapping[str, str | None]]) -> bool:
        """`states` holds new values for columns of each source's row. Returns whether a fresh look is asked for."""
        with self.database.writing() as connection:
            beat = {"id": 1, "heartbeat_at": now(), "unread_files": unread_files}
            connection.execute(insert(daemon).prefix_with("OR REPLACE").values(beat))
            for source_id, state in states.items():
                connection.execute(update(sources).where(sources.c.id == source_id).values(dict(state)))
            return bool(connection.scalar(select(clinic.c.rescans)) != self._rescans)


def _key(task: Task) -> dict[str, object]:
    return {"capture": task.capture_id, "name": task.pipeline}
