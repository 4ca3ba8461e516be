"""The programme's figures, in Python and in SQL, and the warning of drift."""

import io
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score

from ocupipe.clinic.grading import Grader
from ocupipe.clinic.statistics import programme_statistics
from ocupipe.model.drift import Sample, SampleKey, find_drifts
from ocupipe.model.statistics import DIMENSIONS, FIGURES
from ocupipe.reports.plots import plot_statistics
from support.bench import DAY, Bench
from support.clinic import json_lines, ocupipe
from support.images import HALF, cup_file, probe_file
from support.network import photograph
from support.plugins.probe import REFUSE


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path, {"camera": "Room 1"})
    yield made
    made.stop()


def figures(bench, dimension, *names):
    """Also checks that the SQL views agree, before and after the daemon has stored the stale days."""
    fresh = programme_statistics(bench.clinic).monthly
    for _ in ("stale", "stored"):
        assert programme_statistics(bench.clinic).monthly == fresh
        for each in DIMENSIONS:
            rows = bench.clinic.query(f"SELECT * FROM statistics_by_{each} ORDER BY 1, 2")
            for row, totals in zip(rows, fresh[each], strict=True):
                expected = {each: totals.key, "month": totals.month} | {name: totals.value(name) for name in FIGURES}
                assert row == pytest.approx(expected)
        bench.work()
    assert bench.rows("SELECT day FROM stale_days WHERE day < date('now', 'localtime')") == []
    rows = [(totals.month, totals.name, *map(totals.value, names)) for totals in fresh[dimension]]
    return [tuple(round(cell, 2) if isinstance(cell, float) else cell for cell in row) for row in rows]


def test_an_image_counts_once_whatever_its_pipelines_and_copies(bench):
    bench.configure({"pipeline": ["quick", "other"]})
    bench.drop_all(
        {
            "1_20260301_OD.png": cup_file(1, 0.4),
            "copy/1_20260301_OD.png": cup_file(1, 0.4),
            "1_20260301_OS.png": probe_file(2, REFUSE),
            "2_20260302_OD.png": cup_file(3, 0.4),
            "3_20260303_OD.png": cup_file(4, 0.4),
            "4_20260401_OD.png": cup_file(5, 0.4),
        }
    )
    bench.sign("1", "refer")
    bench.sign("2", "routine", day="2026-03-02")
    names = "images", "ungradable_share", "visits", "referral_share"
    expected = [("2026-03", "Room 1", 4, 0.25, 3, 0.5), ("2026-04", "Room 1", 1, 0, 1, None)]
    assert figures(bench, "camera", *names) == expected
    lines = json_lines(ocupipe("stats", "--json", "--until", "2026-03-31", cwd=bench.root))
    assert [tuple(map(line.get, ("month", "camera", *names))) for line in lines] == expected[:1]
    found = programme_statistics(bench.clinic)
    assert (found.total.images, found.overall["camera"][0].text("ungradable_share")) == (5, "20.0%")
    assert Image.open(io.BytesIO(plot_statistics(found.monthly["camera"], "referral_share"))).size == (900, 480)


def test_stored_figures_follow_every_later_change(bench):
    bench.drop("1_20260301_OD.png", cup_file(1, 0.4))
    bench.sign("1", "refer")
    assert figures(bench, "camera", "referral_share") == [("2026-03", "Room 1", 1)]
    Grader(bench.clinic, "Dr A").undo("1", DAY)
    assert figures(bench, "camera", "referral_share") == [("2026-03", "Room 1", None)]
    bench.configure({"camera": "Room 2"})
    assert figures(bench, "camera", "images") == [("2026-03", "Room 2", 1)]
    bench.drop("IMG.png", cup_file(2, 0.4))
    for day in ("2026-01-05", "2026-02-05"):  # without a patient, so that no visit changes
        bench.review("correct_identity", "IMG.png", taken=day)
        assert figures(bench, "month", "images") == [(day[:7], None, 1), ("2026-03", None, 1)]


def test_shadow_results_are_not_counted(bench):
    bench.configure({"shadow": ["other"]})
    bench.drop("1_20260301_OD.png", cup_file(1, 0.4))
    assert bench.result("1_20260301_OD.png", "other").shadow
    assert figures(bench, "month", "images", "mean_vcdr") == [("2026-03", None, 1, 0.4)]
    assert bench.rows("SELECT count(DISTINCT fingerprint) FROM daily_samples") == [(1,)]


