"""The running daemon, while its config, plugins and models change."""

import shutil
from types import SimpleNamespace

from ocupipe import model_folder
from ocupipe.clinic import Clinic
from ocupipe.clinic.grading import Grader
from ocupipe_daemon import reloading
from support.clinic import eventually
from support.images import probe_file
from support.plugins.probe import SLOW

WEIGHED = """
from ocupipe import Finding, Measurement, Method, ModelFolder, hookimpl

class Weighed(Method):
    name = "weighed"
    model: ModelFolder

    def analyse(self, photo):
        return Finding("fundus", [Measurement("serial", int((self.model / "number").read_text()))])

@hookimpl
def ocupipe_plugins():
    return [Weighed]
"""
LOCKED_AT_THE_SECOND_START = """
import itertools, sqlalchemy, ocupipe.clinic.ingest as ingest
adopt, starts = ingest.adopt, itertools.count(1)
def adopt_unless_locked(*arguments):
    if next(starts) == 2:
        raise sqlalchemy.exc.OperationalError(None, None, Exception("database is locked"))
    adopt(*arguments)
ingest.adopt = adopt_unless_locked
"""


def test_a_changed_config_is_taken_up_and_loses_or_repeats_no_file(clinic):
    clinic.configure(limits={"tries": 1})
    clinic.drop("a.png", probe_file(1))
    clinic.start()
    clinic.expect(("a.png", "measured", 1))
    for serial in range(2, 7):
        clinic.drop(f"b{serial}.png", probe_file(serial, SLOW))
    clinic.configure(limits={"tries": 1}, probe={"offset": 100})
    eventually(lambda: "taking up" in clinic.logged())
    clinic.drop("c.png", probe_file(7))
    eventually(lambda: len(clinic.rows()) == 7)
    serials = [serial for (serial,) in clinic.seen("serial")]
    assert (serials[0], [serial % 100 for serial in serials], serials[-1]) == (1, [1, 2, 3, 4, 5, 6, 7], 107)
    assert clinic.logged().count("taking up") == 1


def test_an_invalid_config_leaves_the_old_one_at_work_until_it_is_fixed(clinic):
    clinic.start()
    for serial, (change, phrase) in enumerate(
        [({"foldres": []}, "did you mean 'folders'"), ({"database": "other.db"}, "only while the daemon is stopped")]
    ):
        clinic.configure(probe={"offset": 100}, **change)
        eventually(lambda: phrase in clinic.logged())  # noqa: B023
        clinic.drop(f"{serial}.png", probe_file(serial))
        clinic.expect(*((f"{each}.png", "measured", each) for each in range(serial + 1)))
    clinic.configure(probe={"offset": 100})
    eventually(lambda: "taking up" in clinic.logged())
    clinic.drop("2.png", probe_file(2))
    eventually(lambda: clinic.seen("serial") == [(0,), (1,), (102,)])


def test_while_a_plugin_in_use_is_broken_files_are_taken_in_to_wait_and_the_outputs_go_on(clinic):
    clinic.configure(outputs=[{"use": "folder", "path": "out", "quiet_seconds": 0}])
    clinic.drop("1_OD.png", probe_file(1))
    day = clinic.once()[0]["time"][:10]
    daemon, plugin = clinic.start(), clinic.root / "plugins/probe.py"
    valid = plugin.read_text()
    plugin.write_text("def (")
    clinic.drop("a.png", probe_file(2))
    eventually(lambda: clinic.query("SELECT * FROM folders WHERE problem LIKE 'its files wait: %'"))
    with Clinic.open(clinic.root / "config.yaml") as opened:
        Grader(opened, "Dr A").sign("1", day, "refer", accepts_missing=True)
    eventually(lambda: list(clinic.root.glob("out/1_*.json")))
    file = clinic.drop("b.png", probe_file(3))
    eventually(lambda: len(clinic.query("SELECT * FROM captures")) == 3)
    file.unlink()
    plugin.write_text(valid)
    clinic.expect(("1_OD.png", "measured", 1), ("a.png", "measured", 2), ("b.png", "measured", 3))
    assert daemon.poll() is None


def test_pipelines_that_the_workers_keep_refusing_are_tried_ever_more_seldom(clinic, monkeypatch):
    clock = [0]
    monkeypatch.setattr(reloading, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    reloader, tried = reloading.Reloader(clinic.root / "config.yaml"), []
    for clock[0] in range(20):
        reloader.has_reloaded()
        if reloader.current.pipelines:
            tried.append(clock[0])
            reloader.block_pipelines("a worker's fingerprint differs")
    assert tried == [0, 1, 3, 7, 15]
    assert reloader.current.blocked == {"quick": "a worker's fingerprint differs"}


def test_a_database_that_is_locked_as_the_daemon_rescans_does_not_end_it(clinic):
    daemon = clinic.start(LOCKED_AT_THE_SECOND_START)
    with Clinic.open(clinic.root / "config.yaml") as opened, opened.writing() as connection:
        connection.exec_driver_sql("UPDATE clinic SET rescans = rescans + 1")  # as `readmit` does
    eventually(lambda: clinic.logged().count("watching") == 2 or daemon.poll() is not None)
    assert (daemon.poll(), "cannot record (database is locked)" in clinic.logged()) == (None, True)


def test_a_retrained_model_never_answers_under_the_old_fingerprint(clinic):
    def retrain(number):
        shutil.rmtree(model, ignore_errors=True)
        model.mkdir()
        (model / "number").write_text(str(number))
        model_folder.write_manifest(model, "weighed", {}, {})

    model = clinic.root / "model"
    retrain(1)
    (clinic.root / "plugins/weighed.py").write_text(WEIGHED)
    clinic.configure(pipelines={"quick": {"method": "weighed", "model": "model"}})
    clinic.start()
    clinic.drop("a.png", probe_file(1))
    clinic.expect(("a.png", "measured", 1))
    retrain(2)
    clinic.drop("b.png", probe_file(2))
    clinic.expect(("a.png", "measured", 1), ("b.png", "measured", 2))
    assert len(set(clinic.seen("fingerprint"))) == 2
