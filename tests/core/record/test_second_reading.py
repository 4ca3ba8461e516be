"""A share of visits is read twice, blind, and a third grader settles a disagreement."""

import pytest

from ocupipe import GraderFinding, UsageError
from ocupipe.clinic.grading import Grader
from support.images import cup_file
from support.network import DAY, Office, Recorder


@pytest.fixture
def office(tmp_path):
    made = Office(tmp_path, outputs=[{"use": "folder", "path": "out"}], grading={"second_read": 1})
    made.drop_all({"0819_20260301_OD.png": cup_file(1, 0.4), "0819_20260301_OS.png": cup_file(2, 0.4)})
    yield made
    made.stop()


def standing(office):
    ((state, decision),) = office.rows("SELECT state, decision FROM visits")
    office.send(out := Recorder())
    return state, decision, len(office.rows("SELECT * FROM followups")), [each.signature.by for each in out.arrived]


def test_a_decision_waits_until_another_grader_agrees(office):
    office.sign(decision="refer", note="notch", by="Ann", findings=[GraderFinding("OD", "other")])
    office.sign(decision="refer", note="notch", by=" ANN ", findings=[GraderFinding("OD", "other")])
    assert standing(office) == ("second reading", None, 0, [])
    office.sign(decision="refer", note="thin", by="Bob", findings=[GraderFinding("os", "Maculopathy")])
    assert standing(office) == ("signed", "refer", 1, ["Bob"])
    assert office.rows("SELECT decision_note, findings FROM decisions") == [
        ("notch; thin", "OD: other; OS: maculopathy")
    ]


def test_a_disagreement_goes_to_a_third_grader(office):
    office.sign(decision="refer", by="Ann")
    office.sign(by="Bob")
    assert standing(office) == ("arbitration", None, 0, [])
    with pytest.raises(UsageError, match="third grader"):
        office.sign(by="Ann", replace=True)
    office.sign(by="Cy")
    assert standing(office) == ("signed", "routine", 0, ["Cy"])


def test_an_urgent_referral_never_waits_and_stays_hidden_from_the_second_reader(office):
    office.sign(decision="refer urgently", note="today", by="Ann")
    assert standing(office) == ("second reading", "refer urgently", 1, ["Ann"])
    record = office.clinic.record_of("0819")
    assert ("urgent" in repr(record.seen_by("Ann").follow_ups), record.seen_by("Bob").follow_ups) == (True, ())
    blind = record.seen_by("Bob")
    assert [word for word in ("refer urg", "today", "Ann") if word in repr((blind.visits, blind.statuses))] == []
    with pytest.raises(UsageError, match="only its last grader"):
        Grader(office.clinic, "Bob").undo("0819", DAY)
    office.sign(by="Bob")
    assert standing(office) == ("arbitration", "refer urgently", 1, [])
    office.sign(by="Cy")
    assert standing(office) == ("signed", "routine", 1, ["Cy"])


def test_about_the_share_is_drawn_and_an_undo_does_not_draw_again(office):
    office.configure(grading={"second_read": 0.5})
    with office.clinic.writing() as transaction:
        transaction.exec_driver_sql("UPDATE clinic SET salt = 'seeded'")
    states = {}
    for number in range(1, 21):
        office.drop(f"{number}_20260301_OD.png", cup_file(10 + number, 0.4))
        for _ in range(2):
            office.sign(str(number))
            states.setdefault(number, set()).update(office.rows(f"SELECT state FROM visits WHERE patient = '{number}'"))
            Grader(office.clinic, "Dr A").undo(str(number), DAY)
    assert {len(each) for each in states.values()} == {1}
    assert 6 <= sum(each == {("second reading",)} for each in states.values()) <= 14
