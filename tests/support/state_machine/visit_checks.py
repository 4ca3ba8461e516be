"""Checks the visits, their signatures and the follow-ups: rules 5, 8 and 9."""

from support.state_machine.flag_checks import can_be_compared
from support.state_machine.plain_grading import REFERRALS, unmeasured

_STATES = {"first": "open", "second": "second reading", "arbitration": "arbitration"}


def check_visits(model, gradings, results, stored):
    signed = {visit for visit, decisions in gradings.decisions.items() if decisions}
    assert stored.visits.keys() == ({each.visit for each in results} - {None}) | signed, stored.visits
    assert stored.grading_counts == {name: count for name, count in gradings.signed.items() if count}  # rule 5
    for visit, row in stored.visits.items():
        members = [each for each in results if each.visit == visit]
        assert {each.row.visit_id for each in members} <= {row.visit_id}, (row, members)
        assert stored.visit_ids.setdefault(visit, row.visit_id) == row.visit_id, ("its ID has changed", row)
        _check_decision(gradings, visit, members, row)
        for label in {label for each in members for label in (each.row.flags or "").split(", ")}:
            assert label in (row.flags or ""), ("an image hides a flagged one", row, members)
        if members and not row.flags and not row.remarks:
            check_all_clear(model, members, results, row)


def _check_decision(gradings, visit, members, row):
    decision = gradings.decision(visit)
    last = decision.in_force[-1] if decision.in_force else None
    assert (row.decision, row.signed_by) == ((last.decision, last.by) if last else (None, None)), (row, decision)
    if decision.awaits and members:
        assert row.state == _STATES[decision.awaits], (row, decision)
    elif not is_covered(decision.readings[-1], members):
        assert row.state == "reopened", ("its signature did not see this", row, members)
    elif all(_looks_the_same(decision.readings[-1].seen[each.key].row, each.row) for each in members):
        assert row.state == "signed", (row, members)
    if last and last.decision in REFERRALS:
        for earlier in {each for one in gradings.decisions[visit] for each in one.in_force} - {*decision.readings[:-1]}:
            assert earlier.decision not in REFERRALS or earlier.note in row.decision_note, ("a note is lost", row)


def is_covered(grading, members):
    """Whether the grader saw exactly these results, with all of their flags."""
    if grading.seen.keys() != {each.key for each in members}:
        return False
    for now in members:
        then = grading.seen[now.key]
        if (then.eye, then.reading, bool(then.row.conflict)) != (now.eye, now.reading, bool(now.row.conflict)):
            return False
        if any(label not in (then.row.flags or "") for label in (now.row.flags or "").split(", ")):
            return False
    return True


def _looks_the_same(then, now):
    return (then.chosen, then.conflict) == (now.chosen, now.conflict)


def check_all_clear(model, members, results, row):
    """Rule 9."""
    facts = row, members
    assert any(each.value for each in members), ("nothing was measured", *facts)
    assert not unmeasured(members), ("an eye was not measured", *facts)
    assert all(each.eye and not each.row.conflict for each in members), ("an identity is uncertain", *facts)
    ratios = [each for each in results if each.patient == row.patient and each.visit and each.row.vcdr]
    ratios = [each for each in ratios if each.row.chosen]
    own = [each for each in ratios if each.day == row.day]
    for eye, day in {(each.eye, each.day) for each in ratios if own and each.day <= row.day}:
        others = [each for each in ratios if (each.eye, each.day) == (eye, day)]
        rule = "asymmetry" if day == row.day else "rise"
        pairs = [(each, other) for each in own for other in others if (each.eye == eye) == (rule == "rise")]
        assert any(can_be_compared(model, rule, *pair) for pair in pairs), (f"no {rule} was tested", *facts, others)


def check_follow_ups(gradings, causes, stored):
    """Rule 8: what is owed is listed, and nothing else is."""
    listed = {owed for owed, rows in stored.follow_ups.items() if any(row.state == "open" for row in rows)}
    for cause in (each for each in causes if each.is_certain):
        assert cause.owed in listed, ("a follow-up is lost", cause, stored.follow_ups.get(cause.owed))
        if cause.owed.kind == "referral" or cause.origin in gradings.decision(cause.owed[:3:2]).in_force:
            notes = " ".join(row.note or "" for row in stored.follow_ups[cause.owed] if row.state == "open")
            assert cause.origin.note in notes, ("a note is hidden", cause, notes)
    for owed in listed - {each.owed for each in causes}:
        raise AssertionError(("nothing is owed", stored.follow_ups[owed]))


def check_worklists(results, stored):
    """Rule 8, for the results that no signature will cover. `check_follow_ups` covers a patient's retakes."""
    for result in (each for each in results if each.counts):
        lists = stored.lists[result.row.capture_id]
        given_to_nobody = result.capture.corrected("patient") == ""
        if not given_to_nobody and (result.row.conflict or not (result.patient and result.eye)):
            assert "identities" in lists, result
        if result.row.flags and result.patient and not result.visit:
            assert "unplaced" in lists, result
        if result.visit or result.review:
            continue
        if result.row.flags or result.reading.refusal in ("unmeasurable", "modality"):
            assert "unplaced" in lists, result
        if result.is_main and result.reading.refusal == "quality" and not result.patient:
            is_measured = any(each.capture is result.capture and each.is_main and each.value for each in results)
            assert is_measured or "retakes" in lists, result


def check_others_are_unchanged(before, results):
    """A new image changes no other image's visit, eye or conflict, unless all that gave a name were overruled."""
    by_key = {each.key: each for each in results}
    for then in before:
        now = by_key[then.key]
        assert (then.row.visit_id, then.row.eye) == (now.row.visit_id, now.row.eye), (then.row, now.row)
        assert then.row.conflict == now.row.conflict or then.review == "rejected" or not then.counts, (then, now.row)


def check_identities_are_unchanged(before, results):
    """Rule 2: an action on one result changes no image's visit, eye or conflict."""

    def identities(found):
        return {each.key: (each.row.visit_id, each.row.eye, each.row.conflict) for each in found}

    assert identities(before) == identities(results)
