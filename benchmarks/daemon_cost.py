"""What the daemon adds to an analysis: its processor time, and the delay from a dropped file to its row in the queue.

The images are 3072 × 2048 JPEGs, two for each patient. It needs Linux, and the delay needs an idle machine.
"""

from common import CLINIC_CONFIG, data_parser, print_header, print_row, write_photographs  # isort: skip

import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

FEW = 8
COMMANDS = (["run", "../in", "--pipeline", "fundus"], ["watch", "--once"])


def start(root: Path, command: list[str], **options: object) -> tuple[subprocess.Popen, Path]:
    """Start a command with one worker, in a new clinic that watches `root / "in"`."""
    site = Path(tempfile.mkdtemp(dir=root))
    (site / "config.yaml").write_text(CLINIC_CONFIG)
    arguments = [sys.executable, "-m", "ocupipe", *command, "--workers", "1"]
    return subprocess.Popen(arguments, cwd=site, stdout=subprocess.DEVNULL, **options), site


def processor_seconds(root: Path) -> list[float]:
    """Of each whole command with its worker. They run at once on one core, so that both meet the same machine."""
    core = {min(os.sched_getaffinity(0))}
    options = {"stderr": subprocess.DEVNULL, "preexec_fn": lambda: os.sched_setaffinity(0, core)}
    seconds = []
    for process, _ in [start(root, command, **options) for command in COMMANDS]:
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise SystemExit(f"{process.args} failed")
        seconds.append(usage.ru_utime + usage.ru_stime)
    return seconds


def cost(root: Path, photographs: list[Path], rounds: int) -> None:
    for name, files in (("few", photographs[:FEW]), ("many", photographs)):
        (root / name / "in").mkdir(parents=True)
        for file in files:
            os.link(file, root / name / "in" / file.name)
    print_header("Milliseconds for each further image: run", "watch --once", "Ratio")
    for _ in range(rounds):
        pairs = zip(processor_seconds(root / "few"), processor_seconds(root / "many"), strict=True)
        run, watch = (1000 * (many - few) / (len(photographs) - FEW) for few, many in pairs)
        print_row([run, watch, watch / run])


def delay(root: Path, photographs: list[Path]) -> None:
    (root / "in").mkdir(parents=True)
    daemon, site = start(root, ["watch"], stderr=subprocess.PIPE)
    seconds = []
    try:
        next(line for line in daemon.stderr if b"watching" in line)
        with closing(sqlite3.connect(site / "ocupipe.db", timeout=30)) as database:
            for file in photographs:
                time.sleep(0.5)
                shutil.copyfile(file, root / "in" / file.name)
                dropped, patient = time.monotonic(), file.name.partition("_")[0]
                while not database.execute("SELECT 1 FROM queue WHERE patient = ?", [patient]).fetchall():
                    if time.monotonic() > dropped + 120:
                        raise SystemExit(f"{file.name} did not reach the queue")
                    time.sleep(0.02)
                seconds.append(time.monotonic() - dropped)
    finally:
        daemon.terminate()
        daemon.communicate()
    first, *later = seconds
    print_header("Seconds from a dropped file to the queue: the first file", "Median of the others", "Their longest")
    print_row([first, statistics.median(later), max(later)])


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--images", type=int, default=208)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--drops", type=int, default=21, help="files whose delay is measured, or 0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        photographs = write_photographs(options.data, Path(scratch, "photographs"), options.images)
        if options.rounds:
            cost(Path(scratch), photographs, options.rounds)
        if options.drops:
            delay(Path(scratch, "delay"), photographs[::2][: options.drops])


if __name__ == "__main__":
    main()
