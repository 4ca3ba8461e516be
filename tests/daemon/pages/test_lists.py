"""The queue and the lists beside it, over HTTP."""

import re
from pathlib import Path

import pytest
import yaml

import ocupipe_daemon.web
from ocupipe.clinic import worklists
from ocupipe_daemon.health import read_health
from ocupipe_daemon.web.app import build_app
from ocupipe_daemon.web.pages import health, paging
from support.images import cup_file, probe_file
from support.pages import GROWN, VISIT, links, rows, signed_in, submit, words
from support.plugins.probe import LOOKS_LEFT
from support.screening import FILES


def visit_at(address):
    return re.search(r"id=([^&]*)&day=([^&]*)", address).groups()


def test_the_queue_empties_as_visits_are_signed_and_they_are_then_finished(ann):
    assert "Queue 6 Uncertain identities 1 Finished 0" in words(ann.get("/"))
    onward, patients = "/next", []
    while (address := ann.get(onward).location).startswith("/visit"):
        decision = "refer" if len(patients) < 3 else "routine"
        (onward,) = links(submit(ann, address, action="sign", decision=decision, accepts_missing="on"), "Next visit")
        patients.append(visit_at(address)[0])
    assert patients[1:] == ["0819", "77", "5", "5", "0819"]
    assert "Queue 0 Uncertain identities 1 Finished 6" in words(ann.get("/"))
    assert len(rows(ann.get("/finished?decision=refer"))) == 3


def test_a_skipped_visit_stays_skipped_until_it_changes_or_nothing_else_is_left(ann, ward):
    def go_on(page):
        return ann.get(links(page, "Next visit")[0]).location

    first, second, *rest = map(visit_at, rows(ann.get("/")))
    address, visited = go_on(ann.get(go_on(ann.get(ann.get("/next").location)))), []
    assert words(ann.get("/")).count("Skipped by you") == 2
    while address.startswith("/visit"):
        visited.append(visit_at(address))
        if len(visited) == 2:
            ward.drop("0819_20260301_OS_2.png", cup_file(20, 0.45))
        address = go_on(submit(ann, address, action="sign", decision="retake"))
    assert visited == [*rest[:2], second, *rest[2:]]
    assert "was skipped by you" in words(ann.get(address))
    assert visit_at(ann.get("/next").location) == first


def test_next_passes_over_a_visit_that_another_grader_has_open(app, ann):
    bob, first = signed_in(app, "Bob"), ann.get("/next").location
    ann.get(first)
    assert bob.get("/next").location == rows(bob.get("/"))[1]
    assert "also open to Ann" in words(bob.get(first))


def test_a_visits_row_shows_the_selected_image_and_not_the_first(ann, ward):
    ward.drop_all({"9_20260101_OD_1.png": cup_file(30, 0.31), "9_20260101_OD_2.png": cup_file(31, 0.82)})
    row = words(ann.get("/?patient=9")).partition("2026-01-01")[2]
    assert ("0.82" in row, "0.31" in row) == (True, False)


def test_each_list_has_its_reasons_and_images(ann, ward):
    ward.drop("7_20260305_OD.png", probe_file(21, LOOKS_LEFT))
    ward.drop("8_OS.png", cup_file(22, 0.9), saved_at=0)
    for name, reasons in {
        "identities": ["No patient and no eye", "looks like OS"],
        "unplaced": ["0.90", "no date"],
    }.items():
        page = ann.get(f"/{name}")
        assert all(reason in words(page) for reason in reasons), words(page)
        images = re.findall(r'class="thumb"[^>]* src="([^"]*)"', page.text)
        assert len(images) == len(rows(page))
        assert all(ann.get(each).mimetype.startswith("image/") for each in images)


def test_only_a_complete_visit_without_flags_is_all_clear(ann):
    assert "Nothing is flagged" in words(ann.get("/?patient=0819&until=2025-12-31"))
    shown = words(ann.get("/?patient=5&until=2026-03-03"))
    assert ("Nothing is flagged" in shown, "There is no image of OS" in shown) == (False, True)


@pytest.mark.parametrize(("path", "count"), [("/", 6), ("/results", len(FILES) - 2), ("/results?eye=OS", 4)])
def test_paging_counts_and_goes_both_ways(ann, monkeypatch, path, count):
    monkeypatch.setattr(paging, "PAGE_SIZE", 3)
    pages = [ann.get(path)]
    while onward := links(pages[-1], "Next page"):
        pages.append(ann.get(onward[0]))
    assert len({row for page in pages for row in rows(page)}) == count
    assert f"4 to {min(count, 6)} of {count}" in words(pages[1])
    assert [rows(ann.get(links(page, "Previous")[0])) for page in pages[1:]] == list(map(rows, pages[:-1]))
    assert links(pages[0], "Previous") == []


