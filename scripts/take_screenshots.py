"""Take the manual's screenshots again, by following its tutorials on the synthetic practice images.

It needs the extra `dev`, and Chromium on the PATH. It writes into docs/images. It also prints each step's output,
so that the figures in the tutorials can be brought up to date.
"""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.tutorials import Step, follow  # noqa: E402

IMAGES = ROOT / "docs/images"
WIDTH = 1200


def steps(name: str, folder: Path) -> Iterator[Step]:
    for step in follow(name, folder):
        print(f"> {step.command.strip()}\n{step.output}")
        yield step


def save(image: Path | io.BytesIO, name: str) -> None:
    with Image.open(image) as opened:
        small = opened.convert("RGB")
    small.thumbnail((WIDTH, WIDTH))
    if name.endswith(".png"):
        small.quantize(32).save(IMAGES / name, optimize=True)
    else:
        small.save(IMAGES / name, quality=78, optimize=True)
    print(f"{name}: {(IMAGES / name).stat().st_size // 1000} kB")


def capture(page: Page, name: str, height: int) -> None:
    page.set_viewport_size({"width": WIDTH, "height": height})
    page.wait_for_function("[...document.images].every(image => image.complete || image.loading === 'lazy')")
    page.wait_for_timeout(1000)  # for lazy images
    save(io.BytesIO(page.screenshot()), name)


def screening(page: Page, folder: Path) -> None:
    for step in steps("tutorial-screening", folder):
        if step.command == "ocupipe serve --watch":
            page.goto(step.address)
            capture(page, "screening-queue.jpg", 700)
            page.get_by_text("Start grading").click()
            page.wait_for_url("**/visit?*")
            capture(page, "review.jpg", 770)
        elif step.command == "ocupipe list followups":
            page.get_by_role("link", name="Follow-ups").first.click()
            page.wait_for_url("**/follow*")
            capture(page, "screening-follow-ups.jpg", 400)


def cohort(page: Page, folder: Path) -> None:
    list(steps("tutorial-cohort", folder))
    save(folder / "overlay.jpg", "overlay.jpg")
    save(folder / "groups.png", "cohort-groups.png")


def swapping(page: Page, folder: Path) -> None:
    list(steps("tutorial-swapping", folder))
    page.goto((folder / "compare.html").as_uri())
    capture(page, "swapping-comparison.jpg", 860)


if __name__ == "__main__":
    os.environ["MPLBACKEND"] = "agg"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        for tutorial in (screening, cohort, swapping):
            if tutorial.__name__ in sys.argv[1:] or not sys.argv[1:]:
                with tempfile.TemporaryDirectory() as scratch:
                    tutorial(browser.new_page(), Path(scratch))
