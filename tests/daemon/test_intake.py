"""The daemon's main loop in this process: archives, long videos, shadow pipelines and refused configs."""

import hashlib
import os
import tracemalloc

import pytest

from ocupipe import UsageError
from ocupipe.clinic.ingest import Arrival
from ocupipe.clinic.reprocessing import reprocess
from ocupipe.engine.outcome import Outcome
from ocupipe.engine.reading import sha256_of_whole
from ocupipe.errors import Outdated, Unreadable
from ocupipe.store import file_store
from ocupipe_daemon import loop, reloading
from ocupipe_daemon.health import read_problems
from ocupipe_daemon.sources import folder
from support.bench import InlinePool
from support.images import cup_file
from support.network import Office, Recorder
from support.record_checks import stored_files

LONG_VIDEO = b"\0\0\0\x18ftypmp42" + bytes(range(1, 251)) * 120_000
OUTPUT = {"use": "folder", "path": "out"}


class Daemon(Office):
    def save(self, path, content):
        (self.root / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / "in" / path).write_bytes(content)

    def run(self, shadow_pool=None, until=None, blocked=()):
        main = loop.Loop(self.clinic.config, self.ingest, self.pool, shadow_pool, dict(blocked))
        return main.run(until or (lambda: False), once=until is None)


@pytest.fixture
def daemon(tmp_path):
    made = Daemon(tmp_path, settle_seconds=0, scan_seconds=0.1)
    (tmp_path / "in").mkdir()
    yield made
    made.stop()


def test_an_undated_archive_makes_no_visit_though_its_years_are_taken_in_far_apart(daemon, monkeypatch):
    monkeypatch.setattr(loop, "_MOST_PENDING", 2)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_INTAKES", 0)
    for serial in range(24):
        year, patient = 2019 + serial // 12, serial % 12
        daemon.save(f"{year}/{patient}_{'OD' if year == 2019 else 'OS'}.png", cup_file(serial, 0.4))
    daemon.save("2020/only_OD.png", cup_file(99, 0.4))
    assert daemon.run()
    assert daemon.rows("SELECT patient FROM current_visits") == [("only",)]
    assert daemon.rows("SELECT count(*) FROM results") == [(25,)]


def test_an_archive_that_is_still_being_copied_to_a_share_without_events_makes_no_visit(daemon, monkeypatch):
    monkeypatch.setattr(folder, "_ARCHIVE_FILES", 3)
    monkeypatch.setattr(folder.Watcher, "on_any_event", lambda *_: None)
    years, scan = [2019, 2020, 2021], folder.Watcher.scan

    def copy_a_year_and_scan(watcher):
        for year in [years.pop()] if years else []:
            for patient in range(3):
                daemon.save(f"{year}/{patient}_OD.png", cup_file(year % 10 * 3 + patient, 0.4))
        scan(watcher)

    monkeypatch.setattr(folder.Watcher, "scan", copy_a_year_and_scan)
    daemon.run(until=lambda: daemon.rows("SELECT count(*) FROM results") == [(9,)])
    assert daemon.rows("SELECT patient FROM current_visits") == []


class StreamingPool(InlinePool):
    """Reads a video only when its outcome is collected, and answers as if it were a still image."""

    room = property(lambda self: 2 - len(self.done))
    rejects = False

    def submit(self, key, job):
        self.done.append((key, job))

    def collect(self, timeout):
        if not self.done:
            return []
        key, job = self.done.pop(0)
        assert (len(job.data), sha256_of_whole(job.data, job.streamed)) == (2_000_000, key.sha256)
        if self.rejects:
            return [(key, Outcome.refusal(Unreadable("It is damaged.")))]
        still = InlinePool(self.catalogue)
        still.submit(key, type(job)(cup_file(1, 0.4), job.pipeline, preview=True))
        return still.collect(0)


