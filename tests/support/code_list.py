"""Write the manual's list of warning codes: `python -m tests.support.code_list`."""

from detmap.codes import SUBJECTS
from tests.conftest import ROOT

PAGE = ROOT / "docs" / "warnings.md"
MARK = "<!-- The rest is made from detmap/codes.py. -->\n"


def with_code_list(page):
    tables = [
        f"\n| {subject} | |\n|---|---|\n"
        + "".join(f"| `{code}` | {meaning} |\n" for code, meaning in codes.items())
        for subject, codes in SUBJECTS.items()
    ]
    return page[: page.index(MARK)] + MARK + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(with_code_list(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
