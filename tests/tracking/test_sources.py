"""One scene in every format that has track ids gives the same figures."""

import csv
import io
import json
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import detmap
from tests.support.format_writers import write, write_all
from tests.support.tracking import slow_score, walking

FRAMES, SIDE = 24, 1024
VIDEOS, CLASSES = ("cam2", "cam10"), ("car", "pedestrian")


class Box(NamedTuple):
    video: str
    frame: int
    label: int
    id: int
    xywh: list
    score: float | None

    @property
    def corners(self):
        x, y, width, height = self.xywh
        return [x, y, x + width, y + height]


def scene(seed):
    labels, tracks = walking(seed, FRAMES, per_frame=4)
    labels, tracks = labels[labels[:, 6] == 1], tracks[tracks[:, 0] != 7]  # one frame has no track
    for rows in (labels, tracks):
        rows[:, 2:6] = rows[:, 2:6].round() + np.array([100, 100, 0, 0])
    return labels, tracks


SCENES = {
    (video, label): scene(2 * at + label) for at, video in enumerate(VIDEOS) for label in (0, 1)
}
OBJECTS, TRACKS = (
    sorted(
        Box(video, int(row[0]), label, int(row[1]), row[2:6].tolist(), row[6] if side else None)
        for (video, label), rows in SCENES.items()
        for row in rows[side]
    )
    for side in (0, 1)
)
IMAGES = [(video, frame) for video in VIDEOS for frame in range(1, FRAMES + 1)]
COUNTS = ("CLR_TP", "IDSW", "Frag", "IDTP", "MT", "Dets", "GT_Dets", "IDs")
SLOW = {key: slow_score(*rows, "plain")[0] for key, rows in SCENES.items()}


def assert_right(result, videos=VIDEOS):
    for name in COUNTS:
        by_video = [sum(SLOW[video, label][name] for label in (0, 1)) for video in videos]
        assert [row[name] for row in result.per_video.values()] == by_video, name
    by_class = [sum(SLOW[video, label]["IDTP"] for video in videos) for label in (0, 1)]
    assert [row["IDTP"] for row in result.per_class.values()] == by_class
    assert result.warnings == []


def by_image(boxes):
    return {image: [box for box in boxes if box[:2] == image] for image in IMAGES}


def scored(box, key="score"):
    return {} if box.score is None else {key: box.score}


def coco(boxes, key="track_id", with_frames=True):
    """Its images have neither ids nor, beside their frame_id, names in the order of time."""
    numbers = dict(
        zip(IMAGES, np.random.default_rng(0).permutation(len(IMAGES)).tolist(), strict=True)
    )
    records = [
        {"image_id": numbers[box[:2]], "category_id": box.label + 1, "bbox": box.xywh}
        | ({"attributes": {"track_id": box.id}} if key == "attributes" else {key: box.id})
        | scored(box)
        for box in boxes
    ]
    if boxes[0] not in OBJECTS:
        return records
    images = [
        {"id": number, "video_id": VIDEOS.index(video) + 1}
        | (
            {"frame_id": frame, "file_name": f"x{number}.jpg"}
            if with_frames
            else {"file_name": f"{video}/{frame}.jpg"}
        )
        for (video, frame), number in numbers.items()
    ]
    categories = [{"id": at, "name": name} for at, name in enumerate(CLASSES, 1)]
    videos = [{"id": at, "name": name} for at, name in enumerate(VIDEOS, 1)]
    annotations = [{"id": at, **record} for at, record in enumerate(records)]
    return {
        "videos": videos,
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }


def coco_file(place, boxes):
    return write(place.with_suffix(".json"), json.dumps(coco(boxes)))


def table(place, boxes, key="track_id", spell=int):
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(["video", "frame", key, "class", "x1", "y1", "x2", "y2", *scored(boxes[0])])
    for box in boxes[::-1]:
        rows.writerow(
            [*box[:2], spell(box.id), CLASSES[box.label], *box.corners, *scored(box).values()]
        )
    return write(place.with_suffix(".csv"), text.getvalue())


