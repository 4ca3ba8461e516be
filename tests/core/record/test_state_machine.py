"""The record's seven rules, after every step of whatever staff, cameras and reviewers may do.

OCUPIPE_STEPS sets how many steps are taken, and OCUPIPE_SEED which.
"""

import os
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from ocupipe.records.backup import back_up
from ocupipe.records.forgetting import forget
from ocupipe.records.restoring import restore
from ocupipe.records.reviewing import Reviewer

from ocupipe.engine import analysis
from ocupipe.errors import Stale, UsageError
from ocupipe.model import visits
from ocupipe.plugin.registry import Registry
from ocupipe.records import Records, backup
from ocupipe.store.derived import results
from support import bench
from support.bench import Bench
from support.clinic import PLUGINS
from support.pictures import DISC, cup_file, probe_file
from support.plain_model import NAMINGS, Capture, Model, Picture, Reading
from support.plugins.probe import REFUSE
from support.record_checks import check_record, check_store

STEPS_PER_CLINIC = 40
patients, eyes = st.sampled_from(["P1", "P2"]), st.sampled_from(["OD", "OS"])
ratios, pipelines = st.sampled_from([0.31, 0.42, 0.58, 0.66, 0.77, None]), st.sampled_from(["quick", "other"])
styles = st.sampled_from(["{}_{}_{}_{}.png"] * 4 + ["odd_{}_{}_{}_{}.png", "new-{}-{}-{}-{}.png"])
names = st.tuples(styles, patients, st.sampled_from(["20240301", "20250301"]), eyes)
picks, graders = st.integers(0, 59), st.sampled_from(["Dr A", "Dr B"])
has_captures = precondition(lambda self: self.model.captures)
has_files = precondition(lambda self: self.movable())
# What takes a restart costs ten other steps, and Hypothesis would do it again and again.
now_and_then = precondition(lambda self: self.steps % 6 == 5)
taken = Counter()


@cache
def content(picture):
    return cup_file(picture.serial, picture.ratio) if picture.ratio else probe_file(picture.serial, REFUSE)


