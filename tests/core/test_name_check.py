import re

import pytest

from ocupipe.cli import setup
from ocupipe.cli.name_check import show_identities
from ocupipe.cli.name_proposals import propose
from ocupipe.config import Folder, load_config
from ocupipe.model.identity import EYE_WORDS
from ocupipe.plugin.identity import IdentityReaders
from ocupipe_plugins.identity import PLUGINS
from support.images import dicom, probe_pixels

READERS = IdentityReaders([plugin() for plugin in PLUGINS])


@pytest.fixture
def check(tmp_path, capsys):
    def shown(files, **settings):
        for name in files:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(files[name] if isinstance(files, dict) else b"")
        show_identities(Folder(path=tmp_path, **settings), 20, READERS)
        return capsys.readouterr().out

    return shown


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("0819_20260301_142233_Color_R_001.jpg", "{patient:digits}_{date:%Y%m%d}_{time:%H%M%S}_*_{eye}*"),
        ("SMITH_JO_19500102_20260301_OD_1.2.3.4.tiff", "*_{date:%Y%m%d}_{eye}*"),
        ("Smith AB-123 2026-03-01 left.png", "* {patient} {date:%Y-%m-%d} {eye}*"),
        ("0819-2026-03-01-OD.jpg", "{patient:digits}-{date:%Y-%m-%d}-{eye}*"),
        ("20260301_0819_OD.jpg", "{date:%Y%m%d}_{patient:digits}_{eye}*"),
        ("OD_0819.jpg", "{eye}_{patient:digits}.*"),
        ("0819OD.jpg", "{patient:digits}{eye}*"),
        ("2026/0819/left.jpg", "*/{patient:digits}/{eye}*"),
        ("0819/1.2.840.1.2.3", "{patient:digits}/*"),
        ("IMG_0001.jpg", None),
    ],
)
def test_what_is_proposed_for_a_real_export(name, template):
    assert [each.templates for each in propose([name], EYE_WORDS)] == ([(template,)] if template else [])


def test_the_proposal_once_confirmed_reads_the_names_and_is_not_made_again(check):
    names = ["0819_20260301_OD.jpg", "A77_20260302_L.jpg", "notes_2026_R.txt"]
    (template,) = re.findall(r"name_template: '(.*)'", check(names))
    confirmed = check(names, name_template=template)
    assert "A77_20260302_L.jpg  patient=A77  eye=OS  time=2026-03-02" in confirmed
    assert "0819_20260301_OD.jpg  patient=0819  eye=OD  time=2026-03-01" in confirmed
    assert "name_template" not in confirmed


@pytest.mark.parametrize("name", ["0819_01032026_OD.jpg", "0819_25-03-2026_OD.jpg", "0819-1-3-2026-OD.jpg"])
def test_a_person_chooses_between_day_first_and_month_first(check, name):
    first, second = re.findall(r"name_template: '(.*)'", shown := check([name]))
    assert first.index("%d") < first.index("%m")
    assert second.index("%m") < second.index("%d")
    assert "Choose one" in shown


def test_headers_and_sidecars_need_no_template(check):
    assert "need no template" in check({"0042_OD.dcm": dicom(probe_pixels(1), PatientID="7")})
    files = {"1000.jpg": b"", "1000.json": b'{"id": "7\\u001b[2J"}'}
    shown = check(files, sidecar={"suffix": ".json", "patient": "id"})
    assert r"1000.jpg  patient=7\x1b[2J" in shown
    assert "0042_OD.dcm  patient=-  eye=-  time=-  CONFLICT: the sidecar (.json) is missing" in shown
    assert "name_template" not in shown


def test_init_writes_a_template_that_takes_no_date_for_the_patient(tmp_path):
    setup.init(tmp_path / "config.yaml")
    for folder in load_config(tmp_path / "config.yaml").folders:
        assert [claim.value for claim in READERS.from_name("0819_left_2.jpg", folder)] == ["0819", "OS"]
        assert READERS.from_name("0819_20260301_OD.jpg", folder) == []


@pytest.mark.parametrize("word", ["OI", "OE", "IZQ"])
def test_another_word_for_an_eye_gets_eye_names_and_one_template(check, word):
    names = ["0819_20260301_OD.jpg", f"0819_20260301_{word}.jpg"]
    shown = check(names)
    assert f"eye_names: {{{word}: OS}}" in shown
    (template,) = re.findall(r"name_template: '(.*)'", shown)
    assert f"would read {names[1]}  patient=0819  eye=OS" in shown
    with_template = check(names, name_template=template)
    assert ("eye_names" in with_template, "name_template" in with_template) == (True, False)
    assert "eye_names" not in check(names, name_template=template, eye_names={word: "OS"})


def test_a_surname_is_not_suggested_as_an_eye(check):
    assert "eye_names" not in check(["DE_LA_CRUZ_0819.jpg", "0820_OD.jpg", "0820_OS.jpg", "0820_face.jpg"])
