"""WIDER FACE, against a slow scorer that follows each tool line by line."""

import math
import shutil
import sys

import numpy as np
import pytest

import detmap
from detmap.api.result import evaluation_of
from detmap.challenges import challenge_of
from tests.support.people import LEVELS, faces, write_faces

both = pytest.mark.parametrize("protocol", ["widerface", "widerface-python"])


def whole(value):
    return math.copysign(math.floor(abs(value) + 0.5), value)


def overlap(row, face, in_integers):
    step = whole if in_integers else float
    width, height = (
        step(min(row[at] + row[at + 2], face[at] + face[at + 2])) - step(max(row[at], face[at])) + 1
        for at in (0, 1)
    )
    if width <= 0 or height <= 0:
        return 0
    areas = step((row[2] + 1) * (row[3] + 1) + (face[2] + 1) * (face[3] + 1))
    return step(width * height / (areas - width * height))


def slow_ap(scenes, level, is_official):
    scores = np.concatenate([rows[:, 4] for _, _, rows in scenes.values()])
    least, greatest = scores.min(), scores.max()
    cuts, (found, kept), count = 1 - np.arange(1, 1001) / 1000, np.zeros((2, 1000)), 0
    for boxes, levels, rows in scenes.values():
        count += np.sum(levels <= level)
        rows = sorted(rows, key=lambda row: -row[4]) if is_official else rows
        taken, proposed, own = set(), 0, np.zeros((2, 1000))
        for row in rows if len(boxes) else ():
            overlaps = [overlap(row, face, is_official) for face in boxes]
            best, is_near = int(np.argmax(overlaps)), max(overlaps) >= 0.5
            proposed += not (is_near and levels[best] > level)
            taken |= {best} if is_near and levels[best] <= level else set()
            own[:, (row[4] - least) / (greatest - least) >= cuts] = [[len(taken)], [proposed]]
        found, kept = found + own[0], kept + own[1]
    precision, rises = found / np.maximum(kept, 1), np.diff(found / count, prepend=0)
    return sum(rises[cut] * precision[cut:].max() for cut in np.flatnonzero(rises))


@both
@pytest.mark.parametrize("seed", range(8))
def test_figures_are_the_slow_scorers(protocol, seed, tmp_path):
    scenes = faces(seed)
    result = detmap.evaluate(*write_faces(tmp_path, scenes), protocol=protocol)
    expected = [slow_ap(scenes, level, protocol == "widerface") for level in range(3)]
    assert list(result.summary) == [f"AP_{level}" for level in LEVELS]
    assert list(result.summary.values()) == pytest.approx(expected, abs=1e-12)
    assert result.map == result.summary["AP_hard"] > 0
    assert ("unsorted-detections" in dict(result.warnings)) == (protocol != "widerface")


@pytest.fixture
def files(tmp_path):
    return write_faces(tmp_path, faces(1))


