"""Queries, lists, flags and exports, on results that the daemon made."""

import csv
import json
import os
from datetime import date

import openpyxl
import pypdf
import pytest

from ocupipe import UsageError
from ocupipe.clinic.reporting import export, write_report
from ocupipe.records import Filters
from support.clinic import json_lines
from support.images import cup_file
from support.screening import FILES, ODD_ID, listed, result_for


@pytest.mark.parametrize(
    ("wanted", "count"),
    [
        ({}, len(FILES)),
        ({"patient": "0819"}, 4),
        ({"patient": "819"}, 0),
        ({"patient": ""}, 0),
        ({"patient": "' OR 1=1 --"}, 0),
        ({"patient": "0819", "eye": "os"}, 2),
        ({"since": "2026-03-02", "until": date(2026, 3, 3)}, 6),
        ({"status": "ungradable"}, 2),
        ({"folder": "in", "pipeline": "quick", "subject": "fundus"}, 11),
        ({"folder": "Room 1", "flagged": True}, 4),
        ({"where": ["vcdr>=0.5", "vcdr < .7"]}, 4),
        ({"where": "cup_height_mm>1.3"}, 1),
        ({"where": ["confidence<0.7"]}, 1),
        ({"where": ["pupil_diameter_px>0"]}, 0),
    ],
)
def test_filters(records, wanted, count):
    assert len(list(records.find(**wanted))) == count


@pytest.mark.parametrize(
    ("wanted", "phrase"),
    [
        ({"where": ["vdcr>0.7"]}, "did you mean 'vcdr'"),
        ({"where": ["vcdr>0,7"]}, "cannot read"),
        ({"where": ["vcdr>0; DROP TABLE captures"]}, "cannot read"),
        ({"since": "01/03/2026"}, "write it as 2026-03-01"),
        ({"status": "ungradeable"}, "did you mean 'ungradable'"),
        ({"pipeline": "quik"}, "did you mean 'quick'"),
        ({"folder": "Room 9"}, "did you mean 'Room 1'"),
    ],
)
def test_a_slip_in_a_filter_is_an_error_and_not_an_empty_answer(records, wanted, phrase):
    with pytest.raises(UsageError, match=phrase):
        list(records.find(**wanted))


def test_the_lists_answer_the_weeks_questions(records):
    today = date.today().isoformat()
    assert listed(records, "flagged", "patient", "flags") == [
        (ODD_ID, "large cup, thin rim"),
        ("77", "large cup"),
        ("0819", "asymmetry, rise"),
    ]
    assert listed(records, "retakes", "patient", "eye", "reason") == [("77", "OS", "Refused as ordered.")]
    assert listed(records, "history", "eye", "vcdr", patient="77") == [("OD", 0.75)]
    assert listed(records, "asymmetry", "day", "difference", "flagged") == [
        ("2026-03-01", 0.22, 1),
        ("2025-03-01", 0.02, 0),
    ]
    assert listed(records, "rises", "patient", "eye", "rise") == [("0819", "OD", 0.26)]
    assert listed(records, "incomparable", "patient", "day", "obstacle") == [("5", today, "no capture time")]
    assert listed(records, "incomplete", "patient", "missing_eye", until="2026-03-02") == [("77", "OS")]
    assert listed(records, "identities", "path", "problem") == [("IMG.png", "no patient and no eye")]
    assert listed(records, "cameras", "camera", "images", "ungradable_share") == [("Room 1", 12, 0.17)]
    assert listed(records, "cameras", "images", "ungradable", since="2026-03-02", until="2026-03-02") == [(3, 1)]
    assert list(records.query("SELECT * FROM cameras")) == list(records.listing("cameras"))


def test_flags_follow_the_config_without_reanalysis(screening):
    analyses = screening.query("SELECT * FROM analyses")
    screening.configure(flags={"vcdr": 0.8, "asymmetry": 0.3, "rim": None, "rise": 0.3})
    assert [(r["patient"], r["flags"]) for r in json_lines(screening.command("results", "--flagged", "--json"))] == [
        (ODD_ID, "large cup")
    ]
    assert screening.query("SELECT * FROM rises") == []
    assert screening.query("SELECT * FROM analyses") == analyses


