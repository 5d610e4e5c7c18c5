"""Outlines and poses as labelling tools save them give the figures of the same shapes in COCO."""

import json

import numpy as np
import pytest

import detmap

SIZE = np.array([512, 256])  # powers of two, so that fractions are exact
IMAGES = ["a", "b", "c"]
QUAD = np.array([[-1, 0], [0, -0.6], [1, 0], [0, 0.6]])
ARROW = np.array([[-1, -1], [1, 0], [-1, 1], [-0.5, 0], [-0.9, -0.4]])


def draw(form):
    """Each side's (image, label, points, score)."""
    rng = np.random.default_rng(0)
    objects = [
        (image, label, (form * rng.uniform(15, 50) + rng.uniform(70, SIZE - 70)).round(), None)
        for image in IMAGES
        for label in (0, 0, 1, 1)
    ]
    detections = [
        (image, label, points + rng.integers(-2, 3, 2) * rng.integers(4), round(rng.random(), 4))
        for image, label, points, _ in objects * 2
    ]
    return objects, detections


def box_of(points):
    return points.min(axis=0), np.ptp(points, axis=0)


def as_coco(sides, iou_type):
    def record(image, label, points, score):
        common = {"image_id": image, "category_id": label, "score": score}
        if iou_type != "keypoints":
            return common | {"segmentation": [points.ravel().tolist()]}
        keypoints = np.c_[points, [2] * len(points)].ravel().tolist()
        return common | {"keypoints": keypoints, "bbox": np.ravel(box_of(points)).tolist()}

    images = [{"id": image, "width": SIZE[0], "height": SIZE[1]} for image in IMAGES]
    objects, detections = ([record(*row) for row in rows] for rows in sides)
    return {"images": images, "annotations": objects}, detections


def lines(write_line):
    return lambda rows: (".txt", "\n".join(" ".join(map(str, write_line(*row))) for row in rows))


@lines
def yolo_outline(label, points, score):
    return [label, *(points / SIZE).ravel(), *([score] if score else [])]


@lines
def yolo_pose(label, points, score):
    corner, sides = box_of(points / SIZE)
    keypoints = np.c_[points / SIZE, [0.9 if score else 2] * len(points)].ravel()
    return [label, *(corner + sides / 2), *sides, *keypoints, *([score] if score else [])]


def labelme(rows):
    shapes = [
        {"label": str(label), "points": points.tolist(), "shape_type": "polygon", "score": score}
        for label, points, score in rows
    ]
    return ".json", json.dumps({"shapes": shapes})


@pytest.mark.parametrize(
    ("write", "form", "iou_type"),
    [
        (yolo_outline, ARROW, "segm"),
        (yolo_outline, ARROW, "polygon"),
        (yolo_outline, QUAD, "obb"),
        (yolo_pose, ARROW, "keypoints"),
        (labelme, ARROW, "segm"),
        (labelme, ARROW, "polygon"),
        (labelme, QUAD, "obb"),
    ],
)
def test_label_folders_give_the_figures_of_coco(tmp_path, write, form, iou_type):
    sides, folders = draw(form), (tmp_path / "labels", tmp_path / "predictions")
    for folder, rows in zip(folders, sides, strict=True):
        folder.mkdir()
        for image in IMAGES:
            suffix, text = write([row[1:] for row in rows if row[0] == image])
            (folder / f"{image}{suffix}").write_text(text)
    options = {"iou_type": iou_type, "sigmas": [0.05] * len(form)}
    expected = detmap.evaluate(*as_coco(sides, iou_type), **options)
    result = detmap.evaluate(*folders, image_sizes=dict.fromkeys(IMAGES, SIZE.tolist()), **options)
    assert 0.2 < expected.map < 0.9
    np.testing.assert_array_equal(result.precision, expected.precision)
    assert not result.warnings
