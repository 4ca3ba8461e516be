"""A visit's page and a patient's page, over HTTP."""

import html
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from ocupipe import Quantity
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.messages import SCOPE
from ocupipe.reports.figures import figures_of_values
from ocupipe.reports.images import without_side_margins
from ocupipe_daemon.web.app import build_app
from support.clinic import PLUGINS
from support.images import HALF, cup_file
from support.pages import GROWN, VISIT, links, rows, signed_in, submit, words
from support.screening import ODD_ID

INCOMPLETE = "/visit?id=77&day=2026-03-02"


def whole_images(page):
    return [html.unescape(each) for each in re.findall(r'alt="The whole image[^>]* src="([^"]*)"', page.text)]


def with_pipelines(ward, pipelines, **folder):
    """Return Ann's browser, once the folder runs these pipelines of the method `constant` too."""
    shutil.copy(PLUGINS.with_name("more_plugins") / "examinations.py", ward.root / "plugins")
    defined = {name: {"method": "constant", **settings} for name, settings in pipelines.items()}
    ward.configure(folder, pipelines={"quick": {"method": "probe"}} | defined)
    return signed_in(build_app(ward.clinic, None), "Ann")


def test_a_visit_shows_every_whole_image_and_says_what_the_software_assesses(ann):
    page = ann.get(INCOMPLETE)
    assert [ann.get(each).mimetype for each in whole_images(page)] == ["image/jpeg"] * 3  # one of them was refused
    assert all(each in words(page) for each in (SCOPE, "The selected image", "0.75", "0.50", "Refused as ordered"))
    assert "onfidence" not in re.sub("(?s)<details.*?</details>", "", page.text)


def test_a_visit_shows_the_visit_before_and_another_image_can_be_selected(ann, ward):
    assert "Now Previous Vertical cup/disc 0.66 0.40" in words(page := ann.get(VISIT))
    assert "a change in the eye" not in words(page)
    ward.configure(pipelines={"quick": {"method": "probe", "offset": 1}})
    ward.drop("0819_20260901_OD.png", cup_file(20, 0.4))
    assert "a change in the eye: another fingerprint" in words(ann.get("/visit?id=0819&day=2026-09-01"))

    page = ann.get(INCOMPLETE)
    (image,) = re.findall(r'name="select" value="([^"]*)"', page.text)
    assert submit(ann, INCOMPLETE, page, select=image).status_code == 200
    assert ward.rows("SELECT vcdr FROM history WHERE patient = '77'") == [(0.5,)]
    assert submit(ann, INCOMPLETE, page, select=image).status_code == 409


def test_a_graders_outlines_do_not_make_the_other_figures_comparable(ann, ward):
    ward.configure(pipelines={"quick": {"method": "probe", "offset": 1}})
    ward.drop("0819_20260901_OD.png", cup_file(20, 0.4))
    ward.review("correct", "20260901_OD.png", HALF)
    assert "a change in the eye" not in words(ann.get("/visit?id=0819&day=2026-09-01"))
    with ward.clinic.writing() as transaction:
        transaction.exec_driver_sql("INSERT INTO measurements SELECT id, 'swelling_score', 0.1, NULL FROM analyses")
    assert "a change in the eye: another fingerprint" in words(ann.get("/visit?id=0819&day=2026-09-01"))


def test_a_visit_does_not_set_figures_side_by_side_unremarked_if_their_identity_is_in_doubt(ann, ward):
    ward.drop("9_20260101_OD.png", cup_file(30, 0.4))
    ward.drop_all(dict.fromkeys(["9_20260201_OD.png", "10_20260201_OD.png"], cup_file(31, 0.6)))
    assert re.search("a change in the eye: [a-z ]*identity", words(ann.get("/visit?id=9&day=2026-02-01")))


