"""Videos: accuracy on the recordings in DATA/ir/recordings, time beside pupil-detectors, and memory against length.

pupil-detectors is a peer for this script only; its column is left empty unless it is installed.
"""

from common import data_parser, peak_bytes, print_header, print_row  # isort: skip

import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain, cycle, islice
from pathlib import Path

import cv2
import numpy as np
import psutil

import ocupipe
from ocupipe.config import Config
from ocupipe_plugins.infrared.video.light_reflex import PupilTrace, responses_to


def frames_of(file: Path) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(file))
    while (read := capture.read())[0]:
        yield read[1]


def peer_seconds(file: Path, eyes: int) -> float:
    """Return the processor time of pupil-detectors, including decoding. It is given each eye's part of the frame."""
    from pupil_detectors import Detector2D

    detectors, started = [Detector2D() for _ in range(eyes)], time.process_time()
    for frame in frames_of(file):
        for detector, part in zip(detectors, np.hsplit(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), eyes), strict=True):
            detector.detect(np.ascontiguousarray(part))
    return time.process_time() - started


def beside_the_tracker(diameters: np.ndarray, table: Path) -> tuple[float, int]:
    """The share of its pupils that ours are within 8% of, and the frames in which only we see one."""
    axes = np.loadtxt(table, delimiter=",", skiprows=1, usecols=(5, 6)).max(axis=1)
    seen = axes > 0
    return float((np.abs(diameters[seen] / axes[seen] - 1) <= 0.08).mean()), int(np.isfinite(diameters[~seen]).sum())


def videos(folder: Path) -> None:
    print_header("Video", "Traced", "Blinks", "Constriction", "Within 8%", "Only ours", "Time over the peer's")
    ocupipe.measure(folder / "three-blinks.mp4", config=Config())
    for file in sorted(chain(folder.glob("*.avi"), folder.glob("*.mp4"))):
        started = time.process_time()
        eyes = ocupipe.measure(file, config=Config()).findings
        ours = time.process_time() - started
        ratio = ours / peer_seconds(file, len(eyes)) if find_spec("pupil_detectors") else None
        for eye in eyes:
            table, values = file.with_suffix(".csv"), eye.measurements
            agreement = (
                beside_the_tracker(eye.trace.columns["pupil_diameter_px"], table) if table.exists() else ("", "")
            )
            figures = values["traced_share"], round(values["blink_count"]), values["constriction_share"]
            print_row([file.name, *figures, *agreement, ratio])


def pupillometer(table: Path) -> None:
    differences = []
    for row in list(csv.reader(table.read_text("utf-8-sig").splitlines()))[1:]:
        count = int(row[23])
        times, diameters = np.array(row[24 : 24 + 2 * count], float).reshape(2, count)
        (ours,) = responses_to(PupilTrace(times, diameters), [float(row[12])])
        values = np.array([ours.latency_s, ours.mean_speed, ours.peak_speed, ours.dilation_speed, ours.t75_s], float)
        theirs = np.abs([np.nan if cell == "NA" else float(cell) for cell in row[18:23]])
        differences.append(np.abs(values - theirs) / [1, *theirs[1:4], 1])
    print_header("Traces", "Latency, s", "Mean speed", "Peak speed", "Dilation speed", "T75, s")
    for name, rows in (("all", differences), ("every second, from the second", differences[1::2])):
        print_row([name, *np.nanmedian(rows, axis=0).tolist()])
    print_row(["with both values", *np.isfinite(differences).sum(axis=0).tolist()])


def peak_memory(arguments: list[str], folder: Path) -> list[int]:
    """Return the peak bytes of an ocupipe command and of its largest worker. Linux only."""
    command, peaks = [sys.executable, "-m", "ocupipe", *arguments, "--workers", "1"], {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=folder) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError, psutil.Error):
                for each in (process, *process.children()):
                    peaks[each.pid] = peak_bytes(each)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"ocupipe {arguments[0]} failed")
    return [peaks.pop(process.pid), max(peaks.values())]


def memory(source: Path) -> None:
    """The videos are not compressed, so a process that held a whole file would show it."""
    frames = list(frames_of(source))
    print_header("Command", "Seconds", "File, MB", "Peak memory of the command, MB", "Of the worker, MB")
    for seconds in (3, 30):
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "in", "a.avi")).parent.mkdir()
            writer = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*"I420"), 30, frames[0].shape[1::-1])
            for frame in islice(cycle(frames + frames[::-1]), 30 * seconds):
                writer.write(frame)
            writer.release()
            for light_s, arguments in enumerate([["run", "in", "--out", "out"], ["watch", "--once"], ["reprocess"]]):
                # Each command gets another setting, so that `reprocess` has work to do.
                Path(scratch, "config.yaml").write_text(f"folders: [{{path: in, light_at_s: {light_s}}}]")
                sizes = file.stat().st_size, *peak_memory(arguments, Path(scratch))
                print_row([arguments[0], seconds, *(round(size / 1e6) for size in sizes)])


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--memory", action="store_true", help="measure memory instead (Linux)")
    options = parser.parse_args()
    folder = options.data / "ir/recordings"
    if options.memory:
        memory(folder / "three-blinks.mp4")
    else:
        videos(folder)
        pupillometer(folder / "pupillometer.csv")


if __name__ == "__main__":
    main()
