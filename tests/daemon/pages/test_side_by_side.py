"""Two visits side by side, on the patient's page and in the PDF."""

import io
import re

import pytest
from pypdf import PdfReader

from ocupipe.reports.side_by_side import side_by_side
from ocupipe_daemon.web.app import build_app
from support.bench import Bench
from support.images import encoded
from support.recordings import eye


@pytest.fixture
def operated(tmp_path):
    """A lid that is raised by 30 px between the first visit and the second, and then stays."""
    made = Bench(tmp_path, {"pipeline": ["ir"], "mm_per_pixel": 0.1})
    for seed, (day, upper) in enumerate({"20260101": 30, "20260201": 90, "20260301": 90}.items()):
        made.drop(f"7_{day}_OD.png", encoded(eye(24, upper=upper, seed=seed), "PNG"))
    yield made
    made.stop()


def rise_of_the_lid(text):
    return float(re.search(r"MRD1, from pupil centre\W+[\d.]+ mm\W+[\d.]+ mm\s+\+?(-?[\d.]+) mm", text)[1])


def test_the_page_and_its_pdf_show_the_change_between_the_chosen_visits(operated):
    client = build_app(operated.clinic, None).test_client()
    assert rise_of_the_lid(re.sub("<[^>]*>", " ", client.get("/patient?id=7").text)) == pytest.approx(0, abs=0.2)
    page = client.get("/patient?id=7&from=2026-01-01&to=2026-03-01").text
    assert (change := rise_of_the_lid(re.sub("<[^>]*>", " ", page))) == pytest.approx(3, abs=0.3)
    link = re.search(r'href="([^"]*report.pdf[^"]*)"', page)[1].replace("&amp;", "&")
    last = PdfReader(io.BytesIO(client.get(link).data)).pages[-1]
    assert "2026-01-01 and 2026-03-01" in " ".join(last.extract_text().split())
    assert (f"+{change:.2f} mm" in last.extract_text(), len(last.images)) == (True, 2)
    assert client.get("/patient?id=7&from=2025-01-01").status_code == 404


def test_no_change_is_given_across_two_fingerprints(operated):
    operated.configure({"mirrored": True})
    operated.drop("7_20260401_OD.png", encoded(eye(30), "PNG"))
    (change,) = side_by_side(operated.clinic.record_of("7")).eyes
    assert (change.obstacle, {row.change for row in change.rows}) == ("another fingerprint", {""})
