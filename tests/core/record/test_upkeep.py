"""Erasing, backing up, restoring and verifying: each does all of its job, or says that it has not."""

import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from unittest import mock

import pytest

from ocupipe import UsageError
from ocupipe.clinic import Clinic, backup
from ocupipe.clinic.backup import back_up
from ocupipe.clinic.erasing import forget, readmit_file
from ocupipe.clinic.ingest import Ingest
from ocupipe.clinic.reprocessing import OTHER_EYE
from ocupipe.clinic.restoring import restore
from ocupipe.clinic.verifying import verify
from ocupipe.config import load_config
from ocupipe.store.database import Database
from support.bench import InlinePool
from support.clinic import ocupipe
from support.images import HALF, cup_file, dicom, probe_file, probe_pixels
from support.plugins.probe import RAISE
from support.record_checks import check_store, stored_files

ALL = "SELECT * FROM results ORDER BY capture_id"


def stored(bench):
    return sorted(stored_files(bench.clinic.files))


def traces(bench, text):
    return [file.name for file in bench.root.glob("ocupipe.db*") if text.encode() in read_elsewhere(file)]


def read_elsewhere(file):
    """Closing the database's file in this process would drop SQLite's locks on it."""
    return subprocess.check_output(
        [sys.executable, "-ISc", "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read())", file]
    )


def on_camera(bench, path, content):
    (bench.root / "in").mkdir(exist_ok=True)
    (bench.root / "in" / path).write_bytes(content)
    bench.drop(path, content)


def test_forget_finds_a_failed_dicom_and_an_id_with_decomposed_accents(bench):
    tags = {"SpecificCharacterSet": "ISO_IR 192", "PatientID": "Mu\u0308ller"}
    bench.drop_all({"a.dcm": dicom(probe_pixels(1, RAISE), **tags), "b.dcm": dicom(probe_pixels(2), **tags)})
    assert (forget(bench.clinic, "M\u00fcller"), stored(bench), traces(bench, "ller")) == (2, [], [])


def test_forget_erases_the_files_that_no_row_names_and_keeps_those_of_other_patients(bench):
    bench.drop_all({"1_OD.png": cup_file(1, 0.3), "2_OD.png": cup_file(2, 0.3)})
    bench.configure(keep_originals=False, pipelines={"quick": {"method": "probe", "offset": 1}})
    bench.reprocess(patient="1")
    bench.arrive("1_OS.png", cup_file(3, 0.5)[:-20])
    bench.arrive("1_OS.png", cup_file(3, 0.5))
    with mock.patch.object(Ingest, "_finish", side_effect=InterruptedError), pytest.raises(InterruptedError):
        bench.work()
    bench.arrive("2_OS.png", cup_file(4, 0.3))
    forget(bench.clinic, "1")
    bench.work()
    check_store(bench)
    assert bench.rows("SELECT patient, status FROM results") == [("2", "measured")] * 2


def test_forget_leaves_no_value_in_the_stored_statistics(bench):
    bench.drop_all({"1_20260301_OD.png": cup_file(1, 0.3), "2_20260302_OD.png": cup_file(2, 0.4)})
    forget(bench.clinic, "1")
    assert bench.rows("SELECT day FROM stored_counts UNION SELECT day FROM stored_samples") == [("2026-03-02",)]


def test_forget_erases_a_patient_whose_images_were_all_given_to_another(bench):
    bench.drop("A1234_20250301_OD.png", cup_file(1, 0.5))
    bench.sign("A1234", day="2025-03-01", accepts_missing=True)
    bench.review("correct_identity", "OD.png", "B5678")
    assert ocupipe("forget", "--patient", "A1234", "--yes", cwd=bench.root).returncode == 0
    left = "SELECT patient FROM patient_index UNION SELECT patient FROM audit_entries WHERE patient NOT NULL"
    assert bench.rows(left) == [("B5678",)]


def test_forget_with_an_empty_id_gives_no_detached_image_back_to_the_wrong_patient(bench):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    bench.review("correct_identity", "OD.png", "")
    assert ocupipe("forget", "--patient", " ", "--yes", cwd=bench.root).returncode == 2
    assert list(verify(bench.clinic, repair=True)) == []
    assert bench.rows("SELECT patient FROM results") == [(None,)]


