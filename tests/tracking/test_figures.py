"""The figures against TrackEval's, and against a slow scorer on scenes full of ties."""

import json

import numpy as np
import pytest

import detmap
from tests.conftest import FIXTURES
from tests.support.marks import heavy_but
from tests.support.tracking import box_overlaps, on_a_grid, slow_score, walking, write_videos

TRACKING = FIXTURES / "tracking"


def assert_same(found, expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-12, rel=0)


def test_every_figure_is_trackevals():
    expected = json.loads((TRACKING / "trackeval.json").read_text())
    result = detmap.track(TRACKING / "gt", TRACKING / "a")
    assert result.summary.keys() == expected["summary"].keys()
    assert_same(result.summary, expected["summary"])
    assert_same(result.per_class["pedestrian"], expected["summary"])
    assert_same(result.per_video["market"], expected["market"])
    assert np.mean(result.per_level["HOTA"]) == pytest.approx(result.hota)


def test_the_public_sets_give_trackevals_figures(shared, cli, monkeypatch):
    monkeypatch.chdir(shared / "data")
    checks = json.loads((shared / "data" / "tracking-checks.json").read_text())
    assert checks
    for check in checks:
        document = cli(*check["args"].split(), "--json").json
        found = {f"summary/{name}": value for name, value in document["summary"].items()}
        for row in document["per_video"]:
            found |= {f"per_video/{row['name']}/{name}": value for name, value in row.items()}
        assert_same(found, check["expect"])


@pytest.mark.parametrize("protocol", ["mot15", "mot17", "mot20"])
@pytest.mark.parametrize("first_seed", heavy_but([0, 100, 200], 0))
def test_ties_fall_as_in_scipy(protocol, first_seed, tmp_path, tiny_tasks):
    videos = {f"grid{seed}": on_a_grid(seed) for seed in range(first_seed, first_seed + 25)}
    videos |= {f"walk{seed}": walking(seed) for seed in range(first_seed, first_seed + 2)}
    result = detmap.track(*write_videos(tmp_path, videos, 40), protocol=protocol)
    listed = result.events().to_list()
    keys = "event", "object", "frame", "track", "previous_frame", "previous_track"
    for name, video in videos.items():
        figures, events = slow_score(*video, protocol)
        assert_same(result.per_video[name], figures)
        own = (
            row for row in listed if row["video"] == name and row["event"] in ("switch", "break")
        )
        assert sorted(tuple(map(row.get, keys)) for row in own) == sorted(events)


@pytest.mark.parametrize("seed", heavy_but(range(4), 0))
def test_so_they_do_in_frames_with_hundreds_of_boxes(seed, tmp_path):
    video = on_a_grid(seed, frames=4, most=300, span=25)
    result = detmap.track(*write_videos(tmp_path, {"crowd": video}, 4), protocol="mot17")
    assert_same(result.summary, slow_score(*video)[0])


def test_rows_and_columns_are_summed_to_numpys_last_bit():
    from detmap.engine.assignment import SparseMatrix
    from detmap.tracking.frames import Chunk, FrameRows
    from detmap.tracking.hota import pair_ids

    def one_frame(count):
        ids = np.arange(count, dtype=np.int32)
        return FrameRows(ids, ids, np.array([0, count], np.int64), np.array([count], np.int64))

    rng = np.random.default_rng(0)
    for shape in [(3, 7), (20, 1), (300, 1), (5, 8), (4, 128), (4, 129), (30, 700), (1, 1031)]:
        matrix = rng.random(shape) * (rng.random(shape) < 0.6)
        column, row = (each.astype(np.int32) for each in matrix.T.nonzero())
        chunk = Chunk(
            0, np.array([0, len(row)], np.int64), SparseMatrix(row, column, matrix[row, column])
        )
        pairs, _ = pair_ids([chunk], *map(one_frame, shape), 0.5)
        unions = matrix.sum(axis=0) + matrix.sum(axis=1)[:, None] - matrix
        np.testing.assert_array_equal(pairs.potential, matrix[row, column] / unions[row, column])


@pytest.mark.parametrize("threshold", [0.3, 0.75])
def test_another_overlap_moves_clear_and_identity(threshold, tmp_path):
    video = walking(3)
    result = detmap.track(*write_videos(tmp_path, {"a": video}), protocol="mot17", iou=threshold)
    assert_same(result.summary, slow_score(*video, threshold=threshold)[0])


def test_threads_change_no_bit(tiny_tasks):
    one, four = (detmap.track(TRACKING / "gt", TRACKING / "a", threads=n) for n in (1, 4))
    assert one.to_dict() == four.to_dict()
    assert one.events().to_list() == four.events().to_list()


