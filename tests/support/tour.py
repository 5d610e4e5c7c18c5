"""Small inputs and command lines that reach every command, geometry, reader and kernel.

`python -m tests.support.tour FOLDER` writes them. .ci/figures.py then runs them in each kernel
mode and on each platform.
"""

import contextlib
import inspect
import json
import math
import shutil
import sys
from decimal import Decimal, localcontext
from pathlib import Path

import numpy as np
from PIL import Image

from detmap.geometry import GEOMETRIES
from detmap.protocols import GENERAL_PRESETS
from tests.conftest import ROOT, WITHOUT_CASES
from tests.support import format_writers, tool_writers
from tests.support.format_writers import DETECTIONS, IMAGES, NAMES, OBJECTS, SIZES, write
from tests.support.random_shapes import random_masks
from tests.support.sharding import write_shards

SAMPLE = "fixtures/sample/gt.json fixtures/sample/dt.json"
PAIR = "shapes/gt.json shapes/dt.json"
COMMANDS = [
    f"eval {SAMPLE}",
    f"eval {SAMPLE} --iou-type segm --verify",
    f"eval {PAIR} --nms 0.5",
    f"check {SAMPLE}",
    f"thresholds {PAIR}",
    f"errors {SAMPLE}",
    f"audit {SAMPLE}",
    f"explain {PAIR}",
    f"eval {SAMPLE} --fixes fixtures/decisions-v1.csv",
    f"agree {PAIR} --confidence 0.3",
    "table shapes/gt.json shapes/d{model}.json",
    f"rank {PAIR} shapes/dt_b.json --resamples 200",
    f"compare {PAIR} shapes/dt_b.json --resamples 200",
    f"eval {SAMPLE} --ci --resamples 8",
    f"report {PAIR} --resamples 200 -o out/report.html",
    "convert shapes/gt.json --to csv -o out/gt.csv",
    "metrics psnr fixtures/sample/images/scene_01.jpg fixtures/sample/images/scene_02.jpg",
    "metrics miou maps/gt maps/dt",
    "matches shapes/gt.json shards",
    "matches fixtures/formats/yolo/data.yaml fixtures/formats/yolo/predictions"
    " --image-sizes fixtures/formats/sizes.json",
    "matches roofs.geojson found.geojson --iou-type polygon",
    "matches shapes/gt.json halfway.json",
    "matches shapes/gt.json triples.json --iou-type keypoints",
    "track fixtures/tracking/gt fixtures/tracking/a fixtures/tracking/b",
    "matches lidar/gt lidar/dt --iou-type 3d",
    "matches shapes/wider.txt wider --class-agnostic",
    f"eval {PAIR} --protocol ultralytics-8.4.176 --iou-type obb",
    f"eval {PAIR} --protocol lvis-fixed --max-dets 9",
    *(f"eval {PAIR} --protocol {name}" for name in ("widerface", "widerface-python")),
    f"eval {PAIR} --protocol citypersons --class-map shapes/pedestrians.json",
    "matches formats/mot-0/labels formats/mot-1/labels",
]
BENCHMARKS = {
    "kitti": ("kitti/label_2", "kitti/results"),
    "nuscenes": ("nuscenes/v1.0-trainval", "nuscenes/results.json"),
    "crowdhuman": ("crowdhuman/gt.odgt", "crowdhuman/dt.odgt"),
    "visdrone": ("visdrone/annotations", "visdrone/results"),
}


def every_shape():
    """A COCO set whose records have a box, a mask, a pose, a rotated box and a 3D box."""
    gt, dt = random_masks(11)
    rng = np.random.default_rng(0)
    figure = rng.random((17, 2))
    for record in gt["annotations"] + dt:
        x, y, width, height = record["bbox"]
        points = figure * (width, height) + (x, y) + rng.normal(0, 0.5, (17, 2))
        angle = 0.4 + rng.normal(0, 0.05)
        record["keypoints"] = np.column_stack([points, np.full(17, 2)]).ravel().tolist()
        record["obb"] = [x + width / 2, y + height / 2, width, height, angle]
        record["bbox3d"] = [x, y, rng.normal(0, 0.1), width, height, 2, angle]
    for record in gt["annotations"]:
        record |= {"easy": record["id"] % 2, "medium": 1, "hard": 1, "height": 60, "vis_ratio": 1}
    return gt, dt