def yolo(place, boxes, name="{}_{}", id_first=False):
    def line(box):
        x, y, width, height = np.divide(box.xywh, SIDE).tolist()
        numbers = [x + width / 2, y + height / 2, width, height, *scored(box).values()]
        return " ".join(
            map(str, [box.label, *([box.id, *numbers] if id_first else [*numbers, box.id])])
        )

    frames = by_image(boxes).items()
    return write_all(
        place, {f"{name.format(*key)}.txt": "\n".join(map(line, own)) for key, own in frames if own}
    )


def bdd100k(place, boxes):
    def label(box):
        corners = dict(zip(("x1", "y1", "x2", "y2"), box.corners, strict=True))
        return {
            "id": f"{box.id:08d}",
            "category": CLASSES[box.label],
            "box2d": corners,
            **scored(box),
        }

    frames = [
        {
            "name": f"{video}-{frame:07d}.jpg",
            "videoName": video,
            "frameIndex": frame - 1,
            "labels": [*map(label, own)],
        }
        for (video, frame), own in by_image(boxes).items()
    ]
    files = {
        f"{video}.json": json.dumps([each for each in frames if each["videoName"] == video])
        for video in VIDEOS
    }
    return write_all(place, files)


def json_lines(place, boxes):
    lines = [
        {
            "video": video,
            "frame": frame,
            "objects": [
                {
                    "xyxy": box.corners,
                    "label": CLASSES[box.label],
                    "tracker_id": box.id,
                    **scored(box),
                }
                for box in own
            ],
        }
        for (video, frame), own in by_image(boxes).items()
    ]
    return write(place.with_suffix(".jsonl"), "\n".join(map(json.dumps, lines)))


def mot(place, boxes):
    def line(box):
        return ",".join(
            map(str, [box.frame, box.id, *box.xywh, box.score or 1, box.label + 1, -1, -1])
        )

    return write_all(
        place,
        {f"{video}.txt": "\n".join(line(b) for b in boxes if b.video == video) for video in VIDEOS},
    )


def arrays(own):
    ids, labels = np.array([box.id for box in own]), np.array([box.label for box in own])
    return {"boxes": np.array([box.corners for box in own]), "labels": labels, "track_id": ids}


def detections(own):
    """As supervision's `Detections`."""
    found = arrays(own)
    return SimpleNamespace(
        xyxy=found["boxes"],
        class_id=found["labels"],
        tracker_id=found["track_id"],
        confidence=None,
        data={},
    )


def results(own):
    """As Ultralytics' `Results`."""
    found = arrays(own)
    boxes = SimpleNamespace(
        xyxy=found["boxes"], cls=found["labels"], id=found["track_id"] * 1.0, conf=np.ones(len(own))
    )
    return SimpleNamespace(boxes=boxes, orig_shape=(SIDE, SIDE), path="video.mp4")


def by_video(make, boxes):
    frames = by_image(boxes).items()
    return {video: iter([make(own) for key, own in frames if key[0] == video]) for video in VIDEOS}


UNSCORED = [box._replace(score=None) for box in TRACKS]
WRITERS = [coco_file, table, yolo, bdd100k, json_lines, mot]


@pytest.mark.parametrize("tracks", [TRACKS, UNSCORED], ids=["scored", "unscored"])
@pytest.mark.parametrize("writer", WRITERS)
def test_each_format_with_or_without_scores(writer, tracks, tmp_path):
    assert_right(detmap.track(writer(tmp_path / "gt", OBJECTS), writer(tmp_path / "dt", tracks)))


@pytest.mark.parametrize("key", ["instance_id", "trackId", "attributes", "object_id"])
@pytest.mark.parametrize("with_frames", [True, False])
def test_coco_with_other_keys(key, with_frames):
    assert_right(detmap.track(coco(OBJECTS, key, with_frames), coco(TRACKS, key)))