def test_a_long_video_is_streamed_into_the_store_to_two_pipelines_and_to_reprocess(daemon):
    daemon.configure({"pipeline": ["quick", "other"]})
    daemon.drop("warm-up.png", cup_file(1, 0.4))
    daemon.pool = StreamingPool(daemon.pool.catalogue)
    daemon.save("1_OD.mp4", LONG_VIDEO[:20_000_000] + bytes(len(LONG_VIDEO) - 20_000_000))
    assert daemon.run()
    daemon.save("1_OD.mp4", LONG_VIDEO)  # the camera had only reserved the file's size
    tracemalloc.start()
    assert daemon.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(LONG_VIDEO) * 0.8
    sha256 = hashlib.sha256(LONG_VIDEO).hexdigest()
    assert daemon.rows("SELECT sha256, status FROM results WHERE patient = '1'") == [(sha256, "measured")] * 2
    assert list((daemon.root / "store/pending").iterdir()) == []
    daemon.configure(pipelines={"quick": {"method": "probe", "offset": 1}, "other": {"method": "probe"}})
    pool = StreamingPool(daemon.pool.catalogue)
    assert reprocess(daemon.clinic, pool.catalogue.get("quick"), pool, patient="1") == {"measured": 1}


@pytest.mark.parametrize("rejects", [True, False])
def test_a_long_video_that_is_not_to_be_kept_leaves_the_store(daemon, rejects):
    daemon.configure({"pipeline": ["quick", "other"]}, keep_originals=rejects)
    daemon.pool = StreamingPool(daemon.pool.catalogue)
    daemon.pool.rejects = rejects
    daemon.save("1_OD.mp4", LONG_VIDEO[:3_000_000])
    assert daemon.run()
    assert (len(daemon.rows("SELECT * FROM results")), daemon.clinic.files.hashes_of_originals()) == (2, set())


class HungPool(InlinePool):
    def collect(self, timeout):
        return []


class OutdatedPool(InlinePool):
    def collect(self, timeout):
        raise Outdated("its model has changed")


@pytest.mark.parametrize("kind", [HungPool, OutdatedPool, None])
def test_a_shadow_pipeline_that_hangs_fails_or_cannot_run_delays_no_clinical_result(daemon, monkeypatch, kind):
    monkeypatch.setattr(loop, "_MOST_PENDING", 2)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_INTAKES", 0)
    daemon.configure({"shadow": ["other"]})
    for serial in range(6):
        daemon.save(f"{serial}_20260301_OD.png", cup_file(serial, 0.4))
    done = "SELECT count(*) FROM current_visits WHERE state = 'open'"
    if kind is HungPool:
        daemon.run(kind(daemon.pool.catalogue), until=lambda: daemon.rows(done) == [(6,)])
    else:
        assert daemon.run(kind and kind(daemon.pool.catalogue), blocked={} if kind else {"other": "it is not trained"})
        assert "only its shadow pipeline other waits" in " ".join(read_problems(daemon.clinic.config))
    assert daemon.rows(done) == [(6,)]
    assert daemon.run(InlinePool(daemon.pool.catalogue))
    assert daemon.rows("SELECT count(*) FROM current_results WHERE shadow") == [(6,)]


def test_a_file_that_an_earlier_version_skipped_is_read_again_once(daemon):
    daemon.save("1_OD.png", cup_file(1, 0.4))
    daemon.save("Thumbs.db", b"clutter")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder.Ingest, "read", lambda *_: (_ for _ in ()).throw(folder.Skipped("It is not an image.")))
        assert daemon.run()
    with daemon.clinic.writing() as transaction:
        transaction.exec_driver_sql("UPDATE outcomes SET limits = json_remove(limits, '$.version')")
    assert daemon.run()
    assert daemon.rows("SELECT path, status FROM results ORDER BY path") == [
        ("1_OD.png", "measured"),
        ("Thumbs.db", "skipped"),
    ]
    assert "" not in daemon.ingest.known_files(daemon.source).values()
    assert len(stored_files(daemon.clinic.files)) == 3


