"""How far a lossy format moves the vertical ratio, on every fourth test image of ORIGA."""

from common import catalogue, data_parser, print_header, print_row  # isort: skip

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from ocupipe.config import Limits
from ocupipe.engine.analysis import analyse
from ocupipe.engine.outcome import Job
from ocupipe.training.labelled import read_labelled

FORMATS: dict[str, Callable[[Image.Image, io.BytesIO], None]] = {
    "lossless": lambda image, file: image.save(file, "BMP"),
    "JPEG, quality 90": lambda image, file: image.save(file, "JPEG", quality=90),
    "CMYK JPEG, quality 95": lambda image, file: image.convert("CMYK").save(file, "JPEG", quality=95),
    "256 colours by median cut": lambda image, file: image.quantize().save(file, "BMP"),
}


def main() -> None:
    examples = read_labelled(data_parser(__doc__).parse_args().data / "fundus/origa", "test").examples[::4]
    pipelines = [catalogue().ready(name) for name in ("fundus", "fundus-superpixel")]
    ratios = np.empty((len(pipelines), len(FORMATS), len(examples)))
    for number, example in enumerate(examples):
        image = Image.fromarray(example.load()[0])
        for form, save in enumerate(FORMATS.values()):
            save(image, file := io.BytesIO())
            for which, pipeline in enumerate(pipelines):
                outcome = analyse(Job(file.getvalue(), pipeline.name), pipeline, Limits())
                ratios[which, form, number] = outcome.eyes[0].measurements.get("vcdr", np.nan)
    print_header("Pipeline", "Format", "Measured", "Mean change", "Largest", "Share over 0.02")
    for pipeline, (clean, *others) in zip(pipelines, ratios, strict=True):
        for form, lossy in zip(list(FORMATS)[1:], others, strict=True):
            change = np.abs(lossy - clean)[np.isfinite(lossy - clean)]
            figures = [change.mean(), change.max(), (change > 0.02).mean()] if len(change) else [None] * 3
            print_row([pipeline.name, form, len(change), *figures])


if __name__ == "__main__":
    main()
