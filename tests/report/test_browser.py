import json
import math

import pytest

import detmap
from tests.support.report_data import HOSTILE_NAMES, with_hostile_names

pytestmark = pytest.mark.heavy

CSS = "css selector"
ENTER, ESCAPE, HOME, RIGHT, DOWN = "\ue007", "\ue00c", "\ue011", "\ue014", "\ue015"
EVERY_POSITION = """
const slider = document.getElementById("slider");
return Array.from({ length: Number(slider.max) + 1 }, (_, position) => {
  slider.value = position;
  slider.dispatchEvent(new Event("input"));
  return [...document.querySelectorAll("#slider-value, [data-count]")].map((e) => e.textContent);
});
"""


@pytest.fixture(scope="module")
def chromium():
    pytest.importorskip("selenium")
    from tests.support import browser

    if None in browser.programs():
        pytest.skip("chromium and chromedriver are not on PATH")
    with browser.start() as driver:
        yield driver


@pytest.fixture
def visit(chromium, tmp_path):
    """Open a report. Afterwards, the console must be empty and nothing may have been fetched."""
    from tests.support.browser import resize

    path = tmp_path / "report.html"

    def visit(result, width=1280, **options):
        result.report(path, resamples=50, **options)
        resize(chromium, width, 900)
        chromium.get("about:blank")
        chromium.get_log("performance")
        chromium.get(path.as_uri())
        return chromium

    yield visit
    assert chromium.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in chromium.get_log("performance")]
    sent = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
    urls = {each["request"]["url"] for each in sent}
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}


def texts(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
    return page.execute_script(script, selector)


def click(page, selector):
    element = page.find_element(CSS, selector)
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def press(page, keys):
    page.switch_to.active_element.send_keys(keys)


def expected_counts(results, name, confidence):
    """The counts table, row by row: all classes for each model, then the chosen class."""
    counted = [result.thresholds(score=confidence) for result in results]
    points = [each.overall for each in counted] + [each.per_class[name] for each in counted]
    rates = [getattr(point, rate) for rate in ("precision", "recall", "f") for point in points]
    counts = [getattr(point, count) for count in ("tp", "fp", "fn") for point in points]
    figures = ["\N{EN DASH}" if math.isnan(rate) else f"{rate:.3f}" for rate in rates]
    return figures + [f"{count:,}" for count in counts]


def test_sort_search_pick_and_slide(visit, sample):
    result = detmap.evaluate(sample / "gt.json", sample / "dt.json")
    page, rows = visit(result, images=sample / "images"), result.per_class
    assert texts(page, "#how-good .lead strong") == [f"{result.map:.3f}"]

    names = "#class-rows tr:not([hidden]) th"
    assert texts(page, names) == sorted(rows, key=lambda name: -rows[name]["AP"])
    for sign in (-1, 1):
        click(page, "#class-table thead th:nth-child(2) button")
        assert texts(page, names) == sorted(rows, key=lambda name: sign * rows[name]["objects"])
    click(page, "#class-table thead th:first-child button")
    assert texts(page, names) == sorted(rows)

    click(page, "#class-rows tr:nth-child(2) td")
    assert texts(page, "#curve-title") == ["car"]
    curves = [result.curve("car", iou=iou).precision for iou in (0.5, 0.75, 0.9)]
    assert texts(page, "#curve-legend b") == [f"AP {curve.mean():.3f}" for curve in curves]
    assert len(page.find_elements(CSS, "#curve-chart .line")) == 3
    press(page, DOWN)
    assert texts(page, "#curve-title") == ["cloud"]

    page.find_element(CSS, "#class-search").send_keys("KI")
    assert texts(page, names) == texts(page, "#curve-title") == ["kite"]
    assert texts(page, "#class-count") == ["1 of 6 classes"]

    page.find_element(CSS, "#slider").send_keys(HOME + RIGHT * 30)
    assert texts(page, "#slider-value") == ["0.30"]
    assert texts(page, "[data-count]") == expected_counts([result], "kite", 0.3)
    click(page, "[data-best]")
    best = result.thresholds().overall.threshold
    assert texts(page, "[data-count]") == expected_counts([result], "kite", best)

    page.find_element(CSS, ".scene").send_keys(ENTER)
    assert page.find_element(CSS, "dialog image").is_displayed()
    press(page, ESCAPE)
    assert not page.find_element(CSS, "dialog").is_displayed()


def test_two_models_with_hostile_names_on_a_phone(visit, sample):
    gt = with_hostile_names(sample)
    results = [detmap.evaluate(gt, sample / f"{name}.json") for name in ("dt", "dt_b")]
    page = visit(results[0], width=360, other=results[1], images=sample / "images")
    assert sorted(texts(page, "#class-rows th")) == sorted(HOSTILE_NAMES)
    assert page.find_element(CSS, ".absent").text == "Image not available"

    page.find_element(CSS, "#class-search").send_keys("</script>")
    assert texts(page, "#curve-title") == texts(page, "#counts-class") == HOSTILE_NAMES[:1]
    assert len(page.find_elements(CSS, "#curve-chart .line")) == 6
    positions = page.execute_script(EVERY_POSITION)
    assert len(positions) == 103
    for confidence, *shown in positions:
        assert shown == expected_counts(results, HOSTILE_NAMES[0], float(confidence))

    click(page, "#images [data-show-model=B]")
    blocks = page.find_elements(CSS, "[data-model]")
    assert [block.is_displayed() for block in blocks] == [False, True, False, True]
    assert page.execute_script("return document.documentElement.scrollWidth") == 360
    assert page.title == "Detector comparison"


def test_exact_ties_round_as_in_python(visit):
    boxes = [[10 * step, 0, 10 * step + 9, 9] for step in range(16)]
    scores = [0.05 + 0.05 * step for step in range(16)]
    images = [{"boxes": boxes, "labels": [1] * 16, "scores": scores}]
    result = detmap.evaluate(images, images)
    page = visit(result)
    click(page, "#class-rows td")
    for confidence, *shown in page.execute_script(EVERY_POSITION):
        assert shown == expected_counts([result], "1", float(confidence))


def test_an_empty_evaluation_raises_no_error(visit):
    nothing = [{"boxes": [], "labels": [], "scores": []}]
    page = visit(detmap.evaluate(nothing, nothing))
    assert texts(page, "#curve-note") == ["There are no objects, so no curve."]
    assert texts(page, "[data-count=tp][data-scope=all]") == ["0"]
