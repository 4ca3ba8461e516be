"""Identity follows from the stored claims, and survives mistakes and moves."""

import pytest

from ocupipe.model.filters import Filters
from ocupipe.reports.side_by_side import side_by_side
from ocupipe.reports.trends import trends_of
from support.clinic import DATED, PATTERN
from support.images import cup_file, cup_pixels, dicom, probe_file, probe_pixels
from support.plugins.probe import LOOKS_LEFT, RAISE

LOOSE = r"(?P<patient>\d+)_(?P<eye>OD|OS)"


def visit(serial, vcdr, day, **tags):
    return dicom(cup_pixels(serial, vcdr), PatientID="7", ImageLaterality="R", StudyDate=day, **tags)


@pytest.mark.parametrize(
    ("tag", "first", "second", "words"),
    [
        ("IssuerOfPatientID", "North", "South", "issuers"),
        ("PatientName", "Secret^One", "Secret^Two", "names"),
        ("PatientBirthDate", "19500101", "19840612", "birth dates"),
    ],
)
def test_two_people_under_one_id_are_a_conflict_and_have_no_trend(bench, tag, first, second, words):
    bench.drop_all(
        {"a.dcm": visit(1, 0.3, "20240301", **{tag: first}), "b.dcm": visit(2, 0.6, "20250301", **{tag: second})}
    )
    assert bench.rows("SELECT conflict, flags FROM results ORDER BY day") == [
        (None, None),
        (f"this ID is used with different {words}", None),
    ]
    assert all(len(line.points) == 1 for lines in trends_of(bench.clinic.record_of("7")).values() for line in lines)
    assert bench.rows("SELECT value FROM claims WHERE value LIKE '%secret%' OR value LIKE '1984-%'") == []
    bench.review("correct_identity", "b.dcm", "8")
    assert bench.rows("SELECT DISTINCT conflict FROM results") == [(None,)]


def test_one_name_as_two_devices_write_it_is_no_conflict(bench):
    for serial, name in enumerate(("MÜLLER^ANNA^^^", "Muller^Anna^B.^Dr")):
        bench.drop(
            f"{serial}.dcm",
            visit(serial, 0.3 + 0.3 * serial, f"202{serial}0301", SpecificCharacterSet="ISO_IR 192", PatientName=name),
        )
    assert bench.rows("SELECT conflict, flags FROM results ORDER BY day") == [(None, None), (None, "rise")]


@pytest.mark.parametrize("day", ["19700101", "20000103", "20990301"])
def test_an_implausible_date_is_a_conflict_until_it_is_corrected(bench, day):
    bench.drop_all({"1_20240301_OD.png": cup_file(1, 0.3), f"1_{day}_OD.png": cup_file(2, 0.6)})
    ((problem,),) = bench.rows("SELECT problem FROM identity_problems WHERE is_conflict")
    assert day[:4] in problem
    assert bench.rows("SELECT obstacle FROM incomparable_visits") == [("identity in conflict",)]
    bench.review("correct_identity", f"{day}_OD.png", taken="2025-03-01")
    assert bench.rows("SELECT day, rise FROM rises") == [("2025-03-01", 0.3)]


def test_two_tags_that_name_different_eyes_are_a_conflict(bench):
    bench.drop("a.dcm", visit(1, 0.3, "20240301", Laterality="L"))
    assert bench.rows("SELECT eye, conflict LIKE 'eye is OD%but OS%' FROM results") == [(None, 1)]


@pytest.mark.parametrize(
    "corrected", [PATTERN, PATTERN.replace(r"\d+", r"\d{4}")], ids=["put back", "tightened otherwise"]
)
def test_what_a_loosened_pattern_claimed_is_taken_back(bench, corrected):
    bench.configure({"name_pattern": PATTERN})
    bench.drop_all({"0700_20260301_OD.png": probe_file(1), "0819_OD.png": probe_file(2)})
    bench.configure({"name_pattern": LOOSE})
    assert bench.rows("SELECT patient FROM results") == [("20260301",), ("0819",)]
    bench.configure({"name_pattern": corrected})
    assert bench.rows("SELECT patient FROM results") == [(None,), ("0819",)]


