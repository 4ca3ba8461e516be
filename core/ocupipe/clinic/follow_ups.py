"""Closing a follow-up, and undoing that. Follow-ups are opened by signatures and by unusable images."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ocupipe.clinic.session import Clinic
from ocupipe.clinic.typed_text import named_actor, one_line
from ocupipe.errors import Stale, UsageError
from ocupipe.model.audit import Concerning
from ocupipe.model.follow_ups import FollowUp
from ocupipe.model.people import Actor
from ocupipe.store import Transaction
from ocupipe.store.audit import add_entries
from ocupipe.store.derived import refresh_patients
from ocupipe.store.follow_ups import add_closure, follow_ups_with_ids, undo_closure


def close_follow_up(
    clinic: Clinic, follow_up_id: int, who: str | Actor, reason: str, seen: Collection[str] | None = None
) -> FollowUp:
    """Say that nothing more is owed. `seen` are the causes that were shown; if there is another, Stale is raised."""
    actor, why = named_actor(who), one_line(reason, "the reason")
    if why is None:
        raise UsageError("a follow-up is closed only with a reason")
    with _acting_on(clinic, follow_up_id, actor, "closed") as (transaction, follow_up):
        status = follow_up.status
        if status.state != "open":
            raise UsageError(f"follow-up {follow_up_id} is already {status.state}: {status.resolution}")
        if seen is not None and not set(status.causes) <= set(seen):
            raise Stale("this follow-up has changed since it was shown; look at it again")
        add_closure(transaction, follow_up_id, status.causes, actor, why)
    return follow_up


def reopen_follow_up(clinic: Clinic, follow_up_id: int, who: str | Actor) -> FollowUp:
    """Undo its closures, the last one first, until it is open. The last one may have been for a cause that is gone."""
    actor = named_actor(who)
    with _acting_on(clinic, follow_up_id, actor, "reopened") as (transaction, follow_up):
        status = follow_up.status
        if status.state != "closed":
            raise UsageError(
                f"follow-up {follow_up_id} is {status.state}; only one that a person closed can be reopened"
            )
        for closure in reversed(follow_up.closures):
            undo_closure(transaction, closure, actor)
            refresh_patients(transaction, [follow_up.patient])
            if follow_ups_with_ids(transaction, [follow_up_id])[follow_up_id].status.state == "open":
                break
    return follow_up


@contextmanager
def _acting_on(clinic: Clinic, follow_up_id: int, actor: Actor, verb: str) -> Iterator[tuple[Transaction, FollowUp]]:
    with clinic.writing() as transaction:
        follow_up = follow_ups_with_ids(transaction, [follow_up_id]).get(follow_up_id)
        if follow_up is None:
            raise UsageError(f"there is no follow-up {follow_up_id}; `ocupipe list followups` lists the open ones")
        yield transaction, follow_up
        concerning = Concerning(follow_up.patient, follow_up.key.day)
        add_entries(transaction, actor, "changed", f"{verb} a {follow_up.key.kind}", [concerning])
        refresh_patients(transaction, [follow_up.patient])
