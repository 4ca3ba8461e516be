"""Checks rule 10: what a receiver holds matches the record, or a correction waits, or health is red for that visit."""

from support.plain_model import PIPELINES
from support.state_machine.flag_checks import chosen_by_grader, rivals_by_eye


def check_receiver(receiver, model, gradings, results, stored):
    assert not receiver.errors, receiver.errors
    for visit in {*receiver.charts, *receiver.owed}:
        chart = receiver.charts.get(visit)
        if (receiver.name, *visit) in stored.unsettled or (chart and chart.is_dismissed) or stored.config_is_refused:
            continue
        members = [each for each in results if each.visit == visit]
        fault = chart_fault(receiver, visit, model, gradings.decision(visit), members, stored.visits.get(visit))
        assert fault is None, (fault, receiver.name, visit, chart, members)


def check_nothing_wrong_remains(receiver, patient, world):
    """Nothing can be corrected after an erasure. A report may then be out of date, but it must not be wrong."""
    for visit, chart in receiver.charts.items():
        if visit[0] == patient and chart.is_live and not chart.is_dismissed:
            fault = _wrong_figure(chart.figures, world.model, world.members(visit))
            assert fault is None, ("after the erasure", fault, receiver.name, visit, chart)


def chart_fault(receiver, visit, model, decision, members, row):
    """Return how the receiver's chart differs from the record, or None."""
    chart, grading = receiver.charts.get(visit), decision.in_force[-1] if decision.in_force else None
    is_signed = grading is not None and not row.reopened
    if not (chart and chart.is_live):
        if receiver.when == "measured":
            is_due = any(each.value or each.row.flags for each in members)
        else:
            is_due = bool(members) and is_signed and receiver.takes(grading.decision)
        return "a report is missing" if is_due and receiver.is_configured and visit in receiver.owed else None
    if not members or chart.report is None or chart.report.standing == "withdrawn":
        return "it was not withdrawn completely"
    signature = chart.report.signature
    if signature is None and (is_signed or receiver.when == "signed"):
        return "it lacks the signature"
    if signature and (grading is None or (signature.by, signature.decision) != (grading.by, grading.decision)):
        return "it has another decision"
    if is_signed and chart.report.under_review:
        return "it is still under review"
    # A removed output is owed no image whose identity is uncertain.
    is_held = not receiver.is_configured and any(each.row.conflict or not each.eye for each in members)
    if (is_signed or receiver.when == "measured") and not is_held:
        return _differences(chart.figures, model, members)
    return _wrong_figure(chart.figures, model, members)


def _differences(figures, model, members):
    """A new threshold or an acceptance may select another of several images that agree, and sends nothing."""
    rivals = {(eye, pipeline): found for (_, eye, pipeline), found in rivals_by_eye(members).items()}
    if figures.keys() != rivals.keys():
        return "it has other figures"
    for key, found in rivals.items():
        if found[0].row.disagreement or chosen_by_grader(model, found):
            found = [each for each in found if each.row.chosen]
        if figures[key] not in [each.value for each in found if not each.row.conflict]:
            return f"its figure for {key} is not the current one"
    return None


def _wrong_figure(figures, model, members):
    """While a visit waits to be signed again, a figure may be out of date, but it must not be known to be wrong."""
    for (eye, pipeline), value in figures.items():
        valid = set()
        for result in (each for each in members if (each.eye, each.pipeline) == (eye, pipeline)):
            if result.reading and not result.row.conflict:
                image = result.capture.image
                earlier = [] if result.reading.corrector else model.analysed[image]
                valid |= {result.value, *(image.reading(version, result.position).value for version in earlier)}
        if value not in valid:
            return f"its {PIPELINES[pipeline].quantity} for {eye} is known to be wrong"
    return None
