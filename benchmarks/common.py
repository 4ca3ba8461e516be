"""What the benchmark scripts share. Import it first: it holds the numerical libraries to one thread."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
    os.environ.setdefault(variable, "1")

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import psutil  # noqa: E402

from ocupipe.config import Config  # noqa: E402
from ocupipe.plugin.pipelines import PipelineCatalogue  # noqa: E402

CLINIC_CONFIG = "folders: [{path: ../in, pipeline: fundus, name_template: '{patient:digits}_{date:%Y%m%d}_{eye}*'}]"


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with fundus/<set> and ir/<set> labelled folders")
    return parser


def catalogue(**pipelines: dict[str, Any]) -> PipelineCatalogue:
    return PipelineCatalogue(Config(pipelines=pipelines))


def enlarged(file: Path, size: tuple[int, int]) -> bytes:
    """The image as a JPEG of `size`."""
    image = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR)
    return cv2.imencode(".jpg", cv2.resize(image, size, interpolation=cv2.INTER_CUBIC))[1].tobytes()


def write_photographs(data: Path, folder: Path, count: int) -> list[Path]:
    """Write ORIGA's images at 3072 × 2048 into a new folder, two for each patient, named for `CLINIC_CONFIG`."""
    folder.mkdir()
    for index, file in enumerate(sorted((data / "fundus/origa/images").iterdir())[:count]):
        eye = "OS" if index % 2 else "OD"
        (folder / f"{1000 + index // 2}_20260301_{eye}.jpg").write_bytes(enlarged(file, (3072, 2048)))
    return sorted(folder.iterdir())


def peak_bytes(process: psutil.Process) -> int:
    """The most memory that a running process has held. Linux only."""
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print_row(["---"] * len(names))


def print_row(cells: Iterable[object]) -> None:
    shown: Sequence[str] = ["" if c is None else f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells]
    print(f"| {' | '.join(shown)} |", flush=True)