@pytest.mark.parametrize(
    ("key", "spell"),
    [
        ("id", int),
        ("Tracker ID", float),
        ("track", "t{}".format),
        ("track_id", lambda n: n + 2**40),
    ],
)
def test_tables_with_other_columns_and_ids(key, spell, tmp_path):
    result = detmap.track(
        table(tmp_path / "gt", OBJECTS, key, spell), table(tmp_path / "dt", TRACKS, key, spell)
    )
    assert_right(result)
    assert {row["object"] for row in result.worst_tracks().to_list()} == {
        spell(box.id) for box in OBJECTS
    }


def test_a_stated_field_names_any_column(tmp_path):
    gt, dt = table(tmp_path / "gt", OBJECTS), table(tmp_path / "dt", TRACKS, "who")
    with pytest.raises(detmap.InputError, match=r"has no track ids.*dt_fields='track=KEY'"):
        detmap.track(gt, dt)
    assert_right(detmap.track(gt, dt, dt_fields="track=who"))


@pytest.mark.parametrize(
    "name", ["{}/{}", "{}/frame_{:06d}", "{}-{:04d}_jpg.rf.0123456789abcdef", "{}/img1/{:06d}"]
)
@pytest.mark.parametrize("id_first", [False, True])
def test_yolo_under_other_names(name, id_first, tmp_path):
    result = detmap.track(
        yolo(tmp_path / "gt", OBJECTS, name, id_first), yolo(tmp_path / "dt", TRACKS, name)
    )
    assert_right(result)
    assert [*result.per_video] == [*VIDEOS]


@pytest.mark.parametrize(
    "name",
    [
        lambda frame: f"cam_2024-05-01_12-{(frame + 50) // 60:02d}-{(frame + 50) % 60:02d}",
        lambda frame: f"{1700000000 + frame // 4}.{frame % 4 * 250:03d}",
        lambda frame: f"north/{frame / 8:g}" + ".0" * (frame % 8 == 0),
        lambda frame: f"north_t{frame / 10:.2f}",
        lambda frame: f"north/2024-01-01T10-00-{frame // 10:02d}.{frame % 10}00Z",
        lambda frame: f"20240501_1200{frame // 5:02d}_{frame % 5}",
    ],
)
def test_times_in_names_are_one_video(name, tmp_path):
    named = SimpleNamespace(format=lambda _, frame: name(frame))
    gt, dt = (
        yolo(tmp_path / side, [b for b in boxes if b.video == "cam2"], named)
        for side, boxes in (("gt", OBJECTS), ("dt", TRACKS))
    )
    assert_right(detmap.track(gt, dt), ["cam2"])


def test_a_table_may_have_seconds_for_frames(tmp_path):
    gt, dt = (
        table(tmp_path / side, [box._replace(frame=box.frame / 6) for box in boxes])
        for side, boxes in (("gt", OBJECTS), ("dt", TRACKS))
    )
    assert_right(detmap.track(gt, dt))


def test_names_without_an_order_are_refused(tmp_path):
    files = {f"{name}.txt": "0 0.5 0.5 0.1 0.1 3" for name in ("a3f", "07bc", "e1d2", "ff")}
    gt = write_all(tmp_path, files)
    with pytest.raises(detmap.InputError, match="cannot tell the order of the frames"):
        detmap.track(gt, gt)


@pytest.mark.parametrize("make", [arrays, detections, results])
def test_frames_in_memory(make):
    assert_right(detmap.track(by_video(arrays, OBJECTS), by_video(make, TRACKS)))
    assert_right(
        detmap.track(by_video(make, OBJECTS)["cam2"], by_video(make, TRACKS)["cam2"]), ["cam2"]
    )


