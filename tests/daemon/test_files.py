"""What cameras and staff do to the files in a watched folder, against the real daemon."""

import os
import shutil
import time

import pytest

from support.clinic import eventually, json_lines
from support.images import dicom, probe_file, probe_pixels
from support.plugins.probe import LOOKS_LEFT, REFUSE, SLOW

NO_EVENTS = "import ocupipe_daemon.sources.watcher as w; w.Watcher.on_any_event = lambda *_: None"
both_ways = pytest.mark.parametrize("prelude", ["", NO_EVENTS], ids=["events", "a share without events"])


def test_a_dropped_file_becomes_a_row_and_is_left_untouched(clinic):
    clinic.configure(folder={"mm_per_pixel": 0.03, "camera": "Room 2"})
    file = clinic.drop("0819_OD.png", probe_file(7))
    before = file.stat()
    (row,) = clinic.once()
    assert (row["patient"], row["patient_source"], row["eye"], row["serial"]) == ("0819", "name", "OD", 7)
    assert (row["camera"], row["disc_height_px"], row["disc_height_mm"]) == ("Room 2", 50, 1.5)
    (record,) = json_lines(clinic.command("results", "--json"))
    assert (record["file"], record["measurements"]["serial"]) == (str(file), 7)
    assert os.path.exists(record["artifacts"]["overlay"])
    (image,) = clinic.query("SELECT original FROM images")
    assert (clinic.root / "store" / image["original"]).read_bytes() == file.read_bytes()
    assert (file.stat().st_ctime_ns, list(clinic.inbox.iterdir())) == (before.st_ctime_ns, [file])


@both_ways
def test_slow_preallocated_and_reopened_writes_end_as_one_measured_capture(clinic, prelude):
    clinic.start(prelude)
    slow, sized = probe_file(1), probe_file(2, form="BMP")
    clinic.drop("slow.png", slow[:2000])
    clinic.drop("sized.bmp", bytes(len(sized)))
    clinic.expect(("sized.bmp", "rejected", None), ("slow.png", "rejected", None))
    for end in (2500, 3500, None):
        for name, content in (("slow.png", slow), ("sized.bmp", sized)):
            with (clinic.inbox / name).open("r+b") as file:
                file.write(content[:end])
        time.sleep(0.6)
    clinic.expect(("sized.bmp", "measured", 2), ("slow.png", "measured", 1))
    assert sorted(clinic.analysed()) == [1, 2]
    assert len(clinic.query("SELECT * FROM captures")) == 2
    eventually(lambda: not list((clinic.root / "store/pending").iterdir()))


def test_a_file_completed_without_any_change_of_size_or_times_is_read_again(clinic):
    clinic.start("import ocupipe.files as f; f.signature = lambda facts: 'constant'")
    clinic.drop("a.png", bytes(100))
    clinic.expect(("a.png", "rejected", None))
    clinic.drop("a.png", probe_file(1))
    clinic.expect(("a.png", "measured", 1))


def test_a_half_written_file_that_is_finished_and_renamed_leaves_no_rejected_row(clinic):
    whole = probe_file(1)
    clinic.drop("writing.png", whole[:3000])
    clinic.drop("copying.png.part", probe_file(2))
    assert [row["status"] for row in clinic.once()] == ["skipped", "rejected"]
    clinic.drop("writing.png", whole).rename(clinic.inbox / "1_OD.png")
    (clinic.inbox / "copying.png.part").rename(clinic.inbox / "2_OD.png")
    clinic.once()
    clinic.expect(("1_OD.png", "measured", 1), ("2_OD.png", "measured", 2))


