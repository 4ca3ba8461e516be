"""Visits: the queue, signatures, and what reopens them."""

import sqlite3
from contextlib import closing

import pytest
import yaml
from pydantic import ValidationError
from typer.testing import CliRunner

from ocupipe import UsageError
from ocupipe.cli import build_app
from ocupipe.clinic import Clinic
from ocupipe.clinic.grading import Grader
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.config import Config
from ocupipe.errors import Stale
from ocupipe.store.derived import derived_faults, remove_captures
from support.images import SMALLER, cup_file
from support.screening import ODD_ID, listed, result_for, stored_result

GROWN, FELLOW, VISIT = "0819_20260301_OD.png", "0819_20260301_OS.png", ("0819", "2026-03-01")
DERIVED = "current_visits", "listed_results", "flags", "current_follow_ups"


@pytest.fixture
def grader(opened):
    return Grader(opened, "Dr A")


def status(clinic, patient, day):
    record = clinic.record_of(patient)
    return (visit := record.visit_on(day)) and record.statuses[visit.id]


def state(clinic, visit=VISIT):
    found = status(clinic, *visit)
    return found.state, found.decision, found.reopened


def on_list(opened, name):
    sql = "SELECT path FROM listed_results JOIN captures c ON c.id = capture_id WHERE list = ? ORDER BY path"
    return [row["path"] for row in opened.query(sql, [name])]


def test_the_queue_has_a_row_for_each_visit_with_the_most_urgent_first(opened, records, grader):
    queue = listed(records, "queue", "patient", "day")
    assert [patient for patient, _ in queue] == [ODD_ID, "0819", "77", "5", "5", "0819"]
    Reviewer(opened, "Dr A").accept(stored_result(opened, f"{ODD_ID}_20260304_OS.png"))
    assert listed(records, "queue", "patient")[:3] == [("0819",), ("77",), (ODD_ID,)]  # it still needs a decision
    for visit in queue:
        grader.sign(*visit, "routine")
    assert listed(records, "queue") == listed(records, "flagged") == []


def test_a_signature_fixes_the_results_and_shows_beside_them(opened, records, grader):
    grader.sign(*VISIT, " Refer ", "see in a month")
    shown = result_for(records, GROWN)
    assert (shown["decision"], shown["decision_note"], shown["signed_by"]) == ("refer", "see in a month", "Dr A")
    assert result_for(records, "0819_20250301_OD.png")["decision"] is None
    Reviewer(opened, "Dr B").correct(stored_result(opened, GROWN), SMALLER)
    assert result_for(records, GROWN)["decision"] is None
    assert listed(records, "decisions", "decision", "state") == [("refer", "reopened")]
    signed = opened.record_of("0819").visit_on(VISIT[1]).decision.grading.results
    assert {each.eye: round(each.measurements["vcdr"], 2) for each in signed} == {"OD": 0.66, "OS": 0.44}


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (lambda reviewer, record: reviewer.correct(record, SMALLER), "a result of OD was corrected by Dr B"),
        (lambda reviewer, record: reviewer.reject(record), "a result of OD was rejected by Dr B"),
        (
            lambda reviewer, record: reviewer.correct_identity(record, "9"),
            "an image of OD no longer belongs to this visit",
        ),
        (lambda reviewer, record: reviewer.correct_identity(record, eye="OS"), "an image's eye changed from OD to OS"),
    ],
)
def test_a_review_that_changes_what_was_signed_reopens_it_until_that_is_undone(opened, records, grader, act, reason):
    grader.sign(*VISIT, "refer")
    reviewer = Reviewer(opened, "Dr B")
    reviewer.accept(stored_result(opened, FELLOW))
    assert state(opened) == ("signed", "refer", None)
    act(reviewer, stored_result(opened, GROWN))
    assert state(opened)[:2] == ("reopened", "refer")
    assert reason in state(opened)[2]
    assert VISIT in listed(records, "queue", "patient", "day")
    reviewer.undo(stored_result(opened, GROWN))
    assert state(opened) == ("signed", "refer", None)


def test_a_later_image_or_result_reopens_a_visit_and_a_copy_does_not(opened, records, grader, screening):
    for visit in (VISIT, ("0819", "2025-03-01"), ("5", "2026-03-03")):
        grader.sign(*visit, "routine")
    screening.drop("0819_20260301_OS_2.png", cup_file(20, 0.45))
    screening.drop("copy/0819_20250301_OD.png", cup_file(1, 0.40))
    screening.once()
    assert state(opened) == ("reopened", "routine", "a new image of OS has arrived")
    assert state(opened, ("0819", "2025-03-01"))[0] == "signed"
    screening.configure(probe={"diary": None, "offset": 2})
    assert screening.command("reprocess").returncode == 0
    assert state(opened, ("5", "2026-03-03"))[2] == "a result of OD was measured again"


def test_a_new_flag_reopens_a_visit_and_a_relaxed_one_does_not(opened, records, grader, screening):
    grader.sign(*VISIT, "routine")
    grader.sign("77", "2026-03-02", "refer")
    for threshold, states in ((0.6, ["reopened", "signed"]), (0.9, ["signed", "signed"])):
        screening.configure(flags={"vcdr": threshold})
        with Clinic.open(screening.root / "config.yaml"):
            assert [row["state"] for row in records.listing("decisions")] == states


