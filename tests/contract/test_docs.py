"""Every example in the manual and the docstrings runs, and every link leads somewhere."""

import doctest
import importlib
import re
import shlex
import shutil

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)")
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "detmap").rglob("*.py"))
    if ">>> " in path.read_text()
]
NEED_TORCH = {"detmap.torch"}


def blocks(page):
    text = page.read_text()
    for found in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        if not text[: found.start()].splitlines()[-1].startswith("<!-- not run: "):
            yield found.groups()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run(page, scratch, cli):
    names = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("detmap "):
                run = cli(*shlex.split(line, comments=True)[1:])
                assert run.status == 0, f"{line}\n{run.err}"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(each, marks=[pytest.mark.heavy] * (each in NEED_TORCH))
        for each in WITH_EXAMPLES
    ],
)
def test_the_examples_of_a_module_hold(name, scratch):
    outcome = doctest.testmod(importlib.import_module(name))
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    linked = {path for path, _ in LINK.findall(PAGES[0].read_text())}
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= linked
