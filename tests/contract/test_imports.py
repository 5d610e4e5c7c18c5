"""Imports point one way: a folder uses only those listed before it, and no modules form a cycle."""

import ast
import graphlib

from tests.conftest import ROOT

LAYERS = [
    "utils",
    "native",
    "protocols",
    "keywords",
    "data",
    "parsing",
    "geometry",
    "io",
    "engine",
    "display",
    "checks",
    "analysis",
    "metrics",
    "report",
    "api",
    "cocoapi",
    "torch",
    "cli",
    "__main__",
]


def modules(folder):
    paths = (ROOT / folder).rglob("*.py")
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    return {name.removesuffix(".__init__"): path for name, path in names.items()}


def imports(folder):
    """The modules of the folder that each one imports, at its top or inside a function."""
    known = modules(folder)
    graph = {name: set() for name in known}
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


def test_no_modules_import_each_other_in_a_cycle():
    graph = imports("detmap")
    assert set(graphlib.TopologicalSorter(graph).static_order()) == graph.keys()


def test_no_test_module_is_imported():
    used = set().union(*imports("tests").values())
    assert [name for name in used if name.rpartition(".")[2].startswith("test_")] == []
