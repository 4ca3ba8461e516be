import json
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pydantic import ValidationError
from pydicom import Dataset, uid

from ocupipe import Claim, UsageError
from ocupipe.config import Folder, load_config
from ocupipe.model.identity import reconcile
from ocupipe.plugin.identity import IdentityReaders
from ocupipe_plugins.identity import PLUGINS
from ocupipe_plugins.identity.dicom_header import read_header
from ocupipe_plugins.identity.names import read_name
from ocupipe_plugins.identity.sidecar import read_values
from support.clinic import PATTERN
from support.images import dicom, encoded, probe_pixels

READERS, IMAGE = IdentityReaders([plugin() for plugin in PLUGINS]), probe_pixels(1)
DATED = "{patient}_{date:%Y%m%d}_{eye}*"
NOTHING = (None, None, None)
EXPORT = r"(?:^|/)(?P<patient>\d+)_(?P<date>\d{8})_(?P<time>\d{6})_[A-Za-z]+_(?P<eye>[A-Z])_[^/]*$"


def settle(claims):
    return reconcile(claims, date(2026, 6, 1))


def read(path, **settings):
    identity = settle(read_name(Folder(path="in", **settings), path))
    return identity.patient, identity.eye, identity.captured_at


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("0819_OD.jpg", ("0819", "OD", None)),
        ("march/0819_OS_2.jpg", ("0819", "OS", None)),
        ("0819_20260301_OD.jpg", (None, None, None)),
        ("0819_OD.old/other.jpg", (None, None, None)),
    ],
)
def test_an_anchored_pattern_never_takes_a_date_or_a_folder_for_the_patient(path, expected):
    assert read(path, name_pattern=PATTERN) == expected
    assert read(path, name_template="{patient:digits}_{eye}*") == expected


def test_rodriguez_is_not_a_right_eye():
    pattern = r"^(?P<patient>[^_]+)_(?P<eye>O[DS])\."
    assert read("RODRIGUEZ_OS.jpg", name_pattern=pattern)[1] == "OS"
    assert read("SANTOS_OD.jpg", name_pattern=pattern)[1] == "OD"


def test_an_export_name_gives_patient_eye_and_time_and_nothing_is_guessed():
    settings = {"name_pattern": EXPORT, "date_format": "%Y%m%d", "eye_names": {"R": "OD"}}
    assert read("0819_20260301_142233_Color_R_001.jpg", **settings) == ("0819", "OD", "2026-03-01T14:22:33")
    assert read("0819_20261301_142233_Color_X_001.jpg", **settings) == ("0819", None, None)


def test_a_day_first_date_below_a_patients_folder():
    settings = {"name_pattern": r"^(?P<patient>[^/]+)/(?P<date>[\d-]{10})", "date_format": "%d-%m-%Y"}
    assert read("Mu\u0308ller/01-03-2026 a.jpg", **settings) == ("M\u00fcller", None, "2026-03-01")


def test_sources_that_disagree_give_null_and_a_conflict():
    claims = [Claim("patient", "819", "header"), Claim("patient", "0819", "name"), Claim("eye", "OD", "name")]
    identity = settle(claims)
    assert (identity.patient, identity.eye, identity.eye_source) == (None, "OD", "name")
    assert identity.conflicts == ("patient is 819 in the header, but 0819 in the name",)


def test_a_date_agrees_with_any_time_on_that_day():
    header = Claim("captured_at", "2026-03-01T14:22:33", "header")
    assert settle([header, Claim("captured_at", "2026-03-01", "name")]).captured_at == header.value
    assert settle([header, Claim("captured_at", "2026-01-03", "name")]).captured_at is None


def test_both_eyes_is_no_eye_and_contradicts_one():
    both = Claim("eye", "both", "header")
    assert (settle([both]).eye, settle([both]).conflicts) == (None, ())
    assert settle([both, Claim("eye", "OD", "name")]).conflicts