@pytest.mark.parametrize(
    "mistake", ["outputs: [{use: foldr, path: out}]", "outputs: [{use: folder, pth: out}]", "outputs: [{use"]
)
@pytest.mark.parametrize("running", [True, False])
def test_a_visit_that_is_signed_under_a_refused_config_is_sent_once_that_is_fixed(
    daemon, monkeypatch, mistake, running
):
    monkeypatch.setattr(reloading, "_SECONDS_BETWEEN_CHECKS", 0)
    daemon.drop_all({"old_20260301_OD.png": cup_file(1, 0.4), "0819_20260301_OD.png": cup_file(2, 0.4)})
    daemon.sign("old", accepts_missing=True)
    file = daemon.root / "config.yaml"
    reloader = reloading.Reloader(file)
    file.write_text(file.read_text() + mistake)
    if running:
        assert [reloader.has_reloaded(), reloader.has_reloaded()] == [False, False]
    daemon.sign(accepts_missing=True)
    with pytest.raises(UsageError):
        reloading.Reloader(file)
    assert "the config was refused" in " ".join(read_problems(daemon.clinic.config))
    daemon.configure(outputs=[OUTPUT])
    daemon.send(out := Recorder())
    assert [report.patient for report in out.arrived] == ["0819"]
    assert "the config was refused" not in " ".join(read_problems(daemon.clinic.config))


def test_outcomes_that_are_recorded_together_give_the_record_that_one_by_one_gives(tmp_path):
    files = {
        "1_20260301_OD.png": cup_file(1, 0.8),
        "1_20260301_OS.png": cup_file(2, 0.4),
        "1_20250301_OD.png": cup_file(3, 0.4),
        "2_OD.png": cup_file(4, 0.4),
        "old/2_OD.png": cup_file(5, 0.75),
        "3_OD.png": b"\x89PNG, and nothing more",
    }
    tables = []
    for at_once in (1, len(files)):
        (tmp_path / str(at_once)).mkdir()
        office = Office(tmp_path / str(at_once), outputs=[{"use": "notify", "url": "json://127.0.0.1:1"}])
        for priority, (path, content) in enumerate(files.items()):
            office.arrive(path, content, priority=priority)
        while tasks := office.ingest.next_tasks(at_once):
            for task in tasks:
                office.pool.submit(task, office.ingest.job_for(task))
            office.ingest.settle(office.pool.collect(0))
        tables.append(
            [
                office.rows("SELECT patient, eye, status, flags, in_visit FROM current_results ORDER BY capture_id"),
                office.rows("SELECT patient, day, flags, pictures FROM current_visits ORDER BY patient, day"),
                office.rows("SELECT capture_id FROM deliveries WHERE kind = 'flag' ORDER BY 1"),
                len(stored_files(office.clinic.files)),
            ]
        )
        office.stop()
    assert tables[0] == tables[1]
    assert len(tables[0][2]) == 2


def test_the_files_of_a_batch_are_on_the_disk_before_its_rows_are_committed(tmp_path, monkeypatch):
    office, synced, fsync = Office(tmp_path), [], os.fsync

    def note_what_is_committed(descriptor):
        synced.append([len(office.rows(f"SELECT 1 FROM {table}")) for table in ("captures", "analyses")])
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note_what_is_committed)
    monkeypatch.setattr(file_store, "_MOST_OPEN_FILES", 2)
    with office.ingest.batch() as batch:
        for serial in range(3):
            content = cup_file(serial, 0.3 + serial / 10)
            file = Arrival(f"{serial}_OD.png", "there", "", content, hashlib.sha256(content).hexdigest())
            office.ingest.arrive(batch, office.source, file)
    assert synced == [[0, 0]] * 3
    for task in office.ingest.next_tasks(3):
        office.pool.submit(task, office.ingest.job_for(task))
    office.ingest.settle(office.pool.collect(0))
    stored = stored_files(office.clinic.files)
    assert len(stored) > 3
    assert synced[3:] == [[3, 0]] * (len(stored) - 3)
    office.stop()
