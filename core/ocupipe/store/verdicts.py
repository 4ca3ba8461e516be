"""What the reviews of one finding come to. They are only ever added to, so this reads them from the first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ocupipe.store.database import AnyRow

Act = AnyRow
"""A row of `reviews`."""
_VERDICTS = ("accepted", "corrected", "rejected")


def acts_on(reviews: Iterable[Act], pipeline: str, position: str) -> list[Act]:
    """Of the reviews of a picture's copies, each act that bears on this finding, once and in order."""
    own = (
        each
        for each in reviews
        if (each.pipeline, each.position) in ((pipeline, position), (None, position), (None, ""))
    )
    return sorted({each.act: each for each in own}.values(), key=lambda each: each.act)


def standing(acts: Sequence[Act]) -> list[Act]:
    undone = {each.undoes for each in acts}
    return [each for each in acts if each.action != "undone" and each.act not in undone]


@dataclass(frozen=True)
class Verdict:
    review: str
    """accepted, corrected or rejected."""
    analysis_id: int
    author: Act
    """For a correction, the act that made it, whoever has accepted it since."""
    last: Act

    @property
    def note(self) -> str | None:
        return "; ".join(dict.fromkeys(each.note for each in (self.author, self.last) if each.note)) or None


def verdict_of(acts: Sequence[Act]) -> Verdict | None:
    if (last := last_standing(acts, *_VERDICTS)) is None:
        return None
    made = correction_that_made(acts, last.analysis_id)
    if made and last.action != "rejected":
        return Verdict("corrected", last.analysis_id, made, last)
    return Verdict(last.action, last.analysis_id, last, last)


def correction_that_made(acts: Sequence[Act], analysis_id: int) -> Act | None:
    return next((each for each in acts if (each.action, each.analysis_id) == ("corrected", analysis_id)), None)


def last_standing(acts: Sequence[Act], *actions: str) -> Act | None:
    return next((each for each in standing(acts)[::-1] if each.action in actions), None)
