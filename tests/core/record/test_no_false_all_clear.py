"""Ways in which a flag, a retake or an image could be hidden by another image or by a new analysis."""

import shutil
import time

import numpy as np
import pytest

from ocupipe.store.derived import derived_faults
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.clinic import PLUGINS
from support.images import cup_file, dicom, encoded, probe_pixels, retina
from support.network import Office, Recorder, photograph
from support.plugins.probe import REFUSE

RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"
VISIT = "SELECT flags, remarks FROM visits ORDER BY day DESC LIMIT 1"


@pytest.fixture
def office(tmp_path):
    made = Office(tmp_path, outputs=[{"use": "folder", "path": "out"}], flags={"rim": None})
    shutil.copy(PLUGINS.parent / "more_plugins/examinations.py", tmp_path / "plugins")
    yield made
    assert not derived_faults(made.clinic.database, repair=False)
    made.stop()


def black(serial, shape):
    return encoded(np.random.default_rng(serial).integers(0, 4, (*shape[:2], 3), np.uint8), "PNG")


@pytest.mark.parametrize(("other", "flags"), [(LEFT, "OD: asymmetry"), ("0819_20250301_OD.png", "OD: rise")])
def test_a_second_image_that_agrees_does_not_hide_one_that_a_comparison_flags(office, other, flags):
    value = 0.52 if other == LEFT else 0.47
    office.drop_all({other: cup_file(1, 0.3), RIGHT: cup_file(2, value, 0.7)})
    office.drop("0819_20260301_OD_2.png", cup_file(3, value - 0.06, 0.9))
    assert office.rows(VISIT)[0][0] == flags
    office.review("select", "OD_2.png")
    assert office.rows(VISIT)[0][0] is None


def test_a_visit_is_not_all_clear_while_one_of_its_images_waits_for_analysis(office):
    office.drop_all({RIGHT: cup_file(1, 0.3), LEFT: cup_file(2, 0.3)})
    office.arrive("0819_20250301_OS.png", cup_file(3, 0.3))
    office.arrive("1_20260301_OD.png", cup_file(4, 0.3))
    assert office.rows(VISIT) == [(None, None)]
    office.arrive("0819_20260301_OD_2.png", cup_file(5, 0.3))
    assert office.rows(VISIT) == [(None, "an image of OD still waits for a pipeline")]
    assert not derived_faults(office.clinic.database, repair=False)
    office.work()
    assert office.rows("SELECT remarks FROM visits WHERE pictures = 3") == [(None,)]


def test_flags_stay_when_the_new_pipeline_does_not_measure_their_quantity(office):
    office.drop_all({RIGHT: cup_file(1, 0.8), LEFT: cup_file(2, 0.3)})
    office.configure(pipelines={"quick": {"method": "constant"}})
    office.reprocess()
    ((flags, remarks),) = office.rows(VISIT)
    assert flags == "OD: large cup, asymmetry"
    assert "OD was flagged for large cup, which cannot be checked now" in remarks


def test_infrared_images_do_not_replace_black_photographs_in_the_same_folder(office):
    office.configure({"pipeline": ["auto"]})
    office.drop_all({RIGHT: black(1, retina().shape), LEFT: black(2, retina().shape)})
    office.drop("0819_20260301_OD_ir.png", encoded(synthetic_eye(), "PNG"))
    office.drop("0819_20260301_OS_ir.png", encoded(synthetic_eye()[:, ::-1].copy(), "PNG"))
    assert office.rows(VISIT) == [(None, "OD is not measured (auto); OS is not measured (auto)")]
    office.sign(decision="retake", eyes=["OD"])
    office.drop("0819_20260302_OD_ir.png", encoded(synthetic_eye(), "JPEG", quality=95))
    assert office.rows("SELECT eye FROM followups ORDER BY eye") == [("OD",), ("OS",)]
    office.drop("0819_20260302_OD.png", encoded(retina()[:, ::-1], "PNG"))
    assert office.rows("SELECT eye FROM followups") == [("OS",)]


def test_the_retake_of_a_black_infrared_image_names_its_modality(office):
    office.configure({"pipeline": ["ir"]})
    office.drop(RIGHT, black(1, (300, 400)))
    assert office.rows("SELECT eye, modality FROM followups") == [("OD", "ir")]
    office.drop("0819_20260302_OD.png", encoded(synthetic_eye(), "PNG"))
    assert office.rows("SELECT * FROM followups") == []


def test_a_black_image_of_another_size_than_the_good_one_is_mentioned(office):
    office.configure({"pipeline": ["auto"]})
    office.drop_all({LEFT: black(1, synthetic_eye().shape), "0819_20260301_OS_2.png": encoded(retina(), "PNG")})
    assert "an unusable image of OS may be of another modality" in office.rows(VISIT)[0][1]


def test_an_older_file_that_arrives_first_does_not_keep_todays_images_out_of_their_visit(office):
    office.drop("1_OD_0.png", cup_file(1, 0.55), saved_at=time.time() - 3 * 86_400)
    office.drop_all({"1_OD.png": cup_file(2, 0.6), "1_OS.png": cup_file(3, 0.3)})
    assert office.rows("SELECT flags, pictures FROM visits") == [("OD: asymmetry", 3)]


def test_a_referral_is_held_if_its_only_image_is_ungradable_and_has_another_name(office):
    office.drop("earlier.dcm", photograph(1, StudyDate="20260101"))
    header = {"PatientID": "0819", "PatientName": "Other^Man", "ImageLaterality": "R", "StudyDate": "20260301"}
    office.drop("later.dcm", dicom(probe_pixels(2, REFUSE), **header))
    (problem,) = office.sign(decision="refer urgently")
    office.send(out := Recorder())
    assert "the identity of an image is in conflict" in problem
    assert (out.tried, office.outstanding("state")) == ([], [("held",)])


def test_rejecting_the_first_result_does_not_make_a_strangers_image_trusted(office):
    office.drop("a.dcm", photograph(1))
    office.drop("b.dcm", photograph(2, PatientName="Other^Person", StudyDate="20260601"))
    office.review("reject", "a.dcm")
    assert office.rows("SELECT path FROM identity_problems") == [("b.dcm",)]
    office.review("exclude", "a.dcm")
    assert office.rows("SELECT path FROM identity_problems") == [("a.dcm",)]
