"""The pages in headless Chromium. The fixtures `browser` and `office` are in daemon/pages/conftest.py."""

import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from ocupipe_daemon.web.exposure import Exposure
from ocupipe_daemon.web.server import listening
from support.pages import PASSWORD

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
IN_A_BROWSER = [
    pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH"),
    pytest.mark.xdist_group("browser"),
]
expect.set_options(timeout=30_000)


class Office(ExitStack):
    """A server that can be restarted, and a browser for each person."""

    def __init__(self, browser, ward):
        super().__init__()
        self.browser, self.ward, self.troubles, self.server = browser, ward, [], self.enter_context(ExitStack())
        self.origin = "http://127.0.0.1:0/"

    def start(self, token=None):
        serving = listening(self.ward.clinic, token, Exposure(), urlsplit(self.origin).port)
        self.origin = self.server.enter_context(serving)

    def open(self, name, address, **options):
        options = {"viewport": {"width": 1366, "height": 768}} | options
        page = self.enter_context(self.browser.new_context(base_url=self.origin, **options)).new_page()
        page.set_default_timeout(30_000)
        page.on("pageerror", lambda error: self.troubles.append(error))
        page.on("console", lambda message: "Content Security" in message.text and self.troubles.append(message.text))
        page.on("request", lambda request: request.url.startswith(self.origin) or self.troubles.append(request.url))
        page.goto(address)
        if name:
            sign_in(page, name)
        return page


def sign_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    press_and_load(page, "Enter")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def press_and_load(page, *keys):
    with page.expect_navigation():
        press(page, *keys)


def told(page, words):
    expect(page.locator("#notices")).to_contain_text(words)
