"""The manual's examples run and print what it shows, and every link leads somewhere."""

import doctest
import importlib
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import detmap
from tests.conftest import ROOT, WITHOUT_CASES
from tests.support import reference
from tests.support.workspace import make_workspace

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)")
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "detmap").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
NEED_TORCH = {"detmap.torch"}
IN_WORKSPACE = ("recipes.md", "table.md", "submission.md")
HEAVY = "<!-- a heavy test runs this -->"


def blocks(page, heavy=False):
    """Each example's language and code. Output with a comment that names its command is one too."""
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        comment = text[: found.start()].splitlines()[-1]
        if (comment == HEAVY) != heavy:
            continue
        if command := re.fullmatch(r"<!-- output of: (.*) -->", comment):
            yield "console", f"$ {command[1]}\n{found[2]}"
        elif not comment.startswith("<!-- not run: "):
            yield found.groups()


def shows(shown, printed):
    """Whether these are the same lines, where a line of dots stands for one or more."""
    lines = [
        r"(?:.*\n)+" if line == "..." else f"{re.escape(line)}\n" for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), printed) is not None


def check_transcript(transcript, cli):
    status = 0
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M):
        if command == "echo $?":
            printed, status = f"{status}\n", 0
        else:
            run = cli(*shlex.split(command)[1:])
            printed, status = run.out + run.err, run.status
        assert shows(shown, printed), f"{command} prints:\n{printed}"
    assert status == 0


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures", ignore=WITHOUT_CASES)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run(page, scratch, cli):
    names = {"__name__": "example"}
    if page.name in IN_WORKSPACE:
        make_workspace(Path.cwd())
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        if language == "console":
            check_transcript(code, cli)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("detmap "):
                run = cli(*shlex.split(line, comments=True)[1:])
                assert run.status == 0, f"{line}\n{run.err}"


@pytest.mark.heavy
def test_the_recipes_for_loggers_log_the_figures(scratch, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow, _ = pytest.importorskip("mlflow"), pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    make_workspace(Path.cwd())
    names = {}
    for _, code in blocks(ROOT / "docs" / "recipes.md", heavy=True):
        exec(code, names)
    expected = [detmap.evaluate("gt.json", f"epoch{epoch}.json").map for epoch in range(2)]
    run = mlflow.last_active_run().info.run_id
    for logged in (
        mlflow.MlflowClient().get_metric_history(run, "val/mAP"),
        EventAccumulator("logs").Reload().Scalars("val/mAP"),
    ):
        assert [each.value for each in logged] == pytest.approx(expected)


@pytest.mark.parametrize("name", reference.PAGES)
def test_what_is_made_from_the_code_is_current(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert page == reference.current(name), "run python -m tests.support.reference"


def test_the_reference_has_every_public_method():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for owner in (detmap.Result, detmap.Evaluator, detmap.Comparison, detmap.Tracking):
        methods = [name for name, _ in inspect.getmembers(owner, callable)]
        assert [name for name in methods if name[0] != "_" and f"**`{name}(" not in page] == []


def test_shown_output_must_be_what_is_printed():
    assert shows("a\n...\nd\n", "a\nb\nc\nd\n")
    assert not shows("a\n...\nd\n", "a\nb\nd\ne\n")
    assert not shows("AP 0.55\n", "AP 0.551\n")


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
    for path, anchor in LINK.findall(page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_warning_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "detmap").rglob("*.py"))
    codes = set(re.findall(r'Warning\(\s*"([a-z]+(?:-[a-z0-9]+)+)"', source))
    listed = re.findall(r"`([a-z0-9-]+)`", (ROOT / "docs/warnings.md").read_text(encoding="utf-8"))
    assert len(codes) > 50 and codes <= set(listed)


def test_the_readme_lists_every_page():
    linked = {path for path, _ in LINK.findall(PAGES[0].read_text(encoding="utf-8"))}
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= linked
