"""The receiver in this process, with a real database."""

import errno
import hashlib
import io
import socket
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE

from ocupipe import Setup, UsageError
from ocupipe.clinic.backup import back_up
from ocupipe.clinic.erasing import forget
from ocupipe.clinic.restoring import restore
from ocupipe.config import Tls
from ocupipe.store import file_store
from ocupipe_daemon.sources.receiver import DicomReceiver
from support.bench import Bench
from support.clinic import eventually
from support.images import dicom
from support.network import dataset_of, free_port, installed, make_certificate, needs, photograph
from support.record_checks import stored_files

PHOTOGRAPH, VERIFICATION = uid.OphthalmicPhotography8BitImageStorage, "1.2.840.10008.1.1"
CALLERS = {"CAMERA1": "Room 1", "CAMERA2": {"pipeline": "other", "mm_per_pixel": 0.05}}


class Reception(Bench):
    receiver = None

    def listen(self, receiver=(), **settings):
        self.port = free_port()
        entry = {"port": self.port, "callers": CALLERS, "pipeline": "quick", **dict(receiver)}
        self.configure({"pipeline": ["quick", "other"]}, receivers=[entry], **settings)
        config = self.clinic.config
        self.receiver = DicomReceiver(config.receivers[0], config.limits, self.ingest, threading.Event())
        self.receiver.start()

    def stop(self):
        if self.receiver:
            self.receiver.stop()
        self.receiver = None
        super().stop()

    @contextmanager
    def call(self, title="CAMERA1", called="OCUPIPE", syntax=uid.ExplicitVRLittleEndian, tls=None, also=()):
        entity = AE(title)
        for sop_class in (PHOTOGRAPH, VERIFICATION, *also):
            entity.add_requested_context(sop_class, syntax)
        tls_args = tls and (Tls(**tls).context(), "127.0.0.1")
        association = entity.associate("127.0.0.1", self.port, ae_title=called, tls_args=tls_args)
        yield association
        association.release()

    def push(self, *files, **how):
        with self.call(**how) as association:
            return [association.send_c_store(dataset_of(each)).Status for each in files]

    def work(self):
        super().work()
        return self.rows("SELECT camera, pipeline, status, patient, eye FROM results ORDER BY capture_id")

    def problem(self):
        return self.receiver.states()[self.ingest.callers["CAMERA1"]]["problem"]

    def kept(self):
        """Whether each capture's bytes are in the store."""
        files = [(each, self.ingest.files.original(each)) for (each,) in self.rows("SELECT sha256 FROM captures")]
        return [bool(file) and hashlib.sha256(file.read_bytes()).hexdigest() == each for each, file in files]


@pytest.fixture
def desk(tmp_path):
    made = Reception(tmp_path)
    made.listen()
    yield made
    made.stop()


@needs("storescu", "echoscu")
def test_dcmtk_is_answered_and_each_caller_is_a_camera(desk, tmp_path):
    def run(program, title, *more):
        command = [installed(program), "-aet", title, "-aec", "OCUPIPE", "127.0.0.1", str(desk.port), *more]
        return subprocess.run(command, capture_output=True).returncode

    for name, content in {"r.dcm": photograph(1), "l.dcm": photograph(2, eye="L")}.items():
        (tmp_path / name).write_bytes(content)
    assert run("echoscu", "CAMERA1") == 0
    assert run("storescu", "STRANGER", "-R", tmp_path / "r.dcm") != 0
    assert run("storescu", "CAMERA1", "-R", tmp_path / "r.dcm", tmp_path / "r.dcm") == 0
    assert run("storescu", "CAMERA1", "-R", "-xi", tmp_path / "r.dcm") == 0
    assert run("storescu", "CAMERA2", "-R", "-xd", tmp_path / "l.dcm") == 0
    assert desk.work() == [
        ("Room 1", "quick", "measured", "0819", "OD"),
        ("CAMERA2", "other", "measured", "0819", "OS"),
    ]
    assert desk.rows("SELECT mm_per_pixel FROM results ORDER BY capture_id") == [(None,), (0.05,)]


def test_strangers_are_refused_and_it_binds_to_loopback(desk, caplog):
    with desk.call("STRANGER") as stranger, desk.call(called="PACS") as astray, desk.call() as known:
        assert (stranger.is_rejected, astray.is_rejected, known.send_c_echo().Status) == (True, True, 0)
    eventually(lambda: "refused the caller 'STRANGER'" in caplog.text)
    assert desk.receiver._server.socket.getsockname()[0] == "127.0.0.1"