@pytest.mark.heavy
def test_supervisions_own_detections():
    sv = pytest.importorskip("supervision")

    def make(own):
        found = vars(detections(own))
        return sv.Detections(**found) if own else sv.Detections.empty()

    assert_right(detmap.track(by_video(make, OBJECTS), by_video(make, TRACKS)))


@pytest.mark.parametrize("writer", [table, json_lines, yolo])
def test_mot_labels_with_tracks_in_another_format(writer, tmp_path):
    sizes = {f"{video}/{frame:06d}": (SIDE, SIDE) for video, frame in IMAGES}
    options = {"dt_names": CLASSES, "image_sizes": sizes} if writer is yolo else {}
    gt, dt = mot(tmp_path / "gt", OBJECTS), writer(tmp_path / "dt", TRACKS)
    assert_right(detmap.track(gt, dt, names=dict(enumerate(CLASSES, 1)), **options))


def test_frames_in_memory_meet_mots_labels(tmp_path):
    tracks = by_video(lambda own: arrays([b._replace(label=b.label + 1) for b in own]), TRACKS)
    assert_right(detmap.track(mot(tmp_path / "gt", OBJECTS), tracks))


@pytest.mark.parametrize("writer", [coco_file, bdd100k, table, json_lines])
def test_frames_in_memory_go_with_a_files_frames_in_their_order(writer, tmp_path):
    named = by_video(lambda own: arrays(own) | {"labels": [CLASSES[b.label] for b in own]}, TRACKS)
    assert_right(detmap.track(writer(tmp_path / "gt", OBJECTS), named))


def test_a_list_of_frames_must_be_as_long_as_its_video():
    short = {video: [*frames][:-1] for video, frames in by_video(arrays, TRACKS).items()}
    with pytest.raises(detmap.InputError, match=r"have 23 frames of cam2, and .* has 24"):
        detmap.track(by_video(arrays, OBJECTS), short)
    with pytest.raises(detmap.InputError, match="has 2 videos, so give"):
        detmap.track(by_video(arrays, OBJECTS), short["cam2"])


def test_mot_tracks_with_labels_in_another_format(tmp_path):
    gt, dt = coco(OBJECTS, with_frames=False), mot(tmp_path / "dt", TRACKS)
    assert_right(detmap.track(gt, dt, dt_names=dict(enumerate(CLASSES, 1))))


def cvat(place, boxes):
    tracks = {}
    for box in (each for each in boxes if each.video == "cam2"):
        corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*box.corners)
        tracks.setdefault((box.label, box.id), []).append(
            f'<box frame="{box.frame - 1}" outside="0" {corners}/>'
        )
    body = "".join(
        f'<track id="{at}" label="{CLASSES[label]}">{"".join(own)}</track>'
        for at, ((label, _), own) in enumerate(tracks.items())
    )
    task = "<name>cam2</name><mode>interpolation</mode>"
    task += f"<original_size><width>{SIDE}</width><height>{SIDE}</height></original_size>"
    task += f"<start_frame>0</start_frame><stop_frame>{FRAMES - 1}</stop_frame>"
    return write(
        place.with_suffix(".xml"),
        f"<annotations><meta><task>{task}</task></meta>{body}</annotations>",
    )


def test_cvat_for_video(tmp_path):
    gt = cvat(tmp_path / "gt", OBJECTS)
    assert_right(detmap.track(gt, cvat(tmp_path / "dt", TRACKS)), ["cam2"])
    assert_right(detmap.track(gt, by_video(arrays, TRACKS)["cam2"], dt_names=CLASSES), ["cam2"])


@pytest.mark.parametrize("name", ["{}_f{}_cam3", "{1:06d}_{0}"])
def test_a_camera_after_the_frames_number_is_part_of_the_video(name, tmp_path):
    gt, dt = (yolo(tmp_path / side, boxes, name) for side, boxes in (("g", OBJECTS), ("d", TRACKS)))
    assert_right(detmap.track(gt, dt))


