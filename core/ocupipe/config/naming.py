"""The settings that say how the patient, eye and time are read from file names and sidecars."""

from __future__ import annotations

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ocupipe.config.name_template import FIELDS, NameTemplate, check_format, compiled
from ocupipe.errors import unknown
from ocupipe.model.identity import EYE_WORDS, Eye
from ocupipe.model.settings import Place, Settings, as_list, refuse


class Sidecar(Settings):
    """A file beside each image, and the path from its root to each value.

    `date` may be a list of the paths to the year, month and day, and `time` to the hour, minute and second.
    """

    suffix: str
    patient: str | None = None
    eye: str | None = None
    date: str | tuple[str, ...] | None = None
    time: str | tuple[str, ...] | None = None
    operator: str | None = None

    @property
    def paths(self) -> dict[str, str | tuple[str, ...]]:
        return {field: path for field in FIELDS if (path := getattr(self, field))}

    @field_validator("suffix")
    @classmethod
    def _names_a_format(cls, suffix: str) -> str:
        suffix = f".{suffix}" if suffix.lower() in ("xml", "json") else suffix.removeprefix("*")
        if not re.fullmatch(r"[\w .-]*\.(xml|json)", suffix, re.IGNORECASE):
            raise ValueError(f"give the end of the sidecar's name, such as .xml, .json or _info.xml, not {suffix!r}")
        return suffix

    @model_validator(mode="after")
    def _gives_something(self) -> Self:
        if not (self.patient or self.eye or self.date or self.operator):
            raise ValueError("say where in it the patient, eye or date is, as in `patient: Patient/ID`")
        if self.time and not self.date:
            refuse(("time",), "a time needs a date too")
        if isinstance(self.date, tuple) and len(self.date) != 3:
            refuse(("date",), "give one path, or a list of three: the year, the month and the day")
        if isinstance(self.time, tuple) and len(self.time) not in (2, 3):
            refuse(("time",), "give one path, or a list: the hour, the minute and, if there is one, the second")
        return self


def _templates(given: Any) -> Any:
    if isinstance(given, dict) or (isinstance(given, list) and any(isinstance(each, dict) for each in given)):
        raise ValueError("put the template in 'single quotes'")
    return as_list(given or ())


class Naming(Settings):
    name_template: Annotated[tuple[str, ...], BeforeValidator(_templates)] = ()
    name_pattern: re.Pattern[str] | None = None
    sidecar: Sidecar | None = None
    date_format: str | None = None
    time_format: str = "%H%M%S"
    eye_names: dict[str, Eye] = Field(default_factory=dict)

    def naming(self) -> dict[str, Any]:
        """Return the settings for reading names and sidecars that differ from their defaults."""
        return self.model_dump(mode="json", include=set(Naming.model_fields), exclude_defaults=True)

    @property
    def templates(self) -> list[NameTemplate]:
        return [compiled(text, self.date_format, self.time_format) for text in self.name_template]

    @property
    def eyes(self) -> dict[str, str]:
        """Each spelling, in lower case, with the eye that it means."""
        return EYE_WORDS | {name.casefold(): eye for name, eye in self.eye_names.items()}

    @field_validator("name_pattern", mode="before")
    @classmethod
    def _compile(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        try:
            pattern = re.compile(given)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if not pattern.groupindex:
            advice = "; fields in braces belong in name_template" if "{patient" in given else ""
            raise ValueError(rf"the pattern names no group, such as (?P<patient>\d+){advice}")
        if unknown_groups := [group for group in pattern.groupindex if group not in FIELDS]:
            raise ValueError(unknown("group", unknown_groups[0], FIELDS))
        return pattern

    @model_validator(mode="after")
    def _can_read_names(self) -> Self:
        if self.name_pattern and self.name_template:
            refuse(("name_template",), "give either name_template or name_pattern")
        groups = self.name_pattern.groupindex if self.name_pattern else {}
        if "time" in groups and "date" not in groups:
            refuse(("name_pattern",), "a time group needs a date group too")
        if "date" in groups and not self.date_format:
            refuse(("name_pattern",), "a date group needs a date_format, such as '%Y%m%d' or '%d-%m-%Y'")
        place: Place = ()
        try:
            for kind, form in (("date", self.date_format), ("time", self.time_format)):
                place = (f"{kind}_format",)
                if form is not None:
                    check_format(kind, form)
            for index, text in enumerate(self.name_template):
                place = ("name_template", index) if len(self.name_template) > 1 else ("name_template",)
                compiled(text, self.date_format, self.time_format)
        except ValueError as error:
            refuse(place, str(error))
        return self
