"""Takes one output's messages to it, and keeps the book of tries."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, update
from sqlalchemy.exc import OperationalError

from ocupipe.errors import UsageError
from ocupipe.model.messages import Alert, Report
from ocupipe.plugin.output import Output, Refused, TryLater, Unreachable
from ocupipe.records.reading import Records
from ocupipe.records.sending.composing import compose
from ocupipe.records.sending.editions import editions_of, queue_edition
from ocupipe.records.sending.statement import Statement
from ocupipe.store.audit import Actor, add_entries
from ocupipe.store.database import AnyRow, now
from ocupipe.store.derived import is_deriving
from ocupipe.store.outbox_schema import ALERTS, FAILED, FLAG, REPORT, SENT, URGENT, WAITING, deliveries, outbox, outputs
from ocupipe.store.outputs import stored_output

log = logging.getLogger(__name__)
FIRST_PAUSE, LONGEST_PAUSE = 2, 300
_TRIES_FOR_A_FAULTY_PLUGIN = 8
_VISITS_PER_STEP = 20
# A visit waits for its other pictures, unless those are themselves stuck.
_CHANGED = """
SELECT * FROM outbox x WHERE output_id = ?1 AND changes > 0 AND changed_at NOT BETWEEN ?2 - ?3 + 1e-6 AND ?2 + 1
AND (changed_at < ?2 - 600 OR NOT EXISTS (
    SELECT 1 FROM captures c CROSS JOIN outcomes o ON o.capture_id = c.id
    WHERE c.patient = x.patient AND +o.status = 'pending'
    AND substr(coalesce(c.captured_at, c.arrived_local), 1, 10) = x.day
))
ORDER BY changed_at = 0, changed_at LIMIT ?4
"""


def pause_after(tries: int) -> float:
    return float(min(FIRST_PAUSE * 2 ** min(tries - 1, 16), LONGEST_PAUSE))


class Courier:
    """`place` is the output's in the config. Each try is written down first, so that a kill hides none."""

    def __init__(
        self, records: Records, place: int, output: Output | UsageError, clock: Callable[[], float] = time.time
    ) -> None:
        self._records, self._output, self._clock = records, output, clock
        self._quiet_seconds = records.config.outputs[place].quiet_seconds
        with records.database.reading() as connection:
            row = stored_output(connection, records.config, place)
        self._id, self.name, self._hears_alerts = row.id, row.name, row.hears == ALERTS

    def step(self, *, hurry: bool = False) -> bool:
        """Returns whether there was anything to do. In a `hurry`, a visit need not have been quiet."""
        with self._records.database.reading() as connection:
            if is_deriving(connection):
                return False
            asked = self._id, self._clock(), 0 if hurry else self._quiet_seconds, _VISITS_PER_STEP
            changed = connection.exec_driver_sql(_CHANGED, asked).all()
        for entry in changed:
            self._examine(entry)
        return self._deliver_next() or bool(changed)

    def _examine(self, entry: AnyRow) -> None:
        statement = Statement(self._records, entry.patient, entry.day)
        with self._records.database.writing() as connection:
            if _changes(connection, entry.id) == entry.changes and queue_edition(
                connection, self._row(connection), entry, statement
            ):
                log.warning("output %s may hold a report under the wrong patient; see `ocupipe outbox`", self.name)

    def _row(self, connection: Connection) -> AnyRow:
        return connection.execute(select(outputs).where(outputs.c.id == self._id)).one()

    def _is_due(self, due_at: ColumnElement[float]) -> ColumnElement[bool]:
        return ~due_at.between(self._clock() + 1e-6, self._clock() + LONGEST_PAUSE + 1)  # the clock may be put back

    def _deliver_next(self) -> bool:
        waiting = (
            select(deliveries, outbox.c.patient, outbox.c.day)
            .join_from(deliveries, outputs, deliveries.c.output_id == outputs.c.id)
            .outerjoin(outbox, deliveries.c.outbox_id == outbox.c.id)
            .where(outputs.c.id == self._id, deliveries.c.state == WAITING)
            .where(self._is_due(outputs.c.due_at), self._is_due(deliveries.c.due_at))
            .order_by(outbox.c.changed_at == 0, deliveries.c.due_at, deliveries.c.id)  # the past goes last
        )
        waiting = waiting if self._hears_alerts else waiting.where(outbox.c.changes == 0).limit(1)
        with self._records.database.reading() as connection:
            due = connection.execute(waiting).all()
        if not due:
            return False
        if self._hears_alerts:  # an archive of flagged pictures makes one message, not hundreds
            alike = [row for row in due if row.kind == due[0].kind]
            self._try(alike, partial(_alert, due[0].kind, len(alike)))
            return True
        statement = Statement(self._records, due[0].patient, due[0].day)
        if due[0].kind == REPORT and statement.digest != due[0].contents["digest"]:
            with self._records.database.writing() as connection:
                changed = update(outbox).where(outbox.c.id == due[0].outbox_id).values(changes=outbox.c.changes + 1)
                connection.execute(changed)
        else:
            self._try(due, partial(self._report, due[0], statement))
        return True

    def _report(self, edition: AnyRow, statement: Statement) -> Report:
        with self._records.database.reading() as connection:
            before = [each for each in editions_of(connection, edition.outbox_id) if each.id < edition.id]
        earlier = [(each.identifier, each.contents) for each in before]
        return compose(self._records, statement, edition.identifier, edition.made_at, edition.contents, earlier)

    def _try(self, rows: Sequence[AnyRow], message: Callable[[], Report | Alert]) -> None:
        first, tries = rows[0], rows[0].tries + 1
        these = update(deliveries).where(deliveries.c.id.in_([row.id for row in rows]))
        with self._records.database.writing() as connection:
            if not self._hears_alerts and _changes(connection, first.outbox_id) != 0:  # changed or forgotten meanwhile
                return
            connection.execute(these.values(tries=tries, may_have_arrived=1, due_at=self._clock() + pause_after(tries)))
        failure = self._hand_over(message, tries)
        with self._records.database.writing() as connection:
            outages = self._row(connection).outages + 1 if isinstance(failure, Unreachable) else 0
            state = {
                "outages": outages,
                "due_at": self._clock() + pause_after(outages) if outages else 0,
                "problem": str(failure) if outages else None,
            }
            connection.execute(update(outputs).where(outputs.c.id == self._id).values(state))
            kept = connection.execute(these.values(self._ending(first, failure))).rowcount
            if kept and failure is None and not self._hears_alerts:
                add_entries(connection, Actor("ocupipe"), "exported", f"sent to {self.name}", [(first.patient, None)])
        if failure is None:
            log.info("delivery %d to %s: sent", first.id, self.name)
        else:
            outlook = "failed" if isinstance(failure, Refused) else "will be tried again"
            log.warning("delivery %d to %s %s: %s", first.id, self.name, outlook, failure)

    def _ending(self, before: AnyRow, failure: Exception | None) -> dict[str, Any]:
        if failure is None:
            return {"state": SENT, "sent_at": now(), "problem": None}
        if isinstance(failure, Unreachable):  # the pause is the output's, and this one keeps its turn
            return {"may_have_arrived": before.may_have_arrived, "tries": before.tries, "due_at": before.due_at}
        if isinstance(failure, Refused):
            return {"may_have_arrived": before.may_have_arrived, "state": FAILED, "problem": str(failure)}
        return {"problem": str(failure), "due_at": self._clock() + pause_after(before.tries + 1)}

    def _hand_over(self, message: Callable[[], Report | Alert], tries: int) -> TryLater | Refused | None:
        """Of an unforeseen error only the type is told, as its text may quote a patient or a secret."""
        if isinstance(self._output, UsageError):
            return Unreachable(str(self._output))
        try:
            self._output.deliver(message())
        except (TryLater, Refused) as failure:
            return failure
        except UsageError as error:  # such as a secret that cannot be read
            return Unreachable(str(error))
        except (OSError, OperationalError) as error:
            return TryLater(getattr(error, "strerror", None) or type(error).__name__)
        except (Exception, SystemExit) as error:
            ending = TryLater if tries < _TRIES_FOR_A_FAULTY_PLUGIN else Refused
            return ending(f"the plugin {self._output.name} raised {type(error).__name__}")
        return None


def _changes(connection: Connection, outbox_id: int) -> int | None:
    changes: int | None = connection.scalar(select(outbox.c.changes).where(outbox.c.id == outbox_id))
    return changes


def _alert(kind: str, count: int) -> Alert:
    if kind == FLAG:
        return Alert("flag", f"{count} flagged visit(s) await review.", "/")
    if kind == URGENT:
        return Alert("urgent", f"{count} visit(s) have been signed as urgent.", "/finished")
    return Alert("misfiled", f"{count} report(s) that went out may be under the wrong patient.", "/health")
