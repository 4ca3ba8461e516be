"""Checks the file store, and compares each stored result with the plain model: rules 1, 2 and 4 of the record."""

from ocupipe.store.file_store import STORED_FILES
from support.plain_model import PIPELINES, SHADOW


def stored_files(files):
    return {file.relative_to(files.root).as_posix() for file in files.root.glob("*/[0-9a-f]*")}


def check_store(bench):
    named = {name for (name,) in bench.rows(f"SELECT name FROM ({STORED_FILES})")}
    assert stored_files(bench.clinic.files) == named


def check_identity(result):
    """Rule 4. A conflict of names in headers is left to `check_names`."""
    row = result.row
    found = row.patient, row.eye, row.day, row.time_source == "capture", row.duplicate_of is not None
    assert found == (result.patient, result.eye, result.day, result.dated, result.is_copy), (result, row)
    is_of_names = (row.conflict or "").startswith("this ID is used with different names")
    assert (bool(row.conflict) and not is_of_names) == result.in_conflict, (result, row)


def check_names(results):
    """Rule 4: images with two names under one ID are never both trusted, and one name alone is no conflict."""
    named = [each for each in results if each.patient and "person_name" in dict(each.capture.image.header)]
    for patient in {each.patient for each in named}:
        names = {each: dict(each.capture.image.header)["person_name"] for each in named if each.patient == patient}
        trusted = {name for each, name in names.items() if _vouches_for_its_name(each)}
        assert len(trusted) < 2, (patient, names)
        if len(set(names.values())) == 1:
            assert not any("different names" in (each.row.conflict or "") for each in names), (patient, names)


def _vouches_for_its_name(result):
    confirmed = result.capture.corrected("patient") is not None
    return result.counts and not (result.row.conflict or confirmed or result.review == "rejected")


def check_number(result, fingerprints):
    """Rules 1 and 2. `fingerprints` are by the model's versions."""
    row, reading = result.row, result.reading
    value = getattr(row, PIPELINES[result.pipeline].quantity)
    assert (row.review, row.reviewer) == (result.review, result.reviewer), (result, row)
    assert (value and round(value, 4)) == result.value, (result, row)
    assert row.status == ("measured" if result.value else "ungradable"), (result, row)
    assert not reading or row.fingerprint == fingerprints[reading.version], (result, row)
    assert row.shadow == (result.pipeline == SHADOW), (result, row)


def check_placement(result, results):
    """An undated file is placed only once. Where the design leaves a choice, note the one that is made."""
    capture, joined = result.capture, result.row.visit_id is not None
    if result.counts and result.patient and not result.dated and result.patient not in capture.placements:
        undated = [each for each in results if each.counts and not each.dated and each.capture is not capture]
        others = {each.capture for each in undated if (each.patient, each.day) == (result.patient, result.day)}
        members = [each for each in others if each.placements.get(result.patient)]
        saved_together = any(each.batch == capture.batch for each in members)
        rivals = [each for each in others if each.source == capture.source and each.batch not in (None, capture.batch)]
        same_day = [each for each in results if (each.patient, each.day) == (result.patient, result.day)]
        if capture.batch and capture.batch.days_old:
            newer = [
                each for each in same_day if each.dated or (each.capture.batch and not each.capture.batch.days_old)
            ]
            rivals += [each.capture for each in newer if each.counts]
        else:  # a file that was saved today does not yield to an older one
            rivals = [each for each in rivals if not each.batch.days_old]
        if capture.batch is None:
            assert not joined, ("a file of an archive makes no visit", result)
        elif saved_together or not rivals:
            assert joined, ("nothing puts this file in question", result)
        elif not any(each.batch == capture.batch for each in others) and set(rivals) & set(members):
            assert not joined, ("a stray file stays outside the visit", result)
        return joined
    assert result.is_copy or joined == bool(result.visit), ("only its own identity moves a file", result, result.row)
    return None