def test_forget_shows_files_that_the_pattern_missed_and_erases_them_on_consent(bench):
    bench.drop_all({"0819_os.png": probe_file(1), "IMG_0819.png": probe_file(2), "10819.png": probe_file(3)})
    declined = ocupipe("forget", "--patient", "0819", cwd=bench.root, input="n\n")
    assert ("0819_os.png" in declined.stdout, len(bench.rows(ALL))) == (True, 3)
    unasked = ocupipe("forget", "--patient", "0819", "--yes", cwd=bench.root)
    assert (unasked.returncode, bench.rows("SELECT path FROM results")) == (1, [("IMG_0819.png",), ("10819.png",)])
    asked = ocupipe("forget", "--patient", "0819", cwd=bench.root, input="y\n")
    assert (asked.returncode, bench.rows("SELECT path FROM results")) == (0, [("10819.png",)])


def test_forget_fails_loudly_while_the_store_is_away_or_a_reader_is_open_and_a_repeat_finishes(bench):
    bench.drop("SECRET_OD.png", cup_file(1, 0.3))
    (bench.root / "store").rename(bench.root / "away")
    with pytest.raises(UsageError, match="missing or empty"):
        forget(bench.clinic, "SECRET")
    (bench.root / "away").rename(bench.root / "store")
    with closing(sqlite3.connect(bench.root / "ocupipe.db", isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM captures")
        with pytest.raises(UsageError, match="repeat this command"):
            forget(bench.clinic, "SECRET")
        assert traces(bench, "SECRET")
    assert ocupipe("forget", "--patient", "SECRET", "--yes", cwd=bench.root).returncode == 0
    assert (traces(bench, "SECRET"), stored(bench)) == ([], [])


def test_a_forgotten_file_under_its_right_name_says_why_it_is_left_out_and_can_be_taken_in(bench):
    bench.drop("3012_OD.png", cup_file(1, 0.3))
    forget(bench.clinic, "3012")
    bench.drop("old 3012.png", cup_file(1, 0.3))
    on_camera(bench, "3021_OD.png", cup_file(1, 0.3))
    assert bench.rows("SELECT path, status, reason LIKE '%ocupipe readmit%' FROM results") == [
        ("3021_OD.png", "skipped", 1)
    ]
    assert (stored(bench), readmit_file(bench.clinic, bench.root / "in/3021_OD.png")) == ([], True)
    assert ocupipe("watch", "--once", cwd=bench.root).returncode == 0
    assert bench.rows("SELECT patient, vcdr FROM results") == [("3021", 0.3)]


def test_a_backup_holds_all_that_a_clinic_needs_to_run_in_a_new_folder(bench, tmp_path):
    (bench.root / "models/mine").mkdir(parents=True)
    (bench.root / "models/mine/weights.npz").write_text("weights")
    bench.drop("1_OD.png", cup_file(1, 0.3))
    bench.review("correct", "OD.png", HALF)
    assert back_up(bench.clinic.config, tmp_path / "copy") == []
    (new := tmp_path / "new").mkdir()
    assert ocupipe("restore", tmp_path / "copy", cwd=new).returncode == 0
    assert [(new / name).is_file() for name in ("config.yaml", "plugins/probe.py", "models/mine/weights.npz")] == [
        True
    ] * 3
    with Clinic.open(new / "config.yaml") as clinic:
        assert [row["vcdr"] for row in clinic.query(ALL)] == [0.5]
        assert list(verify(clinic, repair=False)) == []


def test_a_damaged_backup_or_a_trial_that_would_reach_the_live_clinic_changes_nothing(bench, tmp_path):
    bench.configure(database=str(bench.root / "ocupipe.db"))
    bench.drop("1_OD.png", cup_file(1, 0.3))
    back_up(bench.clinic.config, tmp_path / "copy")
    bench.stop()
    with pytest.raises(UsageError, match="another clinic may be using"):
        restore(tmp_path / "copy", tmp_path / "trial/config.yaml")
    os.truncate(tmp_path / "copy/ocupipe.db", 9000)
    with pytest.raises(UsageError, match="damaged"):
        restore(tmp_path / "copy", bench.root / "config.yaml")
    assert (len(bench.rows(ALL)), list(bench.root.glob("before*"))) == (1, [])


def test_a_backup_names_what_is_missing_and_exits_with_1(bench, tmp_path):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    ((original,),) = bench.rows("SELECT original FROM images")
    (bench.root / "store" / original).unlink()
    finished = ocupipe("backup", tmp_path / "copy", cwd=bench.root)
    assert (finished.returncode, f"{original[3:]} is missing" in finished.stdout, "Backed up" in finished.stdout) == (
        1,
        True,
        False,
    )
    shutil.rmtree(bench.root / "store")
    assert len(back_up(bench.clinic.config, tmp_path / "other")) == 3


def test_a_backup_names_a_damaged_file(bench, tmp_path):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    ((original,),) = bench.rows("SELECT original FROM images")
    (bench.root / "store" / original).write_bytes(cup_file(2, 0.3))
    (fault,) = back_up(bench.clinic.config, tmp_path / "copy")
    assert fault.endswith("is damaged")


@pytest.mark.parametrize("place", ["in", "store"])
def test_a_backup_is_refused_inside_a_watched_folder_or_the_store(bench, place):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    with pytest.raises(UsageError, match="put the backup elsewhere"):
        back_up(bench.clinic.config, bench.root / place / "copy")
    assert not (bench.root / place / "copy").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_a_backup_that_is_ended_or_meets_a_full_disk_leaves_nothing(bench, tmp_path, monkeypatch):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    before = set(tmp_path.rglob("*.db*"))
    program = (
        "import os, ocupipe.clinic.backup as b; b.copy_store = lambda *_: "
        "os.kill(os.getpid(), 15); from ocupipe.cli import main; main()"
    )
    ended = subprocess.run([sys.executable, "-c", program, "backup", tmp_path / "copy"], cwd=bench.root)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(backup, "copy_private", full)
    with pytest.raises(OSError, match="No space"):
        back_up(bench.clinic.config, tmp_path / "copy")
    assert (ended.returncode, (tmp_path / "copy").exists(), set(tmp_path.rglob("*.db*"))) == (
        128 + signal.SIGTERM,
        False,
        before,
    )


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_forget_on_a_full_disk_gives_a_message_and_loses_nothing(bench):
    import resource

    bench.drop("1_OD.png", cup_file(1, 0.3))
    full = ocupipe(
        "forget",
        "--patient",
        "1",
        "--yes",
        cwd=bench.root,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)),
    )
    assert (full.returncode, "Traceback" in full.stderr, "repeat" in full.stderr) == (2, False, True)
    assert (forget(bench.clinic, "1"), stored(bench)) == (1, [])


