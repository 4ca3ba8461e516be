"""Two Dask workers against two local ones, and the processor time that the coordinator spends on an image.

Scheduler, workers and command share this machine, so the throughput needs two idle cores. The costs are measured in a
further run, in which the workers repeat their earlier answers at once, as if there were very many of them.
"""

from common import CLINIC_CONFIG, data_parser, print_header, print_row, write_photographs  # isort: skip

import hashlib
import pickle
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

WARM = 20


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


def remember_answers(folder: Path) -> None:
    """Run this on each Dask worker. It then analyses only the jobs whose outcome is not in `folder`."""
    from ocupipe.engine.pool import bundle

    analyse = vars(bundle).setdefault("really_analyse", bundle.analyse_with)

    def answer(pipelines: object, jobs: list) -> list:
        files = [folder / f"{hashlib.sha256(job.data).hexdigest()}-{job.draw}" for job in jobs]
        if all(file.exists() for file in files):
            return [pickle.loads(file.read_bytes()) for file in files]
        outcomes = analyse(pipelines, jobs)
        for file, outcome in zip(files, outcomes, strict=True):
            file.write_bytes(pickle.dumps(outcome))
        return outcomes

    bundle.analyse_with = answer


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
            print_header("Command", "Dask's throughput over local", "Command's cost", "Scheduler's cost", "Workers fed")
            for command in (["run", "../in", "--pipeline", "fundus"], ["watch", "--once"]):
                rounds = []
                for _ in range(options.rounds):
                    cluster.client.run(remember_answers, Path(tempfile.mkdtemp(dir=root)))
                    on_dask = ["--scheduler", cluster.address]
                    local, dask, fed = (
                        per_image(root, count, command + where, cluster.scheduler)
                        for where in (["--workers", "2"], on_dask, on_dask)
                    )
                    analysis = local.local_workers
                    rounds.append([local.clock / dask.clock, fed.command / analysis, fed.scheduler / analysis])
                throughput, own, schedulers = map(statistics.median, zip(*rounds, strict=True))
                print_row([command[0], throughput, own, schedulers, int(1 / max(own, schedulers))])
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
