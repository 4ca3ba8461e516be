"""Importing the patient register, as practice systems and spreadsheets save it."""

import logging
from datetime import date, datetime

import openpyxl
import pytest

from ocupipe import UsageError
from ocupipe.clinic import register
from ocupipe.clinic.register_file import read_register
from ocupipe.model.people import Actor, Patient
from ocupipe.model.register import agreeing_claims
from ocupipe_plugins.identity.dicom_header import read_header
from support.bench import DAY, Bench
from support.clinic import json_lines, ocupipe
from support.images import cup_file
from support.network import photograph

PLAIN = 'patient,name,birth_date,iop\n0819,"Müller, Zoë",1954-05-23,18.5\n77,José García,1961-11-02,21\n'
EXPECTED = [("0819", "Müller, Zoë", "1954-05-23", "18.5"), ("77", "José García", "1961-11-02", "21")]


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    yield made
    made.stop()


def imported(bench, text, **options):
    (bench.root / "patients.csv").write_text(text, encoding="utf-8")
    summary = register.import_patients(bench.clinic, bench.root / "patients.csv", Actor("Ann"), **options)
    return summary.added, summary.updated, summary.unchanged


def read(file, content=None, dates=None, encoding=None):
    if content is not None:
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    entries, _ = read_register(file, dates, encoding)
    return [
        (each.patient, *each.details.values(), *(value for day in each.fields.values() for value in day.values()))
        for each in entries
    ]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("ü", "u\u0308").replace("José ", " José\u00a0") + ",,,\n\n",
        "Patient,list\nExported on 2026-03-01\n\n" + PLAIN + "patient,name,birth_date,iop\n",
        "Patient ID\tName\tDOB\tIOP\r\n0819\tMüller, Zoë\t23/05/1954\t18.5\r\n77\tJosé García\t2/11/1961\t21".encode(
            "utf-16"
        ),
        "sep=;\npatient;name;birth_date;iop;\n0819;Müller, Zoë;23.05.1954;18,5;\n77;José García;02.11.1961;21;\n",
        'patient|name|birth_date|iop\n="0819"|Müller^Zoë|19540523|18.5\n\'77|José García|1961-11-02 00:00:00|21',
        'patient,name,birth_date,iop\n0819,"Müller, Zoë",5/23/1954,18.5\n77,José García,11/2/1961,21\n',
        'iop,dob,first name,surname,mrn\n18.5,23-May-1954,Zoë,Müller,0819\n21,"Nov 2, 1961",,José García,77\n',
    ],
)
def test_every_usual_form_of_a_csv_file_gives_the_same_patients(tmp_path, content):
    assert read(tmp_path / "p.csv", content) == EXPECTED


def test_a_workbook_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes about each patient"])
    sheet = book.create_sheet()
    for row in (
        ["Patient list"],
        [None, "Patient", "Name", "Birth date", "IOP"],
        [None, 819, "Müller, Zoë", datetime(1954, 5, 23), 18.5],
        [None, 77.0, "José García", date(1961, 11, 2), 21],
    ):
        sheet.append(row)
    sheet["B3"].number_format = "0000"
    book.save(tmp_path / "p.xlsx")
    assert read(tmp_path / "p.xlsx") == EXPECTED
    sheet["B4"] = 12345678901234567
    book.save(tmp_path / "p.xlsx")
    with pytest.raises(UsageError, match="line 4: a spreadsheet has turned the ID into the number"):
        read(tmp_path / "p.xlsx")
    with pytest.raises(UsageError, match="not a valid xlsx"):
        read(tmp_path / "p.xlsx", (tmp_path / "p.xlsx").read_bytes()[:900])


def test_a_number_gets_a_decimal_point_unless_it_is_ambiguous(tmp_path):
    content = "patient;a;b;c;d;e\n1;1.200,5;1 200,5;1,200.5;\uff11\uff18,5;1,200\n"
    assert read(tmp_path / "p.csv", content) == [("1", "1200.5", "1200.5", "1200.5", "18.5", "1,200")]


