"""A reader's flows in real browsers, with every number checked against the library."""

import math
import shutil
from urllib.parse import urlencode

import pytest

import detmap
from tests.support.browsing import (
    AXE,
    ENTER,
    ESCAPE,
    FOLLOW_COUNTS,
    LEFT,
    PANELS,
    RIGHT,
    SAMPLE,
    total,
)
from tests.support.clips import clips, coco, detections
from tests.support.report_data import HOSTILE_NAMES, crowded, load, with_hostile_names

pytestmark = pytest.mark.heavy


def tallies(point):
    """What the line above the pictures says."""
    rates = (point.precision, point.recall, point.f)
    figures = ["\N{EN DASH}" if math.isnan(rate) else f"{rate:.3f}" for rate in rates]
    return [f"{count:,}" for count in (point.tp, point.fp, point.fn)] + figures


@pytest.mark.parametrize(
    "fault",
    [
        "throw new Error('planted')",
        "Promise.reject(new Error('planted'))",
        "console.error('planted')",
        "document.body.append(Object.assign(new Image(), { src: 'data:,planted' }))",
    ],
    ids=["exception", "rejected promise", "console error", "blocked by the policy"],
)
@pytest.mark.parametrize("when", ["{}", "addEventListener('hashchange', () => {{ {} }})"])
def test_any_error_of_a_page_fails_the_test(page, tmp_path, fault, when):
    """While it loads, and at a later step."""
    from benchmarks.browser import PageError

    if (page.driver.name, when) == ("firefox", "{}") and "Image" in fault:
        pytest.skip("Firefox does not tell of what the policy blocks while a page loads")
    policy = """<meta http-equiv="Content-Security-Policy" content="img-src 'none'">"""
    path = tmp_path / "faulty.html"
    path.write_text(f"{policy}<p id=pictures></p><script>{when.format(fault)}</script>")
    with pytest.raises(PageError, match=r"planted|img-src"):
        page.open(path)
        page.go("next")
        page.wait(lambda: False)  # Firefox reports a rejected promise a little later


@pytest.mark.parametrize("panel", PANELS)
def test_every_count_leads_to_as_many_pictures(page, reports, panel):
    page.open(reports[1], f"panel={panel}&model=B&slice=lighting: day&confidenceB=0.3")
    followed = page.driver.execute_async_script(FOLLOW_COUNTS, ".panel td a")
    assert len(followed) >= 3
    assert [each for each in followed if each[1] != each[2]] == []


def test_filters_combine_and_live_in_the_address(page, reports, results):
    page.open(reports[0])
    page.click("#where-it-fails p a")
    assert total(page) == results[0].errors().errors["loc"].count

    page.click(".tabs a:first-child")
    page.click("#class-table th a[href*='class=car']")
    page.click("[name=slice] option:last-child")
    page.fill("#confidence", f"0,3{ENTER}")
    night = [each["id"] for each in load(SAMPLE, "gt")["images"] if each["lighting"] == "night"]
    subset = detmap.evaluate(SAMPLE / "gt.json", SAMPLE / "dt.json", only_images=night)
    expected = tallies(subset.thresholds(confidence=0.3).per_class["car"])
    assert page.texts("#tallies b") == expected
    assert page.texts("#class-table .is-chosen .strong") == [f"{subset.per_class['car']['AP']:.3f}"]
    assert total(page) == len(
        subset.matches(confidence=0.3, classes="car", error="loc", outcome="fp")
    )

    page.open(reports[0], page.run("return location.hash.slice(1)"))
    assert page.texts("#tallies b") == expected
    page.click(".reset")
    assert page.texts("#tallies b") == tallies(results[0].thresholds().overall)
    page.driver.back()
    page.wait(lambda: page.texts("#tallies b") == expected)

    page.go("panel=slices&size=small")
    assert page.texts("#size-table .is-chosen td:nth-child(2)") == ["73"]
    page.go("panel=no&class=no&outcome=constructor&confidenceA=no&open=d99999&page=-4&model=B")
    assert page.texts("#tallies b") == tallies(results[0].thresholds().overall)


