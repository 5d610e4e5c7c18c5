"""What Ultralytics writes: tracks, poses, rotated boxes and the names of its files."""

import json

import pytest

import detmap
from detmap.engine.edits import without_duplicate_objects
from detmap.options import Options
from detmap.pipeline import load_ground_truth, read_side
from tests.support import format_writers as to
from tests.support.format_figures import GIVEN, assert_detections_right, assert_right
from tests.support.format_writers import DETECTIONS, IMAGES, NAMES, OBJECTS, SIZES, write

TRACK_OF = {box: number for number, box in enumerate(DETECTIONS, 1)}


def ring(box):
    return [number / side for number, side in zip(box.ring, [to.WIDTH, to.HEIGHT] * 4, strict=True)]


def pose(box, points=5, depth=3, seen=0.9):
    x, y, w, h = box.fractions
    keypoints = [[x + w * n / 9, y - h * n / 11, seen][:depth] for n in range(points)]
    return [*box.fractions, *(number for point in keypoints for number in point)]


SHAPES = {"box": lambda box: box.fractions, "outline": ring, "pose": pose}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_track_id_is_never_the_score(shape, tmp_path):
    def written(name, ending):
        return to.per_image(tmp_path / name, DETECTIONS, lambda b: [b.label, *shape(b), *ending(b)])

    assert_detections_right(written("both", lambda box: [box.score, TRACK_OF[box]]))
    with pytest.raises(detmap.InputError, match="track id"):
        assert_detections_right(written("ids", lambda box: [TRACK_OF[box]]))


def test_late_track_ids_are_known_by_their_boxes(tmp_path):
    frames = {f"{n}.txt": f"0 0.31{n} 0.3 0.1 0.1 41\n0 0.7 0.70{n} 0.1 0.1 57" for n in (3, 4, 5)}
    gt = write(tmp_path / "gt/3.txt", "0 0.31 0.3 0.1 0.1")
    dt = to.write_all(tmp_path / "dt", frames)
    with pytest.raises(detmap.InputError, match="track id"):
        detmap.evaluate(gt.parent, dt)
    assert detmap.evaluate(gt.parent, dt, score_position="last").map > 0


def test_scores_in_per_cent_are_scores(tmp_path):
    gt = write(tmp_path / "gt/a.txt", "0 0.3 0.3 0.1 0.1")
    dt = write(tmp_path / "dt/a.txt", "0 0.7 0.7 0.1 0.1 91\n0 0.3 0.3 0.1 0.1 35")
    assert detmap.evaluate(gt, dt).map == pytest.approx(0.5)


@pytest.mark.parametrize("is_first", [False, True])
def test_labels_with_track_ids(is_first, tmp_path):
    def fields(box):
        track = OBJECTS.index(box)
        return (
            [box.label, track, *box.fractions] if is_first else [box.label, *box.fractions, track]
        )

    gt = to.per_image(tmp_path / "gt", OBJECTS, fields)
    assert_right(gt, to.yolo(tmp_path / "dt", DETECTIONS), **GIVEN)
    if not is_first:
        ids = read_side(gt, "gt", Options()).origin.attributes()["track_id"]
        assert sorted(ids) == list(range(len(OBJECTS)))


@pytest.mark.parametrize("line", ["0 0.01", "0 0.5 0.5 0.01"])
def test_a_line_with_an_empty_mask(line, tmp_path):
    dt = to.yolo_outlines(tmp_path / "dt", DETECTIONS)
    first = dt / f"{IMAGES[0]}.txt"
    write(first, f"{line}\n{first.read_text()}")
    assert_detections_right(dt, ["skipped-shapes"])
    assert read_side(dt, "dt", Options()).table.positions()[0] == 1


@pytest.mark.parametrize("scale", [1, 1 / 1024])
def test_raw_rows_with_the_class_last_are_refused(scale, tmp_path):
    def fields(box):
        return [*(round(number) * scale for number in box.corners), box.score, box.label]

    with pytest.raises(detmap.InputError, match="last number to the front"):
        assert_detections_right(to.per_image(tmp_path / "dt", DETECTIONS, fields))


def pose_set(folder, points, depth, settings=""):
    to.per_image(folder / "labels/val", OBJECTS, lambda b: [b.label, *pose(b, points, depth, 2)])
    dt = to.per_image(
        folder / "dt", DETECTIONS, lambda b: [b.label, *pose(b, points, depth), b.score]
    )
    return write(
        folder / "data.yaml", f"val: images/val\nkpt_shape: [{points}, {depth}]\n{settings}"
    ), dt


@pytest.mark.parametrize(("points", "depth"), [(1, 3), (2, 2), (3, 2), (4, 3), (17, 3)])
def test_kpt_shape_reaches_the_detections(points, depth, tmp_path):
    gt, dt = pose_set(tmp_path, points, depth)
    assert_right(gt, dt, image_sizes=SIZES)
    assert_right(gt, to.yolo(tmp_path / "boxes", DETECTIONS), image_sizes=SIZES)


