"""The independent unit is found from formats, names and boxes, and unrelated photos stay apart."""

import json
import zlib

import numpy as np
import pytest
from scipy import stats

import detmap
from detmap.analysis.units import Grouping
from detmap.analysis.units.videos import Neighbours
from detmap.api.result import evaluation_of
from tests.support.clips import clips, coco, detections, frames_of, photos
from tests.support.marks import heavy


def units_of(gt, **options):
    evaluation = evaluation_of(detmap.evaluate(gt, [], **options))
    units, dataset = Grouping().units(evaluation), evaluation.scoring.dataset
    return units.groups(dataset), units.numbers(dataset)


def same_partition(found, expected):
    pairs = set(zip(found, expected, strict=True))
    return len(pairs) == len(set(found)) == len(set(expected))


def hashed(*parts):
    return f"{zlib.crc32(repr(parts).encode()):08x}" * 4


WORDS = ["beach", "city", "dock", "farm", "gate", "hall", "lake", "mall"]
FRAME_NAMES = {
    "clip and frame": lambda video, frame, serial: f"clip{video:02d}_{frame:06d}.jpg",
    "no padding": lambda video, frame, serial: f"v{video}_{frame}.png",
    "folders": lambda video, frame, serial: f"{WORDS[video]}/img1/{frame:06d}.jpg",
    "words": lambda video, frame, serial: f"{WORDS[video]}-{frame * 5}.jpg",
    "hashes": lambda video, frame, serial: f"{hashed(video)[:8]}-{frame:07d}.jpg",
    "straight through": lambda video, frame, serial: f"frame_{serial:06d}.jpg",
    "bare numbers": lambda video, frame, serial: f"{serial}.jpg",
    "frame first": lambda video, frame, serial: f"{frame:04d}_cam{video}.jpg",
    "a suffix": lambda video, frame, serial: f"town_{video:06d}_{frame:06d}_leftImg8bit.png",
    "frame in the middle": lambda video, frame, serial: f"clip{video}_{frame:04d}_cam1.jpg",
    "Label Studio's": lambda video, frame, serial: f"{hashed(serial)[:8]}-clip{video}_{frame}.jpg",
    "only the ids' order": lambda video, frame, serial: f"{hashed(serial)}.jpg",
    "names that repeat": lambda video, frame, serial: f"{frame:06d}.jpg",
    "times of day": lambda video, frame, serial: (
        f"2024-05-0{video + 1}_10-{frame // 5:02d}-{frame % 5:02d}.jpg"
    ),
    "Roboflow's": lambda video, frame, serial: f"v{video}_mp4-{frame}_jpg.rf.{hashed(serial)}.jpg",
}


@pytest.mark.parametrize("objects", [6, *heavy(1, 40)])
@pytest.mark.parametrize("style", FRAME_NAMES)
def test_videos_are_found_from_names_and_boxes(style, objects):
    boxes, places = clips(8, 25, objects)
    names = [FRAME_NAMES[style](*place, serial) for serial, place in enumerate(places)]
    if "ids" not in style and "repeat" not in style:  # so that the ids cannot help
        order = np.random.default_rng(0).permutation(len(names))
        boxes, names, places = ([each[at] for at in order] for each in (boxes, names, places))
    groups, numbers = units_of(coco(boxes, names))
    assert groups == ("video", 8, "boxes")
    assert same_partition(numbers, [video for video, _ in places])


@pytest.mark.parametrize("motion", [{"speed": 0}, {"speed": 0, "jitter": 0.07}, {"speed": 0.7}])
def test_still_shaky_and_fast_videos(motion):
    boxes, places = clips(8, 25, 5, **motion)
    assert units_of(coco(boxes, [f"c{v}_{f}.jpg" for v, f in places]))[0][:2] == ("video", 8)


def test_empty_frames_and_an_empty_video_stay_with_their_own():
    boxes, places = clips(8, 25, 4)
    is_empty = [video == 3 or frame in (0, 1, 11, 24) for video, frame in places]
    boxes = [each[:0] if empty else each for each, empty in zip(boxes, is_empty, strict=True)]
    _, numbers = units_of(coco(boxes, [f"clip{v}_{f}.jpg" for v, f in places]))
    assert same_partition(numbers, [video for video, _ in places])


@pytest.mark.parametrize("is_one_series", [False, True])
def test_photos_beside_videos_each_count_once(is_one_series):
    boxes, places = clips(6, 20, 4)
    names = [f"clip{v}_{f}.jpg" for v, f in places] + [f"IMG_{n}.jpg" for n in range(150)]
    if is_one_series:
        names = [f"{n}.jpg" for n in range(len(names))]
    groups, numbers = units_of(coco(boxes + photos(150, 4), names))
    assert same_partition(numbers[:120], [video for video, _ in places])
    assert 150 <= groups.count <= 156  # a few neighbouring photos look alike


