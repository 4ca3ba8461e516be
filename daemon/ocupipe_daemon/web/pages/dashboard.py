"""How the screening programme is doing, by month, camera, photographer and grader."""

from __future__ import annotations

from datetime import date
from typing import cast

from flask import Blueprint, Response, abort, render_template, request
from flask.typing import ResponseReturnValue

from ocupipe.clinic.statistics import programme_statistics
from ocupipe.model.accounts import VIEWER
from ocupipe.model.statistics import DIMENSIONS, FIGURES, Dimension, Statistics
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.site import site

pages = Blueprint("dashboard", __name__)


def _choices() -> dict[str, str]:
    """The period is the last twelve months, unless the address gives another."""
    today = date.today()
    year_ago = date(today.year - 1 + today.month // 12, today.month % 12 + 1, 1)
    by = request.args.get("by", "month")
    if by not in DIMENSIONS:
        abort(404, f"The figures are grouped by {', '.join(DIMENSIONS)}.")
    return {"by": by, "since": request.args.get("since", year_ago.isoformat()), "until": request.args.get("until", "")}


def _statistics(choices: dict[str, str]) -> Statistics:
    return programme_statistics(site().clinic, choices["since"] or None, choices["until"] or None)


@pages.get("/dashboard")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    choices = _choices()
    return render_template(
        "dashboard.html", statistics=_statistics(choices), choices=choices, groupings=DIMENSIONS, figures=FIGURES
    )


@pages.get("/dashboard/<figure>.png")
@needs(VIEWER, is_activity=False)
def plot(figure: str) -> Response:
    from ocupipe.reports.plots import plot_statistics  # Matplotlib is slow to import

    if figure not in FIGURES:
        abort(404, "There is no such figure.")
    choices = _choices()
    totals = _statistics(choices).monthly[cast(Dimension, choices["by"])]
    return Response(plot_statistics(totals, figure), mimetype="image/png")