def test_a_point_on_a_curve_sets_the_confidence(page, reports, results):
    page.open(reports[0])
    before = page.texts("#tallies b")
    page.click("#precision-recall .plot")
    confidence = float(page.find("#confidence").get_attribute("value"))
    assert (
        before
        != page.texts("#tallies b")
        == tallies(results[0].thresholds(confidence=confidence).overall)
    )

    page.go("panel=confidence")
    calibration = results[0].calibration()
    assert page.texts("#calibration figcaption") == [
        f"Expected error {calibration.expected_error:.3f}"
    ]
    page.click("#calibration .plot")
    assert total(page) == calibration.bins[int(page.run("return location.hash")[-1])].detections


def test_targets_choose_what_the_library_chooses(page, visit):
    result = detmap.evaluate(*crowded(1))
    visit(result)
    goals = [
        {},
        {"precision": 0.5},
        {"recall": 0.4},
        {"precision": 0.3, "recall": 0.3},
        {"recall": 1},
    ]
    for goal in goals:
        chosen = result.thresholds(**{f"min_{name}": value for name, value in goal.items()})
        for name, point in (("", chosen.overall), ("1", chosen.per_class["1"])):
            page.go(f"panel=confidence&class={name}")
            for rate in ("precision", "recall"):
                page.fill(f"[name={rate}]", str(goal.get(rate, "")))
            page.press(ENTER)
            assert (page.texts("output") == [""]) == point.reached
            if point.few_objects and not goal:  # the class then takes the overall confidence
                point = result.thresholds(confidence=chosen.overall.threshold).per_class[name]
            assert not point.reached or page.texts("#tallies b") == tallies(point)


def test_the_confidence_under_a_class_is_that_class_s(page, reports, results):
    page.open(reports[0], "panel=confidence")
    options = page.texts("[name=class] option")
    for goal in ({}, {"min_precision": 0.9, "assurance": 0.5}):
        page.fill("[name=precision]", str(goal.get("min_precision", "")))
        for name, point in results[0].thresholds(**goal).per_class.items():
            page.click(f"[name=class] option:nth-child({options.index(name) + 1})")
            assert page.texts(".panel h3")[0] == f"The confidence for {name}"
            table = "#fitted-table" if goal or point.few_objects else "#target-table"
            confidence, *cells = page.texts(f"{table} tbody tr > *")
            assert float(confidence) == pytest.approx(point.threshold, rel=1e-3)
            assert cells[3:] + cells[:3] == tallies(point)
            page.click(".targets button")  # which the next class must not inherit
            if point.few_objects:  # the class then takes the overall confidence
                overall = results[0].thresholds().overall.threshold
                point = results[0].thresholds(confidence=overall).per_class[name]
            assert goal or page.texts("#tallies b") == tallies(point)


def test_the_report_assures_a_target_over_videos_as_the_library_does(page, visit):
    boxes, places = clips(12, 10, 8)
    gt = coco(boxes, [f"clip{video}_{frame}.jpg" for video, frame in places])
    result = detmap.evaluate(gt, detections(gt, [video for video, _ in places], seed=1))
    visit(result)
    page.go("panel=confidence")
    for goal in ({"precision": 0.75}, {"recall": 0.4}, {"precision": 0.6, "recall": 0.3}):
        chosen = result.thresholds(**{f"min_{name}": value for name, value in goal.items()})
        for rate in ("precision", "recall"):
            page.fill(f"[name={rate}]", str(goal.get(rate, "")))
        for table, point in (("target", chosen.overall), ("fitted", chosen.fitted)):
            _, *cells = page.texts(f"#{table}-table tbody tr > *")
            assert cells[3:] + cells[:3] == tallies(point)
    assert "new sets of 12 videos" in " ".join(page.texts(".panel .note"))


def test_the_steps_of_the_confidence_skip_no_score(page, visit):
    boxes = [[10 * step, 0, 10 * step + 9, 9] for step in range(16)]
    images = [
        {"boxes": boxes, "labels": [1] * 16, "scores": [0.99 + 1e-7 * step for step in range(16)]}
    ]
    result = detmap.evaluate(images, images)
    visit(result)
    for kept in range(15, 8, -1):  # odd sixteenths also check that halves round as in Python
        page.click("[aria-label='Next higher score']")
        point = result.thresholds(
            confidence=float(page.find("#confidence").get_attribute("value"))
        ).overall
        assert (point.tp, page.texts("#tallies b")) == (kept, tallies(point))


