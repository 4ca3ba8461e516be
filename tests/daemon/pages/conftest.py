import shutil

import pytest
from argon2 import PasswordHasher, profiles
from playwright.sync_api import sync_playwright

from ocupipe.clinic import accounts
from ocupipe_daemon.web.app import build_app
from support.browser import CHROMIUM, Office
from support.pages import Ward, signed_in


@pytest.fixture(scope="session")
def first_ward(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accounts, "_hasher", PasswordHasher.from_parameters(profiles.CHEAPEST))
        made = Ward(tmp_path_factory.mktemp("ward"))
        made.fill()
    made.stop()
    return made


@pytest.fixture
def ward(first_ward, tmp_path):
    """Holds `support.screening.FILES`, and has an account for each of `support.pages.PEOPLE`."""
    shutil.copytree(first_ward.root, tmp_path, dirs_exist_ok=True)
    made = Ward(tmp_path)
    yield made
    made.stop()


@pytest.fixture
def app(ward):
    return build_app(ward.clinic, "the-token")


@pytest.fixture
def ann(app):
    return signed_in(app, "Ann")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def office(browser, ward):
    with Office(browser, ward) as made:
        made.start()
        yield made
    assert made.troubles == []