def test_stated_keys_leave_the_rest_of_a_coco_file_as_it_is():
    gt, dt = coco(OBJECTS, "who"), coco(TRACKS, "who")
    for image in gt["images"]:
        image["take"] = image.pop("video_id")
    result = detmap.track(gt, dt, gt_fields="track=who,video=take", dt_fields={"track": "who"})
    assert_right(result)
    assert [*result.per_class] == [*CLASSES]
    with pytest.raises(detmap.InputError, match="has no 'whom' for gt_fields"):
        detmap.track(gt, dt, gt_fields="track=whom")


def test_cocos_video_may_stand_on_its_annotations():
    gt = coco(OBJECTS)
    video_of = {image["id"]: image.pop("video_id") for image in gt["images"]}
    for record in gt["annotations"]:
        record["video_id"] = video_of[record["image_id"]]
    assert_right(detmap.track(gt, coco(TRACKS)))


@pytest.mark.parametrize("scores", [[0.9], []])
def test_yolo_poses_with_or_without_scores(scores, tmp_path):
    def lines(mark, ends):
        points = (
            np.column_stack([np.linspace(0.3, 0.6, 17)] * 2 + [np.full(17, mark)]).ravel().tolist()
        )
        return {
            f"a_{n}.txt": " ".join(map(str, [0, 0.45, 0.45, 0.3, 0.3, *points, *ends(n)]))
            for n in range(1, 5)
        }

    gt = write_all(tmp_path / "gt", lines(2, lambda _: [3]))
    dt = write_all(tmp_path / "dt", lines(0.75, lambda frame: [*scores, 1 + frame // 3]))
    for iou_type in ("bbox", "keypoints"):
        sizes = {f"a_{n}": (SIDE, SIDE) for n in range(1, 5)}
        summary = detmap.track(gt, dt, iou_type=iou_type, image_sizes=sizes).summary
        assert (summary["CLR_TP"], summary["IDSW"]) == (4, 1)


def test_frames_without_classes_or_boxes():
    gt = [{"boxes": [[x, 0, x + 5, 9]], "track_id": [1]} for x in range(0, 60, 10)]
    bare = [
        SimpleNamespace(
            xyxy=np.array(f["boxes"]), class_id=None, confidence=None, tracker_id=[4], data={}
        )
        for f in gt
    ]
    for tracks in ([{}, *gt[1:]], [{}, *bare[1:]]):
        summary = detmap.track(gt, tracks).summary
        assert (summary["IDTP"], summary["CLR_FP"]) == (5, 0)


def test_data_frames_and_bare_arrays(tmp_path):
    import pandas as pd
    import polars as pl

    gt, dt = table(tmp_path / "gt", OBJECTS), table(tmp_path / "dt", TRACKS)
    assert_right(detmap.track(pd.read_csv(gt), pl.scan_csv(dt)))
    for tracks in (np.ones((5, 10)), [np.ones((2, 5))] * 3, {"cam2": pd.read_csv(dt)}):
        with pytest.raises(detmap.InputError, match="give each frame as a dict of arrays"):
            detmap.track(gt, tracks)


# ---- Frames --------------------------------------------------------------------------------------


def moved(boxes, by):
    return [box._replace(frame=box.frame + by) for box in boxes]


@pytest.mark.parametrize("writer", [table, mot])
@pytest.mark.parametrize("shift", [-1, 1])
def test_frames_a_step_apart_get_a_warning_with_the_offset_that_mends_them(writer, shift, tmp_path):
    gt, dt = writer(tmp_path / "gt", OBJECTS), writer(tmp_path / "dt", moved(TRACKS, shift))
    with pytest.warns(detmap.DetmapWarning, match=f"frames-look-shifted.*frame_offset={-shift}"):
        detmap.track(
            writer(tmp_path / "g", moved(OBJECTS, 5)),
            writer(tmp_path / "d", moved(TRACKS, 5 + shift)),
        )
    assert_right(detmap.track(gt, dt, frame_offset=-shift))


@pytest.mark.parametrize("writer", [mot, yolo, table])
def test_cvats_frames_from_0_meet_a_trackers_from_1(writer, tmp_path):
    gt, dt = (
        cvat(tmp_path / "gt", OBJECTS),
        writer(tmp_path / "dt", [b for b in TRACKS if b.video == "cam2"]),
    )
    options = {"dt_names": dict(enumerate(CLASSES, writer is mot))} if writer is not table else {}
    with pytest.raises(
        detmap.InputError, match=r"frame 24 is past the end of cam2.*frame_offset=-1"
    ):
        detmap.track(gt, dt, **options)
    assert_right(detmap.track(gt, dt, frame_offset=-1, **options), ["cam2"])


@pytest.mark.parametrize("writer", [table, mot, yolo])
def test_labels_on_every_third_frame(writer, tmp_path):
    objects, tracks = ([box for box in boxes if box.frame % 3 == 0] for boxes in (OBJECTS, TRACKS))
    gt, dt = writer(tmp_path / "gt", objects), writer(tmp_path / "dt", TRACKS)
    with pytest.warns(detmap.DetmapWarning, match="labels are on one frame in 3.*labelled_frames"):
        detmap.track(gt, dt)
    expected = figures(detmap.track(gt, writer(tmp_path / "few", tracks), strict=True))
    assert figures(detmap.track(gt, dt, labelled_frames=True, strict=True)) == expected
    with pytest.warns(detmap.DetmapWarning, match="tracks are on one frame in 3"):
        detmap.track(writer(tmp_path / "all", OBJECTS), writer(tmp_path / "few", tracks))


@pytest.mark.parametrize(("starts", "offset"), [((1, 0), 1), ((0, 1), -1)])
def test_frames_from_0_are_noticed_where_nothing_moves(starts, offset, tmp_path):
    gt, dt = (
        table(tmp_path / side, [OBJECTS[0]._replace(frame=start + n) for n in range(10)])
        for side, start in zip(("gt", "dt"), starts, strict=True)
    )
    with pytest.warns(detmap.DetmapWarning, match=f"frames-look-shifted.*frame_offset={offset}"):
        detmap.track(gt, dt)
    assert detmap.track(gt, dt, frame_offset=offset, strict=True).hota == 1


def test_a_frame_without_labels_keeps_its_place(tmp_path):
    objects = [box for box in OBJECTS if box.frame != 12]
    named = lambda own: arrays(own) | {"labels": [CLASSES[box.label] for box in own]}  # noqa: E731
    expected = figures(detmap.track(coco(objects), coco(TRACKS)))
    for tracks in (table(tmp_path / "dt", TRACKS), by_video(named, TRACKS)):
        assert figures(detmap.track(table(tmp_path / "gt", objects), tracks)) == expected


def test_tracks_of_other_videos(tmp_path):
    gt = table(tmp_path / "gt", [box for box in OBJECTS if box.video == "cam2"])
    with pytest.warns(detmap.DetmapWarning, match="left out 1 video without labels: 'cam10'"):
        found = detmap.track(gt, table(tmp_path / "dt", TRACKS))
    assert found.summary["Dets"] == sum(box.video == "cam2" for box in TRACKS)
    other = table(
        tmp_path / "other", [box._replace(video="yard") for box in TRACKS if box.video == "cam2"]
    )
    with pytest.warns(detmap.DetmapWarning, match="video-names-differ"):
        detmap.track(gt, other)
    with pytest.raises(detmap.InputError, match="no video in common"):
        detmap.track(table(tmp_path / "both", OBJECTS), other)


# ---- Options -------------------------------------------------------------------------------------


def figures(result):
    return {name: result.summary[name] for name in (*COUNTS, "HOTA")}


def test_a_least_score_is_as_if_the_others_were_not_there():
    kept = [box for box in TRACKS if box.score >= 0.6]
    found = detmap.track(coco(OBJECTS), coco(TRACKS), min_score=0.6)
    assert figures(found) == figures(detmap.track(coco(OBJECTS), coco(kept)))
    assert found.summary["Dets"] == len(kept) < len(TRACKS)
    assert found.to_dict()["options"] == {"min_score": 0.6}
    with pytest.raises(detmap.InputError, match="min_score= needs scores"):
        detmap.track(coco(OBJECTS), coco(UNSCORED), min_score=0.6)


def test_a_class_map_drops_and_merges(tmp_path):
    gt, dt = table(tmp_path / "gt", OBJECTS), table(tmp_path / "dt", TRACKS)
    for options in ({"class_map": {"car": None}}, {"only_classes": "pedestrian"}):
        result = detmap.track(gt, dt, **options)
        assert result.summary["IDTP"] == sum(SLOW[video, 1]["IDTP"] for video in VIDEOS)
        assert [*result.per_class] == ["pedestrian"]
    apart = [
        [box._replace(id=2 * box.id + box.label) for box in boxes] for boxes in (OBJECTS, TRACKS)
    ]
    merged = detmap.track(
        table(tmp_path / "a", apart[0]),
        table(tmp_path / "b", apart[1]),
        class_map={"car": "pedestrian"},
    )
    one = [
        table(tmp_path / f"c{at}", [box._replace(label=1) for box in boxes])
        for at, boxes in enumerate(apart)
    ]
    assert merged.summary == detmap.track(*one).summary
    # In these files each class counts its own ids, which the merge must keep apart.
    assert detmap.track(gt, dt, class_agnostic=True).summary == pytest.approx(merged.summary)


def test_a_track_that_changes_its_class_stays_one_under_a_merge():
    gt = [{"boxes": [[0, 0, 9, 9]], "labels": ["car"], "track_id": [1]}] * 6
    tracks = [
        frame | {"labels": [name]} for frame, name in zip(gt, ["car", "van"] * 3, strict=True)
    ]
    assert detmap.track(gt, tracks, class_map={"van": "car"}).hota == 1


def test_an_ignored_object_pardons_its_box():
    expected = dict.fromkeys(COUNTS, 0)
    for labels, tracks in SCENES.values():
        flagged = labels.copy()
        flagged[:, 6] = labels[:, 5] >= 140
        slow = slow_score(flagged, tracks, "plain")[0]
        expected = {name: total + slow[name] for name, total in expected.items()}
    found = detmap.track(coco(OBJECTS), coco(TRACKS), ignore="height<140").summary
    assert {name: found[name] for name in COUNTS} == expected
    assert 0 < found["Dets"] < len(TRACKS)


@pytest.mark.parametrize("is_crowd", [True, False])
def test_a_region_pardons_unmatched_boxes_that_lie_mostly_inside(is_crowd):
    region = (
        {"labels": ["person", "person"], "iscrowd": [0, 1]}
        if is_crowd
        else {"labels": ["person", "zone"]}
    )
    gt = [{"boxes": [[10, 10, 30, 30], [0, 0, 100, 100]], "track_id": [1, -1], **region}]
    boxes = [
        [10, 10, 30, 30],
        [50, 50, 60, 60],
        [91, 0, 101, 10],
        [95, 0, 105, 10],
        [200, 0, 210, 9],
    ]
    tracks = [{"boxes": boxes, "track_id": [1, 2, 3, 4, 5], "labels": ["person"] * 5}]
    found = detmap.track(gt, tracks, ignore_regions=None if is_crowd else "zone").summary
    assert (found["CLR_TP"], found["CLR_FP"], found["GT_Dets"]) == (1, 2, 1)


def test_videos_are_chosen_by_a_seqmap_or_a_pattern(tmp_path):
    gt, dt = table(tmp_path / "gt", OBJECTS), table(tmp_path / "dt", TRACKS)
    assert_right(
        detmap.track(gt, dt, seqmap=write(tmp_path / "map.txt", "name\ncam10\n")), ["cam10"]
    )
    assert_right(detmap.track(gt, dt, only_images="cam10/*"), ["cam10"])


def test_cocos_videos_have_their_names():
    assert [*detmap.track(coco(OBJECTS), coco(TRACKS)).per_video] == [*VIDEOS]


# ---- Bad input -----------------------------------------------------------------------------------


@pytest.mark.parametrize("writer", WRITERS)
def test_a_missing_video_is_an_error_unless_allowed(writer, tmp_path):
    gt, dt = (
        writer(tmp_path / "gt", OBJECTS),
        writer(tmp_path / "dt", [b for b in TRACKS if b.video == "cam2"]),
    )
    if writer is json_lines:
        write(dt, "\n".join(dt.read_text().splitlines()[:FRAMES]))
    for path in dt.glob("cam10.*"):
        path.unlink()
    with pytest.raises(detmap.InputError, match="no tracks for 1 of 2 videos: 'cam10'"):
        detmap.track(gt, dt)
    rows = detmap.track(gt, dt, allow="missing-videos").per_video
    assert rows["cam10"]["CLR_FN"] == rows["cam10"]["GT_Dets"] > 0
    assert rows["cam2"]["IDTP"] == SLOW["cam2", 0]["IDTP"] + SLOW["cam2", 1]["IDTP"]


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("writer", [table, yolo, json_lines, mot])
def test_an_id_twice_in_a_frame_is_an_error(writer, side, tmp_path):
    sides = [OBJECTS, TRACKS]
    box = sides[side][40]
    sides[side] = [*sides[side], box._replace(xywh=[5, 5, 20, 20])]
    paths = [
        writer(tmp_path / name, boxes) for name, boxes in zip(("gt", "dt"), sides, strict=True)
    ]
    with pytest.raises(
        detmap.InputError, match=f"the id {box.id} comes twice in frame {box.frame} of {box.video}"
    ) as error:
        detmap.track(*paths)
    assert str(paths[side]) in str(error.value)


def test_boxes_without_any_ids_are_refused(sample, tmp_path):
    with pytest.raises(detmap.InputError, match=r"gt\.json has no track ids"):
        detmap.track(sample / "gt.json", sample / "dt.json")
    with pytest.raises(detmap.InputError, match="no track ids"):
        detmap.track(coco(OBJECTS), coco(TRACKS, "other"))
    with pytest.raises(detmap.InputError, match=r"no track ids\. Its second column is -1"):
        detmap.track(
            mot(tmp_path / "gt", OBJECTS), mot(tmp_path / "dt", [b._replace(id=-1) for b in TRACKS])
        )


def test_unconfirmed_boxes_are_left_out_with_a_warning():
    more = [*TRACKS, *(box._replace(id=-1) for box in TRACKS[:30])]
    with pytest.warns(detmap.DetmapWarning, match=r"untracked-boxes.*\(30 of"):
        found = detmap.track(coco(OBJECTS), coco(more))
    assert figures(found) == figures(detmap.track(coco(OBJECTS), coco(TRACKS)))


def test_an_object_without_an_id_is_an_error():
    gt = coco(OBJECTS)
    del gt["annotations"][4]["track_id"]
    with pytest.raises(detmap.InputError, match="record 5: the object has no track id"):
        detmap.track(gt, coco(TRACKS))


def test_corners_given_for_sizes_get_the_warning_of_map(tmp_path):
    gt, dt = (
        mot(tmp_path / "gt", OBJECTS),
        mot(tmp_path / "dt", [b._replace(xywh=b.corners) for b in TRACKS]),
    )
    with pytest.warns(detmap.DetmapWarning, match="boxes-look-like-corners"):
        detmap.track(gt, dt)
    assert_right(detmap.track(gt, dt, dt_boxes="xyxy"))
