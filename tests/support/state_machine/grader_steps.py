"""The steps in which graders review results, sign visits and close follow-ups."""

from ocupipe.clinic.follow_ups import close_follow_up, reopen_follow_up
from ocupipe.clinic.grading import Grader, NeedsConfirmation
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.errors import Stale
from support.plain_model import EYES, PIPELINES, SHADOW
from support.state_machine.flag_checks import rivals_by_eye
from support.state_machine.plain_grading import DECISIONS, Closure, Grading, retakes_asked, unmeasured
from support.state_machine.simulated_clinic import outlines
from support.state_machine.visit_checks import check_identities_are_unchanged
from support.state_machine.world import DAYS, GRADERS, PATIENTS, VALUES

_OF_ONE_RESULT = ("accept", "reject", "correct", "select")


def _reviewing(is_suitable=lambda world, result: True):
    """Make a step of an action on one result. The grader is sometimes overtaken by another, who is then refused."""

    def decorate(action):
        def step(world):
            results = [each for each in world.results if each.pipeline != SHADOW and is_suitable(world, each)]
            if not results:
                return False
            result, by = world.pick(results), world.pick(GRADERS)
            world.note(result.key, by)
            shown, before = world.shown(result), world.results
            action(world, result, by, Reviewer(world.clinic.clinic, by), shown)
            if world.chance(0.15):
                with world.refused(Stale):  # rule 5
                    Reviewer(world.clinic.clinic, "Latecomer").reject(shown)
            if action.__name__ in _OF_ONE_RESULT and result.review != "rejected":
                return lambda: check_identities_are_unchanged(before, world.results)
            return None

        step.__name__ = action.__name__
        return step

    return decorate


@_reviewing()
def accept(world, result, by, reviewer, shown):
    reviewer.accept(shown)
    world.model.accept(result, by)


@_reviewing()
def reject(world, result, by, reviewer, shown):
    reviewer.reject(shown)
    world.model.review(result.capture, "rejected", by, pipeline=result.pipeline, position=result.position)


@_reviewing()
def exclude(world, result, by, reviewer, shown):
    reviewer.exclude(shown)
    world.model.review(result.capture, "rejected", by)


def _has_a_disc(world, result):
    """Outlines are drawn from nothing only where no other pipeline has outlined the image."""
    if PIPELINES[result.pipeline].quantity != "vcdr" or result.capture.image.flaw in ("swollen", "angiogram"):
        return False
    return result.value or not any(each.capture is result.capture and each.row.vcdr for each in world.results)


@_reviewing(_has_a_disc)
def correct(world, result, by, reviewer, shown):
    value = round(world.pick(VALUES) + world.fresh() / 10_000, 4)
    world.note(value)
    reviewer.correct(shown, outlines(value), modality="fundus")
    world.model.correct(result, by, value)


def _rivals(world, result):
    return rivals_by_eye(world.results).get((result.visit, result.eye, result.pipeline), [])


@_reviewing(lambda world, result: result.value and len(_rivals(world, result)) > 1)
def select(world, result, by, reviewer, shown):
    reviewer.select(shown)
    among = frozenset(each.reading for each in _rivals(world, result))
    world.model.review(result.capture, "chosen", by, pipeline=result.pipeline, position=result.position, among=among)


@_reviewing()
def correct_identity(world, result, by, reviewer, shown):
    patient = world.pick([*PATIENTS, "P2", ""]) if world.chance(0.6) else None
    day = world.pick(DAYS) if world.chance(0.25) else None
    eye = world.pick(EYES) if world.chance(0.3) or (patient is None and day is None) else None
    world.note(repr(patient), eye, day)
    reviewer.correct_identity(shown, patient, eye, taken=day)
    identity = ("patient", patient), ("date", day), (result.position or "eye", eye)
    position = result.position if patient is None and day is None else ""
    world.model.review(result.capture, "mended", by, position=position, identity=identity)


@_reviewing(lambda world, result: world.model.history(*result.key))
def undo_review(world, result, by, reviewer, shown):
    assert reviewer.undo(shown).action == world.model.history(*result.key)[-1].action
    world.model.undo(result, by)