def test_success_means_stored_and_queued(desk):
    assert desk.push(photograph(1)) == [0]
    assert (desk.kept(), desk.rows("SELECT status FROM outcomes")) == ([True], [("pending",)])
    desk.start()
    assert desk.work() == [("Room 1", "quick", "measured", "0819", "OD")]


def test_a_callers_setup_is_part_of_the_fingerprint_when_measured_and_when_reprocessed(desk):
    desk.listen({"callers": {"CAMERA1": {"mirrored": True}}})
    desk.push(photograph(1))
    desk.work()
    mirrored = desk.pool.catalogue.get("quick").under(Setup(mirrored=True)).fingerprint
    assert (desk.reprocess(), desk.rows("SELECT fingerprint FROM results")) == ({}, [(mirrored,)])
    desk.listen()
    assert desk.reprocess() == {"measured": 1}
    assert desk.rows("SELECT fingerprint FROM results") != [(mirrored,)]


def test_one_instance_is_one_capture_but_a_reused_uid_loses_nothing(desk):
    assert desk.push(photograph(1), photograph(1), photograph(1, InstitutionName="By way of a router")) == [0] * 3
    assert desk.push(photograph(1), title="CAMERA2") == [0]
    assert len(desk.work()) == 1
    again = {"SOPInstanceUID": dataset_of(photograph(1)).SOPInstanceUID}
    assert desk.push(photograph(2, **again), photograph(2, **again), photograph(1, patient="77")) == [0] * 3
    assert [row[3] for row in desk.work()] == ["0819", "0819", "77"]
    assert desk.kept() == [True] * 3


def run_length_encoded(content):
    dataset, stream = dataset_of(content), io.BytesIO()
    dataset.compress(uid.RLELossless, generate_instance_uid=False)
    dataset.save_as(stream)
    return stream.getvalue()


@pytest.mark.parametrize("at_once", [True, False])
def test_a_uid_in_another_transfer_syntax_is_a_new_capture_only_if_its_pixels_differ(desk, at_once):
    same_uid = {"SOPInstanceUID": dataset_of(photograph(1)).SOPInstanceUID}
    desk.push(photograph(1))
    if not at_once:
        desk.work()
    again, other = photograph(1, AccessionNumber="FIXED"), photograph(2, 0.6, **same_uid)
    assert desk.push(run_length_encoded(again), run_length_encoded(other), syntax=uid.RLELossless) == [0, 0]
    desk.work()
    assert desk.rows("SELECT capture_id, vcdr FROM results ORDER BY 1") == [(1, 0.4), (3, 0.6)]
    assert desk.rows("SELECT accession_number FROM captures WHERE id = 1") == [("FIXED",)]
    assert (desk.kept(), len(desk.ingest.files.hashes_of_originals())) == ([True, True], 2)


def test_a_resend_with_a_corrected_header_is_a_new_claim_that_lasts(desk, tmp_path_factory):
    shown, backup = (
        "SELECT c.accession_number, r.conflict FROM captures c, results r",
        tmp_path_factory.mktemp("backup"),
    )
    desk.push(photograph(1))
    desk.work()
    back_up(desk.clinic.config, backup)
    desk.push(photograph(1, AccessionNumber="FIXED"))
    assert desk.rows(shown) == [("FIXED", None)]
    desk.push(photograph(1, AccessionNumber="FIXED", PatientName="Other^Name"), photograph(1))
    desk.stop()
    restore(backup, desk.root / "config.yaml")
    desk.start()
    assert desk.rows(shown) == [("FIXED", "this ID is used with different names")]


@pytest.mark.parametrize("sop_class", [uid.OphthalmicTomographyImageStorage, uid.RawDataStorage, "2.25.77"])
def test_an_object_of_another_class_is_accepted_kept_and_skipped(desk, sop_class):
    assert desk.push(
        dicom(np.zeros((9, 9), np.uint8), SOPClassUID=sop_class, Modality="OPT"), photograph(2), also=[sop_class]
    ) == [0, 0]
    assert ([row[2] for row in desk.work()], desk.kept(), desk.problem()) == (["skipped", "measured"], [True] * 2, None)


def test_a_refused_service_is_logged_and_stays_on_health_while_images_arrive(desk, caplog):
    with desk.call(also=["1.2.840.10008.5.1.4.31"]):
        pass
    desk.push(photograph(1))
    assert desk.problem() == "it was refused 'Modality Worklist Information Model - FIND'"
    assert "caller CAMERA1 was refused 'Modality Worklist" in caplog.text
    with desk.call(called="PACS"):
        eventually(lambda: "called ae title not recognised" in desk.problem())


