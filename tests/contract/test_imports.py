"""Imports point one way: each part of the package uses only the layers listed before its own."""

import ast

from tests.conftest import ROOT

# A name stands for a module or a whole package, less any part that is listed by itself.
LAYERS = [
    "errors",
    "arrays curves delimited output progress protocols",
    "native",
    "columns integration",
    "sorting tables",
    "options",
    "formats.files",
    "formats.scanner",
    "overlap",
    "formats",
    "joining",
    "loading selection matching",
    "ranking",
    "summary",
    "scoring",
    "report.terminal",
    "checks report.charts report.overview",
    "analysis figures metrics",
    "result",
    "evaluation inspection",
    "streaming studies",
    "cluster cocoapi report torch verification",
    "__init__",
    "cli",
    "__main__",
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}

# Methods of results, which load what draws them when they are called.
EXCEPTIONS = {
    ("result", "report"),
    ("report.terminal", "report"),
    ("inspection", "report"),
}


def part_of(dotted):
    """The entry of `LAYERS` that holds a module, or a name in one."""
    words = dotted.split(".")[1:]
    longest = ".".join(words[:2])
    return longest if longest in DEPTHS else words[0]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_follow_the_flow_of_data():
    edges = {
        (part_of(".".join(path.relative_to(ROOT).with_suffix("").parts)), part_of(name))
        for path in (ROOT / "detmap").rglob("*.py")
        for name in imported_names(path)
        if name.startswith("detmap.") and name != "detmap.__version__"
    }
    assert {part for edge in edges for part in edge} == DEPTHS.keys(), "put each part in LAYERS"
    backwards = {
        (user, used) for user, used in edges if user != used and DEPTHS[user] <= DEPTHS[used]
    }
    assert backwards == EXCEPTIONS
