"""A message names an option as its reader would type it, and leaves the user's own text alone."""

import ast
import re

import pytest

import detmap
from detmap import cli as program
from detmap.keywords import flag_of
from tests.conftest import ROOT
from tests.support.surface import command_line

BOXES = [[10, 10, 50, 50]]


def library_nodes():
    for path in (ROOT / "detmap").rglob("*.py"):
        if not {"cli", "native"} & set(path.relative_to(ROOT).parts):
            yield from ast.walk(ast.parse(path.read_bytes()))


def test_keywords_in_python_and_flags_on_the_command_line(cli, sample):
    files = sample / "gt.json", sample / "dt.json"
    with pytest.raises(detmap.InputError, match=r"^split= "):
        detmap.evaluate(*files, split="val", gt_format="dota")
    assert "error: --split " in cli("eval", *files, "--split", "val", "--gt-format", "dota").err
    with pytest.raises(detmap.InputError, match=r"^class_agnostic=True .* protocol='coco' and"):
        detmap.evaluate(*files, protocol="kitti", class_agnostic=True)
    said = cli("eval", *files, "--protocol", "kitti", "--class-agnostic").err
    assert re.search("error: --class-agnostic is .* --protocol coco and", said)


def test_a_class_that_looks_like_a_flag_keeps_its_name():
    gt = [{"boxes": BOXES, "labels": ["--nms 5"]}]
    dt = [{"boxes": BOXES, "labels": ["cat"], "scores": [0.1]}]
    assert "'--nms 5'" in dict(detmap.evaluate(gt, dt).warnings)["no-class-in-common"]
    with pytest.raises(detmap.InputError, match="no class '--iou 3' to choose"):
        detmap.evaluate(gt, dt, only_classes=["--iou 3"])


@pytest.mark.heavy
def test_no_message_of_the_library_spells_a_flag_itself():
    nodes = list(library_nodes())
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    spelled = {each for each in texts if isinstance(each, str) and re.search("--[a-z]", each)}
    assert spelled == {"--from", "--to"}  # in `flag_of`


@pytest.mark.heavy
def test_every_option_that_a_message_names_exists():
    named = {
        node.args[0].value
        for node in library_nodes()
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "option"
        if isinstance(node.args[0], ast.Constant)
    }
    lines = (command_line(program._parser([name]), "") for name in program.COMMANDS)
    flags = {word for each in lines for line in each for word in line.split()}
    assert len(named) > 30
    assert {name for name in named if flag_of(name) not in flags} == set()
