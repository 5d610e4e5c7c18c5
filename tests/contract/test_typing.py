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
detmap.evaluate("gt", "dt", protocol=detmap.PROTOCOLS["coco"], score="last").plot("f1")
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
        (lambda: detmap.compare(1, 2, 3, max_det=3), r"detmap.compare\(\).*mean 'max_dets'"),
        (lambda: detmap.check(1, gt_box="xyxy"), r"detmap.check\(\).*mean 'gt_boxes'"),
        (lambda: detmap.explain(1, 2, ious=0.5), r"detmap.explain\(\).*mean 'iou'"),
        (lambda: detmap.Evaluator(protcol="coco"), r"detmap.Evaluator\(\).*mean 'protocol'"),
        (lambda: detmap.Evaluator(split="val"), "'split'.*does not apply here"),
        (lambda: detmap.evaluate([], []).errors(confidance=1), "Result.errors.*'confidence'"),
    ],
)
def test_a_mistyped_keyword_names_the_function_and_the_nearest(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_each_shared_option_is_in_the_signature_and_the_docstring():
    _gt, _dt, *keywords = inspect.signature(detmap.evaluate).parameters
    for function in (detmap.check, detmap.compare, detmap.explain, detmap.evaluate_on_cluster):
        assert set(keywords) <= inspect.signature(function).parameters.keys()
    assert set(keywords) - set(detmap.evaluate.__doc__.split()) <= {"score"}


def test_score_is_the_old_name_of_two_keywords(sample, tmp_path):
    result = detmap.evaluate(sample / "gt.json", sample / "dt.json")
    assert result.errors(score=0.3).to_dict() == result.errors(confidence=0.3).to_dict()
    assert result.thresholds(confidence=0.3).overall.threshold == 0.3
    with pytest.raises(detmap.InputError, match="give only confidence"):
        result.confusion(score=0.3, confidence=0.4)
    for side, line in (("gt", "cat 10 10 50 50"), ("dt", "cat 10 10 50 50 3")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "a.txt").write_text(line)
    for keyword in ("score", "score_position"):
        options = {keyword: "last", "protocol": "voc12"}
        assert detmap.evaluate(tmp_path / "gt", tmp_path / "dt", **options).map == 1


def test_a_message_names_keywords_in_python_and_flags_on_the_command_line(cli, sample):
    files = sample / "gt.json", sample / "dt.json"
    with pytest.raises(detmap.InputError, match=r"^split= "):
        detmap.evaluate(*files, split="val", gt_format="dota")
    assert "error: --split " in cli("eval", *files, "--split", "val", "--gt-format", "dota").err
