"""Turn the results of `ocupipe run --json --out` into a model-labelled folder, for self-training.

    ocupipe run IMAGES --pipeline ir --json --out DRAWN > run.jsonl
    python scripts/model_label.py run.jsonl FOLDER

The least confident results are left out, since their masks would teach the model its own mistakes.
"""

import argparse
import csv
import json
import shutil
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=float, default=0.8, help="the share of measured images to keep")
    options = parser.parse_args()
    records = map(json.loads, options.results.read_text(encoding="utf-8").splitlines())
    measured = sorted((r for r in records if r["status"] == "measured"), key=lambda r: -r["confidence"])
    kept = sorted(measured[: round(options.keep * len(measured))], key=lambda r: r["sha256"])
    for part in ("images", "masks"):
        (options.folder / part).mkdir(0o700, parents=True)
    with (options.folder / "labels.csv").open("w", newline="", encoding="utf-8") as table:
        rows = csv.writer(table)
        rows.writerow(["image", "mask", "split"])
        for record in kept:
            image, mask = f"images/{record['sha256']}{Path(record['file']).suffix}", f"masks/{record['sha256']}.png"
            shutil.copyfile(record["file"], options.folder / image)
            shutil.copyfile(record["artifacts"]["mask"], options.folder / mask)
            rows.writerow([image, mask, "train"])
    print(f"Kept {len(kept)} of {len(measured)} measured images")


if __name__ == "__main__":
    main()