def test_a_new_id_for_every_box_leaves_only_detection(tmp_path):
    labels, tracks = walking(0)
    renamed = tracks.copy()
    renamed[:, 1] = np.arange(len(tracks))
    result = detmap.track(*write_videos(tmp_path, {"a": (labels, renamed)}), protocol="mot17")
    assert_same(result.summary, slow_score(labels, renamed)[0])
    assert result.summary["AssA"] < 0.1 < 0.4 < result.summary["DetA"]


def test_a_video_with_an_empty_side_is_set_apart_and_still_counts(tmp_path):
    labels, tracks = walking(0)
    videos = {
        "both": (labels, tracks),
        "unseen": (labels, tracks[:0]),
        "bare": (labels[:0], tracks),
    }
    result = detmap.track(*write_videos(tmp_path, videos, 40), protocol="mot15")
    both, bare, unseen = (result.per_video[name] for name in ("both", "bare", "unseen"))
    for row in (bare, unseen):
        ratios = {name: value for name, value in row.items() if isinstance(value, float) and value}
        assert (ratios, row["CLR_Frames"]) == ({"LocA": 1, "LocA(0)": 1, "MLR": 1}, 0)
    assert result.summary["CLR_FP"] == both["CLR_FP"] + len(tracks)
    assert result.summary["ML"] == both["ML"] + both["GT_IDs"]
    assert result.summary["FP_per_frame"] == result.summary["CLR_FP"] / 40


def test_a_box_with_next_to_no_area_overlaps_nothing():
    for side, found in ((1e-7, 1), (1e-9, 0)):
        frames = [{"boxes": [[0, 0, side, side], [5, 5, 50, 50]], "track_id": [1, 2]}]
        assert detmap.track(frames, frames).summary["CLR_TP"] == 1 + found


def test_classes_are_scored_apart_and_pooled(tmp_path):
    scenes = {label: walking(label) for label in (1, 2, 5)}  # with the same ids, in the same places
    lines = [[], []]
    for label, (labels, tracks) in scenes.items():
        lines[0] += [[*row[:7], label, 1] for row in labels]
        lines[1] += [[*row, label, -1, -1] for row in tracks]
    for name, rows in zip(("gt", "tracks"), lines, strict=True):
        np.savetxt(tmp_path / f"{name}.txt", rows, "%g", ",")
    result = detmap.track(tmp_path / "gt.txt", tmp_path / "tracks.txt")
    assert result.protocol.name == "plain"
    for label, scene in scenes.items():
        assert_same(result.per_class[str(label)], slow_score(*scene, "plain")[0])
    as_videos = detmap.track(
        *write_videos(tmp_path / "v", {str(k): v for k, v in scenes.items()}),
        protocol="plain",
        class_agnostic=True,
    )
    assert_same(result.summary, {k: v for k, v in as_videos.summary.items() if "rame" not in k})
    assert result.summary["CLR_Frames"] == 40
    assert result.class_mean["HOTA"] == pytest.approx(
        np.mean([row["HOTA"] for row in result.per_class.values()])
    )


@pytest.mark.parametrize("iou_type", ["obb", "polygon", "segm"])
def test_other_shapes_are_matched_by_their_own_overlap(iou_type):
    import shapely
    from pycocotools import mask

    def diamond(row):
        x, y, width, height = row[2:6] / 4 + (50, 50, 0, 0)
        across, down = width / 2, height / 2
        return [
            x,
            y,
            x + across,
            y + across,
            x + across - down,
            y + across + down,
            x - down,
            y + down,
        ]

    def overlaps(*sides):
        if not all(map(len, sides)):
            return box_overlaps(*sides)
        if iou_type == "segm":
            rles = [mask.frPyObjects([diamond(row) for row in rows], 300, 300) for rows in sides]
            return mask.iou(*rles, [0] * len(rles[1]))
        a, b = (
            shapely.polygons([np.reshape(diamond(row), (4, 2)) for row in rows]) for rows in sides
        )
        return shapely.area(shapely.intersection(a[:, None], b)) / shapely.area(
            shapely.union(a[:, None], b)
        )

    labels, tracks = walking(1, frames=15, per_frame=6)
    labels = labels[labels[:, 6] == 1]
    gt, dt = (
        [
            {"image_id": int(row[0]), "category_id": 1, "track_id": int(row[1])}
            | {"segmentation": [np.array(diamond(row)).tolist()]}
            for row in rows
        ]
        for rows in (labels, tracks)
    )
    images = [{"id": frame, "width": 300, "height": 300} for frame in range(1, 16)]
    gt = {"images": images, "annotations": gt, "categories": [{"id": 1}]}
    expected = slow_score(labels, tracks, "plain", overlaps=overlaps)[0]
    found = detmap.track(gt, dt, iou_type=iou_type).summary
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert expected["HOTA"] > 0.2
