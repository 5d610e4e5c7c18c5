"""A person's first minutes: help, slips, completion, and what `eval` adds on a terminal."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import detmap
from detmap.cli import COMMANDS, SHELLS, _parser
from detmap.cli.help import SUMMARIES
from tests.support.format_writers import write_all
from tests.support.oracles import random_coco
from tests.support.report_data import Written

SCREEN = 24, 80


def fits_a_screen(text):
    lines = text.splitlines()
    return len(lines) <= SCREEN[0] and max(map(len, lines)) <= SCREEN[1]


@pytest.fixture
def pair(sample):
    return sample / "gt.json", sample / "dt.json"


@pytest.fixture
def terminal(cli, monkeypatch):
    def run(*words):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            return cli(*words)

    return run


@pytest.fixture
def yolo(tmp_path, monkeypatch):
    """A YOLO set of one class. Its training split has a picture of the same name."""
    monkeypatch.chdir(tmp_path)
    files = {
        "data.yaml": "train: images/train\nval: images/val\nnames: [cat]\n",
        "labels/val/a.txt": "0 0.5 0.5 0.4 0.4\n0 0.1 0.1 0.1 0.1\n",
        "scored/a.txt": "0 0.5 0.5 0.4 0.4 0.9\n0 0.9 0.9 0.1 0.1 0.01\n",
        "plain/a.txt": "0 0.5 0.5 0.4 0.4\n",
    }
    write_all(tmp_path, files)
    for split, colour in (("train", "blue"), ("val", "red")):
        (tmp_path / "images" / split).mkdir(parents=True)
        Image.new("RGB", (200, 100), colour).save(tmp_path / "images" / split / "a.png")
    return tmp_path


@pytest.mark.parametrize("words", [(), ("-h",), ("help",)])
def test_the_bare_program_lists_the_commands(cli, words):
    run = cli(*words)
    assert (run.status, run.err) == (0, "") and fits_a_screen(run.out)
    assert re.findall(r"^  (\w+)  +\w", run.out, re.MULTILINE) == [*COMMANDS]
    assert "detmap eval data.yaml" in run.out


@pytest.mark.parametrize("name", COMMANDS)
def test_short_help_is_one_screen_and_its_examples_parse(cli, name):
    short, full = cli(name, "-h"), cli(name, "--help")
    assert short.status == full.status == 0 and fits_a_screen(short.out)
    assert cli("help", name) == short
    for example in SUMMARIES[name].examples:
        assert f"  detmap {name} {example}\n" in short.out
        words = [name, *shlex.split(example)]
        assert _parser(words).parse_args(words).command == name
    assert all(flag in full.out for flag in SUMMARIES[name].flags.split())


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("evl GT DT", "eval"),
        ("val GT DT", "eval"),
        ("eval GT DT --markdwon", "--markdown"),
        ("eval GT DT -json", "--json"),
        ("eval GT DT --conf 0.3", "--min-score"),
        ("errors GT DT --conf=0.3", "--confidence"),
        ("eval GT DT --protocol yolo", "ultralytics-8.4.176"),
        ("eval GT DT --protocol COCO2017", "coco"),
        ("eval GT DT --fail-under mAP50=0.2", "AP50"),
        ("eval GT DT --iou-type mask", "segm"),
    ],
)
def test_a_slip_gets_the_nearest_spelling(cli, pair, line, meant):
    run = cli(*(dict(zip(("GT", "DT"), pair, strict=True)).get(w, w) for w in line.split()))
    assert run.status == 2 and f"Did you mean {meant}?" in run.err


def test_a_word_like_no_other_gets_no_guess(cli, pair):
    assert "Did you mean" not in cli("zzzz").err + cli("eval", *pair, "--zzzz").err
    assert "`detmap eval gt.json DETECTIONS`" in cli("gt.json", "dt.json").err


@pytest.mark.parametrize("shell", SHELLS)
def test_each_shell_gets_every_command(cli, shell):
    run = cli("--completion", shell)
    assert run.status == 0 and all(word in run.out for word in (*COMMANDS, "lvis-fixed"))


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash 4")
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ev", ["eval"]),
        ("eval a b --markd", ["--markdown"]),
        ("eval a b --protocol voc", ["voc07", "voc12"]),
        ("track a b --protocol mot2", ["mot20"]),
        ("eval dat", ["data.yaml"]),
    ],
)
def test_bash_completes(cli, yolo, line, offered):
    script = cli("--completion", "bash").out + (
        f"\nCOMP_WORDS=(detmap {line}); COMP_CWORD={len(line.split())}\n"
        '_shtab_detmap; printf "%s\\n" "${COMPREPLY[@]}"\n'
    )
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.split() == offered


def test_a_terminal_adds_to_what_a_pipe_gets(cli, terminal, pair):
    piped, shown = cli("eval", *pair).out, terminal("eval", *pair).out
    assert shown.startswith(piped) and "Next" not in piped
    assert f"The mAP is {detmap.evaluate(*pair).map:.3f}" in shown
    for form in ("--json", "--markdown"):
        assert terminal("eval", *pair, form).out == cli("eval", *pair, form).out


@pytest.mark.parametrize("protocol", ["coco", "voc12", "ultralytics-8.4.176"])
@pytest.mark.parametrize("seed", range(4))
def test_the_best_confidence_is_that_of_thresholds(terminal, tmp_path, seed, protocol):
    paths = tmp_path / "gt.json", tmp_path / "dt.json"
    for path, content in zip(paths, random_coco(seed), strict=True):
        path.write_text(json.dumps(content))
    shown = " ".join(terminal("eval", *paths, "--protocol", protocol).out.split())
    found = re.search(r"confidence, (\S+), precision is (\S+) and recall (\S+) ", shown)
    best = detmap.evaluate(*paths, protocol=protocol).thresholds().overall
    assert found.groups()[1:] == (f"{best.precision:.3f}", f"{best.recall:.3f}")
    assert float(found[1]) == pytest.approx(best.threshold, abs=1e-3)


def test_the_next_command_runs_with_the_same_options(cli, terminal, pair, tmp_path):
    gt = shutil.copy(pair[0], tmp_path / "my labels.json")
    options = ("--protocol", "voc12", "--min-score", "0.1")
    line = terminal("eval", gt, pair[1], *options).out.splitlines()[-1]
    words = [word.strip('"') for word in shlex.split(line, posix=sys.platform != "win32")]
    assert words[:2] == ["detmap", "errors"]
    assert cli(*words[1:]) == cli("errors", gt, pair[1], *options)


@pytest.mark.parametrize("name", ["best.pt", "best.onnx"])
def test_a_model_gets_the_command_that_saves_detections(cli, yolo, name):
    (yolo / name).write_bytes(b"PK\x03\x04" if name.endswith("pt") else b"\x08\x07")
    run = cli("eval", "data.yaml", name)
    assert run.status == 2 and "`yolo val model=best.pt" in run.err and "save_conf=True" in run.err


def test_text_without_scores_gets_one_warning_with_that_command(cli, yolo):
    (warning,) = cli("eval", "data.yaml", "plain", "--json").json["warnings"]
    assert warning["code"] == "no-scores" and "`yolo val" in warning["message"]


def test_the_pictures_of_a_data_yaml_need_no_option(cli, terminal, yolo):
    assert terminal("eval", "data.yaml", "scored").out.endswith("detmap report data.yaml scored\n")
    pages = []
    for options in ((), ("--images", "images/val")):
        assert cli("report", "data.yaml", "scored", "-o", "page.html", *options).status == 0
        pages.append(Written(yolo / "page.html").data["pictures"])
    assert pages[0] == pages[1] and all(pages[0])
    assert cli("matches", "data.yaml", "scored", "--crops", "crops").status == 0
    red, _, blue = Image.open(next((yolo / "crops").rglob("*.*g"))).convert("RGB").getpixel((0, 0))
    assert red > blue


@pytest.mark.parametrize(
    "command", ["eval", "errors", "thresholds", "eval --lrp", "compare scored"]
)
def test_a_lone_class_has_no_row(cli, yolo, command):
    name, *more = command.split()
    run = cli(name, "data.yaml", "scored", *more)
    assert run.status == 0 and not re.search(r"^cat  ", run.out, re.MULTILINE)
    assert "cat" in cli(name, "data.yaml", "scored", *more, "--json").out
