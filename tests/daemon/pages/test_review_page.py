"""The pages over HTTP: what they show, and what they do with what they are sent."""

import csv
import io
import json
import re
from pathlib import Path

import pytest
import yaml
from PIL import Image
from pypdf import PdfReader

import ocupipe_daemon.web
from ocupipe.records import worklists
from ocupipe.records.exporting import export
from ocupipe.records.signing import Signer
from ocupipe_daemon.health import read_health
from ocupipe_daemon.web.app import build_app
from ocupipe_daemon.web.pages import health, lists
from support.pages import GROWN, REFUSED, VISIT, hidden_fields, links, rows, signed_in, submit, words
from support.pictures import cup_file, probe_file
from support.plugins.probe import LOOKS_LEFT
from support.screening import FILES, ODD_ID

SMALLER = json.dumps({"cup": {"type": "ellipse", "x": 20, "y": 20, "major": 16, "minor": 12, "angle": 90}})


def test_the_queue_empties_as_visits_are_signed_and_they_are_then_finished(ann):
    assert "Queue 6 Retakes 1 Doubtful identities 1 Finished 0" in words(ann.get("/"))
    onward, patients = "/next", []
    while (address := ann.get(onward).location).startswith("/visit"):
        signed = submit(ann, address, action="sign", decision="refer" if len(patients) < 3 else "routine")
        patients.append(re.search(r"<bdi>([^<]*)</bdi></a> <span", signed.text)[1])
        (onward,) = links(signed, "Next visit")
    assert patients[1:] == ["0819", "77", "5", "5", "0819"]
    assert "Queue 0 Retakes 0 Doubtful identities 1 Finished 6" in words(ann.get("/"))
    assert len(rows(ann.get("/finished?decision=refer"))) == 3


def test_next_passes_over_a_visit_that_another_grader_has_open(app, ann):
    bob, first = signed_in(app, "Bob"), ann.get("/next").location
    ann.get(first)
    assert bob.get("/next").location == rows(bob.get("/"))[1]
    assert "also open to Ann" in words(bob.get(first))


def test_a_visit_shows_both_eyes_every_shot_and_the_visit_before(ann, ward):
    assert "Now Previous Vertical cup/disc 0.66 0.40" in words(page := ann.get(VISIT))
    assert "no change in the eye" not in words(page)
    ward.configure(pipelines={"quick": {"method": "probe", "offset": 1}})
    ward.drop("0819_20260901_OD.png", cup_file(20, 0.4))
    assert "no change in the eye: another fingerprint" in words(ann.get("/visit?id=0819&day=2026-09-01"))

    page = ann.get(address := "/visit?id=77&day=2026-03-02")
    assert all(each in words(page) for each in ("This shot counts", "0.75", "0.50", "Refused as ordered"))
    (shot,) = re.findall(r'name="choose" value="([^"]*)"', page.text)
    assert submit(ann, address, page, choose=shot).status_code == 200
    assert ward.rows("SELECT vcdr FROM history WHERE patient = '77'") == [(0.5,)]
    assert submit(ann, address, page, choose=shot).status_code == 409


def test_a_visit_does_not_set_figures_side_by_side_unremarked_if_their_identity_is_in_doubt(ann, ward):
    ward.drop("9_20260101_OD.png", cup_file(30, 0.4))
    ward.drop_all(dict.fromkeys(["9_20260201_OD.png", "10_20260201_OD.png"], cup_file(31, 0.6)))
    assert re.search("no change in the eye: [a-z ]*identity", words(ann.get("/visit?id=9&day=2026-02-01")))


def test_a_visits_row_shows_the_picture_that_counts_and_not_the_first(ann, ward):
    ward.drop_all({"9_20260101_OD_1.png": cup_file(30, 0.31), "9_20260101_OD_2.png": cup_file(31, 0.82)})
    row = words(ann.get("/?patient=9")).partition("2026-01-01")[2]
    assert ("0.82" in row, "0.31" in row) == (True, False)