class Clinic(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp())
        self.model, self.counter, self.erased, self.backups, self.stale = Model(), 0, set(), [], None
        self.bench = Bench(
            self.scratch / "clinic",
            {"pipeline": ["quick", "other"], "name_pattern": NAMINGS["strict"]},
            flags={"rim": None},
        )
        self.fingerprints, self.steps = {}, 0
        self.note_fingerprints()

    def teardown(self):
        self.bench.stop()
        shutil.rmtree(self.scratch)

    def note_fingerprints(self):
        for name, offset in self.model.offsets.items():
            self.fingerprints[offset] = self.bench.pool.catalogue.get(name).fingerprint

    def fresh(self):
        self.counter += 1
        return self.counter

    def path(self, name):
        return name[0].format(*name[1:], f"{self.fresh():03}")

    def beside(self, capture):
        return f"{capture.path[:-4]}{self.fresh():03}.png"

    def movable(self):
        return [each for each in self.model.captures if each.present and each.picture not in self.erased]

    def arrive(self, path, picture):
        self.bench.drop(path, content(picture))
        if gone := [each for each in self.model.captures if each.picture == picture and not each.present]:
            capture = gone[-1]
            capture.path, capture.present = path, True
        else:
            ((newest,),) = self.bench.rows("SELECT max(id) FROM captures")
            self.model.captures.append(capture := Capture(newest, picture, path, dict(self.model.offsets)))
        self.model.read_name(capture, path)

    @initialize(files=st.lists(st.tuples(names, ratios), min_size=2, max_size=4))
    def open_the_clinic(self, files):
        for name, ratio in files:
            self.drop(name, ratio)

    @rule(name=names, ratio=ratios)
    def drop(self, name, ratio):
        self.arrive(self.path(name), Picture(self.fresh(), ratio))

    @has_files
    @rule(pick=picks, ratio=ratios)
    def shoot_again(self, pick, ratio):
        self.arrive(self.beside(one(self.movable(), pick)), Picture(self.fresh(), ratio))

    @has_files
    @rule(pick=picks, ratio=ratios)
    def overwrite(self, pick, ratio):
        capture = one(self.movable(), pick)
        capture.present = False
        self.arrive(capture.path, Picture(self.fresh(), ratio))

    @has_files
    @rule(pick=picks, name=st.none() | names)
    def copy(self, pick, name):
        capture = one(self.movable(), pick)
        self.arrive(self.path(name) if name else self.beside(capture), capture.picture)

    @has_files
    @rule(pick=picks, name=names)
    def rename(self, pick, name):
        capture, path = one(self.movable(), pick), self.path(name)
        self.bench.rename(capture.path, path)
        capture.path = path
        self.model.read_name(capture, path)

    @has_files
    @rule(pick=picks)
    def delete(self, pick):
        capture = one(self.movable(), pick)
        self.bench.delete(capture.path)
        capture.present = False

    def seen(self, pick, pipeline):
        capture = one(self.model.captures, pick)
        (self.stale,) = (each for each in self.bench.records.of_capture(capture.id) if each["pipeline"] == pipeline)
        return capture, self.stale

    @has_captures
    @rule(pick=picks, pipeline=pipelines, by=graders)
    def accept(self, pick, pipeline, by):
        capture, record = self.seen(pick, pipeline)
        Reviewer(self.bench.records, by).accept(record)
        self.model.accept(capture, pipeline, by)

    @has_captures
    @rule(pick=picks, pipeline=pipelines, by=graders)
    def reject(self, pick, pipeline, by):
        capture, record = self.seen(pick, pipeline)
        Reviewer(self.bench.records, by).reject(record)
        self.model.act(capture, "rejected", pipeline, by)

    @has_captures
    @rule(pick=picks, pipeline=pipelines, by=graders, ratio=ratios.filter(bool))
    def correct(self, pick, pipeline, by, ratio):
        capture, record = self.seen(pick, pipeline)
        shapes = {"disc": DISC, "cup": DISC | {"major": 32 * ratio, "minor": 8, "angle": 90}}
        Reviewer(self.bench.records, by).correct(record, shapes, subject="fundus")
        before = self.model.shown(capture, pipeline)[0] or self.model.machine(capture, pipeline)
        self.model.act(capture, "corrected", pipeline, by, reading=Reading(ratio, before.offset, by, -self.fresh()))

    @has_captures
    @rule(pick=picks, pipeline=pipelines)
    def choose(self, pick, pipeline):
        crowded = [shots for (*_, day), shots in self.model.shots(pipeline).items() if day and len(shots) > 1]
        if crowded:
            shots = one(crowded, pick)
            capture, record = self.seen(self.model.captures.index(one(list(shots), pick // 2)), pipeline)
            Reviewer(self.bench.records, "Dr A").choose(record)
            self.model.act(capture, "chosen", pipeline, "Dr A", among=frozenset(shots.values()))

    @has_captures
    @rule(
        pick=picks,
        mend=st.fixed_dictionaries({}, optional={"patient": patients | st.just(""), "eye": eyes}).filter(bool),
    )
    def mend(self, pick, mend):
        capture, record = self.seen(pick, "quick")
        Reviewer(self.bench.records, "Dr A").mend(record, **mend)
        self.model.act(capture, "mended", None, "Dr A", mend=tuple(mend.items()))

    @has_captures
    @rule(pick=picks, pipeline=pipelines)
    def undo(self, pick, pipeline):
        reviewed = [each for each in self.model.captures if self.model.standing(each, pipeline)] or self.model.captures
        capture, record = self.seen(self.model.captures.index(one(reviewed, pick)), pipeline)
        if not (acts := self.model.standing(capture, pipeline)):
            with pytest.raises(UsageError, match="no review"):
                Reviewer(self.bench.records, "Dr B").undo(record)
            return
        assert Reviewer(self.bench.records, "Dr B").undo(record) == acts[-1].action
        parted = [
            each
            for each in self.model.captures
            if acts[-1].action == "mended" and any(a.number == acts[-1].number for a in each.acts)
        ]
        self.model.act(capture, "undone", acts[-1].pipeline, "Dr B", also=parted, undoes=acts[-1].number)

    @has_captures
    @rule(pick=picks, pipeline=pipelines)
    def two_graders_save(self, pick, pipeline):
        """Rule 5."""
        self.reject(pick, pipeline, "Dr A")
        with pytest.raises(Stale):
            Reviewer(self.bench.records, "Dr B").accept(self.stale)

    @now_and_then
    @rule(naming=st.sampled_from(list(NAMINGS)))
    def change_the_pattern(self, naming):
        self.bench.configure({"name_pattern": NAMINGS[naming]})
        self.model.set_naming(naming)

    @now_and_then
    @rule(offset=st.sampled_from([0, 1.6]), threshold=st.sampled_from([0.7, 0.6]))
    def change_a_pipeline_or_a_threshold(self, offset, threshold):
        changed = self.bench.settings["pipelines"] | {"quick": {"method": "probe", "offset": offset}}
        self.bench.configure(pipelines=changed, flags={"rim": None, "vcdr": threshold})
        self.model.offsets["quick"], self.model.threshold = offset, threshold
        self.note_fingerprints()

    @rule(patient=st.none() | patients)
    def reprocess(self, patient):
        assert self.bench.reprocess("quick", patient).keys() <= {"measured", "ungradable"}
        for capture in (each for each in self.model.captures if patient in (None, each.value("patient"))):
            capture.offsets["quick"] = self.model.offsets["quick"]

    @has_captures
    @rule(patient=patients)
    def forget(self, patient):
        doomed = self.model.erased_with(patient)
        assert forget(self.bench.records, patient) == len(doomed)
        self.erased |= {each.picture for each in doomed}
        self.model.captures = [each for each in self.model.captures if each not in doomed]
        for capture in self.model.captures:
            capture.acts = [
                replace(act, mend=tuple(m for m in act.mend if m != ("patient", patient))) for act in capture.acts
            ]
        check_store(self.bench)

    @now_and_then
    @rule()
    def back_up(self):
        target = self.scratch / f"backup-{self.fresh()}"
        assert back_up(self.bench.records.config, target) == []
        self.backups.append((target, deepcopy((self.model, self.bench.files, self.bench.folder, self.bench.settings))))

    @precondition(lambda self: self.backups)
    @now_and_then
    @rule(pick=picks)
    def restore(self, pick):
        target, state = one(self.backups, pick)
        spared = {(each.id, each.picture) for each in self.model.captures}
        self.bench.stop()
        assert restore(target, self.bench.root / "config.yaml").faults == []
        self.model, self.bench.files, self.bench.folder, self.bench.settings = deepcopy(state)
        self.model.captures = [
            each for each in self.model.captures if each.picture not in self.erased or (each.id, each.picture) in spared
        ]
        self.bench.start()
        check_store(self.bench)

    @now_and_then
    @rule()
    def move_the_clinic(self):
        self.bench.stop()
        self.bench.root = self.bench.root.rename(self.scratch / f"clinic-{self.fresh()}")
        self.bench.start()
        self.bench.read_all_again()

    @has_files
    @now_and_then
    @rule()
    def move_the_share(self):
        self.bench.configure({"path": str(self.scratch / f"share-{self.fresh()}")})
        self.bench.read_all_again()

    @now_and_then
    @rule()
    def read_with_another_config(self):
        """Rule 6."""
        other = self.bench.settings | {"folders": [self.bench.folder], "flags": {"vcdr": 0}}
        (self.bench.root / "other.yaml").write_text(yaml.safe_dump(other))
        with closing(sqlite3.connect(self.bench.root / "ocupipe.db")) as watcher:
            before = watcher.execute("PRAGMA data_version").fetchone()
            with Records.open(self.bench.root / "other.yaml") as records:
                assert all(each["flagged"] for each in records.find(status="measured"))
            assert watcher.execute("PRAGMA data_version").fetchone() == before

    @invariant()
    def the_record_is_as_the_model_says(self):
        taken["steps"] += 1
        self.steps += 1
        check_record(self.bench.records, self.model, self.fingerprints, self.erased)


def one(choices, pick):
    return choices[pick % len(choices)]


@pytest.fixture
def run(monkeypatch):
    # Drawing overlays and loading plugins would take most of the time.
    monkeypatch.setattr(analysis, "overlay", lambda pixels, finding, *_: repr((pixels[0, 1], finding.values)).encode())
    loaded = Registry([PLUGINS])
    for module in ("store.opening", "plugin.pipelines"):
        monkeypatch.setattr(f"ocupipe.{module}.Registry", lambda _: loaded)
    monkeypatch.setattr(backup, "entry_points", cache(backup.entry_points))
    monkeypatch.setattr(bench, "_outcomes", {})

    def run(steps):
        chosen = settings(
            max_examples=steps // STEPS_PER_CLINIC,
            stateful_step_count=STEPS_PER_CLINIC,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
            report_multiple_bugs=False,
            derandomize=False,
        )
        taken.clear()
        run_state_machine_as_test(seed(int(os.environ.get("OCUPIPE_SEED", 0)))(lambda: Clinic()), settings=chosen)
        return taken["steps"]

    return run


def test_the_rules_hold_after_every_step(run):
    wanted = int(os.environ.get("OCUPIPE_STEPS", 600))
    print(steps := run(wanted), "steps")
    assert steps > wanted / 2


def test_it_fails_when_a_verdict_reaches_other_pipelines(run, monkeypatch):
    monkeypatch.setattr(results, "acts_on", lambda reviews, *_: sorted(reviews, key=lambda review: review.act))
    with pytest.raises(AssertionError) as failure:
        run(2000)
    assert failure.traceback[-1].name == "check_number"


def test_it_fails_when_the_last_reviewed_shot_hides_a_flagged_one(run, monkeypatch):
    choose = visits._choose

    def by_merit(shots, quantity_catalogue):
        choose(shots, quantity_catalogue).chosen = False
        speaker = max(shots, key=lambda shot: shot.merit)
        speaker.chosen = True
        return speaker

    monkeypatch.setattr(visits, "_choose", by_merit)
    with pytest.raises(AssertionError) as failure:
        run(2000)
    assert failure.traceback[-1].name == "check_speakers"
