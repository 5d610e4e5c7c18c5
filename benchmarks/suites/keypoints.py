"""Human poses: 17 keypoints, some hidden or unlabelled, and 20 detections per image."""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks.coco_tools import TOOLS
from benchmarks.scenes import Shape
from benchmarks.spec import Target, Workload
from benchmarks.workloads import Piece, write_coco

SHAPE = Shape(images=5000, classes=1, objects=2.2, detections=20, object_size=0.2)
JOINTS = ["eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"]
NAMES = ["nose", *(f"{side}_{joint}" for joint in JOINTS for side in ("left", "right"))]
PERSON = {"supercategory": "person", "id": 1, "name": "person", "keypoints": NAMES, "skeleton": []}
# A standing figure in a unit box: each joint's distance from the middle, and from the top.
REACH = np.array([0.05, 0.1, 0.25, 0.35, 0.4, 0.15, 0.17, 0.18])
DROP = np.array([0.06, 0.08, 0.2, 0.36, 0.5, 0.54, 0.75, 0.95])
FIGURE = np.column_stack([np.r_[0.5, 0.5 + np.kron(REACH, [1, -1])], np.r_[0.09, DROP.repeat(2)]])


def _pose(box: np.ndarray, form: np.ndarray) -> np.ndarray:
    sway = 0.05 * np.sin(form[:, None, :] + np.arange(len(NAMES))[:, None])
    return box[:, None, :2] + box[:, None, 2:] * (FIGURE + sway)


def add_keypoints(piece: Piece) -> None:
    objects, found = piece.objects, piece.detections
    visibility = piece.rng.choice(3, (len(objects.box), len(NAMES)), p=[0.3, 0.1, 0.6])
    visibility[objects.crowd | (objects.box[:, 2:].prod(axis=1) < 40**2)] = 0
    points = _pose(objects.box, objects.form).astype(int) * (visibility[..., None] > 0)
    for annotation, triples in zip(piece.annotations, np.dstack([points, visibility]), strict=True):
        annotation["keypoints"] = triples.ravel().tolist()
        annotation["num_keypoints"] = int(np.count_nonzero(triples[:, 2]))

    confidence = piece.rng.random((len(found.box), len(NAMES)))
    poses = np.dstack([_pose(found.box, found.form), confidence]).astype("f4")
    for result, triples in zip(piece.results, poses, strict=True):
        result["keypoints"] = triples.ravel().tolist()


WORKLOADS = [
    Workload(
        "keypoints",
        partial(write_coco, shape=SHAPE, edit=add_keypoints, categories=[PERSON]),
        TOOLS,
        count=SHAPE.images * SHAPE.detections,
        targets=[Target(faster=4)],
        options={"iou_type": "keypoints"},
    )
]