def test_each_list_has_its_reasons_and_pictures(ann, ward):
    ward.drop("6_20260305_OD.png", probe_file(20)[:200])
    ward.drop("7_20260305_OD.png", probe_file(21, LOOKS_LEFT))
    ward.drop("8_OS.png", cup_file(22, 0.9), saved_at=0)
    ward.review("reject", GROWN, "a lash")
    for name, reasons in {
        "retakes": ["Refused as ordered", "Unreadable file", "Rejected by a reviewer", "a lash"],
        "identities": ["No patient and no eye", "but the picture looks like OS"],
        "unplaced": ["0.90", "as it has no date"],
    }.items():
        page = ann.get(f"/{name}")
        assert all(reason in words(page) for reason in reasons), words(page)
        pictures = re.findall(r'class="thumb"[^>]* src="([^"]*)"', page.text)
        assert len(pictures) == len(rows(page))
        assert all(ann.get(each).mimetype.startswith("image/") for each in pictures)


@pytest.mark.parametrize(("path", "count"), [("/", 6), ("/results", len(FILES) - 2), ("/results?eye=OS", 4)])
def test_paging_counts_and_goes_both_ways(ann, monkeypatch, path, count):
    monkeypatch.setattr(lists, "PAGE_SIZE", 3)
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
        assert ann.get(onward).location in [*found[1:], f"{path}?ended=1&{query}"]


def test_cameras_whose_folders_have_one_name_are_told_apart(ward):
    file = ward.root / "config.yaml"
    folders = [{"path": "a/export"}, {"path": "b/export"}, {"path": "c/export", "camera": "Room 1/2"}]
    file.write_text(yaml.safe_dump(ward.settings | {"folders": [ward.folder, *folders]}))
    ann = signed_in(build_app(ward.records, None), "Ann")
    assert "Room 1/2 a/export b/export in" in " ".join(re.findall(r">([^<]*)</option>", ann.get("/").text))
    shown = words(ann.get("/health"))
    assert all(problem[1:] in shown for problem in read_health(ward.records.config).problems)
    assert "b/export: it cannot be read" in shown
    assert "b/export: it cannot be read" in ann.get("/pulse").json["problems"]
    assert all("The daemon is not running" in words(ann.get(path)) for path in ("/", VISIT, ward.address(GROWN)))


def test_the_health_page_counts_only_so_far_and_status_counts_all(ann, ward, monkeypatch):
    monkeypatch.setattr(health, "MOST_COUNTED", 4)
    assert "4+Measured2Ungradable" in words(ann.get("/health"))
    assert read_health(ward.records.config).counts == dict(ward.rows("SELECT status, count(*) FROM results GROUP BY 1"))


def test_a_list_can_be_filtered_by_the_pipeline_of_a_receiver(ann, ward):
    receiver = {"callers": {"CAMERA1": {"pipeline": "other"}}}
    (ward.root / "config.yaml").write_text(
        yaml.safe_dump(ward.settings | {"folders": [ward.folder], "receivers": [receiver]})
    )
    assert re.findall(r'<option value="(other|quick)"', ann.get("/").text) == ["other", "quick"]


def test_the_second_grader_is_told_what_the_first_did_and_overwrites_nothing(app, ann, ward):
    bob, address = signed_in(app, "Bob"), ward.address(GROWN)
    result, visit = bob.get(address), bob.get(VISIT)
    submit(ann, address, action="correct", shapes=SMALLER, note="too generous")
    for fields in ({"action": "accept"}, {"action": "mend", "patient": "0819", "eye": "OS"}, {"action": "undo"}):
        refused = submit(bob, address, result, **fields)
        assert refused.status_code == 409
        assert "Nothing of yours was saved. Ann corrected the result: too generous" in words(refused)
    submit(ann, VISIT, action="sign", decision="routine")
    refused = submit(bob, VISIT, visit, action="sign", decision="refer")
    assert (refused.status_code, "Ann signed: routine" in words(refused).partition("Decision:")[0]) == (409, True)
    assert [ward.result(GROWN)[name] for name in ("reviewer", "eye", "decision")] == ["Ann", "OD", "routine"]


