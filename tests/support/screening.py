import os
import shutil

from ocupipe.records import Filters, Records
from support.clinic import DATED, Clinic
from support.images import cup_file, probe_file
from support.plugins.probe import REFUSE

NAMING = DATED | {"camera": "Room 1", "mm_per_pixel": 0.05}
ODD_ID = "=1+1 <b>Ж患者" if os.name == "posix" else "=1+1 Ж患者"
FILES = {
    # The right cup grows.
    "0819_20250301_OD.png": cup_file(1, 0.40),
    "0819_20250301_OS.png": cup_file(2, 0.42),
    "0819_20260301_OD.png": cup_file(3, 0.66),
    "0819_20260301_OS.png": cup_file(4, 0.44),
    # Two images of one eye, a copy, and a left eye that could not be measured.
    "77_20260302_OD_1.png": cup_file(5, 0.50, confidence=0.6),
    "77_20260302_OD_2.png": cup_file(6, 0.75, confidence=0.9),
    "copy/77_20260302_OD_2.png": cup_file(6, 0.75, confidence=0.9),
    "77_20260302_OS.png": probe_file(7, REFUSE),
    # Retaken at once; and later an image without a date.
    "5_20260303_OD_1.png": probe_file(8, REFUSE),
    "5_20260303_OD_2.png": cup_file(9, 0.30),
    "5_OD.png": cup_file(10, 0.60),
    "IMG.png": cup_file(11, 0.55),
    f"{ODD_ID}_20260304_OS.png": cup_file(12, 0.85),
    "notes.txt": b"a sidecar",
}


class Screening(Clinic):
    def configure(self, folder=(), **settings):
        super().configure(NAMING | dict(folder), **{"probe": {"diary": None}} | settings)

    @classmethod
    def hold(cls, root):
        clinic = cls(root)
        for name, content in FILES.items():
            clinic.drop(name, content)
        clinic.once()
        return clinic

    def copy_to(self, root):
        copy = Screening(root)
        shutil.copytree(self.root, root, dirs_exist_ok=True)
        with Records.open(root / "config.yaml"):  # so that it knows where it has moved to
            return copy


def result_for(records, name):
    (record,) = (record for record in records.find() if record["file"].endswith(f"in/{name}".replace("/", os.sep)))
    return record


def stored_result(clinic, name):
    """As `result_for`, but as a typed value from an open `ocupipe.clinic.Clinic`."""
    ending = f"in/{name}".replace("/", os.sep)
    (result,) = (result for result, _ in clinic.find(Filters()) if result.capture.file.endswith(ending))
    return result


def listed(records, name, *columns, **wanted):
    rows = [[row[column] for column in columns] for row in records.listing(name, **wanted)]
    return [tuple(round(value, 2) if isinstance(value, float) else value for value in row) for row in rows]