def fullest(folder):
    return max(folder.rglob("*.txt"), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("fault", ["missing", "empty", "short", "words"])
def test_the_official_tool_finds_nothing_in_a_bad_file_and_the_port_refuses_some(fault, files):
    path = fullest(files[1])
    name, count, *rows = path.read_text().splitlines()
    path.write_text(f"{name}\n0\n")
    expected = detmap.evaluate(*files, protocol="widerface").summary
    texts = {"short": [name, count, *rows[1:]], "words": [name, count, "a b c d e", *rows[1:]]}
    path.write_text("\n".join(texts.get(fault, [])))
    if fault == "missing":
        path.unlink()
    result = detmap.evaluate(*files, protocol="widerface")
    assert result.summary == expected
    assert "unread-results" in dict(result.warnings)
    if fault != "short":
        with pytest.raises(detmap.InputError, match=path.stem):
            detmap.evaluate(*files, protocol="widerface-python")


def test_only_the_official_tool_stops_at_the_count(files):
    port = detmap.evaluate(*files, protocol="widerface-python").summary
    name, _, *rows = (path := fullest(files[1])).read_text().splitlines()
    path.write_text("\n".join([name, "1", rows[0]]))
    expected = detmap.evaluate(*files, protocol="widerface").summary
    path.write_text("\n".join([name, "1", *rows]))
    assert detmap.evaluate(*files, protocol="widerface").summary == expected
    assert detmap.evaluate(*files, protocol="widerface-python").summary == port


def test_the_port_names_an_image_by_the_first_line(files):
    expected = detmap.evaluate(*files, protocol="widerface-python").summary
    path = fullest(files[1])
    path.rename(path.with_name("other.txt"))
    assert detmap.evaluate(*files, protocol="widerface-python").summary == expected
    shutil.copy(path.with_name("other.txt"), path)
    with pytest.raises(detmap.InputError, match="several files name"):
        detmap.evaluate(*files, protocol="widerface-python")


@both
def test_equal_scores_and_no_detections_score_nothing(protocol, tmp_path):
    for name, rows in (("equal", np.array([[0, 0, 9, 9, 0.5]])), ("none", np.empty((0, 5)))):
        scenes = {"e/a": (np.array([[0, 0, 9, 9]]), np.array([0]), rows)}
        files = write_faces(tmp_path / name, scenes)
        assert detmap.evaluate(*files, protocol=protocol).map == 0


def test_the_labels_as_people_have_them(files, tmp_path):
    expected = detmap.evaluate(*files, protocol="widerface").summary
    shutil.copytree(files[0], tmp_path / "tools" / "eval_tools" / "ground_truth")
    archive = shutil.make_archive(tmp_path / "eval_tools", "zip", tmp_path / "tools")
    for gt in (files[0] / "wider_easy_val.mat", tmp_path / "tools" / "eval_tools", archive):
        assert detmap.evaluate(gt, files[1], protocol="widerface").summary == expected


def test_bad_labels_are_refused_with_the_cause(files, sample, monkeypatch):
    def refusal(*paths):
        with pytest.raises(detmap.InputError) as error:
            detmap.evaluate(*paths, protocol="widerface")
        return str(error.value)

    assert "swapped" in refusal(*files[::-1])
    assert "The levels are in" in refusal(sample / "gt.json", sample / "dt.json")
    easy = files[0] / "wider_easy_val.mat"
    easy.write_bytes(easy.read_bytes()[:300])
    assert "truncated" in refusal(*files)
    easy.unlink()
    assert "there is no" in refusal(*files)


def test_without_scipy_the_error_names_the_extra(files, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    assert '".[mat]"' in cli("eval", *files, "--protocol", "widerface").err


def test_the_published_labels_faults_are_not_warned_of_but_a_models_are(tmp_path):
    boxes = np.array([[0, 0, 0, 0], [9, 9, -2, 9], [0, 0, 9, 9]])
    for width, codes in ((9, set()), (-9, {"negative-box-size"})):
        rows = np.array([[0, 0, 9, 9, 0.9], [30, 30, width, 9, 0.01]])
        files = write_faces(tmp_path / str(width), {"e/a": (boxes, np.zeros(3), rows)})
        assert set(dict(detmap.evaluate(*files, protocol="widerface").warnings)) == codes


def test_another_protocol_gets_a_hint(files):
    assert "looks-like-widerface" in dict(detmap.evaluate(*files, class_agnostic=True).warnings)
    assert "looks-like-widerface" not in dict(
        detmap.evaluate(*files, protocol="widerface").warnings
    )


@both
def test_a_saved_result_and_the_resampler_agree_with_the_figure(protocol, files, tmp_path):
    result = detmap.evaluate(*files, protocol=protocol)
    result.save(tmp_path / "result.npz")
    assert detmap.Result.load(tmp_path / "result.npz").to_dict() == result.to_dict()
    scoring = evaluation_of(result).scoring
    image, scores = scoring.dataset.detections.image, scoring.dataset.scores
    kept = np.arange(len(scoring.dataset.images.ids)) % 2 == 0
    kept[image[[scores.argmin(), scores.argmax()]]] = True  # which set the cuts
    names = np.array(scoring.dataset.images.ids)[kept].tolist()
    afresh = detmap.evaluate(*files, protocol=protocol, only_images=names)
    assert challenge_of(result.protocol).resampler(scoring)(kept)[1] == afresh.map != result.map
