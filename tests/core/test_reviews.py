"""Reviews, and forgetting a patient."""

import numpy as np
import pytest
from ocupipe.records.exporting import export
from ocupipe.records.forgetting import forget
from ocupipe.records.reviewing import Reviewer

from ocupipe import UsageError
from ocupipe.geometry import overlap
from ocupipe.records import Records
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.infrared.synthetic import synthetic_eye, synthetic_mask
from support.clinic import eventually
from support.pictures import DISC, SMALLER, cup_file, dicom, encoded, probe_pixels
from support.screening import FILES, listed, result_for

GROWN, CONFIDENT = "0819_20260301_OD.png", "77_20260302_OD_2.png"


@pytest.fixture
def reviewer(records):
    return Reviewer(records, "Dr A")


def test_a_correction_is_what_every_list_shows_and_the_machines_result_stays(records, reviewer, screening):
    before, measurements = result_for(records, GROWN), screening.query("SELECT * FROM measurements")
    reviewer.correct(before, SMALLER, "too generous")
    after = result_for(records, GROWN)
    assert (after["measurements"]["vcdr"], after["machine_vcdr"]) == pytest.approx((0.5, 0.66))
    assert (after["review"], after["reviewer"], after["flagged"]) == ("corrected", "Dr A", False)
    assert after["reviewed_at"]
    assert after["artifacts"]["overlay"] != before["artifacts"]["overlay"]
    assert (listed(records, "rises", "eye"), listed(records, "asymmetry", "difference")[0]) == ([], (0.06,))
    assert screening.query("SELECT * FROM measurements")[: len(measurements)] == measurements


def test_an_accepted_image_stays_flagged_but_leaves_the_list(records, reviewer):
    reviewer.accept(result_for(records, CONFIDENT))
    assert listed(records, "flagged", "eye", patient="77") == []
    assert result_for(records, CONFIDENT)["flagged"]


def test_the_flagged_shot_speaks_for_the_eye_until_a_person_chooses_another(records, reviewer):
    reviewer.accept(result_for(records, "77_20260302_OD_1.png"))
    assert listed(records, "history", "vcdr", patient="77") == [(0.75,)]
    reviewer.choose(result_for(records, "77_20260302_OD_1.png"))
    assert listed(records, "history", "vcdr", patient="77") == [(0.5,)]


def test_a_rejected_image_gives_way_and_no_copy_brings_it_back(records, reviewer, screening):
    reviewer.reject(result_for(records, CONFIDENT), "lashes")
    screening.drop("later/77_20260302_OD_2.png", FILES[CONFIDENT])
    screening.once()
    rejected = result_for(records, CONFIDENT)
    assert (rejected["status"], rejected["measurements"], rejected["reason"]) == (
        "ungradable",
        {},
        "Rejected in review: lashes",
    )
    assert listed(records, "history", "vcdr", patient="77") == [(0.5,)]
    reviewer.accept(rejected)
    assert listed(records, "history", "vcdr", patient="77") == [(0.75,)]


def test_rejecting_an_eyes_only_image_asks_for_a_retake_and_lifts_the_asymmetry(records, reviewer):
    reviewer.reject(result_for(records, "0819_20260301_OS.png"))
    assert listed(records, "retakes", "eye", patient="0819") == [("OS",)]
    assert listed(records, "flagged", "flags", patient="0819") == [("rise",)]


def test_a_mended_identity_moves_the_result_and_outlasts_a_rename(records, reviewer, screening):
    reviewer.mend(result_for(records, GROWN), " 0042 ", "OS")
    (screening.inbox / GROWN).rename(screening.inbox / "9_20260301_OD.png")
    screening.once()
    assert listed(records, "history", "eye", "vcdr", "review", patient="0042") == [("OS", 0.66, None)]
    assert (listed(records, "rises", "eye"), listed(records, "identities", "path")) == ([], [("IMG.png",)])


def test_a_review_outlasts_reanalysis(records, reviewer, screening):
    reviewer.accept(result_for(records, GROWN))
    screening.configure(probe={"offset": 3.2})
    assert screening.command("reprocess", "--patient", "0819").returncode == 0
    record = result_for(records, GROWN)
    assert (record["measurements"]["vcdr"], record["machine_vcdr"]) == pytest.approx((0.66, 0.76))


def test_a_verdict_on_a_result_that_has_changed_is_refused(records, reviewer):
    seen = result_for(records, GROWN)
    Reviewer(records, "Dr B").correct(seen, SMALLER)
    with pytest.raises(UsageError, match="has changed"):
        reviewer.accept(seen)


@pytest.mark.parametrize(
    "cup",
    [DISC | {"x": 30}, DISC | {"major": float("nan")}, DISC | {"minor": -3}, DISC | {"angle": "inf"}, {"x": 1}],
)
def test_an_impossible_correction_is_refused(records, reviewer, cup):
    with pytest.raises(UsageError, match="the cup"):
        reviewer.correct(result_for(records, GROWN), {"disc": DISC, "cup": cup})
    assert result_for(records, GROWN)["review"] is None


