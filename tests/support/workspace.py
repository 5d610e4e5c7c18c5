"""A team's working folder, made from the samples, in which the manual's recipes run as written."""

import json
import random
import shutil
from collections import defaultdict
from pathlib import Path

from tests.conftest import FIXTURES
from tests.support.format_writers import write, write_all

SAMPLE = FIXTURES / "sample"


def load(name):
    return json.loads((SAMPLE / f"{name}.json").read_text())


def yolo_files(truth, records):
    images = {image["id"]: image for image in truth["images"]}
    index = {category["id"]: number for number, category in enumerate(truth["categories"])}
    files = defaultdict(str)
    for record in records:
        image, (x, y, w, h) = images[record["image_id"]], record["bbox"]
        sides = (image["width"], image["height"]) * 2
        box = [each / side for each, side in zip((x + w / 2, y + h / 2, w, h), sides, strict=True)]
        numbers = [index[record["category_id"]], *box, *[record.get("score")] * ("score" in record)]
        files[f"{Path(image['file_name']).stem}.txt"] += (
            f"{' '.join(map('{:g}'.format, numbers))}\n"
        )
    return files


def shaken(detections, seed, amount):
    """Move each box and score a little, as another seed or a quantised model would."""
    chance = random.Random(seed)
    return [
        {
            "image_id": each["image_id"],
            "category_id": each["category_id"],
            "bbox": [side + amount * chance.uniform(0, 1) for side in each["bbox"]],
            "score": each["score"] * (1 - amount * chance.uniform(0, 0.05)),
        }
        for each in detections
    ]


def make_workspace(folder):
    truth, first, second = map(load, ("gt", "dt", "dt_b"))
    shutil.copytree(SAMPLE / "images", folder / "images" / "val")
    names = [category["name"] for category in truth["categories"]]
    write(folder / "data.yaml", f"val: images/val\nnames: [{', '.join(names)}]\n")
    objects = [each for each in truth["annotations"] if not each.get("iscrowd")]
    write_all(folder / "labels" / "val", yolo_files(truth, objects))
    write_all(folder / "runs" / "detect" / "val" / "labels", yolo_files(truth, first))

    for name, source in (("videos", "gt"), ("old", "a"), ("new", "b")):
        shutil.copytree(FIXTURES / "tracking" / source, folder / name)
    shutil.copy(FIXTURES / "decisions-v1.csv", folder / "label-decisions.csv")

    files = {
        "gt.json": truth,
        "image_info.json": {key: truth[key] for key in ("images", "categories")},
        "results.json": first,
        "fp32.json": second,
        "int8.json": shaken(second, 0, 0.5),
        "epoch0.json": first,
        "epoch1.json": second,
    }
    for name in ("day", "night"):
        images = [image for image in truth["images"] if image["lighting"] == name]
        ids = {image["id"] for image in images}
        labels = [each for each in truth["annotations"] if each["image_id"] in ids]
        files[f"sets/{name}/gt.json"] = truth | {"images": images, "annotations": labels}
        for model, detections in (("baseline", first), ("ours", second)):
            own = [each for each in detections if each["image_id"] in ids]
            for seed in range(3):
                files[f"results/{model}/seed{seed}/{name}.json"] = shaken(own, seed, 0.5)
    write_all(folder, {name: json.dumps(content) for name, content in files.items()})
