"""The database and the file store. All SQL is here, and it is turned into the typed values of `ocupipe.model`.

Each function takes a `Transaction` from `Database.reading` or `Database.writing`, so the caller decides what is atomic.
"""

from sqlalchemy import Connection as Transaction
from sqlalchemy.exc import OperationalError as DatabaseUnavailable

__all__ = ["DatabaseUnavailable", "Transaction"]
