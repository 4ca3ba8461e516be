"""Reviews, and forgetting a patient."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from ocupipe import UsageError
from ocupipe.clinic import Clinic
from ocupipe.clinic.erasing import forget
from ocupipe.clinic.reporting import export
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.geometry import overlap
from ocupipe.model.filters import Filters
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.infrared.synthetic import synthetic_eye, synthetic_mask
from support.bench import Bench
from support.clinic import PLUGINS, eventually
from support.images import DISC, SMALLER, cup_file, dicom, encoded, probe_pixels
from support.screening import FILES, listed, result_for, stored_result

GROWN, CONFIDENT = "0819_20260301_OD.png", "77_20260302_OD_2.png"


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    yield made
    made.stop()


@pytest.fixture
def reviewer(opened):
    return Reviewer(opened, "Dr A")


def test_a_correction_is_what_every_list_shows_and_the_machines_result_stays(opened, records, reviewer, screening):
    before, measurements = result_for(records, GROWN), screening.query("SELECT * FROM measurements")
    reviewer.correct(stored_result(opened, GROWN), SMALLER, "too generous")
    after = result_for(records, GROWN)
    assert (after["measurements"]["vcdr"], after["machine_vcdr"]) == pytest.approx((0.5, 0.66))
    assert (after["review"], after["reviewer"], after["flagged"]) == ("corrected", "Dr A", False)
    assert after["reviewed_at"]
    assert after["artifacts"]["overlay"] != before["artifacts"]["overlay"]
    assert (listed(records, "rises", "eye"), listed(records, "asymmetry", "difference")[0]) == ([], (0.06,))
    assert screening.query("SELECT * FROM measurements")[: len(measurements)] == measurements


def test_an_accepted_image_stays_flagged_but_leaves_the_list(opened, records, reviewer):
    reviewer.accept(stored_result(opened, CONFIDENT))
    assert listed(records, "flagged", "eye", patient="77") == []
    assert result_for(records, CONFIDENT)["flagged"]


def test_the_flagged_image_counts_for_the_eye_until_a_person_selects_another(opened, records, reviewer):
    reviewer.accept(stored_result(opened, "77_20260302_OD_1.png"))
    assert listed(records, "history", "vcdr", patient="77") == [(0.75,)]
    reviewer.select(stored_result(opened, "77_20260302_OD_1.png"))
    assert listed(records, "history", "vcdr", patient="77") == [(0.5,)]


def test_a_rejected_image_gives_way_and_no_copy_brings_it_back(opened, records, reviewer, screening):
    reviewer.reject(stored_result(opened, CONFIDENT), "lashes")
    screening.drop("later/77_20260302_OD_2.png", FILES[CONFIDENT])
    screening.once()
    rejected = result_for(records, CONFIDENT)
    assert (rejected["status"], rejected["measurements"], rejected["reason"]) == (
        "ungradable",
        {},
        "Rejected in review: lashes",
    )
    assert listed(records, "history", "vcdr", patient="77") == [(0.5,)]
    reviewer.accept(stored_result(opened, CONFIDENT))
    assert listed(records, "history", "vcdr", patient="77") == [(0.75,)]


def test_rejecting_an_eyes_only_image_asks_for_a_retake_and_lifts_the_asymmetry(opened, records, reviewer):
    reviewer.reject(stored_result(opened, "0819_20260301_OS.png"))
    assert listed(records, "retakes", "eye", patient="0819") == [("OS",)]
    assert listed(records, "flagged", "flags", patient="0819") == [("rise",)]


def test_a_corrected_identity_moves_the_result_and_survives_a_rename(opened, records, reviewer, screening):
    reviewer.correct_identity(stored_result(opened, GROWN), " 0042 ", "OS")
    (screening.inbox / GROWN).rename(screening.inbox / "9_20260301_OD.png")
    screening.once()
    assert listed(records, "history", "eye", "vcdr", "review", patient="0042") == [("OS", 0.66, None)]
    assert (listed(records, "rises", "eye"), listed(records, "identities", "path")) == ([], [("IMG.png",)])


def test_a_review_survives_reanalysis(opened, records, reviewer, screening):
    reviewer.accept(stored_result(opened, GROWN))
    screening.configure(probe={"offset": 3.2})
    assert screening.command("reprocess", "--patient", "0819").returncode == 0
    record = result_for(records, GROWN)
    assert (record["measurements"]["vcdr"], record["machine_vcdr"]) == pytest.approx((0.66, 0.76))


def test_a_verdict_on_a_result_that_has_changed_is_refused(opened, reviewer):
    seen = stored_result(opened, GROWN)
    Reviewer(opened, "Dr B").correct(seen, SMALLER)
    with pytest.raises(UsageError, match="has changed"):
        reviewer.accept(seen)


@pytest.mark.parametrize(
    "cup",
    [DISC | {"x": 30}, DISC | {"major": float("nan")}, DISC | {"minor": -3}, DISC | {"angle": "inf"}, {"x": 1}],
)
def test_an_impossible_correction_is_refused(opened, records, reviewer, cup):
    with pytest.raises(UsageError, match="the cup"):
        reviewer.correct(stored_result(opened, GROWN), {"disc": DISC, "cup": cup})
    assert result_for(records, GROWN)["review"] is None


def traced(degrees, drift=0):
    """A line around the disc's centre that starts at a radius of 8, and `drift`s outwards in each turn."""
    turn = np.radians(np.arange(0, degrees, 5))
    radius = 8 + drift * turn / (2 * np.pi)
    return {"points": np.column_stack([20 + radius * np.cos(turn), 20 + radius * np.sin(turn)]).tolist()}


