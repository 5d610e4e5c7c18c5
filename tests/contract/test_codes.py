"""One table has every warning code. `allow` follows it."""

import ast

import pytest

import detmap
from detmap.codes import CODES
from tests.conftest import ROOT

ISSUERS = ("InputWarning", "MetricWarning", "with_warning")


def trees():
    paths = (path for path in (ROOT / "detmap").rglob("*.py") if path.name != "codes.py")
    return [ast.parse(path.read_bytes()) for path in paths]


@pytest.mark.heavy
def test_the_table_has_every_code_that_is_issued_and_no_other():
    """conftest.py also checks each warning that any test brings about."""
    nodes = [node for tree in trees() for node in ast.walk(tree)]
    issued = {
        argument.value
        for node in nodes
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(ISSUERS)
        for argument in node.args[-1 if "Metric" in ast.unparse(node.func) else 0 :][:1]
        if isinstance(argument, ast.Constant)
    }
    assert len(issued) > 50
    assert issued - CODES.keys() == set()
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    composed = {f"looks-like-{name}" for name in ("kitti", "nuscenes", "crowdhuman", "visdrone")}
    assert CODES.keys() - texts == composed | {"repeated-image-ids", "repeated-category-ids"}


def test_a_misspelt_code_is_refused_by_every_entry(cli, sample, tmp_path):
    files = sample / "gt.json", sample / "dt.json"
    (config := tmp_path / "detmap.toml").write_text('allow = ["no-nms", "rare-clases"]')
    for words in (["--allow", "no-nms,rare-clases"], ["--config", config]):
        run = cli("eval", *files, *words)
        assert run.status == 2
        assert "--allow: there is no warning 'rare-clases'. Did you mean rare-classes?" in run.err
    for call in (lambda **options: detmap.evaluate(*files, **options), detmap.Evaluator):
        with pytest.raises(detmap.InputError, match="allow=: there is no warning 'rare-clases'"):
            call(allow="rare-clases")
    assert cli("eval", *files, "--allow", ",".join([*CODES, "inconclusive"])).status == 0