def test_a_cameras_new_naming_orphans_no_older_capture(bench):
    bench.drop("0819_OD.png", probe_file(1))
    bench.configure({"name_pattern": r"^P(?P<patient>\d+)-(?P<eye>OD|OS)\."})
    bench.drop("P0700-OS.png", probe_file(2))
    bench.configure({"name_pattern": r"^(?P<eye>OD|OS)-(?P<patient>\d+)\."})
    assert bench.rows("SELECT patient, eye FROM results") == [("0819", "OD"), ("0700", "OS")]


def test_correcting_the_patient_leaves_the_warning_about_the_eye(bench):
    bench.drop("1_OD.png", probe_file(1, LOOKS_LEFT))
    bench.review("correct_identity", "OD.png", "2")
    assert bench.rows("SELECT patient, conflict FROM results") == [
        ("2", "eye is OD in the name, but the image looks like OS")
    ]
    bench.review("correct_identity", "OD.png", "", "OD")
    assert bench.rows("SELECT patient, eye, conflict FROM results") == [(None, "OD", None)]


def test_a_renamed_typo_is_listed_under_both_ids_and_counts_for_neither(bench):
    bench.drop("3012_OD.png", cup_file(1, 0.3))
    bench.rename("3012_OD.png", "3021_OD.png")
    for patient in ("3012", "3021"):
        found = [result for result, _ in bench.clinic.find(Filters(patient=patient))]
        assert [(each.patient, bool(each.conflict)) for each in found] == [(None, True)]
        assert len(list(bench.clinic.listing("identities", Filters(patient=patient)))) == 1
        record = bench.clinic.record_of(patient)
        assert (record.visits, list(record.disputed)) == ((), found)


def test_a_dicom_keeps_its_patient_whatever_becomes_of_its_pixels(bench):
    bench.drop("fails.dcm", dicom(probe_pixels(1, RAISE), PatientID="7"))
    bench.drop("cut.dcm", dicom(probe_pixels(2), PatientID="7")[:-900])
    assert bench.rows("SELECT status, patient FROM results") == [("failed", "7"), ("rejected", "7")]


@pytest.mark.parametrize("what", ["clinic", "share"])
def test_a_move_changes_nothing(bench, tmp_path, what):
    sql = "SELECT capture_id, path, present, patient, status, review, flags, duplicate_of FROM results ORDER BY 1"
    bench.drop_all(
        {
            "notes.txt": b"a",
            "1_20240301_OD.png": cup_file(1, 0.3),
            "2_20250301_OD.png": cup_file(2, 0.6),
            "3_OD.png": cup_file(3, 0.3),
        }
    )
    bench.review("correct_identity", "2_20250301_OD.png", "1")
    bench.review("reject", "3_OD.png")
    before = bench.rows(sql)
    bench.stop()
    if what == "clinic":
        bench.root = bench.root.rename(tmp_path / "moved")
    bench.configure({"path": str(tmp_path / "mount")} if what == "share" else {})
    bench.read_all_again()
    assert bench.rows(sql) == before
    bench.drop("1_20260301_OD.png", cup_file(4, 0.6))
    assert bench.rows("SELECT DISTINCT obstacle FROM visit_pairs") == [(None,)]


def test_two_names_can_be_declared_one_camera(bench):
    bench.drop("1_20240301_OD.png", cup_file(1, 0.3))
    bench.configure({"path": "new", "camera": "Room 2", **DATED})
    bench.drop("1_20250301_OD.png", cup_file(2, 0.6))
    assert bench.rows("SELECT obstacle FROM visit_pairs") == [("another camera",)]
    bench.configure(cameras={"Room 2": "in"})
    assert bench.rows("SELECT camera, rise FROM rises") == [("Room 2", 0.3)]


def test_two_devices_that_are_declared_one_camera_have_one_trend_and_a_change(bench):
    def compared():
        record = bench.clinic.record_of("7")
        lines, beside = trends_of(record)[bench.clinic.catalogue.quantity("vcdr")], side_by_side(record)
        return len(lines), beside.eyes[0].obstacle, bench.rows("SELECT obstacle FROM visit_pairs")

    for serial, (maker, day) in enumerate({"Acme": "20240301", "ACME Inc": "20250301"}.items()):
        bench.drop(f"{serial}.dcm", visit(serial, 0.3, day, Manufacturer=maker))
    assert compared() == (2, "another camera", [("another camera",)])
    bench.configure(cameras={"Room 2": ["Acme", "ACME Inc"]})
    assert compared() == (1, None, [(None,)])
