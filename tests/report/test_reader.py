"""The page keeps its reader's place, by mouse and by key, on a laptop and on a phone."""

from urllib.parse import urlencode

import numpy as np
import pytest

import detmap
from tests.support.browsing import (
    DOWN,
    ENTER,
    ESCAPE,
    FOLLOW_COUNTS,
    RIGHT,
    SAMPLE,
    SHIFT,
    TAB,
    UP,
    total,
)
from tests.support.report_data import crowded

pytestmark = pytest.mark.heavy

# Whether an element is what a reader sees at its own middle, so on screen and under nothing.
IS_SEEN = """const each = arguments[0] ?? document.activeElement;
const box = each.getBoundingClientRect();
return each.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));"""
SCREENS = {"laptop": (1280, 800), "phone": (390, 800)}


def one_image(rows, **more):
    """Rows of a left edge, a class and perhaps a score."""
    record = {"boxes": [[x, 0, x + 50, 50] for x, *_ in rows], "labels": [row[1] for row in rows]}
    return [record | ({"scores": [row[2] for row in rows]} if len(rows[0]) > 2 else {}) | more]


def state(page):
    return page.run("return Object.fromEntries(new URLSearchParams(location.hash.slice(1)))")


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    path = tmp_path_factory.mktemp("many") / "report.html"
    detmap.evaluate(*crowded(3, images=150, classes=40)).report(path, resamples=8)
    return path


@pytest.mark.parametrize("screen", SCREENS)
def test_a_count_leaves_its_crops_in_sight(chromium, many_classes, screen):
    page = chromium
    page.resize(*SCREENS[screen])
    for panel, link in [
        ("confusion", "#pair-table tr:last-child a"),
        ("confusion", "#matrix tr:last-child a"),
        ("errors", "#missed-table td a"),
        ("classes", "#class-table tr:last-child td a"),
    ]:
        page.open(many_classes, f"panel={panel}")
        page.run("document.querySelector('.gallery').scrollTop = 500")
        page.click(link)
        assert page.run(IS_SEEN, page.find(".tile")), link


def test_a_cost_has_a_count_and_pictures(page, visit):
    gt = one_image([(0, "tincan"), (100, "tincan"), (200, "cup")])
    dt = one_image([(0, "tincan", 0.9), (100, "cup", 0.8), (200, "cup", 0.7)])
    result = detmap.evaluate(gt, dt)
    assert result.errors().per_class["tincan"]["cls"].cost > 0.4
    visit(result, "panel=errors&class=tincan&confidenceA=0.5")
    assert page.texts("#error-table tr:first-child td")[:2] == ["1", "1"]
    page.click("#error-table td a")
    assert page.texts(".tile .caption b") == ["cup 0.800"]


def test_a_lost_object_has_the_cause_that_the_table_of_changes_gives(page, visit):
    gt = one_image([(0, "sofa"), (100, "sofa"), (200, "bed")])
    a = detmap.evaluate(gt, one_image([(0, "sofa", 0.9), (100, "sofa", 0.8)]))
    b = detmap.evaluate(gt, one_image([(0, "bed", 0.98), (0, "sofa", 0.1), (100, "sofa", 0.2)]))
    lost = [
        row for row in a.compare(b, resamples=8).changes(0.5).to_list() if row["change"] == "lost"
    ]
    assert [(row["error"], row["score_b"]) for row in lost] == [("cls", 0.98), ("miss", 0.2)]
    visit(a, "panel=compare&outcome=lost&confidenceA=0.5&confidenceB=0.5", other=b)
    first, second = page.texts(".pane:last-child .caption small")
    assert first.startswith("Wrong class\nbed 0.980")
    assert second.startswith("Low confidence\nsofa 0.200")