def test_undo_steps_back_as_far_as_not_reviewed(ann, ward):
    address = ward.address(GROWN)
    for action in ("correct", "reject", "accept"):
        submit(ann, address, action=action, shapes=SMALLER)
    assert ward.result(GROWN)["measurements"]["vcdr"] == pytest.approx(0.5)
    for review in ("rejected", "corrected", None):
        page = submit(ann, address, action="undo")
        assert ward.result(GROWN)["review"] == review
    assert ("Undo review" in words(page), "Use these outlines" in words(page)) == (False, True)


def test_a_mend_says_only_what_was_changed_or_confirmed(ann, ward):
    ward.drop(name := "7_20260305_OD.png", probe_file(21, LOOKS_LEFT))
    address, shown = ward.address(name), {"action": "mend", "patient": "7", "eye": "OD", "taken": "2026-03-05"}
    assert submit(ann, address, **shown).status_code == 400
    assert "looks like OS" in words(submit(ann, address, **shown | {"patient": "8"}))
    assert "looks like OS" not in words(submit(ann, address, **shown | {"patient": "8", "confirm": "eye"}))
    submit(ann, address, **shown | {"patient": ""})
    assert ward.result(name)["patient"] is None
    assert ward.rows("SELECT field FROM claims WHERE origin = 'review'") == [("patient",), ("eye",), ("patient",)]


def test_a_drafts_figures_are_those_that_saving_gives_even_of_a_refusal(ann, ward):
    ward.configure({"mm_per_pixel": 0.4})
    ann, address = signed_in(build_app(ward.records, None), "Ann"), ward.address(REFUSED)
    page, ring = ann.get(address), {"x": 20, "y": 20, "major": 30, "minor": 30, "angle": 0}
    assert ('value="accept"' in page.text, '"subject": "fundus"' in page.text) == (False, True)
    form = hidden_fields(page) | {"subject": "ir", "shapes": json.dumps({"iris": ring})}
    assert ann.post(f"{address}/figures", data=form).json == {"problem": "The pupil must be drawn too."}
    form["shapes"] = json.dumps({"iris": ring, "pupil": ring | {"major": 10, "minor": 10}})
    promised = [row[:2] for row in ann.post(f"{address}/figures", data=form).json["rows"]]
    assert (ward.result(REFUSED)["review"], ["Pupil diameter", "4.00 mm"] in promised) == (None, True)
    ann.post(address, data=form | {"action": "correct"})
    assert list(map(list, ward.records.quantity_catalogue.figures(ward.result(REFUSED)["measurements"]))) == promised


def test_a_figure_never_seems_at_odds_with_its_flag(ann, ward):
    cup = json.loads(SMALLER)["cup"] | {"major": 32 * 0.697}
    submit(ann, ward.address(GROWN), action="correct", shapes=json.dumps({"cup": cup}))
    for path in ("/", "/results", VISIT, ward.address(GROWN), "/patient?id=0819"):
        assert ("0.697" in words(ann.get(path)), "0.70" in words(ann.get(path))) == (True, False), path


def test_decisions_and_notes_are_in_the_lists_exports_report_and_patients_page(ann, ward, tmp_path):
    submit(ann, ward.address(GROWN), action="accept", note="a notch")
    submit(ann, ward.address(GROWN), action="mend", eye="OD", confirm="eye", note="asked the nurse")
    submit(ann, VISIT, action="sign", decision="refer urgently", note="=see this week")
    export(ward.records, tmp_path / "out/all.csv", "csv")
    table = list(csv.DictReader((tmp_path / "out/all.csv").read_text("utf-8-sig").splitlines()))
    assert {row["decision_note"] for row in table} == {"", "'=see this week"}
    report = PdfReader(io.BytesIO(ann.get("/patient/report.pdf?id=0819").data))
    printed = " ".join(" ".join(page.extract_text() for page in report.pages).split())
    for text in (str(table), printed, words(ann.get("/patient?id=0819")), words(ann.get(VISIT))):
        assert all(each in text for each in ("refer urgently", "see this week", "a notch", "asked the nurse")), text
    ward.drop("0819_20260301_OS_2.png", cup_file(20, 0.45))
    for path in ("/", VISIT, "/patient?id=0819"):
        assert "new picture of OS has come" in words(ann.get(path))


