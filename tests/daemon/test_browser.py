"""The review page in headless Chromium, served by the real command."""

import shutil
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from support.pictures import cup_file
from support.screening import result_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
GROWN = "0819_20260301_OD.png"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, screening):
    command = [sys.executable, "-m", "ocupipe", "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=screening.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert {each.laddr.ip for each in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
            origin, troubles = address.partition("?")[0], []
            tab = browser.new_page(base_url=origin, viewport={"width": 1366, "height": 768})
            tab.on("pageerror", lambda error: troubles.append(error))
            tab.on("console", lambda message: message.type == "error" and troubles.append(message.text))
            tab.on("request", lambda request: request.url.startswith(origin) or troubles.append(request.url))
            tab.goto(address)
            yield tab
            tab.close()
            assert troubles == []
        finally:
            server.terminate()


def open_result(page, records, name):
    page.goto(f"/capture/{result_for(records, name)['capture_id']}/quick")
    page.get_by_label("Reviewer").fill("Dr A")
    page.keyboard.press("Enter")  # must give no verdict
    page.keyboard.press("Escape")


def press_and_load(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_a_reviewer_works_through_the_flagged_results_by_keyboard_and_sees_new_arrivals(page, records, screening):
    assert "token" not in page.url
    press_and_load(page, "n")
    page.get_by_label("Reviewer").fill("Dr A")
    page.keyboard.press("Escape")
    for key, message in (("a", "Accepted."), ("r", "Rejected."), ("a", "Accepted.")):
        expect(page.locator(".heading")).to_contain_text("Flagged for review")
        press_and_load(page, key)
        expect(page.locator(".notice.good")).to_have_text(message)
        press_and_load(page, "n")
    assert list(records.listing("flagged")) == []

    page.goto("/")
    screening.drop("4711_20260305_OD.png", cup_file(40, 0.9))
    screening.once()
    expect(page.locator("tbody tr").first).to_contain_text("4711", timeout=20_000)


def test_dragging_a_handle_corrects_the_cup_as_the_readout_promised(page, records):
    open_result(page, records, GROWN)
    handle = page.locator(".cup .handle").first.bounding_box()
    x, y = handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y - 45, steps=4)
    page.mouse.up()
    expect(page.get_by_role("button", name="Accept")).to_be_hidden()
    promised = float(page.locator("#readout").inner_text().split()[2].rstrip(","))
    with page.expect_navigation():
        page.get_by_role("button", name="Save outlines").click()
    assert result_for(records, GROWN)["measurements"]["vcdr"] == pytest.approx(promised, abs=0.005)
    assert 0.45 < promised < 0.6


def test_zooming_hiding_resizing_and_mending_by_keyboard(page, records):
    open_result(page, records, GROWN)
    cup = page.locator(".cup ellipse").first
    width = cup.bounding_box()["width"]
    page.keyboard.press("+")
    assert cup.bounding_box()["width"] > 1.2 * width
    page.keyboard.press("o")
    expect(cup).to_be_hidden()
    for key in ("o", "2", "Shift+ArrowUp", "Shift+ArrowUp"):
        page.keyboard.press(key)
    press_and_load(page, "s")
    assert result_for(records, GROWN)["measurements"]["vcdr"] == pytest.approx(0.68)

    page.keyboard.press("m")
    page.get_by_label("Patient", exact=True).fill("0042")
    with page.expect_navigation():
        page.get_by_role("button", name="Save", exact=True).press("Enter")
    page.get_by_role("link", name="0042").click()
    expect(page.locator(".eye").first).to_contain_text("0.68")
    expect(page.locator(".trend")).to_have_js_property("naturalWidth", 1620)