def test_an_ambiguous_date_or_encoding_is_read_as_the_user_says(tmp_path):
    content = "patient,birth_date\n1,01/02/1960\n"
    with pytest.raises(UsageError, match=r"line 2: .*01/02/1960.*--dates day-first"):
        read(tmp_path / "p.csv", content)
    assert read(tmp_path / "p.csv", dates="day-first") == [("1", "1960-02-01")]
    assert read(tmp_path / "p.csv", dates="month-first") == [("1", "1960-01-02")]
    assert read(tmp_path / "p.csv", "patient,name\n1,Wałęsa".encode("cp1250"), encoding="cp1250") == [("1", "Wałęsa")]


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        (",Secret Name,1960-01-01,1", "line 4: the patient's ID is empty"),
        ("5,Secret Name,1960-02-30,1", "line 4: the birth date is not a valid date"),
        ("5,Secret Name,23/04/61,1", "line 4: .* four-digit year"),
        ("5,Secret Name,22394,1", "line 4: the birth date is a plain number"),
        ("5,Secret Name,2999-01-01,1", "line 4: the birth date is in the future"),
        ("5,Secret, Name,1960-01-01,1", "line 4: column 5 has a value, but no heading"),
        ('5,"Secret Name,1960-01-01,1\n6,B,,', "line 4: a quotation mark"),
        ('6,"Two\nlines",,\n77,Secret Name,,', "line 6: line 3 has the same patient with another value of 'name'"),
        ("1.23E+15,Secret Name,,", "line 4: a spreadsheet has turned the ID"),
        ("Total,,,39.5", "line 4: 'Total' is not a patient's ID"),
        ("2 patients were exported", "line 4: it has one cell"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_not_by_its_patient(tmp_path, row, phrase):
    with pytest.raises(UsageError, match=phrase) as raised:
        read(tmp_path / "p.csv", PLAIN + row)
    assert "Secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [("", "no column called 'patient'"), ("patient,name\n", "no row"), ("patient,IOP,iop\n1,2,3", "two columns")],
)
def test_a_file_without_a_usable_table_is_refused(tmp_path, content, phrase):
    with pytest.raises(UsageError, match=phrase):
        read(tmp_path / "p.csv", content)


def test_importing_again_updates_and_a_bad_file_changes_nothing(bench):
    assert imported(bench, PLAIN) == (2, 0, 0)
    assert imported(bench, PLAIN) == (0, 0, 2)
    assert imported(bench, "patient,IOP,Post'code\n0819,,01234\n819,n/a,\n") == (1, 1, 0)
    expected = [
        ("0819", "Müller, Zoë", None, "01234"),
        ("77", "José García", 21, None),
        ("819", None, None, None),
    ]
    assert bench.rows("SELECT patient, name, iop, post_code FROM patients ORDER BY 1") == expected
    with pytest.raises(UsageError, match="nothing was imported"):
        imported(bench, "patient,name,birth_date\n0819,Other,\n9,New,never\n")
    assert bench.rows("SELECT patient, name, iop, post_code FROM patients ORDER BY 1") == expected


def test_dated_fields_join_the_results_of_their_day(bench):
    bench.drop("0819_20260301_OD.png", cup_file(1, 0.4))
    imported(bench, f"patient,date,IOP (mmHg)\n0819,{DAY},24\n0819,2026-06-01,9\n5,{DAY},30\n")
    joined = "SELECT patient, iop_mmhg, vcdr FROM results JOIN patient_days USING (patient, day) WHERE iop_mmhg > 21"
    assert bench.rows(joined) == [("0819", 24, 0.4)]
    assert bench.rows("SELECT iop_mmhg FROM patients WHERE patient = '0819'") == [(9,)]
    assert bench.clinic.record_of("0819").patient.fields_by_day[DAY] == {"IOP (mmHg)": "24"}
    assert [each.id for each in register.patients_without_visit(bench.clinic)] == ["5"]


def test_a_patient_is_listed_as_unseen_exactly_while_no_image_is_in_a_visit(bench):
    def unseen():
        return [each.id for each in register.patients_without_visit(bench.clinic)]

    bench.drop("1_20260301_OD.png", cup_file(1, 0.4))
    imported(bench, "patient\n1\n2\n3\n")
    assert unseen() == ["2", "3"]
    bench.sign("1")
    bench.review("correct_identity", "1_20260301_OD.png", "2")
    assert unseen() == ["1", "3"]
    bench.review("undo", "1_20260301_OD.png")
    imported(bench, "patient,name\n1,A\n2,B\n")
    assert unseen() == ["2", "3"]


