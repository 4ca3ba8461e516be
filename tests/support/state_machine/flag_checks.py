"""Checks the selected images and the flags: rules 1, 3 and 4, and the last sentence of rule 9."""

from collections import defaultdict
from itertools import permutations, product

from support.plain_model import ASYMMETRY, PIPELINES, RISE, SHADOW, WIDE_PUPIL


def rivals_by_eye(results):
    """Return the measured images of each eye in each visit, under each pipeline."""
    groups = defaultdict(list)
    for result in (each for each in results if each.visit and each.eye and each.value):
        groups[result.visit, result.eye, result.pipeline].append(result)
    return groups


def check_selection(model, results):
    """Rule 3."""
    for (_, _, pipeline), rivals in rivals_by_eye(results).items():
        selected = [each for each in rivals if each.row.chosen]
        assert len(selected) == 1, rivals
        values = [each.value for each in rivals]
        differ = PIPELINES[pipeline].quantity == "vcdr" and round(max(values) - min(values), 9) > RISE
        assert {bool(each.row.disagreement) for each in rivals} == {differ}, rivals
        if chosen := chosen_by_grader(model, rivals):
            assert selected == [chosen], rivals
        elif flagged := [each for each in rivals if _own_flags(model, each)]:
            assert selected[0] in flagged or _kept_rules(selected[0]), rivals
        assert chosen or not differ or selected[0].value == max(values), rivals
        if not (chosen or differ or selected[0].row.flags):
            counterparts = [each for each in results if each.row.chosen and each.visit]
            hidden = _comparisons_that_flag(model, product(rivals, counterparts))
            assert not hidden, ("the selected image hides one that would be flagged", hidden)


def chosen_by_grader(model, rivals):
    """A choice lapses when there is an image that the grader did not see."""
    if len(rivals) < 2:
        return None
    readings = {each.reading for each in rivals}
    choices = {each: model.last(each.key, "chosen") for each in rivals}
    valid = [each for each, choice in choices.items() if choice and choice.among >= readings]
    return max(valid, key=lambda each: choices[each].number, default=None)


def _own_flags(model, result):
    if result.pipeline == SHADOW or result.reading is None:
        return set()
    quantity = PIPELINES[result.pipeline].quantity
    if result.reading.refusal:
        return {"swelling"} if (result.reading.refusal, quantity) == ("unmeasurable", "vcdr") else set()
    if quantity == "vcdr" and result.value >= model.threshold:
        return {"vcdr"}
    return {"pupil"} if quantity == "pupil_iris_ratio" and result.value >= WIDE_PUPIL else set()


def _kept_rules(result):
    return {flag.rule for flag in result.row.flag_rows if flag.obstacle}


def _exceeds(rule, value, other_value):
    difference = round(value - other_value, 9)
    return difference >= ASYMMETRY if rule == "asymmetry" else difference > RISE


def comparable_values(model, result, other):
    """Return the pairs of values that may be compared: those shown, or those of a version that measured both images."""
    if result.value and other.value:
        by_hand = result.reading.corrector or other.reading.corrector
        if by_hand or result.reading.version == other.reading.version:
            return [(result.value, other.value)]
    return _machine_values(model, result, other)


def _machine_values(model, result, other):
    common = model.versions_of(result) & model.versions_of(other)
    pairs = [
        tuple(each.capture.image.reading(version, each.position).value for each in (result, other))
        for version in common
        if version.pipeline in (result.pipeline, other.pipeline)
    ]
    return [pair for pair in pairs if all(pair)]


def rule_between(result, other):
    """Return the rule that compares the first result with the second, or None."""
    if not (result.patient and result.eye and other.eye) or result.patient != other.patient:
        return None
    if result.eye == other.eye:
        return "rise" if result.day > other.day else None
    return "asymmetry" if result.visit and result.visit == other.visit else None


def can_be_compared(model, rule, result, other):
    if result.row.conflict or other.row.conflict or not (result.value and other.value):
        return False
    return (rule != "rise" or (result.dated and other.dated)) and bool(comparable_values(model, result, other))


def due_comparisons(model, results):
    """Return each rule and pair of results that must raise a flag."""
    return _comparisons_that_flag(model, permutations([each for each in results if each.visit and each.row.chosen], 2))


def _comparisons_that_flag(model, pairs):
    return [
        (rule, result, other)
        for result, other in pairs
        if result.pipeline == other.pipeline
        and result.row.vcdr
        and other.row.vcdr
        and (rule := rule_between(result, other))
        and can_be_compared(model, rule, result, other)
        and all(_exceeds(rule, *pair) for pair in comparable_values(model, result, other))
    ]


def check_flags(model, results, due):
    """Rules 1 and 4: every flag that is due is raised, and every flag rests on values that can be compared."""
    by_row = {(each.row.capture_id, each.pipeline, each.position): each for each in results}
    for result in results:
        flags = result.row.flag_rows
        assert {flag.rule for flag in flags if not (flag.other_capture_id or flag.obstacle)} == _own_flags(
            model, result
        ), (result, flags)
        assert not flags or (result.reading and result.pipeline != SHADOW), (result, flags)
        urgency = 0 if not result.row.flags else 1 if result.review else 2
        assert result.row.urgency == urgency, (result, result.row)
        for flag in (each for each in flags if each.other_capture_id):
            other = by_row[flag.other_capture_id, flag.other_pipeline, flag.other_position]
            _check_evidence(model, flag, result, other)
    for rule, result, other in due:
        assert rule in (result.row.flags or ""), ("a flag is missing", rule, result, other)


def _check_evidence(model, flag, result, other):
    evidence, facts = (flag.value, flag.other_value), (flag, result, other)
    assert other.reading, facts
    assert _exceeds(flag.rule, *evidence), facts
    assert (result.patient, result.eye == other.eye) == (other.patient, flag.rule == "rise"), facts
    if not flag.obstacle:
        assert rule_between(result, other) == flag.rule, facts
        assert can_be_compared(model, flag.rule, result, other), facts
        assert evidence in comparable_values(model, result, other), facts
    elif result.row.conflict or other.row.conflict:
        assert flag.rule not in (result.row.flags or ""), ("a flag crosses a conflict", *facts)


def check_flags_survive(model, results, before, due_before):
    """Rule 9: a flag stays if its images stand as they were, and can merely no longer be measured or compared."""
    by_key = {each.key: each for each in results}

    def standing(then):
        now = by_key.get(then.key)
        if now is None or now.reading is None or (now.visit, now.eye) != (then.visit, then.eye):
            return None
        by_hand = now.reading.corrector or then.reading.corrector
        was_replaced = now.value and not now.row.chosen
        return None if was_replaced or (by_hand and now.reading != then.reading) else now

    for rule, *pair in due_before:
        result, other = map(standing, pair)
        if result and other and not can_be_compared(model, rule, result, other):
            retaken = any(not each.value and _has_rival(each, results) for each in (result, other))
            assert retaken or rule in {flag.rule for flag in result.row.flag_rows}, (rule, result, other)
    for then in (each for each in before if each.row.vcdr and "large cup" in (each.row.flags or "")):
        now = standing(then)
        if now and not now.value and then.value >= model.threshold:
            assert "large cup" in (now.row.flags or ""), (then, now)


def _has_rival(result, results):
    return (result.visit, result.eye, result.pipeline) in rivals_by_eye(results)
