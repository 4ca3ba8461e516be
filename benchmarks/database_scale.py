"""The pages and export on 100,000 and on 1,000,000 results. Times are ratios within this run.

The rows are made up: four to a patient, in two visits, about a tenth of them flagged and two visits in three signed.
The signed ones have a recall or a referral, and a report that was sent; a tenth of them wait for a second reading.
Every patient is in the register, and so are three who have no visit.
A block of them is derived and signed by the product, and then copied in SQL.
"""

from common import print_header, print_row  # isort: skip

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from ocupipe.clinic import Clinic
from ocupipe.clinic.grading import Grader
from ocupipe.clinic.outbox import delivery_worker
from ocupipe.clinic.register import import_patients
from ocupipe.config import load_config
from ocupipe.model.filters import Filters
from ocupipe.model.people import Actor
from ocupipe.store.derived import refresh
from ocupipe.store.statistics import store_one_stale_day
from ocupipe_daemon.web.app import build_app

BLOCK = 1000
FILL = f"""
CREATE TEMP TABLE made AS
WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {BLOCK})
SELECT id, printf('%060d', id) AS sha, printf('%03d', (id - 1) / 4) AS patient, iif(id % 2, 'OD', 'OS') AS eye,
    date('2020-01-02', ((id - 1) / 2 % 2 * 366 + id / 4) || ' days') AS day, id % 29 = 0 AS refused,
    0.3 + (id - 1) / 4 * 7919 % 450 / 1000.0 AS vcdr FROM n;
INSERT INTO fingerprints (fingerprint, recipe) VALUES ('f', '{{}}');
INSERT INTO images SELECT sha, sha, 3072, 2048, NULL, NULL FROM made;
INSERT INTO captures (id, source_id, path, sha256, naming, arrived_at, arrived_local)
SELECT id, 1, id || '.jpg', sha, 0, day, day FROM made;
INSERT INTO claims (capture_id, field, value, origin)
SELECT id, 'patient', patient, 'header' FROM made UNION ALL SELECT id, 'captured_at', day, 'header' FROM made
UNION ALL SELECT id, 'eye', eye, 'header' FROM made WHERE id % 97;
INSERT INTO analyses (id, sha256, fingerprint, position, status, subject, shapes, artifacts, seconds, analysed_at)
SELECT id, sha, 'f', '', iif(refused, 'ungradable', 'measured'), 'fundus', '{{}}', '{{}}', 0.1, day FROM made;
INSERT INTO measurements (analysis_id, name, value)
SELECT id, column1, vcdr FROM made, (VALUES ('hcdr'), ('vcdr')) WHERE NOT refused;
INSERT INTO outcomes (capture_id, pipeline, status, analysis_id, fingerprint, tries, priority)
SELECT id, 'auto', status, id, 'f', 0, 0 FROM analyses;
"""
COPIED = (
    "images", "captures", "claims", "analyses", "measurements", "outcomes", "current_results", "flags", "comparisons",
    "patient_index", "visit_index", "placements", "signatures", "signed_results", "current_visits", "listed_results",
    "follow_up_index", "current_follow_ups", "audit_entries", "outbox", "deliveries", "patient_fields", "patient_words",
)  # fmt: skip
ID_COLUMNS = ("capture_id", "analysis_id", "signature_id", "patient_id", "visit_id", "follow_up_id", "outbox_id")
CONFIG = """
folders: [{path: in}]
grading: {recall_months: {routine: 12}, second_read: 0.1}
outputs: [{use: folder, path: out}]
"""
PAGES = {
    "the queue": "/",
    "the same, flagged only": "/?flagged=on",
    "the same, for one patient": "/?patient=123",
    "the same, for one day": "/?since=2020-05-04&until=2020-05-04",
    "the follow-ups": "/followups",
    "the retakes": "/followups?show=retake",
    "the follow-ups of one patient": "/followups?patient=123",
    "the outbox": "/outbox",
    "a search for a patient": "/patients?q=12",
    "a search for a name": "/patients?q=Family+Given",
    "the patients without a visit": "/patients",
    "the dashboard": "/dashboard?since=2020-03-01&until=2021-02-28",
    "a plot of the dashboard": "/dashboard/images.png?since=2020-03-01&until=2021-02-28",
    "the visits that wait for another grader": "/waiting",
    "the uncertain identities": "/identities",
    "the finished visits": "/finished",
    "all results": "/results",
    "all results of one patient": "/results?patient=123",
    "the next visit": "/next",
    "a visit": "/visit?id=123&day=2021-05-05",
    "a result": "/capture/495/auto",
    "a patient's page": "/patient?id=123",
    "the audit trail": "/audit",
    "the audit trail of one patient": "/audit?patient=123",
    "the heartbeat of an open page": "/heartbeat",
    "the health page": "/health",
}


