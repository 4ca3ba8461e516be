"""What has not reached the outputs, and what a person can do about it. The daemon does the sending."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from ocupipe.clinic.session import Clinic
from ocupipe.delivery.planning import plan_for
from ocupipe.delivery.snapshot import Snapshot
from ocupipe.delivery.worker import DeliveryWorker
from ocupipe.errors import UsageError, unknown
from ocupipe.model.audit import Concerning
from ocupipe.model.deliveries import OutboxItem, StoredOutput
from ocupipe.model.filters import Filters
from ocupipe.model.identity import plain_text
from ocupipe.model.people import Actor
from ocupipe.plugin.output import Output
from ocupipe.store import Transaction, deliveries, outbox
from ocupipe.store.audit import add_entries
from ocupipe.store.filters import all_of, conditions_of
from ocupipe.store.opening import belongs_to
from ocupipe.store.outputs import added_outputs, stored_outputs, write_outputs
from ocupipe.store.settings import config_problem


def delivery_worker(
    clinic: Clinic, place: int, plugin: Output | UsageError, clock: Callable[[], float] = time.time
) -> DeliveryWorker:
    """Return the worker for the output at this place in the config."""
    return DeliveryWorker(clinic.config, clinic.database, place, plugin, clock)


def outstanding(
    clinic: Clinic,
    output: str | None = None,
    patient: str | None = None,
    *,
    with_sent: bool = False,
    state: str | None = None,
    most: int | None = None,
) -> list[OutboxItem]:
    """Return what is misfiled, has failed, waits or is held; or only what is in one `state`."""
    states = ["misfiled", "failed", "waiting", "held"]
    if with_sent:
        states += ["sent", "replaced", "dismissed"]
    with clinic.reading() as transaction:
        _named(stored_outputs(transaction), output)
        return deliveries.outbox_items(
            transaction, [state] if state else states, output, patient and plain_text(patient), most
        )


def sending_problems(clinic: Clinic, patient: str, day: str) -> list[str]:
    """Return a phrase for each reason why a visit's report cannot be sent just now."""
    with clinic.reading() as transaction:
        problems = []
        if refused := config_problem(transaction):
            problems.append(
                f"the config was refused, so an output that it adds gets nothing until it is fixed: {refused}"
            )
        outputs = [each for each in _in_config(transaction) if each.receives != "alerts"]
        if not outputs:
            return problems
        snapshot = Snapshot.read(transaction, patient, day)
        unreachable = {each.name: each.problem for each in deliveries.output_summaries(transaction, most_sent=1)}
    for output in outputs:
        plan = plan_for(snapshot, output, None)
        if plan.blocked:
            problems.append(f"the report cannot be sent to {output.name}, because {plan.held}")
        elif plan.report and unreachable[output.name]:
            problems.append(
                f"the report must wait, because {output.name} cannot be reached: {unreachable[output.name]}"
            )
    return problems


def retry(clinic: Clinic, ids: Collection[int] = (), output: str | None = None) -> int:
    """Have these deliveries tried at once or, without `ids`, all that wait or have failed. Return how many."""
    with clinic.writing() as transaction:
        outputs = _named(_in_config(transaction), output)
        found = deliveries.retry_deliveries(transaction, [each.id for each in outputs], ids)
        if missing := set(ids) - found:
            raise UsageError(f"delivery {min(missing)} neither waits nor has failed for an output in the config")
    return len(found)


def send_past(clinic: Clinic, output: str, filters: Filters) -> int:
    """Have an output follow the visits that pass the filters. Return how many it did not follow before."""
    with clinic.writing() as transaction:
        if not belongs_to(transaction, clinic.config):
            raise UsageError("this is not the config that the daemon runs with, so nothing is sent to its outputs")
        write_outputs(transaction, added_outputs(transaction, clinic.config, clinic.registry))
        (stored,) = _named(_in_config(transaction), output)
        if stored.receives == "alerts":
            raise UsageError(f"the output {output} gets alerts, and no reports")
        where = all_of(conditions_of(transaction, clinic.config, filters, with_disputed=False))
        visit_ids = outbox.past_visits(transaction, stored.id, where)
        outbox.follow_visits(transaction, stored.id, visit_ids)
    return len(visit_ids)


def dismiss(clinic: Clinic, ids: Collection[int], actor: Actor) -> None:
    """Say that these misfiled reports or failed deliveries have been dealt with."""
    with clinic.writing() as transaction:
        dismissed = deliveries.dismiss_deliveries(transaction, ids)
        if missing := set(ids) - dismissed.keys():
            raise UsageError(f"delivery {min(missing)} has neither failed nor been misfiled; see `ocupipe outbox`")
        entries = [outbox.find_entry(transaction, outbox_id) for outbox_id in dismissed.values()]
        concerning = [Concerning(entry.patient, entry.day) if entry else Concerning() for entry in entries]
        add_entries(transaction, actor, "changed", "dismissed a delivery", concerning)


def _in_config(transaction: Transaction) -> list[StoredOutput]:
    return [each for each in stored_outputs(transaction) if each.place is not None]


def _named(outputs: list[StoredOutput], name: str | None) -> list[StoredOutput]:
    """The output with this name or, if no name is given, all of them."""
    found = [each for each in outputs if name in (None, each.name)]
    if name is not None and not found:
        raise UsageError(unknown("output", name, [each.name for each in outputs]))
    return found