def test_an_unmeasured_eye_needs_a_confirmation_unless_the_decision_is_a_retake(ann, ward):
    assert "Sign without a retake, although OS is not measured" in words(ann.get(INCOMPLETE))
    assert "accepts_missing" not in ann.get(VISIT).text
    assert submit(ann, INCOMPLETE, action="sign", decision="routine").status_code == 400
    assert ward.rows("SELECT * FROM signatures") == []
    submit(ann, INCOMPLETE, action="sign", decision="routine", accepts_missing="on", retake_eyes="OS")
    assert ward.rows("SELECT decision FROM signatures") == [("routine",)]


@pytest.mark.parametrize(("chosen", "eyes"), [("OS", ["OS"]), ("OD OS", ["OD", "OS"])])
def test_a_retake_is_of_the_chosen_eyes(ann, ward, chosen, eyes):
    assert re.findall(r'name="retake_eyes" value="([^"]*)"[^>]*checked', ann.get(INCOMPLETE).text) == ["OS"]
    submit(ann, VISIT, action="sign", decision="retake", retake_eyes=chosen)
    assert ward.rows("SELECT eye FROM followups WHERE patient = '0819' ORDER BY eye") == [(eye,) for eye in eyes]


def test_findings_and_notes_are_shown_and_kept_when_another_grader_signs_again(app, ann, ward):
    bob = signed_in(app, "Bob")
    unsigned = bob.get(VISIT)
    submit(ann, ward.address(GROWN), action="accept", note="a notch")
    submit(ann, VISIT, action="sign", decision="refer", note="this week", finding=["OD disc haemorrhage", "OS other"])
    refused = submit(bob, VISIT, unsigned, action="sign", decision="routine")
    assert (refused.status_code, "Nothing of yours was saved. Ann accepted" in words(refused)) == (409, True)
    assert re.search("Replace the decision .refer. by Ann.* Its referral stays open", refused.text)
    ticked = re.findall(r'name="finding" value="([^"]*)"[^>]*checked', refused.text)
    submit(bob, VISIT, action="sign", decision="refer urgently", finding=ticked)
    for path in ("/finished", VISIT, "/patient?id=0819"):
        assert all(each in words(bob.get(path)) for each in ("refer urgently", "this week", "OD: disc haemorrhage")), (
            path
        )
    assert all("a notch" in words(bob.get(path)) for path in (VISIT, "/patient?id=0819"))
    ward.drop("0819_20260301_OS_2.png", cup_file(20, 0.45))
    for path in ("/", VISIT, "/patient?id=0819"):
        assert "new image of OS has arrived" in words(ann.get(path))


def test_a_repeated_request_says_that_the_first_was_saved(ann, ward):
    shown = ann.get(VISIT)
    submit(ann, VISIT, shown, action="sign", decision="refer", note="a notch")
    lost_answer = submit(ann, VISIT, shown, action="sign", decision="refer", note="a notch")
    for page in (lost_answer, submit(ann, VISIT, action="sign")):
        assert (page.status_code, "already signed this visit, and that is saved" in words(page)) == (200, True)
    other = submit(ann, VISIT, shown, action="sign", decision="routine")
    assert (other.status_code, "What you did before is saved. Ann signed: refer" in words(other)) == (409, True)
    assert ward.rows("SELECT decision FROM signatures") == [("refer",)]


def test_undoing_the_signature_of_a_visit_without_images_removes_it(ann, ward):
    ward.drop(name := "9_20260301_OD.png", cup_file(30, 0.4))
    ward.sign("9")
    ward.review("correct_identity", name, "10")
    assert "removed because it has no images" in words(submit(ann, "/visit?id=9&day=2026-03-01", action="undo"))


def test_like_stands_beside_like_and_each_key_names_one_link(ward):
    ann = with_pipelines(ward, {"pupil": {"modality": "ir"}}, pipeline=["pupil"])
    ward.drop("0819_20260301_OS_2.png", cup_file(30, 0.4))
    row = words(ann.get("/?patient=0819&since=2026-01-01"))
    assert re.search("OD 0.66 Vertical cup/disc OS 0.44 Vertical cup/disc OD No image OS 0.4 Redness", row), row
    assert re.findall(r'data-key="([dl])"', ann.get(VISIT).text) == ["d", "l"]


