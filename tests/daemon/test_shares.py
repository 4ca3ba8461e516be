"""One folder's trouble holds up no other folder, no writer and no command."""

import os
import shutil

import pytest

from support.clinic import PATTERN, eventually, json_lines
from support.images import probe_file

# While the file `hang` is there, every call that touches the share waits.
HANGING = """
import builtins, io, os, time
def hanging(call, only=""):
    def waiting(path=".", *arguments, **named):
        while f"{os.getcwd()}/share{only}" in str(path) and os.access("hang", os.F_OK):
            time.sleep(0.1)
        return call(path, *arguments, **named)
    return waiting
io.open = builtins.open = hanging(io.open, "/")
if os.access("hang-wholly", os.F_OK):
    os.stat, os.lstat, os.scandir = map(hanging, (os.stat, os.lstat, os.scandir))
"""


@pytest.fixture
def clinic(clinic):
    (clinic.root / "share").mkdir()
    clinic.configure(folders=[{"path": path, "pipeline": "quick", "name_pattern": PATTERN} for path in ("share", "in")])
    return clinic


def problems(clinic, **options):
    return " ".join(json_lines(clinic.command("status", "--json", **options))[0]["problems"])


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for a hung share matches POSIX paths")
@pytest.mark.parametrize("wholly", [True, False], ids=["a hung mount", "a file that takes long to read"])
def test_a_share_that_hangs_holds_up_nothing_else_and_is_named(clinic, wholly):
    (clinic.root / "share/2_OD.png").write_bytes(probe_file(2))
    (clinic.root / "site").mkdir()
    (clinic.root / "site/sitecustomize.py").write_text(HANGING)
    for flag in ("hang", "hang-wholly")[: 1 + wholly]:
        (clinic.root / flag).touch()
    hung = {"env": os.environ | {"PYTHONPATH": os.pathsep.join(["site", os.environ.get("PYTHONPATH", "")])}}
    clinic.start(**hung)
    clinic.drop("1_OD.png", probe_file(1))
    clinic.expect(("1_OD.png", "measured", 1))
    eventually(lambda: "share: it has not answered" in problems(clinic, **hung))
    for command in (["review", 1, "accept", "--by", "Dr A"], ["backup", "copy"]):
        assert clinic.command(*command, **hung).returncode == 0
    (clinic.root / "hang").unlink()
    clinic.expect(("1_OD.png", "measured", 1), ("2_OD.png", "measured", 2))


def test_an_empty_mount_point_is_unhealthy_and_a_folder_that_staff_emptied_is_not(clinic):
    (clinic.root / "share/2_OD.png").write_bytes(probe_file(2))
    clinic.drop("1_OD.png", probe_file(1))
    clinic.once()
    (clinic.root / "share").rename(clinic.root / "unmounted")
    (clinic.root / "share").mkdir()
    (clinic.inbox / "1_OD.png").unlink()
    assert [(row["path"], row["present"]) for row in clinic.once()] == [("1_OD.png", 0), ("2_OD.png", 1)]
    assert (problems(clinic).count(f"folder {clinic.root}"), "share: it is empty" in problems(clinic)) == (1, True)


def test_files_wait_for_a_pipeline_that_cannot_run_while_the_others_go_on(clinic):
    folders = [{"path": "share", "pipeline": "mine"}, {"path": "in", "pipeline": "quick"}]
    untrained = {"extends": "fundus-superpixel", "features": ["location"]}
    clinic.configure(folders=folders, pipelines={"quick": {"method": "probe"}, "mine": untrained})
    (clinic.root / "share/b.png").write_bytes(probe_file(2))
    clinic.drop("a.png", probe_file(1))
    clinic.start()
    clinic.expect(("a.png", "measured", 1))
    eventually(lambda: "its files wait: the pipeline mine cannot run" in problems(clinic))
    eventually(lambda: len(clinic.query("SELECT * FROM captures")) == 2)
    shutil.rmtree(clinic.root / "share")
    clinic.configure(folders=folders, pipelines={"quick": {"method": "probe"}, "mine": {"method": "probe"}})
    clinic.expect(("a.png", "measured", 1), ("b.png", "measured", 2))


def test_old_versions_and_a_huge_file_that_is_no_image_are_skipped_unread(clinic):
    for folder in (".stversions", ".Trash-1000/files", ".recycle", ".thumbnails"):
        clinic.drop(f"{folder}/1_OD.png", probe_file(1))
    os.truncate(clinic.drop("dump.bin", b"no picture"), 450_000_000)
    assert {(row["status"], row["sha256"]) for row in clinic.once()} == {("skipped", None)}