@pytest.mark.parametrize(
    ("template", "path", "expected"),
    [
        (DATED, "march/0819_20260301_OD.jpg", ("0819", "OD", "2026-03-01")),
        (DATED, "ab_12_20260301_left_2.JPG", ("ab_12", "OS", "2026-03-01")),
        (DATED, "RODRIGUEZ_20260301_le.jpg", ("RODRIGUEZ", "OS", "2026-03-01")),
        (DATED, "0819_20260301_Re (2).jpg", ("0819", "OD", "2026-03-01")),
        (DATED, "0819_20260301_OU.jpg", ("0819", None, "2026-03-01")),
        (DATED, "0819_19000101_R.jpg", ("0819", "OD", None)),
        (DATED, "0819_20260301_Retina.jpg", NOTHING),
        (DATED, "0819_2026111_OD.jpg", NOTHING),
        (DATED, "0819_20261301_OD.jpg", NOTHING),
        ("IMG_{patient}_{eye}.jpg", "img_0819_od.JPG", ("0819", "OD", None)),
        ("IMG_{patient}_{eye}.jpg", "img_0819_od.jpg.bak", NOTHING),
        ("{patient}*", "0819.jpg", ("0819", None, None)),
        ("*{patient:digits}*", "scan 0819.jpg", ("0819", None, None)),
        ("{patient}{eye}.*", "0819R.jpg", ("0819", "OD", None)),
        ("{patient}{eye}.*", "SANTOS.jpg", NOTHING),
        (
            "{patient}_{date:%Y%m%d}_{time}_*_{eye}*",
            "7_20260301_142233_Color_R_001.jpg",
            ("7", "OD", "2026-03-01T14:22:33"),
        ),
        ("{patient} {date:%d.%m.%Y %H.%M}*", "7 1.3.2026 9.05.jpg", ("7", None, "2026-03-01T09:05:00")),
        ("{patient}_{date:%d%b%y}*", "7_01MAR26.jpg", ("7", None, "2026-03-01")),
        ("{patient}/{eye}*", "Mu\u0308ller/left.jpg", ("M\u00fcller", "OS", None)),
        (r"{patient}\{eye}\*", "0819/OD/1.2.3", ("0819", "OD", None)),
        ("{patient}/*_{eye}*", "archive/0819/a_OD.jpg", NOTHING),
        ("**/{patient}/*_{eye}*", "archive/0819/a_OD.jpg", ("0819", "OD", None)),
        ("{patient} [(+)] {{{eye}}}*", "<b>%s' [(+)] {R}.jpg", ("<b>%s'", "OD", None)),
        ("{patient}_{eye}_OD.*", "0819_L_OD.jpg", ("0819", "OS", None)),
        (["{patient}_{eye}*", DATED], "0819_20260301_OD.jpg", ("0819", "OD", "2026-03-01")),
        (["{patient}_{eye}*", DATED], "0819_OS.jpg", ("0819", "OS", None)),
    ],
)
def test_a_template_reads_the_whole_name(template, path, expected):
    assert read(path, name_template=template) == expected
    assert not settle(read_name(Folder(path="in", name_template=template), path)).conflicts


@pytest.mark.parametrize(
    ("template", "path", "expected", "either"),
    [
        ("{patient}_*_{eye}*", "12_34_x_OD.jpg", (None, "OD", None), "patient is 12 or 12_34"),
        ("{patient}_{eye}*", "0819_L_OD.jpg", NOTHING, "patient is 0819 or 0819_L"),
        ("{patient:digits}_{eye}*", "0819_L_OD.jpg", ("0819", None, None), "eye is OS or OD"),
        ("{patient}/{patient}_{eye}*", "0819/0918_OD.jpg", (None, "OD", None), "patient is 0819 or 0918"),
        (["*_{patient}_{eye}*", "{patient}_{eye}*"], "12_34_OD.jpg", (None, "OD", None), "patient is 34 or 12_34"),
        (
            ["{patient}_{date:%d%m%Y}*", "{patient}_{date:%m%d%Y}*"],
            "7_01032026.jpg",
            ("7", None, None),
            "time is 2026-03-01 or 2026-01-03",
        ),
    ],
)
def test_a_name_that_can_be_read_in_two_ways_is_a_conflict(template, path, expected, either):
    conflicts = settle(read_name(Folder(path="in", name_template=template), path)).conflicts
    assert read(path, name_template=template) == expected
    assert conflicts[0] == f"the name can be read in two ways: {either}"


