"""`run --table` and `measure_many`: one row for each image and eye."""

import csv
import subprocess
import sys

import pandas
import pytest

import ocupipe
from ocupipe import Quantity, UsageError
from ocupipe.cli import build_app
from ocupipe.console import say_result
from ocupipe.engine.batch import Listing
from ocupipe.engine.scales import scales_by_file
from ocupipe.engine.tables import write_table
from ocupipe.model.catalogue import QuantityCatalogue
from support.clinic import json_lines
from support.images import probe_file
from support.plugins.probe import REFUSE

CATALOGUE = QuantityCatalogue(quantities={"grade": Quantity("grade", "Grade", words=("none", "mild", "severe"))})
READERS = {"csv": pandas.read_csv, "xlsx": pandas.read_excel, "parquet": pandas.read_parquet}


def line(file, pipeline, measurements=None, **values):
    empty = dict.fromkeys(("reason", "patient", "eye", "position", "conflict", "flags", "quality", "confidence"))
    status = "measured" if measurements else "ungradable"
    given = {"file": file, "pipeline": pipeline, "status": status, "measurements": measurements or {}}
    return empty | {"flagged": False} | given | values


def table_of(lines, folder, form="csv"):
    write_table(iter(lines), folder / f"table.{form}", CATALOGUE)
    table = READERS[form](folder / f"table.{form}")
    return table.astype(object).where(table.notna(), None)


@pytest.mark.parametrize("form", READERS)
def test_pipelines_share_a_row_and_a_refusal_keeps_its_reason_and_quality(tmp_path, form):
    if form == "parquet":
        pytest.importorskip("pyarrow")
    lines = [
        line("a", "one", {"x": 1, "grade": 2}, quality=0.9, flagged=True, flags="large"),
        line("a", "two", {"x": 2.5, "kind": "wet"}, quality=0.9),
        line("b", "one", reason="Too dark.", quality=0.1),
        line("b", "two", {"x": 4, "kind": "dry", "late": 7}),
        line("notes.txt", "one", status="skipped"),
    ]
    table = table_of(lines, tmp_path, form)
    columns = ["file", "one.x", "two.x", "grade", "grade_label", "kind", "late", "quality", "flags", "reason"]
    assert table[columns].to_numpy().tolist() == [
        ["a", 1, 2.5, 2, "severe", "wet", None, 0.9, "large", None],
        ["b", None, 4, None, None, "dry", 7, 0.1, None, "one: Too dark."],
    ]
    assert (table["one.status"].tolist(), "x" in table) == (["measured", "ungradable"], False)


def test_each_eye_has_a_row_and_a_whole_images_measurement_is_given_to_neither(tmp_path):
    eyes = [line("a", "split", {"x": x}, position=position) for x, position in ((1, "left"), (2, "right"))]
    table = table_of([line("a", "refuses", reason="No."), *eyes, line("a", "whole", {"y": 3})], tmp_path)
    assert table[["position", "x", "y", "reason"]].to_numpy().tolist() == [
        ["left", 1, None, "refuses: No."],
        ["right", 2, None, "refuses: No."],
        [None, None, 3, None],
    ]


def test_a_shared_key_has_one_column(tmp_path):
    lines = [line("a", "one", {"x": 1}, camera=None), line("a", "two", {"y": 1}, camera="Room 1")]
    write_table(lines, tmp_path / "table.csv", CATALOGUE, shared={"camera": str})
    assert pandas.read_csv(tmp_path / "table.csv").filter(like="camera").to_dict("list") == {"camera": ["Room 1"]}


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    lines = [line("=1+1.png", "one", {"x": -1}, patient="0819")]
    write_table(lines, tmp_path / "table.csv", CATALOGUE)
    (row,) = csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    assert (row["file"], row["patient"], row["x"]) == ("'=1+1.png", "0819", "-1.0")
    assert table_of(lines, tmp_path, "xlsx")["file"].tolist() == ["=1+1.png"]


def test_the_terminal_shows_a_numbers_word(capsys):
    say_result(line("a", "one", {"grade": 2.0}), CATALOGUE, as_json=False)
    assert "grade=2 (severe)" in capsys.readouterr().out


@pytest.fixture
def cohort(clinic):
    for name, serial, order in (("1_OD.png", 1, 0), ("2_OS.png", 2, 0), ("3_OD.png", 3, REFUSE)):
        clinic.drop(name, probe_file(serial, order))
    (clinic.root / "scales.csv").write_text("file,mm_per_pixel\n1_OD.png,0.01\nin/2_OS.png,0.02\n")
    return clinic


def test_run_and_measure_many_give_the_same_table_from_a_script_without_a_main_guard(cohort):
    options = "--pipeline", "quick", "--pipeline", "other", "--scales", "scales.csv"
    finished = cohort.command("run", "in", *options, "--table", "out/table.csv", "--json")
    assert [each["pipeline"] for each in json_lines(finished)] == ["quick", "other"] * 3
    table = pandas.read_csv(cohort.root / "out/table.csv")
    assert table[["eye", "quick.serial", "other.serial", "quick.disc_height_mm"]][:2].to_numpy().tolist() == [
        ["OD", 1, 1001, 0.5],
        ["OS", 2, 1002, 1],
    ]
    assert (table.status[2], table.reason[2]) == ("ungradable", "Refused as ordered.")
    call = (
        "ocupipe.measure_many('in', ['quick', 'other'], workers=1, mm_per_pixel={'1_OD.png': 0.01, '2_OS.png': 0.02})"
    )
    (cohort.root / "script.py").write_text(f"import ocupipe\n{call}.to_csv('many.csv', index=False)")
    subprocess.run([sys.executable, "script.py"], cwd=cohort.root, check=True, timeout=120)
    pandas.testing.assert_frame_equal(pandas.read_csv(cohort.root / "many.csv"), table)


@pytest.mark.parametrize(
    ("scales", "phrase"),
    [
        ({"1_OD.png": 0.01}, "fits both"),
        ({"nothing.png": 0.01}, "none of the files"),
        ({"2_OS.png": 6}, "at most 1 millimetre"),
        ({"2_OS.png": float("nan")}, "above 0"),
        ({"2_OS.png": 0.01, "in/2_OS.png": 0.02}, "two different scales"),
    ],
)
def test_a_scale_that_is_ambiguous_or_impossible_is_refused(cohort, scales, phrase):
    cohort.drop("later/1_OD.png", probe_file(4))
    with pytest.raises(UsageError, match=phrase):
        scales_by_file(scales, Listing([cohort.inbox]))


def test_measure_names_measure_many_for_a_folder_several_files_or_several_pipelines(tmp_path):
    for arguments in ([tmp_path], [["a.png", "b.png"]], [tmp_path.glob("*")], ["a.png", ["fundus", "ir"]]):
        with pytest.raises(UsageError, match=r"ocupipe\.measure_many"):
            ocupipe.measure(*arguments)


def test_an_option_that_takes_one_value_is_refused_when_it_is_repeated():
    app = build_app()
    for option, arguments in {
        "--table": "run in --pipeline a --pipeline b --table=a.csv --table b.csv",
        "--patient": "forget --patient 0819 --patient 0820 --yes",
        "--role": "users add Ada --role viewer --role admin",
    }.items():
        with pytest.raises(UsageError, match=f"{option} is given 2 times"):
            app(arguments.split(), standalone_mode=False)