def test_a_batch_is_in_time_order_and_a_long_count_says_that_it_was_cut_short(ann, ward, monkeypatch):
    ward.drop_all({f"9_{day}_OD.png": cup_file(int(day[-2:]), 0.4) for day in ("20260222", "20260223", "20260221")})
    assert re.findall(r"2026-02-(\d\d)", words(ann.get("/results?patient=9"))) == ["23", "22", "21"]
    monkeypatch.setattr(worklists, "MOST_COUNTED", 4)
    assert "of 4+" in words(ann.get("/"))


@pytest.mark.parametrize(
    ("query", "visits", "results"),
    [
        ("patient=0819", 2, 4),
        ("flagged=on", 3, 3),
        ("since=2026-03-02&until=2026-03-03", 2, 5),
        ("pipeline=quick&where=vcdr%3E%3D0.7", 2, 2),
        ("eye=OS&status=ungradable", 1, 1),
    ],
)
def test_filters_apply_to_visits_and_results_and_are_carried_along(ann, query, visits, results):
    for path, count in (("/", visits), ("/results", results)):
        found = rows(ann.get(f"{path}?{query}"))
        assert len(found) == count
        (onward,) = links(ann.get(found[0]), "Next")
        assert query in ann.get(onward).location


def test_cameras_whose_folders_have_one_name_are_told_apart(ward):
    file = ward.root / "config.yaml"
    folders = [{"path": "a/export"}, {"path": "b/export"}, {"path": "c/export", "camera": "Room 1/2"}]
    file.write_text(yaml.safe_dump(ward.settings | {"folders": [ward.folder, *folders]}))
    ann = signed_in(build_app(ward.clinic, None), "Ann")
    assert "Room 1/2 a/export b/export in" in " ".join(re.findall(r">([^<]*)</option>", ann.get("/").text))
    shown = words(ann.get("/health"))
    assert all(problem[1:].replace("`", "") in shown for problem in read_health(ward.clinic.config).problems)
    problem = f"{ward.root / 'b/export'}: it cannot be read"
    assert problem in shown
    assert problem in ann.get("/heartbeat").json["problems"]
    assert all("The daemon is not running" in words(ann.get(path)) for path in ("/", VISIT, ward.address(GROWN)))


def test_the_health_page_counts_only_so_far_and_status_counts_all(ann, ward, monkeypatch):
    monkeypatch.setattr(health, "_MOST_COUNTED", 4)
    assert "4+Measured2Ungradable" in words(ann.get("/health"))
    assert read_health(ward.clinic.config).counts == dict(ward.rows("SELECT status, count(*) FROM results GROUP BY 1"))


def test_a_list_can_be_filtered_by_the_pipeline_of_a_receiver(ann, ward):
    receiver = {"callers": {"CAMERA1": {"pipeline": "other"}}}
    (ward.root / "config.yaml").write_text(
        yaml.safe_dump(ward.settings | {"folders": [ward.folder], "receivers": [receiver]})
    )
    assert re.findall(r'<option value="(other|quick)"', ann.get("/").text) == ["other", "quick"]


def test_the_pages_follow_a_change_of_decisions_and_thresholds(ann, ward):
    file = ward.root / "config.yaml"
    changed = {"grading": {"decisions": ["gut", "wieder"], "retake": "wieder"}, "flags": {"vcdr": 0.1}}
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changed))
    assert ann.get("/").text.count("Flagged for review") == 6
    assert submit(ann, VISIT, action="sign", decision="refer").status_code == 400
    submit(ann, VISIT, action="sign", decision="wieder")
    file.write_text("grading: {decisions: [")
    assert "Signed as wieder" in words(ann.get("/followups"))
    assert "The config was refused" in words(ann.get("/health"))


def test_bad_requests_get_a_message(ann):
    bad = [
        f"/?after={place}"
        for place in ("x", "[1]", "[7,1,1,1]", "[0,[],1,1]", f"[0,{10**30},1,1]", r'[0,1,"\ud800",1]')
    ]
    bad += ["/?since=soon", "/next?list=none", "/capture/1/quick/files/none", "/visit?id=0819&day=x", "/nowhere"]
    bad += ["/patient", "/patient?id=", "/patient/ir.png?id=5", "/followups?show=none", "/followups?after=[0]"]
    assert {path: status for path in bad if (status := ann.get(path).status_code) not in (400, 404)} == {}
    for fields in (
        {"action": "sign"},
        {"action": "undo"},
        {},
        {"action": "sign", "decision": "refer", "finding": "OD x"},
    ):
        refused = submit(ann, VISIT, **fields)
        assert (refused.status_code, "Nothing of yours was saved" in refused.text) == (400, True)


def test_the_pages_name_no_modality_and_no_other_site():
    files = (each for each in Path(ocupipe_daemon.web.__file__).parent.rglob("*.*") if each.suffix != ".pyc")
    named = re.compile(r"\b(cup|disc|pupil|iris|vcdr|fundus)\b|https?://(?!www.w3.org/2000/svg)", re.IGNORECASE)
    assert [each.name for each in files if named.search(each.read_text("utf-8"))] == []
