"""Output plugins, which deliver reports or alerts to other systems, and the exceptions that they raise."""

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
    """Raised by an output if the message may or may not have arrived. The delivery is tried again.

    Parameters
    ----------
    reason : str
        What went wrong. It is logged and shown, so it must contain no patient data and no secret.
    retry_after : float, optional
        How many seconds the receiver asked us to wait before the next attempt.
    """

    def __init__(self, reason: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Unreachable(TryLater):
    """Raised by an output if the receiver is down or rejects the credentials, and has stored nothing.

    The delivery is tried again, and the other messages of the output wait too. The parameters are those of `TryLater`.
    """


class Refused(Exception):
    """Raised by an output if the message cannot be delivered until a person corrects something.

    The delivery is marked as failed, and is tried again only on request.

    Parameters
    ----------
    reason : str
        What went wrong. It is logged and shown, so it must contain no patient data and no secret.
    may_have_arrived : bool
        Whether the receiver may hold any part of the report. If so, the report is corrected or withdrawn when the
        record changes, as a delivered report is.
    """

    def __init__(self, reason: str = "", *, may_have_arrived: bool = False) -> None:
        super().__init__(reason)
        self.may_have_arrived = may_have_arrived


class Output(Plugin):
    """The base class of a plugin that delivers reports or alerts to another system.

    Each configured output has its own thread, in a process that does no measuring, and gets one message at a time.

    Attributes
    ----------
    hears : {"reports", "alerts"}
        Whether `deliver` gets a `Report` or an `Alert`.
    """

    kind = "output"
    hears: ClassVar[Literal["reports", "alerts"]] = "reports"

    def deliver(self, message: Report | Alert) -> None:
        """Deliver one message, and return only when all of it has arrived.

        The same message may be given again, and must then create no second record at the receiver.

        Parameters
        ----------
        message : Report or Alert
            The message, of the type that `hears` selects.

        Raises
        ------
        Unreachable
            If the receiver is down, and has stored nothing.
        TryLater
            If the message may have arrived, and another attempt may succeed.
        Refused
            If a person must correct something first.
        """
        raise NotImplementedError

    def export(self, reports: Iterable[Report], file: Path) -> None:
        """Write reports to one file. If a plugin overrides this, its name is a format of `ocupipe export`.

        Parameters
        ----------
        reports : iterable of Report
            One report for each visit. It can be iterated only once.
        file : Path
            The file to write.
        """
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
        raise UsageError(
            config.source.complaint(
                ("outputs", place, "when"), "this output sends alerts at once, so it takes no `when`"
            )
        )
    try:
        return chosen.model_validate(entry.parameters, context={"base": config.base, "config": config})
    except ValidationError as error:
        raise config.source.explain(error, ("outputs", place)) from None


def check_connections(config: Config, catalogue: PipelineCatalogue) -> None:
    """Raise UsageError if a receiver or an output cannot work. A plugin that failed to load is not an error here."""
    registry = catalogue.registry
    for place, receiver in enumerate(config.receivers):
        try:
            for caller in () if registry.problems else receiver.cameras().values():
                if caller.ruler and caller.ruler not in registry.rulers:
                    raise UsageError(unknown("ruler", caller.ruler, registry.rulers))
                for name in caller.pipeline + caller.shadow:
                    catalogue.get(name)
            if receiver.tls:
                receiver.tls.context(server=True)
        except UsageError as error:
            raise UsageError(config.source.complaint(("receivers", place), str(error))) from None
    registered = {plugin.name for plugin in registry if plugin.kind == "output"}
    for place, entry in enumerate(config.outputs):
        if entry.use in registered or not registry.problems:
            output = output_at(place, config, registry)
            try:
                output.check()
            except UsageError as error:
                raise UsageError(config.source.complaint(("outputs", place), str(error))) from None