def test_verify_says_what_is_wrong_and_repairs_what_the_cameras_files_allow(bench):
    on_camera(bench, "1_OD.png", cup_file(1, 0.75))
    bench.review("correct", "1_OD.png", HALF)
    whole, rows = {name: (bench.root / "store" / name).read_bytes() for name in stored(bench)}, bench.rows(ALL)
    for index, name in enumerate(whole):
        os.truncate(bench.root / "store" / name, 9) if index % 2 else os.unlink(bench.root / "store" / name)
    with bench.clinic.database.writing() as connection:
        connection.exec_driver_sql("UPDATE current_results SET patient = '2', flags = 'wrong'")
    assert [fault.repaired for fault in verify(bench.clinic, repair=False)] == [False] * (1 + len(whole))
    assert [fault.repaired for fault in verify(bench.clinic, repair=True)] == [True] * (1 + len(whole))
    assert ({name: (bench.root / "store" / name).read_bytes() for name in stored(bench)}, bench.rows(ALL)) == (
        whole,
        rows,
    )

    (bench.root / "in/1_OD.png").write_bytes(cup_file(2, 0.3))
    (bench.root / "store" / bench.rows("SELECT original FROM images")[0][0]).unlink()
    finished = ocupipe("verify", cwd=bench.root)
    assert (finished.returncode, "FAULT: the original of capture 1 is missing" in finished.stdout) == (1, True)


def test_verify_replaces_a_lost_overlay_that_cannot_be_drawn_exactly_as_it_was(bench, monkeypatch):
    on_camera(bench, "1_OD.png", cup_file(1, 0.75))
    lost = bench.result("1_OD.png").analysis.artifacts["overlay"]
    (bench.root / "store" / lost).unlink()
    monkeypatch.setattr("ocupipe.drawing.overlay.DISCLAIMER", "The caption of a later release")
    assert [fault.repaired for fault in verify(bench.clinic, repair=True)] == [True]
    redrawn = bench.result("1_OD.png").analysis.artifacts["overlay"]
    assert (redrawn != lost, (bench.root / "store" / redrawn).is_file()) == (True, True)
    assert list(verify(bench.clinic, repair=False)) == []


