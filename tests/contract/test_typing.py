"""What a user's type checker, and a mistyped keyword, say."""

import inspect
import re
import subprocess
import sys

import pytest

import detmap
from tests.conftest import ROOT

PROGRAM = """\
import detmap

result = detmap.evaluate("gt", "dt", protocol="voc07", max_dets=3, score_position="first")
errors: detmap.Errors = result.errors(confidence=0.5)
comparison: detmap.Comparison = detmap.compare("gt", "a", "b", max_dets=3)
detmap.explain("gt", "dt", "voc12", "coco").steps
detmap.explain("gt", "dt").protocols
detmap.evaluate("gt", "dt", protocol=detmap.PROTOCOLS["coco"], score_position="last").plot("f1")
detmap.evalute("gt", "dt")  # wrong
detmap.evaluate("gt", "dt", protocol="cocco")  # wrong
detmap.compare("gt", "a", "b", max_det=3)  # wrong
detmap.check("gt", gt_boxes="corners")  # wrong
result.plot("precison")  # wrong
detmap.Evaluator(gt_format="coco")  # wrong
"""


@pytest.mark.heavy
def test_mypy_finds_a_users_mistakes_and_nothing_else(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = enumerate(PROGRAM.splitlines(), 1)
    wrong = {str(number) for number, line in lines if line.endswith("# wrong")}
    assert set(re.findall(r"program.py:(\d+): error", printed)) == wrong, printed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: detmap.compare(1, 2, 3, max_det=3), r"detmap.compare\(\).*mean max_dets\?"),
        (lambda: detmap.check(1, gt_box="xyxy"), r"detmap.check\(\).*mean gt_boxes\?"),
        (lambda: detmap.explain(1, 2, ious=0.5), r"detmap.explain\(\).*mean iou\?"),
        (lambda: detmap.Evaluator(protcol="coco"), r"detmap.Evaluator\(\).*mean protocol\?"),
        (lambda: detmap.Evaluator(split="val"), "'split'.*does not apply here"),
        (lambda: detmap.evaluate([], []).errors(confidance=1), r"Result.errors.*mean confidence\?"),
    ],
)
def test_a_mistyped_keyword_names_the_function_and_the_nearest(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_each_shared_option_is_in_the_signature_and_the_docstring():
    _gt, _dt, *keywords = inspect.signature(detmap.evaluate).parameters
    for function in (detmap.check, detmap.compare, detmap.explain, detmap.evaluate_on_cluster):
        assert set(keywords) <= inspect.signature(function).parameters.keys()
    assert set(keywords) - set(detmap.evaluate.__doc__.split()) == set()
