"""The time that `ocupipe run` takes for an image as a multiple of decoding it, and how a run scales.

Every figure is a ratio within this run. With `--scaling` it needs two idle cores.
"""

from common import data_parser, enlarged, peak_bytes, print_header, print_row  # isort: skip

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import psutil


def decode(data: bytes, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def seconds(work: Callable[[bytes], object], data: bytes) -> float:
    times = []
    for _ in range(3):
        started = time.process_time()
        work(data)
        times.append(time.process_time() - started)
    return min(times)


def multiple(work: Callable[[bytes], object], files: list[bytes]) -> float:
    work(files[0])
    return statistics.median(seconds(work, data) / seconds(decode, data) for data in files)


def multiple_of_a_run(pipeline: str, files: list[bytes], draw: bool) -> float:
    """The processor time of `ocupipe run` and its worker for each image, once they have started, over a decoding's."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "in")).mkdir()
        for index, data in enumerate(files):
            (folder / f"{index:04}.jpg").write_bytes(data)
        command = [sys.executable, "-m", "ocupipe", "run", folder, "--json", "--workers", "1", "--pipeline", pipeline]
        command += ["--out", Path(scratch, "out")] * draw
        first, last, used, decodings = 4, len(files) - 4, [], []
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=scratch) as process:
            for index, _ in enumerate(process.stdout):
                if index in (first, last):
                    used.append(sum(sum(each.cpu_times()[:2]) for each in (process, *process.children())))
                # During the run, so that both meet the same machine; but seldom, so that this loop keeps up with it.
                elif first < index < last - 4 and index % 8 == 5:
                    decodings.append(seconds(decode, files[index]))
    return (used[1] - used[0]) / (last - first) / statistics.median(decodings)


def cheshm(data: bytes) -> None:
    """Pupil and limbus by two of cheshm's MIT-licensed detectors, at their defaults."""
    from cheshm.limbus_detectors.daugman.pupil_guided import detect_limbus
    from cheshm.pupil_detectors.Simple import detect_pupil

    grey = decode(data, cv2.IMREAD_GRAYSCALE)
    if pupil := detect_pupil(grey):
        detect_limbus(grey, pupil["center"], pupil["ellipse"])


def run(folder: Path, workers: int) -> tuple[float, float, int, int]:
    """Seconds in all, seconds from the tenth result on, and the peak memory of the command and of a worker."""
    command = [sys.executable, "-m", "ocupipe", "run", folder, "--json", "--workers", str(workers)]
    started, times, peaks = time.perf_counter(), [], {}
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for count, _ in enumerate(process.stdout):
            times.append(time.perf_counter())
            with suppress(OSError, IndexError, psutil.Error):
                for each in (process, *process.children()) if count % 10 == 0 else ():
                    peaks[each.pid] = peak_bytes(each)
    return times[-1] - started, times[-1] - times[9], peaks.pop(process.pid), max(peaks.values())


def scaling(files: list[bytes], huge: bytes) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folders = {}
        for name, contents, count in (("few", files, 40), ("many", files, 400), ("huge", [huge], 15)):
            folders[name] = Path(scratch, name)
            folders[name].mkdir()
            for index in range(count):
                (folders[name] / f"{index}.jpg").write_bytes(contents[index % len(contents)])
        few, many, both = run(folders["few"], 1), run(folders["many"], 1), run(folders["many"], 2)
        print_header("Figure", "Value")
        print_row(["throughput of two workers over one, 400 images, start included", many[0] / both[0]])
        print_row(["time for each image, 400 images over 40", (many[1] / 390) / (few[1] / 30)])
        print_row(["peak memory of the command, 400 images over 40", many[2] / few[2]])
        print_row(["peak memory of a worker, 400 images over 40", many[3] / few[3]])
        print_row(["peak memory of a worker on 24 megapixels, in MB", round(run(folders["huge"], 1)[3] / 1e6)])


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--scaling", action="store_true", help="measure workers, run length and memory instead (Linux)")
    parser.add_argument("--pipelines", nargs="+", default=["fundus", "fundus-superpixel", "ir", "auto", "ir-forest"])
    options = parser.parse_args()
    origa = sorted((options.data / "fundus/origa/images").iterdir())[:10]
    fundus = [enlarged(file, (3072, 2048)) for file in origa]
    if options.scaling:
        scaling(fundus, enlarged(origa[0], (6000, 4000)))
        return
    infrared = [file.read_bytes() for file in sorted((options.data / "ir/casia-thousand/images").iterdir())[1::16]]
    print_header("Pipeline", "Image", "To the result", "With overlay and mask")
    for name in options.pipelines:
        files, size = (4 * fundus, "3072 × 2048") if "fundus" in name else (infrared, "640 × 480")
        files = files[::4] if name == "ir-forest" else files
        print_row([name, size, *(f"{multiple_of_a_run(name, files, draw):.1f}×" for draw in (False, True))])
    if find_spec("cheshm"):
        print_row(["cheshm, pupil and limbus only", "640 × 480", f"{multiple(cheshm, infrared[:10]):.1f}×", None])


if __name__ == "__main__":
    main()
