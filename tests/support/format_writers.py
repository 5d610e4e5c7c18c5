"""Write the sample in each format, with no help from detmap."""

import csv
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

from tests.conftest import ROOT

WIDTH, HEIGHT = 512, 256  # powers of two, so that fractions are exact
NAMES = ["tree", "town house", "car", "cloud", "montgolfière", "kite & string"]


class Box(NamedTuple):
    image: str
    label: int
    corners: tuple
    score: float | None = None

    @property
    def name(self):
        return NAMES[self.label]

    @property
    def xywh(self):
        x1, y1, x2, y2 = self.corners
        return [x1, y1, x2 - x1, y2 - y1]

    @property
    def fractions(self):
        x, y, w, h = self.xywh
        return [(x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT]

    @property
    def ring(self):
        x1, y1, x2, y2 = self.corners
        return [x1, y1, x2, y1, x2, y2, x1, y2]

    @property
    def scores(self):
        return [] if self.score is None else [self.score]


def _boxes(records):
    boxes = []
    for record in records:
        x, y, w, h = (round(4 * number) / 4 for number in record["bbox"])
        image, label = f"{record['image_id'] * 7:06d}", record["category_id"] - 1
        boxes.append(Box(image, label, (x, y, x + w, y + h), record.get("score")))
    return [box for box in boxes if box.image in IMAGES]


IMAGES = [f"{number * 7:06d}" for number in range(1, 13)]
SIZES = {f"{image}.jpg": [WIDTH, HEIGHT] for image in IMAGES}
OBJECTS = _boxes(json.loads((ROOT / "fixtures/sample/gt.json").read_text())["annotations"])
DETECTIONS = _boxes(json.loads((ROOT / "fixtures/sample/dt.json").read_text()))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def write_all(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write(folder / name, text)
    return folder


def rewrite(path, change):
    """Change the bytes of a file, or of each file in a folder."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        file.write_bytes(change(file.read_bytes()))
    return path


def _grouped(boxes, key=lambda box: box.image):
    groups = defaultdict(list)
    for box in boxes:
        groups[key(box)].append(box)
    return groups.items()


def _lines(boxes, fields):
    return "".join(" ".join(map(str, fields(box))) + "\n" for box in boxes)


def per_image(place, boxes, fields):
    return write_all(place, {f"{key}.txt": _lines(own, fields) for key, own in _grouped(boxes)})


def results(boxes, image_id=lambda image: IMAGES.index(image) + 1, class_id=lambda n: n + 1):
    return [
        {"image_id": image_id(box.image), "category_id": class_id(box.label), "bbox": box.xywh}
        | ({} if box.score is None else {"score": box.score})
        for box in boxes
    ]


def dataset(boxes):
    return {
        "images": [
            {"id": number, "file_name": f"val/{image}.jpg", "width": WIDTH, "height": HEIGHT}
            for number, image in enumerate(IMAGES, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)],
        "annotations": [
            record | {"id": number, "area": record["bbox"][2] * record["bbox"][3], "iscrowd": 0}
            for number, record in enumerate(results(boxes), 1)
        ],
    }


def coco(place, boxes):
    return write(place.with_suffix(".json"), json.dumps(dataset(boxes)))


def text(place, boxes):
    return per_image(place, boxes, lambda box: [box.name, *box.scores, *box.corners])


def yolo(place, boxes):
    return per_image(place, boxes, lambda box: [box.label, *box.fractions, *box.scores])


def yolo_outlines(place, boxes):
    def fields(box):
        ring = [number / side for number, side in zip(box.ring, [WIDTH, HEIGHT] * 4, strict=True)]
        return [box.label, *ring, *box.scores]

    return per_image(place, boxes, fields)


def dota(place, boxes):
    folder = per_image(place, boxes, lambda box: [*box.ring, box.name, *(box.scores or [0])])
    return rewrite(folder, lambda content: b"imagesource:GoogleEarth\ngsd:0.14\n" + content)


def per_class(place, boxes, prefix="comp4_det_test_", shape=lambda box: box.corners):
    files = {
        f"{prefix}{name}.txt": _lines(own, lambda box: [box.image, box.score, *shape(box)])
        for name, own in _grouped(boxes, lambda box: box.name)
    }
    return write_all(place, files)


def task1(place, boxes):
    return per_class(place, boxes, "Task1_", lambda box: box.ring)


def voc(place, boxes):
    def element(box):
        pairs = zip(("xmin", "ymin", "xmax", "ymax"), box.corners, strict=True)
        corners = "".join(f"<{tag}>{number}</{tag}>" for tag, number in pairs)
        score = "".join(f"<score>{score}</score>" for score in box.scores)
        return (
            f"<object><name>{escape(box.name)}</name>{score}<bndbox>{corners}</bndbox></object>\n"
        )

    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    files = {
        f"{image}.xml": f"<annotation>\n{size}\n{''.join(map(element, own))}</annotation>\n"
        for image, own in _grouped(boxes)
    }
    return write_all(place, files)


def cvat(place, boxes):
    def element(box):
        corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*box.corners)
        score = "".join(f'<attribute name="score">{score}</attribute>' for score in box.scores)
        return f"<box label={quoteattr(box.name)} {corners}>{score}</box>\n"

    images = "".join(
        f'<image name="{image}.png" width="{WIDTH}" height="{HEIGHT}">\n'
        f"{''.join(map(element, own))}</image>\n"
        for image, own in _grouped(boxes)
    )
    return write(place.with_suffix(".xml"), f"<annotations>\n{images}</annotations>\n")


def labelme(place, boxes):
    def shape(box):
        x1, y1, x2, y2 = box.corners
        points = [[x2, y1], [x1, y2]]
        return {"label": box.name, "shape_type": "rectangle", "points": points, "score": box.score}

    size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    files = {
        f"{image}.json": json.dumps({"shapes": [*map(shape, own)], **size}, indent=1)
        for image, own in _grouped(boxes)
    }
    return write_all(place, files)


def columns(boxes):
    rows = [[f"{box.image}.jpg", box.name, *box.corners, *box.scores] for box in boxes]
    names = ["image", "label", "xmin", "ymin", "xmax", "ymax", "score"]
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=False))


def sheet(path, table, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = [list(table), *zip(*table.values(), strict=True)]
        csv.writer(file, lineterminator="\n", **dialect).writerows(rows)
    return path


def comma_separated(place, boxes):
    return sheet(place.with_suffix(".csv"), columns(boxes))


def tab_separated(place, boxes):
    return sheet(place.with_suffix(".tsv"), columns(boxes), delimiter="\t")


def open_images(place, boxes):
    table = columns(boxes)
    fractions = {
        name: [number / side for number in table[name.lower()]]
        for name, side in {"XMin": WIDTH, "XMax": WIDTH, "YMin": HEIGHT, "YMax": HEIGHT}.items()
    }
    last = {"Score": table["score"]} if "score" in table else {"IsGroupOf": [0] * len(boxes)}
    first = {"ImageID": [box.image for box in boxes], "LabelName": table["label"]}
    return sheet(place.with_suffix(".csv"), first | fractions | last)


def frame(_place, boxes):
    import pandas

    return pandas.DataFrame(columns(boxes))


def parquet(place, boxes):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns(boxes)), place.with_suffix(".parquet"))
    return place.with_suffix(".parquet")


def ultralytics(place, boxes, class_id=lambda label: label + 1):
    return write(place.with_suffix(".json"), json.dumps(results(boxes, int, class_id)))
