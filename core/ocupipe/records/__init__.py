"""Read a clinic's results from Python."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from ocupipe.clinic.session import Clinic
from ocupipe.config import Config, load_config
from ocupipe.engine.tables import Rows
from ocupipe.model.filters import Filters

__all__ = ["Filters", "Records"]


class Records:
    """A clinic's database, opened for reading.

    Each method returns an iterator of dictionaries, which also has the method `to_dataframe()`.

    Examples
    --------
    >>> with Records.open("config.yaml") as records:
    ...     for result in records.find(patient="0819", flagged=True):
    ...         print(result["eye"], result["measurements"])
    """

    def __init__(self, config: Config) -> None:
        self._clinic = Clinic(config)

    @classmethod
    def open(cls, config: str | Path | None = None) -> Self:
        """Open the database that a config file names.

        Parameters
        ----------
        config
            The path of the file. The default is `config.yaml` in the current folder.
        """
        return cls(load_config(Path(config) if config else None, required=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database. A `with` statement does this by itself."""
        self._clinic.close()

    def find(self, filters: Filters | None = None, **wanted: Any) -> Rows:
        """Return the results that pass some filters, the oldest first.

        Parameters
        ----------
        filters, **wanted
            Give `Filters`, or its fields by name, such as `patient="0819"` or `where=["confidence<0.6"]`.

        Returns
        -------
        Rows
            One for each capture, pipeline and eye, with the keys of `ocupipe results --json`.
        """
        return Rows(self._clinic.lines(filters or Filters(**wanted)))

    def listing(self, name: str, **wanted: Any) -> Rows:
        """Return the rows of `ocupipe list NAME`.

        Parameters
        ----------
        name
            The list, such as `queue` or `followups`.
        **wanted
            Any of `patient`, `since` and `until`.
        """
        return Rows(self._clinic.listing(name, Filters(**wanted)))

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        """Return the rows of one SQL statement, which can only read.

        Parameters
        ----------
        sql
            The statement, with a `?` for each parameter.
        parameters
            The value of each `?`.
        """
        return Rows(self._clinic.query(sql, parameters))
