"""How urgent a visit is, on one scale for every subject's quantities."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.flags import FlagRule
from ocupipe.model.quantities import with_millimetres
from ocupipe.store.analyses import values_of
from ocupipe.store.database import AnyRow, rows_for
from ocupipe.store.signatures import flags_in

_STEP = 10_000
RANKS = {
    name: place * _STEP for place, name in enumerate(("flagged", "reviewed", "doubtful", "incomplete", "plain"), 1)
}
"""The lowest comes first. A flagged result, `reviewed` or not, ranks lower still by its excess."""
_NOISE_AS_SHARE_OF_THRESHOLD = 0.2


def excesses(
    connection: Connection, flagged: Sequence[AnyRow], quantity_catalogue: QuantityCatalogue
) -> dict[AnyRow, int]:
    """How far each result's worst flag is past its threshold, in hundredths of the quantity's noise."""
    values = values_of(connection, {row.analysis_id for row in flagged}, quantity_catalogue.tested)
    compared, differences = "SELECT * FROM comparisons WHERE patient IN KEYS AND flagged", defaultdict(list)
    for each in rows_for(connection, compared, {row.patient for row in flagged}):
        differences[each.patient, each.day, each.test, each.quantity].append(abs(each.value - each.other_value))
    found = {}
    for row in flagged:
        own, past = with_millimetres(values.get(row.analysis_id, {}), row.mm_per_pixel), [0.0]
        for rule in (rule for rule in quantity_catalogue.rules if rule.label in flags_in(row)):
            if rule.compares:
                tested = [each for name in rule.needs for each in differences[row.patient, row.day, rule.test, name]]
            else:
                tested = reading.values if (reading := rule.read(own)) else []
            past += [_past(rule, value, quantity_catalogue) for value in tested if rule.holds(value)]
        found[row] = round(min(100 * max(past), _STEP - 1))
    return found


def _past(rule: FlagRule, value: float, quantity_catalogue: QuantityCatalogue) -> float:
    threshold = rule.threshold or 0
    noise = quantity_catalogue.quantity(rule.quantity).noise or _NOISE_AS_SHARE_OF_THRESHOLD * abs(threshold) or 1
    return abs(value - threshold) / noise
