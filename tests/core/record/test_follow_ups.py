"""Retakes, referrals and recalls stay open until the right image, visit or person closes them."""

import shutil
import time

import pytest
from typer.testing import CliRunner

from ocupipe import UsageError
from ocupipe.cli import build_app
from ocupipe.clinic.follow_ups import close_follow_up, reopen_follow_up
from ocupipe.clinic.grading import Grader
from ocupipe.errors import Stale
from ocupipe.model.filters import Filters
from ocupipe.store.derived import derived_faults
from support.bench import DAY
from support.clinic import PLUGINS
from support.images import cup_file, probe_file
from support.plugins.probe import REFUSE

RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"
PIPELINES = {
    "quick": {"method": "probe"},
    "redness": {"method": "constant"},
    "infrared": {"method": "constant", "modality": "ir", "quantity": "pupil_iris_ratio"},
    "vessels": {"method": "constant", "modality": "vessels"},
}


@pytest.fixture(autouse=True)
def examinations(bench):
    shutil.copy(PLUGINS.parent / "more_plugins/examinations.py", bench.root / "plugins")
    bench.configure(pipelines=PIPELINES, grading={"recall_months": {"routine": 12}})
    yield
    assert not derived_faults(bench.clinic.database, repair=False)


def owed(bench, columns="kind, eye"):
    return bench.rows(f"SELECT {columns} FROM followups ORDER BY kind, eye")


def drop_under(bench, pipeline, path, content):
    bench.configure({"pipeline": pipeline})
    bench.drop(path, content)


def both_eyes(bench):
    bench.drop_all({RIGHT: cup_file(1, 0.4), LEFT: cup_file(2, 0.4)})


@pytest.mark.parametrize("signed", [True, False], ids=["signed", "refused"])
def test_only_a_good_later_image_of_that_eye_and_modality_closes_a_retake(bench, signed):
    bench.drop_all({RIGHT: cup_file(1, 0.4) if signed else probe_file(1, REFUSE), LEFT: cup_file(2, 0.4)})
    bench.drop("0819_20260401_OS.png", cup_file(3, 0.4))
    if signed:
        bench.sign(decision="retake", eyes=["OD"])
    bench.drop("0819_20260402_OS.png", cup_file(4, 0.4))
    bench.drop("0819_20250301_OD.png", cup_file(5, 0.4))
    bench.drop("0819_OD.png", cup_file(6, 0.4), saved_at=time.time() - 400 * 86_400)
    drop_under(bench, ["infrared"], "0819_20260403_OD.png", cup_file(7, 0.4))
    drop_under(bench, ["redness", "vessels"], "0819_20260404_OD.png", cup_file(8, 0.4))
    assert owed(bench, "eye, modality") == [("OD", "fundus")]
    drop_under(bench, ["quick"], "0819_20260405_OD.png", cup_file(9, 0.4))
    assert owed(bench) == []
    bench.review("correct_identity", "0819_20260405_OD.png", "77")
    assert owed(bench, "id, eye") == [(1, "OD")]


def test_a_signed_retake_and_the_unusable_image_are_one_follow_up_with_the_note(bench):
    bench.drop_all({RIGHT: probe_file(1, REFUSE), LEFT: probe_file(2, REFUSE)})
    bench.sign(decision="retake", note="dilate first", eyes=["OD"])
    assert owed(bench, "eye, note") == [("OD", "dilate first"), ("OS", None)]


def test_a_retake_without_an_eye_is_of_both_and_can_be_limited_to_one_modality(bench):
    both_eyes(bench)
    drop_under(bench, ["infrared"], "0819_20260301_OD_2.png", cup_file(3, 0.4))
    bench.sign(decision="retake", modality="fundus")
    assert owed(bench, "eye, modality") == [("OD", "fundus"), ("OS", "fundus")]
    with pytest.raises(UsageError, match="only with the decision 'retake'"):
        bench.sign(eyes=["OD"])


@pytest.mark.parametrize("extra", ["redness", "vessels"])
def test_an_extra_measurement_neither_clears_a_retake_nor_asks_for_one(bench, extra):
    bench.configure({"pipeline": ["quick", extra]})
    bench.drop_all({RIGHT: probe_file(1, REFUSE), LEFT: cup_file(2, 0.4)})
    bench.review("reject", LEFT, pipeline=extra)
    assert owed(bench) == [("retake", "OD")]


@pytest.mark.parametrize(("cause", "retakes"), [("quality", 1), ("unmeasurable", 0), ("modality", 0)])
def test_a_retake_is_asked_for_only_if_it_can_help_and_a_refused_image_can_be_flagged(bench, cause, retakes):
    bench.drop("1_20250301_OD.png", cup_file(1, 0.95))
    bench.configure(pipelines=PIPELINES | {"quick": {"method": "constant", "cause": cause, "bulge": 0.6}})
    bench.drop(RIGHT, cup_file(2, 0.4))
    assert len(owed(bench)) == retakes
    assert bench.rows("SELECT patient, flags FROM queue ORDER BY rank LIMIT 1") == [("0819", "OD: bulging")]


def test_a_category_is_flagged_found_and_corrected_by_its_label(bench):
    bench.configure(pipelines={"quick": {"method": "constant", "grade": "severe"}})
    bench.drop(RIGHT, cup_file(1, 0.4))
    assert [line["flags"] for line in bench.clinic.lines(Filters(where="grade = severe"))] == ["severe grade"]
    bench.review("correct_categories", RIGHT, {"grade": "none"})
    assert bench.rows("SELECT grade, flags, review FROM results") == [("none", None, "corrected")]
    with pytest.raises(UsageError, match="did you mean 'severe'"):
        bench.review("correct_categories", RIGHT, {"grade": "sever"})