def test_a_click_picks_by_the_shape_and_keeps_the_partner(page, visit):
    def record(ring, label):
        return {
            "image_id": 1,
            "category_id": label,
            "segmentation": [ring],
            "bbox": [0, 0, max(ring), max(ring)],
        }

    shapes = [record([0, 0, 100, 0, 0, 100], 1), record([90, 20, 90, 90, 20, 90], 2)]
    shapes[1]["bbox"] = [20, 20, 70, 70]
    classes = [{"id": 1, "name": "large"}, {"id": 2, "name": "small"}]
    gt = {
        "images": [{"id": 1, "width": 100, "height": 100}],
        "categories": classes,
        "annotations": shapes,
    }
    visit(
        detmap.evaluate(gt, [each | {"score": 0.9} for each in shapes], iou_type="segm"), "open=i0"
    )
    side = min(page.find(".stage").size.values())
    for place, name in ((-0.15, "large"), (0.25, "small")):  # both lie in both boxes
        page.click_at(".stage", place * side, place * side)
        assert page.texts(".about h3")[0].startswith(name)
        assert "IoU\N{NO-BREAK SPACE}1.000" in page.texts(".about .note")[0]
        assert len(page.texts(".stage .subject.marks")) == 2


def test_a_double_click_opens_the_crop_itself(page, reports):
    page.open(reports[0])
    for place in (1, 2, 5):
        tile = f".grid li:nth-child({place}) .tile"
        page.run("arguments[0].scrollIntoView({block: 'center'})", page.find(tile))
        page.double_click(tile, pause=0.1)
        assert page.texts(".about h3") == page.texts(f"{tile} b")
        page.press(ESCAPE)


def test_back_and_reload_keep_the_place(page, many_classes):
    scrollers = "['html', '.gallery', '.scroller'].map((each) => document.querySelector(each))"
    place = f"return {scrollers}.map((each) => each.scrollTop)"
    page.resize(*SCREENS["laptop"])
    page.open(many_classes)
    page.run(f"{scrollers}.forEach((each, at) => each.scrollTo(0, at ? 150 : 620))")
    before = page.run(place)
    assert min(before) > 0
    page.run("document.querySelector('.tabs a:nth-child(2)').click(); scrollTo(0, 0)")
    page.settle()
    page.driver.back()
    page.wait(lambda: page.texts("#class-table") and page.run(place) == before)
    page.driver.refresh()
    page.wait(lambda: page.texts("#class-table") and page.run(place) == before)


def test_back_does_not_reopen_a_viewer_that_was_closed(page, reports):
    page.open(reports[0], "outcome=fp")
    page.click("#tallies a[href*='outcome=tp']")
    for _ in range(2):
        page.click(".grid li:last-child .tile")
        page.press(RIGHT, ESCAPE)
        page.wait(lambda: "open" not in state(page))
        assert page.run("return document.activeElement === document.querySelector('.tile')")
    assert state(page)["page"] == "3"
    page.driver.back()
    page.wait(lambda: state(page)["outcome"] == "fp")
    assert page.texts("#viewer-title") == []


def test_the_filters_are_what_the_page_and_its_address_say(page, reports):
    page.open(reports[0], "panel=confusion")
    page.click("#pair-table a")
    page.click("[name=class] option:last-child")
    assert "outcome" not in state(page)

    page.open(reports[0])
    page.drag_and_return("[type=range]", 60)
    assert state(page)["confidenceA"] == page.find("#confidence").get_attribute("value")

    page.open(reports[0])
    best = page.find("#confidence").get_attribute("value")
    page.fill("#confidence", f"high{ENTER}")
    page.click(".reset")
    assert page.find("#confidence").get_attribute("value") == best

    assert page.texts("#not-found") == []
    page.go("class=zebra&slice=snow")
    assert "no class “zebra” and no slice “snow”" in page.texts("#not-found")[0]
    page.click("#not-found a")
    assert page.texts("#not-found") == []


def test_the_keyboard_reaches_the_crops_and_stays_in_sight(chromium, many_classes):
    page = chromium
    page.resize(*SCREENS["laptop"])
    page.open(many_classes)
    page.press(TAB, ENTER)
    assert page.run("return document.activeElement.className") == "tile"
    page.open(many_classes)
    for _ in range(45):
        page.press(TAB)
        if page.run("return document.activeElement.className") == "tile":
            break
    assert page.run("return document.activeElement.className") == "tile"
    for _ in range(8):
        page.press_with(SHIFT, TAB)
        assert page.run(IS_SEEN)
    page.run("document.querySelector('#class-table tr:last-child a').focus()")
    for row in range(20):
        page.press(UP)
        assert page.run(IS_SEEN), row
    page.press(DOWN, RIGHT, ENTER)
    assert state(page)["class"] == page.texts("#class-table th bdi")[-20]


