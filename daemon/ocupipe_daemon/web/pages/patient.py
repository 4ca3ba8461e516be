"""One patient: every visit with its decision, the trends, and the report."""

from __future__ import annotations

import io

from flask import Blueprint, Response, abort, render_template, request, send_file
from flask.typing import ResponseReturnValue
from ocupipe.records.auditing import enter
from ocupipe.records.patient import Visit, remarks_on, trends_of, visits_of
from ocupipe.records.side_by_side import SideBySide, days_to_compare, side_by_side

from ocupipe.errors import UsageError
from ocupipe.model.identity import plain_text
from ocupipe_daemon.web.accounts import VIEWER
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.wording import quantity_catalogue, sentence

pages = Blueprint("patient", __name__)


def _asked_for() -> tuple[str, list[Visit]]:
    patient = plain_text(request.args["id"])
    if not (patient and (visits := visits_of(site().records, patient))):
        abort(404, f"There is no result for the patient {patient}. IDs are text, so leading zeros count.")
    return patient, visits


def _compared(visits: list[Visit]) -> SideBySide | None:
    try:
        return side_by_side(visits, quantity_catalogue(), request.args.get("from"), request.args.get("to"))
    except UsageError as error:
        abort(404, sentence(str(error)))


@pages.get("/patient")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    patient, visits = _asked_for()
    site().saw("the patient's page", [(patient, None)])
    return render_template(
        "patient.html",
        patient=patient,
        visits=visits[::-1],
        compared=_compared(visits),
        days=days_to_compare(visits, quantity_catalogue()),
        chosen_days={name: request.args[name] for name in ("from", "to") if name in request.args},
        trends=[
            subject for subject in quantity_catalogue().subjects if trends_of(visits, quantity_catalogue(), subject)
        ],
        remarks=dict.fromkeys((kind, words) for _, kind, words in remarks_on(site().records, patient)),
    )


@pages.get("/patient/<subject>.png")
@needs(VIEWER, is_activity=False)
def trend(subject: str) -> Response:
    from ocupipe.records.trend_plot import plot_trends  # Matplotlib is slow to import

    patient, visits = _asked_for()
    trends = trends_of(visits, quantity_catalogue(), subject) or abort(404, "This patient has no such trend.")
    site().saw("a trend", [(patient, None)], as_part=True)
    return Response(plot_trends(trends, quantity_catalogue()), mimetype="image/png")


@pages.get("/patient/report.pdf")
@needs(VIEWER)
def report() -> Response:
    from ocupipe.records.report import report_on

    patient, visits = _asked_for()
    pdf = report_on(site().records, patient, visits, visits, _compared(visits)).output()
    enter(site().records, actor(), "exported", "the report", [(patient, None)])
    return send_file(io.BytesIO(pdf), "application/pdf", as_attachment=True, download_name="report.pdf")