def test_signing_a_retake_of_one_eye_leaves_the_retake_of_the_other_open(bench):
    both_eyes(bench)
    bench.sign(decision="retake", eyes=["OD"])
    bench.sign(decision="retake", eyes=["OS"])
    assert sorted(owed(bench)) == [("retake", "OD"), ("retake", "OS")]
    bench.sign()
    bench.sign(decision="retake", eyes=["OS"])
    assert owed(bench) == [("retake", "OS")]


def test_a_plugins_own_modality_does_not_clear_the_retake_of_an_image_of_unknown_modality(bench):
    bench.configure(
        {"pipeline": ["quick", "own"]}, pipelines=PIPELINES | {"own": {"method": "constant", "modality": "skin"}}
    )
    bench.drop(RIGHT, probe_file(1, REFUSE))
    assert owed(bench) == [("retake", "OD")]


def test_closing_can_be_undone_and_hides_no_later_image(bench):
    bench.drop(RIGHT, probe_file(1, REFUSE))
    close_follow_up(bench.clinic, 1, "Dr A", "declined")
    assert (owed(bench), bench.rows("SELECT state, resolution FROM all_followups")) == ([], [("closed", "declined")])
    reopen_follow_up(bench.clinic, 1, "Dr A")
    seen = close_follow_up(bench.clinic, 1, "Dr A", "declined").status.causes
    bench.drop("0819_20260301_OD_2.png", probe_file(2, REFUSE))
    assert owed(bench, "id") == [(1,)]
    with pytest.raises(Stale):
        close_follow_up(bench.clinic, 1, "Dr A", "declined", seen)
    with pytest.raises(UsageError, match="only with a reason"):
        close_follow_up(bench.clinic, 1, "Dr A", " ")


def test_reopening_works_if_the_cause_of_the_last_closure_is_gone(bench):
    both_eyes(bench)
    for decision in ("refer", "refer urgently"):
        bench.sign(decision=decision)
        close_follow_up(bench.clinic, 1, "Dr A", "letter sent")
    Grader(bench.clinic, "Dr A").undo("0819", DAY)
    reopen_follow_up(bench.clinic, 1, "Dr A")
    assert owed(bench, "decision") == [("refer",)]


def test_a_referral_is_replaced_only_explicitly_and_stays_open_even_then(bench):
    both_eyes(bench)
    bench.sign(decision="refer", note="thin rim", by="Ann")
    with pytest.raises(UsageError, match=r"Ann has already signed this visit as 'refer'.*--replace"):
        bench.sign(by="Bob")
    bench.sign(by="Bob", replace=True)
    bench.drop("0819_20261201_OD.png", cup_file(3, 0.4))
    assert owed(bench, "kind, note") == [("referral", "thin rim")]
    assert bench.rows("SELECT signed_by, decision FROM gradings") == [("Ann", "refer"), ("Bob", "routine")]


def test_signing_a_reopened_referral_again_keeps_its_note_and_its_one_follow_up(bench):
    both_eyes(bench)
    bench.sign(decision="refer", note="thin rim")
    bench.drop("0819_20260301_OD_2.png", cup_file(3, 0.4))
    assert owed(bench) == [("referral", None)]
    bench.sign(decision="refer urgently")
    assert bench.rows("SELECT decision_note FROM decisions") == [("thin rim",)]
    assert owed(bench, "id, note, urgent") == [(1, "thin rim", 1)]
    for _ in range(2):
        Grader(bench.clinic, "Dr A").undo("0819", DAY)
    assert bench.rows("SELECT state FROM all_followups") == [("cancelled",)]


def test_a_recall_is_due_after_its_months_and_closes_at_the_next_visit(bench):
    bench.drop("0819_20240229_OD.png", cup_file(1, 0.4))
    bench.sign(day="2024-02-29")
    bench.drop("0819_20230301_OD.png", cup_file(2, 0.4))
    assert owed(bench, "kind, due") == [("recall", "2025-02-28")]
    bench.drop(RIGHT, cup_file(3, 0.4))
    assert owed(bench) == []


@pytest.mark.parametrize(
    ("grading", "referrals"),
    [
        (
            {"decisions": ["normal", "retake", "early recall", "suspect"], "recall_months": {"early recall": 6}},
            ["suspect"],
        ),
        ({"decisions": ["refer", "routine"]}, ["refer"]),
        ({"decisions": ["a", "b", "c"], "referrals": ["c"]}, ["c"]),
    ],
)
def test_which_decisions_refer(bench, grading, referrals):
    bench.configure(grading=grading)
    assert list(filter(bench.clinic.config.grading.refers, grading["decisions"])) == referrals


def test_the_commands(bench):
    def run(line):
        return CliRunner().invoke(build_app(), [*line.split(), "--config", str(bench.root / "config.yaml")])

    both_eyes(bench)
    visit = f"--patient 0819 --day {DAY}"
    assert run(f"sign retake {visit} --by Ann --eye OS --finding OS:other").exit_code == 0
    assert '"kind": "retake", "eye": "OS"' in run("list followups --json").stdout
    assert bench.rows("SELECT eye, finding FROM findings") == [("OS", "other")]
    assert isinstance(run(f"sign refer {visit} --by Bob").exception, UsageError)
    assert "Follow-up 1 is no longer open: retake OS." in run(f"sign refer {visit} --by Bob --replace").stderr
    assert run("followup close 2 --by Ann --reason seen").exit_code == 0
    assert run("list followups --json").stdout == ""
    assert run("followup reopen 2 --by Ann").exit_code == 0
    assert owed(bench) == [("referral", None)]
