"""Writes visits to a file in an output's own format, as they would be sent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from ocupipe.config import Config
from ocupipe.delivery.composing import Composer
from ocupipe.delivery.planning import contents_of
from ocupipe.delivery.snapshot import Snapshot
from ocupipe.model.messages import Report
from ocupipe.model.results import Result
from ocupipe.plugin.output import Output, output_at
from ocupipe.plugin.registry import Registry
from ocupipe.reports.exporting import Exported
from ocupipe.store import Transaction
from ocupipe.store.database import now
from ocupipe.store.file_store import FileStore
from ocupipe.store.settings import identifier_of


def export_formats(registry: Registry) -> dict[str, type[Output]]:
    """Return the outputs that can write a file, by name."""
    outputs = (plugin for plugin in registry if issubclass(plugin, Output))
    return {plugin.name: plugin for plugin in outputs if plugin.export is not Output.export}


def export_visits(
    form: str,
    results: Iterable[Result],
    file: Path,
    config: Config,
    registry: Registry,
    reading: Callable[[], AbstractContextManager[Transaction]],
) -> Exported:
    """Write each whole visit that has one of these results.

    The output has the parameters of the config's first output of its kind, or else its defaults.
    """
    places = [place for place, entry in enumerate(config.outputs) if entry.use == form]
    output = output_at(places[0], config, registry) if places else export_formats(registry)[form].model_construct()
    visits: dict[tuple[str, str], None] = {}
    left_out: Counter[str] = Counter()
    for result in (each for each in results if each.counts):
        if result.patient and result.visit_id:
            visits[result.patient, result.day] = None
        elif result.measured:
            left_out["result(s) of no known patient or day"] += 1
    count = 0

    def reports() -> Iterator[Report]:
        nonlocal count
        for patient, day in visits:
            with reading() as transaction:
                snapshot = Snapshot.read(transaction, patient, day)
                visit_identifier = identifier_of(transaction, patient, day)
                identifier = identifier_of(transaction, patient, day, snapshot.digest, 0)
            if problem := snapshot.identity_problem:
                left_out[f"visit(s) in which {problem}"] += 1
            elif snapshot.readings or snapshot.signature or any(each.flagged for each in snapshot.results):
                count += len(snapshot.readings)
                composer = Composer(config, FileStore(config.store_folder), snapshot, visit_identifier)
                yield composer.report(identifier, now(), contents_of(snapshot))
            else:
                left_out["unsigned visit(s) in which nothing was measured"] += 1

    output.export(reports(), file)
    return Exported(count, left_out)
