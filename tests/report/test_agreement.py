"""The page of an agreement, in a browser."""

import pytest

import detmap
from tests.support.browsing import ESCAPE, FOLLOW_COUNTS, RIGHT, SAMPLE, total

pytestmark = pytest.mark.heavy


@pytest.fixture
def agreement(page, tmp_path):
    found = detmap.agree(SAMPLE / "gt.json", SAMPLE / "dt.json", confidence=0.6)
    found.report(tmp_path / "page.html", images=SAMPLE / "images")
    page.open(tmp_path / "page.html")
    return found


def test_every_count_leads_to_that_many_pictures(page, agreement):
    assert total(page) == len(agreement.disagreements())
    figures = [
        f"{agreement.f1:.3f}",
        *map(str, (agreement.matched, agreement.only_a, agreement.only_b)),
    ]
    assert page.texts("#class-table tbody tr:first-child td") == figures
    followed = page.driver.execute_async_script(FOLLOW_COUNTS, ".panel td a")
    assert len(followed) > 20
    assert [each for each in followed if each[1] != each[2]] == []


def test_the_viewer_steps_through_the_worst_first(page, agreement):
    first, second = agreement.disagreements().to_list()[:2]
    page.click(".tile")
    assert page.texts("#viewer-title") == [first["image"]]
    page.press(RIGHT)
    assert page.texts("#viewer-title") == [second["image"]]
    page.press(ESCAPE)
    page.wait(lambda: not page.texts("#viewer-title"))
