"""A result's page over HTTP: what it shows, and what it does with what it is sent."""

import html
import json
import re

import pytest

from ocupipe.clinic.worklists import VISIT_LISTS
from ocupipe.model.audit import Concerning
from ocupipe.model.people import Actor
from ocupipe_daemon.web.app import build_app
from support.editor import SMALLER_CUP, add_pipeline, second_address
from support.images import cup_file, probe_file
from support.pages import GROWN, REFUSED, VISIT, hidden_fields, links, signed_in, submit, words
from support.plugins.probe import LOOKS_LEFT
from support.screening import FILES

NEW = "9_20260305_OD.png"


def with_second_pipeline(ward, definition, role="pipeline"):
    add_pipeline(ward, definition, role)
    ward.drop(NEW, cup_file(30, 0.5))
    return signed_in(build_app(ward.clinic, None), "Ann")


def drawing(page):
    return json.loads(re.search(r'id="drawing" data-region>(.*?)</script>', page.text)[1])


def undo_question(page):
    found = re.search(r'<button id="undo"[^>]* data-ask="([^"]*)"', page.text)
    return found and html.unescape(found[1])


def test_the_second_grader_is_told_what_the_first_did_and_overwrites_nothing(app, ann, ward):
    bob, address = signed_in(app, "Bob"), ward.address(GROWN)
    seen = bob.get(address)
    submit(ann, address, action="correct", shapes=SMALLER_CUP, note="too generous")
    for fields in ({"action": "accept"}, {"action": "mend", "patient": "0819", "eye": "OS"}, {"action": "undo"}):
        refused = submit(bob, address, seen, **fields)
        assert refused.status_code == 409
        assert "Nothing of yours was saved. Ann corrected the result: too generous" in words(refused)
    assert (ward.result(GROWN).verdict.reviewer, ward.result(GROWN).eye) == ("Ann", "OD")


def test_a_rejected_result_shows_what_accepting_it_saves_and_undo_steps_back_to_not_reviewed(ann, ward):
    address = ward.address(GROWN)
    submit(ann, address, action="correct", shapes=SMALLER_CUP)
    page = submit(ann, address, action="reject")
    assert "Rejected Machine Vertical cup/disc 0.50 0.66" in words(page)
    assert drawing(page)["shapes"]["cup"]["major"] == 16
    submit(ann, address, page, action="accept")
    assert ward.result(GROWN).values["vcdr"] == pytest.approx(0.5)
    for review in ("rejected", "corrected", None):
        page = submit(ann, address, action="undo")
        assert ward.result(GROWN).review == review
        assert f"The result is now {review or 'not reviewed'}" in words(page)
    assert ("No review to undo" in words(page), "Use these outlines" in words(page)) == (True, True)


@pytest.mark.parametrize("action", ["accept", "reject", "exclude"])
def test_one_undo_takes_back_a_verdict_that_was_pressed_twice(ann, ward, action):
    for each in (action, action, "undo"):
        submit(ann, ward.address(GROWN), action=each)
    assert ward.result(GROWN).review is None


def test_undo_names_its_action_and_asks_unless_that_was_just_done_on_this_page(ward):
    ann, address = with_second_pipeline(ward, {"method": "painter"}), ward.address(NEW)
    page = submit(ann, address, action="mend", patient="10")
    assert ("Undo: Ann corrected the identity (patient 10)" in words(page), undo_question(page)) == (True, None)
    assert "Ann corrected the identity (patient 10)" in undo_question(ann.get(second_address(ward, NEW)))
    assert undo_question(submit(ann, address, action="accept")) is None
    assert "corrected the identity" in undo_question(submit(ann, address, action="undo"))


def test_a_rejection_offers_to_exclude_the_image_under_the_other_pipelines(ward):
    ann = with_second_pipeline(ward, {"method": "painter"})
    assert drawing(ann.get(second_address(ward, NEW)))["editable"] is False
    assert "still has figures under second" in words(submit(ann, ward.address(NEW), action="reject"))
    assert 'value="exclude"' not in submit(ann, ward.address(NEW), action="exclude").text
    assert ward.result(NEW, "second").review == "rejected"
    assert "The result is now rejected by Ann" in words(submit(ann, ward.address(NEW), action="undo"))
    assert ward.result(NEW, "second").measured


