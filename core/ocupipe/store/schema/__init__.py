"""The tables as they are now, by topic. The migrations build them and the views. docs/database.md describes both."""

from ocupipe.store.schema import deliveries, images, staff, statistics, visits
from ocupipe.store.schema.images import metadata

REVISION = "0005"

__all__ = ["REVISION", "deliveries", "images", "metadata", "staff", "statistics", "visits"]
