"""Takes seeded random steps. Each clinic has a seed of its own, so a failure can be repeated alone."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from support.state_machine import camera_steps, grader_steps, output_steps, upkeep_steps
from support.state_machine.world import World

STEPS = camera_steps.STEPS | grader_steps.STEPS | output_steps.STEPS | upkeep_steps.STEPS
STEPS_PER_CLINIC = 40
_MOST_CAPTURES = 7
_MEMORY = Path("/dev/shm")
_empty_databases = []


def walk_one_clinic(seed):
    """Return how often each step was taken. Call it within `simulation`."""
    folder = Path(tempfile.mkdtemp(prefix="ocupipe-", dir=_MEMORY if _MEMORY.is_dir() else None))
    world = World(Random(seed), folder, _empty_databases)
    try:
        return _walk(world)
    except Exception as error:
        error.add_note("\n".join([f"The steps of the clinic with the seed {seed}:", *world.log]))
        raise
    finally:
        world.clinic.stop()
        shutil.rmtree(folder)


def _walk(world):
    _open_clinic(world)
    # Each clinic has habits of its own, so that rare steps sometimes follow each other.
    weights = {step: weight * world.pick([0.3, 1, 1, 3]) for step, weight in STEPS.items()}
    taken = Counter()
    while taken.total() < STEPS_PER_CLINIC:
        (step,) = world.random.choices(list(weights), list(weights.values()))
        if len(world.model.captures) < 2:
            step = camera_steps.photograph
        elif taken.total() == STEPS_PER_CLINIC - 1 and world.stored.outbox:
            step = output_steps.catch_up
        elif step in camera_steps.STEPS and len(world.model.captures) >= _MOST_CAPTURES and world.chance(0.8):
            continue
        taken[step.__name__] += _take(world, step)
    if world.backups and world.chance(0.3):
        world.log.append("restore_lost_database")
        upkeep_steps.restore_lost_database(world)
        taken["restore_lost_database"] += 1
    return taken


def _open_clinic(world):
    world.pipelines = world.pick(upkeep_steps.PIPELINE_LISTS)
    world.clinic.settles_together = world.chance(0.7)
    world.second_read, world.recalls = world.pick([0, 0, 1]), world.chance(0.5)
    for name in world.random.sample(list(output_steps.OUTPUTS), world.pick([1, 1, 2])):
        output_steps.add_receiver(world, name)
    world.log.append(f"open {world.pipelines} {list(world.receivers)} {world.second_read=} {world.recalls=}")
    world.restart()


def _take(world, step):
    """Return whether the step was possible. A step may return a check of its own."""
    world.log.append(step.__name__)
    own_check = step(world)
    if own_check is False:
        world.log.pop()
        return False
    world.check()
    if own_check:
        own_check()
    world.clinic.wait(seconds=1)
    return True
