"""Imports point one way: a folder uses only those listed before it, and no modules form a cycle."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

import detmap
from detmap import challenges, cli, formats, geometry, keywords
from tests.conftest import ROOT

LAYERS = [
    *("utils", "native", "protocols", "keywords", "codes", "run", "output", "rates", "data"),
    *("parsing", "config", "options", "geometry", "engine", "display", "formats", "challenges"),
    *("joining", "pipeline", "checks", "analysis", "tracking", "metrics", "report", "storage"),
    *("api", "streaming", "cluster", "verification", "cocoapi", "torch", "cli", "__main__"),
]
# What each module loads by name, from a table, where no import statement shows it.
LOADED_BY_NAME = {
    "detmap": {*detmap._HOMES.values(), *(f"detmap.{name}" for name in detmap._SUBPACKAGES)},
    "detmap.api": {"detmap.checks", "detmap.api.result"},
    "detmap.api.convert": {f"detmap.formats.{each}.writer" for each in keywords.WRITERS.values()},
    "detmap.challenges": {f"detmap.challenges.{each}" for each in challenges.CHALLENGES.values()},
    "detmap.cli": {f"detmap.cli.{module}" for module, _ in cli.COMMANDS.values()},
    "detmap.cli.metrics": {
        f"detmap.cli.metrics.{path.stem}" for path in (ROOT / "detmap/cli/metrics").glob("[!_]*.py")
    },
    "detmap.geometry": {*geometry.GEOMETRIES.values()} - {"detmap.geometry"},
    "detmap.pipeline": {f"detmap.{reader.module}" for reader in formats.READERS.values()},
}
# These load other packages by name, or any module that has kernels, or ask for the version.
OTHER_LOADERS = {
    "detmap.cluster",
    "detmap.cocoapi",
    "detmap.native.calling",
    "detmap.native.compiler",
    "detmap.utils",
}


def modules(folder):
    paths = (ROOT / folder).rglob("*.py")
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    return {name.removesuffix(".__init__"): path for name, path in names.items()}


def imports(folder):
    """The modules of the folder that each one imports: at its top, in a function or by name."""
    known = modules(folder)
    graph = {name: set(LOADED_BY_NAME.get(name, ())) for name in known}
    for name, path in known.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[name].update(alias.name for alias in node.names if alias.name in known)
            elif isinstance(node, ast.ImportFrom) and node.module in known:
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name].update(each if each in known else node.module for each in members)
    return graph


def layer_of(module):
    """The package itself exports the public names, so it stands just below the command line."""
    return LAYERS.index("cli") - 0.5 if module == "detmap" else LAYERS.index(module.split(".")[1])


def test_imports_follow_the_layers():
    edges = [(user, used) for user, each in imports("detmap").items() for used in each]
    assert [(user, used) for user, used in edges if layer_of(user) < layer_of(used)] == []


@pytest.mark.heavy
def test_no_modules_import_each_other_in_a_cycle():
    graph = imports("detmap")
    assert set(graphlib.TopologicalSorter(graph).static_order()) == graph.keys()


def test_every_import_by_name_is_known_here():
    sources = {name: path.read_bytes() for name, path in modules("detmap").items()}
    loaders = {name for name in sources if re.search(rb"import_module|resolve_name", sources[name])}
    assert loaders == LOADED_BY_NAME.keys() | OTHER_LOADERS


@pytest.mark.heavy
def test_no_test_module_is_imported():
    used = set().union(*imports("tests").values())
    assert [name for name in used if name.rpartition(".")[2].startswith("test_")] == []


def test_the_benchmarks_import_nothing_from_the_tests():
    sources = {name: path.read_bytes() for name, path in modules("benchmarks").items()}
    assert [name for name in sources if re.search(rb"(from|import) tests\b", sources[name])] == []


def test_modules_with_kernels_need_only_what_the_build_of_a_wheel_has():
    code = (
        "import importlib, sys, numpy\n"
        "from detmap.native.compiler import kernel_modules\n"
        "before = set(sys.modules)\n"
        "list(map(importlib.import_module, kernel_modules()))\n"
        "loaded = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "print(*loaded - sys.stdlib_module_names - {'numpy'})"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert printed.split() == ["detmap"]
