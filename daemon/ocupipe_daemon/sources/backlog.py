"""Decides in which order the settled files of a folder are read."""

from __future__ import annotations

import heapq
import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ocupipe.model.identity import Claim


class Candidate(NamedTuple):
    """A file that is to be read if it still has this signature."""

    rank: float
    """The negated priority, so that the lowest rank is read first."""
    path: str
    signature: str
    name_claims: Sequence[Claim] = ()

    @property
    def undated_patient(self) -> str | None:
        """The patient whom its name gives, if the name gives no date."""
        values = {claim.field: claim.value for claim in self.name_claims}
        return None if "captured_at" in values else values.get("patient")


class Backlog:
    """The newest file is read first, but a patient's undated files are read together.

    An undated file joins today's visit unless the patient has others that were saved apart from it, as in an archive
    with a folder for each year. That is decided only once, so the others must be in the record by then. For the same
    reason, undated files in subfolders are postponed while more of them keep appearing.
    """

    def __init__(self) -> None:
        self._heap: list[Candidate] = []
        self._postponed: list[Candidate] = []
        self._undated: dict[str, dict[str, Candidate]] = defaultdict(dict)

    def __len__(self) -> int:
        return len(self._heap) + len(self._postponed)

    def add(self, candidate: Candidate) -> None:
        if patient := candidate.undated_patient:
            self._undated[patient][candidate.path] = candidate
        if patient and "/" in candidate.path:
            self._postponed.append(candidate)
        else:
            heapq.heappush(self._heap, candidate)

    def release_postponed(self) -> None:
        while self._postponed:
            heapq.heappush(self._heap, self._postponed.pop())

    def next_group(self) -> list[Candidate]:
        """Return the files to read next, with one from each folder before a second from any. Call `done` for each."""
        while self._heap:
            first = self._heap[0]
            if (patient := first.undated_patient) is None:
                return [heapq.heappop(self._heap)]
            if self._undated.get(patient, {}).get(first.path) != first:  # it was read with another, or has changed
                heapq.heappop(self._heap)
                continue
            in_folder, turns = Counter[str](), {}
            for each in sorted(self._undated[patient].values()):
                in_folder[posixpath.dirname(each.path)] += 1
                turns[each.path] = in_folder[posixpath.dirname(each.path)]
            return sorted(self._undated[patient].values(), key=lambda each: (turns[each.path], each.rank))
        return []

    def done(self, candidate: Candidate) -> None:
        if patient := candidate.undated_patient:
            del self._undated[patient][candidate.path]
            if not self._undated[patient]:
                del self._undated[patient]
