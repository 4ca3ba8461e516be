"""A clinic that version 0.2.0 stored, at database revision 0004, opens whole and sends nothing again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ocupipe.clinic import Clinic, outbox
from ocupipe.clinic.grading import Grader
from ocupipe.clinic.ingest import Ingest
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.config import load_config
from ocupipe.model.filters import Filters
from ocupipe.store.derived import derived_faults
from support.network import Recorder

ARCHIVE = Path(__file__).parents[2] / "fixtures/clinic-0004.zip"


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path


@pytest.fixture
def answers(root):
    return json.loads((root / "answers.json").read_bytes())


@pytest.fixture
def upgraded(root):
    with (root / "config.yaml").open("a") as config:
        config.write("flags: {vcdr: 0.7}\n")  # as `ocupipe init` wrote it in that version
    with Clinic.open(root / "config.yaml") as clinic:
        yield clinic


def as_before(rows, old_rows, ignored=()):
    """The new rows, with only the columns that the old ones had."""
    return [{name: row[name] for name in old.keys() - ignored} for row, old in zip(rows, old_rows, strict=True)]


def send(clinic):
    Ingest(load_config(clinic.config.source.file), {}).close()
    recorders = Recorder(), Recorder()
    for place, recorder in enumerate(recorders):
        worker = outbox.delivery_worker(clinic, place, recorder)
        while worker.step(hurry=True):
            pass
    return [[(each.patient, each.edition, each.standing) for each in recorder.tried] for recorder in recorders]


def test_results_decisions_the_audit_trail_and_the_views_are_as_they_were(upgraded, answers):
    moved = {"file", "artifacts", "disagreement"}  # the last is worded differently
    for new, old in zip(upgraded.lines(Filters()), answers["results"], strict=True):
        changed = {name: new[name] for name in old.keys() - moved if new[name] != old[name]}
        assert changed == ({} if old["patient"] else {"in_visit": False}), old["file"]
    for name in ("decisions", "audit"):
        rows = as_before(upgraded.listing(name, Filters()), answers[name], {"reopened"})
        assert rows == as_before(answers[name], answers[name], {"reopened"})
    for view, columns in answers["columns"].items():
        assert list(upgraded.query(f"SELECT {', '.join(columns)} FROM {view} LIMIT 0")) == []
    assert list(upgraded.query("SELECT name, role FROM accounts WHERE password_hash IS NOT NULL")) == answers["users"]
    assert not derived_faults(upgraded.database, repair=False)


def test_referrals_and_retakes_are_open_follow_ups(upgraded):
    owed = [(row["patient"], row["kind"], row["eye"], row["note"]) for row in upgraded.listing("followups", Filters())]
    assert sorted(owed, key=str) == [
        ("blurred", "retake", "OS", None),
        ("referred", "referral", None, "see this week"),
        ("reopened", "referral", None, "large cup"),
        ("retake", "retake", "OD", "a shadow"),
        ("retake", "retake", "OS", "a shadow"),
        ("undated", "referral", None, None),
    ]
    (replaced,) = upgraded.record_of("replaced").follow_ups
    assert (replaced.status.state, replaced.status.note, replaced.closures[0].by) == ("closed", "thin rim", "Bob")


def test_nothing_is_sent_again_and_what_waited_goes_under_its_old_identifier(upgraded, answers):
    def deliveries(items):
        return sorted((each["id"], each["state"], each["identifier"]) for each in items if each["id"])

    assert deliveries(map(vars, outbox.outstanding(upgraded, with_sent=True))) == deliveries(answers["outbox"])
    for result, _ in list(upgraded.find(Filters(status="measured"))):
        if result.patient in ("referred", "chosen", "dicom", "undated"):
            Reviewer(upgraded, "Ann").accept(result)
    to_folder, to_share = send(upgraded)
    waiting = [each for each in answers["outbox"] if each["state"] == "waiting"]
    assert (to_folder, sorted(to_share)) == ([], sorted((each["patient"], 1, "final") for each in waiting))
    sent = {each.identifier for each in outbox.outstanding(upgraded, "share", with_sent=True) if each.state == "sent"}
    assert sent == {each["identifier"] for each in waiting}


def test_a_ratio_that_only_the_new_default_flags_reopens_its_visit_and_sends_nothing(root):
    with Clinic.open(root / "config.yaml") as clinic:
        (visit,) = clinic.query("SELECT state, decision, flags FROM visits WHERE patient = 'undated'")
        assert (visit["state"], visit["decision"], "large cup" in visit["flags"]) == ("reopened", "refer", True)
        assert send(clinic)[0] == []


def test_a_report_from_before_the_upgrade_is_corrected(upgraded):
    Grader(upgraded, "Ann").undo("dicom", "2026-03-01")
    Grader(upgraded, "Ann").sign("reopened", "2026-03-01", "refer")
    assert send(upgraded)[0] == [("dicom", 2, "withdrawn"), ("reopened", 2, "amended")]


def test_a_view_that_the_clinic_has_added_is_kept(root):
    with closing(sqlite3.connect(root / "ocupipe.db")) as connection:
        connection.execute("CREATE VIEW ours AS SELECT patient FROM decisions WHERE decision = 'retake'")
    with Clinic.open(root / "config.yaml") as clinic:
        assert list(clinic.query("SELECT * FROM ours")) == [{"patient": "retake"}]