@pytest.mark.parametrize(("degrees", "drift"), [(360, 0), (450, 0), (720, 0), (480, 0.1), (480, -0.1)])
def test_an_outline_that_is_traced_past_its_start_counts_its_area_once(bench, degrees, drift):
    bench.drop(GROWN, FILES[GROWN])
    bench.review("correct", GROWN, {"cup": traced(degrees, drift)})
    values = bench.result(GROWN).values
    assert (values["area_cdr"], values["vcdr"]) == pytest.approx((0.25, 0.5), abs=0.008)


def test_a_valid_outline_is_stored_as_it_was_drawn_and_a_twisted_one_is_refused(bench):
    bench.drop(GROWN, FILES[GROWN])
    notched = [[12, 12], [28, 12], [28, 28], [21, 28], [20, 15], [19, 28], [12, 28]]
    bench.review("correct", GROWN, {"cup": {"points": notched}})
    assert bench.result(GROWN).analysis.shapes["cup"]["points"] == notched
    with pytest.raises(UsageError, match="the cup crosses itself"):
        bench.review("correct", GROWN, {"cup": {"points": [[10, 12], [30, 12], [17, 28], [23, 28]]}})


def test_a_rejected_result_is_corrected_from_the_outlines_that_it_had(bench):
    bench.drop(GROWN, FILES[GROWN])
    bench.review("correct", GROWN, {"disc": DISC | {"major": 30, "minor": 30}})
    bench.review("reject", GROWN, by="Dr B")
    bench.review("correct", GROWN, {"cup": DISC | {"major": 15, "minor": 15}})
    assert bench.result(GROWN).values["vcdr"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "second", [{"modality": "vessels", "cause": "quality"}, {"cause": "quality"}, {}, {"grade": "none"}]
)
def test_a_drawing_never_becomes_a_second_measurement_of_the_same_structures(bench, second):
    shutil.copy(PLUGINS.parent / "more_plugins/examinations.py", bench.root / "plugins")
    pipelines = {"quick": {"method": "probe"}, "second": {"method": "constant", **second}}
    bench.configure({"pipeline": list(pipelines)}, pipelines=pipelines)
    bench.drop(GROWN, FILES[GROWN])
    with pytest.raises(UsageError, match="no outlines to correct"):
        bench.review("correct", GROWN, SMALLER, modality="fundus", pipeline="second")


def test_a_refusal_is_outlined_under_the_pipeline_that_measures_the_disc_and_not_under_the_vessels(bench):
    bench.configure({"pipeline": ["fundus", "fundus-vessels"]})
    bench.drop(GROWN, FILES[GROWN])
    with pytest.raises(UsageError, match="no outlines to correct"):
        bench.review("correct", GROWN, SMALLER, modality="fundus", pipeline="fundus-vessels")
    bench.review("correct", GROWN, SMALLER, modality="fundus", pipeline="fundus")
    assert bench.result(GROWN, "fundus").values["vcdr"] == pytest.approx(0.5)


def test_previewing_an_identity_changes_nothing(opened, reviewer):
    def everything():
        with closing(opened.database.connect()) as connection:
            return list(connection.iterdump())

    before = everything()
    moved, record = reviewer.preview_identity(stored_result(opened, "IMG.png"), "0819", taken="2026-03-01")
    assert (moved.visit_id, len(record.visits[-1].results)) == (record.visit_on("2026-03-01").id, 3)
    assert everything() == before


