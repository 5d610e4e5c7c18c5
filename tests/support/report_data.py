"""Inputs for the tests of the report and the plots."""

import base64
import io
import json
import zlib
from html.parser import HTMLParser

import numpy as np
from PIL import Image

import detmap
from benchmarks.label_noise import DETECTORS, NOISES, plant, simulate

HOSTILE_NAMES = [
    "</script><script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "=SUM(A1) $x^2$ \\frac",
    "行人 & 自行车",
    "{{ 7 * 7 }} <!-- ${name}",
    "__proto__",
]


def load(sample, name):
    return json.loads((sample / f"{name}.json").read_text())


def with_hostile_names(sample):
    gt = load(sample, "gt")
    for category, name in zip(gt["categories"], HOSTILE_NAMES, strict=True):
        category["name"] = name
    for image in gt["images"]:
        image["file_name"] = f'<b id="{image["id"]}">图.jpg'
    return gt


def crowded(seed, images=12, classes=3):
    """Objects that overlap each other and attract several detections, some with equal scores."""
    rng, gt, dt = np.random.default_rng(seed), [], []
    for _ in range(images):
        corners = rng.uniform(0, 25, (7, 2))
        boxes = np.hstack([corners, corners + rng.uniform(25, 45, (7, 2))])
        guesses = boxes[rng.integers(7, size=20)] + rng.normal(0, 3, (20, 4))
        gt.append({"boxes": boxes, "labels": rng.integers(classes, size=7)})
        labels, scores = rng.integers(classes, size=20), rng.integers(1, 40, 20) / 40
        dt.append({"boxes": guesses, "labels": labels, "scores": scores})
    return gt, dt


def with_a_habit():
    """A result with planted label errors, whose findings the search for habits reorders."""
    rng = np.random.default_rng(0)
    scene = plant(rng, simulate(rng, DETECTORS["habit"], 150, 4), NOISES["three kinds"]).scene
    return detmap.evaluate(*(side.per_image(150) for side in (scene.labels, scene.detections)))


def _unpacked(value):
    if "planes" not in value:
        return value
    dtype = np.dtype(value["dtype"]).newbyteorder("<")
    planes = np.frombuffer(zlib.decompress(base64.b64decode(value["planes"])), np.uint8)
    return planes.reshape(dtype.itemsize, -1).T.copy().view(dtype).ravel()


class Written(HTMLParser):
    """A report as a parser sees it: its tags, its text and the data for its script."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.source = [], [], path.read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.cdata_elem is None:
            self.texts.append(text)
        elif self.tags[-1][1].get("id") == "data":
            self.data = json.loads(text, object_hook=_unpacked)

    def pictures(self):
        encoded = [each.partition(",")[2] for each in self.data["pictures"] if each]
        return [Image.open(io.BytesIO(base64.b64decode(each))) for each in encoded]


def scene(file_name, gt_fields=None, dt_fields=None, **options):
    """One 80 by 60 image with a missed object and a false detection."""
    label = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20], "area": 400}
    detection = {"image_id": 1, "category_id": 1, "bbox": [50, 30, 20, 20], "score": 0.9}
    gt = {
        "images": [{"id": 1, "file_name": file_name, "width": 80, "height": 60}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [label | (gt_fields or {})],
    }
    return detmap.evaluate(gt, [detection | (dt_fields or {})], **options)
