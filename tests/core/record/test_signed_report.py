"""What a doctor reads in a signed report, and that a registered name reaches nothing else."""

import io

import cv2
import numpy as np
import pytest
from pypdf import PdfReader

from ocupipe.clinic.erasing import forget
from ocupipe.clinic.register import import_patients
from ocupipe.clinic.reporting import patient_report
from ocupipe.model.messages import SCOPE, GraderFinding
from ocupipe.model.people import Actor
from ocupipe.reports.side_by_side import side_by_side
from support.bench import DAY, Bench
from support.images import HALF, cup_file, cup_pixels, encoded


def grainy_photograph(serial, vcdr):
    """Noise, which compresses far worse than a retina."""
    noise = np.random.default_rng(serial).integers(30, 255, (500, 650, 3), np.uint8)
    pixels = cv2.resize(noise, None, fx=2, fy=2)
    pixels[:40, :40] = cup_pixels(serial, vcdr)
    return encoded(pixels, "BMP")


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path, clinic_name="Riverside")
    register = tmp_path / "patients.csv"
    register.write_text(f"patient,name,birth_date,date,IOP\n0819,Zoe Quillfeather,1951-04-23,{DAY},27\n")
    import_patients(made.clinic, register, Actor("the test"))
    yield made
    made.stop()


def test_the_decision_and_findings_come_first_and_two_eyes_stay_under_600_kb(bench):
    bench.drop("0819_20250301_OD.png", cup_file(3, 0.4))
    bench.drop_all(
        {"0819_20260301_OD.bmp": grainy_photograph(1, 0.7), "0819_20260301_OS.bmp": grainy_photograph(2, 0.4)}
    )
    bench.sign(decision="refer", note="a notch", findings=[GraderFinding("OS", "retinopathy")])
    pdf = patient_report(bench.clinic, bench.clinic.record_of("0819"), Actor("the test"))
    *latest, _ = PdfReader(io.BytesIO(pdf)).pages
    text = " ".join(" ".join(page.extract_text() for page in latest).split())
    in_order = ["Riverside", "Zoe Quillfeather", "1951-04-23", "Decision: refer", "a notch", "(OS): retinopathy"]
    in_order += ["IOP: 27", SCOPE, "Vertical cup/disc 0.70", "Trend"]
    assert sorted((each for each in in_order if each in text), key=text.index) == in_order, text
    assert "not reviewed" not in text.lower()
    assert (
        sum(image.image.width / image.image.height == pytest.approx(1.3, abs=0.01) for image in latest[0].images) == 2
    )
    assert len(pdf) < 600_000


def report_text(bench):
    pdf = patient_report(bench.clinic, bench.clinic.record_of("0819"), Actor("the test"))
    return " ".join(" ".join(page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages).split())


def test_a_damaged_overlay_does_not_stop_the_report(bench):
    bench.drop("0819_20260301_OD.png", cup_file(1, 0.7))
    (bench.clinic.files.root / bench.result("OD.png").analysis.artifacts["overlay"]).write_bytes(b"damaged")
    assert "Vertical cup/disc 0.70" in report_text(bench)


def test_a_reopened_visit_says_that_its_new_image_was_not_reviewed(bench):
    bench.drop("0819_20260301_OD.png", cup_file(1, 0.4))
    bench.sign()
    bench.drop("0819_20260301_OS.png", cup_file(2, 0.4))
    assert "Not reviewed" in report_text(bench)


def test_a_graders_outlines_make_only_their_own_figures_comparable_across_fingerprints(bench):
    bench.drop("0819_20250301_OD.png", cup_file(1, 0.4))
    bench.configure(pipelines={"quick": {"method": "probe", "offset": 1}})
    bench.drop("0819_20260301_OD.png", cup_file(2, 0.4))
    bench.review("correct", "20260301_OD.png", HALF)
    with bench.clinic.writing() as transaction:
        transaction.exec_driver_sql("INSERT INTO measurements SELECT id, 'swelling_score', id, NULL FROM analyses")
    (eye,) = side_by_side(bench.clinic.record_of("0819")).eyes
    changes = {row.label: row.change for row in eye.rows}
    assert (changes["Vertical cup/disc"], changes["Disc swelling score"]) == ("+0.10", "")


@pytest.mark.parametrize("has_image", [True, False])
def test_forgetting_a_patient_erases_the_registered_details(bench, has_image):
    def traces():
        bench.stop()
        stored = b"".join(file.read_bytes() for file in bench.root.glob("ocupipe.db*")).lower()
        bench.start()
        return [each in stored for each in (b"quillfeather", b"1951-04-23")]

    if has_image:
        bench.drop("0819_20260301_OD.png", cup_file(1, 0.4))
        bench.sign(decision="refer")
    assert traces() == [True, True]
    forget(bench.clinic, "0819")
    assert (traces(), bench.rows("SELECT * FROM unseen_patients")) == ([False, False], [])