def test_two_clips_among_many_photos_are_found():
    boxes, places = clips(2, 50, 4, speed=0.01)
    _, numbers = units_of(coco(photos(300, 3)[100:] + boxes, [f"{n}.jpg" for n in range(300)]))
    assert same_partition(numbers[200:], [video for video, _ in places])
    assert len(set(numbers[:200])) > 190


@pytest.mark.parametrize(("videos", "expected"), [(1, "block"), (3, "video")])
def test_empty_stretches_do_not_split_a_video(videos, expected):
    boxes, places = clips(30, 30, 1)
    boxes = [own[: frame < 25] for own, (_, frame) in zip(boxes, places, strict=True)]
    groups, _ = units_of(coco(boxes, [f"clip{n * videos // 900}_{n}.jpg" for n in range(900)]))
    assert groups.unit == expected and (videos == 1 or groups.count == videos)


PHOTO_NAMES = [
    lambda n: f"IMG_{n:04d}.JPG",
    lambda n: f"{n:012d}.jpg",
    lambda n: f"{2007 + n % 5}_{n:06d}.jpg",
    lambda n: f"batch{n // 40}_{n % 40:03d}.jpg",
    lambda n: f"site_{n // 100}_{n % 100}.jpg",
    lambda n: f"day{n // 60}/DSC{n % 60:05d}.jpg",
    lambda n: f"{WORDS[n % 2]}_crop_{n // 2:03d}.jpg",
    lambda n: f"{WORDS[n % 8]}_rot_{n // 8}.jpg",
    lambda n: f"photo{n}_jpg.rf.{hashed(n)}.jpg",
    lambda n: f"image_jpg.rf.{hashed(n)}.jpg",
]


@pytest.mark.parametrize("name", PHOTO_NAMES)
@pytest.mark.parametrize(
    "kind",
    [
        {"objects": 1},
        *heavy({"objects": 30}, {"objects": 3, "side": 40}, {"objects": 1, "spread": 0.02}),
    ],
)
def test_unrelated_photos_stay_images(name, kind):
    gt = coco(photos(300, **kind), [name(n) for n in range(300)])
    assert units_of(gt)[0] == ("image", 300, "none")


def test_photos_that_are_filed_by_kind_stay_images():
    rng, boxes = np.random.default_rng(0), []
    for _ in WORDS:
        size = rng.uniform(100, 400, 2) * rng.lognormal(0, 0.15, (60, 1, 2))
        boxes += [*np.concatenate([300 - size / 2 + rng.normal(0, 25, size.shape), size], 2)]
    assert (
        units_of(coco(boxes, [f"{w}_{n}.jpg" for w in WORDS for n in range(60)]))[0].unit == "image"
    )


def test_unrelated_photos_keep_the_intervals_of_single_images():
    gt = coco(photos(120, 3), [f"IMG_{n}.jpg" for n in range(120)])
    result = detmap.evaluate(gt, detections(gt, range(120), seed=1))
    assert result.intervals().per_class == result.intervals(group_by="image").per_class


COPY_NAMES = {
    "source image": [
        lambda n, copy: f"photo{n}_jpg.rf.{hashed(n, copy)}.jpg",
        lambda n, copy: f"photo{n}_jpg.rf.{hashed(n, copy // 2)}_jpg.rf.{hashed(n, copy)}.jpg",
        lambda n, copy: f"img{n:03d}{['', '_aug1', '_flip', '_rot90'][copy]}.jpg",
    ],
    "scene": [
        lambda n, tile: f"P{n:04d}__1024__{tile // 2 * 824}___{tile % 2 * 824}.png",
        lambda n, tile: f"farm{n}_r{tile // 2}_c{tile % 2}.tif",
        lambda n, tile: f"farm{n}_x{tile // 2 * 512}_y{tile % 2 * 512}.tif",
        lambda n, tile: f"farm{n}_{tile // 2 * 512}_{tile % 2 * 512}.tif",
        lambda n, tile: f"farm{n}_{tile // 2}_{tile % 2}.tif",
        lambda n, tile: f"farm{n}_{tile // 2:02d}_{tile % 2:02d}.tif",
        lambda n, tile: f"farm{n}-{tile // 2 * 512}-{tile % 2 * 512}.tif",
        lambda n, tile: f"farm{n}/{tile // 2 * 512}_{tile % 2 * 512}.tif",
        lambda n, tile: f"farm{n}_x{tile // 2 * 512}_y{tile % 2 * 512}_w512_h512.tif",
        lambda n, tile: f"farm{n}_tile_{tile}.tif",
        lambda n, t: (
            f"farm{n}_{t // 2 * 410}_{t % 2 * 410}_{t // 2 * 410 + 512}_{t % 2 * 410 + 512}.png"
        ),
    ],
}