@pytest.mark.parametrize("options", [{}, {"protocol": "voc12", "only_classes": [0, 1]}])
def test_the_matrix_is_the_librarys_at_any_confidence(page, visit, options):
    result = detmap.evaluate(*crowded(2), **options)
    visit(result)
    for confidence in (0, 0.3, 0.725):
        page.go(f"panel=confusion&confidenceA={confidence}")
        cells = [int(text or 0) for text in page.texts("#matrix tbody td")]
        assert cells == result.confusion(confidence=confidence).matrix.ravel().tolist()
        assert page.texts("#tallies b") == tallies(result.thresholds(confidence=confidence).overall)


def test_pooled_classes_taken_for_each_other_are_not_correct(page, visit):
    result = detmap.evaluate(*crowded(3, images=150, classes=18))
    visit(result, "panel=confusion&confidenceA=0.3")
    columns, cells = page.texts("#matrix thead th"), result.confusion(confidence=0.3).cells
    assert columns[12:] == ["(other classes)", "(each other)", "(background)"]
    pooled = [each for each in cells if not {each.actual, each.predicted} & {*columns, None}]
    right = sum(each.count for each in pooled if each.actual == each.predicted)
    wrong = sum(each.count for each in pooled) - right
    assert page.texts("#matrix tr:nth-child(13) td")[12:14] == [str(right), str(wrong)]
    assert sum(map(int, page.texts("#matrix .right"))) == int(page.texts("#tallies b")[0])
    followed = page.driver.execute_async_script(FOLLOW_COUNTS, "#matrix tr:nth-child(n+12) a")
    assert [each for each in followed if each[1] != each[2]] == []
    page.click("#matrix tr:nth-child(13) .right")
    assert page.texts("#list-title") == [f"(other classes) found correctly {right}"]


def test_changes_are_the_librarys_and_open_side_by_side(page, reports, results):
    comparison = results[0].compare(results[1], resamples=20)
    page.open(reports[1])
    page.click("#verdict a")
    assert page.texts("#changes strong") == [*map(str, comparison.changes().counts.values())]
    for confidence in (0.1, 0.7):
        page.go(f"panel=compare&outcome=lost&confidenceA={confidence}&confidenceB={confidence}")
        changes = comparison.changes(confidence)
        assert page.texts("#changes strong") == [*map(str, changes.counts.values())]
    page.click(".tile")
    assert page.texts("#viewer-title") == [changes.to_list()[0]["image"]]
    assert (
        len(page.texts(".stage .role-found.subject.marks"))
        == len(page.texts(".stage .role-missed.subject.marks"))
        == 1
    )


def test_the_viewer_steps_zooms_and_hides_layers(page, reports, results):
    def view():
        return [*map(float, page.find(".stage svg").get_dom_attribute("viewBox").split())]

    worst = [each["image"] for each in results[0].matches(outcome="fp").to_list()]
    page.open(reports[0], "outcome=fp")
    page.find(".tile").send_keys(ENTER)
    page.wait(lambda: page.texts("#viewer-title") == worst[:1])
    page.press(RIGHT, RIGHT, LEFT)
    assert page.texts("#viewer-title, #viewer-place") == [worst[1], f"False: 2 of {len(worst)}"]

    whole = view()
    page.press("+", "+")
    zoomed = view()
    assert zoomed[2] == pytest.approx(whole[2] / 1.6**2)
    page.drag(".stage", 40, 0)
    assert view()[0] < zoomed[0]
    page.press("0")
    assert view() == whole

    assert page.texts(".stage .role-false") and page.texts(".stage .name")
    page.click(".layers [name=false]")
    page.press("l")
    assert page.texts(".stage .role-false, .stage .name") == []
    page.press(ESCAPE)
    page.wait(lambda: not page.texts("#viewer-title"))
    assert page.run("return document.activeElement.className") == "tile"


