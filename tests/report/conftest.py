import pytest

from tests.support.report_data import Written


@pytest.fixture
def write(tmp_path):
    def write(result, **options):
        report = result.report(tmp_path / "report.html", **{"resamples": 20} | options)
        page = Written(tmp_path / "report.html")
        page.report, page.codes = report, [warning.code for warning in report.warnings]
        return page

    return write