def test_a_changed_pipeline_makes_visits_incomparable_until_the_listed_line_is_run(screening, records):
    screening.configure(probe={"offset": 1})
    screening.drop("0819_20260901_OS.png", cup_file(20, 0.66))
    screening.once()
    assert listed(records, "rises", "eye") == [("OD",)]
    (remedy,) = {row["remedy"] for row in records.listing("incomparable", patient="0819")}
    earlier = screening.query("SELECT * FROM analyses")
    for file in screening.inbox.glob("0819*"):
        file.unlink()
    assert screening.command(*remedy.split()[1:]).returncode == 0
    assert listed(records, "incomparable", "eye", patient="0819") == []
    assert sorted(listed(records, "rises", "eye", "rise")) == [("OD", 0.26), ("OS", 0.24)]
    assert screening.query("SELECT * FROM analyses")[: len(earlier)] == earlier
    assert "up to date" in screening.command("reprocess").stdout


def test_query_prints_an_object_for_each_row(screening):
    sql = "SELECT patient, count(*) AS n, x'ff' AS blob FROM results, json_each('[1]') WHERE patient = '0819'"
    assert json_lines(screening.command("query", sql, "--json")) == [{"patient": "0819", "n": 4, "blob": "ff"}]
    assert "asymmetry" in screening.command("list", "flagged", "--patient", "0819").stdout


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM captures",
        "WITH x AS (SELECT 1) UPDATE measurements SET value = 0",
        "SELECT 1; DROP TABLE reviews",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = DELETE",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/other.db'",
        "CREATE TEMP TABLE t (a)",
        "SELECT 1 AS a, 2 AS a",
        "SELEC 1",
    ],
)
def test_a_query_can_change_nothing(records, screening, sql):
    before = screening.rows()
    with pytest.raises(UsageError):
        list(records.query(sql.format(folder=screening.root)))
    assert (screening.rows(), (screening.root / "other.db").exists()) == (before, False)


def test_exports_keep_ids_as_text_and_make_no_formula(records, opened, tmp_path):
    files = {form: tmp_path / f"out/results.{form}" for form in ("csv", "json", "xlsx")}
    assert [export(opened, file, form, Filters(flagged=True)).count for form, file in files.items()] == [4, 4, 4]
    exact = result_for(records, "0819_20260301_OD.png")["measurements"]["vcdr"]

    assert files["csv"].read_bytes().startswith(b"\xef\xbb\xbf")
    rows = {row["patient"]: row for row in csv.DictReader(files["csv"].read_text("utf-8-sig").splitlines())}
    assert (rows.keys(), float(rows["0819"]["vcdr"])) == ({"0819", "77", f"'{ODD_ID}"}, exact)

    header, *cells = openpyxl.load_workbook(files["xlsx"]).active.rows
    assert {(row[0].value, row[0].data_type) for row in cells} == {("0819", "s"), ("77", "s"), (ODD_ID, "s")}
    column = [cell.value for cell in header].index("cup_height_mm")
    assert {row[column].data_type for row in cells} == {"n"}

    assert json.loads(files["json"].read_bytes()) == list(records.find(flagged=True))
    assert os.name != "posix" or {file.stat().st_mode & 0o777 for file in files.values()} == {0o600}
    assert set((tmp_path / "out").iterdir()) == set(files.values())


@pytest.mark.parametrize("target", ["ocupipe.db", "config.yaml", "in/results.csv", "store/results.csv"])
def test_an_export_never_lands_where_it_would_do_harm(opened, screening, target):
    with pytest.raises(UsageError, match="write elsewhere"):
        export(opened, screening.root / target, "csv")


def test_the_export_command_takes_the_filters(screening):
    assert screening.command("export", "--format", "json", "--out", "a.txt", "--where", "vcdr>0.8").returncode == 0
    assert [record["patient"] for record in json.loads((screening.root / "a.txt").read_bytes())] == [ODD_ID]


def test_a_report_has_a_page_for_each_visit(screening):
    assert screening.command("report", "--patient", "0819", "--out", "r.pdf").returncode == 0
    second, first = pypdf.PdfReader(screening.root / "r.pdf").pages
    for phrase in (
        "0819",
        "2026-03-01",
        "0.66",
        "0.44",
        "Flagged for review: asymmetry",
        "Not a medical device",
        "fingerprint",
    ):
        assert phrase in second.extract_text()
    assert ("Flagged" in first.extract_text(), len(second.images)) == (False, 5)


def test_an_id_in_another_script_survives_in_the_report(opened, tmp_path):
    write_report(opened, ODD_ID, tmp_path / "r.pdf")
    assert ODD_ID in pypdf.PdfReader(tmp_path / "r.pdf").pages[0].extract_text()
    with pytest.raises(UsageError, match="leading zeros"):
        write_report(opened, "819", tmp_path / "none.pdf")