def copied(table: str, column: str) -> str:
    """The column's value in copy number `n` of the block."""
    if column == "id" or column.endswith(ID_COLUMNS):
        return f"{column} + n * {3 * BLOCK}"
    renamed = f"printf('%04d', n) || {column}"
    if (table, column) == ("claims", "value"):
        return f"iif(field = 'patient', {renamed}, value)"
    return renamed if column in ("patient", "sha256", "pixel_hash") else f'"{column}"'


class Discarding:
    def deliver(self, message: object) -> None:
        pass


def register(clinic: Clinic, patients: list[str]) -> None:
    file = clinic.config.base / "patients.csv"
    file.write_text("patient,name,pressure\n" + "".join(f"{each},Given Family{each},15\n" for each in patients))
    import_patients(clinic, file, Actor("the benchmark"))


def make(folder: Path, count: int) -> Path:
    (folder / "in").mkdir(parents=True)
    (folder / "config.yaml").write_text(CONFIG)
    config = load_config(folder / "config.yaml")
    with Clinic(config, create=True) as clinic, closing(clinic.database.connect()) as raw:
        raw.executescript(FILL)
        with clinic.writing() as connection:
            refresh(connection, range(1, BLOCK + 1))
        for number, visit in enumerate(list(clinic.listing("queue", Filters()))):
            if number % 3:
                decision = "routine" if number % 10 else "refer"
                Grader(clinic, "A grader").sign(visit["patient"], visit["day"], decision)
        register(clinic, [f"{number:03}" for number in range(BLOCK // 4)])
        worker = delivery_worker(clinic, 0, Discarding(), lambda: time.time() + 60)
        while worker.step():
            pass
        raw.executescript("PRAGMA foreign_keys = OFF; PRAGMA cache_size = -500000; PRAGMA synchronous = OFF")
        copies = (
            f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count // BLOCK - 1})"
        )
        for table in COPIED:
            values = ", ".join(copied(table, column[1]) for column in raw.execute(f"PRAGMA table_info({table})"))
            raw.execute(f"{copies} INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN {table}")
        raw.execute("DELETE FROM unseen_patients")
        register(clinic, ["x1", "x2", "x3"])
        while store_one_stale_day(clinic.database):  # the daemon does this when it is idle
            pass
    return folder / "config.yaml"


def peak_memory_of_export(config: Path, form: str) -> int:
    command = [sys.executable, "-m", "ocupipe", "export", "--config", config, "--out", config.with_name(f"out.{form}")]
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    assert process.returncode == 0
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=1_000_000, help="the larger size; the smaller is a tenth")
    parser.add_argument("--formats", nargs="*", default=["csv", "json", "xlsx"])
    parser.add_argument("--keep", metavar="DIR", help="make the databases in this folder, or use those that it has")
    options = parser.parse_args()
    print_header("Figure", f"{options.results} results over {options.results // 10}", "Processor time, ms")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            count: Path(options.keep or scratch, str(count)) for count in (options.results // 10, options.results)
        }
        configs = [each / "config.yaml" if each.exists() else make(each, count) for count, each in folders.items()]
        with Clinic.open(configs[0]) as small, Clinic.open(configs[1]) as large:
            clients = [build_app(clinic, None).test_client() for clinic in (small, large)]
            for label, path in PAGES.items():
                times: list[list[float]] = [[], []]
                for _ in range(11):
                    for client, taken in zip(clients, times, strict=True):
                        started = time.process_time()
                        assert client.get(path).status_code in (200, 303), path
                        taken.append(time.process_time() - started)
                smaller, larger = map(statistics.median, times)
                print_row([f"time for {label}", larger / smaller, round(1000 * larger)])
        for form in options.formats:
            smaller, larger = (peak_memory_of_export(config, form) for config in configs)
            print_row([f"peak memory of an export to {form}", larger / smaller, ""])


if __name__ == "__main__":
    main()
