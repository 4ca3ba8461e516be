"""The steps in which reports are delivered, and in which the outputs are changed."""

from contextlib import suppress

from ocupipe.clinic.health import refuse_config
from ocupipe.clinic.outbox import dismiss, retry
from ocupipe.model.people import Actor
from support.state_machine.plain_grading import REFERRALS
from support.state_machine.plain_receiver import BEHAVIOURS, Chart, Killed, Receiver

OUTPUTS = {"pacs": ("signed", None), "chart": ("measured", None), "referrals": ("signed", REFERRALS)}


def add_receiver(world, name):
    when, decisions = OUTPUTS[name]
    world.receivers[name] = Receiver(name, when, world.random, decisions)


def _configured(world):
    return [each for each in world.receivers.values() if each.is_configured]


def _running(world):
    return [world.receivers[entry.name] for entry in world.clinic.clinic.config.outputs]


def deliver(world):
    waiting = {item.output for item in world.stored.outbox if item.state == "waiting"}
    if not (receivers := [each for each in _running(world) if each.name in waiting]):
        return False
    for receiver in receivers:
        receiver.behaviour = world.pick(BEHAVIOURS) if world.chance(0.45) else "up"
        world.note(receiver.name, receiver.behaviour)
        with suppress(Killed):
            world.clinic.deliver(receiver)
    return None


def catch_up(world):
    """Once every receiver is up and a person has asked for a retry, nothing is left waiting."""
    if not world.stored.outbox:
        return False
    retry(world.clinic.clinic)
    for receiver in _running(world):
        receiver.behaviour = "up"
        world.clinic.deliver(receiver)

    def check_nothing_waits():
        assert not [item for item in world.stored.outbox if item.state == "waiting"], world.stored.outbox

    return check_nothing_waits


def dismiss_delivery(world):
    if not (items := [item for item in world.stored.outbox if item.state in ("failed", "misfiled")]):
        return False
    item = world.pick(items)
    world.note(item)
    dismiss(world.clinic.clinic, [item.id], Actor("Admin"))
    if any(each.id == item.id and each.state == "failed" for each in items):
        world.receivers[item.output].charts.setdefault((item.patient, item.day), Chart()).is_dismissed = True
    return None


def change_outputs(world):
    if world.stored.config_is_refused:
        world.note("the config is fixed")
    elif (name := world.pick(OUTPUTS)) not in world.receivers:
        add_receiver(world, name)
    elif (receiver := world.receivers[name]).when == "signed" and world.chance(0.5):
        # A visit that was signed with a decision which the output did not take then is part of the past.
        decided = {visit: world.gradings.decision(visit).in_force for visit in receiver.owed}
        receiver.owed = {visit for visit, found in decided.items() if found and receiver.takes(found[-1].decision)}
        receiver.decisions = world.pick([None, REFERRALS, ("routine",)])
    else:
        receiver.is_configured = not receiver.is_configured
    world.note([(each.name, each.decisions) for each in _configured(world)])
    world.restart()


def mistype_output(world):
    """The daemon keeps its old config. Whichever step restarts it next has fixed the mistake."""
    if world.stored.config_is_refused or not (names := [name for name in OUTPUTS if name not in world.receivers]):
        return False
    add_receiver(world, world.pick(names))
    world.note(*world.receivers)
    refuse_config(world.clinic.clinic.config, "There is no such output.")
    return None


STEPS = {deliver: 18, catch_up: 0.6, dismiss_delivery: 1.5, change_outputs: 1, mistype_output: 0.4}
