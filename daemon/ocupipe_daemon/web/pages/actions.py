"""What the forms of a visit and of a result share: how an action ends, and what others have done meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from flask import redirect, request
from flask.typing import ResponseReturnValue

from ocupipe.errors import Stale, UsageError
from ocupipe.model.reviews import Review
from ocupipe_daemon.web.wording import sentence

_UNSAVED = "Nothing of yours was saved."


class HistoryEntry(NamedTuple):
    """A review or a signature, as a page's history shows it."""

    number: int
    action: str
    who: str
    description: str
    time: str
    note: str | None
    undone: bool
    analysis_id: int | None = None


def review_history(reviews: Sequence[Review], of_eye: str = "") -> list[HistoryEntry]:
    undone = {review.undoes for review in reviews}
    return [
        HistoryEntry(
            number=review.number,
            action=review.action,
            who=review.reviewer,
            description=_describe(review) + of_eye,
            time=review.reviewed_at,
            note=review.note,
            undone=review.number in undone,
            analysis_id=review.analysis_id,
        )
        for review in reviews
    ]


def _describe(review: Review) -> str:
    if review.excludes_image:
        return "excluded the image"
    if review.action == "mended":
        given = {"patient": review.patient, "eye": review.eye}
        changes = [f"{name} {value or 'not known'}" for name, value in given.items() if value is not None]
        return f"corrected the identity ({', '.join(changes)})" if changes else "corrected the identity"
    return {"chosen": "selected the image", "undone": "undid a review"}.get(
        review.action, f"{review.action} the result"
    )


def seen_mark(*histories: Iterable[HistoryEntry]) -> str:
    """Return how far each history had got when a page was shown."""
    return "-".join(str(max((entry.number for entry in history), default=0)) for history in histories)


def since_seen(*histories: Iterable[HistoryEntry]) -> list[HistoryEntry]:
    marks = [int(each) if each.isdecimal() else 0 for each in request.values.get("seen", "")[:40].split("-")]
    return [entry for mark, history in zip(marks, histories, strict=False) for entry in history if entry.number > mark]


def perform(action: Callable[[], str], show: Callable[..., str]) -> ResponseReturnValue:
    """`action` returns the address to go on to. If it is refused, `show` renders the same page as it now stands."""
    try:
        return redirect(action(), 303)
    except Stale:
        return show(stale=_UNSAVED), 409
    except UsageError as error:
        return show(problem=f"{sentence(str(error))} {_UNSAVED}"), 400


def notices_after(messages: dict[str, str]) -> dict[str, Any]:
    """Return what a page must say when it is fetched after an action, or for a draft that has fallen behind."""
    return {"done": messages.get(request.args.get("done", "")), "stale": "" if "seen" in request.args else None}