def test_undo_steps_back_through_the_signatures(opened, records, grader):
    grader.sign(*VISIT, "routine")
    grader.sign(*VISIT, "refer urgently")
    grader.undo(*VISIT)
    assert state(opened) == ("signed", "routine", None)
    grader.undo(*VISIT)
    assert state(opened) == ("open", None, None)
    with pytest.raises(UsageError, match="no signature"):
        grader.undo(*VISIT)


def test_nobody_signs_for_what_they_have_not_seen(opened, records, grader):
    for change in (
        lambda: Reviewer(opened, "Dr B").correct(stored_result(opened, GROWN), SMALLER),
        lambda: Grader(opened, "Dr B").sign(*VISIT, "refer"),
    ):
        seen = status(opened, *VISIT).revision
        change()
        with pytest.raises(Stale):
            grader.sign(*VISIT, "routine", revision=seen)
    with pytest.raises(UsageError, match="did you mean 'refer'"):
        grader.sign(*VISIT, "reffer")
    with pytest.raises(UsageError, match="no visit"):
        grader.sign("0819", "2026-03-02", "refer")
    assert state(opened) == ("signed", "refer", None)


def test_nobody_signs_under_settings_that_are_not_the_records(screening):
    other = screening.root / "other.yaml"
    other.write_text(
        yaml.safe_dump(yaml.safe_load((screening.root / "config.yaml").read_text()) | {"flags": {"vcdr": 0.95}})
    )
    with Clinic.open(other) as opened, pytest.raises(UsageError, match="the daemon's config"):
        Grader(opened, "Dr A").sign(*VISIT, "routine")


def test_the_command_signs_and_undoes(opened, records, screening):
    command = [
        "--patient",
        "0819",
        "--day",
        "2026-03-01",
        "--by",
        "Dr A",
        "--config",
        str(screening.root / "config.yaml"),
    ]
    assert "Decision: refer, signed by Dr A" in CliRunner().invoke(build_app(), ["sign", "refer", *command]).stdout
    assert '"state": "open"' in CliRunner().invoke(build_app(), ["sign", "undo", "--json", *command]).stdout


def test_a_referral_of_the_wrong_patient_stays_in_the_queue_until_it_is_withdrawn(opened, records, grader):
    visit = ODD_ID, "2026-03-04"
    grader.sign(*visit, "refer")
    Reviewer(opened, "Dr B").correct_identity(stored_result(opened, f"{ODD_ID}_20260304_OS.png"), "9")
    assert (state(opened, visit)[0], state(opened, ("9", visit[1]))[0]) == ("reopened", "open")
    assert not derived_faults(opened.database, repair=False)
    with pytest.raises(UsageError, match="no image left"):
        grader.sign(*visit, "routine")
    grader.undo(*visit)
    assert status(opened, *visit) is None


def test_a_decision_has_the_last_word_on_a_retake(opened, records, grader):
    assert listed(records, "retakes", "path") == [("77_20260302_OS.png",)]
    grader.sign("77", "2026-03-02", "refer")
    grader.sign(*VISIT, "retake", "a shadow", eyes=["od"])
    grader.sign("0819", "2025-03-01", "retake")  # the patient has come again since
    assert listed(records, "retakes", "path", "reason") == [(GROWN, "Signed as retake by Dr A. Note: a shadow")]


def test_a_flagged_image_in_no_visit_waits_on_a_list_of_its_own(opened, records, screening):
    screening.drop("2019/31_OS.png", cup_file(20, 0.9))
    screening.drop("2026/31_OS.png", cup_file(21, 0.4))
    screening.drop("IMG_2.png", cup_file(22, 0.9))
    screening.once()
    assert listed(records, "queue", patient="31") == []
    assert on_list(opened, "unplaced") == ["2019/31_OS.png", "IMG_2.png"]
    assert on_list(opened, "identities") == ["IMG.png", "IMG_2.png"]
    reviewer = Reviewer(opened, "Dr A")
    reviewer.correct_identity(stored_result(opened, "2019/31_OS.png"), taken="2019-03-01")
    reviewer.correct_identity(stored_result(opened, "IMG.png"), "")
    assert on_list(opened, "unplaced") == on_list(opened, "identities") == ["IMG_2.png"]


def test_a_signed_image_that_leaves_the_record_reopens_its_visit(opened, records, grader):
    grader.sign(*VISIT, "refer")
    with opened.writing() as transaction:
        remove_captures(transaction, [stored_result(opened, GROWN).capture.id])
    assert listed(records, "decisions", "reopened") == [("an image that was signed is no longer in the record",)]


def test_the_decisions_are_checked_with_the_config():
    for grading in (
        {"decisions": []},
        {"decisions": ["a", "A"]},
        {"decisions": ["undo"]},
        {"retake": "again"},
        {"recall_months": {"x": 1}},
    ):
        with pytest.raises(ValidationError, match="grading"):
            Config(grading=grading)


def test_verify_rebuilds_the_queue_and_the_lists(opened, records, grader, screening):
    grader.sign(*VISIT, "refer")
    derived = [screening.query(f"SELECT * FROM {table}") for table in DERIVED]
    with closing(sqlite3.connect(screening.root / "ocupipe.db")) as connection:
        connection.executescript("""
            UPDATE current_visits SET patient = 'nobody' WHERE patient = '77';
            UPDATE current_visits SET state = 'open'; DELETE FROM listed_results; DELETE FROM flags;
            UPDATE current_follow_ups SET state = 'closed'
        """)
    assert derived_faults(opened.database, repair=True)
    assert [screening.query(f"SELECT * FROM {table}") for table in DERIVED] == derived
