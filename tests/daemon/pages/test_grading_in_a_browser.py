"""The lists and the visit's page in headless Chromium."""

import threading
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from ocupipe_daemon.web.pages import health, visit
from support.browser import IN_A_BROWSER, press, press_and_load, told
from support.images import cup_file
from support.pages import VISIT

pytestmark = IN_A_BROWSER


@pytest.fixture
def release(monkeypatch):
    """The server holds up each action on a visit until this is called."""
    gate, act_on = threading.Semaphore(0), visit._act_on
    monkeypatch.setattr(visit, "_act_on", lambda *arguments: gate.acquire(timeout=120) and act_on(*arguments))
    return gate.release


def decisions(ward):
    return ward.rows("SELECT patient, day, decision FROM decisions ORDER BY patient, day")


def test_a_grader_zooms_confirms_signs_and_undoes_by_keyboard(office, ward, release):
    page = office.open("Ann", "/visit?id=77&day=2026-03-02")
    press(page, "z")
    zoomed = page.locator("#zoom img")
    expect(zoomed).to_have_attribute("style", "width: 722px;")
    press(page, "+", "1", "s", "g")  # the page behind gets none of these
    expect(zoomed).to_have_attribute("style", "width: 1083px;")
    assert "red-free" in zoomed.get_attribute("src")
    press(page, "Escape", "s", "n")  # a refused save drops the keys that wait for it
    release(10)
    told(page, "Choose a decision")
    press(page, "2")
    expect(page.get_by_label("Left (OS)")).to_be_checked()
    press(page, "3", "s")
    told(page, "OS is not measured")
    page.get_by_label("retinopathy, OD").check()
    press(page, "c", "t")
    page.keyboard.insert_text("x" * 501)
    press(page, "Enter")
    assert "501 characters" in page.locator("#note").evaluate("field => field.validationMessage")
    page.locator("#note").fill("a notch")
    press(page, "Enter", "s")
    told(page, "already signed this visit, and that is saved")
    assert ward.rows("SELECT decision, decision_note, findings FROM decisions") == [
        ("refer", "a notch", "OD: retinopathy")
    ]
    press(page, "u")
    told(page, "undone")
    assert decisions(ward) == []


def test_keys_wait_for_the_next_visit_but_do_not_sign_it_unseen(office, ward, release):
    page = office.open("Ann", f"{VISIT}&patient=0819")
    with page.expect_navigation():
        press(page, "1", "s", "n", "3", "s", "n")
        told(page, "Saving")
        release()
    expect(page.locator("h1")).to_contain_text("2025-03-01")
    told(page, "you pressed keys before this visit was shown")
    expect(page.locator("#decision-refer")).to_be_checked()
    expect(page.locator("#drafts")).to_be_hidden()
    assert decisions(ward) == [("0819", "2026-03-01", "routine")]


def test_older_work_is_not_undone_or_replaced_without_a_question_that_names_it(office, ward):
    ward.sign(decision="refer", by="Ann")
    ward.sign(decision="refer", day="2025-03-01", by="Bob")
    page, asked = office.open("Ann", VISIT), []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    press(page, "u")
    page.goto("/visit?id=0819&day=2025-03-01")
    press(page, "1", "s")
    assert [question.split(" of 20")[0] for question in asked] == [
        "Undo the signature “refer” by Ann",
        "Replace the decision “refer” by Bob",
    ]
    assert ("patient 0819, 2026-03-01" in asked[0], len(ward.rows("SELECT * FROM signatures"))) == (True, 2)


def test_an_image_that_does_not_load_is_an_error(office, ward):
    page, asked = office.open("Ann", "/"), []
    page.route("**/image.jpg*", lambda route: route.abort())
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    page.goto(VISIT)
    expect(page.locator(".failed-image")).to_have_count(2)
    press(page, "1", "s")
    assert (asked, decisions(ward)) == (["An image could not be loaded. Sign without having seen it?"], [])


def test_the_queue_is_live_says_when_it_is_paused_and_keeps_its_place_after_back(office, ward):
    page = office.open("Vic", "/?eye=OD", viewport={"width": 1100, "height": 300})
    page.locator("#rows a").last.hover()
    ward.drop("4711_20260305_OD.png", cup_file(40, 0.95))
    expect(page.locator("#paused")).to_contain_text("Paused")
    expect(page.locator("#paused")).to_be_in_viewport()
    page.locator("#rows a").first.focus()
    page.mouse.move(0, 0)
    expect(page.locator("#rows li").first).to_contain_text("4711")
    expect(page.locator("#rows a").nth(1)).to_be_focused()
    press_and_load(page, "Enter")
    page.go_back()
    expect(page.locator("#rows a").nth(1)).to_be_focused()
    page.locator("select[name=eye]").select_option("OS")
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    page.go_back()
    expect(page.locator("select[name=eye]")).to_have_value("OD")


def test_the_health_page_turns_red_when_the_server_stops(office, monkeypatch):
    read_health = health.read_health
    monkeypatch.setattr(health, "read_health", lambda *given: replace(read_health(*given), problems=[]))
    page = office.open("Vic", "/health")
    expect(page.locator(".notice.good")).to_be_visible()
    office.server.close()
    expect(page.locator("#offline")).to_be_visible()
    expect(page.locator(".notice.good")).to_be_hidden()


def test_on_a_phone_nothing_is_too_wide_and_the_decision_is_in_reach(office):
    page = office.open("Ada", "/", viewport={"width": 390, "height": 760}, has_touch=True, is_mobile=True)
    for address in ("/", "/results", "/followups", "/patients", "/outbox", "/dashboard", "/patient?id=0819", VISIT):
        page.goto(address, wait_until="domcontentloaded")
        assert page.evaluate("document.documentElement.scrollWidth") == 390, address
    page.get_by_role("button", name="Go to the decision").tap()
    expect(page.locator("#sign")).to_be_in_viewport()
