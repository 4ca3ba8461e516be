"""Two Dask workers against two local ones, and the processor time that the coordinator spends on an image.

Scheduler, workers and command share this machine. The throughput needs two idle cores.
"""

from common import CLINIC_CONFIG, data_parser, print_header, print_row, write_photographs  # isort: skip

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cluster import Cluster

WARM, IDLE_SECONDS = 20, 20


class Seconds(NamedTuple):
    clock: float
    command: float
    scheduler: float
    local_workers: float


def spent(command: psutil.Process, scheduler: psutil.Process) -> Seconds:
    own, schedulers, *workers = (sum(each.cpu_times()[:2]) for each in (command, scheduler, *command.children()))
    ended_workers = sum(command.cpu_times()[2:4])
    return Seconds(time.perf_counter(), own, schedulers, sum(workers) + ended_workers)


def per_image(root: Path, count: int, command: list[str], scheduler: psutil.Process) -> Seconds:
    """From the twentieth result on. The daemon takes in files far ahead, so its own time counts from its start."""
    with tempfile.TemporaryDirectory(dir=root) as site:
        Path(site, "config.yaml").write_text(CLINIC_CONFIG)
        options = {"cwd": site, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started, marks, done, last = None, [], 0, count - WARM
        with psutil.Popen([sys.executable, "-m", "ocupipe", *command], **options) as process:
            for line in process.stdout:
                if b"watching" in line:
                    started = spent(process, scheduler)
                elif b"stopped" in line:
                    daemon_seconds = sum(process.cpu_times()[:2]) - started.command
                elif b"measured" in line or b"ungradable" in line:
                    done += 1
                    if done in (WARM, last):
                        marks.append(spent(process, scheduler))
    seconds = Seconds(*((after - before) / (last - WARM) for before, after in zip(*marks, strict=True)))
    return seconds._replace(command=daemon_seconds / count) if started else seconds


def idle_share(scheduler: psutil.Process) -> float:
    """The share of a core that the scheduler uses with no tasks. More images do not add to it."""
    before = sum(scheduler.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    return (sum(scheduler.cpu_times()[:2]) - before) / IDLE_SECONDS


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--images", type=int, default=480)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        count = len(write_photographs(options.data, root / "in", options.images))
        cluster = Cluster(root)
        try:
            cluster.add_workers(2)
            idle = idle_share(cluster.scheduler)
            print_header("Command", "Dask's throughput over local", "Command's cost", "Scheduler's cost", "Workers fed")
            for command in (["run", "../in", "--pipeline", "fundus"], ["watch", "--once"]):
                rounds = []
                for _ in range(options.rounds):
                    local, dask = (
                        per_image(root, count, command + where, cluster.scheduler)
                        for where in (["--workers", "2"], ["--scheduler", cluster.address])
                    )
                    analysis, scheduling = local.local_workers, dask.scheduler - idle * dask.clock
                    rounds.append([local.clock / dask.clock, dask.command / analysis, scheduling / analysis])
                throughput, own, schedulers = map(statistics.median, zip(*rounds, strict=True))
                print_row([command[0], throughput, own, schedulers, int(1 / max(own, schedulers))])
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