def test_verify_finds_a_damaged_database(bench):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    ((page,),) = bench.rows("SELECT rootpage FROM sqlite_master WHERE name = 'claims_by_capture'")
    bench.stop()
    with (bench.root / "ocupipe.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    finished = ocupipe("verify", cwd=bench.root)
    assert (finished.returncode, "ocupipe restore" in finished.stdout) == (1, True)


def test_a_store_belongs_to_one_database(bench):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    (bench.root / "second.yaml").write_text("database: second.db\nfolders: [{path: other}]")
    config = load_config(bench.root / "second.yaml")
    with pytest.raises(UsageError, match="give this config its own `store`"):
        Ingest(config, {})


def test_reprocess_tries_a_first_time_failure_again(bench):
    bench.configure(pipelines={"quick": {"method": "probe", "diary": str(bench.root / "later/diary")}})
    bench.drop("1_OD.png", cup_file(1, 0.3))
    assert bench.reprocess() == {"failed": 1}
    (bench.root / "later").mkdir()
    assert (bench.reprocess(), bench.rows("SELECT vcdr FROM results")) == ({"measured": 1}, [(0.3,)])


def test_reprocess_takes_no_number_from_a_damaged_copy(bench):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    (bench.root / "store" / bench.rows("SELECT original FROM images")[0][0]).write_bytes(cup_file(2, 0.8))
    bench.configure(pipelines={"quick": {"method": "probe", "offset": 3.2}})
    assert (bench.reprocess(), bench.rows("SELECT vcdr FROM results")) == ({"missing": 1}, [(0.3,)])
    on_camera(bench, "1_OD.png", cup_file(1, 0.3))
    assert (bench.reprocess(), bench.rows("SELECT vcdr FROM results")) == ({"measured": 1}, [(0.4,)])


def test_reprocess_keeps_a_shadow_a_shadow_and_promotes_it_when_the_folder_does(bench):
    bench.drop("1_OD.png", cup_file(1, 0.65))
    bench.configure({"shadow": ["other"]})
    shown = "SELECT shadow, flags FROM current_results WHERE pipeline = 'other'"
    assert (bench.reprocess("other"), bench.rows(shown)) == ({"measured": 1}, [(1, None)])
    trial = {"quick": {"method": "probe"}, "other": {"method": "probe", "offset": 6.4}}
    bench.configure({"shadow": []}, pipelines=trial)
    assert (bench.reprocess("other"), bench.rows(shown)) == ({"measured": 1}, [(1, None)])
    bench.configure({"pipeline": ["quick", "other"]})
    assert (bench.reprocess("other"), bench.rows(shown)) == ({"measured": 1}, [(0, "large cup, thin rim")])
    bench.configure({"pipeline": ["quick"], "shadow": ["other"]}, pipelines=trial | {"other": {"method": "probe"}})
    assert (bench.reprocess("other"), bench.rows(shown)) == ({}, [(0, "large cup, thin rim")])


def test_reprocess_does_not_move_a_result_to_the_other_eye(bench, monkeypatch):
    bench.configure({"left_of_frame": "OD"})
    collect, side = InlinePool.collect, "left"

    def one_eye_of_two(pool, timeout):
        return [
            (key, replace(each, eyes=[replace(each.eyes[0], position=side)])) for key, each in collect(pool, timeout)
        ]

    monkeypatch.setattr(InlinePool, "collect", one_eye_of_two)
    bench.drop("1_OU.png", cup_file(1, 0.3))
    bench.configure({"left_of_frame": "OS"}, pipelines={"quick": {"method": "probe", "offset": 3.2}})
    assert (bench.reprocess(), bench.rows("SELECT eye, vcdr FROM results")) == ({"measured": 1}, [("OD", 0.4)])
    bench.configure(pipelines={"quick": {"method": "probe", "offset": 6.4}})
    side = "right"
    assert (bench.reprocess(), bench.rows("SELECT eye, vcdr FROM results")) == ({OTHER_EYE: 1}, [("OD", 0.4)])


def test_no_commit_starts_until_another_and_its_checkpoint_have_ended(bench):
    order, committed = [], threading.Event()

    def other_writer():
        committed.wait()
        with Database(bench.root / "ocupipe.db") as other, other.writing():
            order.append("second")

    (thread := threading.Thread(target=other_writer)).start()
    commit = bench.clinic.database._engine.dialect.do_commit

    def slow_checkpoint(connection):
        commit(connection)  # SQLite's own lock is free from here on
        committed.set()
        thread.join(0.5)
        order.append("first")

    bench.clinic.database._engine.dialect.do_commit = slow_checkpoint
    with bench.clinic.database.writing():
        pass
    thread.join()
    assert order == ["first", "second"]
