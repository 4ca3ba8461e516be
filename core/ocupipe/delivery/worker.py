"""Hands one output's deliveries to its plugin, and records each try."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ocupipe.config import Config
from ocupipe.delivery.composing import Composer
from ocupipe.delivery.planning import update_outbox
from ocupipe.delivery.snapshot import Snapshot
from ocupipe.errors import UsageError
from ocupipe.model.audit import Concerning
from ocupipe.model.deliveries import Delivery, DeliveryKind, OutboxEntry, StoredOutput
from ocupipe.model.messages import Alert, Report
from ocupipe.model.people import Actor
from ocupipe.plugin.output import Output, Refused, TryLater, Unreachable
from ocupipe.store import DatabaseUnavailable, Transaction, deliveries, outbox
from ocupipe.store.audit import add_entries
from ocupipe.store.database import Database
from ocupipe.store.derived import is_deriving
from ocupipe.store.file_store import FileStore
from ocupipe.store.outputs import stored_output, stored_outputs
from ocupipe.store.settings import identifier_of

log = logging.getLogger(__name__)
_FIRST_PAUSE = 2
_LONGEST_PAUSE = 300
_LONGEST_REQUESTED_PAUSE = 3600
_TRIES_FOR_A_FAULTY_PLUGIN = 8
_VISITS_PER_STEP = 20
_ALERTS_PER_MESSAGE = 100_000


def pause_after(tries: int, requested: float | None = None) -> float:
    """Return the seconds to wait before the next try. A receiver may ask for a longer pause, of up to an hour."""
    growing = min(_FIRST_PAUSE * 2 ** min(tries - 1, 16), _LONGEST_PAUSE)
    return float(max(growing, min(requested or 0, _LONGEST_REQUESTED_PAUSE)))


def plan_changed_visits(database: Database, output_id: int, at: float, quiet_seconds: float) -> bool:
    """Queue what is due for some of an output's changed visits. Return whether there were any."""
    with database.reading() as transaction:
        ready = outbox.ready_entries(transaction, output_id, at, quiet_seconds, _VISITS_PER_STEP)
    for entry in ready:
        with database.writing() as transaction:
            output = _output_with_id(transaction, output_id)
            if outbox.find_entry(transaction, entry.id) == entry and update_outbox(transaction, output, entry):
                log.warning("output %s may hold a report under the wrong patient; see `ocupipe outbox`", output.name)
    return bool(ready)


def _output_with_id(transaction: Transaction, output_id: int) -> StoredOutput:
    return next(each for each in stored_outputs(transaction) if each.id == output_id)


