"""The base class of plugins, and the parameter types through which one names a model or another plugin."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from ocupipe.model.flags import FlagRule
from ocupipe.model.quantities import Quantity
from ocupipe.model.settings import ConfigPath, Settings, refuse
from ocupipe.plugin import model_folder

_HOLDS_A_MODEL = object()
ModelFolder = Annotated[ConfigPath, _HOLDS_A_MODEL]
"""A parameter that names a trained model. The fingerprint takes the model's content, not its place."""


class Plugin(Settings):
    """An algorithm. Its annotated fields are its parameters. Raise `version` when its results change."""

    kind: ClassVar[str]
    name: ClassVar[str]
    version: ClassVar[str] = "1"
    quantities: ClassVar[Sequence[Quantity]] = ()
    """What it measures."""
    flag_rules: ClassVar[Sequence[FlagRule]] = ()

    def recipe(self) -> dict[str, Any]:
        """Everything that decides this plugin's results, as JSON values."""
        return {"use": self.name, "version": self.version} | self.parameters(
            model_folder.digest, lambda part: part.recipe()
        )

    def parameters(self, of_model: Callable[[Path], Any], of_plugin: Callable[[Plugin], Any]) -> dict[str, Any]:
        """The parameters as JSON values. The two functions say what stands for a model and for another plugin."""
        values = {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if _HOLDS_A_MODEL in field.metadata:
                values[name] = of_model(value)
            elif isinstance(value, Plugin):
                values[name] = of_plugin(value)
            elif plugins_in(value):
                values[name] = [of_plugin(plugin) for plugin in value]
            else:
                values[name] = self.model_dump(mode="json", include={name})[name]
        return values

    def parts(self) -> Iterator[Plugin]:
        """This plugin and all those that it uses, however deep."""
        yield self
        for name in type(self).model_fields:
            for plugin in plugins_in(getattr(self, name)):
                yield from plugin.parts()

    def model_folders(self) -> list[Path]:
        """The trained models that this plugin itself names."""
        return [
            getattr(self, name) for name, field in type(self).model_fields.items() if _HOLDS_A_MODEL in field.metadata
        ]

    def check(self) -> None:
        """Raise UsageError if this plugin could not run. Called before the first image is read."""


def plugins_in(value: object) -> list[Plugin]:
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Plugin)]


@dataclass(frozen=True)
class Stage:
    """In `Annotated[Smoothing, Stage("smoothing")]`: the parameter names a plugin of that kind."""

    kind: str

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(self._choose)

    def _choose(self, given: Any, info: core_schema.ValidationInfo[Any]) -> Plugin:
        if isinstance(given, Plugin) and given.kind == self.kind:
            return given
        parameters = dict(given) if isinstance(given, Mapping) else {"use": given}
        name = parameters.pop("use", None)
        if not isinstance(name, str):
            raise ValueError(f"name one {self.kind} plugin here, alone or as {{use: NAME, parameter: value}}")
        try:
            chosen: type[Plugin] = info.context["registry"].find(self.kind, name)
        except LookupError as error:
            refuse(("use",), str(error))
        return chosen.model_validate(parameters, context=info.context)