def halfway_scores(dt):
    """Scores on and just beside the midpoint of two doubles, where a weak `strtod` misrounds."""
    lines = []
    with localcontext() as context:
        context.prec = 200
        for number, score in enumerate(np.random.default_rng(1).random(60).tolist()):
            middle = (Decimal(score) + Decimal(math.nextafter(score, 1))) / 2
            record = {key: dt[number % len(dt)][key] for key in ("image_id", "category_id", "bbox")}
            text = f"{middle + (number % 3 - 1) * Decimal('1e-90'):f}"
            lines.append(json.dumps(record | {"score": "?"}).replace('"?"', text))
    return f"[{', '.join(lines)}]"


def feature_collection(records):
    features = []
    for record in records:
        x, y, width, height = record["bbox"]
        ring = [[x, y], [x + width, y], [x, y + height], [x, y]]
        properties = {"class": "roof"} | {key: record[key] for key in record.keys() & {"score"}}
        shape = {"type": "Polygon", "coordinates": [ring]}
        features.append({"type": "Feature", "geometry": shape, "properties": properties})
    return {"type": "FeatureCollection", "features": features}


def format_commands(folder):
    """Each writer's file on each side. A side that its format cannot hold is refused alike."""
    write(folder / "names.txt", "\n".join(NAMES))
    write(folder / "sizes.json", json.dumps(SIZES))
    sides = [[box for box in boxes if box.image in IMAGES[:2]] for boxes in (OBJECTS, DETECTIONS)]
    plain = list(map(format_writers.coco, (folder / "gt", folder / "dt"), sides))
    writers = vars(format_writers) | vars(tool_writers)
    for name, writer in writers.items():
        if inspect.isfunction(writer) and writer.__code__.co_varnames[:2] == ("place", "boxes"):
            for side, boxes in enumerate(sides):
                with contextlib.suppress(TypeError):  # it needs scores, or more arguments
                    paths, own_folder = list(plain), folder / f"{name}-{side}"
                    own_folder.mkdir()
                    paths[side] = writer(own_folder / "labels", boxes)
                    gt, dt = (path.relative_to(folder.parent).as_posix() for path in paths)
                    given = "--dt-names formats/names.txt --image-sizes formats/sizes.json"
                    yield f"matches {gt} {dt} {given}"


def write_tour(folder):
    """Write the inputs, and give the command lines, whose paths start from the folder."""
    shutil.copytree(ROOT / "fixtures", folder / "fixtures", ignore=WITHOUT_CASES)
    gt, dt = every_shape()
    files = {"shapes/gt.json": gt, "shapes/dt.json": dt, "shapes/dt_b.json": dt[::2]}
    files["triples.json"] = [
        each | {"keypoints": np.reshape(each["keypoints"], (-1, 3)).tolist()} for each in dt[:20]
    ]
    files["shapes/pedestrians.json"] = {gt["categories"][0]["name"]: "person"}
    files["roofs.geojson"] = feature_collection(gt["annotations"][:8])
    files["found.geojson"] = feature_collection(dt[:20])
    for name, document in files.items():
        write(folder / name, json.dumps(document))
    write(folder / "lidar/gt/a.txt", "1 2 0 4 2 1.5 0.3 van\n")
    write(folder / "lidar/dt/a.txt", "1.2 2 0.1 4 2 1.5 0.35 van 0.9\n")
    write(folder / "shapes/wider.txt", "face 10 10 40 50\n")
    write(folder / "wider/wider.txt", "event/wider.jpg\n1\n11 10 30 41 0.9\n")
    write(folder / "halfway.json", halfway_scores(dt))
    maps = np.random.default_rng(2).integers(0, 4, (2, 6, 5), np.uint8).repeat(9, axis=2)
    for side, labels in zip(("gt", "dt"), maps, strict=True):
        (folder / "maps" / side).mkdir(parents=True)
        Image.fromarray(labels).save(folder / "maps" / side / "a.png")
    write_shards(folder / "shards", dt)

    commands = [*COMMANDS, *(f"eval {PAIR} --protocol {name}" for name in GENERAL_PRESETS)]
    for name in GEOMETRIES:
        commands += [f"{command} {PAIR} --iou-type {name}" for command in ("eval", "matches")]
    for name, paths in BENCHMARKS.items():
        gt_path, dt_path = (f"fixtures/driving/{path}" for path in paths)
        commands.append(f"eval {gt_path} {dt_path} --protocol {name}")
    commands += format_commands(folder / "formats")
    # `matches` writes each box, score and overlap in full, and `--json` each figure.
    return [f"{each} {'-o -' if each.startswith('matches') else '--json'}" for each in commands]


if __name__ == "__main__":
    chosen = Path(sys.argv[1])
    write(chosen / "commands.txt", "\n".join(write_tour(chosen)))