@pytest.mark.parametrize(
    ("unit", "name"), [(unit, name) for unit, names in COPY_NAMES.items() for name in names]
)
def test_copies_and_tiles_go_by_their_names(unit, name):
    names = [name(n, copy) for n in range(30) for copy in range(4)]
    groups, numbers = units_of(coco(photos(120, 3), names))
    assert groups == (unit, 30, "names")
    assert same_partition(numbers, np.arange(120) // 4)


def test_flipped_copies_are_found_by_their_boxes_sizes():
    flipped = [np.column_stack([640 - b[:, 0] - b[:, 2], b[:, 1:]]) for b in photos(60, 3)]
    boxes = [each for pair in zip(photos(60, 3), flipped, strict=True) for each in pair]
    groups, numbers = units_of(coco(boxes, [f"{n}.jpg" for n in range(120)]))
    assert (numbers[::2] == numbers[1::2]).all() and groups.count >= 57


@pytest.mark.parametrize("is_stated", [False, True])
@pytest.mark.parametrize(("lifetime", "blocks"), [(10, range(25, 31)), (50, range(6, 11))])
def test_one_long_video_is_cut_into_blocks_longer_than_its_objects_last(
    lifetime, blocks, is_stated
):
    gt = coco(frames_of(800, lifetime), [f"frame_{n}.jpg" for n in range(800)])
    for image in gt["images"] * is_stated:
        image["video_id"] = 1
    groups, numbers = units_of(gt)
    assert groups.unit == "block" and groups.count in blocks
    assert (np.diff(numbers) >= 0).all() and np.bincount(numbers).min() > 1.5 * lifetime


def test_track_ids_outlast_a_gap():
    gt = coco(frames_of(800, 10), [f"frame_{n}.jpg" for n in range(800)])
    for place, each in enumerate(gt["annotations"]):
        each["track_id"] = each["image_id"] // 100 * 100 + place % 7
    assert units_of(gt)[0][:2] == ("block", 4)


def test_likeness_and_lifetime_equal_a_plain_calculation():
    boxes = frames_of(30, 8)
    dataset = evaluation_of(detmap.evaluate(coco(boxes, [*map(str, range(30))]), [])).unfiltered

    def best(one, others):
        shift = (one[:2] + one[2:] / 2 - others[:, :2] - others[:, 2:] / 2) / (
            one[2:] + others[:, 2:]
        )
        distance = np.linalg.norm(np.hstack([shift, 2 * np.log(one[2:] / others[:, 2:])]), axis=1)
        is_same = (abs(np.log(np.sort(one[2:]) / np.sort(others[:, 2:]))) < 0.001).all(axis=1)
        return max(1 - distance.min(), 0, is_same.any())

    expected = [
        np.mean([best(box, b) for box in a] + [best(box, a) for box in b])
        for a, b in zip(boxes[:-3], boxes[3:], strict=True)
    ]
    neighbours = Neighbours(dataset)
    np.testing.assert_allclose(neighbours.likeness(np.arange(27), np.arange(3, 30)), expected)
    _, track, length = np.unique(np.vstack(boxes)[:, 2], return_inverse=True, return_counts=True)
    assert neighbours.lifetime(np.arange(30)) == pytest.approx(length[track].mean())


@pytest.fixture(scope="module")
def videos():
    """Ground truth whose boxes show no videos, and each image's video."""
    video = np.arange(60) // 10
    return coco(photos(60, 3), [f"{hashed(n)}.jpg" for n in range(60)]), video.tolist()


def as_arrays(gt, dt, video, key="video"):
    def per_image(rows, image):
        own = [each for each in rows if each["image_id"] == image]
        scores = (
            {"scores": [each.get("score", 1) for each in own]}
            if rows is dt
            else {key: video[image]}
        )
        return {
            "boxes": [e["bbox"] for e in own],
            "labels": [e["category_id"] for e in own],
            **scores,
        }

    return ([per_image(rows, image) for image in range(60)] for rows in (gt["annotations"], dt))


def cvat_project(gt, video):
    tasks = "".join(
        f"<task><id>{n}</id><name>drive {n}</name><mode>interpolation</mode></task>"
        for n in set(video)
    )
    tracks = "".join(
        f'<track id="{each["id"]}" label="a" task_id="{video[each["image_id"]]}">'
        f'<box frame="{each["image_id"]}" outside="0" xtl="0" ytl="0" xbr="9" ybr="9"/></track>'
        for each in gt["annotations"]
    )
    return (
        f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{tracks}</annotations>"
    )


def test_every_format_that_states_videos_gives_them_as_units_and_slices(videos, tmp_path):
    gt, video = videos
    rows = [
        (each["image_id"], video[each["image_id"]], *each["bbox"]) for each in gt["annotations"]
    ]
    (tmp_path / "mot").mkdir()
    for name in set(video):
        lines = [
            f"{i % 10 + 1},1,{x},{y},{w},{h},1,1,1\n" for i, v, x, y, w, h in rows if v == name
        ]
        (tmp_path / "mot" / f"seq{name}.txt").write_text("".join(lines))
    table = "".join(f"{i}.jpg,v{v},a,{x},{y},{x + w},{y + h}\n" for i, v, x, y, w, h in rows)
    (tmp_path / "gt.csv").write_text(f"image,video,class,x1,y1,x2,y2\n{table}")
    (tmp_path / "cvat.xml").write_text(cvat_project(gt, video))
    box = {"category": "car", "box2d": {"x1": 0, "y1": 0, "x2": 9, "y2": 9}}
    bdd = [{"name": f"{n}.jpg", "videoName": f"v{v}", "labels": [box]} for n, v in enumerate(video)]
    (tmp_path / "bdd.json").write_text(json.dumps(bdd))
    stated = gt | {"images": [each | {"video_id": video[each["id"]]} for each in gt["images"]]}
    files = [tmp_path / name for name in ("mot", "gt.csv", "cvat.xml", "bdd.json")]
    for source in [stated, *files]:
        result = detmap.evaluate(source, [])
        result.save(tmp_path / "saved.npz")
        for each in (result, detmap.Result.load(tmp_path / "saved.npz")):
            assert each.intervals().groups == ("video", 6, "stated"), source
            assert [row.images for row in each.slices("video").by["video"].values()] == [10] * 6


@pytest.mark.parametrize("key", ["video", "video_id"])
def test_arrays_and_a_saved_evaluator_state_their_videos(videos, key, tmp_path):
    gt, video = videos
    dt = detections(gt, video, seed=1)
    targets, predictions = as_arrays(gt, dt, video, key)
    evaluator = detmap.Evaluator(box_format="xywh")
    for start in range(0, 60, 16):
        evaluator.update(predictions[start : start + 16], targets[start : start + 16])
    evaluator.save(tmp_path / "state.npz")
    expected = detmap.evaluate(gt, dt).intervals(group_by="tag", tags=dict(enumerate(video)))
    for result in (
        detmap.evaluate(targets, predictions, gt_boxes="xywh", dt_boxes="xywh"),
        detmap.Evaluator.load(tmp_path / "state.npz").compute(),
    ):
        assert result.intervals().groups == ("video", 6, "stated")
        assert result.intervals().map == pytest.approx(expected.map)


@pytest.fixture(scope="module")
def footage():
    boxes, places = clips(8, 12, 5)
    gt = coco(boxes, [f"clip{v}_{f}.jpg" for v, f in places])
    video = [each for each, _ in places]
    return gt, detections(gt, video, seed=1), detections(gt, video, seed=2)


def test_the_interval_is_that_of_scoring_afresh_without_each_video(footage):
    gt, a, b = footage
    found = detmap.compare(gt, a, b)
    without = [
        [detmap.evaluate(gt, dt, only_images=f"clip[!{v}]_*").map for dt in (a, b)]
        for v in range(8)
    ]
    error = np.sqrt(7 * np.var(without, axis=0)[0])
    assert found.a.value - found.a.low == pytest.approx(stats.t.isf(0.025, 7) * error, rel=0.03)
    margin = stats.t.isf(0.025, 7) * np.sqrt(7 * np.var(np.diff(without)))
    value, low, high = found.difference
    assert min(value - low, high - value) == pytest.approx(margin, rel=0.01)
    by_image = detmap.compare(gt, a, b, group_by="image", resamples=100)
    assert by_image.groups == ("image", 96, "given")
    assert by_image.difference.high - by_image.difference.low < (high - low) / 2


@pytest.mark.heavy
def test_every_output_names_its_units(footage, cli, tmp_path):
    paths = [tmp_path / f"{name}.json" for name in ("gt", "a", "b")]
    for path, content in zip(paths, footage, strict=True):
        path.write_text(json.dumps(content))
    tags = tmp_path / "tags.csv"
    tags.write_text("image,site\n" + "".join(f"{n},s{n // 16}\n" for n in range(96)))
    for command in (
        ["compare", *paths],
        ["rank", *paths],
        ["eval", *paths[:2], "--ci"],
        ["thresholds", *paths[:2]],
        ["report", *paths, "-o", tmp_path / "report.html"],
    ):
        for flags, unit, count, words in (
            ([], "video", 8, "8 videos"),
            (["--group-by=image"], "image", 96, "96 images"),
            (["--group-by=site", "--tags", tags], "site", 6, "6 values of site"),
        ):
            document = cli(*command, *flags, "--json").json
            groups = document.get("ci", document)["groups"]
            assert (groups["unit"], groups["count"]) == (unit, count)
            assert f"Independent units: {words}" in " ".join(cli(*command, *flags).out.split())
        assert "no image has the attribute 'nope'" in cli(*command, "--group-by=nope").err
    assert "from 6 values of site" in (tmp_path / "report.html").read_text()
    assert "--ci" in cli("eval", *paths[:2], "--group-by=image").err


@pytest.mark.heavy
def test_too_few_videos_give_no_verdict_however_large_the_drop(footage):
    gt, a, _ = footage
    found = detmap.compare(gt, a, [], only_images="clip[0-2]_*", fail_if_drop=0.01)
    assert (found.groups.count, found.overall.verdict) == (3, "unclear")
    assert "3 videos" in found.overall.reason and "There is no verdict" in str(found)
    assert found.gate.outcome == "inconclusive" and "rare-classes" not in dict(found.warnings)
    ranked = detmap.rank(gt, [a, []], only_images="clip[0-2]_*")
    assert [each.verdict for each in ranked.models] == ["best", "unclear"]


def test_folds_keep_a_video_whole(footage):
    gt, a, _ = footage
    held_out = detmap.evaluate(gt, a).thresholds(folds=8).overall.held_out
    counts = np.zeros(3)
    for video in range(8):
        tuned = detmap.evaluate(gt, a, only_images=f"clip[!{video}]_*").thresholds(folds=0)
        point = detmap.evaluate(gt, a, only_images=f"clip{video}_*").thresholds(saved=tuned).overall
        counts += point.tp, point.fp, point.fn
    assert held_out[:2] == pytest.approx(counts[0] / (counts[0] + counts[1:]))


def test_an_empty_frame_that_one_model_adds_joins_its_video(tmp_path):
    boxes, places = clips(6, 20, 3)
    for side in ("gt", "a", "b"):
        (tmp_path / side).mkdir()
        for own, (video, frame) in zip(boxes, places, strict=True):
            if frame < 15 or side == "b":
                lines = [f"0 {x / 999} {y / 999} {w / 999} {h / 999}" for x, y, w, h in abs(own)]
                text = "".join(f"{line}{' 0.9' * (side != 'gt')}\n" for line in lines)
                (tmp_path / side / f"clip{video}_{frame}.txt").write_text(text)
    gt, a, b = (tmp_path / side for side in ("gt", "a", "b"))
    forwards, backwards = detmap.compare(gt, a, b), detmap.compare(gt, b, a)
    assert forwards.groups == backwards.groups == ("video", 6, "boxes")
    assert forwards.difference.low == pytest.approx(-backwards.difference.high)


def test_patterns_choose_images(footage):
    gt, a, _ = footage

    def chosen(pattern):
        return detmap.evaluate(gt, a, only_images=pattern).map

    assert chosen("clip1_*") == chosen("*1_*.jpg") == chosen([*range(12, 24)])
    assert chosen("clip1_?,clip2_0.jpg") == chosen([*range(12, 22), 24])
    with pytest.raises(detmap.InputError, match="no image 'film\\*'"):
        chosen("film*")


@pytest.mark.heavy
def test_real_sequences_are_found_without_their_format(shared, tmp_path):
    folder = shared / "data" / "mot17"
    assert units_of(folder / "gt")[0] == ("video", 3, "stated")
    dataset = evaluation_of(detmap.evaluate(folder / "gt", [])).scoring.dataset
    rows = [dataset.objects.image == image for image in range(len(dataset.images.ids))]
    boxes, names = [dataset.objects.boxes[each] for each in rows], dataset.images.ids
    for step in (1, 5):
        for listed in (names, [f"{n}.jpg" for n in range(len(names))]):
            _, numbers = units_of(coco(boxes[::step], listed[::step]))
            assert same_partition(numbers, [name.split("/")[0] for name in names[::step]])
