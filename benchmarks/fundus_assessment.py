"""The assessor's accuracy on the test splits: swollen discs, other modalities, quality and the fovea."""

from common import catalogue, data_parser, print_header, print_row  # isort: skip

import csv
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sklearn.metrics import roc_auc_score

from ocupipe import Finding, Photo, Ungradable
from ocupipe.imaging.decoding import read_pixels

FUNDUS_PIPELINES = ("auto", "fundus", "fundus-superpixel", "fundus-vessels")
NAMES = {"wide-field": "wide-field", "angiogram": "angiogram", "scanning-laser": "scanning-laser", "oct": "OCT"}
SHIPPED = catalogue()


@dataclass(frozen=True)
class Case:
    labels: dict[str, str]
    result: Finding | Ungradable

    @property
    def is_flagged(self) -> bool:
        values = self.result.values if isinstance(self.result, Finding) else self.result.measurements
        (rule,) = (rule for rule in SHIPPED.quantity_catalogue.rules if rule.label == "swollen disc")
        return rule.is_raised_by(values, {})

    @property
    def cause(self) -> str | None:
        return self.result.cause if isinstance(self.result, Ungradable) else None


@cache
def cases(folder: Path, pipeline: str = "auto") -> list[Case]:
    with (folder / "labels.csv").open(newline="", encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table) if row["split"] == "test"]
    method, found = SHIPPED.ready(pipeline).method, []
    for row in rows:
        try:
            finding = method.measure(Photo(read_pixels(folder / row["image"])))
            # The mask is not needed, and would fill the memory.
            found.append(Case(row, Finding(**vars(finding) | {"mask": None})))
        except Ungradable as refusal:
            found.append(Case(row, refusal.with_traceback(None)))
    return found


def print_share(label: str, hits: list[bool]) -> None:
    print_row([label, f"{sum(hits)} of {len(hits)}", sum(hits) / len(hits)])


def swelling(data: Path) -> None:
    for name in ("swollen", "jsiec"):
        labelled = cases(data / "fundus" / name)
        print_share(f"Swollen discs flagged: {name}", [c.is_flagged for c in labelled if c.labels["swollen"] == "1"])
        print_share(f"False flags: {name}", [c.is_flagged for c in labelled if c.labels["swollen"] == "0"])
    look_alikes = [case for case in cases(data / "fundus/swollen") if not case.labels["swollen"]]
    print_share("Pseudopapilloedema flagged", [case.is_flagged for case in look_alikes])
    for name in ("origa", "refuge-canon"):
        print_share(f"False flags: {name}", [case.is_flagged for case in cases(data / "fundus" / name)])
    normal = [case for case in cases(data / "fundus/odir") if case.labels["findings"] == "normal fundus"]
    print_share("False flags: odir, normal eyes", [case.is_flagged for case in normal])


def modalities(data: Path) -> None:
    for pipeline in FUNDUS_PIPELINES:
        others = cases(data / "other/modalities", pipeline)
        print_share(f"Other modalities measured by {pipeline}", [case.cause is None for case in others])
        named = [c.cause == "modality" and NAMES[c.labels["modality"]] in str(c.result) for c in others]
        print_share(f"Other modalities named rightly by {pipeline}", named)
    for name in ("jsiec", "odir"):
        mistaken = [case.cause == "modality" for case in cases(data / "fundus" / name)]
        print_share(f"Photographs taken for another modality: {name}", mistaken)


def quality(data: Path) -> None:
    jsiec = cases(data / "fundus/jsiec")
    blurred = [case.result.quality for case in jsiec if case.labels["findings"].startswith("blur")]
    others = [case.result.quality for case in jsiec if case.labels["swollen"] == "0"]
    auc = roc_auc_score([0] * len(blurred) + [1] * len(others), blurred + others)
    print_row(["AUC of quality: jsiec", f"{len(blurred)} against {len(others)}", auc])


def causes(data: Path) -> None:
    for name in ("jsiec", "odir", "idrid-fovea"):
        for cause in ("quality", "unmeasurable"):
            refused = [case.cause == cause for case in cases(data / "fundus" / name)]
            print_share(f"Refused with the cause {cause}: {name}", refused)


def fovea(data: Path) -> None:
    """An image that is refused, or has no fovea, counts as a miss."""
    near, right_side = [], []
    for case in cases(data / "fundus/idrid-fovea"):
        x, y, disc_x = (float(case.labels[name]) for name in ("fovea_x", "fovea_y", "disc_x"))
        finding = case.result if isinstance(case.result, Finding) else Finding("fundus", [])
        found = finding.shapes.get("fovea")
        near.append(found is not None and math.dist((found.x, found.y), (x, y)) <= finding.shapes["disc"].diameter / 2)
        right_side.append(finding.apparent_eye == ("OD" if x < disc_x else "OS"))
    print_share("Fovea within one disc radius: idrid-fovea", near)
    print_share("Eye's side named rightly: idrid-fovea", right_side)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (swelling, modalities, quality, causes, fovea)}
    parser = data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    options = parser.parse_args()
    print_header("Figure", "Images", "Value")
    for name in options.only:
        sections[name](options.data)
