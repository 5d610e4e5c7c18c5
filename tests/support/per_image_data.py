"""COCO records as a dict of arrays per image."""

import numpy as np


def per_image(truth, results):
    """The ids, predictions and targets of every image, in the order of the ids. Boxes are xywh."""

    def columns(records, image, **keys):
        own = [record for record in records if record["image_id"] == image]
        keys |= {"boxes": "bbox", "labels": "category_id"}
        arrays = {name: np.array([record[key] for record in own]) for name, key in keys.items()}
        return arrays | {
            "boxes": arrays["boxes"].reshape(-1, 4).astype(float),
            "labels": arrays["labels"].astype(int),
        }

    ids = sorted(image["id"] for image in truth["images"])
    predictions = [columns(results, image, scores="score") for image in ids]
    targets = [columns(truth["annotations"], each, iscrowd="iscrowd", area="area") for each in ids]
    return ids, predictions, targets


def with_masks(records, size=(200, 200)):
    """Each record with a mask per box: the part of the box on or below its diagonal."""
    rows, columns = np.mgrid[: size[0], : size[1]]

    def masks(boxes):
        left, top, width, height = boxes.T[:, :, None, None]
        return (
            (columns >= left)
            & (rows < top + height)
            & ((rows - top) * width >= (columns - left) * height)
        )

    return [record | {"masks": masks(record["boxes"])} for record in records]


def assert_same_result(result, expected):
    assert result.to_dict() == expected.to_dict()
    for name in ("precision", "recall", "scores"):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name), err_msg=name)
