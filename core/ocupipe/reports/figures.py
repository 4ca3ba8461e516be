"""A result's numbers and categories as the text that a reader sees."""

from __future__ import annotations

from typing import NamedTuple

from ocupipe.model.catalogue import QuantityCatalogue, Values
from ocupipe.model.quantities import Prominence, Quantity
from ocupipe.model.results import Result

INTERVAL_NOTE = "A range in brackets shows the uncertainty of the measurement."


class FigureText(NamedTuple):
    name: str
    label: str
    text: str


def figures_of(result: Result, catalogue: QuantityCatalogue, down_to: Prominence = "listed") -> list[FigureText]:
    """Return a result's categories, and then its numbers of at least this prominence."""
    categories = [
        FigureText(each.name, each.label, result.categories[each.name]) for each in catalogue.ranked(result.categories)
    ]
    if categories and not catalogue.ranked(result.values, down_to):
        return categories
    return categories + figures_of_values(result.values, catalogue, down_to)


def figures_of_values(values: Values, catalogue: QuantityCatalogue, down_to: Prominence = "listed") -> list[FigureText]:
    """`NAME_low` and `NAME_high` are the interval of `NAME`. They are shown with it, and have no row of their own."""
    bounds = {bound for name in values if has_interval(name, values) for bound in _bounds_of(name)}
    shown = [each for each in catalogue.shown(values, down_to) if each.name not in bounds]
    # The first figure is set in large type, so a minor one must not come first because it was declared first.
    main = next((each for each in shown if each.prominence in ("lead", "headline")), None)
    shown.sort(key=lambda each: each is not main)
    return [FigureText(each.name, each.label, _number_text(each, values, catalogue)) for each in shown]


def figure_text(result: Result, name: str, catalogue: QuantityCatalogue) -> str:
    """Return one category, or one number with its unit and with its interval in brackets."""
    return result.categories.get(name) or _number_text(catalogue.quantity(name), result.values, catalogue)


def has_interval(name: str, values: Values) -> bool:
    return all(bound in values for bound in _bounds_of(name))


def _bounds_of(name: str) -> tuple[str, str]:
    return f"{name}_low", f"{name}_high"


def _number_text(quantity: Quantity, values: Values, catalogue: QuantityCatalogue) -> str:
    value = values.get(quantity.name)
    text = quantity.text(value, catalogue.extra_places(quantity, value))
    low, high = map(values.get, _bounds_of(quantity.name))
    if value is None or low is None or high is None:
        return text
    return f"{text} ({quantity.number(low)}\N{EN DASH}{quantity.number(high)})"