def test_the_pages_follow_a_change_of_decisions_and_thresholds(ann, ward):
    file = ward.root / "config.yaml"
    changed = {"grading": {"decisions": ["gut", "wieder"], "retake": "wieder"}, "flags": {"vcdr": 0.1}}
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changed))
    assert ann.get("/").text.count("Flagged for review") == 6
    assert submit(ann, VISIT, action="sign", decision="refer").status_code == 400
    submit(ann, VISIT, action="sign", decision="wieder")
    file.write_text("grading: {decisions: [")
    assert "Signed for a retake" in words(ann.get("/retakes"))


def test_text_stays_text_on_every_page(app, ward):
    ward.accounts.add("<b>R", "admin", "a long password")
    client, address = signed_in(app, "<b>R", "a long password"), ward.address(f"{ODD_ID}_20260304_OS.png")
    submit(client, address, action="reject", note="<b>N")
    Signer(ward.records, "<b>R").sign(ODD_ID, "2026-03-04", "retake", "<b>N")
    (visit,), patient = rows(client.get("/finished")), links(client.get(address), "<bdi>=1")[0]
    for path in ("/finished", "/retakes", "/results", "/audit", "/accounts", address, visit, patient, "/?where=<b>Ж"):
        page = client.get(path)
        assert "&lt;b&gt;" in page.text
        assert not any(f"<b>{letter}" in page.text for letter in "ЖRN"), path
        assert "default-src 'self'" in page.headers["Content-Security-Policy"]
        assert page.headers["Cache-Control"] == "no-store"


def test_the_picture_comes_from_the_store_in_each_view(ann, ward):
    plain, red_free, contrast = (
        Image.open(io.BytesIO(ann.get(f"{ward.address(GROWN)}/picture.jpg?{view}").data))
        for view in ("", "red-free=1", "contrast=1")
    )
    assert (plain.size, contrast.size, contrast == plain) == ((40, 40), (40, 40), False)
    assert [image.getchannel("R") == image.getchannel("G") for image in (plain, red_free)] == [False, True]


def test_every_kind_of_result_has_a_page_and_bad_requests_get_a_message(ann, ward):
    assert {
        ann.get(f"/capture/{ward.result(name)['capture_id']}", follow_redirects=True).status_code for name in FILES
    } == {200}
    bad = ["/capture/999/quick", f"/capture/{10**30}/quick", "/capture/1/quick/files/none", "/next?list=none"]
    bad += [f"/?after={place}" for place in ("x", "[1]", "[[],1,1]", f"[{10**30},1,1]", r'[1,"\ud800",1]')]
    bad += ["/?since=soon", "/patient", "/patient?id=", "/patient/ir.png?id=5", "/visit?id=0819&day=x", "/nowhere"]
    assert {ann.get(path).status_code for path in bad} == {400, 404}
    for address, fields in (
        *((ward.address(GROWN), {"action": "correct", "shapes": each}) for each in ("{", "[]", '{"cup": 1}')),
        *((ward.address(GROWN), each) for each in ({"action": "mend", "eye": "X"}, {"action": "undo"}, {})),
        *((VISIT, each) for each in ({"action": "sign"}, {"action": "undo"}, {})),
    ):
        refused = submit(ann, address, **fields)
        assert (refused.status_code, "Nothing of yours was saved" in refused.text) == (400, True)


def test_the_pages_name_no_subject_and_no_other_site():
    files = (each for each in Path(ocupipe_daemon.web.__file__).parent.rglob("*.*") if each.suffix != ".pyc")
    named = re.compile(r"\b(cup|disc|pupil|iris|vcdr|fundus)\b|https?://(?!www.w3.org/2000/svg)", re.IGNORECASE)
    assert [each.name for each in files if named.search(each.read_text("utf-8"))] == []