def config_with(tmp_path, lines, encoding="utf-8"):
    text = "folders:\n  - path: in\n" + "".join(f"    {line}\n" for line in lines)
    (tmp_path / "config.yaml").write_text(text, encoding, newline="\r\n")
    return load_config(tmp_path / "config.yaml").folders[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it_gives_the_same_template(tmp_path, encoding):
    folder = config_with(tmp_path, ["name_template: '{patient}\\Prüfung_{eye}*'", "eye_names: {RA: OD}"], encoding)
    assert [claim.value for claim in read_name(folder, "007/PRÜFUNG_ra.jpg")] == ["007", "OD"]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["name_template: '{pateint}_{eye}*'"], "line 3.*did you mean 'patient'"),
        (["name_template: {patient}"], "single quotes"),
        (["name_template: '{patient_{eye}*'"], "braces do not pair up"),
        (["name_template: '*.jpg'"], "has no field"),
        (["name_template: '{patient}_{date}*'"], "in which order"),
        (["name_template: '{patient}_{date:YYYYMMDD}*'"], "does not give year, month and day"),
        (["name_template: '{patient}_{time}*'"], "needs a {date}"),
        (["name_template: '{patient:4}*'"], "patient:digits"),
        (["name_template: '{patient}*'", "name_pattern: '(?P<patient>.)'"], "either name_template or name_pattern"),
        (["name_pattern: '{patient}_{eye}*'"], "belong in name_template"),
        (["pipeline: fundus", "shadow: fundus"], "also listed under pipeline"),
        (["light_at_s: 1", "flashes: [{at_s: 1}]"], "either flashes or light_at_s"),
        (["flashes: [{at_s: 5, eye: OD}, {at_s: 1, eye: OS}]"], "in order of time"),
        (["sidecar: {suffix: .xml, date: [Y, M]}"], "list of three"),
        (["sidecar: {suffix: .txt, patient: ID}"], "such as .xml"),
        (["sidecar: {suffix: .xml}"], "say where in it"),
        (["sidecar: {suffix: .xml, patinet: ID}"], "did you mean 'patient'"),
    ],
)
def test_a_mistake_in_the_config_is_explained(tmp_path, lines, words):
    with pytest.raises(UsageError, match=words):
        config_with(tmp_path, lines)


XML = "<Exam><Patient><ID>007é</ID></Patient><Image><Side>L</Side></Image><Day>2026-03-01</Day></Exam>"
JSON = json.dumps({"Patient": {"ID": "007é"}, "Image": {"Side": "left"}, "Day": "2026-03-01"}, ensure_ascii=False)


