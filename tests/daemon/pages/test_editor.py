"""The result page and its outline editor in headless Chromium."""

import math
import threading

import pytest
from playwright.sync_api import expect

from ocupipe_daemon.web.pages import result
from support.browser import IN_A_BROWSER, press, press_and_load, sign_in, told
from support.editor import add_pipeline, second_address
from support.images import DISC, cup_file, encoded, retina
from support.pages import GROWN, PASSWORD, REFUSED

pytestmark = IN_A_BROWSER


@pytest.fixture
def release(monkeypatch):
    """The server holds up each review until this is called."""
    gate, act = threading.Semaphore(0), result._act_on
    monkeypatch.setattr(result, "_act_on", lambda shown: gate.acquire(timeout=120) and act(shown))
    return gate.release


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def drag(page, start, *moves):
    page.mouse.move(*start)
    page.mouse.down()
    for dx, dy in moves:
        page.mouse.move(start[0] + dx, start[1] + dy, steps=2)
    page.mouse.up()


def top_handle(page, name):
    return centre(page.locator(f"#outlines [data-name={name}] .handle").first)


def promised(page):
    expect(page.locator("#readout:not(.behind)")).to_contain_text("not saved")
    return next(float(word.rstrip(",")) for word in page.locator("#readout").inner_text().split() if word[0].isdigit())