@both_ways
def test_a_folder_moved_in_and_then_renamed(clinic, prelude):
    clinic.start(prelude)
    (clinic.root / "visit/deep").mkdir(parents=True)
    (clinic.root / "visit/deep/1_OD.png").write_bytes(probe_file(1))
    (clinic.root / "visit").rename(clinic.inbox / "visit")
    clinic.expect(("visit/deep/1_OD.png", "measured", 1))
    (clinic.inbox / "visit").rename(clinic.inbox / "done")
    clinic.expect(("done/deep/1_OD.png", "measured", 1))
    assert (clinic.analysed(), clinic.seen("patient", "conflict")) == ([1], [("1", None)])


def test_a_root_that_is_missing_then_made_then_replaced(clinic):
    clinic.inbox.rmdir()
    clinic.start()
    eventually(lambda: clinic.query("SELECT * FROM folders WHERE problem IS NOT NULL"))
    status = clinic.command("status")
    assert (status.returncode, "in: it cannot be read" in status.stdout) == (1, True)
    clinic.drop("a.png", probe_file(1))
    clinic.expect(("a.png", "measured", 1))
    shutil.rmtree(clinic.inbox)
    clinic.drop("b.png", probe_file(2))
    clinic.expect(("a.png", "measured", 1), ("b.png", "measured", 2))


@pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")
def test_a_root_that_is_a_link_and_is_pointed_elsewhere(clinic):
    clinic.inbox.rename(clinic.root / "first")
    clinic.inbox.symlink_to(clinic.root / "first")
    clinic.start()
    clinic.drop("a.png", probe_file(1))
    clinic.expect(("a.png", "measured", 1))
    (clinic.root / "second").mkdir()
    clinic.inbox.unlink()
    clinic.inbox.symlink_to(clinic.root / "second")
    clinic.drop("b.png", probe_file(2))
    (clinic.inbox / "loop").symlink_to(clinic.inbox)
    os.mkfifo(clinic.inbox / "pipe")
    clinic.expect(
        ("a.png", "measured", 1), ("b.png", "measured", 2), ("loop", "skipped", None), ("pipe", "skipped", None)
    )


def test_overwriting_or_deleting_a_file_keeps_its_capture(clinic):
    for serial, order in ((1, 0), (2, REFUSE), (3, 0)):
        file = clinic.drop("capture.png", probe_file(serial, order))
        clinic.once()
    file.unlink()
    clinic.once()
    assert clinic.seen("status", "serial", "present") == [
        ("measured", 1, 0),
        ("ungradable", None, 0),
        ("measured", 3, 0),
    ]
    clinic.drop("capture.png", probe_file(1))
    assert [row["present"] for row in clinic.once()] == [1, 0, 0]


def test_a_file_deleted_while_the_workers_are_busy_is_still_measured(clinic):
    clinic.start()
    clinic.drop("a.png", probe_file(1, SLOW))
    eventually(clinic.analysed)
    file = clinic.drop("b.png", probe_file(2))
    eventually(lambda: len(clinic.query("SELECT * FROM captures")) == 2)
    file.unlink()
    clinic.expect(("a.png", "measured", 1), ("b.png", "measured", 2))


def test_a_copy_is_not_analysed_or_counted_twice(clinic):
    for name in ("1_OD.png", "1_OD_copy.png"):
        clinic.drop(name, probe_file(1))
    clinic.once()
    assert clinic.analysed() == [1]
    assert sorted(row["duplicate_of"] is None for row in clinic.rows()) == [False, True]
    assert clinic.query("SELECT * FROM identity_problems WHERE is_conflict") == []


def test_renames_move_the_capture_and_a_changed_identity_is_a_conflict(clinic):
    names = {"IMG_1.png": "1_OD.png", "2_OD.png": "20_OD.png", "3_OD.png": "unnamed.png"}
    for serial, name in enumerate(names):
        clinic.drop(name, probe_file(serial))
    captures = {row["capture_id"] for row in clinic.once()}
    for old, new in names.items():
        (clinic.inbox / old).rename(clinic.inbox / new)
    assert {row["capture_id"] for row in clinic.once()} == captures
    assert clinic.seen("path", "patient", "eye", "conflict") == [
        ("1_OD.png", "1", "OD", None),
        ("20_OD.png", None, "OD", "patient is 20 in the name, but 2 in the earlier name"),
        ("unnamed.png", "3", "OD", None),
    ]
    assert len(clinic.analysed()) == 3


