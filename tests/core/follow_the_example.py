"""Run where the example is installed: its measurer and its subject, from a dropped file to page, PDF and export."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import pypdf
from ocupipe_example.stain import drawn_stain
from PIL import Image
from skimage import data

from ocupipe.clinic import Clinic
from ocupipe.clinic.reporting import export, write_report
from ocupipe_daemon.web.app import build_app

NAMES = r"name_pattern: '(?P<patient>\d+)_(?P<date>\d{8})_(?P<eye>O.)', date_format: '%Y%m%d'"
with open("config.yaml", "a") as config:
    config.write(f"folders:\n- {{path: discs, pipeline: fundus-and-pallor, {NAMES}}}\n")
    config.write(f"- {{path: stains, pipeline: stain, {NAMES}}}\nflags: {{pallor: 0.4}}\nsettle_seconds: 0\n")
for folder in ("discs", "stains"):
    Path(folder).mkdir()
Image.fromarray(data.retina()).save("discs/1_20250301_OS.jpg", quality=95)
for day, width in (("20240301", 60), ("20250301", 100)):
    Image.fromarray(drawn_stain(width)).save(f"stains/1_{day}_OD.png")
subprocess.run([sys.argv[1], "watch", "--once"], check=True)
terminal = subprocess.check_output([sys.argv[1], "results", "--flagged", "--where", "stain_width_px>90"], text=True)
assert re.fullmatch(r".*stain_width_px=(99|100) .*growing stain\n", terminal), terminal

with Clinic.open() as clinic:
    client = build_app(clinic, None).test_client()
    page = client.get("/patient?id=1").text
    assert client.get("/patient/stain.png?id=1").status_code == 200
    write_report(clinic, "1", Path("1.pdf"))
    export(clinic, Path("all.csv"), "csv")
report = " ".join(each.extract_text() for each in pypdf.PdfReader("1.pdf").pages)
for phrase in ("Disc pallor", "pale disc", "Vertical cup/disc", "Stain width", "growing stain"):
    assert phrase in page, phrase
    assert phrase in report, phrase
rows = list(csv.DictReader(Path("all.csv").read_text("utf-8-sig").splitlines()))
assert sorted(round(float(row["stain_width_px"]), -1) for row in rows if row["subject"] == "stain") == [60, 100]
assert [0.4 < float(row["disc_pallor"]) < 0.7 for row in rows if row["subject"] == "fundus"] == [True]
