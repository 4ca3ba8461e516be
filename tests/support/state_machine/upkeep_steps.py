"""The steps in which the config changes, and in which the clinic is reprocessed, erased, backed up or restored."""

import json

from ocupipe.clinic import Clinic
from ocupipe.clinic.backup import back_up
from ocupipe.clinic.erasing import forget
from ocupipe.clinic.restoring import restore
from ocupipe.errors import UsageError
from ocupipe.model.filters import Filters
from ocupipe.model.people import Actor
from support.plain_model import NAMINGS, SHADOW, other_eye
from support.record_checks import check_store
from support.state_machine.output_checks import check_nothing_wrong_remains
from support.state_machine.simulated_clinic import sha256_of
from support.state_machine.world import PATIENTS

_AUDIT_TRAIL = "SELECT * FROM audit ORDER BY id"
PIPELINE_LISTS = (
    ["disc"],
    ["disc"],
    ["second"],
    ["disc", "second"],
    ["disc", "vessels"],
    ["disc", "blush"],
    ["disc", SHADOW],
    ["disc", "blush", "vessels"],
)


def change_config(world):
    model = world.model
    if world.chance(0.5):
        model.disc_version = world.pick({0, 1, 2} - {model.disc_version})
    if world.chance(0.3):
        model.threshold = world.pick([0.6, 0.7])
    if world.chance(0.25):
        world.pipelines = world.pick(PIPELINE_LISTS)
    if world.chance(0.3):
        world.left_of_frame = other_eye(world.left_of_frame)
    if world.chance(0.2):
        world.second_read, world.recalls = world.pick([0, 0, 1]), world.chance(0.5)
    if world.chance(world.error_rate) and (naming := world.pick(NAMINGS)) != model.namings[-1]:
        model.set_naming(naming)
    world.note(model.disc_version, model.threshold, world.pipelines, model.namings, world.second_read, world.recalls)
    world.restart()


def next_day(world):
    world.clinic.wait(days=1)


def move_the_clinic(world):
    clinic = world.clinic
    clinic.stop()
    clinic.root = clinic.root.rename(world.folder / f"clinic-{world.fresh()}")
    clinic.give_new_inodes()
    world.restart()


def reprocess(world):
    """Of all patients, or of only one."""
    model, patient = world.model, world.pick([None, *PATIENTS])
    pipeline = world.pick(["disc", *(name for name in world.pipelines if name != SHADOW)])
    due = [
        each
        for each in model.captures
        if patient in (None, each.value("patient"))
        and each.versions.get(pipeline) != model.version(pipeline)
        and (pipeline in each.versions or pipeline in world.pipelines_of(each.source))
    ]
    if not due:
        return False
    world.note(pipeline, patient)
    counts = world.clinic.reprocess(pipeline, patient)
    assert counts["measured"] + counts["ungradable"] == counts.total() == len(due), (counts, due)  # rule 6
    for capture in due:
        model.analyse(capture, pipeline)
    return None


def read(world):
    """Rule 6: a reader changes nothing, even if its config has other thresholds."""
    if world.stored.config_is_refused:
        return False
    other = world.clinic.root / "other.yaml"
    other.write_text(json.dumps(world.settings() | {"flags": {"vcdr": 0}}))
    with world.unchanged(), Clinic.open(other) as clinic:
        ratios = [each for each, _ in clinic.find(Filters()) if "vcdr" in each.values and not each.shadow]
        assert all(each.flagged for each in ratios)
    return None


def erase(world):
    patient = world.pick(sorted(set(PATIENTS)))
    world.note(patient)
    doomed = world.model.erased_with(patient)
    try:
        count = forget(world.clinic.clinic, patient, actor=Actor("Admin"))
    except UsageError:
        world.note("is refused")
        assert any(item.patient == patient for item in world.stored.outbox), "nothing is outstanding"
        return None
    assert count == len(doomed), doomed  # rule 6
    for receiver in world.receivers.values():
        check_nothing_wrong_remains(receiver, patient, world)
        receiver.charts = {visit: chart for visit, chart in receiver.charts.items() if visit[0] != patient}
        receiver.owed = {visit for visit in receiver.owed if visit[0] != patient}
    world.model.erase(patient)
    world.gradings.erase(patient)
    world.visit_ids = {visit: number for visit, number in world.visit_ids.items() if visit[0] != patient}
    check_store(world.clinic)
    return None


def make_backup(world):
    if world.stored.config_is_refused:
        return False
    world.backups.append(world.folder / f"backup-{world.fresh()}")
    assert back_up(world.clinic.clinic.config, world.backups[-1]) == []
    return None


def restore_backup(world):
    """Over a clinic that can be read, everything is kept. So the plain models do not change."""
    if not world.backups:
        return False
    backup, audit_trail = world.pick(world.backups), world.clinic.rows(_AUDIT_TRAIL)
    world.note(backup.name)
    world.clinic.stop()
    restored = restore(backup, world.clinic.config_file)
    assert (restored.lost, restored.faults) == ([], []), restored
    world.restart()
    assert world.clinic.rows(_AUDIT_TRAIL)[:-1] == audit_trail
    check_store(world.clinic)
    return None


def restore_lost_database(world):
    """The last step of a clinic, because the plain models do not go back in time."""
    clinic = world.clinic
    clinic.stop()
    (clinic.root / "ocupipe.db").write_bytes(b"This is no database.")
    restored = restore(world.pick(world.backups), clinic.config_file)
    assert restored.lost, "it did not say that work was lost"  # rule 6
    world.restart()
    received = {sha256_of(each.image) for each in world.model.captures if each.source == "dicom"}
    missing = received - {sha256 for (sha256,) in clinic.rows("SELECT sha256 FROM results")}
    assert all(sha256 in " ".join(restored.lost) for sha256 in missing), (
        "an image is lost",
        restored.lost,
        restored.notes,
    )
    world.check_rebuild()
    for receiver in (each for each in world.receivers.values() if each.is_configured):
        receiver.behaviour = "up"
        clinic.deliver(receiver)
        assert not receiver.errors, receiver.errors


STEPS = {
    change_config: 3,
    next_day: 0.7,
    move_the_clinic: 0.2,
    reprocess: 8,
    read: 0.2,
    erase: 1,
    make_backup: 0.7,
    restore_backup: 1,
}