def test_a_category_is_shown_and_corrected_by_its_label_and_nothing_can_be_drawn(ward):
    ann = with_second_pipeline(ward, {"method": "constant", "grade": "severe", "modality": "ir"})
    page = ann.get(address := second_address(ward, NEW))
    assert ("Grade severe" in words(page), drawing(page)["editable"]) == (True, False)
    assert submit(ann, address, action="categories", **{"category-grade": "severe"}).status_code == 400
    page = submit(ann, address, action="categories", **{"category-grade": "none"})
    assert "Reviewed Machine Grade none severe" in words(page)
    assert (ward.result(NEW, "second").categories, ward.result(NEW, "second").flagged) == ({"grade": "none"}, False)


def test_a_refused_image_shows_its_quality_and_flag_which_survive_accepting_and_outlining(ward):
    add_pipeline(ward, {"method": "refuser"})
    ward.configure({"pipeline": ["second"]})
    ward.drop(NEW, cup_file(30, 0.5))
    ann, address = signed_in(build_app(ward.clinic, None), "Ann"), f"/capture/{len(FILES) + 1}/second"
    page = ann.get(address)
    assert ("Flagged for review: bulging" in words(page), 'value="accept"' in page.text) == (True, True)
    assert "Image quality, from 0 to 1 0.83" in words(page)
    assert "The refusal is confirmed" in words(submit(ann, address, action="accept"))
    submit(ann, address, action="reject")
    disc = json.dumps({"disc": {"x": 20, "y": 20, "major": 30, "minor": 30, "angle": 0}})
    submit(ann, address, action="correct", subject="fundus", shapes=disc)
    assert (ward.result(NEW, "second").measured, ward.result(NEW, "second").flag_labels) == (True, ["bulging"])
    assert ward.result(NEW, "second").analysis.quality == 0.83


def test_a_shadow_result_has_no_page_and_cannot_be_reviewed(ward):
    ann = with_second_pipeline(ward, {"method": "painter"}, "shadow")
    page, address = ann.get(ward.address(NEW)), second_address(ward, NEW)
    assert address not in page.text
    assert (ann.get(address).status_code, submit(ann, address, page, action="accept").status_code) == (404, 404)
    assert ann.get(address.removesuffix("/second")).location == ward.address(NEW)


@pytest.mark.parametrize("arrivals", [("OD", "OS"), ("OS", "OD")])
@pytest.mark.parametrize("opened", [("OD", "OS"), ("OS", "OD")])
def test_next_goes_once_through_the_unreviewed_eyes_in_whatever_order_they_arrived(ann, ward, arrivals, opened):
    ward.drop_all({f"9_20260305_{eye}.png": cup_file(30 + place, 0.4) for place, eye in enumerate(arrivals)})
    first, second = (ward.address(f"9_20260305_{eye}.png") for eye in opened)
    (onward,) = links(ann.get(first), "Next")
    assert onward.partition("?")[0] == second
    for page in (ann.get(onward), submit(ann, onward, action="accept")):
        assert links(page, "Next") == ["/visit?id=9&day=2026-03-05"]


def test_correcting_the_identity_claims_only_what_was_changed_or_confirmed(ann, ward):
    ward.drop(name := "7_20260305_OD.png", probe_file(21, LOOKS_LEFT))
    address, shown = ward.address(name), {"action": "mend", "patient": "7", "eye": "OD", "taken": "2026-03-05"}
    assert submit(ann, address, **shown).status_code == 400
    assert "looks like OS" in words(submit(ann, address, **shown | {"patient": "8"}))
    assert "looks like OS" not in words(submit(ann, address, **shown | {"patient": "8", "confirm": "eye"}))
    submit(ann, address, **shown | {"patient": ""})
    assert ward.result(name).patient is None
    assert ward.rows("SELECT field FROM claims WHERE origin = 'review'") == [("patient",), ("eye",), ("patient",)]


