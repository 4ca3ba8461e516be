"""An open clinic: its config, its database and its file store, and the questions that only read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.model.audit import AuditAction, Concerning
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.filters import Filters
from ocupipe.model.identity import plain_text
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Actor
from ocupipe.model.results import Result
from ocupipe.model.reviews import Review
from ocupipe.model.visits import VisitStatus
from ocupipe.plugin.registry import Registry
from ocupipe.reports.lines import result_line
from ocupipe.store import Transaction, queries
from ocupipe.store.audit import add_entries
from ocupipe.store.database import Database, PrivateCopy
from ocupipe.store.file_store import FileStore
from ocupipe.store.filters import conditions_of
from ocupipe.store.opening import Declarations, PendingChanges, belongs_to, follow, open_database
from ocupipe.store.patients import load_record
from ocupipe.store.results import find_results, results_of_captures
from ocupipe.store.reviews import history_of
from ocupipe.store.settings import stored_settings
from ocupipe.store.visits import statuses_of_visits


class Clinic:
    """Every use case takes one of these. Use it in a `with` statement, or call `close`.

    The database follows its own config as soon as that is opened. The settings of any other config show only in what
    is read through this object, which then reads from a copy in memory.
    """

    def __init__(self, config: Config, *, create: bool = False) -> None:
        self.database = open_database(config, create=create)
        self.files = FileStore(config.store_folder)
        self._copy: PrivateCopy | None = None
        try:
            self.follow(config)
        except BaseException:
            self.database.close()
            raise

    @classmethod
    def open(cls, config: str | Path | None = None) -> Self:
        """Open the clinic of a config file, by default ./config.yaml."""
        return cls(load_config(Path(config) if config else None, required=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        self.database.close()

    def follow(self, config: Config) -> None:
        """Apply the settings of a config that names this same database."""
        declared = Declarations(config)
        with self.database.reading() as transaction:
            is_own = belongs_to(transaction, config)
            differs = not is_own and PendingChanges(transaction, declared).affect_results
        if is_own:
            follow(self.database, declared)
        self.config, self.declared, self._copy = config, declared, None
        self.shows_other_settings = differs
        """Whether what is read here differs from the record, because this config is not the database's own."""

    @property
    def registry(self) -> Registry:
        return self.declared.registry

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._shown_database().reading()

    def writing(self) -> AbstractContextManager[Transaction]:
        return self.database.writing()

    def _shown_database(self) -> Database:
        if not self.shows_other_settings:
            return self.database
        if self._copy is None or self._copy.outdated:
            copy = PrivateCopy(self.database)
            follow(copy, self.declared)
            self._copy = copy
        return self._copy

    @property
    def settings(self) -> ClinicSettings:
        with self.reading() as transaction:
            return stored_settings(transaction)

    @property
    def catalogue(self) -> QuantityCatalogue:
        return self.settings.catalogue

    def record_of(self, patient: str) -> PatientRecord:
        """Return everything about one patient, or raise UsageError if the record has no such ID."""
        with self.reading() as transaction:
            record = load_record(transaction, plain_text(patient))
        if record is None:
            raise UsageError(f"there is no result for the patient {patient!r}; IDs are text, so leading zeros count")
        return record

    def results_of(self, capture_id: int) -> list[Result]:
        """Return one result for each pipeline and eye of a capture."""
        with self.reading() as transaction:
            return results_of_captures(transaction, [capture_id])

    def reviews_of(self, result: Result) -> list[Review]:
        """Return every action on a result, the oldest first."""
        with self.reading() as transaction:
            return history_of(transaction, result.key)

    def find(self, filters: Filters) -> Iterator[tuple[Result, VisitStatus | None]]:
        """Return the results that pass the filters, the oldest first, each with the status of its visit."""
        with self.reading() as transaction:
            conditions = conditions_of(transaction, self.config, filters)

        def found() -> Iterator[tuple[Result, VisitStatus | None]]:
            with self.reading() as transaction:
                for results in find_results(transaction, conditions):
                    statuses = statuses_of_visits(transaction, {result.visit_id for result in results})
                    yield from ((result, statuses.get(result.visit_id or 0)) for result in results)

        return found()

    def lines(self, filters: Filters) -> Iterator[dict[str, Any]]:
        """Return the same as `find`, as the lines of `ocupipe results --json`."""
        return (result_line(result, visit, self.files.root) for result, visit in self.find(filters))

    def line_of(self, result: Result) -> dict[str, Any]:
        with self.reading() as transaction:
            visit = statuses_of_visits(transaction, [result.visit_id]).get(result.visit_id or 0)
        return result_line(result, visit, self.files.root)

    def listing(self, name: str, filters: Filters) -> Iterator[dict[str, Any]]:
        """Return the rows of one of the lists of `ocupipe list`."""
        return queries.list_rows(self._shown_database(), self.config, name, filters)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Iterator[dict[str, Any]]:
        """Run SQL that a user has written. It can only read."""
        return queries.query_rows(self._shown_database(), sql, parameters)

    def camera_names(self) -> dict[str, str]:
        with self.reading() as transaction:
            return queries.camera_names(transaction)

    def audit(
        self, actor: Actor, action: AuditAction, what: str, concerning: Iterable[Concerning] | None = None
    ) -> None:
        """Add to the audit trail that somebody saw or exported something. Changes add their own entries."""
        with self.writing() as transaction:
            add_entries(transaction, actor, action, what, concerning)
