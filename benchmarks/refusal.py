"""The share of unmeasurable images that is refused, and of merely different ones that is still measured.

The images are derived from a split of each labelled set. Sizes are shares of the disc's or iris's diameter.
"""

from common import catalogue, data_parser, print_header, print_row  # isort: skip

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ocupipe import Ellipse, Finding, Method, Photo, Ungradable
from ocupipe.geometry import moment_ellipse
from ocupipe.imaging.decoding import read_pixels
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.infrared.task import marked_iris

SETS = ("fundus/origa", "fundus/drishti", "fundus/refuge-canon", "ir/casia-interval", "ir/iitd", "ir/mmu")
PIPELINES = {"fundus": ("auto", "fundus-superpixel"), "ir": ("auto", "ir-forest")}


def scaled(pixels: np.ndarray, factor: float) -> np.ndarray:
    return cv2.resize(
        pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    )


def toned(pixels: np.ndarray, gain: float, offset: float = 0) -> np.ndarray:
    return cv2.convertScaleAbs(pixels, alpha=gain, beta=offset)


def compressed(pixels: np.ndarray, quality: int) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


def beside(pixels: np.ndarray, region: Ellipse, widths: float, shade: int) -> np.ndarray:
    """The image masked on its nearer side, from so many of the region's widths past its centre."""
    outwards = (np.arange(pixels.shape[1]) - region.x) * np.sign(region.x - pixels.shape[1] / 2)
    return np.where(outwards[:, None] > widths * region.width, np.uint8(shade), pixels)


def unmeasurable(
    pixels: np.ndarray, mask: np.ndarray, region: Ellipse, subject: str
) -> Iterator[tuple[str, np.ndarray]]:
    size, x = region.diameter, int(region.x)
    yield "blurred by 0.06", cv2.GaussianBlur(pixels, (0, 0), 0.06 * size)
    yield "a tenth of the light", toned(pixels, 0.1)
    yield "five times the light", toned(pixels, 5, 60)
    yield "veiled in white", toned(pixels, 0.12, 215)
    yield "24 pixels across", scaled(pixels, 24 / size)
    yield "cut in half by the frame", pixels[:, x:] if x < pixels.shape[1] / 2 else pixels[:, :x]
    if subject == "fundus":
        reach = int(0.25 * size)
        yield "a quarter cut off", pixels[int(region.y) - reach :]
        yield (
            "the disc out of frame",
            pixels[:, x + int(size) :] if x < pixels.shape[1] / 2 else pixels[:, : x - int(size)],
        )
        hole = cv2.dilate((mask > 0).astype(np.uint8), np.ones((reach, reach), np.uint8))
        yield "the disc painted over", cv2.inpaint(pixels, hole, 3, cv2.INPAINT_TELEA)
        yield "a third hidden by a grey mask", beside(pixels, region, 0.15, 45)
        green, inside = pixels[..., 1], cv2.GaussianBlur((mask > 0).astype(np.float32), (0, 0), 0.03 * size)
        yield "a dark disc, as by a scanning laser", np.dstack([(green * (1.3 - inside)).clip(0, 255).astype("u1")] * 3)
        down, across = np.indices(mask.shape, np.float32)
        spot = np.exp(-((np.hypot(across - x, down - region.y + 0.38 * size) / (0.17 * size)) ** 4))[..., None]
        yield "a reflection on the rim", (pixels + 0.8 * spot * (255 - pixels)).astype(np.uint8)
        yield "on its side", np.rot90(pixels)
    else:
        # Not the way that training closes eyes: here the skin above and below is stretched until it meets.
        rows = np.flatnonzero(np.isin(mask, (2, 3)).any(axis=1))
        lids = pixels[: max(rows[0], 4)], pixels[min(rows[-1], len(pixels) - 4) :]
        heights = int(region.y) + 10, len(pixels) - int(region.y) - 10
        yield (
            "closed",
            np.vstack([cv2.resize(lid, (pixels.shape[1], max(h, 1))) for lid, h in zip(lids, heights, strict=True)]),
        )


