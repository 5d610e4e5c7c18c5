import pytest

import detmap
from tests.conftest import ROOT
from tests.support.report_data import Written

SAMPLE = ROOT / "fixtures" / "sample"


@pytest.fixture
def write(tmp_path):
    def write(result, **options):
        report = result.report(tmp_path / "report.html", **{"resamples": 20} | options)
        page = Written(tmp_path / "report.html")
        page.report, page.codes = report, [warning.code for warning in report.warnings]
        return page

    return write


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    pytest.importorskip("selenium")
    from benchmarks import browser

    if None in browser.programs(request.param):
        pytest.skip(f"{request.param} and its driver are not on PATH")
    page = browser.start(request.param, tmp_path_factory.mktemp("downloads"))
    with page.driver:
        yield page


@pytest.fixture
def page(browser):
    browser.resize(1400, 1000)
    yield browser
    try:
        browser.settle()  # raises for any error that no step has met
    finally:
        browser.run("try { localStorage.clear() } catch {}")
        browser.driver.get("about:blank")


@pytest.fixture
def chromium(page):
    if page.driver.name == "firefox":
        pytest.skip("only Chromium can take a phone's width or a colour scheme, or hold a key")
    return page


@pytest.fixture(scope="module")
def results():
    return [detmap.evaluate(SAMPLE / "gt.json", SAMPLE / f"{name}.json") for name in ("dt", "dt_b")]


@pytest.fixture(scope="module")
def reports(results, tmp_path_factory):
    """A report of one model, and one of both."""
    paths = [tmp_path_factory.mktemp("reports") / "report.html" for _ in results]
    for path, other in zip(paths, (None, results[1]), strict=True):
        results[0].report(path, other=other, images=SAMPLE / "images", resamples=20)
    return paths


@pytest.fixture
def visit(page, tmp_path):
    def visit(result, state="", **options):
        result.report(tmp_path / "report.html", resamples=20, **options)
        page.open(tmp_path / "report.html", state)
        return tmp_path / "report.html"

    return visit