def test_a_nameless_image_starts_no_second_visit_until_the_grader_has_been_shown_that(ann, ward):
    address, today = ward.address("IMG.png"), ward.result("IMG.png").day
    form = hidden_fields(ann.get(address)) | {"patient": "0819", "taken": ""}
    preview = ann.post(f"{address}/destination", data=form)
    assert f"alone in a visit of {today}, the day on which the file arrived" in words(preview)
    assert re.findall(r'data-day="(.*?)"', preview.text) == ["2026-03-01", "2025-03-01"]
    dated = ann.post(f"{address}/destination", data=form | {"taken": "2026-03-01"})
    assert "join the visit of 2026-03-01, which has 2 other images" in words(dated)
    assert "not a day in the past" in words(ann.post(f"{address}/destination", data=form | {"taken": "2999-01-01"}))

    refused = submit(ann, address, action="mend", patient="0819")
    assert (refused.status_code, ward.result("IMG.png").patient) == (400, None)
    assert f"The image is in the visit of {today}" in words(
        submit(ann, address, refused, action="mend", patient="0819")
    )


def test_a_drafts_figures_are_those_that_saving_gives_even_for_a_refused_image(ward):
    ward.configure({"mm_per_pixel": 0.4})
    ann, address = signed_in(build_app(ward.clinic, None), "Ann"), ward.address(REFUSED)
    page, ring = ann.get(address), {"x": 20, "y": 20, "major": 30, "minor": 30, "angle": 0}
    assert ('value="accept"' in page.text, drawing(page)["modality"]) == (False, "fundus")
    form = hidden_fields(page) | {"subject": "ir", "shapes": json.dumps({"iris": ring})}
    assert ann.post(f"{address}/figures", data=form).json == {"problem": "The pupil must be drawn too."}
    form["shapes"] = json.dumps({"iris": ring, "pupil": ring | {"major": 10, "minor": 10}})
    promised = [row[:2] for row in ann.post(f"{address}/figures", data=form).json["rows"]]
    assert (ward.result(REFUSED).review, ["Pupil diameter", "4.00 mm"] in promised) == (None, True)
    saved = words(ann.post(address, data=form | {"action": "correct"}, follow_redirects=True))
    assert " ".join(cell for row in promised for cell in row) in saved


def test_neither_a_result_nor_the_audit_trail_shows_a_first_decision_to_a_second_reader(ward):
    ward.configure(grading={"second_read": 1})
    ward.sign(decision="refer urgently", note="a notch", by="Ann")
    ward.clinic.audit(Actor("ocupipe"), "exported", "the report to referrals", [Concerning("0819", "2026-03-01")])
    ada, paths = signed_in(build_app(ward.clinic, None), "Ada"), (ward.address(GROWN), "/audit?patient=0819&lists=1")
    assert not any(re.search("refer|notch", words(ada.get(path))) for path in paths)
    submit(ada, VISIT, action="sign", decision="refer urgently")
    assert all("refer" in words(ada.get(path)) for path in paths)


def test_every_kind_of_result_has_a_page_and_a_bad_form_gets_a_message(ann, ward):
    captures = (f"/capture/{ward.result(name).capture.id}" for name in FILES)
    assert {ann.get(path, follow_redirects=True).status_code for path in captures} == {200}
    assert {ann.get(path).status_code for path in ("/capture/999/quick", f"/capture/{10**30}/quick")} == {404}
    lines = ([], [[1, 1]], [[1, 1], [9, 9], [5, 5]], [[1e308, 0], [-1e308, 9], [5, 5]])
    outlines = ("{", "[]", '{"cup": 1}', *(json.dumps({"cup": {"points": points}}) for points in lines))
    for fields in (
        *({"action": "correct", "shapes": each} for each in outlines),
        *({"action": "mend", "eye": "X"}, {"action": "undo"}, {"action": "categories"}, {}),
        {"action": "accept", "note": "x" * 501},
    ):
        refused = submit(ann, ward.address(GROWN), **fields)
        assert (refused.status_code, "Nothing of yours was saved" in refused.text) == (400, True), fields


@pytest.mark.parametrize("name", VISIT_LISTS)
def test_a_result_leads_back_to_its_visit_and_keeps_the_place_in_any_list_of_visits(ann, ward, name):
    ward.drop("9_20260305_OD.png", cup_file(30, 0.4))
    page = ann.get(f"{ward.address('9_20260305_OD.png')}?list={name}")
    assert links(page, "Next") == [f"/visit?id=9&day=2026-03-05&list={name}"]
