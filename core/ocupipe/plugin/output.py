"""The plugins that take a report or an alert out of ocupipe."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import ValidationError

from ocupipe.errors import UsageError, unknown
from ocupipe.model.messages import Alert, Report
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.kinds import Kind

if TYPE_CHECKING:
    from ocupipe.config import Config
    from ocupipe.plugin.pipelines import PipelineCatalogue
    from ocupipe.plugin.registry import Registry


class TryLater(Exception):
    """The message may or may not have arrived. The text is logged and shown, so it names no patient and no secret."""

    def __init__(self, reason: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Unreachable(TryLater):
    """Nothing was sent. The output's other messages wait too."""


class Refused(Exception):
    """The message was not taken, and will not be until a person has mended something."""

    def __init__(self, reason: str = "", *, may_have_arrived: bool = False) -> None:
        super().__init__(reason)
        self.may_have_arrived = may_have_arrived


class Output(Plugin):
    """Each has a thread of its own, in a process apart from the measuring. It gets one message at a time."""

    kind = "output"
    hears: ClassVar[Literal["reports", "alerts"]] = "reports"

    def deliver(self, message: Report | Alert) -> None:
        """Return only once it has arrived. It may be given again, and must then make no second record."""
        raise NotImplementedError

    def export(self, reports: Iterable[Report], file: Path) -> None:
        """Optional: write reports to one file, for `ocupipe export --format NAME`."""
        raise UsageError(f"the output {self.name} cannot write an export")


def _check(output: Output) -> None:
    if type(output).deliver is Output.deliver:
        raise AssertionError("it must have a method deliver")


OUTPUT_KIND = Kind("output", Output, check=_check)


def output_at(place: int, config: Config, registry: Registry) -> Output:
    """The plugin for one of the config's outputs. Raises UsageError, and opens no connection."""
    entry = config.outputs[place]
    try:
        chosen = registry.find("output", entry.use)
    except LookupError as error:
        raise UsageError(config.source.complaint(("outputs", place, "use"), str(error))) from None
    assert issubclass(chosen, Output)
    if chosen.hears == "alerts" and "when" in entry.model_fields_set:
        raise UsageError(config.source.complaint(("outputs", place, "when"), "this output is told at once"))
    try:
        return chosen.model_validate(entry.parameters, context={"base": config.base, "config": config})
    except ValidationError as error:
        raise config.source.explain(error, ("outputs", place)) from None


def check_connections(config: Config, catalogue: PipelineCatalogue) -> None:
    """Raise UsageError if a receiver or an output could not work. One whose plugin did not load only has to wait."""
    registry = catalogue.registry
    for place, receiver in enumerate(config.receivers):
        try:
            for caller in () if registry.problems else receiver.cameras().values():
                if caller.ruler and caller.ruler not in registry.rulers:
                    raise UsageError(unknown("ruler", caller.ruler, registry.rulers))
                for name in caller.pipeline:
                    catalogue.get(name)
            if receiver.tls:
                receiver.tls.context(server=True)
        except UsageError as error:
            raise UsageError(config.source.complaint(("receivers", place), str(error))) from None
    offered = {plugin.name for plugin in registry if plugin.kind == "output"}
    for place, entry in enumerate(config.outputs):
        if entry.use in offered or not registry.problems:
            output = output_at(place, config, registry)
            try:
                output.check()
            except UsageError as error:
                raise UsageError(config.source.complaint(("outputs", place), str(error))) from None
