"""A camera pushes images while the daemon is killed and the PACS comes and goes; then everything is counted.

A trivial plugin measures, and each visit is signed when its images are in. It needs Linux and Orthanc.
"""

from common import print_header, print_row  # isort: skip

import argparse
import hashlib
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydicom import dcmread
from pynetdicom import AE

from ocupipe.clinic import Clinic as OpenClinic
from ocupipe.clinic.grading import Grader
from ocupipe.model.filters import Filters

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.clinic import Clinic
from support.network import DAY, dataset_of, free_port, orthanc, photograph


class Trial:
    def __init__(self, root: Path, images: int, per_visit: int) -> None:
        self.clinic, self.port, self.pacs_port = Clinic(root), free_port(), free_port()
        self.per_visit, self.visits = per_visit, images // per_visit
        self.acknowledged: dict[str, bytes] = {}
        self.repeats = self.outages = 0
        self.over = threading.Event()
        self.clinic.configure(
            folders=[],
            probe={"diary": None},
            receivers=[{"port": self.port, "callers": {"CAMERA": "Room 1"}, "pipeline": "quick"}],
            outputs=[{"use": "dicom", "host": "127.0.0.1", "port": self.pacs_port, "ae_title": "PACS"}],
        )

    def be_the_camera(self) -> None:
        """It sends each image until that is acknowledged."""
        for visit in range(self.visits):
            serials = range(visit * self.per_visit, (visit + 1) * self.per_visit)
            unsent = [dataset_of(photograph(each, patient=f"P{visit}", eye="RL"[each % 2])) for each in serials]
            while unsent and not self.over.is_set():
                camera = AE("CAMERA")
                camera.add_requested_context(unsent[0].SOPClassUID, unsent[0].file_meta.TransferSyntaxUID)
                association = camera.associate("127.0.0.1", self.port, ae_title="OCUPIPE")
                try:
                    while unsent and association.send_c_store(unsent[0]).get("Status") == 0:
                        self.acknowledged[unsent[0].SOPInstanceUID] = unsent[0].PixelData
                        del unsent[0]
                    self.repeats += bool(unsent)
                except (RuntimeError, ValueError):  # there is no association
                    time.sleep(0.3)
                association.release()

    def be_the_grader(self) -> None:
        with OpenClinic.open(self.clinic.root / "config.yaml") as clinic:
            while not self.over.wait(1):
                ready = "SELECT patient FROM current_visits WHERE state = 'open' AND pictures = ?"
                for row in list(clinic.query(ready, [self.per_visit])):
                    Grader(clinic, "Grader").sign(row["patient"], DAY, "routine")

    def be_the_pacs(self) -> None:
        rng = random.Random(1)
        while not self.over.is_set():
            with orthanc(self.clinic.root, self.pacs_port):
                if self.over.wait(rng.uniform(15, 45)):
                    return
            self.outages += 1
            self.over.wait(rng.uniform(2, 8))

    def progress(self) -> float:
        """Half is receiving and half is sending, so that the kills fall on both."""
        (row,) = self.clinic.query("SELECT count(*) AS sent FROM deliveries WHERE state = 'sent'")
        return (len(self.acknowledged) / self.per_visit + row["sent"]) / (2 * self.visits)

    def run(self, kills: int) -> None:
        daemon, rng = self.clinic.start(), random.Random(2)
        with ThreadPoolExecutor() as threads:
            parts = [threads.submit(each) for each in (self.be_the_camera, self.be_the_grader, self.be_the_pacs)]
            try:
                for step in range(1, kills + 2):
                    while self.progress() < step / (kills + 1):
                        time.sleep(rng.uniform(0, 0.4))
                        for part in (part for part in parts if part.done()):
                            part.result()
                        assert daemon.poll() is None, self.clinic.logged()
                    print(f"{step / (kills + 1):.0%} done", file=sys.stderr, flush=True)
                    if step <= kills:
                        daemon.kill()
                        daemon.wait()
                        daemon = self.clinic.start()
            finally:
                self.over.set()
                self.clinic.close()

    def count(self) -> dict[str, int]:
        stored = Counter[str]()
        with OpenClinic.open(self.clinic.root / "config.yaml") as clinic:
            for result, _ in clinic.find(Filters(status="measured")):
                file = clinic.files.original(result.capture.sha256)
                if file and hashlib.sha256(file.read_bytes()).hexdigest() == result.capture.sha256:
                    kept = dcmread(file)
                    stored[kept.SOPInstanceUID] += kept.PixelData == self.acknowledged.get(kept.SOPInstanceUID)
        with orthanc(self.clinic.root, self.pacs_port) as ask:
            studies = {study["ID"]: study for study in ask("studies?expand")}
            series = ask("series?expand")
        reports = Counter[tuple[str, ...]]()
        for each in series:
            study = studies[each["ParentStudy"]]
            filed = (study["MainDicomTags"][name] for name in ("StudyInstanceUID", "AccessionNumber"))
            reports[study["PatientMainDicomTags"]["PatientID"], *filed] += len(each["Instances"])
        headers = (dataset_of(photograph(0, patient=f"P{visit}")) for visit in range(self.visits))
        due = [(each.PatientID, each.StudyInstanceUID, each.AccessionNumber) for each in headers]
        (tried,) = self.clinic.query("SELECT count(*) AS again FROM deliveries WHERE tries > 1")
        return {
            "images acknowledged": len(self.acknowledged),
            "images sent again after a kill": self.repeats,
            "outages of the PACS": self.outages,
            "reports in the PACS": reports.total(),
            "reports sent again after a try was cut short": tried["again"],
            "FAULT: images lost": sum(not stored[each] for each in self.acknowledged),
            "FAULT: images recorded twice": sum(count > 1 for count in stored.values()),
            "FAULT: reports missing from their study": sum(not reports[each] for each in due),
            "FAULT: reports too many": reports.total() - sum(bool(reports[each]) for each in due),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--per-visit", type=int, default=10, help="images in a visit")
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(Path(scratch), options.images, options.per_visit)
        trial.run(options.kills)
        counts = trial.count()
    print_header(f"After {options.kills} kills", "Count")
    for row in counts.items():
        print_row(row)
    sys.exit(any(count for what, count in counts.items() if what.startswith("FAULT")))


if __name__ == "__main__":
    main()
