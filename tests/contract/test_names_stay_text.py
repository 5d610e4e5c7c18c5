"""Names of classes, images, tags and files reach every command's output as inert text."""

import json

import pytest

NAME = "\x1b[2J\x9b\r\u202e\ud800\n"  # escape codes, line breaks, a reversal and half a character
COMMANDS = [
    "thresholds {gt} {dt} --min-recall 0.72",
    "compare {gt} {dt} {dt} --resamples 2 --fail-if-drop *.AP=0 --group-by {tag}",
    "eval {gt} {dt} --ci --resamples 2 --verify",
    "eval {gt} {dt} --thresholds {cuts}",
    "eval {gt} {dt} --only-classes unknown",
    "check {gt} {dt}",
    "thresholds {gt} {dt} --min-recall 1",
    "errors {gt} {dt} --by {tag}",
    "errors {gt} {dt} --by unknown",
    "compare {gt} {dt} {dt} --resamples 2",
    "compare {gt} {dt} {dt} --resamples 2 --markdown",
    "report {gt} {dt} -o {page} --resamples 2",
]


@pytest.fixture
def files(sample, tmp_path):
    (folder := tmp_path / NAME.replace("\ud800", "")).mkdir()
    truth = json.loads((sample / "gt.json").read_text())
    for category in truth["categories"]:
        category["name"] = f"{NAME}{category['id']}"
    for image in truth["images"]:
        image |= {"file_name": f"{NAME}{image['id']}.jpg", f"{NAME}.": f"{NAME}{image['id'] % 2}"}
    contents = {
        "gt": json.dumps(truth),
        "dt": (sample / "dt.json").read_text(),
        "cuts": (sample.parent / "thresholds-v1.json").read_text(),
        "page": "",
    }
    for key, content in contents.items():
        (folder / f"{key}.json").write_text(content)
    return {key: folder / f"{key}.json" for key in contents} | {"tag": f"{NAME}."}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.heavy
def test_no_name_steers_the_terminal(cli, files, command):
    run = cli(*(word.format(**files) for word in command.split()))
    printed = run.out + run.err
    assert run.status == (2 if "unknown" in command else int("--min-recall 1" in command)), printed
    assert printed.replace("\n", "").isprintable()
    assert "x1b" in printed


def test_no_class_of_a_classifier_steers_the_terminal(cli, tmp_path):
    a, b = (f"{letter}\x1b[2J\x9b\u202e." for letter in "ab")  # a field's ends are stripped
    (table := tmp_path / "classes.csv").write_text(f"label,prediction\n{a},{b}\n{b},{b}\n", "utf-8")
    run = cli("metrics", "classification", table)
    assert run.status == 0 and "x1b" in run.out
    assert (run.out + run.err).replace("\n", "").isprintable()
