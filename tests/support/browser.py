"""Headless Chromium, for the report's test and for the picture in the docs.

`python -m tests.support.browser` draws docs/report.png again.
"""

import io
import os
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from selenium import webdriver

import detmap

QUIET_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
)


def programs():
    """The paths of the browser and its driver. Either may be None."""
    return shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which(
        "chromedriver"
    )


def start():
    """Given both paths, Selenium downloads nothing and sends no statistics."""
    options = webdriver.ChromeOptions()
    options.binary_location, driver = programs()
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses root
    for flag in (*QUIET_FLAGS, *(["--no-sandbox"] if is_root else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def resize(browser, width, height):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def draw_picture_for_docs():
    root = Path(__file__).parents[2]
    sample = root / "fixtures" / "sample"
    with tempfile.TemporaryDirectory() as scratch, start() as browser:
        page = Path(scratch, "report.html")
        detmap.evaluate(sample / "gt.json", sample / "dt.json").report(page)
        resize(browser, 1200, 1040)
        browser.get(page.as_uri())
        picture = Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")
    picture.quantize(256, dither=Image.Dither.NONE).save(root / "docs/report.png", optimize=True)


if __name__ == "__main__":
    draw_picture_for_docs()