def beside(tmp_path, name, content, **settings):
    (tmp_path / name).write_bytes(content)
    sidecar = {"suffix": name.lower().rpartition(".")[2], "patient": "Patient/ID", "eye": "Image/Side", "date": "Day"}
    return settle(READERS.from_place("a.jpg", Folder(path=tmp_path, sidecar=sidecar, **settings)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", XML.encode()),
        ("a.XML", XML.replace("><", ">\r\n\t<").replace("007é", "\r\n 007é ").encode("utf-8-sig")),
        ("a.jpg.xml", f'<?xml version="1.0" encoding="UTF-16"?>{XML}'.encode("utf-16")),
        ("a.xml", f'<?xml version="1.0" encoding="windows-1252"?>{XML}'.encode("cp1252")),
        ("a.xml", f'<?xml version="1.0" encoding="utf-16"?>{XML}'.encode()),
        ("a.xml", f'<?xml version="1.0" encoding="utf-16"?>{XML}'.encode("utf-8-sig")),
        ("a.xml", XML.replace("2026-03-01", "2026-03-01+01:00").encode()),
        ("a.xml", XML.replace("<Exam>", '<!DOCTYPE Exam SYSTEM "exam.dtd"><Exam xmlns="urn:camera">').encode()),
        ("a.xml", '<E Day="2026/03/01"><patient id="007e\u0301"/><Image Side="OS"/></E>'.encode()),
        ("a.xml", XML.replace("007é", "<![CDATA[007é]]>").replace("2026-03-01", "20260301").encode()),
        ("a.json", JSON.encode()),
        ("a.json", JSON.encode("utf-8-sig")),
        ("a.json", JSON.encode("utf-16")),
        ("a.json", f"[{JSON}]".replace('"2026-03-01"', "20260301").encode()),
    ],
)
def test_a_sidecar_as_it_is_really_saved(tmp_path, name, content):
    found = beside(tmp_path, name, content)
    assert (found.patient, found.eye, found.captured_at, found.conflicts) == ("007é", "OS", "2026-03-01", ())
    assert found.patient_source == "sidecar"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("b.xml", XML.encode(), "the sidecar (.xml) is missing"),
        ("a.xml", b"", "broken: it is empty"),
        ("a.xml", XML.encode()[:-9], "broken"),
        ("a.xml", XML.encode("cp1252"), "broken"),
        ("a.xml", f'<?xml version="1.0" encoding="UTF-8"?>{XML}'.encode("cp1252"), "not UTF-8"),
        ("a.xml", f'<?xml version="1.0" encoding="ANSI-7"?>{XML}'.encode(), "unknown encoding"),
        ("a.xml", b'<?xml version="1.0" encoding="Big5"?><!DOCTYPE a [<!ENTITY b "7">]><a>&b;</a>', "entities"),
        ("a.xml", b'<!DOCTYPE a [<!ENTITY b "007">]><a><Patient><ID>&b;</ID></Patient></a>', "entities"),
        ("a.xml", XML.encode() + b" " * 10**6, "too large"),
        ("a.xml", b"<Exam/>", "has no patient at Patient/ID"),
        ("a.xml", XML.replace("</ID>", "</ID><ID>8</ID>").encode(), "two ways: patient is 007é or 8"),
        ("a.json", JSON.replace('"ID"', '"ID": 8, "ID"').encode(), "two ways: patient is 8 or 007é"),
        ("a.json", JSON.replace('"007é"', "null").encode(), "has no patient"),
        ("a.json", JSON.encode("cp1252"), "not UTF-8"),
        ("a.json", b"[" * 10**5, "nests too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sidecar_that_cannot_be_used_gives_a_reason_and_no_patient(tmp_path, name, content, words):
    found = beside(tmp_path, name, content)
    assert found.patient is None
    assert words in found.conflicts[0]


@pytest.mark.parametrize(
    ("declared", "encoding", "patient"),
    [
        ("Shift_JIS", "cp932", "髙橋7"),
        ("EUC-JP", "euc_jp", "患者7"),
        ("GB2312", "gbk", "王喆7"),
        ("Big5", "big5", "陳7"),
    ],
)
def test_a_sidecar_in_an_east_asian_encoding(tmp_path, declared, encoding, patient):
    content = f"<?xml version='1.0' encoding='{declared}'?>{XML.replace('007é', patient)}".encode(encoding)
    assert beside(tmp_path, "a.xml", content).patient == patient


def test_a_sidecars_day_and_month_are_never_guessed(tmp_path):
    content = XML.replace("2026-03-01", "01/03/2026").encode()
    unsure = beside(tmp_path, "a.xml", content)
    assert unsure.captured_at is None
    assert "date_format" in unsure.conflicts[0]
    assert beside(tmp_path, "a.xml", content, date_format="%d/%m/%Y").captured_at == "2026-03-01"
    for day, form in (("1 Mar 2026 14:22", None), ("3/1/2026 2:22:00 PM", "%m/%d/%Y")):
        content = XML.replace("2026-03-01", day).encode()
        assert beside(tmp_path, "a.xml", content, date_format=form).captured_at == "2026-03-01T14:22:00"
    timed = XML.replace("2026-03-01", "2026-03-01T14:22:33.1234567+01:00").encode()
    assert beside(tmp_path, "a.xml", timed).instant == "2026-03-01T14:22:33+01:00"


@pytest.mark.parametrize(("written", "day"), [("01032026", "2026-03-01"), ("1032026", None)])
def test_a_date_that_has_lost_its_leading_zero_is_not_read_as_another_day(written, day):
    assert read(f"{written}.jpg", name_pattern=r"(?P<date>\d+)", date_format="%d%m%Y")[2] == day
    folder = Folder(path="in", sidecar={"suffix": ".json", "date": "Day"}, date_format="%d%m%Y")
    found = settle(read_values(json.dumps({"Day": written}).encode(), folder))
    assert (found.captured_at, bool(found.conflicts)) == (day, day is None)


def test_a_sidecars_path_may_name_a_place_in_a_list_and_a_time_apart():
    folder = Folder(path="in", sidecar={"suffix": ".json", "patient": "IDs/1", "date": "Day", "time": "Clock"})
    found = settle(read_values(b'{"IDs": ["7", "0819"], "Day": "2026-03-01", "Clock": "14:22:33"}', folder))
    assert (found.patient, found.captured_at) == ("0819", "2026-03-01T14:22:33")


def values_of(claims):
    return {claim.field: claim.value for claim in claims}


SPLIT = "<E><T><Year>2026</Year><Month>3</Month><Day>1</Day>{}</T></E>"


@pytest.mark.parametrize(
    ("content", "paths", "expected"),
    [
        (SPLIT.format(""), {"date": "T"}, "2026-03-01"),
        (SPLIT.format(""), {"date": ["T/Year", "T/Month", "T/Day"]}, "2026-03-01"),
        (SPLIT.format("<Hour>9</Hour><Minute>5</Minute>"), {"date": "T"}, "2026-03-01T09:05:00"),
        (SPLIT.format("<H>9</H><M>5</M>"), {"date": "T", "time": ["T/H", "T/M"]}, "2026-03-01T09:05:00"),
        ('<E><T year="2026" month="Mar" day="1"/></E>', {"date": "T"}, "2026-03-01"),
        ('{"T": {"day": 1, "month": 3, "year": 2026}}', {"date": "T"}, "2026-03-01"),
        (SPLIT.format(""), {"date": ["T/Day", "T/Month", "T/Year"]}, None),
        (SPLIT.format("<Day>2</Day>"), {"date": "T"}, None),
        (SPLIT.format("").replace("<Day>1</Day>", ""), {"date": "T"}, None),
    ],
)
def test_a_sidecars_date_may_be_split_into_parts(content, paths, expected):
    folder = Folder(path="in", sidecar={"suffix": "xml" if content[0] == "<" else "json", **paths})
    identity = settle(read_values(content.encode(), folder))
    assert identity.captured_at == expected
    assert bool(identity.conflicts) == (expected is None)


@pytest.mark.parametrize(("suffix", "offset"), [("Z", "+00:00"), ("-05:00", "-05:00"), ("", None)])
def test_a_sidecar_gives_the_clock_reading_its_offset_and_the_operator(suffix, offset):
    folder = Folder(path="in", sidecar={"suffix": ".json", "date": "At", "operator": "By"})
    values = values_of(read_values(json.dumps({"At": f"2026-03-01T23:22:33{suffix}", "By": "Ada"}).encode(), folder))
    assert values.pop("utc_offset", None) == offset
    assert values == {"captured_at": "2026-03-01T23:22:33", "operator": "Ada"}
    assert not settle(read_values(b'{"At": "2026-03-01"}', folder)).conflicts


def test_a_name_gives_the_operator():
    for settings in (
        {"name_template": "{patient:digits}_{operator}_{eye}*"},
        {"name_pattern": r"^(?P<patient>\d+)_(?P<operator>\w+)_(?P<eye>O[DS])"},
    ):
        claims = READERS.from_name("0819_Ada_OD.jpg", Folder(path="in", **settings))
        assert values_of(claims) == {"patient": "0819", "operator": "Ada", "eye": "OD"}


def test_an_ambiguous_operator_is_not_claimed_and_hides_no_second_patient():
    claims = read_name(Folder(path="in", name_template="{operator}_*_{patient:digits}_*"), "a_b_c_d_e_f_12_34_x.jpg")
    assert {(claim.field, claim.value) for claim in claims} == {("patient", "12"), ("patient", "34")}


def test_exif_gives_the_offset_of_its_time():
    claims = READERS.from_content(with_exif("JPEG", "2026:03:01 14:22:33", "+05:30"))
    assert values_of(claims) == {"captured_at": "2026-03-01T14:22:33", "utc_offset": "+05:30"}


def with_exif(form, taken, offset="   :  "):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.OffsetTimeOriginal] = offset
    exif[ExifTags.Base.DateTime] = "2026:05:05 05:05:05"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    return encoded(IMAGE, form, exif=exif.tobytes())


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_gives_the_time_only_where_nothing_else_does(form):
    claims = READERS.from_content(with_exif(form, "2026:03:01 14:22:33"))
    assert (settle(claims).captured_at, settle(claims).captured_at_source) == ("2026-03-01T14:22:33", "EXIF")
    named = settle([*claims, Claim("captured_at", "2026-02-02", "name")])
    assert (named.captured_at, named.conflicts) == ("2026-02-02", ())
    assert READERS.from_content(with_exif(form, "0000:00:00 00:00:00")) == []