def test_kpt_oks_sigmas_are_used(tmp_path):
    def score(settings, **options):
        gt, dt = pose_set(tmp_path, 3, 2, settings)
        return detmap.evaluate(gt, dt, iou_type="keypoints", image_sizes=SIZES, **options)

    stated, assumed = score("kpt_oks_sigmas: [0.02, 0.03, 0.04]"), score("")
    assert stated.map == score("", sigmas=[0.02, 0.03, 0.04]).map < assumed.map
    assert assumed.map == score("kpt_oks_sigmas: [1, 1, 1]", sigmas=[1 / 3] * 3).map
    assert "assumed-sigmas" in dict(assumed.warnings).keys() - dict(stated.warnings)
    with pytest.raises(detmap.InputError, match="3 positive numbers"):
        score("kpt_oks_sigmas: [0.02]")


@pytest.mark.parametrize("iou_type", ["obb", "bbox"])
def test_rotated_predictions_have_no_bbox(iou_type, tmp_path):
    def record(box):
        x, y, w, h = box.xywh
        shape = {"rbox": [x + w / 2, y + h / 2, w, h, 0], "poly": box.ring}
        return {
            "image_id": int(box.image),
            "category_id": box.label + 1,
            "score": box.score,
        } | shape

    gt = to.yolo_outlines(tmp_path / "gt", OBJECTS)
    dt = write(tmp_path / "predictions.json", json.dumps([*map(record, DETECTIONS)]))
    assert_right(gt, dt, ["class-ids-renumbered"], iou_type=iou_type, image_sizes=SIZES)


@pytest.mark.parametrize("stem", [lambda n: n % 4, lambda n: n])
def test_flattened_names(stem, tmp_path):
    def renamed(boxes, separator):
        numbers = {image: number for number, image in enumerate(IMAGES)}
        names = {image: f"f{n // 4}{separator}{stem(n)}" for image, n in numbers.items()}
        return [box._replace(image=names[box.image]) for box in boxes]

    gt = to.text(tmp_path / "gt", renamed(OBJECTS, "/"))
    assert_right(gt, to.text(tmp_path / "dt", renamed(DETECTIONS, "_")))


def test_a_list_of_heif_images_from_the_working_folder(tmp_path, monkeypatch):
    to.yolo(tmp_path / "pool/labels", OBJECTS)
    to.write_all(tmp_path / "pool/images", {f"{image}.heif": "?" for image in IMAGES})
    write(tmp_path / "set/val.txt", "".join(f"pool/images/{image}.heif\n" for image in IMAGES))
    gt = write(tmp_path / "set/data.yaml", f"val: val.txt\nnames: {NAMES}")
    monkeypatch.chdir(tmp_path)
    dt = to.yolo(tmp_path / "dt", DETECTIONS)
    assert detmap.evaluate(gt, dt).map == assert_right(gt, dt, image_sizes=SIZES).map


def test_only_exact_copies_are_duplicates(tmp_path):
    lower, upper = "0 0.1 0.1 0.5 0.5 0.1 0.5", "0 0.1 0.1 0.5 0.5 0.5 0.1"  # with the same box
    gt = to.write_all(
        tmp_path, {"a.txt": f"{lower}\n{upper}\n{lower}\n1{lower[1:]}", "b.txt": lower}
    )
    dataset = load_ground_truth(gt, Options.of({"iou_type": "polygon"}))
    assert without_duplicate_objects(dataset).objects.positions().tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize("flags", [(" 0", ""), ("", " 0"), (" 0", " 0")])
def test_rotated_boxes_with_a_flag(flags, tmp_path):
    gt = write(tmp_path / "gt/a.txt", "ship 50 50 20 10 0.5{}\nship 90 90 20 10 1{}".format(*flags))
    dt = write(tmp_path / "dt/a.txt", "ship 0.9 50 50 20 10 0.5\nship 0.8 90 90 20 10 1")
    assert detmap.evaluate(gt, dt, protocol="dota").map == pytest.approx(1)


def test_its_presets_drop_duplicate_labels(tmp_path):
    gt, dt = to.yolo(tmp_path / "gt", OBJECTS), to.yolo(tmp_path / "dt", DETECTIONS)
    doubled = to.yolo(tmp_path / "doubled", OBJECTS + OBJECTS[::3])
    for protocol, is_same in (("ultralytics-8.4.176", True), ("coco", False)):
        clean, other = (detmap.evaluate(each, dt, protocol=protocol).map for each in (gt, doubled))
        assert (clean == other) == is_same


@pytest.mark.parametrize(
    ("known", "wanted", "as_numbers"),
    [
        ("{}/000007", "{}/7", True),
        ("{}/000007", "{}_7", True),
        ("{}/img1/00000007.jpg", "{}/000007", True),
        ("{}/img1/000007.jpg", "{}_img1_000007.jpg", False),
    ],
)
def test_a_videos_frames_pair_across_formats(known, wanted, as_numbers):
    from detmap.joining.file_names import pair_names

    names = [known.format(video) for video in "ab"], [wanted.format(video) for video in "ba"]
    assert pair_names(*names, ("gt", "dt"), as_numbers).positions.tolist() == [1, 0]