@pytest.mark.parametrize("lossless", [uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.JPEGLSLossless])
def test_a_lossless_transfer_syntax_is_preferred(desk, lossless):
    with desk.call(syntax=[uid.JPEGBaseline8Bit, uid.JPEGLSNearLossless, uid.JPEG2000, lossless]) as association:
        assert association.accepted_contexts[0].transfer_syntax == [lossless]


def test_a_callers_shadow_pipeline_is_stored_as_a_shadow(desk):
    desk.listen({"callers": {"CAMERA1": {"shadow": "other"}}})
    desk.push(photograph(1, 0.8))
    desk.work()
    shown = "SELECT pipeline, shadow, flags NOT NULL FROM current_results ORDER BY shadow"
    assert desk.rows(shown) == [("quick", 0, 1), ("other", 1, 0)]


def test_a_received_object_that_an_earlier_version_skipped_is_read_again(desk):
    desk.push(photograph(1))
    with desk.clinic.writing() as transaction:
        transaction.exec_driver_sql("UPDATE outcomes SET status = 'skipped', limits = '{}'")
    desk.start()
    assert [row[2] for row in desk.work()] == ["measured"]


def test_a_full_disk_makes_the_camera_try_again(desk, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(file_store, "open_private", full)
        assert desk.push(photograph(1)) == [0xA700]
    assert desk.kept() == []
    assert "No space left" in desk.problem()
    assert (desk.push(photograph(1)), desk.kept()) == ([0], [True])
    assert desk.problem() is None


def test_what_was_acknowledged_is_kept_whatever_it_proves_to_be(desk):
    desk.listen(keep_originals=False)
    assert desk.push(photograph(1), photograph(2, PixelData=b"cut short!")) == [0, 0]
    assert [row[2] for row in desk.work()] == ["measured", "rejected"]
    desk.listen()
    assert desk.kept() == [True, True]
    forget(desk.clinic, "0819")
    assert (desk.push(photograph(1)), desk.work(), stored_files(desk.ingest.files)) == ([0], [], set())


def test_an_image_past_the_limit_is_refused_and_the_next_is_taken(desk):
    desk.listen(limits={"megabytes": 0.05})
    large, just_over = (photograph(1, PixelData=bytes(size)) for size in (400_000, 50_002))
    assert desk.push(large, just_over, photograph(2)) == [0xC000, 0xC000, 0]
    assert desk.kept() == [True]


def test_one_association_too_many_is_asked_to_try_again(desk):
    desk.listen({"associations": 1})
    with desk.call() as first, desk.call() as second:
        assert (first.is_established, second.is_rejected, second.acceptor.primitive.result) == (True, True, 2)


@pytest.mark.parametrize("said", [b"", b"\x01\0\0\0\x01\0half a request"])
def test_a_silent_caller_is_cut_off(desk, said):
    desk.listen({"idle_seconds": 0.3})
    with socket.create_connection(("127.0.0.1", desk.port), 60) as connection:
        connection.sendall(said)
        assert connection.recv(100) == b""


def test_an_idle_association_is_ended(desk):
    desk.listen({"idle_seconds": 1})
    with desk.call() as association:
        eventually(lambda: not association.is_established)
        assert not association.is_released


@needs("openssl")
def test_tls_asks_for_the_callers_certificate_and_a_stalled_handshake_holds_up_nobody(desk, tmp_path):
    ours, camera, stranger = (make_certificate(tmp_path, name) for name in ("ours", "camera", "stranger"))
    desk.listen({"tls": ours | {"ca": camera["certificate"]}})
    trust = {"ca": ours["certificate"]}
    with socket.create_connection(("127.0.0.1", desk.port)):
        assert desk.push(photograph(1), tls=camera | trust) == [0]
    for tls in (None, trust, stranger | trust):
        with desk.call(tls=tls) as association:
            assert not association.is_established


def test_a_port_that_is_taken_is_named_and_tried_again(desk):
    config = desk.clinic.config
    second = DicomReceiver(config.receivers[0], config.limits, desk.ingest, threading.Event())
    with pytest.raises(UsageError, match=f"cannot listen on 127.0.0.1:{desk.port}"):
        second.start()
    desk.receiver.stop()
    desk.receiver = second
    eventually(lambda: second.keep_listening() or not any(each["problem"] for each in second.states().values()))
    assert desk.push(photograph(1)) == [0]