def test_photographers_corrections_and_the_time_to_a_signature(bench):
    bench.drop("a.dcm", photograph(1, 0.3, OperatorsName="Lee^Sam"))
    bench.drop("b.dcm", photograph(2, 0.3, eye="L", OperatorsName="Roy^Kim"))
    bench.review("correct", "a.dcm", HALF, by="Dr B")
    bench.sign()
    with closing(bench.clinic.database.connect()) as raw:
        raw.execute("UPDATE captures SET arrived_at = '2026-03-01T10:00:00+00:00'")
        raw.execute("UPDATE signatures SET signed_at = '2026-03-02T16:00:00+00:00'")
    names = "images", "corrected_share", "vcdr_correction", "hours_to_signature"
    assert figures(bench, "month", *names) == [("2026-03", None, 2, 0.5, 0.2, 30)]
    assert figures(bench, "photographer", *names) == [
        ("2026-03", "Kim Roy", 1, 0, None, 30),
        ("2026-03", "Sam Lee", 1, 1, 0.2, 30),
    ]
    assert figures(bench, "grader", *names) == [
        ("2026-03", "Dr A", 1, 0, None, 30),
        ("2026-03", "Dr B", 1, 1, 0.2, None),
    ]


def test_kappa_counts_second_readings_and_no_figure_reveals_a_first_one(bench):
    bench.configure(grading={"second_read": 1})
    first = ["routine", "routine", "refer", "refer urgently", "routine"]
    second = ["routine", "refer", "refer", "refer urgently", "routine"]
    for patient, decision in enumerate(first):
        bench.drop(f"{patient}_20260301_OD.png", cup_file(patient, 0.4))
        bench.sign(str(patient), decision)
    assert figures(bench, "month", "signed_visits", "referral_share", "kappa") == [("2026-03", None, 0, None, None)]
    assert figures(bench, "grader") == []
    for patient, decision in enumerate(second):
        bench.sign(str(patient), decision, by="Dr B")
    kappa = round(cohen_kappa_score(first, second), 2)
    assert figures(bench, "month", "signed_visits", "second_readings", "kappa") == [("2026-03", None, 4, 5, kappa)]
    bench.sign("1", "refer", by="Dr C")
    assert figures(bench, "grader", "referral_share", "kappa") == [
        ("2026-03", "Dr A", 0.4, kappa),
        ("2026-03", "Dr B", 0.6, kappa),
        ("2026-03", "Dr C", 1, None),
    ]


def test_a_camera_whose_ratios_jump_is_named(bench):
    for serial in range(50):
        day, vcdr = (f"202602{serial % 3 + 1:02}", 0.3) if serial < 30 else ("20260301", 0.5)
        bench.drop(f"{serial}_{day}_OD.png", cup_file(serial, vcdr + serial % 5 / 50))
    (drift,) = programme_statistics(bench.clinic, since=DAY).warnings
    assert drift.sentence.startswith("Room 1: the mean vertical cup/disc ratio rose from 0.34 to 0.54 in 2026-03.")


def month_of(values):
    days = np.reshape(values, (10, -1))
    return Sample.joined(Sample.of_group(len(day), day.sum(), (day**2).sum()) for day in days)


@pytest.mark.parametrize(
    ("measure", "means", "fingerprint", "drifted"),
    [
        ("vcdr", (0.45, 0.45), "f", False),
        ("vcdr", (0.45, 0.37), "f", True),
        ("vcdr", (0.45, 0.37), "another", False),
        ("quality", (0.8, 0.65), "f", True),
        ("quality", (0.65, 0.8), "f", False),
        ("ungradable", (0.08, 0.10), "f", False),
        ("ungradable", (0.08, 0.3), "f", True),
    ],
)
def test_drift_is_a_change_under_one_fingerprint_that_chance_does_not_explain(measure, means, fingerprint, drifted):
    random = np.random.default_rng(0)

    def values(mean):
        return random.binomial(1, mean, 200) if measure == "ungradable" else random.normal(mean, 0.12, 200)

    samples = {SampleKey("c", "f", measure, f"2025-{month:02}"): month_of(values(means[0])) for month in range(1, 13)}
    samples[SampleKey("c", fingerprint, measure, "2026-01")] = month_of(values(means[1]))
    assert [drift.month for drift in find_drifts(samples, {})] == ["2026-01"] * drifted
