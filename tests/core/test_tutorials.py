"""Each tutorial's commands work, print what it shows, and leave what it promises."""

import json
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import matplotlib
import pandas
import pypdf
import pytest

from ocupipe.records import Records
from support.tutorials import follow, shows


def test_an_excerpt_may_leave_out_text_but_not_change_it():
    output = "name  ratio\na     0.51\nb     0.62\n"
    assert shows(output, "name …\n…\nb 0.60\n")
    assert not any(shows(output, excerpt) for excerpt in ("b 0.62\na 0.51\n", "c 0.51\n", "name\n"))


def test_a_screening_day_ends_with_a_delivered_referral(tmp_path):
    for step in follow("tutorial-screening", tmp_path):
        if step.command == "ocupipe serve --watch":
            with build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar())).open(step.address) as page:
                assert b"Start grading" in page.read()
    (report,) = (tmp_path / "referrals").glob("*.pdf")
    assert "Large cup in the right eye" in pypdf.PdfReader(report).pages[0].extract_text()
    assert json.loads(report.with_suffix(".json").read_bytes())["patient"] == "1001"
    with Records.open(tmp_path / "config.yaml") as records:
        assert [(each["patient"], each["kind"]) for each in records.listing("followups")] == [("1003", "retake")]


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_cohort_study_ends_with_a_table_of_eyes(tmp_path):
    matplotlib.use("agg")
    list(follow("tutorial-cohort", tmp_path))
    eyes = pandas.read_csv(tmp_path / "eyes.csv")
    assert eyes[["quality", "vcdr", "vessel_density"]].count().tolist() == [10, 9, 9]
    healthy, diseased = eyes.groupby("glaucoma")["vcdr"].mean()
    assert diseased > healthy + 0.1


def test_a_swap_ends_with_the_candidate_in_use_and_the_earlier_results_kept(tmp_path):
    list(follow("tutorial-swapping", tmp_path))
    assert "The largest disagreements in vcdr" in (tmp_path / "compare.html").read_text("utf-8")
    with Records.open(tmp_path / "config.yaml") as records:
        roles = {(each["pipeline"], each["shadow"]) for each in records.find()}
    assert roles == {("fundus", False), ("fundus-superpixel", False)}
