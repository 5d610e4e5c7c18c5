"""Headless browsers, for the report's tests and timings, and for the picture in the docs.

`python -m benchmarks.browser` draws docs/report.png again.
"""

import contextlib
import io
import os
import re
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

import detmap

PROGRAMS = {
    "chromium": (("chromium", "chromium-browser"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}
QUIET_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
QUIET_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "toolkit.telemetry.enabled": False,
}
# Firefox has no log to ask for, so it is told to print its pages' consoles, and not its own.
CONSOLE_PREFERENCES = {
    "devtools.console.stdout.content": True,
    "devtools.console.stdout.chrome": False,
}
# Its own modules still print some lines, which start with a name and a colon, or a special address.
THUMB_PIXELS = 16
FIREFOX_ERROR = re.compile(
    r"console\.(error|assert): (?![\w.-]+:)\S|JavaScript error: (file|blob|data):"
)
# What the page's security policy blocks is not in Firefox's output, so the page must tell of it.
REPORT_BLOCKED = """
addEventListener("securitypolicyviolation", ({ violatedDirective }) =>
  window.console.error(`blocked by ${violatedDirective}`));
"""


class PageError(AssertionError):
    """A page threw an exception, left a promise rejected, or wrote an error to its console."""


def programs(name):
    """The paths of the browser and its driver. Either may be None."""
    browsers, driver = PROGRAMS[name]
    return next(filter(None, map(shutil.which, browsers)), None), shutil.which(driver)


def start(name, downloads):
    """Given both paths, Selenium downloads nothing and sends no statistics."""
    browser, driver = programs(name)
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        options.binary_location = browser
        options.add_argument("--headless")
        saving = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
        for key, value in (QUIET_PREFERENCES | CONSOLE_PREFERENCES | saving).items():
            options.set_preference(key, value)
        log = Path(downloads, "firefox.log")
        service = webdriver.FirefoxService(driver, log_output=str(log))
        return Page(webdriver.Firefox(options, service), downloads, log)
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses root
    for flag in (*QUIET_FLAGS, *(["--no-sandbox"] if is_root else [])):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return Page(webdriver.Chrome(options, webdriver.ChromeService(driver)), downloads)


class Page:
    """A browser, with the steps that a reader of the report takes.

    Each step raises `PageError` if a page has had an error. Errors come from the browser's own log,
    so those of a page that is still loading, was left, or is in another tab count too.
    """

    def __init__(self, driver, downloads, log=None):
        self.driver, self.downloads, self.run = driver, Path(downloads), driver.execute_script
        self._log, self._lines_read, self._allowed = log, 0, None

    def _new_errors(self):
        if self._log is None:
            return [entry["message"] for entry in self.driver.get_log("browser")]
        lines = self._log.read_text("utf-8", "replace").split("\n")[self._lines_read : -1]
        self._lines_read += len(lines)
        return list(filter(FIREFOX_ERROR.match, lines))

    def check(self):
        errors = [e for e in self._new_errors() if not (self._allowed and self._allowed in e)]
        if errors:
            raise PageError("\n".join(errors))

    @contextlib.contextmanager
    def allowing(self, text):
        """Let the errors that hold `text` pass, such as that of a picture deleted on purpose."""
        self._allowed = text
        try:
            yield
            self.settle()
        finally:
            self._allowed = None

    @contextlib.contextmanager
    def another_tab(self):
        first = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        try:
            yield
            self.settle()
        finally:
            self.driver.close()
            self.driver.switch_to.window(first)
        self.settle()

    def resize(self, width, height):
        if self.driver.name == "firefox":
            self.driver.set_window_size(width, height)
        else:
            metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def wait(self, condition):
        return WebDriverWait(self.driver, 30, 0.02).until(lambda _: self.check() or condition())

    def open(self, path, state=""):
        self.driver.get("about:blank")
        self.driver.get(Path(path).as_uri() + (f"#{state}" if state else ""))
        self.wait(lambda: self.texts("#pictures"))
        if self.driver.name == "firefox":
            self.run(REPORT_BLOCKED)
        self.settle()

    def settle(self):
        """Wait until the page has drawn the last change."""
        script = "setTimeout(() => requestAnimationFrame(() => setTimeout(arguments[0])))"
        self.driver.execute_async_script(script)
        self.check()

    def go(self, state):
        self.run("location.hash = arguments[0]", state)
        self.settle()

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def click(self, selector):
        element = self.find(selector)
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        self.settle()

    def press(self, *keys):
        for key in keys:
            webdriver.ActionChains(self.driver, duration=0).send_keys(key).perform()
            self.settle()

    def press_with(self, modifier, key):
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.key_down(modifier).send_keys(key).key_up(modifier).perform()
        self.settle()

    def double_click(self, selector, pause=0):
        """`pause` is the seconds between the clicks, in which the page may change."""
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.click(self.find(selector)).pause(pause).click().perform()
        self.settle()

    def click_at(self, selector, across, down):
        """Click so far from an element's middle."""
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.move_to_element_with_offset(self.find(selector), int(across), int(down))
        actions.click().perform()
        self.settle()

    def drag_and_return(self, selector, across):
        """Drag a slider's thumb away and back."""
        slider = self.find(selector)
        self.run("arguments[0].scrollIntoView({block: 'center'})", slider)
        share = int(slider.get_attribute("value")) / int(slider.get_attribute("max"))
        thumb = round((share - 0.5) * (slider.size["width"] - THUMB_PIXELS))
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.move_to_element_with_offset(slider, thumb, 0).click_and_hold()
        actions.move_by_offset(across, 0).pause(0.05).move_by_offset(-across, 0).release().perform()
        self.settle()

    def drag(self, selector, across, down):
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.drag_and_drop_by_offset(self.find(selector), across, down).perform()
        self.settle()

    def fill(self, selector, text):
        self.run("arguments[0].focus(); arguments[0].select()", self.find(selector))
        self.press(text or webdriver.Keys.DELETE)

    def download(self, selector):
        """The text of the file that a click saves."""
        before = set(self.downloads.glob("*.csv"))
        self.click(selector)

        def saved():
            return [p for p in set(self.downloads.glob("*.csv")) - before if p.stat().st_size]

        return self.wait(saved)[0].read_bytes().decode()

    def picture(self):
        return Image.open(io.BytesIO(self.driver.get_screenshot_as_png())).convert("RGB")


def draw_picture_for_docs():
    root = Path(__file__).parents[1]
    sample = root / "fixtures" / "sample"
    with tempfile.TemporaryDirectory() as scratch:
        path, page = Path(scratch, "report.html"), start("chromium", scratch)
        detmap.evaluate(sample / "gt.json", sample / "dt.json").report(
            path, images=sample / "images"
        )
        with page.driver:
            page.resize(1360, 1240)
            page.open(path)
            picture = page.picture()
    picture.save(root / "docs/report.png", optimize=True)


if __name__ == "__main__":
    draw_picture_for_docs()
