"""The figures that show a screening lead how the programme is doing. None of them names a patient."""

from __future__ import annotations

from datetime import date

from ocupipe.clinic.session import Clinic
from ocupipe.model.drift import find_drifts, first_month_of_history
from ocupipe.model.statistics import Statistics
from ocupipe.store.filters import iso_day
from ocupipe.store.queries import camera_names
from ocupipe.store.statistics import monthly_samples, monthly_totals


def programme_statistics(
    clinic: Clinic, since: date | str | None = None, until: date | str | None = None
) -> Statistics:
    """Return the figures of the images and visits from `since` to `until`, and the months in which a camera drifted."""
    first, last = iso_day(since or date(1900, 1, 1)), iso_day(until or date.max)
    with clinic.reading() as transaction:
        names = camera_names(transaction)
        monthly = monthly_totals(transaction, first, last, names)
        samples = monthly_samples(transaction, first_month_of_history(first[:7]), last)
    return Statistics(monthly, [drift for drift in find_drifts(samples, names) if drift.month >= first[:7]])
