"""What goes wrong around the daemon, against the real process."""

import os
import random
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing

import psutil
import pytest
from sqlalchemy.exc import OperationalError

from ocupipe.store.database import Database, fetch_for
from support.clinic import eventually, json_lines, ocupipe
from support.images import dicom, probe_file, probe_pixels
from support.plugins.probe import CRASH, HANG, RAISE, SLOW

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or permissions")


def all_gone(processes):
    return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)


def test_a_plugin_that_raises_hangs_or_segfaults_fails_only_its_file_after_bounded_tries(clinic):
    clinic.configure(limits={"seconds": 2.5, "tries": 2}, workers=2)
    for serial, order in enumerate((RAISE, HANG, CRASH, 0)):
        clinic.drop(f"{serial}.png", probe_file(serial, order))
    assert [row["status"] for row in clinic.once()] == ["failed", "failed", "failed", "measured"]
    clinic.once()
    assert sorted(clinic.analysed()) == [0, 0, 1, 1, 2, 2, 3]


def test_a_failed_file_is_tried_again_when_its_pipeline_changes(clinic):
    clinic.configure(limits={"tries": 1})
    clinic.drop("a.png", probe_file(1, RAISE))
    clinic.once()
    clinic.configure(limits={"tries": 1}, probe={"offset": 1})
    clinic.once()
    assert clinic.analysed() == [1, 1]


@posix
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_stopping_the_daemon_in_mid_analysis_uses_up_no_try(clinic, name):
    clinic.configure(limits={"tries": 1})
    clinic.drop("a.png", probe_file(1, SLOW))
    for attempt in (1, 2):
        daemon = clinic.start(start_new_session=True)
        eventually(lambda: len(clinic.analysed()) >= attempt or clinic.rows())  # noqa: B023
        os.killpg(daemon.pid, getattr(signal, name))  # as Ctrl-C and systemd do: workers get it too
        assert daemon.wait(30) == (-signal.SIGKILL if name == "SIGKILL" else 0)
    assert [row["status"] for row in clinic.once()] == ["measured"]
    assert "Traceback" not in clinic.logged()


def test_no_worker_outlives_a_killed_daemon_even_one_that_hangs(clinic):
    clinic.drop("a.png", probe_file(1, HANG))
    daemon = clinic.start()
    eventually(clinic.analysed)
    children = psutil.Process(daemon.pid).children(recursive=True)
    assert children
    daemon.kill()
    eventually(lambda: all_gone(children), 20)


def test_a_worker_killed_while_idle_costs_no_file_a_try(clinic):
    clinic.configure(limits={"tries": 1})
    daemon = clinic.start()
    clinic.drop("a.png", probe_file(1))
    clinic.expect(("a.png", "measured", 1))
    (worker,) = (each for each in psutil.Process(daemon.pid).children() if "spawn_main" in " ".join(each.cmdline()))
    worker.kill()
    clinic.drop("b.png", probe_file(2))
    clinic.expect(("a.png", "measured", 1), ("b.png", "measured", 2))


def test_a_second_daemon_on_one_database_is_refused(clinic):
    clinic.start()
    second = clinic.command("watch", "--once")
    assert second.returncode == 2
    assert "another daemon is already running" in second.stderr