class DeliveryWorker:
    """`place` is the output's place in the config. `plugin` is the error, if the output could not be built."""

    def __init__(
        self,
        config: Config,
        database: Database,
        place: int,
        plugin: Output | UsageError,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._config, self._database, self._plugin, self._clock = config, database, plugin, clock
        self._quiet_seconds = config.outputs[place].quiet_seconds
        with database.reading() as transaction:
            self._output = stored_output(transaction, config, place)

    def step(self, *, hurry: bool = False) -> bool:
        """Do some work, and return whether there was any. In a `hurry`, a visit need not have been quiet."""
        with self._database.reading() as transaction:
            if is_deriving(transaction):
                return False
        planned = plan_changed_visits(
            self._database, self._output.id, self._clock(), 0 if hurry else self._quiet_seconds
        )
        delivered = self._deliver_alerts() if self._output.receives == "alerts" else self._deliver_report()
        return planned or delivered

    def _due(self, transaction: Transaction, most: int) -> list[Delivery]:
        return deliveries.due_deliveries(transaction, self._output.id, self._clock(), _LONGEST_REQUESTED_PAUSE, most)

    def _deliver_alerts(self) -> bool:
        """All alerts of one kind go as one message, so that an archive of flagged images does not send hundreds."""
        with self._database.reading() as transaction:
            due = self._due(transaction, _ALERTS_PER_MESSAGE)
        if alike := [each for each in due if each.kind == due[0].kind]:
            self._try(alike, partial(_alert, due[0].kind, len(alike)), None)
        return bool(alike)

    def _deliver_report(self) -> bool:
        with self._database.reading() as transaction:
            due = self._due(transaction, 1)
            entry = outbox.find_entry(transaction, due[0].outbox_id) if due else None
            if entry is None:
                return False
            snapshot = Snapshot.read(transaction, entry.patient, entry.day)
            versions = deliveries.versions_of(transaction, entry.id)
            visit_identifier = identifier_of(transaction, entry.patient, entry.day)
        version = next(each for each in versions if each.delivery.id == due[0].id)
        if version.contents.under_review and snapshot.visit.decision.readings:
            snapshot = snapshot.still_valid()
        if version.delivery.kind == "report" and not snapshot.is_what(version.contents):
            with self._database.writing() as transaction:
                outbox.mark_changed(transaction, [entry.id])
            return True
        composer = Composer(self._config, FileStore(self._config.store_folder), snapshot, visit_identifier)
        earlier = [each for each in versions if each.delivery.id < version.delivery.id]
        self._try(due, partial(composer.report, version.identifier, due[0].made_at, version.contents, earlier), entry)
        return True

    def _try(self, group: Sequence[Delivery], message: Callable[[], Report | Alert], entry: OutboxEntry | None) -> None:
        """The try is recorded before it is made, so that a kill cannot hide a report that may have arrived."""
        before, ids = group[0], [each.id for each in group]
        tries = before.tries + 1
        trying = replace(before, tries=tries, may_have_arrived=True, due_at=self._clock() + pause_after(tries))
        with self._database.writing() as transaction:
            if entry and outbox.find_entry(transaction, entry.id) != entry:  # changed or erased meanwhile
                return
            if not deliveries.record_try(transaction, ids, trying):
                return
        failure = self._hand_over(message, tries)
        with self._database.writing() as transaction:
            self._record_reachability(transaction, failure)
            problem = None if failure is None or isinstance(failure, Unreachable) else str(failure)
            still_there = deliveries.record_try(transaction, ids, self._after(before, trying, failure), problem)
            if still_there and entry and failure is None:
                sent_to = f"the report to {self._output.name}"
                add_entries(transaction, Actor("ocupipe"), "exported", sent_to, [Concerning(entry.patient, entry.day)])
        if failure is None:
            log.info("delivery %d to %s: sent", before.id, self._output.name)
        else:
            outlook = "failed" if isinstance(failure, Refused) else "will be tried again"
            log.warning("delivery %d to %s %s: %s", before.id, self._output.name, outlook, failure)

    def _record_reachability(self, transaction: Transaction, failure: TryLater | Refused | None) -> None:
        """An outage pauses all of an output's deliveries, and so does a receiver that asks for a pause."""
        outages, due_at, problem = 0, 0.0, None
        if isinstance(failure, TryLater) and (isinstance(failure, Unreachable) or failure.retry_after):
            outages = _output_with_id(transaction, self._output.id).outages + 1
            due_at, problem = self._clock() + pause_after(outages, failure.retry_after), str(failure)
        deliveries.record_outage(transaction, self._output.id, outages, due_at, problem)

    def _after(self, before: Delivery, trying: Delivery, failure: TryLater | Refused | None) -> Delivery:
        if failure is None:
            return replace(trying, state="sent")
        if isinstance(failure, Unreachable):  # nothing was sent, so it keeps its place
            return before
        if isinstance(failure, Refused):
            return replace(trying, state="failed", may_have_arrived=before.may_have_arrived or failure.may_have_arrived)
        return replace(trying, due_at=self._clock() + pause_after(trying.tries))

    def _hand_over(self, message: Callable[[], Report | Alert], tries: int) -> TryLater | Refused | None:
        """Only the type of an unexpected error is kept, because its text may quote a patient or a secret."""
        if isinstance(self._plugin, UsageError):
            return Unreachable(str(self._plugin))
        try:
            self._plugin.deliver(message())
        except (TryLater, Refused) as failure:
            return failure
        except UsageError as error:  # such as a secret that cannot be read
            return Unreachable(str(error))
        except (OSError, DatabaseUnavailable) as error:
            return TryLater(getattr(error, "strerror", None) or type(error).__name__)
        except (Exception, SystemExit) as error:
            reason = f"the plugin {self._plugin.name} raised {type(error).__name__}"
            return TryLater(reason) if tries < _TRIES_FOR_A_FAULTY_PLUGIN else Refused(reason, may_have_arrived=True)
        return None


def _alert(kind: DeliveryKind, count: int) -> Alert:
    if kind == "flag":
        return Alert("flag", f"{count} flagged visit(s) await review.", "/")
    if kind == "urgent":
        return Alert("urgent", f"{count} visit(s) have been signed as urgent.", "/followups")
    return Alert("misfiled", f"{count} report(s) that were sent may be under the wrong patient.", "/outbox")