def test_a_correction_may_remove_the_cup_but_not_the_disc(records, reviewer):
    with pytest.raises(UsageError, match="the disc"):
        reviewer.correct(result_for(records, GROWN), {"disc": None})
    reviewer.correct(result_for(records, GROWN), {"disc": DISC, "cup": None})
    assert result_for(records, GROWN)["measurements"]["vcdr"] == 0


def test_an_infrared_correction_keeps_the_lids_even_from_a_preview(clinic):
    clinic.configure(folder={"pipeline": "ir"}, keep_originals=False)
    file = clinic.drop("1_OD.png", encoded(synthetic_eye(), "PNG"))
    clinic.once()
    file.unlink()
    with Records.open(clinic.root / "config.yaml") as records:
        (before,) = records.find()
        pupil = before["shapes"]["pupil"] | {"major": 100, "minor": 100, "y": before["shapes"]["pupil"]["y"] + 5}
        Reviewer(records, "Dr A").correct(before, before["shapes"] | {"pupil": pupil})
        (after,) = records.find()
    assert after["measurements"]["pupil_diameter_px"] == 100
    assert after["measurements"]["mrd1_from_pupil_px"] == pytest.approx(
        before["measurements"]["mrd1_from_pupil_px"] + 5
    )


def test_reviewed_images_become_a_labelled_folder_without_ids(records, reviewer, tmp_path):
    with pytest.raises(UsageError, match="no accepted or corrected"):
        export(records, tmp_path / "labelled", "labelled")
    reviewer.correct(result_for(records, GROWN), SMALLER)
    reviewer.accept(result_for(records, CONFIDENT))
    reviewer.reject(result_for(records, "IMG.png"))
    assert export(records, tmp_path / "labelled", "labelled") == 2
    labelled = read_labelled(tmp_path / "labelled", "train")
    masks = [example.load()[1] for example in labelled.examples]
    assert (labelled.subject, sorted(np.any(mask == 2, axis=1).sum() for mask in masks)) == ("fundus", [17, 25])
    assert "0819" not in (tmp_path / "labelled/labels.csv").read_text()


def test_a_turned_cameras_pictures_are_upright_in_a_labelled_folder(clinic):
    clinic.configure(folder={"pipeline": "ir", "turned": 90, "mirrored": True})
    clinic.drop("1_OD.png", encoded(np.rot90(synthetic_eye()[:, ::-1], -1), "PNG"))
    clinic.once()
    with Records.open(clinic.root / "config.yaml") as records:
        Reviewer(records, "Dr A").accept(next(records.find()))
        export(records, clinic.root / "labelled", "labelled")
    pixels, mask = read_labelled(clinic.root / "labelled", "train").examples[0].load()
    assert np.array_equal(pixels[..., 0], synthetic_eye())
    assert overlap(mask == 3, synthetic_mask(76) == 3) > 0.9


def test_forgetting_asks_first(screening):
    assert screening.command("forget", "--patient", "0819", input="n\n").returncode != 0
    assert screening.command("forget", "--patient", "0819", input="").returncode != 0
    assert screening.command("forget", "--patient", "819", "--yes").returncode == 2
    assert len(screening.rows()) == len(FILES)
    assert "Erased 4" in screening.command("forget", "--patient", "0819", input="y\n").stdout


def test_a_forgotten_patient_leaves_no_trace_and_does_not_come_back(screening, records, reviewer):
    before = set((screening.root / "store").glob("*/*"))
    theirs = {
        "SECRET_20260301_OD.png": cup_file(30, 0.33),
        "unnamed copy.png": cup_file(30, 0.33),
        "SECRET_20260301_OS.png": b"",
        "SECRET_OD.png.part": b"half",
        "3_OD.dcm": dicom(probe_pixels(31), PatientID="SECRET"),
    }
    screening.start()
    for name, content in theirs.items():
        screening.drop(name, content)
    eventually(lambda: len(screening.rows()) == len(FILES) + len(theirs))
    reviewer.correct(result_for(records, "SECRET_20260301_OD.png"), SMALLER, "SECRET note")

    assert forget(records, "SECRET") == len(theirs)
    assert set((screening.root / "store").glob("*/*")) == before
    screening.close()
    records.database.close()
    assert not any(b"SECRET" in file.read_bytes() for file in screening.root.glob("ocupipe.db*"))

    (screening.inbox / "SECRET_20260301_OD.png").rename(screening.inbox / "SECRET_20260301_OD_old.png")
    screening.drop("8_OD.png", b"")
    assert {row["path"] for row in screening.once()} == {*FILES, "8_OD.png"}