def measurable(pixels: np.ndarray, region: Ellipse, subject: str) -> Iterator[tuple[str, np.ndarray]]:
    yield "half the light", toned(pixels, 0.5)
    yield "blurred by 0.01", cv2.GaussianBlur(pixels, (0, 0), 0.01 * region.diameter)
    yield "JPEG quality 40", compressed(pixels, 40)
    yield "70 pixels across", scaled(pixels, 70 / region.diameter)
    if subject == "fundus":
        reach, x, y = int(0.6 * region.major), int(region.x), int(region.y)
        yield "a crop that the disc nearly fills", pixels[max(0, y - reach) : y + reach, max(0, x - reach) : x + reach]
        yield "the whole disc at the field's edge", beside(pixels, region, 0.53, 0)
        yield "upside down", pixels[::-1, ::-1]
        yield "red-free", np.dstack([pixels[..., 1]] * 3)
    else:
        yield "magenta", cv2.transform(pixels, np.diag([1.0, 0.6, 0.95]))


def verdict(method: Method, pixels: np.ndarray) -> str | None:
    try:
        answer = method.measure(Photo(np.ascontiguousarray(pixels)))
    except Ungradable as refusal:
        return str(refusal).split(":")[0].rstrip(".")
    if isinstance(answer, Finding) or any(isinstance(eye, Finding) for eye in answer):
        return None
    return "Taken for two images, and both refused"


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("photographs", nargs="*", type=Path, help="images of other things than eyes")
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int, default=20, help="how many to take from each set")
    options = parser.parse_args()
    pipelines = catalogue()
    methods = {
        name: pipelines.ready(name).method for name in ("auto", "fundus", "ir", "fundus-superpixel", "ir-forest")
    }
    verdicts: dict[tuple[str, str, str], dict[bool, list[str | None]]] = defaultdict(lambda: defaultdict(list))
    for labelled in (read_labelled(options.data / name, options.split) for name in SETS):
        subject = labelled.subject
        for example in labelled.examples[:: max(1, len(labelled.examples) // options.images)][: options.images]:
            pixels, mask = example.load()
            region = moment_ellipse(mask > 0) if subject == "fundus" else marked_iris(example, mask)
            for wanted, variants in (
                ("refused", unmeasurable(pixels, mask, region, subject)),
                ("measured", measurable(pixels, region, subject)),
            ):
                for change, changed in variants:
                    for name in PIPELINES[subject]:
                        verdicts[wanted, subject, change][name == "auto"].append(verdict(methods[name], changed))
            for default, name in zip(
                (True, False),
                ("ir", "ir-forest") if subject == "fundus" else ("fundus", "fundus-superpixel"),
                strict=True,
            ):
                verdicts["refused", subject, "sent to the other kind's pipeline"][default].append(
                    verdict(methods[name], pixels)
                )
    for photograph in map(read_pixels, options.photographs):
        for image in (photograph, np.dstack([photograph[..., 1]] * 3)):
            for name in ("auto", "fundus-superpixel", "ir-forest"):
                verdicts["refused", "other", "in colour and in grey"][name == "auto"].append(
                    verdict(methods[name], image)
                )
    for wanted in ("refused", "measured"):
        print_header("Kind", "Image", "Count", f"Default: {wanted}", f"Paper's: {wanted}", "Commonest reason")
        for (goal, subject, change), by_pipeline in verdicts.items():
            if goal == wanted:
                shares = [
                    float(np.mean([(v is None) == (goal == "measured") for v in by_pipeline[d]])) for d in (True, False)
                ]
                reasons = Counter(filter(None, by_pipeline[True])).most_common(1)
                print_row([subject, change, len(by_pipeline[True]), *shares, reasons[0][0] if reasons else None])


if __name__ == "__main__":
    main()
