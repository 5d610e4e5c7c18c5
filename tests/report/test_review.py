"""The review of labels in real browsers: each answer reaches the finding on screen, and is kept."""

import csv
import json
from pathlib import Path

import pytest

from tests.support.report_data import Written, with_a_habit

pytestmark = pytest.mark.heavy

BACKSPACE, ESCAPE, DELETE = "\ue003", "\ue00c", "\ue017"
LEFT, RIGHT = "\ue012", "\ue014"
START = ".actions a"
STORED_DECISIONS = Path(__file__).parents[2] / "fixtures" / "decisions-v1.csv"
FILL_STORAGE = """
let key = 0;
for (let size = 2 ** 20; size >= 1; size /= 2) {
  try {
    while (true) localStorage.setItem(key++, "x".repeat(size - 1));
  } catch {}
}
"""
ASKS_BEFORE_LEAVING = "return !dispatchEvent(new Event('beforeunload', { cancelable: true }))"


def downloaded(page, button="#download"):
    """The decisions in the downloaded table, by row."""
    rows = csv.DictReader(page.download(button).splitlines())
    return {at: row["decision"] for at, row in enumerate(rows) if row["decision"]}


def opened(page):
    return page.run("return new URLSearchParams(location.hash.slice(1)).get('open')")


def test_labels_are_reviewed_by_keyboard_and_downloaded(page, reports, results):
    page.open(reports[0], "panel=labels")
    page.click(START)
    page.press("y", "n", RIGHT, "u", ESCAPE)
    page.open(reports[0], "panel=labels")
    findings = results[0].audit().findings
    assert page.texts(".progress") == [f"3 of {len(findings)}"]
    rows = list(csv.DictReader(page.download("#download").splitlines()))
    assert [row.pop("decision") for row in rows][:5] == ["accepted", "rejected", "", "unsure", ""]
    assert rows == [{k: "" if v is None else str(v) for k, v in each.items()} for each in findings]


def test_the_download_has_the_columns_and_words_of_version_1(page, reports):
    page.open(reports[0], "panel=labels")
    page.click(START)
    page.press("y", "n", RIGHT, "u", ESCAPE)
    now = list(csv.reader(page.download("#download").splitlines()))
    stored = list(csv.reader(STORED_DECISIONS.read_text("utf-8").splitlines()))
    assert now[0] == stored[0]
    assert [row[-1] for row in now[:6]] == [row[-1] for row in stored[:6]]


def test_the_viewer_goes_on_working_after_the_last_finding(page, reports, results):
    findings = results[0].audit().findings
    last = len(findings) - 1
    page.open(reports[0], f"panel=labels&outcome=audit&open=f{last}")
    page.press("n", LEFT, LEFT)
    assert page.texts("#viewer-title") == [findings[last - 2]["image"]]
    assert len(page.texts(".stage image")) == 1
    page.press("y", ESCAPE)
    page.go("panel=classes")
    page.fill("#class-search", "sunny")
    assert page.find("#class-search").get_attribute("value") == "sunny"
    page.go("panel=labels")
    assert downloaded(page) == {last - 2: "accepted", last: "rejected"}


def test_a_key_just_after_closing_decides_nothing(page, reports):
    page.open(reports[0], "panel=labels&outcome=audit&open=f0")
    page.run("""document.querySelector(".viewer").close();
        dispatchEvent(new KeyboardEvent("keydown", { key: "y" }))""")
    page.settle()
    assert downloaded(page) == {}


def test_a_held_key_or_a_double_click_decides_once(chromium, reports):
    page = chromium

    def hold(key, **fields):
        for is_repeat in [False] + [True] * 14:
            event = {"type": "keyDown", "key": key, "autoRepeat": is_repeat, **fields}
            page.driver.execute_cdp_cmd("Input.dispatchKeyEvent", event)
        page.driver.execute_cdp_cmd("Input.dispatchKeyEvent", {"type": "keyUp", "key": key})
        page.settle()

    page.open(reports[0], "panel=labels&outcome=audit&open=f0")
    hold("y")
    page.run("arguments[0].focus()", page.find(".decisions button:nth-child(2)"))
    hold("Enter", text="\r", windowsVirtualKeyCode=13)
    page.double_click(".decisions button:nth-child(3)")
    assert opened(page) == "f3"
    hold("ArrowRight")
    assert opened(page) == "f18"
    page.press(ESCAPE)
    assert downloaded(page) == {0: "accepted", 1: "rejected", 2: "unsure"}


def test_a_decision_can_be_cleared(page, reports):
    page.open(reports[0], "panel=labels&outcome=audit&open=f0")
    page.press("y", "y", "y", "y", LEFT, DELETE, LEFT, BACKSPACE, LEFT)
    page.click(".decisions button:last-child")
    assert (opened(page), page.texts(".decisions [aria-pressed=true]")) == ("f1", [])
    page.open(reports[0], "panel=labels")
    assert downloaded(page) == {0: "accepted"}


def test_two_tabs_share_their_decisions(page, reports):
    page.open(reports[0], "panel=labels&outcome=audit&open=f0")
    page.press("y", "y", ESCAPE)
    with page.another_tab():
        page.open(reports[0], "panel=labels&outcome=audit&open=f0")
        page.press(DELETE, RIGHT, "n", "u", "u")
    page.wait(lambda: page.texts(".progress")[0].startswith("3 of"))
    assert downloaded(page) == {1: "rejected", 2: "unsure", 3: "unsure"}
    page.click(START)
    page.press("n")
    page.open(reports[0], "panel=labels")
    assert downloaded(page) == {0: "rejected", 1: "rejected", 2: "unsure", 3: "unsure"}


