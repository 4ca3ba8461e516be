"""The daemon's book: which captures still wait for which pipeline, and how each one ended."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, func, insert, select, update

from ocupipe.analysis import Outcome
from ocupipe.config import Config, Folder
from ocupipe.pipelines import Pipeline
from ocupipe.store import captures as history
from ocupipe.store import standings
from ocupipe.store.analyses import add_analysis, add_fingerprint, add_image, find_analysis
from ocupipe.store.captures import NOT_A_PICTURE, Arrival
from ocupipe.store.database import Database, now
from ocupipe.store.schema import (
    PENDING,
    captures,
    daemon,
    folders,
    outcomes,
)
from ocupipe.store.vault import Vault

_OF_CAPTURE = select(outcomes).where(outcomes.c.capture_id == bindparam("capture"))
_THIS_OUTCOME = (outcomes.c.capture_id == bindparam("capture")) & (outcomes.c.pipeline == bindparam("name"))
_TRIES = select(outcomes.c.tries).where(_THIS_OUTCOME, outcomes.c.status == PENDING)
_UPDATE_OUTCOME = update(outcomes).where(_THIS_OUTCOME)
_SET_OUTCOME = insert(outcomes).prefix_with("OR REPLACE")
_WAITING = select(outcomes.c.capture_id, outcomes.c.pipeline, captures.c.sha256, captures.c.folder_id, captures.c.path)
_WAITING = _WAITING.join(captures).where(outcomes.c.status == PENDING)
_WAITING_FOR_CONTENT = _WAITING.where(captures.c.sha256 == bindparam("sha256")).limit(1)


@dataclass(frozen=True)
class Task:
    capture_id: int
    pipeline: str
    sha256: str
    folder_id: int
    path: str


class Ledger:
    """One daemon's writes. The queue is in the database and the bytes in the vault, so a restart loses neither."""

    def __init__(self, config: Config, database: Database, pipelines: Mapping[str, Pipeline]) -> None:
        self.database, self.vault = database, Vault(config.store_folder)
        self._config, self._pipelines = config, pipelines
        self._limits = config.limits.model_dump_json()
        with database.writing() as connection:
            for pipeline in pipelines.values():
                add_fingerprint(connection, pipeline)
            self.folders = {history.register_folder(connection, folder): folder for folder in config.folders}
            waiting = [Task(*row) for row in connection.execute(_WAITING)]
            for task in waiting:
                folder = self.folders.get(task.folder_id)
                if folder and task.pipeline not in folder.pipeline:  # the config has changed since
                    connection.execute(delete(outcomes).where(_THIS_OUTCOME), _key(task))
                    self._open(connection, task.capture_id, folder, 0, None, again=False)
        self.vault.prepare({task.sha256 for task in waiting})
        # `+ 0` keeps SQLite on the queue's index, rather than walking each folder's captures.
        ours = _WAITING.where((captures.c.folder_id + 0).in_(list(self.folders)))
        self._next = ours.order_by(outcomes.c.priority.desc()).limit(bindparam("count"))
        self._count = ours.with_only_columns(func.count())

    def known_files(self, folder_id: int) -> dict[str, str]:
        """Each recorded file's signature by path. It is empty for one that is worth reading again."""
        complete: list[ColumnElement[bool]] = []
        for name in self.folders[folder_id].pipeline:
            unchanged = (outcomes.c.fingerprint == self._pipelines[name].fingerprint) & (
                outcomes.c.limits == self._limits
            )
            final = outcomes.c.status.not_in(("rejected", "failed")) | ((outcomes.c.status == "failed") & unchanged)
            complete.append(exists().where(outcomes.c.capture_id == captures.c.id, outcomes.c.pipeline == name, final))
        query = select(captures.c.path, captures.c.signature, *complete)
        with self.database.reading() as connection:
            rows = connection.execute(query.where(captures.c.folder_id == folder_id, captures.c.signature.is_not(None)))
            return {path: signature if all(settled) else "" for path, signature, *settled in rows}

    def arrive(
        self,
        connection: Connection,
        folder_id: int,
        file: Arrival,
        refusal: Outcome | None,
        priority: float,
        inode_at: Callable[[str], str | None],
    ) -> bool:
        """Record a file and queue it, or give it its `refusal`. Returns whether it is new at its path."""
        folder = self.folders[folder_id]
        capture_id, new = history.record_arrival(connection, folder_id, folder, file, inode_at)
        if capture_id and self._open(connection, capture_id, folder, priority, refusal, again=new) and file.sha256:
            self.vault.hold(file.sha256, file.content or b"")
        return new

    def _open(
        self,
        connection: Connection,
        capture_id: int,
        folder: Folder,
        priority: float,
        refusal: Outcome | None,
        *,
        again: bool,
    ) -> bool:
        """Give the capture a row for each of the folder's pipelines. Returns whether any of them now waits."""
        rows = {row.pipeline: row for row in connection.execute(_OF_CAPTURE, {"capture": capture_id})}
        waits = False
        for name in folder.pipeline:
            under = {"fingerprint": self._pipelines[name].fingerprint, "limits": self._limits}
            if (row := rows.get(name)) and not refusal:
                changed = (row.fingerprint, row.limits) != tuple(under.values())
                if row.status == PENDING or row.analysis_id or not (changed or (again and row.status in NOT_A_PICTURE)):
                    continue
            state = {"status": refusal.status if refusal else PENDING, "reason": refusal and refusal.reason}
            fresh = {"capture_id": capture_id, "pipeline": name, "tries": 0, "priority": priority}
            connection.execute(_SET_OUTCOME, fresh | state | under)
            waits |= refusal is None
            if row or refusal:
                standings.refresh(connection, capture_id)
        return waits

    def backlog(self) -> int:
        with self.database.reading() as connection:
            return connection.scalar(self._count) or 0

    def next_tasks(self, count: int) -> list[Task]:
        """The newest arrivals first."""
        with self.database.reading() as connection:
            return [Task(*row) for row in connection.execute(self._next, {"count": count})]

    def settle_from_earlier(self, task: Task) -> str | None:
        """If the content has an analysis under this fingerprint, give the task that one and return its status."""
        with self.database.reading() as connection:
            analysis = find_analysis(connection, task.sha256, self._pipelines[task.pipeline].fingerprint)
        if analysis is None:
            return None
        with self.database.writing() as connection:
            self._close(connection, task, analysis.status, analysis.reason, analysis.id)
        if not self._config.keep_originals:
            self._release(task.sha256)
        return str(analysis.status)

    def settle(self, task: Task, outcome: Outcome) -> str | None:
        """Record a worker's answer. Returns the status, or None if the task is to be tried again or has gone."""
        status, original = None, None
        with self.database.writing() as connection:
            tries = connection.scalar(_TRIES, _key(task))
            if tries is not None and outcome.status == "failed" and tries + 1 < self._config.limits.tries:
                # To the back of the queue: a file that hangs must not hold up the rest twice over.
                connection.execute(_UPDATE_OUTCOME, _key(task) | {"tries": tries + 1, "priority": -1})
            elif tries is not None:
                if outcome.status not in NOT_A_PICTURE and self._config.keep_originals:
                    original = self.vault.keep(task.sha256)
                if outcome.picture:
                    add_image(connection, self.vault, task.sha256, outcome.picture, original)
                analysed = outcome.picture and outcome.status in ("measured", "ungradable")
                fingerprint = self._pipelines[task.pipeline].fingerprint
                analysis_id = (
                    add_analysis(connection, self.vault, task.sha256, fingerprint, outcome) if analysed else None
                )
                self._close(connection, task, outcome.status, outcome.reason, analysis_id)
                status = outcome.status
        if original is None:
            self._release(task.sha256)
        return status

    def _close(
        self, connection: Connection, task: Task, status: str, reason: str | None, analysis_id: int | None
    ) -> None:
        under = {"fingerprint": self._pipelines[task.pipeline].fingerprint, "limits": self._limits}
        ending = {"status": status, "reason": reason, "analysis_id": analysis_id}
        if not connection.execute(_UPDATE_OUTCOME, _key(task) | ending | under).rowcount:
            return  # forgotten meanwhile
        history.refresh_identity(connection, task.capture_id)
        if status in NOT_A_PICTURE:
            history.drop_if_overwritten(connection, task.capture_id)

    def _release(self, sha256: str) -> None:
        with self.database.reading() as connection:
            if connection.execute(_WAITING_FOR_CONTENT, {"sha256": sha256}).first() is None:
                self.vault.release(sha256)

    def report_health(self, unread_files: int, states: Mapping[int, Mapping[str, str | None]]) -> None:
        """`states` holds new values for columns of each folder's row."""
        with self.database.writing() as connection:
            beat = {"id": 1, "heartbeat_at": now(), "unread_files": unread_files}
            connection.execute(insert(daemon).prefix_with("OR REPLACE").values(beat))
            for folder_id, state in states.items():
                connection.execute(update(folders).where(folders.c.id == folder_id).values(dict(state)))


def _key(task: Task) -> dict[str, object]:
    return {"capture": task.capture_id, "name": task.pipeline}
