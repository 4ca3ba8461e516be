"""The settings under `flags` in the config."""

from __future__ import annotations

from typing import Annotated, Any, Self, TypeAlias

from pydantic import FiniteFloat, PlainValidator, TypeAdapter, ValidationError, model_validator

from ocupipe.model.settings import Settings


class Bounds(Settings):
    """Flags a measurement that is at or `above` one value, or at or `below` another."""

    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _leave_some_unflagged(self) -> Self:
        if self.above is not None and self.below is not None and self.below >= self.above:
            raise ValueError("this flags every value; `below` must be less than `above`")
        return self


def _parse_flag_setting(given: Any) -> float | Bounds | tuple[str, ...] | None:
    if isinstance(given, dict | Bounds):
        return Bounds.model_validate(given)
    if isinstance(given, list | tuple):
        return TypeAdapter(tuple[str, ...]).validate_python(given)
    try:
        return TypeAdapter(FiniteFloat | None).validate_python(given)
    except ValidationError:
        raise ValueError(
            f"expected a valid number, bounds such as {{above: 0.8}} or labels such as [severe], not {given!r}"
        ) from None


FlagSetting: TypeAlias = Annotated[float | Bounds | tuple[str, ...] | None, PlainValidator(_parse_flag_setting)]
"""A flag's threshold, the bounds of a measurement, the labels of a category that raise a flag, or None for off."""
