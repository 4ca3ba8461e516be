"""The daemon under load: a burst with kills, its memory and its own cost, and rescans of a large folder.

The burst is measured by a trivial plugin, so that the daemon is what is under test. Times are ratios within this run.
"""

from common import catalogue, print_header, print_row  # isort: skip

import argparse
import io
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from skimage import data

from ocupipe.config import Limits
from ocupipe.engine.analysis import analyse
from ocupipe.engine.outcome import Job
from ocupipe.files import signature
from ocupipe_daemon.sources.watcher import Watcher

CONFIG = r"""
workers: 1
plugin_dirs: [plugins]
folders: [{path: in, pipeline: trivial, name_pattern: '(?:^|/)(?P<patient>\d+)_(?P<eye>OD|OS)[_.][^/]*$'}]
pipelines: {trivial: {method: serial}}
"""
PLUGIN = """
import sys
from ocupipe import Finding, Measurement, Method, hookimpl

class Serial(Method):
    name = "serial"

    def analyse(self, photo):
        serial = int.from_bytes(photo.pixels[0, 0].tobytes())
        return Finding("fundus", [Measurement(f"m{index}", serial) for index in range(22)], mask=photo.pixels[..., 2])

@hookimpl
def ocupipe_plugins():
    if analysis := sys.modules.get("ocupipe.engine.analysis"):  # in a worker
        analysis.overlay = lambda pixels, *_: pixels.tobytes()  # a file to store, without the time to draw it
    return [Serial]
"""


def small_file(serial: int) -> bytes:
    pixels, stream = np.full((8, 8, 3), list(serial.to_bytes(3)), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()


class Site:
    def __init__(self, root: Path) -> None:
        self.root = root
        for folder in ("in", "plugins"):
            (root / folder).mkdir(parents=True)
        (root / "config.yaml").write_text(CONFIG)
        (root / "plugins/serial.py").write_text(PLUGIN)
        subprocess.run([sys.executable, "-m", "ocupipe", "watch", "--once"], cwd=root, check=True, capture_output=True)
        self.start()

    def start(self) -> None:
        self.daemon = psutil.Popen([sys.executable, "-m", "ocupipe", "watch"], cwd=self.root, stderr=subprocess.DEVNULL)

    def kill(self) -> None:
        self.daemon.kill()
        self.daemon.wait()

    def drop(self, serials: range) -> None:
        for serial in serials:
            file = self.root / f"in/{serial // 500}/{serial:06}_OD.png"
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(small_file(serial))

    def query(self, sql: str) -> list[tuple]:
        with closing(sqlite3.connect(self.root / "ocupipe.db", timeout=30)) as connection:
            return connection.execute(sql).fetchall()

    def done(self) -> int:
        return self.query("SELECT count(*) FROM analyses")[0][0]

    def wait_for(self, count: int) -> None:
        deadline = time.monotonic() + 900
        while self.done() < count:
            if time.monotonic() > deadline or self.daemon.poll() is not None:
                raise SystemExit(f"stuck at {self.done()} of {count}")
            time.sleep(0.2)


def burst(site: Site, files: int, kills: int) -> None:
    """The kills fall in the first half. The second half is one uninterrupted run, in which a leak would show."""
    rng, memory = random.Random(0), []
    site.drop(range(files))
    for kill in range(kills):
        site.wait_for(kill * files // (2 * kills))
        time.sleep(rng.uniform(0, 1))
        site.kill()
        site.start()
    site.wait_for(max(files // 2, site.done() + files // 50))
    first, spent = site.done(), sum(site.daemon.cpu_times()[:2])
    site.drop(range(files, files + 1))
    waiting = files - site.done()
    for count in np.linspace(first, files + 1, 6).astype(int):
        site.wait_for(count)
        memory.append(site.daemon.memory_info().rss)
    cost = (sum(site.daemon.cpu_times()[:2]) - spent) / (files + 1 - first)
    rows = site.query(
        "SELECT patient, value, r.analysis_id FROM results r JOIN measurements USING (analysis_id) WHERE name = 'm0'"
    )
    right = [int(patient) for patient, value, _ in rows if int(patient) == value]
    (fresh,) = (analysis for patient, _, analysis in rows if int(patient) == files)
    print_row([f"files lost, of {files + 1} with {kills} kills", files + 1 - len(set(right))])
    print_row(["files doubled", site.query("SELECT count(*) FROM results")[0][0] - len(set(right))])
    print_row(["memory over the uninterrupted half, highest over first", max(memory) / memory[0]])
    print_row(["the daemon's processor time per file, over a fundus analysis", cost / fundus_seconds()])
    print_row([f"of {waiting} waiting files, those that a fresh one overtook", sum(row[2] > fresh for row in rows)])


def fundus_seconds() -> float:
    """From the bytes of a 3072 × 2048 JPEG to the result and its drawings, as a worker does it."""
    frame, stream = Image.new("RGB", (3072, 2048)), io.BytesIO()
    frame.paste(Image.fromarray(data.retina()).resize((2048, 2048)), (512, 0))
    frame.save(stream, "JPEG", quality=92)
    job, pipeline = Job(stream.getvalue(), "fundus", draw=True), catalogue().ready("fundus")
    assert analyse(job, pipeline, Limits()).status == "measured"
    return least_seconds(lambda: analyse(job, pipeline, Limits()))


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def rescan(root: Path, files: int) -> None:
    known = {}
    for serial in range(files):
        file = root / f"{serial // 500}/{serial:06}_OD.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"x")
        known[file.relative_to(root).as_posix()] = signature(file.stat())

    def bare(folder: str) -> None:
        with os.scandir(folder) as entries:
            for entry in entries:
                bare(entry.path) if entry.is_dir() else entry.stat()

    opened: list[object] = []
    sys.addaudithook(lambda event, arguments: event == "open" and opened.append(arguments[0]))
    watcher = Watcher(root, known, scan_seconds=1)
    ratio = least_seconds(watcher.scan) / least_seconds(lambda: bare(str(root)))
    print_row([f"a rescan of {files} known files, over a bare walk", ratio])
    print_row(["files that it opened or nominated", len(opened) + watcher.nominated.qsize()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--known", type=int, default=100_000)
    options = parser.parse_args()
    print_header("Figure", "Value")
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(scratch, "burst"))
        try:
            burst(site, options.files, options.kills)
        finally:
            site.kill()
        rescan(Path(scratch, "rescan"), options.known)


if __name__ == "__main__":
    main()
