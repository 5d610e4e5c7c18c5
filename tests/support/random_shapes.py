"""Random COCO sets with poses or masks."""

import numpy as np
from pycocotools import mask as coco_mask

from tests.support.oracles import random_coco


def random_poses(seed, points=17, with_boxes=False):
    truth, results = random_coco(seed, classes=2)
    rng = np.random.default_rng(seed)
    figure = rng.random((points, 2))
    for record in truth["annotations"] + results:
        places = figure * record["bbox"][2:] + record["bbox"][:2] + rng.normal(0, 0.5, (points, 2))
        third = rng.random(points)
        if "score" not in record:
            third = rng.integers(1, 3, points) * (third < rng.choice([0, 0.3, 0.8, 1]))
            places = places.round() * (third > 0)[:, None]
            record["num_keypoints"] = int(rng.choice([(third > 0).sum(), 0, 1], p=[0.8, 0.1, 0.1]))
        elif not with_boxes:
            del record["bbox"]
        record["keypoints"] = np.column_stack([places, third]).ravel().tolist()
    return truth, results


def compressed(rle):
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def of_polygons(polygons, height, width):
    return coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))


def listed_counts(bitmap):
    flips = np.flatnonzero(np.diff(bitmap.T.ravel().astype(int), prepend=0))
    return {"counts": np.diff([0, *flips, bitmap.size]).tolist(), "size": list(bitmap.shape)}


def random_masks(seed):
    """Polygons with RLE crowds, against compressed results."""
    truth, results = random_coco(seed)
    rng = np.random.default_rng(seed)
    form = rng.uniform(0, 0.3, (2, 4, 2)) + np.array([[0, 0], [0.7, 0], [0.7, 0.7], [0, 0.7]])
    for record in truth["annotations"] + results:
        parts = form[: rng.integers(1, 3)] * record["bbox"][2:] + record["bbox"][:2]
        record["segmentation"] = parts.reshape(len(parts), -1).tolist()
        rle = of_polygons(record["segmentation"], 200, 200)
        if "score" in record:
            record["segmentation"] = compressed(rle)
        elif record["iscrowd"]:
            record["segmentation"] = listed_counts(coco_mask.decode(rle))
    return truth, results