def test_a_locked_database_delays_results_and_loses_none(clinic):
    daemon = clinic.start()
    with closing(sqlite3.connect(clinic.root / "ocupipe.db", isolation_level=None, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        clinic.drop("a.png", probe_file(1))
        eventually(lambda: "database is locked" in clinic.logged())
    clinic.expect(("a.png", "measured", 1))
    assert daemon.poll() is None


def test_a_database_that_fails_within_a_query_raises_what_the_daemon_waits_out(tmp_path):
    with Database(tmp_path / "small.db", create=True) as database, database.reading() as connection:
        connection.exec_driver_sql("CREATE TABLE files AS SELECT 1 AS id")
        connection.exec_driver_sql("PRAGMA max_page_count = 2")
        with pytest.raises(OperationalError, match="disk is full"):
            fetch_for(connection, "UPDATE files SET id = zeroblob(99999) WHERE id IN KEYS RETURNING 1", [1])


FULL_WHILE_FLAGGED = """
import errno, os
from ocupipe.store import file_store
write = file_store._write_durably
def until_full(chunks):
    for chunk in chunks:
        if os.path.exists("full") and chunk.startswith({start!r}):
            yield chunk[:10]
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        yield chunk
file_store._write_durably = lambda files: write({{file: until_full(chunks) for file, chunks in files.items()}})
"""


@pytest.mark.parametrize("start", [b"\x89PNG", b"\xff\xd8"], ids=["for the original", "for the overlay"])
def test_a_full_disk_is_no_verdict_on_the_image(clinic, start):
    clinic.configure(limits={"tries": 1})
    (clinic.root / "full").touch()
    clinic.start(FULL_WHILE_FLAGGED.format(start=start))
    clinic.drop("a.png", probe_file(1))
    eventually(lambda: "No space left" in clinic.logged())
    assert clinic.rows() == []
    (clinic.root / "full").unlink()
    clinic.expect(("a.png", "measured", 1))
    assert all(file.stat().st_size > 10 for file in (clinic.root / "store").glob("*/[0-9a-f]*"))


@pytest.mark.skipif(sys.platform != "linux", reason="changes another process's limits")
def test_a_database_that_cannot_grow_loses_nothing(clinic):
    daemon = psutil.Process(clinic.start().pid)
    clinic.drop("a.png", probe_file(1))
    clinic.expect(("a.png", "measured", 1))
    usual = daemon.rlimit(psutil.RLIMIT_FSIZE)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (20_000, usual[1]))
    clinic.drop("b.png", probe_file(2))
    eventually(lambda: "cannot record" in clinic.logged())
    daemon.rlimit(psutil.RLIMIT_FSIZE, usual)
    clinic.expect(("a.png", "measured", 1), ("b.png", "measured", 2))


@pytest.mark.parametrize("seed", [1, 2])
def test_random_file_operations_and_kills_leave_each_file_exactly_one_outcome(clinic, seed):
    chance, daemon = random.Random(seed), clinic.start()
    files, stayed = {}, set()  # path -> serial, or None while it is half written
    for step in range(50):
        action = chance.choice(["write"] * 4 + ["half", "overwrite", "copy", "rename", "delete", "pause", "kill"])
        old, new = chance.choice(sorted(files) or [None]), f"{chance.choice('ab')}/{step}.png"
        if action == "kill":
            stayed |= {row["serial"] for row in clinic.rows()}
            daemon.kill()
            daemon.wait()
            daemon = clinic.start()
        elif action == "pause":
            time.sleep(chance.random())
        elif action in ("write", "half", "overwrite") or old is None:
            path = old if action == "overwrite" and old else new
            clinic.drop(path, probe_file(step)[: 2000 if action == "half" else None])
            files[path] = None if action == "half" else step
        elif action == "copy":
            files[new] = files[old]
            clinic.drop(new, (clinic.inbox / old).read_bytes())
        elif action == "rename":
            (clinic.inbox / new).parent.mkdir(exist_ok=True)
            (clinic.inbox / old).rename(clinic.inbox / new)
            files[new] = files.pop(old)
        else:
            (clinic.inbox / old).unlink()
            del files[old]
        time.sleep(chance.random() * 0.1)
    daemon.kill()
    daemon.wait()
    rows = clinic.once()
    expected = [(path, "rejected" if serial is None else "measured", serial) for path, serial in sorted(files.items())]
    assert [(row["path"], row["status"], row["serial"]) for row in rows if row["present"]] == expected
    assert "failed" not in {row["status"] for row in rows}
    assert stayed - {None} <= {row["serial"] for row in rows}


TALKATIVE_LIBRARY = """
import logging, warnings, ocupipe.clinic.ingest as ingest
read = ingest.read_for_job
def read_aloud(file, *more):
    warnings.warn(f"about {file}")
    logging.getLogger("library").error("about %s", file)
    return read(file, *more)
ingest.read_for_job = read_aloud
"""


def test_logs_name_no_patient_or_file_whatever_a_library_says(clinic):
    clinic.start(TALKATIVE_LIBRARY)
    files = {
        "SECRET/4711081_OD.png": probe_file(1, RAISE),
        "SECRET/4711081_OS.png": probe_file(2)[:999],
        "SECRET.dcm": dicom(probe_pixels(3), PatientID="4711081", SpecificCharacterSet="ISO_IR 100").replace(
            b"ISO_IR 100", b"SECRET 100"
        ),
    }
    for name, content in files.items():
        clinic.drop(name, content)
    eventually(lambda: len(clinic.rows()) == 3)
    assert "capture" in clinic.logged()
    assert "SECRET" not in clinic.logged()
    assert "4711081" not in clinic.logged()


def test_a_crash_of_the_daemon_itself_logs_no_path(clinic):
    daemon = clinic.start("import ocupipe.clinic.ingest as f; f.read_for_job = lambda file, *_: {}[file]")
    clinic.drop("SECRET.png", probe_file(1))
    assert daemon.wait(60) == 1
    assert "KeyError" in clinic.logged()
    assert "SECRET" not in clinic.logged()


@posix
def test_a_running_daemon_reports_its_health_keeps_its_files_private_and_can_be_backed_up(clinic):
    clinic.drop("1_OD.png", probe_file(1))
    clinic.inbox.chmod(0o555)
    daemon = clinic.start(umask=0)
    clinic.expect(("1_OD.png", "measured", 1))
    eventually(lambda: clinic.query("SELECT * FROM folders WHERE last_arrival_at IS NOT NULL"))
    (health,) = json_lines(clinic.command("status", "--json"))
    assert (health["alive"], health["counts"], health["backlog"]) == (True, {"measured": 1}, 0)
    assert health["folders"][0]["last_scan_at"]
    assert clinic.command("status").returncode == (1 if health["free_bytes"] < 1e9 else 0)

    assert clinic.command("backup", "copy", umask=0).returncode == 0
    assert clinic.command("backup", "copy").returncode == 2
    ours = [
        *clinic.root.glob("ocupipe.db*"),
        *(p for top in ("store", "copy") for p in (clinic.root / top).glob("**/*")),
    ]
    assert len(ours) > 10
    assert [path for path in (*ours, clinic.root / "store", clinic.root / "copy") if path.stat().st_mode & 0o077] == []
    shutil.copy(clinic.root / "config.yaml", clinic.root / "copy")
    (record,) = json_lines(ocupipe("results", "--json", cwd=clinic.root / "copy"))
    assert record["artifacts"]["overlay"].startswith(str(clinic.root / "copy"))
    assert os.path.exists(record["artifacts"]["overlay"])

    daemon.kill()
    daemon.wait()
    stopped = clinic.command("status")
    assert (stopped.returncode, "the daemon is not running" in stopped.stdout) == (1, True)
