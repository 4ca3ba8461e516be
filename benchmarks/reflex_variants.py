"""How much the light reflex of one recording changes when it is encoded in other ways.

Each eye of DATA/ir/recordings/goggles-reflex.mp4 is encoded by the `ffmpeg` program, which must be on the PATH.
"""

from common import data_parser, print_header, print_row  # isort: skip

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ocupipe
from ocupipe.config import Config, Folder

LIGHT_AT_S, OWN_RATE = 1.5, 69
FIGURES = ("constriction_share", "latency_s", "peak_constriction_speed_px")


class Variant(NamedTuple):
    name: str
    rate: int = OWN_RATE
    """Of distinct frames."""
    filters: str = "null"
    codec: str = "libx264"
    start_s: float = 0
    seconds: float = 8


VARIANTS = [
    *(Variant(f"{rate}-fps.mp4", rate) for rate in (15, 18, 25, 30, 40, 50, 60, OWN_RATE, 75, 90)),
    Variant("15-in-60-fps.mp4", 15, "fps=60"),
    Variant("30-in-60-fps.mp4", 30, "fps=60"),
    Variant("45-in-90-fps.mp4", 45, "fps=90"),
    Variant("mirrored.mp4", filters="hflip"),
    Variant("mirrored-30-fps.mkv", 30, "hflip"),
    Variant("upside-down.mp4", 60, "hflip,vflip"),
    Variant("h264-fine.mp4", 50, codec="libx264 -crf 17"),
    Variant("h265.mp4", 60, codec="libx265 -crf 24 -x265-params log-level=0:pools=1"),
    Variant("lossless.mkv", codec="ffv1"),
    Variant("motion-jpeg.avi", 30, codec="mjpeg -q:v 3"),
    Variant("mpeg-4.avi", 60, codec="mpeg4 -q:v 3"),
    Variant("mpeg-2.mpg", 30, codec="mpeg2video -q:v 2"),
    Variant("vp9.webm", 30, codec="libvpx-vp9 -crf 24 -b:v 0 -cpu-used 5"),
    Variant("wmv.wmv", 25, codec="wmv2 -q:v 2"),
    Variant("trimmed.mp4", start_s=0.5, seconds=4),
    Variant("trimmed-short.mp4", start_s=1, seconds=3),
    Variant("trimmed-30-fps.mp4", 30, start_s=0.8, seconds=5),
]
# The constants of the fit were chosen with the variants above, and without these.
HELD_OUT = [
    Variant("20-fps.mp4", 20, seconds=5),
    Variant("mirrored-24-fps.mp4", 24, "hflip", seconds=5),
    Variant("36-fps.mp4", 36, seconds=5),
    Variant("h264-fast.mp4", 48, codec="libx264 -preset veryfast -crf 20", seconds=5),
    Variant("80-fps.mp4", 80, codec="libx264 -crf 18", seconds=5),
    Variant("30-in-90-fps.mp4", 30, "fps=90", seconds=5),
    Variant("mirrored-35-in-70-fps.mp4", 35, "fps=70,hflip", seconds=5),
    Variant("mpeg-4-coarse.mp4", codec="mpeg4 -q:v 5", seconds=5),
    Variant("motion-jpeg-coarse.avi", 90, codec="mjpeg -q:v 6", seconds=5),
    Variant("h264-coarse.mp4", 30, codec="libx264 -crf 26", seconds=5),
    Variant("on-its-side.mp4", 60, "transpose=1", seconds=5),
    Variant("trimmed-45-fps.mp4", 45, start_s=0.3, seconds=4),
]


def measure_variant(source: Path, eye: int, variant: Variant, folder: Path) -> list[float | None]:
    """Return the FIGURES, then `light_reflex` with and without the time of the light."""
    file, filters = folder / variant.name, f"crop=iw/2:ih:{eye}*iw/2:0,fps={variant.rate},{variant.filters}"
    trim = ["-ss", str(variant.start_s), "-t", str(variant.seconds)]
    encode = ["-vf", filters, "-threads", "1", "-c:v", *variant.codec.split()]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *trim, "-i", source, *encode, file], check=True)
    lit = Config(folders=[Folder(path=folder, light_at_s=LIGHT_AT_S - variant.start_s)])
    values, unscheduled = (ocupipe.measure(file, "ir", config).measurements for config in (lit, Config()))
    return [*(values.get(name) for name in FIGURES), values.get("light_reflex"), unscheduled.get("light_reflex")]


def summary(results: dict[Variant, list[float | None]], variants: list[Variant]) -> list[float]:
    share, latency, speed, *seen = np.array([results[each] for each in variants], float).T  # a null gives NaN
    is_fast = np.array([variant.rate >= 30 for variant in variants])
    ranges = np.ptp(share), np.ptp(latency[is_fast]), np.ptp(speed) / np.median(speed)
    return [len(variants), np.median(share), *ranges, int((np.array(seen) != 1).any(axis=0).sum())]


def main() -> None:
    source = data_parser(__doc__).parse_args().data / "ir/recordings/goggles-reflex.mp4"
    groups, summaries = {"design": VARIANTS, "held out": HELD_OUT, "all": VARIANTS + HELD_OUT}, []
    print_header("Eye", "Variant", *FIGURES, "Seen", "Seen without the light's time")
    for eye, position in enumerate(("left", "right")):
        results = {}
        with tempfile.TemporaryDirectory() as scratch:
            for variant in groups["all"]:
                results[variant] = measure_variant(source, eye, variant, Path(scratch))
                print_row([position, variant.name, *results[variant]])
        summaries += [[position, name, *summary(results, variants)] for name, variants in groups.items()]
    ranges = "Range of share", "Of latency, s", "Of peak speed"
    print_header("Eye", "Group", "Variants", "Median share", *ranges, "Missed")
    for row in summaries:
        print_row(row)


if __name__ == "__main__":
    main()