def answer(page, *, yes):
    """Answer the next question. The list that is returned then holds its text."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept() if yes else dialog.dismiss()))
    return asked


def ratio(ward):
    return ward.result(GROWN).values["vcdr"]


def test_a_grader_works_by_keyboard_and_keys_wait_for_a_slow_save(office, ward, release):
    page = office.open("Ann", "/?patient=0819")
    press_and_load(page, "n")
    press_and_load(page, "d")
    with page.expect_navigation():
        press(page, "a", "n", "a")  # the last is meant for an image that is not there yet
        told(page, "Saving")
        assert ward.result(GROWN).review is None
        release()
    expect(page.locator("h1")).to_contain_text("Left eye")
    expect(page.locator("#notices")).to_be_empty()
    assert ward.rows("SELECT eye FROM results WHERE review = 'accepted'") == [("OD",)]


def test_a_drag_is_measured_as_promised_and_undone_before_and_after_saving(office, ward, release):
    page = office.open("Ann", ward.address(GROWN))
    x, y = top_handle(page, "cup")
    drag(page, (x, y), (0, 45))
    expect(page.get_by_role("button", name="Accept")).to_be_disabled()
    assert top_handle(page, "cup") == pytest.approx((x, y + 45), abs=2)
    first = promised(page)
    press(page, "f")
    drag(page, top_handle(page, "cup"), (0, 20))
    assert promised(page) < first < 0.62
    press(page, "u", "u")
    assert promised(page) == first

    press(page, "s", "ArrowLeft")  # a change while the save is under way is the next draft
    release()
    told(page, "Outlines saved")
    assert ratio(ward) == pytest.approx(first, abs=0.005)
    expect(page.locator("#readout")).to_contain_text("not saved")
    press(page, "u", "h", "g")
    expect(page.locator("#ghosts .machine")).to_have_count(2)
    assert "red-free" in page.locator("#image").get_attribute("href")
    asked = answer(page, yes=False)
    press(page, "u")  # once too often
    assert asked[0].startswith("Undo this? Ann corrected the result")
    answer(page, yes=True)
    press(page, "u")
    release()
    told(page, "Undone")
    assert (ratio(ward), ward.result(GROWN).review) == (pytest.approx(0.66), None)
    page.get_by_role("button", name="Use these outlines").click()
    assert promised(page) == first


def test_two_graders_at_once_lose_nothing(office, ward):
    ann, bob = (office.open(name, ward.address(GROWN)) for name in ("Ann", "Bob"))
    expect(bob.locator("#others")).to_contain_text("also open to Ann")
    press(bob, "2", "Shift+ArrowUp", "Shift+ArrowUp", "m")
    bob.get_by_label("Note").fill("larger")
    draft = promised(bob)
    press(ann, "m")
    ann.get_by_label("Patient", exact=True).fill("0042")
    press(ann, "Enter")
    told(ann, "Identity saved")

    held = []  # the save gets no answer until Bob has also asked for the next image
    bob.route("**/*", lambda route: held.append(route) if route.request.method == "POST" else route.continue_())
    press(bob, "Escape", "s", "n")
    while not held:
        bob.wait_for_timeout(10)
    held[0].continue_()
    bob.unroute_all()
    told(bob, "Ann corrected the identity (patient 0042)")
    expect(bob.get_by_label("Patient", exact=True)).to_have_value("0042")
    assert (promised(bob), ward.result(GROWN).review) == (draft, None)
    press(bob, "s")
    told(bob, "Outlines saved")
    assert ratio(ward) == pytest.approx(draft, abs=0.005)
    assert ward.rows("SELECT patient, reviewer, note FROM results WHERE review = 'corrected'") == [
        ("0042", "Bob", "larger")
    ]


def test_a_draft_survives_leaving_a_restart_and_signing_in_again(office, ward):
    page = office.open("Ann", ward.address(GROWN))
    press(page, "2", "Shift+ArrowDown", "m")
    page.get_by_label("Patient", exact=True).fill("0042")
    draft = promised(page)
    press(page, "Escape", "a")
    told(page, "Save your outlines first")
    press_and_load(page, "v")
    press(page, "1", "s")
    told(page, "Not signed: you have unsaved work")
    ward.review("accept", GROWN, by="Bob")
    with page.expect_navigation():
        page.locator("#drafts a").click()
    told(page, "Bob accepted the result")

    office.server.close()
    press(page, "s")
    told(page, "did not answer")
    ward.accounts.set_password("Ann", PASSWORD)
    office.start()
    press(page, "s")
    sign_in(page, "Ann")
    assert promised(page) == draft
    press(page, "s")
    told(page, "Outlines saved")
    assert ratio(ward) == pytest.approx(draft, abs=0.005)
    expect(page.get_by_label("Patient", exact=True)).to_have_value("0042")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    asked.value.accept()
    assert asked.value.type == "beforeunload"


def test_without_accounts_a_name_is_asked_for_and_a_new_token_keeps_the_place(office, ward):
    ward.without_accounts()
    office.server.close()
    office.start("first")
    page = office.open(None, f"{ward.address(GROWN)}?token=first")
    assert "token" not in page.url
    press(page, "a")
    page.keyboard.type("Dr A")
    press(page, "Enter")
    told(page, "Accepted")
    press(page, "2", "ArrowUp")
    office.server.close()
    office.start("second")
    page.get_by_label("Token").fill(f"{office.origin}?token=second")
    press_and_load(page, "Enter")
    press(page, "s")
    told(page, "Outlines saved")
    assert ward.result(GROWN).verdict.reviewer == "Dr A"


def test_a_strangers_shapes_are_drawn_from_nothing_on_a_refusal_by_mouse_and_keyboard(office, ward):
    page = office.open("Ann", ward.address(REFUSED))
    press(page, "a")
    told(page, "no figures to accept")
    page.get_by_label("What the image shows").select_option("marks")
    x, y = centre(page.locator("#viewer"))
    drag(page, (x - 200, y - 200), (400, 400))
    expect(page.locator("#readout")).to_have_text("The blot must be drawn too.")
    expect(page.locator("#outlines [data-name=ring]")).to_have_attribute("color", "#010203")
    press(page, "2")
    drag(page, (x, y - 100), (80, 20), (90, 160), (0, 200), (-90, 160), (-80, 20))
    assert promised(page) == pytest.approx(0.5, abs=0.02)
    asked = answer(page, yes=False)
    press(page, "s")
    assert asked == ["Save it as having no crease, no spot?"]
    press(page, "3", "Enter", ".", ".", ".", "ArrowUp", "ArrowUp", "4")
    page.mouse.click(x + 20, y)
    press(page, "Delete", "u", "s")
    told(page, "Outlines saved")
    shapes = ward.result(REFUSED).analysis.shapes
    assert [shapes[name]["type"] for name in ("ring", "blot", "crease", "spot")] == [
        "ellipse",
        "outline",
        "curve",
        "point",
    ]
    first, *_, middle = (y for _, y in shapes["crease"]["points"][:9])
    assert (middle < first, shapes["spot"]["x"] > shapes["ring"]["x"]) == (True, True)


def test_the_fovea_is_brought_into_view_dragged_and_removed(office, ward):
    name = "7_20240101_OS.png"
    add_pipeline(ward, {"extends": "fundus"})
    ward.drop(name, encoded(retina(), "PNG"))
    before = ward.result(name, "second").values
    page = office.open("Ann", second_address(ward, name))
    press(page, "3")
    drag(page, centre(page.locator("#outlines [data-name=fovea]")), (60, 0))
    expect(page.locator("#draft-figures")).to_contain_text("fovea distance")
    press(page, "s")
    told(page, "Outlines saved")
    after = ward.result(name, "second").values
    assert after["disc_fovea_ratio"] < 0.9 * before["disc_fovea_ratio"]
    assert after["vcdr"] == pytest.approx(before["vcdr"])
    press(page, "Delete", "s")
    expect(page.locator("#facts .history li")).to_have_count(2)
    assert ward.result(name, "second").values["disc_fovea_ratio"] is None


def test_on_a_phone_the_result_is_in_view_and_fingers_drag_and_pinch(office, ward):
    phone = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True, "color_scheme": "dark"}
    page = office.open("Ada", "/", **phone)
    for address in ("/accounts", "/audit", ward.address(GROWN)):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 390, address
    expect(page.locator("#glance")).to_be_in_viewport()
    screen = page.context.new_cdp_session(page)

    def touch(*frames):
        for kind, fingers in zip(["Start", *["Move"] * (len(frames) - 1), "End"], [*frames, []], strict=True):
            points = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(fingers)]
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    (x, y), disc = top_handle(page, "cup"), page.locator("#outlines [data-name=disc]")
    width = disc.bounding_box()["width"]
    touch([(x, y), (x, y + 60)], [(x, y - 10), (x, y + 70)])
    page.wait_for_timeout(50)
    assert disc.bounding_box()["width"] > 1.1 * width
    expect(page.locator("#correct")).to_be_disabled()
    x, y = top_handle(page, "cup")
    touch([(x + 8, y)], [(x + 8, y + 20)], [(x + 8, y + 40)])
    assert promised(page) < 0.6
    expect(page.locator("#correct")).to_be_in_viewport(ratio=1)


def test_no_button_moves_while_a_grader_draws_undoes_and_saves(office, ward):
    page = office.open("Ann", ward.address(GROWN))

    def places():
        ids = ("accept", "reject", "correct", "undo", "step-back", "step-forward")
        return [page.locator(f"#{each}").bounding_box() for each in ids]

    before = places()
    press(page, "2", "ArrowUp")
    promised(page)
    assert places() == before
    for _ in range(3):
        page.mouse.click(*centre(page.locator("#step-back")))
    assert (places(), ward.result(GROWN).review) == (before, None)
    press(page, "y", "s")
    told(page, "Outlines saved")
    assert places() == before


@pytest.mark.parametrize(("name", "meanwhile"), [(GROWN, "reject"), (REFUSED, "undo")])
def test_a_draft_keeps_its_disc_whatever_another_grader_does(office, ward, name, meanwhile):
    ward.review("correct", name, {"disc": DISC, "cup": DISC | {"major": 16, "minor": 16}}, modality="fundus", by="Bob")
    page = office.open("Ann", ward.address(name))
    press(page, "2", "Shift+ArrowUp", "Shift+ArrowUp")
    draft = promised(page)
    ward.review(meanwhile, name, by="Bob")
    press(page, "s")
    told(page, "has changed since you opened it")
    expect(page.locator("#outlines [data-name=disc]")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "s")
    told(page, "Outlines saved")
    assert ward.result(name).values["vcdr"] == pytest.approx(draft, abs=0.005)


def test_a_draft_survives_closing_the_tab_at_the_sign_in_form_and_only_its_account_gets_it(office, ward):
    page = office.open("Ann", ward.address(GROWN))
    press(page, "2", "Shift+ArrowDown")
    draft = promised(page)
    for name, has_draft in (("Bob", False), ("Ann", True)):
        page.context.clear_cookies()
        closed, page = page, page.context.new_page()
        closed.close()
        page.goto(ward.address(GROWN))
        sign_in(page, name)
        expect(page.locator("#correct")).to_be_enabled(enabled=has_draft)
    assert promised(page) == draft


def test_a_cup_that_is_traced_past_its_start_is_one_loop(office, ward):
    page = office.open("Ann", ward.address(GROWN))
    (x, y), top = centre(page.locator("#outlines [data-name=disc] polyline")), top_handle(page, "disc")
    radius = (y - top[1]) / 2
    press(page, "2", "d")
    turns = [step * math.pi / 10 for step in range(1, 30)]
    drag(page, (x + radius, y), *((radius * (math.cos(turn) - 1), radius * math.sin(turn)) for turn in turns))
    press(page, "s")
    told(page, "Outlines saved")
    assert len(ward.result(GROWN).analysis.shapes["cup"]["points"]) == 48  # the server had nothing to repair
    assert ward.result(GROWN).values["area_cdr"] == pytest.approx(0.25, abs=0.01)


def test_an_image_that_fails_to_load_is_an_error_and_cannot_be_accepted(office, ward):
    page = office.open("Ann", "/")
    page.route("**/image.jpg*", lambda route: route.abort())
    page.goto(ward.address(GROWN))
    expect(page.locator("#image-error")).to_be_visible()
    expect(page.locator("#outlines")).to_be_hidden()
    press(page, "a")
    told(page, "cannot be accepted")
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    page.get_by_role("button", name="Accept").click()
    told(page, "Accepted")


def test_vessels_and_their_legend_are_shown_in_light_mode_and_after_undoing_a_rejection(office, ward):
    office.server.close()
    add_pipeline(ward, {"method": "painter"})
    ward.drop(name := "9_20260305_OD.png", cup_file(30, 0.5))
    ward.review("reject", name, pipeline="second", by="Bob")
    office.start()
    page = office.open("Ann", second_address(ward, name), color_scheme="light")
    answer(page, yes=True)
    press(page, "u")
    told(page, "Undone: Bob rejected the result")
    expect(page.locator("#mask")).to_be_visible()
    expect(page.locator("#accept")).to_be_enabled()  # so the mask has loaded
    expect(page.locator("#legend span").first).to_have_css("color", "rgb(223, 229, 238)")


def test_a_nameless_image_is_put_in_one_of_the_patients_visits(office, ward):
    page = office.open("Ann", ward.address("IMG.png"))
    page.get_by_label("Patient", exact=True).fill("0819")
    page.get_by_role("button", name="2026-03-01").click()
    expect(page.locator("#destination")).to_contain_text("will join the visit of 2026-03-01")
    page.get_by_role("button", name="Save identity").click()
    told(page, "The image is in the visit of 2026-03-01")
    expect(page.locator("#destination")).to_be_empty()
