"""The report in a browser."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from support.reports import OUT, evaluated

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
PHONE = {"width": 375, "height": 700}


def greys(element):
    return np.array(Image.open(io.BytesIO(element.screenshot())).convert("L"))


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_can_be_read_on_a_phone_by_day_and_by_night(pame):
    evaluated("a_run_with_a_long_name_and_no_space_in_it_at_all_to_break_at/test", dialogues=6)
    evaluated("run/test", dialogues=6)
    Path("run/metrics.csv").write_text(
        "step,reply_loss,emotion_loss,valid_reply_loss,valid_emotion_loss\n1,3,2,,\n2,2,1,2.5,1.5\n"
    )
    pame("report", "run", *Path().glob("a_run*"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE).new_page(viewport=PHONE)
        page.set_content((OUT / "report.html").read_text(encoding="utf-8"))
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        shrunk = page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
        assert len(shrunk) == 3
        assert min(shrunk) > 0.8

        targets = "links => links.map(link => document.querySelector(`${link.hash} h2`).textContent)"
        titles = page.locator("section > h2:first-child").all_text_contents()
        assert (
            page.locator("nav a").evaluate_all(targets) == page.locator("nav a").all_text_contents() == titles
        )

        page.locator(".scroll").first.evaluate("table => table.scrollLeft = 400")
        assert page.locator("td").first.bounding_box()["x"] > 0

        chart = page.locator("img").first
        day = greys(chart)
        page.emulate_media(color_scheme="dark")
        night = greys(chart)
        assert np.median(night) < 50 < 200 < np.median(day)
        assert night[day < 60].mean() > 150  # the ink
