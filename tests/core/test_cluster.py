"""--scheduler, against a real Dask cluster on loopback."""

import pickle
import socket
import subprocess
import sys

import pytest

from ocupipe import measure_many
from ocupipe.engine.outcome import Job
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.clinic import eventually, json_lines
from support.cluster import Cluster
from support.images import dicom, encoded, probe_file, probe_pixels, retina
from support.plugins.probe import CRASH, HANG, RAISE, REFUSE, SLOW

RUN = ("run", "in", "--pipeline", "quick", "--json")
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    made = Cluster(tmp_path_factory.mktemp("cluster"))
    made.add_workers(2)
    yield made
    made.close()


def start(clinic, *arguments):
    command = [sys.executable, "-m", "ocupipe", *arguments]
    return subprocess.Popen(command, cwd=clinic.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    stdout, stderr = process.communicate(timeout=120)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def test_real_pipelines_give_the_same_records_and_images(clinic, cluster):
    clinic.configure(
        folder={"pipeline": "mine"},
        pipelines={
            "cup": {"extends": "fundus-superpixel", "ellipse": "ransac"},
            "mine": {"extends": "auto", "fundus": "cup"},
        },
    )
    for name, image in (("1_OS.png", retina()), ("2_OD.png", synthetic_eye())):
        clinic.drop(name, encoded(image, "PNG"))
    results = []
    for where in ([], ["--scheduler", cluster.address]):
        records = json_lines(clinic.command("run", "in", "--pipeline", "mine", "--json", "--out", "out", *where))
        results.append((records, {file.name: file.read_bytes() for file in (clinic.root / "out").iterdir()}))
    assert [record["status"] for record in results[1][0]] == ["measured"] * 2
    assert results[0] == results[1]


def test_measure_many_sends_an_onnx_model_and_scales_each_image(clinic, cluster):
    from support.onnx_models import constant_model  # skips the test if onnx is not installed

    card = {"input": {"region": "frame", "size": [32, 32]}, "output": {"category": "grade", "labels": ["low", "high"]}}
    constant_model(clinic.root / "model", card, [0, 3])
    clinic.configure(pipelines={"quick": {"method": "probe"}, "mine": {"method": "onnx", "model": "model"}})
    clinic.drop("1_OS.png", encoded(retina() & 0xF8, "PNG"))  # the first pixel gives the probe no order
    options = {"scheduler": cluster.address, "mm_per_pixel": {"1_OS.png": 0.01}, "config": clinic.root / "config.yaml"}
    table = measure_many(clinic.inbox, ["quick", "mine"], **options)
    assert table[["eye", "grade", "disc_height_mm"]].to_numpy().tolist() == [["OS", "high", 0.5]]


def test_failures_end_as_they_do_locally_and_no_patient_reaches_a_log(clinic, cluster):
    clinic.configure(limits={"seconds": 2})
    for serial, order in enumerate((0, RAISE, CRASH, HANG, REFUSE)):
        clinic.drop(f"7654321_OD_{serial}.dcm", dicom(probe_pixels(serial, order), PatientID="7654321"))
    clinic.drop("7654321_OS.jpg", b"")
    workers = cluster.client.nthreads()
    local, remote = clinic.command(*RUN), clinic.command(*RUN, "--scheduler", cluster.address)
    assert (remote.returncode, remote.stdout) == (1, local.stdout)
    assert json_lines(remote)[0]["patient"] == "7654321"
    assert cluster.client.nthreads() == workers
    told = cluster.client.run_on_scheduler(lambda dask_scheduler: repr(list(dask_scheduler.transition_log)))
    assert "ocupipe-" in told
    assert "7654321" not in told + cluster.log.read_text()


def test_a_worker_keeps_no_model_or_plugin_once_the_command_has_gone(clinic, cluster):
    def bundles():
        return set(cluster.root.glob("ocupipe-bundle-*")) - earlier

    earlier = set(cluster.root.glob("ocupipe-bundle-*"))
    clinic.drop("a.png", probe_file(1, SLOW))
    running = start(clinic, *RUN, "--scheduler", cluster.address)
    eventually(bundles)
    assert finish(running).returncode == 0
    eventually(lambda: not bundles())


def test_a_killed_worker_costs_no_file_its_result(clinic, cluster):
    (doomed,) = cluster.add_workers(1)
    for serial in range(12):
        clinic.drop(f"{serial:02}.png", probe_file(serial, SLOW))
    running = start(clinic, *RUN, "--scheduler", cluster.address)
    eventually(lambda: len(clinic.analysed()) >= 3)
    cluster.kill(doomed)
    assert [record["measurements"]["serial"] for record in json_lines(finish(running))] == list(range(12))


def test_watch_once_and_reprocess_go_on_after_an_interruption(clinic, cluster):
    for serial in range(6):
        clinic.drop(f"{serial}.png", probe_file(serial, SLOW))
    for offset, command in ((0, ["watch", "--once"]), (100, ["reprocess"])):
        clinic.configure(probe={"offset": offset})
        wanted, shown = [(serial + offset,) for serial in range(6)], len(clinic.analysed())
        running = start(clinic, *command, "--scheduler", cluster.address)
        eventually(lambda: len(clinic.analysed()) > shown and set(clinic.seen("serial")) & set(wanted))  # noqa: B023
        running.kill()
        finish(running)
        done = [serial - offset for (serial,) in set(clinic.seen("serial")) & set(wanted)]
        assert clinic.command(*command, "--scheduler", cluster.address).returncode == 0
        assert clinic.seen("serial") == wanted
        assert all(clinic.analysed()[shown:].count(serial) == 1 for serial in done)
    assert len(clinic.query("SELECT * FROM analyses")) == 12


def test_a_worker_whose_fingerprint_differs_is_refused_before_any_result(clinic, cluster):
    plugin = clinic.root / "plugins/probe.py"
    plugin.write_text(plugin.read_text().replace('"probe"\n', '"probe"\n    version = os.environ.get("PROBE", "1")\n'))
    clinic.drop("a.png", probe_file(1))
    (odd,) = cluster.add_workers(1, PROBE="2")
    refused = clinic.command(*RUN, "--scheduler", cluster.address)
    cluster.kill(odd)
    eventually(lambda: len(cluster.client.nthreads()) == 2)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "fingerprint of quick differs from this command's: it has '2' as version, not '1'" in refused.stderr


def test_a_scheduler_that_cannot_be_reached_is_refused(clinic):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        refused = clinic.command("watch", "--once", "--scheduler", f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert (refused.returncode, "cannot be reached" in refused.stderr, "Traceback" in refused.stderr) == (
        2,
        True,
        False,
    )


def test_a_tls_address_without_certificates_is_refused(clinic, cluster):
    refused = clinic.command(*RUN, "--scheduler", cluster.address.replace("tcp:", "tls:"))
    assert (refused.returncode, "TLS configuration" in refused.stderr, refused.stderr.count("\n")) == (2, True, 1)


def test_a_scheduler_that_dies_ends_the_run_with_a_message(clinic, tmp_path_factory):
    own = Cluster(tmp_path_factory.mktemp("doomed"))
    try:
        own.add_workers(1)
        for serial in range(9):
            clinic.drop(f"{serial}.png", probe_file(serial, SLOW))
        running = start(clinic, *RUN, "--scheduler", own.address)
        eventually(clinic.analysed)
        own.client.close()
        own.kill(own.scheduler)
        ended = finish(running)
    finally:
        own.close()
    assert (ended.returncode, "stopped answering" in ended.stderr, "Traceback" in ended.stderr) == (2, True, False), (
        ended.stderr
    )
    assert all(record["status"] == "measured" for record in json_lines(ended))


def test_a_jobs_file_is_given_to_dask_without_a_copy():
    job, buffers = Job(b"the file's content", "fundus", draw=True), []
    pickled = pickle.dumps(job, 5, buffer_callback=buffers.append)
    assert job.data not in pickled
    received = pickle.loads(pickled, buffers=[bytearray(each) for each in buffers])
    assert (received, type(received.data)) == (job, bytes)
