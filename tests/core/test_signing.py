"""Visits: the queue, signatures, and what reopens them."""

import sqlite3
from contextlib import closing

import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from ocupipe import UsageError
from ocupipe.cli import build_app
from ocupipe.config import Config
from ocupipe.errors import Stale
from ocupipe.records import Records
from ocupipe.records.forgetting import erase_captures
from ocupipe.records.reviewing import Reviewer
from ocupipe.records.signing import Signer, visit_on
from ocupipe.records.verifying import verify
from ocupipe.store.signatures import results_signed
from support.pictures import SMALLER, cup_file
from support.screening import ODD_ID, listed, result_for

GROWN, FELLOW, VISIT = "0819_20260301_OD.png", "0819_20260301_OS.png", ("0819", "2026-03-01")


@pytest.fixture
def signer(records):
    return Signer(records, "Dr A")


def state(records, visit=VISIT):
    row = visit_on(records, *visit)
    return row["state"], row["decision"], row["reopened"]


def on_list(records, name):
    sql = "SELECT path FROM listed_results JOIN captures c ON c.id = capture_id WHERE list = ? ORDER BY path"
    return [row["path"] for row in records.query(sql, [name])]


def test_the_queue_has_a_row_for_each_visit_with_the_most_urgent_first(records, signer):
    queue = listed(records, "queue", "patient", "day")
    assert [patient for patient, _ in queue] == [ODD_ID, "0819", "77", "5", "5", "0819"]
    Reviewer(records, "Dr A").accept(result_for(records, f"{ODD_ID}_20260304_OS.png"))
    assert listed(records, "queue", "patient")[:3] == [("0819",), ("77",), (ODD_ID,)]  # it still needs a decision
    for visit in queue:
        signer.sign(*visit, "routine")
    assert listed(records, "queue") == listed(records, "flagged") == []


def test_a_signature_fixes_the_results_and_shows_beside_them(records, signer):
    signer.sign(*VISIT, " Refer ", "see in a month")
    shown = result_for(records, GROWN)
    assert (shown["decision"], shown["decision_note"], shown["signed_by"]) == ("refer", "see in a month", "Dr A")
    assert result_for(records, "0819_20250301_OD.png")["decision"] is None
    Reviewer(records, "Dr B").correct(shown, SMALLER)
    assert result_for(records, GROWN)["decision"] is None
    assert listed(records, "decisions", "decision", "state") == [("refer", "reopened")]
    with records.database.reading() as connection:
        signed = results_signed(connection, visit_on(records, *VISIT)["signature_id"])
    assert {each["eye"]: round(each["measurements"]["vcdr"], 2) for each in signed} == {"OD": 0.66, "OS": 0.44}


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (lambda reviewer, record: reviewer.correct(record, SMALLER), "a result of OD was corrected by Dr B"),
        (lambda reviewer, record: reviewer.reject(record), "a result of OD was rejected by Dr B"),
        (lambda reviewer, record: reviewer.mend(record, "9"), "a picture of OD no longer belongs to this visit"),
        (lambda reviewer, record: reviewer.mend(record, eye="OS"), "a picture's eye went from OD to OS"),
    ],
)
def test_a_review_that_changes_what_was_signed_reopens_it_until_that_is_undone(records, signer, act, reason):
    signer.sign(*VISIT, "refer")
    reviewer = Reviewer(records, "Dr B")
    reviewer.accept(result_for(records, FELLOW))
    assert state(records) == ("signed", "refer", None)
    act(reviewer, result_for(records, GROWN))
    assert state(records)[:2] == ("reopened", "refer")
    assert reason in state(records)[2]
    assert VISIT in listed(records, "queue", "patient", "day")
    reviewer.undo(result_for(records, GROWN))
    assert state(records) == ("signed", "refer", None)


def test_a_later_picture_or_result_reopens_a_visit_and_a_copy_does_not(records, signer, screening):
    for visit in (VISIT, ("0819", "2025-03-01"), ("5", "2026-03-03")):
        signer.sign(*visit, "routine")
    screening.drop("0819_20260301_OS_2.png", cup_file(20, 0.45))
    screening.drop("copy/0819_20250301_OD.png", cup_file(1, 0.40))
    screening.once()
    assert state(records) == ("reopened", "routine", "a new picture of OS has come")
    assert state(records, ("0819", "2025-03-01"))[0] == "signed"
    screening.configure(probe={"diary": None, "offset": 2})
    assert screening.command("reprocess").returncode == 0
    assert state(records, ("5", "2026-03-03"))[2] == "a result of OD was measured again"


def test_a_new_flag_reopens_a_visit_and_a_relaxed_one_does_not(records, signer, screening):
    signer.sign(*VISIT, "routine")
    signer.sign("77", "2026-03-02", "refer")
    for threshold, states in ((0.6, ["reopened", "signed"]), (0.9, ["signed", "signed"])):
        screening.configure(flags={"vcdr": threshold})
        with Records.open(screening.root / "config.yaml"):
            assert [row["state"] for row in records.listing("decisions")] == states


