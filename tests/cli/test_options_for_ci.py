"""The config file, lists of images, gates, Markdown and silenced warnings."""

import json

import pytest

import detmap
from detmap.config import read_config
from detmap.display import TextTable, markdown
from tests.conftest import FIXTURES


@pytest.fixture
def pair(sample):
    return sample / "gt.json", sample / "dt.json"


def test_a_config_gives_what_its_flags_would_and_flags_win(cli, pair, tmp_path):
    (tmp_path / "list.txt").write_text("images/scene_01.jpg\r\n\r\nscene_02\r\n", "utf-8-sig")
    config = tmp_path / "detmap.toml"
    config.write_text(
        """
        min-score = 0.3
        ignore = ["height<20"]
        only_images = "@list.txt"
        fail_under = {AP = 0.99}
        resamples = 7
        """
    )
    flags = ["--ignore", "height<20", "--only-images", "images/scene_01.jpg,scene_02", "--json"]
    run = cli("eval", *pair, "--config", config, "--json")
    assert (run.status, run.json) == (1, cli("eval", *pair, *flags, "--min-score", 0.3).json)
    assert detmap.evaluate(*pair, config=config).to_dict() == run.json
    run = cli(
        "eval", *pair, "--config", config, "--json", "--min-score", 0.5, "--fail-under", "AP=0"
    )
    assert (run.status, run.json) == (0, cli("eval", *pair, *flags, "--min-score", 0.5).json)
    assert detmap.evaluate(*pair, config=config, min_score=0.5).to_dict() == run.json
    assert detmap.compare(*pair, pair[1], config=config).to_dict()["resamples"] == 7


def test_a_config_of_version_1_gives_the_figure_that_it_gave(cli, pair):
    config = FIXTURES / "config-v1.toml"
    run = cli("eval", *pair, "--config", config, "--json")
    assert (run.status, run.json["map"]) == (0, 0.7574613489027311)
    assert read_config(config)["score_position"] == "last"


def test_a_config_derives_a_protocol(cli, pair, tmp_path):
    config = tmp_path / "detmap.toml"
    config.write_text('[protocol]\nbase = "voc12"\nname = "mine"\niou_thresholds = [0.7]')
    document = cli("eval", *pair, "--config", config, "--json").json
    expected = detmap.evaluate(*pair, protocol="voc12", iou=0.7).map
    assert (document["protocol"], document["map"]) == ("mine", expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("min_scor = 1", "Did you mean min_score"),
        ("nms = ", "not valid TOML"),
        ('strict = "no"', "true or false"),
        ('nms = "high"', "nms must be from 0 to 1"),
        ("[protocol]\nious = 1", "no field 'ious'"),
        ("[protocol]\ncrowd = {count = 1}", "[protocol]"),
        ("ignore = 5", "one attribute"),
    ],
)
def test_a_bad_config_is_refused(cli, pair, tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    run = cli("eval", *pair, "--config", tmp_path / "bad.toml")
    assert (run.status, cause in run.err) == (2, True), run.err


@pytest.mark.parametrize("command", ["eval", "check", "errors", "thresholds", "explain", "compare"])
@pytest.mark.heavy
def test_every_command_records_the_options(cli, pair, command):
    files = (*pair, pair[1], "--resamples", 2) if command == "compare" else pair
    words = (command, *files, "--nms", 0.5, "--ignore", "height<20")
    assert cli(*words, "--json").json["options"] == {"ignore": ["height<20"], "nms": 0.5}
    assert cli(*words).out.count("Options: ignore height<20; nms 0.5.") == 1


def test_an_allowed_warning_is_silent_even_when_strict(cli, pair, tmp_path):
    (empty := tmp_path / "empty.json").write_text("[]")
    (code,) = [each["code"] for each in cli("eval", pair[0], empty, "--json").json["warnings"]]
    for command in ("eval", "check", "errors"):
        run = cli(command, pair[0], empty, "--strict", "--allow", "no-nms")
        assert (run.status, f"[{code}]" in run.err) == (2, True)
        run = cli(command, pair[0], empty, "--strict", "--allow", f"no-nms,{code}")
        assert (run.status, run.err) == (0, "")


def test_a_gate_takes_any_figure_of_any_class(cli, pair):
    ap75 = detmap.evaluate(*pair, only_classes="car").summary["AP75"]
    assert cli("eval", *pair, "--fail-under", f"car.AP75={ap75},car.AP=0.5").status == 0
    assert cli("eval", *pair, "--fail-under", f"car.AP75={ap75 + 1e-9}").status == 1
    run = cli("eval", *pair, "--fail-under", "*.AP=0.55")
    assert [line.split()[1] for line in run.err.splitlines()] == ["car.AP", "cloud.AP"]
    assert "no class 'bus' was" in cli("eval", *pair, "--fail-under", "bus.AP=0.5").err


def test_markdown_names_the_model_the_gate_and_the_warnings(cli, pair, tmp_path):
    (few := tmp_path / "few.json").write_text(json.dumps(json.loads(pair[1].read_text())[:9]))
    run = cli("eval", pair[0], few, "--markdown", "--fail-under", "AP=0.5", "--ci")
    assert run.status == 1
    for part in ("few.json against", "The gate FAILED", "| AP50 |", "Warnings:\n\n- "):
        assert part in run.out


def test_a_name_stays_text_in_markdown():
    table = markdown([TextTable(("class", "AP"), [("<b>|[x](http://a)@me\n", 0.5)])])
    assert table.splitlines()[2] == r"| \<b\>\|\[x\](http\://a)\@me\\n | 0.500 |"


@pytest.mark.parametrize(
    "options",
    [
        ["--sizes", "tiny=0:20,rest=20:"],
        ["--ignore", "height<30", "--nms", 0.4],
        ["--ignore-regions", "house"],
    ],
)
def test_pycocotools_confirms_edited_data(cli, pair, options):
    run = cli("eval", *pair, "--verify", "--json", *options)
    assert run.json["verify"]["pycocotools"] == run.json["summary"]


def test_the_gate_sees_a_forgotten_class_and_a_collapse_on_few_images(cli, pair, tmp_path):
    (b := tmp_path / "b.json").write_text(
        json.dumps([each for each in json.loads(pair[1].read_text()) if each["category_id"] != 3])
    )
    gate = ("compare", *pair, b, "--fail-if-drop", 0.005, "--resamples", 20)
    assert "B never predicts 'car'" in cli(*gate, "--shared-classes").err
    b.write_text("[]")
    assert cli(*gate, "--only-images", "1,2,3").status == 3
