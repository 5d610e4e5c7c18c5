"""Input warnings reach Python's `warnings` and the printouts, once each."""

import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import detmap
from detmap import DetmapWarning, metrics
from tests.conftest import ROOT
from tests.support.per_image_data import per_image

GT = ROOT / "fixtures" / "sample" / "gt.json"
CORNERS = "boxes-look-like-corners"


@pytest.fixture
def dt(tmp_path, sample):
    """Detections whose corners will be read as a corner and a size."""
    found = json.loads((sample / "dt.json").read_bytes())
    for record in found:
        left, top, width, height = record["bbox"]
        record["bbox"] = [left, top, left + width, top + height]
    (path := tmp_path / "corners.json").write_text(json.dumps(found))
    return path


def issued(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call(*arguments, **options)
    return result, [each for each in caught if issubclass(each.category, DetmapWarning)]


def streamed(dt, **options):
    _, predictions, targets = per_image(*(json.loads(path.read_bytes()) for path in (GT, dt)))
    evaluator = detmap.Evaluator(box_format="xywh", **options)
    evaluator.update(predictions, targets)
    return evaluator.gather().compute()


def quiet(dt, **options):
    return issued(detmap.evaluate, GT, dt, **options)[0]


def saved(dt, **options):
    quiet(dt, **options).save(path := dt.with_suffix(".npz"))
    return path


ENTRIES = {
    "evaluate": lambda dt, **options: detmap.evaluate(GT, dt, **options),
    "check": lambda dt, **options: detmap.check(GT, dt, **options),
    "compare": lambda dt, **options: detmap.compare(GT, dt, dt, resamples=2, **options),
    "rank": lambda dt, **options: detmap.rank(GT, [dt, dt], resamples=2, **options),
    "rank saved": lambda dt, **options: detmap.rank(None, [saved(dt)] * 2, resamples=2, **options),
    "explain": lambda dt, **options: detmap.explain(GT, dt, "voc12", "coco", **options),
    "survey": lambda dt, **options: detmap.explain(GT, dt, **options),
    "convert": lambda dt, **options: detmap.convert(GT, "csv", dt.with_suffix(".csv"), **options),
    "compute": streamed,
    "load": lambda dt, **options: detmap.Result.load(saved(dt, **options)),
    "Result.compare": lambda dt, **options: quiet(dt, **options).compare(quiet(dt), resamples=2),
    "report": lambda dt, **options: quiet(dt, **options).report(dt.with_suffix(".html")),
    "thresholds": lambda dt, **options: quiet(dt, **options).thresholds(min_recall=0.99),
    "slices": lambda dt, **options: quiet(dt, **options).slices(tags={1: "a", "absent": "b"}),
    "intervals": lambda dt, **options: quiet(dt, only_images=[1, 2, 3], **options).intervals(),
}


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.heavy
def test_an_entry_issues_each_warning_once_at_the_callers_line(entry, dt):
    result, caught = issued(ENTRIES[entry], dt)
    assert result.warnings
    assert [(each.message.code, str(each.message)) for each in caught] == [
        (code, f"detmap [{code}]: {message}") for code, message in result.warnings
    ]
    lines = {line for *_, line in ENTRIES[entry].__code__.co_lines()}
    assert all(each.filename == __file__ and each.lineno in lines for each in caught)


@pytest.mark.heavy
@pytest.mark.parametrize("entry", ENTRIES)
def test_allow_silences_an_entry(entry, dt):
    codes = [code for code, _ in ENTRIES[entry](dt).warnings]
    result, caught = issued(ENTRIES[entry], dt, allow=codes)
    assert codes and result.warnings == caught == []


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.heavy
def test_every_printout_shows_each_warning_once(entry, dt):
    result = ENTRIES[entry](dt)
    for printout in (str(result), repr(result), result._repr_html_()):
        assert printout.count("warning [") == len(result.warnings) > 0
        assert all(f"warning [{code}]" in printout for code, _ in result.warnings)


def test_crops_issue_the_warnings_that_they_return(sample, tmp_path):
    result = quiet(sample / "dt.json")
    found, caught = issued(result.crops, result.matches(), tmp_path / "crops", images=tmp_path)
    assert [each.message.code for each in caught] == [*dict(found)] == ["image-missing"]


def test_sound_input_and_reading_a_result_issue_nothing(sample, dt):
    assert issued(detmap.evaluate, GT, sample / "dt.json")[1] == []
    result = quiet(dt)
    for call in (result.scalars, result.errors, lambda: pickle.loads(pickle.dumps(result))):
        assert issued(call)[1] == []


def test_a_filter_can_make_them_errors_and_later_calls_still_warn(dt):
    with warnings.catch_warnings(), pytest.raises(DetmapWarning) as raised:
        warnings.simplefilter("error", DetmapWarning)
        detmap.evaluate(GT, dt)
    assert pickle.loads(pickle.dumps(raised.value)).code == CORNERS
    with pytest.raises(detmap.InputError, match=CORNERS):
        detmap.evaluate(GT, dt, strict=True)
    assert issued(detmap.evaluate, GT, dt)[1]


def test_the_other_metrics_share_the_category():
    _, (caught,) = issued(metrics.fid, np.eye(3), np.eye(3))
    assert (caught.message.code, caught.filename) == ("fid-few-samples", __file__)


def test_python_shows_them_by_default(dt):
    script = "import detmap, sys\ndetmap.evaluate(*sys.argv[1:]).scalars()"
    done = subprocess.run([sys.executable, "-c", script, GT, dt], capture_output=True, cwd=ROOT)
    assert done.stderr.decode().count(f"<string>:2: DetmapWarning: detmap [{CORNERS}]") == 1


@pytest.mark.parametrize(
    "command",
    [
        "eval {gt} {dt} --ci --resamples 2",
        "check {gt} {dt}",
        "thresholds {gt} {dt} --min-recall 0.99",
        "errors {gt} {dt} --by lighting",
        "matches {gt} {dt}",
        "audit {gt} {dt}",
        "compare {gt} {dt} {dt} --resamples 2",
        "rank {gt} {dt} {dt} --resamples 2",
        "explain {gt} {dt}",
        "report {gt} {dt} -o {dt}.html --resamples 2",
        "convert {gt} --to csv -o {dt}.csv",
    ],
)
@pytest.mark.heavy
def test_a_command_writes_each_once_on_standard_error(command, dt, cli):
    run, caught = issued(cli, *(word.format(gt=GT, dt=dt) for word in command.split()))
    lines = run.err.splitlines()
    assert (run.status, caught) == (int("--min-recall" in command), [])
    lines = [line for line in lines if not line.startswith("failed: ")]
    assert len(set(lines)) == len(lines) == run.err.count("warning [") > 0
    assert "warning [" not in run.out
