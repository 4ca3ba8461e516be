"""The base class of plugins, and the parameter types through which one names a model or another plugin."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from ocupipe.model.flags import FlagRule
from ocupipe.model.quantities import Quantity
from ocupipe.model.settings import ConfigPath, Settings, refuse
from ocupipe.plugin import model_folder

_HOLDS_A_MODEL = object()
ModelFolder = Annotated[ConfigPath, _HOLDS_A_MODEL]
"""The type of a parameter that names a trained model. The fingerprint covers the model's files, but not its path."""


class Plugin(Settings):
    """The base class of every plugin.

    The annotated fields of a subclass are its parameters, which the config sets and pydantic validates. An instance
    is frozen. To keep an object that is slow to make, such as an ONNX Runtime session, return it from a
    `functools.cached_property`.

    Attributes
    ----------
    kind : str
        The kind of plugin, such as "gate" or "method".
    name : str
        The name by which the config refers to it.
    version : str
        Part of the fingerprint. Raise it whenever the plugin's results change.
    quantities : sequence of Quantity
        What it measures.
    flag_rules : sequence of FlagRule
        The flags that its measurements can raise.
    modalities : sequence of str
        For a method: the `subject` of every finding that it can give. Empty if that is not known.
    """

    kind: ClassVar[str]
    name: ClassVar[str]
    version: ClassVar[str] = "1"
    quantities: ClassVar[Sequence[Quantity]] = ()
    flag_rules: ClassVar[Sequence[FlagRule]] = ()
    modalities: ClassVar[Sequence[str]] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name not in type(self).model_fields:
            raise AttributeError(
                f"a plugin is frozen, so self.{name} cannot be set; to keep an object between images, "
                f"define {name} as a functools.cached_property"
            )
        super().__setattr__(name, value)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the plugin without its cached properties, which may depend on the parameters that change."""
        copy = super().model_copy(update=update, deep=deep)
        for name in vars(copy).keys() - type(self).model_fields.keys():
            del vars(copy)[name]
        return copy

    def declared_quantities(self) -> Sequence[Quantity]:
        """Return `quantities`. Override this if the parameters or the model decide what is measured."""
        return self.quantities

    def declared_modalities(self) -> Sequence[str]:
        """Return `modalities`. Override this if the parameters or the model decide them."""
        return self.modalities

    def notes(self) -> Sequence[str]:
        """Return facts for `ocupipe check` to print, such as a model's licence. Called after `check`."""
        return ()

    def recipe(self) -> dict[str, Any]:
        """Return everything that decides this plugin's results, as JSON values."""
        return {"use": self.name, "version": self.version} | self.parameters(
            model_folder.digest, lambda part: part.recipe()
        )

    def parameters(self, of_model: Callable[[Path], Any], of_plugin: Callable[[Plugin], Any]) -> dict[str, Any]:
        """Return the parameters as JSON values. The two functions convert a model folder and another plugin."""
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
        """Yield this plugin and every plugin that it uses, directly or indirectly."""
        yield self
        for name in type(self).model_fields:
            for plugin in plugins_in(getattr(self, name)):
                yield from plugin.parts()

    def model_folders(self) -> list[Path]:
        """Return the trained models that this plugin itself names."""
        return [
            getattr(self, name) for name, field in type(self).model_fields.items() if _HOLDS_A_MODEL in field.metadata
        ]

    def check(self) -> None:
        """Raise UsageError if this plugin could not run. Called before the first image is read."""


def plugins_in(value: object) -> list[Plugin]:
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Plugin)]


@dataclass(frozen=True)
class Stage:
    """Marks a parameter that names another plugin, as in ``Annotated[Smoothing, Stage("smoothing")]``.

    Parameters
    ----------
    kind : str
        The kind of plugin that the config must name there.
    """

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