def test_swapping_the_names_of_two_eyes_is_two_conflicts(clinic):
    right, left = clinic.drop("1_OD.png", probe_file(1)), clinic.drop("1_OS.png", probe_file(2))
    clinic.once()
    spare = right.rename(clinic.root / "spare")
    left.rename(right)
    spare.rename(left)
    clinic.once()
    assert clinic.seen("path", "serial", "eye") == [("1_OD.png", 2, None), ("1_OS.png", 1, None)]
    assert len(clinic.query("SELECT * FROM identity_problems WHERE is_conflict")) == 2


def test_every_kind_of_disagreement_is_listed(clinic):
    files = {
        "a.dcm": dicom(probe_pixels(1), PatientID="007"),
        "b.dcm": dicom(probe_pixels(1), PatientID="7"),
        "2_OD.dcm": dicom(probe_pixels(2), PatientID="3", Laterality="R", StudyDate="20260301"),
        "4_OD.png": probe_file(4),
        "4_OS.png": probe_file(4),
        "5_OD.png": probe_file(5, LOOKS_LEFT),
        "6_OS.png": probe_file(6, LOOKS_LEFT),
    }
    for name, content in files.items():
        clinic.drop(name, content)
    clinic.once()
    assert {
        row["path"]: row["problem"] for row in clinic.query("SELECT * FROM identity_problems WHERE is_conflict")
    } == {
        "2_OD.dcm": "patient is 3 in the header, but 2 in the name",
        "4_OD.png": "the same image is filed under the other eye",
        "4_OS.png": "the same image is filed under the other eye",
        "5_OD.png": "eye is OD in the name, but the image looks like OS",
        "a.dcm": "the same image is filed under another patient",
        "b.dcm": "the same image is filed under another patient",
    }
    assert clinic.seen("patient", "eye", "eye_source", "captured_at")[0] == (None, "OD", "header", "2026-03-01")


def test_a_changed_config_reads_names_again_and_adds_pipelines_but_reanalyses_nothing(clinic):
    clinic.configure(limits={"megapixels": 0.001})
    clinic.drop("P7-R.png", probe_file(1))
    assert clinic.once()[0]["status"] == "rejected"
    clinic.configure()
    assert [(row["serial"], row["patient"]) for row in clinic.once()] == [(1, None)]
    naming = {"name_pattern": r"^P(?P<patient>\d+)-(?P<eye>[RL])\.", "eye_names": {"R": "OD"}}
    clinic.configure(folder={"pipeline": ["quick", "other"], **naming}, probe={"offset": 50})
    clinic.once()
    assert clinic.seen("pipeline", "serial", "patient", "eye") == [("other", 1001, "7", "OD"), ("quick", 1, "7", "OD")]


def test_without_originals_the_store_holds_a_preview(clinic):
    clinic.configure(keep_originals=False, folder={"pipeline": ["quick", "other"]})
    content = clinic.drop("a.png", probe_file(1)).read_bytes()
    assert [row["serial"] for row in clinic.once()] == [1001, 1]
    (image,) = clinic.query("SELECT original, preview FROM images")
    assert image["original"] is None
    assert (clinic.root / "store" / image["preview"]).exists()
    assert all(file.read_bytes() != content for file in (clinic.root / "store").glob("*/*"))


def test_a_fresh_capture_goes_ahead_of_a_backlog(clinic):
    for serial in range(30):
        clinic.drop(f"old/{serial}.png", probe_file(serial, SLOW))
    clinic.start()
    eventually(clinic.analysed)
    clinic.drop("fresh.png", probe_file(99))
    eventually(lambda: 99 in clinic.analysed())
    assert clinic.analysed().index(99) < 10
