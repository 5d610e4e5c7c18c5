"""Frames of several videos: they pair within their own, and none goes missing in silence."""

import numpy as np
import pytest

import detmap
from tests.support.scenes import scene


def write_mot(root, video, frames, side="gt", info=None):
    """One box in each frame."""
    path = root / (f"gt/{video}/gt/gt.txt" if side == "gt" else f"dt/{video}.txt")
    path.parent.mkdir(parents=True, exist_ok=True)
    ending = "1,1,1" if side == "gt" else "0.9,-1,-1,-1"
    path.write_text("".join(f"{frame},1,10,10,40,80,{ending}\n" for frame in frames))
    if info is not None:
        (path.parent.parent / "seqinfo.ini").write_text(f"[Sequence]\nname={video}\n{info}\n")
    return root / side


def both(root, **videos):
    for video, frames in videos.items():
        sides = [write_mot(root, video, frames, side) for side in ("gt", "dt")]
    return sides


def named_scene(names):
    gt, dt = scene(images=len(names))
    for image, name in zip(gt["images"], names, strict=True):
        image["file_name"] = name
    return gt, dt


def tagged(result, tags):
    sliced = result.slices("tag", tags=tags)
    return {each["value"]: each["images"] for each in sliced.to_dict()["slices"]}


@pytest.mark.parametrize(
    "stray", ["other/000003", "other/img1/000003.jpg", "D:\\other\\000003.jpg"]
)
@pytest.mark.parametrize("videos", [{"night": range(1, 5)}, {"night": range(1, 5), "day": [1]}])
def test_a_frame_of_another_video_names_no_image(videos, stray, tmp_path):
    sides = both(tmp_path, **videos)
    result = detmap.evaluate(*sides)
    assert "stray" not in tagged(result, {"000002": "own", stray: "stray"})
    with pytest.raises(detmap.InputError, match="none of the images is tagged"):
        tagged(result, {stray: "stray"})
    with pytest.raises(detmap.InputError, match="there is no image"):
        detmap.evaluate(*sides, only_images=[stray])


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("/data/val2017/000007.jpg", "val2017/000007.jpg"),
        ("/home/me/pictures/000007.png", "val2017/000007.jpg"),
        ("labels/000007.txt", "val2017/000007.jpg"),
        ("/mnt/set/night/3.jpg", "night/3.jpg"),
        ("day\\3", "day/3.jpg"),
        ("scan", "scan.nii"),
        ("/elsewhere/street.v2.jpg", "town/street.v2.jpg"),
        ("3.jpg", None),
        ("street.v1", None),
        ("night/street.v2.jpg", None),
    ],
)
def test_other_paths_to_an_image(key, name):
    names = ["val2017/000007.jpg", "night/3.jpg", "day/3.jpg", "scan.nii", "town/street.v2.jpg"]
    gt, dt = named_scene(names)
    if name is None:
        with pytest.raises(detmap.InputError, match="there is no image"):
            detmap.evaluate(gt, dt, only_images=[key])
    else:
        table = detmap.evaluate(gt, dt, only_images=[key]).matches().to_pandas()
        assert set(table["image"]) == {name}


def test_detections_of_another_video_find_no_object(tmp_path):
    gt = write_mot(tmp_path, "night", [1, 2, 3, 4])
    write_mot(tmp_path, "night", [1, 2], "dt")
    result = detmap.evaluate(gt, write_mot(tmp_path, "other", [3, 4], "dt"))
    assert result.summary["AR100"] == 0.5


def test_a_lone_results_file_may_have_any_name(tmp_path):
    gt, dt = write_mot(tmp_path, "night", [1, 2]), write_mot(tmp_path, "output", [1, 2], "dt")
    assert detmap.evaluate(gt, dt).map == pytest.approx(1)


@pytest.mark.parametrize("length", [3, 40])
@pytest.mark.parametrize("absent", ["a", "b", "c", "ab"])
def test_a_video_without_results_is_named(absent, length, tmp_path):
    gt, dt = both(tmp_path, **dict.fromkeys("abcd", range(1, length + 1)))
    for video in absent:
        (dt / f"{video}.txt").unlink()
    message = dict(detmap.evaluate(gt, dt).warnings)["results-cover-few-images"]
    assert f"({', '.join(map(repr, absent))})" in message
    assert "would be 1.000" in message


def test_so_is_one_that_only_the_records_tell_apart():
    gt, dt = scene(images=60)
    for number, image in enumerate(gt["images"]):
        image["video_id"] = f"clip{number % 4}"
    kept = {image["id"] for image in gt["images"] if image["video_id"] != "clip2"}
    result = detmap.evaluate(gt, [each for each in dt if each["image_id"] in kept])
    assert "('clip2')" in dict(result.warnings)["results-cover-few-images"]


def test_and_so_is_a_lost_shard():
    gt, dt = scene(images=60)
    lost = {image["id"] for image in gt["images"][20:35]}
    result = detmap.evaluate(gt, [each for each in dt if each["image_id"] not in lost])
    assert "results-cover-few-images" in dict(result.warnings)


def test_small_folders_that_a_weak_model_leaves_empty_are_no_mistake():
    gt, dt = named_scene([f"person{number // 2}/{number}.jpg" for number in range(200)])
    for seed in range(10):
        is_kept = np.random.default_rng(seed).random(len(gt["images"])) < 0.8
        kept = {each["id"] for each, keep in zip(gt["images"], is_kept, strict=True) if keep}
        result = detmap.evaluate(gt, [each for each in dt if each["image_id"] in kept])
        assert "results-cover-few-images" not in dict(result.warnings)


def test_results_for_a_video_that_the_labels_lack_are_pointed_out(tmp_path):
    gt, _ = both(tmp_path, a=range(1, 20), b=range(1, 20))
    result = detmap.evaluate(gt, write_mot(tmp_path, "c", range(1, 5), "dt"))
    assert "'c/000001'" in dict(result.warnings)["labels-cover-few-images"]


@pytest.mark.parametrize(
    ("frames", "info", "count"),
    [
        ([5, 6], "seqLength=200", 200),
        ([0, 6], "seqlength = 200\nimWidth=640\nimHeight=480", 200),
        ([], "seqLength=9", 9),
        ([5, 6, 7, 30, 31], None, 27),
        ([5, 6, 7, 30, 31], "frameRate=30", 27),
        ([1, 31, 61], None, 3),  # the frames between were never labelled
    ],
)
def test_frames_without_boxes_are_images(frames, info, count, tmp_path):
    gt = write_mot(tmp_path, "a", frames, info=info)
    for source in (gt, gt / "a", gt / "a" / "gt" / "gt.txt"):
        done = detmap.convert(
            source,
            "voc",
            tmp_path / source.stem.upper() / source.suffix[1:] / "out",
            gt_format="mot",
        )
        assert done.counts["images"] == count


def test_the_miss_rate_counts_every_frame(tmp_path):
    gt, dt = write_mot(tmp_path, "a", [1], info="seqLength=200"), tmp_path / "a.txt"
    dt.write_text("1,-1,10,10,40,80,0.5,-1,-1,-1\n1,-1,300,10,40,80,0.9,-1,-1,-1\n")
    assert {each.miss_rate for each in detmap.evaluate(gt, dt).miss_rate().references} == {0}


@pytest.mark.parametrize(
    ("info", "cause"), [("seqLength=many", "seqinfo.ini"), ("seqLength=2000000000", "limit")]
)
def test_a_bad_seqinfo_is_refused(info, cause, tmp_path):
    with pytest.raises(detmap.InputError, match=cause):
        detmap.check(write_mot(tmp_path, "a", [1], info=info))
