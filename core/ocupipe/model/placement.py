"""Decides which visit a capture joins, and whether it contradicts what is known about its patient.

A capture is placed once, when its patient and day are first known. It is placed again only if one of those changes,
so a later file can never move it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ocupipe.model.identity import PERSON_FIELDS


@dataclass(frozen=True)
class Newcomer:
    """A capture of one patient, as far as its placement depends on it."""

    capture_id: int
    day: str
    """The day of capture if it is `dated`, and otherwise the day of arrival."""
    dated: bool
    source_id: int
    batch: str | None
    modality: str | None = None

    @property
    def recency(self) -> tuple[str, int]:
        """Files that were saved later, or else nearer the top of the folder, are more likely to be of today's visit."""
        saved_on, *folders = (self.day if self.dated else self.batch or "").split("/")
        return saved_on, -len(folders)

    def competes_with(self, other: Newcomer) -> bool:
        """Whether this undated file was saved apart from another capture, so that they may be of different visits."""
        if other.day != self.day or not (other.dated or other.batch):
            return False
        if self.recency[0] < other.recency[0]:
            return True
        same_camera = self.source_id == other.source_id and len({self.modality, other.modality} - {None}) < 2
        return same_camera and not other.dated and other.batch != self.batch

    def outranks(self, other: Newcomer) -> bool:
        """A file that was saved today is of today's visit, even if an older file has arrived first."""
        return other.recency[0] < self.recency[0] == self.day


def joins_visit(
    capture: Newcomer, members: Sequence[Newcomer], unplaced: Sequence[Newcomer], waiting: Sequence[Newcomer]
) -> bool | None:
    """Return whether a capture joins the visit of its day, or None if that cannot be decided yet.

    `members` are the patient's captures that are in a visit, `unplaced` are those that were analysed and are in none,
    and `waiting` are those that have arrived and are not analysed yet.
    """
    if capture.dated:
        return True
    if capture.batch is None:
        return False
    if any(not each.dated and each.batch == capture.batch and each.day == capture.day for each in members):
        return True
    if any(capture.competes_with(each) and not capture.outranks(each) for each in members):
        return False
    if any(capture.competes_with(each) and each.recency >= capture.recency for each in unplaced):
        return False
    if any(capture.competes_with(each) and each.recency >= capture.recency for each in waiting):
        return None
    return True


PersonClaims = Mapping[str, Sequence[str]]
"""The values that a capture's header gives for each of `PERSON_FIELDS`, in the order in which they were claimed."""


def person_conflicts(
    claims: Mapping[int, PersonClaims], witnesses: Sequence[int], registered: Mapping[str, Collection[str]]
) -> dict[int, str]:
    """Return a conflict for each capture whose header describes another person than the one known under this ID.

    The person is known from the patient register if it has the field, and otherwise from the first of `witnesses` that
    has it. So a later image with another name is in conflict, and the earlier images are not.
    """
    known = dict(registered)
    for capture_id in witnesses:
        for name, values in claims.get(capture_id, {}).items():
            known.setdefault(name, values[:1])
    conflicts = {}
    for capture_id, claimed in claims.items():
        differing = [name for name in sorted(claimed) if name in known and not set(claimed[name]) <= set(known[name])]
        if differing:
            plurals = " and ".join(PERSON_FIELDS[name] for name in differing)
            conflicts[capture_id] = f"this ID is used with different {plurals}"
            if registered.keys() & differing:
                conflicts[capture_id] += " in the header and in the patient register"
    return conflicts