def test_search_and_the_minimum_keep_the_chosen_class(page, visit):
    labels = ["traffic_light", "Café", "Café", "dog", "dog", "dog"]
    gt = {"boxes": [[0, 0, 9, 9]] * 6, "labels": labels}
    dt = {"boxes": [[0, 0, 9, 9]] * 2, "labels": ["dog", "ghost"], "scores": [0.5, 0.5]}
    visit(detmap.evaluate([gt], [dt]), "sort=-objects")
    names = "#class-table th bdi"
    assert page.texts(names) == ["dog", "Café", "traffic_light", "ghost"]
    page.fill("#min-objects", "2")
    assert page.texts(names) == ["dog", "Café"]
    assert "2 classes, and 2 with too few objects" in page.texts("#class-count")[0]
    page.click("#class-count a")
    assert page.texts(names)[-1] == "ghost"
    page.fill("#min-objects", "1")
    page.fill("#class-search", "Traffic light")
    page.click("#class-table th a[href*='class=traffic']")
    page.fill("#class-search", "cafe")
    assert page.texts(names) == ["traffic_light", "Café"]


def test_linked_pictures_load_after_both_have_moved(page, results, tmp_path):
    shutil.copytree(SAMPLE / "images", tmp_path / "old" / "my #1 images")
    (tmp_path / "old" / "out").mkdir()
    images = tmp_path / "old" / "my #1 images"
    results[0].report(tmp_path / "old" / "out" / "report.html", images=images, link_images=True)
    (images / "scene_06.jpg").unlink()
    load_all = """Promise.all([...document.querySelectorAll("image")].map(async (each) => {
      const image = Object.assign(new Image(), { src: each.href.baseVal });
      return image.decode().then(() => image.width, () => 0);
    })).then(arguments[0])"""
    moved = (tmp_path / "old").rename(tmp_path / "new")
    with page.allowing("scene_06.jpg"):
        page.open(moved / "out" / "report.html", "view=images")
        page.wait(lambda: page.texts(".absent"))
        assert page.driver.execute_async_script(load_all) == [320] * 11


def test_hostile_names_stay_text_and_fit_a_phone(chromium, visit):
    page, gt = chromium, with_hostile_names(SAMPLE)
    a, b = (detmap.evaluate(gt, SAMPLE / f"{name}.json") for name in ("dt", "dt_b"))
    page.resize(360, 740)
    visit(a, other=b)
    assert sorted(page.texts("#class-table th bdi")) == sorted(HOSTILE_NAMES)
    for panel, name in zip(PANELS, [*HOSTILE_NAMES, ""], strict=True):
        page.go(urlencode({"panel": panel, "class": name}))
        assert page.find("[name=class]").get_attribute("value") == name
        assert page.run("return document.documentElement.scrollWidth") == 360
    assert all(
        tab.rect["x"] + tab.rect["width"] <= 360
        for tab in page.find(".tabs").find_elements("tag name", "a")
    )
    page.click(".tile")
    assert page.find(".stage").rect["width"] == 360
    assert page.texts("img") == []
    assert page.driver.title == "Detector comparison"


@pytest.mark.parametrize(("objects", "detections"), [(0, 0), (1, 0), (0, 1)])
def test_bare_inputs_show_every_panel(page, visit, objects, detections):
    gt, dt = (
        {"boxes": [[0, 0, 9, 9]] * n, "labels": [1] * n, "scores": [7.0] * n}
        for n in (objects, detections)
    )
    result = detmap.evaluate([gt], [dt])
    visit(result, other=result)
    for panel in PANELS:
        page.go(f"panel={panel}")
        assert page.texts(".tabs [aria-current]") == [panel.capitalize()]
        assert total(page) == objects + detections
        assert "NaN" not in page.find("#explorer").get_attribute("innerHTML")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_accessibility(chromium, reports, theme):
    if not AXE.exists():
        pytest.skip("run `npm install` in explorer/")
    page = chromium
    page.open(reports[theme == "dark"])
    page.run(f"document.documentElement.dataset.theme = '{theme}'; {AXE.read_text('utf-8')}")
    check = """axe.run({ resultTypes: ["violations"] }).then(({ violations }) =>
      arguments[0](violations.map((each) => [each.id, each.nodes[0].html])))"""
    for state in (
        *(f"panel={each}&class=car" for each in PANELS),
        "open=d9",
        "outcome=audit&open=f0",
    ):
        page.go(state)
        assert page.driver.execute_async_script(check) == [], state
