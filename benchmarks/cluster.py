"""Two Dask workers against two local ones, and what the coordinator spends on an image. It needs two idle cores.

Scheduler, workers and command share this machine. Figures are taken from the twentieth result to the last.
"""

from common import data_parser, enlarged, print_header, print_row  # isort: skip

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cluster import Cluster

WARM = 20


def spent(processes: list[psutil.Process]) -> list[float]:
    return [time.perf_counter(), *(sum(process.cpu_times()[:2]) for process in processes)]


def per_image(root: Path, count: int, command: list[str], scheduler: psutil.Process) -> list[float]:
    """Seconds by the clock, and processor seconds of the command and of the scheduler."""
    with tempfile.TemporaryDirectory(dir=root) as site:
        Path(site, "config.yaml").write_text("folders: [{path: ../in}]")
        options = {"cwd": site, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with psutil.Popen([sys.executable, "-m", "ocupipe", *command], **options) as process:
            results = (line for line in process.stdout if b"measured" in line or b"ungradable" in line)
            marks = [spent([process, scheduler]) for done, _ in enumerate(results, 1) if done in (WARM, count - 2)]
    return [(after - before) / (count - 2 - WARM) for before, after in zip(*marks, strict=True)]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--images", type=int, default=480)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "in").mkdir()
        for file in sorted((options.data / "fundus/origa/images").iterdir())[: options.images]:
            (root / "in" / file.name).write_bytes(enlarged(file, (3072, 2048)))
        cluster = Cluster(root)
        try:
            cluster.add_workers(2)
            print_header("Command", "Dask's throughput over local", "Command's cost", "Scheduler's cost", "Workers fed")
            for command in (["run", "../in"], ["watch", "--once"]):
                rounds = []
                for _ in range(options.rounds):
                    local, dask = (
                        per_image(root, options.images, command + where, cluster.scheduler)
                        for where in (["--workers", "2"], ["--scheduler", cluster.address])
                    )
                    analysis = 2 * local[0] - local[1]  # of two busy cores, all but the command's own part
                    rounds.append([local[0] / dask[0], dask[1] / analysis, dask[2] / analysis])
                throughput, own, schedulers = map(statistics.median, zip(*rounds, strict=True))
                print_row([command[0], throughput, own, schedulers, int(1 / max(own, schedulers))])
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
