"""What the forms of a visit and of a result share: how an act ends, and what others have done meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from flask import redirect, request
from flask.typing import ResponseReturnValue
from ocupipe.store.verdicts import Act

from ocupipe.errors import Stale, UsageError
from ocupipe_daemon.web.wording import sentence

_VERBS = {"chosen": "chose this shot", "mended": "mended the identity", "undone": "undid a review"}
_UNSAVED = "Nothing of yours was saved."


class Deed(NamedTuple):
    """A review or a signature, as a history shows it."""

    number: int
    kind: str
    who: str
    what: str
    when: str
    note: str | None
    undone: bool
    analysis_id: int | None = None


def deeds_of(acts: Iterable[Act], of_eye: str = "") -> list[Deed]:
    acts = list(acts)
    undone = {act.undoes for act in acts}
    return [
        Deed(
            act.act,
            act.action,
            act.reviewer,
            _in_words(act) + of_eye,
            act.reviewed_at,
            act.note,
            act.act in undone,
            act.analysis_id,
        )
        for act in acts
    ]


def _in_words(act: Act) -> str:
    words = _VERBS.get(act.action, f"{act.action} the result")
    if act.action == "mended":
        given = {"patient": act.patient, "eye": act.eye}
        told = [f"{name} {value or 'not known'}" for name, value in given.items() if value is not None]
        words += f" ({', '.join(told)})" if told else ""
    return words


def seen_mark(*histories: Iterable[Deed]) -> str:
    """Tells how far each history had got when a page was shown."""
    return "-".join(str(max((deed.number for deed in history), default=0)) for history in histories)


def since_seen(*histories: Iterable[Deed]) -> list[Deed]:
    marks = [int(each) if each.isdecimal() else 0 for each in request.values.get("seen", "")[:40].split("-")]
    return [deed for mark, history in zip(marks, histories, strict=False) for deed in history if deed.number > mark]


def carry_out(act: Callable[[], str], show: Callable[..., str]) -> ResponseReturnValue:
    """`act` gives the address to go on to. If it is refused, `show` gives the same page, as it now stands."""
    try:
        return redirect(act(), 303)
    except Stale:
        return show(stale=_UNSAVED), 409
    except UsageError as error:
        return show(problem=f"{sentence(str(error))} {_UNSAVED}"), 400


def outcome(done: dict[str, str]) -> dict[str, Any]:
    """What a page that is fetched after an act, or for a draft that has fallen behind, must say."""
    return {"done": done.get(request.args.get("done", "")), "stale": "" if "seen" in request.args else None}