def test_an_urgent_flag_is_first_categories_have_labels_and_shadow_results_are_not_shown(ward):
    pipelines = {"grader": {"grade": "severe"}, "swelling": {"cause": "unmeasurable", "bulge": 0.9}}
    pipelines["trial"] = {"quantity": "shadowy"}
    ann = with_pipelines(ward, pipelines, pipeline=["quick", "grader", "swelling"], shadow=["trial"])
    ward.drop_all({"9_20260401_OD.png": cup_file(30, 0.3), "9_20260401_OS.png": cup_file(31, 0.3)})
    first = rows(ann.get("/"))[0]
    visit = ann.get(first)
    assert ("id=9&" in first, "Grade severe" in words(visit), len(whole_images(visit))) == (True, True, 2)
    assert [words(page).count("Flagged for urgent review") for page in (visit, ann.get(VISIT))] == [1, 0]
    for path in ("/", "/results", first, "/patient?id=9"):
        assert not re.search("Shadowy|/trial|Bulge", ann.get(path).text), path
    assert ann.get(f"/capture/{ward.result('9_20260401_OD.png').capture.id}/trial/image.jpg").status_code == 404


def test_text_stays_text_on_every_page(app, ward):
    ward.accounts.add("<b>Q", "admin", "a long password")
    client = signed_in(app, "<b>Q", "a long password")
    ward.sign(ODD_ID, "refer", "<b>Z", day="2026-03-04", by="<b>Q")
    (visit,) = rows(client.get("/finished"))
    for path in ("/finished", "/followups", "/results", visit, *links(client.get(visit), "<bdi>=1"), "/?where=<b>Ж"):
        page = client.get(path)
        assert "&lt;b&gt;" in page.text
        assert not any(f"<b>{letter}" in page.text for letter in "ЖQZ"), path


def test_a_figure_never_seems_at_odds_with_its_flag(ann, ward):
    ward.configure(flags={"vcdr": 0.7})
    cup = {"type": "ellipse", "x": 20, "y": 20, "major": 32 * 0.697, "minor": 12, "angle": 90}
    submit(ann, ward.address(GROWN), action="correct", shapes=json.dumps({"cup": cup}))
    for path in ("/", "/results", VISIT, ward.address(GROWN), "/patient?id=0819"):
        assert ("0.697" in words(ann.get(path)), "0.70" in words(ann.get(path))) == (True, False), path


def test_the_report_is_named_after_its_patient(ann):
    assert "ocupipe-0819-2026-03-01.pdf" in ann.get("/patient/report.pdf?id=0819").headers["Content-Disposition"]


def test_the_image_comes_from_the_store_in_each_view(ann, ward):
    plain, red_free, contrast = (
        Image.open(io.BytesIO(ann.get(f"{ward.address(GROWN)}/image.jpg?{view}").data))
        for view in ("", "red-free=1", "contrast=1")
    )
    assert (plain.size, contrast.size, contrast == plain) == ((40, 40), (40, 40), False)
    assert [image.getchannel("R") == image.getchannel("G") for image in (plain, red_free)] == [False, True]


@pytest.mark.parametrize(("lit", "kept"), [((100, 500), (84, 512)), ((400, 500), (100, 512)), ((0, 0), (0, 600))])
def test_only_black_side_margins_are_cut_from_a_whole_image_and_never_a_shadowed_half(lit, kept):
    pixels = np.zeros((400, 600, 3), np.uint8)
    pixels[:, slice(*lit)] = 200
    assert np.array_equal(without_side_margins(pixels), pixels[:, slice(*kept)])


def test_a_value_that_is_missing_does_not_read_as_an_absent_sign():
    assert Quantity("light_reflex", "Light reflex", words=("absent", "seen")).text(None) == "not measured"


def test_a_minor_figure_is_never_the_large_one():
    quantities = Quantity("score", "Score", prominence="listed"), Quantity("density", "Density", prominence="lead")
    catalogue = QuantityCatalogue(quantities={each.name: each for each in quantities})
    assert [each.name for each in figures_of_values({"score": 1, "density": 2}, catalogue)] == ["density", "score"]
