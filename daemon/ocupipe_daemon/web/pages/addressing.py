"""From an address to the result that it names."""

from __future__ import annotations

from flask import abort, request
from ocupipe.records.reading import Record

from ocupipe_daemon.web.site import site

CAPTURE = "/capture/<int(max=9223372036854775807):capture_id>"
RESULT = f"{CAPTURE}/<pipeline>"


def result_at(capture_id: int, pipeline: str) -> Record:
    for record in site().records.of_capture(capture_id):
        if (record["pipeline"], record["position"]) == (pipeline, request.args.get("position")):
            return record
    abort(404, "There is no such result. It may have been erased, or replaced.")