@pytest.mark.parametrize(
    ("registered", "in_header", "agrees"),
    [
        ("Dr. Zoë Anna Müller", "MULLER^ZOE", True),
        ("Müller, Zoë", "Mueller^Zoe^Anna^Dr", True),
        ("Zoë Müller", "Müller^Z.", True),
        ("Zoë Müller", "Zoe Muller", True),
        ("Seán O'Brien-Smith", "OBrien^Sean", True),
        ("Søren Wałęsa", "Walesa^Soren", True),
        ("Zoë Müller", "Müller^Peter", False),
        ("Zoë Müller", "Müller^P", False),
        ("Zoë Müller", "Meier^Zoë", False),
    ],
)
def test_a_header_agrees_if_it_only_leaves_out_parts_of_the_name(registered, in_header, agrees):
    header = read_header(photograph(1, PatientName=in_header))
    (claim,) = (each for each in header if each.field == "person_name")
    assert (claim in agreeing_claims(Patient(1, "0819", name=registered))) == agrees


def test_a_header_that_contradicts_the_register_is_a_conflict_until_the_register_is_corrected(bench, caplog):
    caplog.set_level(logging.DEBUG)
    bench.drop("a.dcm", photograph(1, PatientName="Muller^Zoe"))
    imported(bench, PLAIN)
    assert "different birth dates in the header and in the patient register" in bench.result("a.dcm").conflict
    imported(bench, "patient,birth_date\n0819,1954-05-06\n")
    bench.drop("b.dcm", photograph(2, eye="L", PatientName="Muller^Peter"))
    assert bench.result("a.dcm").conflict is None
    assert "different names" in bench.result("b.dcm").conflict
    written = caplog.text + str(bench.rows("SELECT * FROM audit")) + str(bench.rows("SELECT * FROM results"))
    assert "ller" not in written


def test_patients_are_found_by_id_name_birth_date_and_field(bench):
    imported(bench, PLAIN)
    bench.drop("08190_20260301_OD.png", cup_file(1, 0.4))
    for text, ids in {
        "0819": ["0819", "08190"],
        "zoe MULL": ["0819"],
        "mueller": ["0819"],
        "1961-11-02": ["77"],
        "18.5": ["0819"],
        "jose müller": [],
        "%": [],
        " ": [],
    }.items():
        assert [each.id for each in register.search_patients(bench.clinic, text)] == ids, text


def test_the_command_works_before_the_first_image_and_warns_of_lost_zeros(bench, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/config.yaml").write_text("folders: [{path: in}]")
    (tmp_path / "new/p.csv").write_text("patient\n819\n")
    assert "1 added" in ocupipe("import", "patients", "p.csv", cwd=tmp_path / "new").stdout
    assert [row["patient"] for row in json_lines(ocupipe("list", "unseen", "--json", cwd=tmp_path / "new"))] == ["819"]
    bench.drop("0819_20260301_OD.png", cup_file(1, 0.4))
    assert register.import_patients(bench.clinic, tmp_path / "new/p.csv", Actor("Ann")).lost_zeros == {"819": "0819"}


@pytest.mark.parametrize(
    ("content", "encoding", "advice"),
    [
        (b"\xd0\xcf\x11\xe0" + bytes(600), None, "save it as xlsx or CSV"),
        ("patient,name\n1,Zo\u00eb\n".encode("cp1252"), "utf-8", "cannot be read in the encoding"),
        (b"patient\n1\n", "no such encoding", "cannot be read in the encoding"),
        (None, None, "cannot be read: "),
    ],
    ids=["an old workbook", "the wrong encoding", "an unknown encoding", "no file"],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(bench, content, encoding, advice):
    file = bench.root / "patients.csv"
    if content:
        file.write_bytes(content)
    with pytest.raises(UsageError, match=advice):
        register.import_patients(bench.clinic, file, Actor("Ann"), encoding=encoding)