def test_a_full_storage_loses_no_decision(page, reports):
    page.open(reports[0], "panel=labels&outcome=audit&open=f0")
    page.press("y")
    assert not page.texts(".unstored") and not page.run(ASKS_BEFORE_LEAVING)
    page.run(FILL_STORAGE)
    page.press(LEFT, "n", "u", "y")  # the first is as long as the one that it replaces, and fits
    assert page.texts(".viewer .unstored b") == ["2 decisions will be lost with this page."]
    assert page.run(ASKS_BEFORE_LEAVING)
    expected = {0: "rejected", 1: "unsure", 2: "accepted"}
    assert downloaded(page, ".viewer .unstored button") == expected
    assert not page.texts(".unstored") and not page.run(ASKS_BEFORE_LEAVING)

    page.press(LEFT, LEFT, "n", ESCAPE)
    assert page.texts(".unstored b") == ["1 decision will be lost with this page."]
    page.run("localStorage.removeItem(0)")
    page.click(START)
    page.press("y")
    page.open(reports[0], "panel=labels")
    assert downloaded(page) == expected | {1: "rejected", 3: "accepted"}


def test_a_blocked_storage_loses_no_decision(page, reports):
    page.open(reports[0], "panel=labels&outcome=audit&open=f0")
    page.run("Object.defineProperty(window, 'localStorage', { get() { throw new Error() } })")
    page.press("y", "n")
    assert downloaded(page, ".viewer .unstored button") == {0: "accepted", 1: "rejected"}


@pytest.mark.parametrize("damaged", ["{", "null", '{"A0": 7}'])
def test_damaged_storage_does_not_stop_the_review(page, reports, damaged):
    page.open(reports[0])
    key = f"detmap:decisions:{Written(reports[0]).data['id']}"
    page.run("localStorage.setItem(...arguments)", key, damaged)
    page.open(reports[0], "panel=labels&outcome=audit&open=f1")
    page.press("y", ESCAPE)
    assert downloaded(page) == {1: "accepted"}


def test_decisions_that_0_2_0_stored_go_to_the_same_findings(page, visit):
    path = visit(with_a_habit())
    data = Written(path).data
    rows = {each["key"]: row for row, each in enumerate(data["models"][0]["findings"])}
    stored = json.dumps({"A0": "accepted", "A7": "rejected", "A12": "unsure"})
    page.run("localStorage.setItem(...arguments)", f"detmap:decisions:{data['id']}", stored)
    page.open(path, "panel=labels")
    expected = {rows["0"]: "accepted", rows["7"]: "rejected", rows["12"]: "unsure"}
    assert downloaded(page) == expected
    assert list(expected) != [0, 7, 12]


def test_each_model_has_its_own_decisions(page, reports):
    page.open(reports[1], "panel=labels&outcome=audit&model=B&open=f2")
    page.press("y", ESCAPE)
    assert downloaded(page) == {2: "accepted"}
    page.go("panel=labels")
    assert downloaded(page) == {}


def test_the_review_reaches_the_findings_without_a_picture(page, visit, results, sample):
    findings = results[0].audit().findings
    path = visit(results[0], "panel=labels", images=sample / "images", picture_budget=0.05)
    data = Written(path).data
    pictured = sum(bool(data["pictures"][each["image"]]) for each in data["models"][0]["findings"])
    assert 0 < pictured < len(findings) - 2
    page.click(START)
    page.press(*"y" * pictured)
    page.click("#reviewed a")
    first = opened(page)
    page.press("n")
    assert opened(page) != first
    page.press(*"n" * len(findings))
    assert page.texts("#reviewed") == [f"{len(findings)} of {len(findings)} reviewed. Finish"]
    page.click("#reviewed a")
    assert len(downloaded(page)) == len(findings)


def test_yes_accepts_the_fix_that_the_question_offers(page, reports, results):
    findings = results[0].audit().findings
    verbs = {"add": "Add", "change-class": "Change", "move": "Move", "remove": "Remove"}
    rows = {each["fix"]: row for row, each in enumerate(findings)}
    assert rows.keys() == verbs.keys()
    page.open(reports[0])
    for fix, row in rows.items():
        page.go(f"panel=labels&outcome=audit&open=f{row}")
        (question,) = page.texts(".review h3")
        assert question.startswith(verbs[fix]) and question.endswith("?")
        assert page.texts(".decisions button")[0].startswith("Yes, make this fix")
        page.click(".decisions button")
        page.press(ESCAPE)
    assert downloaded(page) == dict.fromkeys(rows.values(), "accepted")


def test_picking_another_label_leaves_the_question_on_its_own(page, reports, results):
    row = [each["fix"] for each in results[0].audit().findings].index("remove")
    page.open(reports[0], f"outcome=audit&open=f{row}")
    before = page.texts(".stage .name.subject")
    page.click(".contents button:last-of-type")
    page.press("0")
    assert page.texts(".about h3") == page.texts(".contents [aria-pressed=true] bdi") != []
    assert page.texts(".stage .name.subject") == before != []
