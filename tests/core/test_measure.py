"""`ocupipe.measure`, and results as DataFrames."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from skimage.util import img_as_float, img_as_float32, img_as_uint

import ocupipe
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.images import dicom, encoded, retina, rgb

FORMS = {
    "RGB": rgb,
    "RGBA": lambda grey: np.dstack([grey] * 3 + [np.full_like(grey, 255)]),
    "one plane": lambda grey: grey[..., None],
    "float64": img_as_float,
    "float32": img_as_float32,
    "floats to 255": lambda grey: grey.astype(float),
    "uint16": img_as_uint,
    "int64": lambda grey: grey.astype(np.int64),
    "column-major": np.asfortranarray,
    "Pillow": Image.fromarray,
    "Pillow with a palette": lambda grey: Image.fromarray(grey).convert("P"),
}


@pytest.fixture(scope="module")
def plain():
    return ocupipe.measure(synthetic_eye())


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_usual_form_of_an_array_gives_the_same_numbers(plain, form):
    assert ocupipe.measure(form(synthetic_eye())).measurements == plain.measurements


def test_a_path_gives_what_its_pixels_do_and_what_its_header_says(plain, tmp_path):
    (tmp_path / "eye.dcm").write_bytes(dicom(synthetic_eye(), PatientID="0819", ImageLaterality="R"))
    result = ocupipe.measure(str(tmp_path / "eye.dcm"))
    assert (result.measurements, result.shapes, result.patient, result.eye) == (
        plain.measurements,
        plain.shapes,
        "0819",
        "OD",
    )
    assert (result.status, result.reason, result.findings, result.mask.shape) == (
        "measured",
        None,
        [result],
        (480, 640),
    )
    assert result.measurements["pupil_diameter_px"] == pytest.approx(76, abs=3)


def test_a_screenshot_gives_the_same_as_an_array_and_as_a_file(tmp_path):
    screen = np.pad(retina(), ((90, 120), (150, 60), (0, 0)), constant_values=255)
    (tmp_path / "screen.png").write_bytes(encoded(screen, "PNG"))
    assert ocupipe.measure(screen).measurements == ocupipe.measure(tmp_path / "screen.png").measurements != {}


def test_it_starts_no_process_writes_no_file_and_leaves_the_array_writeable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("multiprocessing.process.BaseProcess.start", None)
    pixels = retina().copy()
    assert 0.3 < ocupipe.measure(pixels, "fundus").measurements["vcdr"] < 0.6
    assert (pixels.flags.writeable, list(tmp_path.iterdir())) == (True, [])


def test_the_overlay_is_of_the_array_as_it_was_measured(plain):
    pixels = rgb(synthetic_eye())
    result = ocupipe.measure(pixels)
    pixels[:] = 0
    assert result.overlay() == plain.overlay()


def test_a_result_shows_its_overlay_in_a_notebook_and_a_refusal_its_reason(plain, tmp_path):
    assert Image.open(io.BytesIO(plain._repr_jpeg_())).width == 1120
    assert "data:image/jpeg" in plain._repr_html_()
    (tmp_path / "cut.png").write_bytes(encoded(retina(), "PNG")[:5000])
    for given, status in ((np.zeros((99, 99)), "ungradable"), (tmp_path / "cut.png", "rejected")):
        refused = ocupipe.measure(given)
        assert (refused.status, refused.findings, refused.mask, refused._repr_jpeg_()) == (status, [], None, None)
        assert status in refused._repr_html_()


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        (np.zeros((3, 99, 99)), r"shape \(3, 99, 99\)"),
        (np.zeros(5), "shape"),
        (np.full((99, 99), np.nan), "NaN"),
        (np.eye(99) * 2 - 1, "negative"),
        (None, "array of numbers"),
        ("nowhere.png", "no file"),
    ],
)
def test_what_is_no_image_is_an_error_that_says_why(given, phrase):
    with pytest.raises(ocupipe.UsageError, match=phrase):
        ocupipe.measure(given)


def test_results_and_queries_become_dataframes(plain, records):
    table = ocupipe.to_dataframe([plain, ocupipe.measure(np.zeros((99, 99)))])
    assert (list(table.status), table.pupil_iris_ratio.isna().tolist()) == (["measured", "ungradable"], [False, True])
    assert plain.to_dataframe().iris_diameter_px[0] == plain.measurements["iris_diameter_px"]
    found = records.find(patient="0819").to_dataframe()
    assert (set(found.patient), sorted(found.vcdr.round(2))) == ({"0819"}, [0.4, 0.42, 0.44, 0.66])
    assert records.query("SELECT 1 AS n").to_dataframe().n.tolist() == [1]
    assert records.listing("rises").to_dataframe().eye.tolist() == ["OD"]


def test_without_pandas_only_a_dataframe_is_refused(plain, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ocupipe.UsageError, match="pip install pandas"):
        plain.to_dataframe()


@pytest.mark.parametrize(
    ("name", "unneeded"),
    [("measure", {"numpy", "cv2", "PIL", "pandas", "sqlalchemy"}), ("Plugin", {"ocupipe.config", "yaml"})],
)
def test_importing_ocupipe_loads_nothing_that_is_not_yet_needed(name, unneeded):
    program = f"import sys; from ocupipe import {name}; print(*{unneeded} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