def test_undo_steps_back_through_the_signatures(records, signer):
    signer.sign(*VISIT, "routine")
    signer.sign(*VISIT, "refer urgently")
    signer.undo(*VISIT)
    assert state(records) == ("signed", "routine", None)
    signer.undo(*VISIT)
    assert state(records) == ("open", None, None)
    with pytest.raises(UsageError, match="no signature"):
        signer.undo(*VISIT)


def test_nobody_signs_for_what_they_have_not_seen(records, signer):
    for change in (
        lambda: Reviewer(records, "Dr B").correct(result_for(records, GROWN), SMALLER),
        lambda: Signer(records, "Dr B").sign(*VISIT, "refer"),
    ):
        seen = visit_on(records, *VISIT)["revision"]
        change()
        with pytest.raises(Stale):
            signer.sign(*VISIT, "routine", revision=seen)
    with pytest.raises(UsageError, match="did you mean 'refer'"):
        signer.sign(*VISIT, "reffer")
    with pytest.raises(UsageError, match="no visit"):
        signer.sign("0819", "2026-03-02", "refer")
    assert state(records) == ("signed", "refer", None)


def test_nobody_signs_under_settings_that_are_not_the_records(screening):
    other = screening.root / "other.yaml"
    other.write_text((screening.root / "config.yaml").read_text() + "flags: {vcdr: 0.95}\n")
    with Records.open(other) as records, pytest.raises(UsageError, match="the daemon's config"):
        Signer(records, "Dr A").sign(*VISIT, "routine")


def test_the_command_signs_and_undoes(records, screening):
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


def test_a_referral_of_the_wrong_patient_stays_in_the_queue_until_it_is_withdrawn(records, signer):
    visit = ODD_ID, "2026-03-04"
    signer.sign(*visit, "refer")
    Reviewer(records, "Dr B").mend(result_for(records, f"{ODD_ID}_20260304_OS.png"), "9")
    assert (state(records, visit)[0], state(records, ("9", visit[1]))[0]) == ("reopened", "open")
    assert list(verify(records, repair=False)) == []
    with pytest.raises(UsageError, match="no picture left"):
        signer.sign(*visit, "routine")
    signer.undo(*visit)
    assert visit_on(records, *visit) is None


def test_a_decision_has_the_last_word_on_a_retake(records, signer):
    assert on_list(records, "retakes") == ["77_20260302_OS.png"]
    signer.sign("77", "2026-03-02", "refer")
    signer.sign(*VISIT, "retake", "a shadow")
    signer.sign("0819", "2025-03-01", "retake")  # the patient has come again since
    assert listed(records, "retakes", "patient", "reason") == [("0819", "Signed for a retake: a shadow")]
    assert on_list(records, "retakes") == [GROWN]


def test_a_flagged_shot_in_no_visit_waits_on_a_list_of_its_own(records, screening):
    screening.drop("2019/31_OS.png", cup_file(20, 0.9))
    screening.drop("2026/31_OS.png", cup_file(21, 0.4))
    screening.drop("IMG_2.png", cup_file(22, 0.9))
    screening.once()
    assert listed(records, "queue", patient="31") == []
    assert on_list(records, "unplaced") == ["2019/31_OS.png", "IMG_2.png"]
    assert on_list(records, "identities") == ["IMG.png", "IMG_2.png"]
    reviewer = Reviewer(records, "Dr A")
    reviewer.accept(result_for(records, "2019/31_OS.png"))
    reviewer.mend(result_for(records, "IMG.png"), "")
    assert on_list(records, "unplaced") == on_list(records, "identities") == ["IMG_2.png"]


def test_erasing_a_picture_reopens_its_visit_and_erasing_them_all_takes_the_signature(records, signer):
    signer.sign(*VISIT, "refer")
    for doomed, left in (([result_for(records, GROWN)], 1), (list(records.find(patient="0819")), 0)):
        with records.database.writing() as connection:  # without the ID, as in a restore
            erase_captures(connection, records.vault, [each["capture_id"] for each in doomed])
        assert (
            listed(records, "decisions", "reopened")
            == [("a picture that was signed is no longer in the record",)] * left
        )
        assert len(listed(records, "audit", patient="0819")) == left


def test_the_decisions_are_checked_with_the_config():
    for grading in ({"decisions": []}, {"decisions": ["a", "A"]}, {"decisions": ["undo"]}, {"retake": "again"}):
        with pytest.raises(ValidationError, match="grading"):
            Config(grading=grading)


def test_verify_rebuilds_the_queue_and_the_lists(records, signer, screening):
    signer.sign(*VISIT, "refer")
    derived = [screening.query(f"SELECT * FROM {table}") for table in ("current_visits", "listed_results")]
    with closing(sqlite3.connect(screening.root / "ocupipe.db")) as connection:
        connection.executescript("""
            UPDATE current_visits SET patient = 'nobody' WHERE patient = '77';
            UPDATE current_visits SET state = 'open'; DELETE FROM listed_results
        """)
    assert [fault.repaired for fault in verify(records, repair=True)] == [True]
    assert [screening.query(f"SELECT * FROM {table}") for table in ("current_visits", "listed_results")] == derived