def items(**elements):
    item = Dataset()
    item.update(elements)
    return [item]


def region(kind, modifier):
    return items(CodeValue="81745001", **{f"{kind}ModifierSequence": items(CodeValue=modifier)})


def test_a_coded_laterality_that_contradicts_the_plain_one_is_a_conflict():
    content = dicom(IMAGE, ImageLaterality="R", AnatomicRegionSequence=region("AnatomicRegion", "7771000"))
    assert settle(read_header(content)).eye is None
    assert settle(read_header(content)).conflicts


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"PatientID": "0819", "ImageLaterality": "L"}, {"patient": "0819", "eye": "OS"}),
        ({"Laterality": "R", "PatientID": ""}, {"eye": "OD"}),
        ({"ImageLaterality": "B"}, {"eye": "both"}),
        ({"SpecificCharacterSet": "ISO_IR 192", "PatientID": "患者7"}, {"patient": "患者7"}),
        (
            {"AcquisitionDateTime": "20260301142233.5+0100", "StudyDate": "20200101"},
            {"captured_at": "2026-03-01T14:22:33", "utc_offset": "+01:00"},
        ),
        (
            {"AcquisitionDateTime": "20260301142233-0330", "TimezoneOffsetFromUTC": "+0200"},
            {"captured_at": "2026-03-01T14:22:33", "utc_offset": "-03:30"},
        ),
        (
            {"ContentDate": "20260301", "ContentTime": "0915", "TimezoneOffsetFromUTC": "+0200"},
            {"captured_at": "2026-03-01T09:15:00", "utc_offset": "+02:00"},
        ),
        ({"StudyDate": "20260301", "TimezoneOffsetFromUTC": "+0200"}, {"captured_at": "2026-03-01"}),
        ({"OperatorsName": ["Okafor^Ada^B", "KL"]}, {"operator": "Ada Okafor, KL"}),
        ({"AnatomicRegionSequence": region("AnatomicRegion", "7771000")}, {"eye": "OS"}),
        ({"PrimaryAnatomicStructureSequence": region("PrimaryAnatomicStructure", "G-A100")}, {"eye": "OD"}),
        ({"AnatomicRegionSequence": items(CodeValue="18944008")}, {"eye": "OD"}),
        (
            {"AcquisitionDate": "19000101", "ContentDate": "20260301", "ContentTime": "0915"},
            {"captured_at": "2026-03-01T09:15:00"},
        ),
        ({"StudyDate": "20260301", "StudyTime": "2575"}, {"captured_at": "2026-03-01"}),
        ({"PatientID": "12\\34", "PixelSpacing": [0.01, 0.02]}, {"patient": "12\\34", "mm_per_pixel": "0.01"}),
        ({"PixelSpacing": [0.05, 0.05], "PixelAspectRatio": [3, 4]}, {}),
        ({"PixelSpacing": [0.058, 0.058]}, {"mm_per_pixel": "0.058"}),
        ({"PixelSpacing": [1, 1]}, {}),
        ({"SharedFunctionalGroupsSequence": items(FrameAnatomySequence=items(FrameLaterality="L"))}, {"eye": "OS"}),
        ({"PixelSpacing": [0, 0], "PatientID": "7"}, {"patient": "7"}),
        (
            {"IssuerOfPatientID": "North", "AccessionNumber": "0042", "StudyInstanceUID": "1.2.9"},
            {"issuer": "North", "accession_number": "0042", "study_uid": "1.2.9"},
        ),
        (
            {"Manufacturer": "Acme", "ManufacturerModelName": "F1", "DeviceSerialNumber": "77", "StationName": "Room"},
            {"device": "Acme F1 77"},
        ),
        ({"StudyDate": "20260301"}, {"captured_at": "2026-03-01"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_what_a_dicom_header_says(tags, expected):
    assert {claim.field: claim.value for claim in read_header(dicom(IMAGE, **tags))} == expected


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_a_header_that_is_cut_gives_the_whole_id_or_none(syntax):
    whole = dicom(IMAGE, syntax, PatientID="08190012")
    starts = [whole[:length] + tail for length in range(250, 620) for tail in (b"", bytes(64))]
    assert {settle(READERS.from_content(start)).patient for start in starts} == {None, "08190012"}


PIECES = ["{patient}", "{patient:digits}", "{eye}", "{date:%Y%m%d}", "{time}", "{date:%", "*", "**/", *"_-./\\{}:!%a"]
WORDS = ["0819", "OD", "l", "20260301", "142233", *"_-./ ß\n٣²", "\udce9", ".jpg"]


@given(st.lists(st.sampled_from(PIECES), max_size=4), st.lists(st.sampled_from(WORDS), max_size=12))
def test_any_template_is_refused_in_words_or_claims_only_what_is_in_the_name(pieces, words):
    with suppress(ValidationError):
        folder, path = Folder(path="in", name_template=["{patient}*", f"{{patient}}{''.join(pieces)}*"]), "".join(words)
        assert all(claim.value in path for claim in read_name(folder, path) if claim.field == "patient")


@given(st.sampled_from([("xml", XML), ("json", JSON)]), st.integers(0, 90), st.integers(0, 9), st.binary(max_size=5))
def test_any_sidecar_gives_claims_or_a_reason(sample, at, length, noise):
    suffix, content = sample[0], sample[1].encode()
    folder = Folder(path="in", sidecar={"suffix": suffix, "patient": "Patient/ID", "eye": "Image/0", "date": "Day"})
    assert read_values(content[:at] + noise + content[at + length :], folder)
