"""A clinic that version 0.1.0 stored, at database revision 0001, opens whole."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from ocupipe.clinic import Clinic
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.clinic.verifying import verify
from ocupipe.records import Records
from support.clinic import ocupipe

ARCHIVE = Path(__file__).parents[2] / "fixtures/clinic-0001.zip"
# That release showed one pipeline's review under the other too.
LEAKED_INTO = {("0001_20260301_OD.jpg", "fundus"), ("0001_20260301_OS.jpg", "fundus-superpixel")}


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path


def dump(root):
    with closing(sqlite3.connect(root / "ocupipe.db")) as connection:
        return list(connection.iterdump())


def by_name(records):
    return {(Path(record["file"]).name, record["pipeline"]): record for record in records}


def test_every_result_review_and_image_is_as_it_was_or_has_its_right_value(root):
    answers = json.loads((root / "answers.json").read_bytes())
    with Records.open(root / "config.yaml") as records:
        before, after = by_name(answers["results"]), by_name(records.find())
        for view, columns in answers["columns"].items():
            assert list(records.query(f"SELECT {', '.join(columns)} FROM {view} LIMIT 0")) == []
        notes = {row["note"] for row in records.query("SELECT note FROM reviews")}
    with Clinic.open(root / "config.yaml") as clinic:
        assert list(verify(clinic, repair=False)) == []
    assert notes == {"larger than drawn", "agreed", None, "lashes", "from the day's list"}
    assert before.keys() == after.keys()
    changed = {}
    for key, old in before.items():
        new = after[key]
        if key in LEAKED_INTO:
            assert (new["review"], new["measurements"]["vcdr"]) == (None, old["machine_vcdr"])
            continue
        untagged = {
            name: shape and {k: v for k, v in shape.items() if k != "type"} for name, shape in new["shapes"].items()
        }
        assert untagged == old["shapes"]
        assert [Path(file).name for file in new["artifacts"].values()] == [
            Path(file).name for file in old["artifacts"].values()
        ]
        for name in old.keys() - {"file", "shapes", "artifacts", "camera"}:
            if new[name] != old[name]:
                changed[key[0], name] = new[name]
    changed.pop(("0001_20260301_OS.jpg", "reviewed_at"), None)  # now the correction's, which may be a second earlier
    assert changed == {
        ("0001_20260301_OS.jpg", "reviewer"): "Grader A",
        ("0001_20260301_OS.jpg", "flags"): "large cup, asymmetry, rise",
        ("a.dcm", "conflict"): "this ID is used with different birth dates",
    }
    assert after["0001_20260301_OS.jpg", "fundus"]["accepted_by"] == "Grader B"


def test_the_daemon_goes_on_where_the_old_one_stopped_though_the_clinic_has_moved(root):
    with Records.open(root / "config.yaml") as records:
        before = {key: record for key, record in by_name(records.find()).items() if record["analysis_id"]}
        assert ocupipe("watch", "--once", cwd=root).returncode == 0
        assert {key: record for key, record in by_name(records.find()).items() if key in before} == before
        assert list(records.query("SELECT count(*) AS n FROM captures")) == [{"n": 12}]  # nor is 0666 back
        with Clinic.open(root / "config.yaml") as clinic:
            undone = Reviewer(clinic, "Grader A").undo(*clinic.results_of(before["unnamed.jpg", "ir"]["capture_id"]))
        assert (undone.action, by_name(records.find())["unnamed.jpg", "ir"]["patient"]) == ("mended", None)


@pytest.mark.parametrize("ending", ["os._exit(9)", "1 / 0"], ids=["killed", "fails"])
def test_a_migration_that_does_not_finish_leaves_the_old_database(root, ending):
    before = dump(root)
    program = f"""
import os, ocupipe.store.migrations.completion as completion
from ocupipe.records import Records
derive = completion.derive_some
completion.derive_some = lambda connection: (derive(connection), print("nearly done", flush=True), {ending})
Records.open()
"""
    finished = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert (finished.returncode != 0, finished.stdout, dump(root)) == (True, "nearly done\n", before)
    with Records.open(root / "config.yaml") as records:
        assert len(list(records.find())) == 16


def test_the_clinics_own_settings_hold_though_another_config_opens_it_first(root):
    other = yaml.safe_load((root / "config.yaml").read_bytes()) | {"flags": {"vcdr": 0.99}}
    (root / "other.yaml").write_text(yaml.safe_dump(other))
    with Records.open(root / "other.yaml") as records:
        assert not any("large cup" in (each["flags"] or "") for each in records.find())
    before = dump(root)
    with Records.open(root / "config.yaml") as records:
        assert any("large cup" in (each["flags"] or "") for each in records.find())
    assert dump(root) == before


def test_a_backup_before_the_upgrade_changes_nothing(root):
    before = dump(root)
    assert ocupipe("backup", "copy", cwd=root).returncode == 0
    assert dump(root) == dump(root / "copy") == before