def test_a_correction_may_remove_the_cup_but_not_the_disc(opened, records, reviewer):
    with pytest.raises(UsageError, match="the disc"):
        reviewer.correct(stored_result(opened, GROWN), {"disc": None})
    reviewer.correct(stored_result(opened, GROWN), {"disc": DISC, "cup": None})
    assert result_for(records, GROWN)["measurements"]["vcdr"] == 0


def test_an_infrared_correction_keeps_the_lids_even_from_a_preview(clinic):
    clinic.configure(folder={"pipeline": "ir"}, keep_originals=False)
    file = clinic.drop("1_OD.png", encoded(synthetic_eye(), "PNG"))
    clinic.once()
    file.unlink()
    with Clinic.open(clinic.root / "config.yaml") as opened:
        (before,) = opened.lines(Filters())
        pupil = before["shapes"]["pupil"] | {"major": 100, "minor": 100, "y": before["shapes"]["pupil"]["y"] + 5}
        Reviewer(opened, "Dr A").correct(stored_result(opened, "1_OD.png"), before["shapes"] | {"pupil": pupil})
        (after,) = opened.lines(Filters())
    assert after["measurements"]["pupil_diameter_px"] == 100
    assert after["measurements"]["mrd1_from_pupil_px"] == pytest.approx(
        before["measurements"]["mrd1_from_pupil_px"] + 5
    )


def test_reviewed_images_become_a_labelled_folder_without_ids(opened, reviewer, tmp_path):
    with pytest.raises(UsageError, match="no accepted or corrected"):
        export(opened, tmp_path / "labelled", "labelled")
    reviewer.correct(stored_result(opened, GROWN), SMALLER)
    reviewer.accept(stored_result(opened, CONFIDENT))
    reviewer.reject(stored_result(opened, "IMG.png"))
    assert export(opened, tmp_path / "labelled", "labelled").count == 2
    labelled = read_labelled(tmp_path / "labelled", "train")
    masks = [example.load()[1] for example in labelled.examples]
    assert (labelled.subject, sorted(np.any(mask == 2, axis=1).sum() for mask in masks)) == ("fundus", [17, 25])
    assert "0819" not in (tmp_path / "labelled/labels.csv").read_text()


def test_a_turned_cameras_images_are_upright_in_a_labelled_folder(clinic):
    clinic.configure(folder={"pipeline": "ir", "turned": 90, "mirrored": True})
    clinic.drop("1_OD.png", encoded(np.rot90(synthetic_eye()[:, ::-1], -1), "PNG"))
    clinic.once()
    with Clinic.open(clinic.root / "config.yaml") as opened:
        Reviewer(opened, "Dr A").accept(stored_result(opened, "1_OD.png"))
        export(opened, clinic.root / "labelled", "labelled")
    pixels, mask = read_labelled(clinic.root / "labelled", "train").examples[0].load()
    assert np.array_equal(pixels[..., 0], synthetic_eye())
    assert overlap(mask == 3, synthetic_mask(76) == 3) > 0.9


def test_forgetting_asks_first(screening):
    assert screening.command("forget", "--patient", "0819", input="n\n").returncode != 0
    assert screening.command("forget", "--patient", "0819", input="").returncode != 0
    assert screening.command("forget", "--patient", "819", "--yes").returncode == 2
    assert len(screening.rows()) == len(FILES)
    assert "Erased 4" in screening.command("forget", "--patient", "0819", input="y\n").stdout


def test_a_forgotten_patient_leaves_no_trace_and_does_not_come_back(screening, opened, records, reviewer):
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
    reviewer.correct(stored_result(opened, "SECRET_20260301_OD.png"), SMALLER, "SECRET note")

    assert forget(opened, "SECRET") == len(theirs)
    assert set((screening.root / "store").glob("*/*")) == before
    screening.close()
    records.close()
    opened.close()
    assert not any(b"SECRET" in file.read_bytes() for file in screening.root.glob("ocupipe.db*"))

    (screening.inbox / "SECRET_20260301_OD.png").rename(screening.inbox / "SECRET_20260301_OD_old.png")
    screening.drop("8_OD.png", b"")
    assert {row["path"] for row in screening.once()} == {*FILES, "8_OD.png"}
