"""Holds a clinic's record to its rules, and to what the plain model says of it."""

import pytest

from ocupipe.store.derived import derived_faults
from ocupipe.store.file_store import STORED_FILES

NOISE, ASYMMETRY = 0.14, 0.2


def stored_files(vault):
    return {file.relative_to(vault.root).as_posix() for file in vault.root.glob("*/[0-9a-f]*")}


def check_store(bench):
    named = {name for (name,) in bench.rows(f"SELECT name FROM ({STORED_FILES})")}
    assert stored_files(bench.records.vault) == named


def check_record(records, model, fingerprints, erased):
    """`fingerprints` are by the model's offsets. `erased` are the pictures of patients who were forgotten."""
    sql = """SELECT capture_id, pipeline, path, present, patient, eye, captured_at, conflict, duplicate_of, status,
        fingerprint, vcdr, review, reviewer, chosen, disagreement, flags, urgency, camera FROM results"""
    rows = {(row["capture_id"], row["pipeline"]): row for row in records.query(sql)}
    assert rows.keys() == {(each.id, name) for each in model.captures for name in model.offsets}
    assert len({row["camera"] for row in rows.values()}) < 2
    for pipeline in model.offsets:
        found = {capture: rows[capture.id, pipeline] for capture in model.captures}
        for capture, row in found.items():
            check_identity(model, capture, row, erased)
            check_number(model, capture, pipeline, row, fingerprints)
        check_flags(model, pipeline, found, check_speakers(model, pipeline, found))
    assert not derived_faults(records.database, repair=False)  # rule 7


def check_identity(model, capture, row, erased):
    """Rule 4."""
    first = model.same_filing(capture)[0]
    assert (row["path"], row["patient"], row["eye"]) == (
        capture.path,
        capture.value("patient"),
        capture.value("eye"),
    )
    assert (row["captured_at"] and row["captured_at"].replace("-", "")) == capture.value("date")
    assert (bool(row["conflict"]), row["duplicate_of"]) == (
        model.in_conflict(capture),
        None if first is capture else first.id,
    )
    assert row["present"] == capture.present or capture.picture in erased


def check_number(model, capture, pipeline, row, fingerprints):
    """Rules 1 and 2."""
    reading, review, reviewer = model.shown(capture, pipeline)
    assert (row["review"], row["reviewer"]) == (review, reviewer)
    assert row["vcdr"] == pytest.approx(reading and reading.value)
    assert row["status"] == ("measured" if reading and reading.value else "ungradable")
    assert not reading or row["fingerprint"] == fingerprints[reading.offset]


def check_speakers(model, pipeline, rows):
    """Rule 3. Returns the capture and the reading that speak for each eye on each day."""
    speakers = {}
    for (patient, eye, day), shots in model.shots(pipeline).items():
        if day is None:
            continue
        (speaker,) = (capture for capture in shots if rows[capture]["chosen"])
        values = [reading.value for reading in shots.values()]
        differ = round(max(values) - min(values), 9) > NOISE
        assert {bool(rows[capture]["disagreement"]) for capture in shots} == {differ}
        choices = [
            (act.number, each)
            for each in shots
            if (act := model.last(each, pipeline, "chosen")) and act.among >= set(shots.values())
        ]
        if choices:
            assert speaker is max(choices, key=lambda choice: choice[0])[1]
        else:
            assert shots[speaker].value == pytest.approx(max(values)) or not differ
            assert shots[speaker].value >= model.threshold or max(values) < model.threshold
        speakers[patient, eye, day] = speaker, shots[speaker]
    return speakers


def check_flags(model, pipeline, rows, speakers):
    """Rules 1 and 4: only like is compared with like, and nothing across a conflict."""
    undated = {patient for patient, _, day in model.shots(pipeline) if day is None}
    flags = {
        capture: {"large cup"} if (row["vcdr"] or 0) >= model.threshold else set() for capture, row in rows.items()
    }
    for (patient, eye, day), (capture, reading) in speakers.items():
        for (other_patient, other_eye, other_day), (other, compared) in speakers.items():
            alike = patient == other_patient and reading.offset == compared.offset
            if alike and not (model.in_conflict(capture) or model.in_conflict(other)):
                excess = round(reading.value - compared.value, 9)
                flags[capture] |= (
                    {"asymmetry"} if eye != other_eye and day == other_day and excess >= ASYMMETRY else set()
                )
                flags[capture] |= {"rise"} if eye == other_eye and day > other_day and excess > NOISE else set()
    for capture, row in rows.items():
        raised = set(filter(None, (row["flags"] or "").split(", ")))
        # Shots without a date are of today's visit, which the model leaves out.
        assert raised == flags[capture] or (row["patient"] in undated and raised - flags[capture] == {"asymmetry"})
        assert row["urgency"] == (0 if not raised else 1 if row["review"] else 2)
