"""Sets the plugins' flag rules as the config asks, and adds the config's own."""

from __future__ import annotations

from dataclasses import replace

from ocupipe.config import Bounds, Config
from ocupipe.errors import UsageError, unknown
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.flags import FlagRule, Test
from ocupipe.model.quantities import px_name
from ocupipe.plugin.registry import Registry


def configured_quantities(config: Config, registry: Registry) -> QuantityCatalogue:
    declared = registry.quantity_catalogue
    rules = list(declared.rules)
    for key, setting in config.flags.items():
        try:
            rules = _with_setting(rules, key, setting, registry)
        except ValueError as error:
            raise UsageError(config.source.complaint(("flags", key), str(error))) from None
    return replace(declared, rules=tuple(rules))


def _with_setting(
    rules: list[FlagRule], key: str, setting: float | Bounds | None, registry: Registry
) -> list[FlagRule]:
    quantity_catalogue = registry.quantity_catalogue
    rule = next((rule for rule in rules if rule.key == key), None)
    measurement = key in quantity_catalogue.quantities or px_name(key) in quantity_catalogue.quantities
    if not (rule or measurement or (isinstance(setting, Bounds) and registry.may_measure_undeclared)):
        if registry.problems:  # it may be the rule of a plugin that did not load
            return rules
        raise ValueError(
            unknown("flag or measurement", key, {*quantity_catalogue.quantities, *(each.key for each in rules)})
        )
    if not isinstance(setting, Bounds):
        if rule is None and setting is not None:
            raise ValueError(f"say on which side to flag, as in {{above: {setting:g}}} or {{below: {setting:g}}}")
        return [_set(each, setting) if each is rule else each for each in rules]
    if rule and rule.compares:
        raise ValueError("give one number here: the difference that is flagged")
    quantity = quantity_catalogue.quantity(rule.quantity if rule and not measurement else key)
    sides: tuple[tuple[Test, float | None], ...] = (("above", setting.above), ("below", setting.below))
    for test, threshold in (side for side in sides if side[1] is not None):
        if same := next((each for each in rules if (each.quantity, each.test) == (quantity.name, test)), None):
            rules = [_set(each, threshold) if each is same else each for each in rules]
        else:
            label = f"{quantity.name} {test} {threshold:g}"
            rules = [*rules, FlagRule(f"{key}.{test}", label, quantity.name, test, threshold)]
    return rules


def _set(rule: FlagRule, threshold: float | None) -> FlagRule:
    if threshold is not None and rule.bounds and not rule.bounds[0] <= threshold <= rule.bounds[1]:
        raise ValueError(f"must be from {rule.bounds[0]:g} to {rule.bounds[1]:g}, not {threshold:g}")
    return replace(rule, threshold=threshold)