def sign(world):
    if not (visits := sorted({each.visit for each in world.results} - {None})):
        return False
    visit, by, name = world.pick(visits), world.pick(GRADERS), world.pick(DECISIONS)
    members, before = world.members(visit), world.gradings.decision(visit)
    seen = {each.key: each for each in members}
    grading = Grading(by, name, f"<note {world.fresh()}>", seen, recalls=world.recalls and name == "routine")
    options = _retake_options(world, grading, members) if name == "retake" else {}
    world.note(visit, by, name, options)

    def attempt(**more):
        return Grader(world.clinic.clinic, by).sign(*visit, name, grading.note, **options, **more)

    if (after := before.after(grading, is_drawn=bool(world.second_read))) is None:
        with world.refused():
            attempt(replace=True)
        return None
    if len(after.readings) == 1 and any(each.by != by for each in before.in_force):
        if world.chance(0.4):
            with world.refused():  # rule 5
                attempt()
        options |= world.pick([{"replace": True}, {"revision": world.stored.visits[visit].revision}])
    if name != "retake" and unmeasured(members) and world.chance(0.4):
        with world.refused(NeedsConfirmation):
            attempt(accepts_missing=False)
    problems = attempt()
    world.gradings.decisions[visit].append(after)
    world.gradings.signed[visit[0]] += 1
    if world.chance(0.1):
        with world.refused(Stale):
            Grader(world.clinic.clinic, by).sign(*visit, "routine", revision=world.stored.visits[visit].revision)
    _note_owed_reports(world, visit, after, members, problems)
    return None


def _retake_options(world, grading, members):
    eyes = world.pick([("OD",), ("OS",), ()])
    modalities = sorted({each.capture.modality for each in members if each.is_main and each.value})
    modality = world.pick(modalities) if modalities and world.chance(0.3) else None
    grading.retakes = retakes_asked(members, eyes or EYES, modality)
    return {"eyes": eyes, "modality": modality}


def _note_owed_reports(world, visit, decision, members, problems):
    if not decision.in_force:
        world.owe_mistyped_outputs_nothing_of({visit})
    if not decision.in_force or decision.in_force[-1] is not decision.readings[-1]:
        return
    is_uncertain = any(each.value and (each.row.conflict or not each.eye) for each in members)
    for receiver in world.receivers.values():
        if receiver.is_configured and receiver.takes(decision.in_force[-1].decision):
            receiver.owed.add(visit)
            assert problems or not is_uncertain, "the grader was not told that the report cannot be sent"


def undo_signature(world):
    if not (visits := sorted(visit for visit, decisions in world.gradings.decisions.items() if decisions)):
        return False
    visit, by = world.pick(visits), world.pick(GRADERS)
    decision = world.gradings.decision(visit)
    world.note(visit, by)
    if decision.awaits and world.members(visit) and decision.readings[-1].by != by:
        with world.refused():
            Grader(world.clinic.clinic, by).undo(*visit)
        by = decision.readings[-1].by
    assert Grader(world.clinic.clinic, by).undo(*visit).note == decision.readings[-1].note
    world.gradings.decisions[visit].pop()
    world.owe_mistyped_outputs_nothing_of({visit})
    return None


def _rows(world, owed, state):
    return {row.examination: row.id for row in world.stored.follow_ups.get(owed, ()) if row.state == state}


def close(world):
    if not (listed := sorted((owed for owed in world.stored.follow_ups if _rows(world, owed, "open")), key=repr)):
        return False
    owed = world.pick(listed)
    world.note(owed)
    rows = _rows(world, owed, "open")
    for follow_up_id in rows.values():
        close_follow_up(world.clinic.clinic, follow_up_id, world.pick(GRADERS), "Telephoned.")
    origins = frozenset(cause.origin for cause in world.causes if cause.owed == owed)
    world.gradings.closures[owed].append(Closure(origins, frozenset(rows)))
    return None


def reopen(world):
    closed = [
        owed
        for owed, found in world.gradings.closures.items()
        if found and all(each.examinations == _rows(world, owed, "closed").keys() for each in found)
    ]
    if not closed:
        return False
    owed = world.pick(closed)
    world.note(owed)
    for follow_up_id in _rows(world, owed, "closed").values():
        reopen_follow_up(world.clinic.clinic, follow_up_id, "Ann")
    closures = world.gradings.closures[owed]
    closures.pop()
    while closures and not any(cause.owed == owed for cause in world.gradings.open_causes(world.results)):
        closures.pop()
    return None


STEPS = {
    accept: 3,
    reject: 3,
    exclude: 1,
    correct: 3,
    select: 2,
    correct_identity: 5,
    undo_review: 5,
    sign: 11,
    undo_signature: 4,
    close: 3,
    reopen: 4,
}
