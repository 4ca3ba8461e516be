"""One patient: every visit with its decision, the follow-ups, the trends and the report."""

from __future__ import annotations

import io

from flask import Blueprint, Response, abort, render_template, request, send_file
from flask.typing import ResponseReturnValue

from ocupipe.clinic.reporting import patient_report, report_name
from ocupipe.errors import UsageError
from ocupipe.model.accounts import VIEWER
from ocupipe.model.audit import Concerning
from ocupipe.reports.side_by_side import days_to_compare, side_by_side
from ocupipe.reports.trends import trends_of, why_no_trend
from ocupipe.reports.wording import comparison_remarks
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages.addressing import visible_record
from ocupipe_daemon.web.pages.examinations import examinations_of
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.wording import catalogue, sentence

pages = Blueprint("patient", __name__)


@pages.get("/patient")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    record = visible_record(request.args["id"])
    try:
        compared = side_by_side(record, request.args.get("from"), request.args.get("to"))
    except UsageError as error:
        abort(404, sentence(str(error)))
    site().saw("the patient's page", [Concerning(record.patient.id)])
    return render_template(
        "patient.html",
        record=record,
        examinations_of=examinations_of,
        compared=compared,
        days=days_to_compare(record),
        chosen_days={name: request.args[name] for name in ("from", "to") if name in request.args},
        trends=[modality for modality in catalogue().subjects if trends_of(record, modality)],
        why_no_trend=why_no_trend,
        remarks=dict.fromkeys((each.kind, each.sentence) for each in comparison_remarks(record)),
    )


@pages.get("/patient/<modality>.png")
@needs(VIEWER, is_activity=False)
def trend(modality: str) -> Response:
    from ocupipe.reports.plots import plot_trends  # Matplotlib is slow to import

    record = visible_record(request.args["id"])
    trends = trends_of(record, modality) or abort(404, "This patient has no such trend.")
    site().saw("a trend", [Concerning(record.patient.id)], as_part=True)
    return Response(plot_trends(trends, catalogue()), mimetype="image/png")


@pages.get("/patient/report.pdf")
@needs(VIEWER)
def report() -> Response:
    record = visible_record(request.args["id"])
    pdf = patient_report(site().clinic, record, actor(), request.args.get("from"), request.args.get("to"))
    return send_file(io.BytesIO(pdf), "application/pdf", as_attachment=True, download_name=report_name(record))
