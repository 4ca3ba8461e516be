"""Applies the config's `flags` to the plugins' flag rules, and adds the rules that the config defines itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ocupipe.config import Bounds, Config
from ocupipe.config.flags import FlagSetting
from ocupipe.errors import UsageError, unknown
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.flags import FlagRule, Test
from ocupipe.model.quantities import Quantity, px_name
from ocupipe.plugin.definitions import MethodBuilder
from ocupipe.plugin.registry import Registry


def configured_quantities(
    config: Config, registry: Registry, builder: MethodBuilder | None = None
) -> QuantityCatalogue:
    """Return the quantities and flag rules of the plugins and of the config's models, with its `flags` applied.

    A pipeline that cannot be built adds nothing, so that stored results can still be read without it.
    """
    builder = builder or MethodBuilder(config, registry)
    quantities = dict(registry.quantity_catalogue.quantities)
    incomplete = bool(registry.problems)
    for name in builder.definitions:
        if name in registry.built_in_pipelines:
            continue
        try:
            for part in builder.build(name).method.parts():
                _add_quantities(quantities, part.declared_quantities())
        except UsageError:
            incomplete = True
    declared = replace(registry.quantity_catalogue, quantities=quantities)
    rules = _FlagRules(declared, incomplete=incomplete, allow_undeclared=registry.may_measure_undeclared)
    for key, setting in config.flags.items():
        try:
            rules.apply(key, setting)
        except ValueError as error:
            raise UsageError(config.source.complaint(("flags", key), str(error))) from None
    return replace(declared, rules=tuple(rules.by_key.values()))


def _add_quantities(quantities: dict[str, Quantity], more: Iterable[Quantity]) -> None:
    """The first declaration of a name stays. A category that several models give has the labels of them all."""
    for quantity in more:
        first = quantities.setdefault(quantity.name, quantity)
        if first.categories:
            labels = dict.fromkeys(first.categories + quantity.categories)
            quantities[quantity.name] = replace(first, categories=tuple(labels))


class _FlagRules:
    """The flag rules while the config's settings are applied. An invalid setting raises ValueError.

    The declarations are `incomplete` if a plugin or a model did not load. An unknown key is then no error.
    """

    def __init__(self, declared: QuantityCatalogue, *, incomplete: bool, allow_undeclared: bool) -> None:
        self.by_key = {rule.key: rule for rule in declared.rules}
        self._declared = declared
        self._incomplete = incomplete
        self._allow_undeclared = allow_undeclared or incomplete

    def apply(self, key: str, setting: FlagSetting) -> None:
        is_known = key in self.by_key or self._is_measurement(key)
        defines_a_rule = isinstance(setting, Bounds | tuple)
        if not is_known and not (defines_a_rule and self._allow_undeclared):
            if self._incomplete:
                return
            raise ValueError(unknown("flag or measurement", key, {*self._declared.quantities, *self.by_key}))
        if setting is None:
            self._turn_off(key)
        elif isinstance(setting, tuple):
            self._set_labels(key, setting)
        elif labels := self._declared.quantity(self._quantity_name(key)).categories:
            raise ValueError(f"{key} is a category; list the labels that raise the flag, as in [{labels[-1]}]")
        elif isinstance(setting, Bounds):
            self._set_bounds(key, setting)
        elif key in self.by_key:
            self._set_threshold(self.by_key[key], setting)
        else:
            raise ValueError(f"say on which side to flag, as in {{above: {setting:g}}} or {{below: {setting:g}}}")

    def _is_measurement(self, key: str) -> bool:
        return key in self._declared.quantities or px_name(key) in self._declared.quantities

    def _quantity_name(self, key: str) -> str:
        """A key names either a measurement or the rule that tests one."""
        if key in self.by_key and not self._is_measurement(key):
            return self.by_key[key].quantity
        return key

    def _turn_off(self, key: str) -> None:
        if key in self.by_key:
            self.by_key[key] = replace(self.by_key[key], threshold=None, categories=())

    def _set_threshold(self, rule: FlagRule, threshold: float) -> None:
        if rule.bounds and not rule.bounds[0] <= threshold <= rule.bounds[1]:
            raise ValueError(f"must be from {rule.bounds[0]:g} to {rule.bounds[1]:g}, not {threshold:g}")
        self.by_key[rule.key] = replace(rule, threshold=threshold)

    def _set_bounds(self, key: str, bounds: Bounds) -> None:
        if key in self.by_key and self.by_key[key].compares:
            raise ValueError("give one number here: the difference that is flagged")
        name = self._quantity_name(key)
        thresholds: dict[Test, float | None] = {"above": bounds.above, "below": bounds.below}
        for test, threshold in thresholds.items():
            if threshold is None:
                continue
            existing = [rule for rule in self.by_key.values() if rule.quantity == name and rule.test == test]
            new = FlagRule(f"{key}.{test}", f"{name} {test} {threshold:g}", name, test, threshold)
            self._set_threshold(existing[0] if existing else new, threshold)

    def _set_labels(self, key: str, labels: tuple[str, ...]) -> None:
        quantity = self._declared.quantity(self._quantity_name(key))
        if not quantity.categories and (key in self.by_key or self._is_measurement(key)):
            raise ValueError(f"{quantity.name} is a number and has no labels; give a threshold")
        for label in labels:
            if label not in quantity.categories and quantity.categories and not self._incomplete:
                raise ValueError(unknown(f"label of {quantity.name}", label, quantity.categories))
        if key in self.by_key:
            self.by_key[key] = replace(self.by_key[key], categories=labels)
            return
        for label in labels:  # a rule for each label, so that the flag says which one was found
            rule_key = f"{key}.{label}"
            text = f"{quantity.label}: {label}"
            self.by_key[rule_key] = FlagRule(rule_key, text, quantity.name, "category", None, categories=(label,))
