"""The steps in which files arrive, move and go. A step returns False if it is not possible now."""

from contextlib import nullcontext

from support.plain_model import EYES, Batch, Capture, Image
from support.state_machine.visit_checks import check_others_are_unchanged
from support.state_machine.world import DAYS, PATIENTS, VALUES

_FLAWS = ("blurred", "blurred", "black", "faint", "faint", "swollen", "angiogram")


def _new_image(world, eye_count=1, header=()):
    serial = world.fresh()
    values = tuple(round(world.pick(VALUES) + serial / 10_000, 4) for _ in range(eye_count))
    flaw = world.pick(_FLAWS) if world.chance(0.1 + world.error_rate) else None
    return Image(serial, values, flaw, header)


def _new_path(world, eye_count, patient=None, day=None, eye=None):
    """An empty `day` gives a name without a date."""
    day = world.pick([*DAYS, ""]) if day is None else day
    eye = None if eye_count == 2 or world.chance(world.error_rate / 4) else eye or world.pick(EYES)
    parts = [patient or world.pick(PATIENTS), day.replace("-", ""), eye, f"n{world.fresh()}.png"]
    folder = world.pick(["old/", "export/"]) if world.chance(world.error_rate) else ""
    style = "new-" if world.model.namings[-1] == "new" else ""
    if world.chance(world.error_rate / 3):
        style = world.pick(["", "odd-", "new-"])
    return folder + style + "_".join(filter(None, parts))


def _header(world, patient, *more):
    stranger = world.chance(0.1 + world.error_rate / 2)
    return ("patient", patient), ("person_name", "Stranger" if stranger else f"Name of {patient}"), *more


def _save(world, source, path, image):
    model, clinic = world.model, world.clinic
    days_old = world.pick([2, 400]) if world.chance(world.error_rate) else 0
    world.note(source, path, image, f"{days_old} days old;")
    clinic.save(source, path, image, days_old)
    if gone := [each for each in model.captures if (each.image, each.source, each.present) == (image, source, False)]:
        capture = gone[-1]
        capture.path, capture.present = path, True
    else:
        batch = None if days_old > 7 else Batch(days_old, path.rpartition("/")[0])
        capture = Capture(image, source, path, clinic.today, batch, world.left_of_frame)
        model.captures.append(capture)
    model.read_name(capture, path)
    world.analyse_new(capture)
    return capture


def _finish(world, new_captures=()):
    """Analyse what has arrived. Return what to check once the usual checks have passed."""
    if world.chance(0.03) and not (world.stored and world.stored.config_is_refused):
        world.note("the daemon is killed")
        world.clinic.stop()
        world.clinic.start(world.settings())
    world.clinic.work()
    before = world.results

    def check_arrivals():
        check_others_are_unchanged(before, world.results)
        for receiver in (each for each in world.receivers.values() if each.is_configured and each.when == "measured"):
            receiver.owed |= {each.visit for each in world.results if each.capture in new_captures and each.visit}

    return check_arrivals if new_captures else None


def _files(world):
    in_folders = [each for each in world.model.captures if each.present and each.source != "dicom"]
    return [each for each in in_folders if each.image not in world.model.erased]


def photograph(world):
    """One eye or both, which may be analysed only after both have arrived."""
    source = world.pick(["fundus"] * 3 + ["goggles"])
    patient, day = world.pick(PATIENTS), world.pick([*DAYS, "", ""])
    if source == "goggles" and world.chance(0.5):
        return _finish(world, [_save(world, source, _new_path(world, 2, patient, day), _new_image(world, 2))])
    captures, pace = [], world.pick(["one batch", "analysed later", "analysed at once"])
    world.note(pace)
    with world.clinic.batch() if pace == "one batch" else nullcontext():
        for eye in world.pick([["OD"], ["OS"], EYES, EYES]):
            named = world.pick(PATIENTS) if world.chance(world.error_rate) else patient
            image = _new_image(world, header=_header(world, named) if world.chance(0.3) else ())
            captures.append(_save(world, source, _new_path(world, 1, patient, day, eye), image))
            if pace == "analysed at once":
                world.clinic.work()
    return _finish(world, captures)


def photograph_again(world):
    """Another image for a visit that exists, of any eye and modality."""
    if not (results := [each for each in world.results if each.visit]):
        return False
    result = world.pick(results)
    source = "goggles" if world.chance(0.8 if result.capture.source == "goggles" else 0.15) else "fundus"
    path = _new_path(world, 1, result.patient, result.day if result.dated else "")
    return _finish(world, [_save(world, source, path, _new_image(world))])


def receive(world):
    header = _header(world, world.pick(PATIENTS), ("eye", world.pick(EYES)), ("date", world.pick(DAYS)))
    image = _new_image(world, header=header)
    world.note(image)
    capture = Capture(image, "dicom", world.clinic.receive(image), world.clinic.today, None, world.left_of_frame)
    world.model.captures.append(capture)
    world.analyse_new(capture)
    return _finish(world, [capture])


def overwrite(world):
    if not _files(world):
        return False
    capture = world.pick(_files(world))
    capture.present = False
    return _finish(world, [_save(world, capture.source, capture.path, _new_image(world, len(capture.image.values)))])


def copy(world):
    if not _files(world):
        return False
    capture = world.pick(_files(world))
    path = f"{capture.path[:-4]}{world.fresh():03}.png"
    if world.chance(0.5):
        path = _new_path(world, len(capture.image.values))
    _save(world, capture.source, path, capture.image)
    return _finish(world)


def rename(world):
    if not _files(world):
        return False
    capture = world.pick(_files(world))
    path = _new_path(world, len(capture.image.values))
    world.note(capture, path)
    world.clinic.rename(capture.source, capture.path, path)
    capture.path = path
    world.model.read_name(capture, path)
    return _finish(world)


def delete(world):
    if not _files(world):
        return False
    capture = world.pick(_files(world))
    world.note(capture)
    world.clinic.delete(capture.source, capture.path)
    capture.present = False
    return None


STEPS = {photograph: 5, photograph_again: 6, receive: 2, overwrite: 0.5, copy: 2, rename: 1, delete: 1}
