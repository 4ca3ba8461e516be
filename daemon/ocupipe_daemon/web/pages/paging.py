"""A place in a list, as an address carries it."""

from __future__ import annotations

import json

from flask import abort, request

from ocupipe.clinic.worklists import Worklist
from ocupipe.model.worklists import Entry, Page, Place

PAGE_SIZE = 50


def requested_page(worklist: Worklist[Entry]) -> Page[Entry]:
    return worklist.page(PAGE_SIZE, requested_place("after"), requested_place("before"))


def requested_place(parameter: str) -> Place | None:
    try:
        place = json.loads(request.args.get(parameter, "[]"))
    except (ValueError, RecursionError):
        place = None
    if not (isinstance(place, list) and all(map(_fits_the_database, place))):
        abort(400, "That place in the list cannot be read.")
    return place or None


def _fits_the_database(value: object) -> bool:
    if isinstance(value, str):
        return value.encode(errors="replace").decode() == value
    return isinstance(value, int) and abs(value) < 2**63


def place_text(place: Place) -> str:
    return json.dumps(place, separators=(",", ":"))