def test_keys_move_a_zoomed_picture(page, reports):
    def corner():
        return np.array(page.find(".stage svg").get_dom_attribute("viewBox").split()[:2], float)

    page.open(reports[0], "open=d0")
    page.press("+", "+")
    before = corner()
    page.press_with(SHIFT, RIGHT)
    page.press_with(SHIFT, DOWN)
    assert (corner() > before).all()
    assert state(page)["open"] == "d0"


def test_search_and_sorting(page, visit):
    names = [*(f"race car {at}" for at in range(60)), "carrot", "car"]
    gt = one_image([(60 * at, name) for at, name in enumerate(names)])
    dt = one_image([(60 * 61, "car", 0.9), *((-60 * at, "ghost", 0.95) for at in range(1, 32))])
    visit(detmap.evaluate(gt, dt), "search=car")
    assert page.texts("#class-table th bdi")[:2] == ["car", "carrot"]
    page.go("search=")
    page.run("document.querySelector('.scroller').scrollTop = 300")
    page.run("document.querySelector('thead th:nth-child(4) button').click()")
    page.settle()
    assert page.texts("#class-table th bdi")[0] == "ghost"
    assert page.run("return document.querySelector('.scroller').scrollTop") == 0


@pytest.mark.parametrize(
    ("panel", "table"), [("compare", "#change-table"), ("slices", "#size-table")]
)
def test_every_table_of_counts_sorts(page, reports, panel, table):
    page.open(reports[1], f"panel={panel}")
    for is_falling in (True, False):
        page.click(f"{table} thead th:nth-child(5) button")
        counts = [*map(int, page.texts(f"{table} tbody td:nth-child(5)"))][1:]
        assert len(set(counts)) > 1
        assert counts == sorted(counts, reverse=is_falling)
    followed = page.driver.execute_async_script(FOLLOW_COUNTS, f"{table} td a")
    assert [each for each in followed if each[1] != each[2]] == []


def test_a_phone_shows_verdicts_and_whole_words(chromium, visit):
    page = chromium
    class_map = {"car": "refrigerator", "kite": "/m/02wbm", "tree": "交通信号灯"}
    a, b = (
        detmap.evaluate(SAMPLE / "gt.json", SAMPLE / f"{name}.json", class_map=class_map)
        for name in ("dt", "dt_b")
    )
    page.resize(360, 740)
    visit(a, "panel=compare", other=b)
    page.run("document.querySelector('#change-table').scrollIntoView({block: 'center'})")
    for each in (".verdict-better", "td small"):
        assert page.run(IS_SEEN, page.find(f"#change-table {each}"))
    lines = """const range = document.createRange();
    return [...document.querySelectorAll('tbody th bdi')]
      .filter((each) => /^[a-z]+$/.test(each.textContent))
      .map((each) => (range.selectNodeContents(each), range.getClientRects().length));"""
    assert set(page.run(lines)) == {1}
    assert "/m/02wbm" in page.texts("#change-table th bdi")
    assert "kite to /m/02wbm" in page.texts("header .note")[0]
    page.go(urlencode({"panel": "confusion"}))
    turns = """return Object.fromEntries([...document.querySelectorAll('#matrix thead bdi')]
      .map((each) => [each.textContent, getComputedStyle(each).rotate]))"""
    assert (page.run(turns)["交通信号灯"], page.run(turns)["house"]) == ("none", "180deg")


def test_a_confidence_comes_with_the_commands_held_out_figures(page, reports, results):
    chosen = results[0].thresholds()
    page.open(reports[0], "panel=confidence")
    for name, point in {"": chosen.overall, **chosen.per_class}.items():
        page.go(f"panel=confidence&class={name}")
        assert page.texts("#held-out-table td") == [f"{rate:.3f}" for rate in point.held_out]
        deployed = chosen.overall if point.few_objects else point
        assert float(page.texts("#target-table tbody th")[0]) == pytest.approx(
            deployed.threshold, rel=1e-3
        )
    assert {point.few_objects for point in chosen.per_class.values()} == {True, False}
    page.go("panel=confidence&size=small")
    assert "optimistic" in " ".join(page.texts(".panel .note"))
    assert total(page) > 0
