"""The record's ten rules hold after every step of a random walk, and the walk notices faults that are put back."""

from dataclasses import replace

import pytest

from ocupipe.clinic.grading import Grader
from ocupipe.clinic.recovering import Recovered
from ocupipe.delivery.worker import DeliveryWorker
from ocupipe.model import comparisons, follow_ups, retakes
from ocupipe.store import patients
from ocupipe.store.derived import placing
from support.state_machine.simulated_clinic import simulation
from support.state_machine.walk import walk_one_clinic


@pytest.fixture(autouse=True, scope="module")
def simulated():
    with simulation():
        yield


@pytest.mark.parametrize("seed", range(24))
def test_the_rules_hold_after_every_step(seed):
    walk_one_clinic(seed)


def a_stray_file_dissolves_the_visit(patch):
    placements = placing._placements

    def only_if_saved_together(connection, patient, results, *more):
        undated = [each.capture for each in results if not each.dated]
        found = placements(connection, patient, results, *more)
        if len({each.batch for each in undated}) > 1:
            return {key: each for key, each in found.items() if key not in {capture.id for capture in undated}}
        return found

    patch(placing, "_placements", only_if_saved_together)


def an_image_of_the_other_eye_clears_a_retake(patch):
    is_later = retakes._is_later_image_of_eye
    patch(retakes, "_is_later_image_of_eye", lambda good, bad: is_later(replace(good, eye=bad.eye), bad))


def reprocessing_removes_the_flags_of_a_reviewed_result(patch):
    def only_as_shown(rule, image, other):
        return (image, other) if image.shown.fingerprint == other.shown.fingerprint else None

    patch(comparisons, "_under_one_fingerprint", only_as_shown)


def a_second_grader_replaces_a_decision_unseen(patch):
    role = Grader._role
    patch(Grader, "_role", lambda self, visit, may_replace: role(self, visit, may_replace=True))


def a_later_decision_removes_a_referral(patch):
    referrals = follow_ups._referrals
    patch(follow_ups, "_referrals", lambda visit: [c for c in referrals(visit) if c.grading in visit.decision.deciding])


def another_name_holds_all_of_a_patients_images(patch):
    conflicts = patients.person_conflicts

    def for_all(claims, *more):
        found = conflicts(claims, *more)
        return dict.fromkeys(claims, next(iter(found.values()))) if found else {}

    patch(patients, "person_conflicts", for_all)


def a_partly_stored_report_is_never_corrected(patch):
    after = DeliveryWorker._after

    def forgetting(self, before, trying, failure):
        delivery = after(self, before, trying, failure)
        return replace(delivery, may_have_arrived=before.may_have_arrived) if delivery.state == "failed" else delivery

    patch(DeliveryWorker, "_after", forgetting)


def a_restore_loses_the_work_since_the_backup(patch):
    patch("ocupipe.store.lineage.is_newer", lambda one, other: True)
    patch("ocupipe.store.merging.add_lost_rows", lambda newer, older: 0)
    patch("ocupipe.store.lineage.work_in", lambda copy: {})
    patch("ocupipe.store.lineage.deleted_since", lambda newer, older: {})
    patch("ocupipe.clinic.restoring.recover_images", lambda *_, **__: Recovered())


# Each seed is one that finds its fault early. If the steps are changed, the search goes on from there.
@pytest.mark.parametrize(
    ("put_back", "check", "first_seed"),
    [
        (a_stray_file_dissolves_the_visit, "check_placement", 1),
        (an_image_of_the_other_eye_clears_a_retake, "check_follow_ups", 0),
        (reprocessing_removes_the_flags_of_a_reviewed_result, "check_selection", 12),
        (a_second_grader_replaces_a_decision_unseen, "refused", 2),
        (a_later_decision_removes_a_referral, "check_follow_ups", 2),
        (another_name_holds_all_of_a_patients_images, "check_others_are_unchanged", 5),
        (a_partly_stored_report_is_never_corrected, "check_receiver", 0),
        (a_restore_loses_the_work_since_the_backup, "restore_backup", 6),
    ],
)
def test_the_walk_fails_when_a_fault_is_put_back(monkeypatch, put_back, check, first_seed):
    put_back(monkeypatch.setattr)
    assert any(check == failing_check(seed) for seed in range(first_seed, first_seed + 100))


def failing_check(seed):
    try:
        walk_one_clinic(seed)
    except AssertionError as error:
        return pytest.ExceptionInfo.from_exception(error).traceback[-1].name
    return None
