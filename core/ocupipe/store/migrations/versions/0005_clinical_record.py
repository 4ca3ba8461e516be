"""Patients, visits, placements, flags and follow-ups become rows of their own.

This moves the facts. Whoever opens the database then derives the rest, in the same transaction.
"""

import json
from functools import partial
from importlib.resources import files
from typing import Any

from alembic import op

revision = "0005"
down_revision = "0004"

_VIEWS_OF_REVISION_4 = (
    "asymmetry", "audit", "camera_days", "camera_names", "cameras", "decisions", "disagreements", "flagged", "folders",
    "history", "identity_problems", "incomparable_visits", "incomplete_visits", "queue", "result_rows", "results",
    "retakes", "rises", "thresholds", "unusable_results", "visit_pairs", "visits",
)  # fmt: skip
_RENAMED_CONTENTS = {"edition": "version", "standing": "status", "pictures": "results"}


def _flag_list(labels: list[str], joined: str | None) -> str:
    """Labels were joined with commas, and may contain commas themselves."""
    found = []
    while joined:
        known = (label for label in labels if f"{joined}, ".startswith(f"{label}, "))
        found.append(max(known, key=len, default=joined.partition(", ")[0]))
        joined = joined[len(found[-1]) + 2 :]
    return json.dumps(found)


def _reworded(text: str | None) -> str | None:
    """A signature is compared with today's conflicts as text, so stored conflicts must use today's words."""
    return text and text.replace("picture", "image")


def _measures_several(recipe: str) -> bool:
    """The method `auto` holds a pipeline for each modality."""
    return "ir" in json.loads(recipe)


def _renamed_contents(contents: str) -> str:
    renamed = {_RENAMED_CONTENTS.get(name, name): value for name, value in json.loads(contents).items()}
    renamed["studies"] = [{"filing": renamed.pop("filing"), "header": renamed.pop("header")}]
    return json.dumps(renamed)


def upgrade() -> None:
    connection = op.get_bind()
    run = connection.exec_driver_sql
    rules = json.loads(run("SELECT glossary FROM clinic").scalar_one()).get("rules", ())
    driver: Any = connection.connection.driver_connection
    driver.create_function("flag_list", 1, partial(_flag_list, [rule["label"] for rule in rules]))
    for function in (_reworded, _measures_several, _renamed_contents):
        driver.create_function(function.__name__.lstrip("_"), 1, function)
    for view in _VIEWS_OF_REVISION_4:
        run(f"DROP VIEW IF EXISTS {view}")
    run("PRAGMA legacy_alter_table = ON")  # else a rename would check, and fail on, views that the clinic has added
    for name in ("0005_tables.sql", "0005_views.sql", "0005_register.sql", "0005_statistics.sql"):
        script = files("ocupipe.store").joinpath(f"migrations/versions/{name}").read_text(encoding="utf-8")
        for statement in script.split(";\n\n"):
            run(statement)
