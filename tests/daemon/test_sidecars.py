import os
import time
from contextlib import closing
from itertools import chain

import pytest

from ocupipe import measure
from ocupipe.clinic.ingest import Ingest
from ocupipe.config import load_config
from ocupipe_daemon.sources.folder import FolderSource
from support.clinic import eventually
from support.images import probe_file

SIDECAR = {"suffix": ".xml", "patient": "Patient/ID", "eye": "Image/Side"}


def xml(patient, side="R"):
    return f"<E><Patient><ID>{patient}</ID></Patient><Image><Side>{side}</Side></Image><By>nurse</By></E>".encode()


class Camera:
    """Saves files at given times, and has each recorded by a folder that is read afresh, as after a restart."""

    def __init__(self, clinic):
        self.clinic, self.start = clinic, time.time() - 100_000
        self.configure(SIDECAR)

    def configure(self, sidecar):
        self.clinic.configure({"name_pattern": None, "sidecar": sidecar}, settle_seconds=0)

    def save(self, seconds, content, name=None):
        name = name or ("IMG.jpg" if isinstance(content, int) else "IMG.xml")
        file = self.clinic.drop(name, probe_file(content) if isinstance(content, int) else content)
        os.utime(file, (self.start + seconds,) * 2)
        return self.record()

    def record(self):
        config = load_config(self.clinic.root / "config.yaml")
        with closing(Ingest(config, {})) as ingest:
            source = FolderSource(next(iter(ingest.folders)), config, ingest)
            source.start(once=True)
            eventually(lambda: source.crash or source._drained)
            source.stop()
            assert source.crash is None
            with ingest.batch() as transaction:
                for change in chain(*source.ready):
                    (ingest.depart if isinstance(change, str) else ingest.arrive)(transaction, source.id, change)
        return images(self.clinic)


def images(clinic):
    rows = clinic.query("SELECT patient, conflict FROM captures WHERE path LIKE '%.jpg' ORDER BY id")
    return [(row["patient"], row["conflict"]) for row in rows]


@pytest.fixture
def camera(clinic):
    return Camera(clinic)


A, B = ("A", None), ("B", None)


def test_a_running_daemon_takes_a_sidecar_before_or_after_its_image(camera, clinic):
    clinic.drop("early.xml", xml("A"))
    clinic.drop("late.jpg", probe_file(1))
    clinic.start()
    eventually(lambda: images(clinic) == [(None, "the sidecar (.xml) is missing")])
    eventually(lambda: clinic.analysed() == [1])
    clinic.drop("early.jpg", probe_file(2))
    clinic.drop("late.xml", xml("B", "L"))
    expected = [("measured", "A", "OD", None), ("skipped", None, None, None)]
    expected += [("measured", "B", "OS", None), ("skipped", None, None, None)]
    eventually(lambda: clinic.seen("status", "patient", "eye", "conflict") == expected)
    assert clinic.analysed() == [1, 2]


def test_the_next_patients_image_comes_first(camera):
    camera.save(0, 1)
    assert camera.save(3, xml("A")) == [A]
    first, (patient, conflict) = camera.save(4, 2)
    assert (first, patient) == (A, None)
    assert "saved under this name before" in conflict
    assert camera.save(7, xml("B")) == [A, B]


def test_the_next_patients_sidecar_comes_first(camera):
    camera.save(0, xml("A"))
    camera.save(1, 1)
    assert camera.save(20, xml("B")) == [("A", "the sidecar has been rewritten since, and now says otherwise")]
    assert camera.save(300, 2) == [A, B]
    assert camera.save(310, xml("B")) == [A, B]
    assert camera.save(311, 3) == [A, B, B]


def test_a_corrected_sidecar_is_a_conflict_and_is_not_the_next_patients(camera):
    camera.save(0, 1)
    camera.save(1, xml("A"))
    camera.save(100, xml("A2"))
    assert [patient for patient, _ in camera.save(5000, 2)] == ["A", None]
    (_, conflict), second = camera.save(5001, xml("B"))
    assert "rewritten" in conflict
    assert second == B


def test_an_image_without_a_sidecar_does_not_shift_every_later_patient(camera):
    camera.save(0, 1)
    camera.save(400, xml("A"))
    assert (
        camera.save(401, 2) == [(None, "the sidecar may be that of another image which was saved under this name")] * 2
    )
    assert [patient for patient, _ in camera.save(402, 2)] == [None, None]
    camera.save(800, xml("B"))
    assert [patient for patient, _ in camera.save(801, 3)] == [None, None, "B"]


def test_a_sidecar_that_is_written_in_steps_counts_once_whole_and_outlives_its_file(camera, clinic):
    camera.save(0, 1)
    assert "broken" in camera.save(1, xml("A")[:30])[0][1]
    assert "has no patient" in camera.save(2, xml(""))[0][1]
    assert camera.save(3, xml("A")) == [A]
    (clinic.inbox / "IMG.xml").unlink()
    (clinic.inbox / "IMG.jpg").rename(clinic.inbox / "other.jpg")
    assert camera.record() == [A]


def test_a_change_of_the_setting_reads_the_sidecars_again(camera):
    camera.configure(SIDECAR | {"patient": "By"})
    camera.save(0, xml("A"))
    camera.save(1, 1)
    assert camera.save(2, 2, "lone.jpg") == [("nurse", None), (None, "the sidecar (.xml) is missing")]
    camera.configure(SIDECAR)
    assert camera.record()[0] == A
    camera.configure(None)
    assert camera.record() == [A, (None, None)]


def test_a_sidecar_that_a_renamed_image_left_behind_is_not_the_next_patients(camera, clinic):
    camera.save(0, 1)
    camera.save(1, xml("A"))
    (clinic.inbox / "IMG.jpg").rename(clinic.inbox / "kept.jpg")
    camera.record()
    assert [patient for patient, _ in camera.save(30, 2)] == ["A", None]
    assert camera.save(31, xml("B")) == [A, B]


def test_measuring_a_file_by_itself_reads_its_sidecar_too(camera, clinic):
    clinic.drop("a.xml", xml("A", "L"))
    result = measure(clinic.drop("a.jpg", probe_file(1)), "quick", clinic.root / "config.yaml")
    assert (result.status, result.patient, result.eye, result.conflict) == ("measured", "A", "OS", None)
