"""Seeded street scenes, written as KITTI's files and as nuScenes' tables and results."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

# Each class's share of the labels, and its usual height, width and length.
KITTI_CLASSES = {
    "Car": (0.5, 1.5, 1.6, 3.9),
    "Pedestrian": (0.16, 1.8, 0.6, 0.8),
    "Cyclist": (0.12, 1.7, 0.6, 1.8),
    "Van": (0.06, 2.1, 1.9, 5.0),
    "Person_sitting": (0.02, 1.3, 0.6, 0.8),
    "Truck": (0.02, 3.2, 2.6, 10.0),
    "DontCare": (0.12, 1.5, 1.6, 3.9),
}
REPORTED_AS = {"Van": "Car", "Person_sitting": "Pedestrian", "DontCare": "Car"}
FOCAL_LENGTH, IMAGE_CENTRE = 720, (620, 180)

# Each category's class in the results, and its usual width, length and height.
CATEGORIES = {
    "vehicle.car": ("car", 1.9, 4.6, 1.7),
    "vehicle.truck": ("truck", 2.5, 6.9, 2.8),
    "vehicle.bus.rigid": ("bus", 2.9, 11.0, 3.5),
    "vehicle.trailer": ("trailer", 2.9, 12.0, 3.9),
    "vehicle.construction": ("construction_vehicle", 2.8, 6.4, 3.2),
    "human.pedestrian.adult": ("pedestrian", 0.7, 0.7, 1.8),
    "vehicle.motorcycle": ("motorcycle", 0.8, 2.1, 1.5),
    "vehicle.bicycle": ("bicycle", 0.6, 1.7, 1.3),
    "movable_object.trafficcone": ("traffic_cone", 0.4, 0.4, 1.1),
    "movable_object.barrier": ("barrier", 2.5, 0.5, 1.0),
    "static_object.bicycle_rack": ("bicycle", 15.0, 25.0, 2.0),  # large, so that some hold cycles
    "animal": ("pedestrian", 0.4, 0.9, 0.6),
}
ATTRIBUTES = ("vehicle.moving", "vehicle.parked", "pedestrian.moving", "cycle.with_rider")
NUSCENES_RELEASE, NUSCENES_SPLIT = "v1.0-trainval", "generated"
SECONDS_PER_SAMPLE = 0.5


def write_kitti(folder: Path, frames: int, objects: int, detections: int, seed: int = 0) -> None:
    """`label_2` and `results`, with about so many objects and detections in each frame."""
    rng = np.random.default_rng(seed)
    names, specs = list(KITTI_CLASSES), np.array(list(KITTI_CLASSES.values()))
    (folder / "label_2").mkdir(parents=True)
    (folder / "results").mkdir()

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        """Classes, and height, width, length, x, y, z and rotation."""
        label = rng.choice(len(names), count, p=specs[:, 0])
        place = rng.uniform((-15, 1.4, 6, -np.pi), (15, 1.9, 60, np.pi), (count, 4))
        return label, np.hstack([specs[label, 1:] * rng.normal(1, 0.05, (count, 3)), place])

    def fields(boxes: np.ndarray) -> list[list[float]]:
        """Alpha and the box in the picture, before the 3D box."""
        height, width, length, x, y, z, rotation = boxes.T
        span = (np.abs(length * np.cos(rotation)) + np.abs(width * np.sin(rotation))) / 2
        corners = np.array([x - span, y - height, x + span, y]) * FOCAL_LENGTH / z
        pixels = corners.T + np.tile(IMAGE_CENTRE, 2)
        return np.column_stack([rotation - np.arctan2(x, z), pixels, boxes]).tolist()

    for frame in range(frames):
        label, boxes = draw(rng.poisson(objects))
        lines = []
        for each, row in zip(label, fields(boxes), strict=True):
            hidden = [rng.choice([0, 0, 0, 0.15, 0.3, 0.6]), rng.choice([0, 0, 0, 1, 2, 3])]
            if names[each] == "DontCare":
                hidden, row = [-1, -1], [-10, *row[1:5], -1, -1, -1, -1000, -1000, -1000, -10]
            lines.append(("%s %.2f %d" + " %.2f" * 12 + "\n") % (names[each], *hidden, *row))
        (folder / "label_2" / f"{frame:06}.txt").write_text("".join(lines), encoding="utf-8")

        seen = np.arange(len(label)).repeat(rng.choice([0, 1, 1, 1, 2], len(label)))
        errors = rng.normal(0, 0.06, (len(seen), 7))
        stray_label, strays = draw(max(detections - len(seen), 0))
        reported = [
            REPORTED_AS.get(names[each], names[each]) for each in (*label[seen], *stray_label)
        ]
        reported = [name if rng.random() > 0.05 else "Cyclist" for name in reported]
        scores = np.append(rng.beta(4, 2, len(seen)), rng.beta(1, 5, len(strays))).round(3)
        rows = zip(reported, fields(np.vstack([boxes[seen] + errors, strays])), scores, strict=True)
        lines = [("%s -1 -1" + " %.4f" * 13 + "\n") % (name, *row, s) for name, row, s in rows]
        (folder / "results" / f"{frame:06}.txt").write_text("".join(lines), encoding="utf-8")


def write_nuscenes(
    folder: Path, scenes: int, samples: int, objects: int, detections: int, seed: int = 0
) -> None:
    """The tables and `results.json`: `samples` to a scene, with so many boxes in each."""
    rng, serial = np.random.default_rng(seed), itertools.count(1)
    names = "scene sample sample_annotation instance sample_data ego_pose category attribute"
    names += " sensor calibrated_sensor log map visibility"
    tables: dict[str, list[dict[str, Any]]] = {name: [] for name in names.split()}

    def add(table: str, **fields: Any) -> dict[str, Any]:
        token = f"{next(serial) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"
        tables[table].append({"token": token, **fields})
        return tables[table][-1]

    categories = [add("category", name=name)["token"] for name in CATEGORIES]
    attributes = [add("attribute", name=name)["token"] for name in ATTRIBUTES]
    log = add("log", location="nowhere")["token"]
    add("map", log_tokens=[log], filename="")
    mounts = [
        add("calibrated_sensor", sensor_token=add("sensor", channel=name, modality=kind)["token"])
        for name, kind in (("LIDAR_TOP", "lidar"), ("CAM_FRONT", "camera"))
    ]
    usual_sizes = np.array([spec[1:] for spec in CATEGORIES.values()])

    def draw(count: int, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Categories, and x, y, z, width, length, height, yaw and velocity."""
        label = rng.integers(len(CATEGORIES), size=count)
        place = rng.uniform((-45, -45, 0.5), (45, 45, 1.5), (count, 3)) + np.append(centre, 0)
        sizes = usual_sizes[label] * rng.uniform(0.8, 1.2, (count, 3))
        yaw, velocity = rng.uniform(-np.pi, np.pi, count), rng.normal(0, 0.5, (count, 2))
        return label, np.column_stack([place, sizes, yaw, velocity])

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "results.json").open("w", encoding="utf-8") as results:
        results.write('{"meta": {"use_lidar": true, "use_camera": false}, "results": {')
        for scene_number in range(scenes):
            scene = add("scene", name=f"scene-{scene_number:04}", log_token=log)["token"]
            ego = rng.uniform(200, 2000, 2)
            label, boxes = draw(objects, ego)
            instances = [add("instance", category_token=categories[each]) for each in label]
            latest: dict[int, dict[str, Any]] = {}
            for step in range(samples):
                time = 1_533_000_000_000_000 + step * 500_000 + int(rng.integers(999))
                sample = add("sample", scene_token=scene, timestamp=time)["token"]
                ego, boxes[:, :2] = ego + 0.2, boxes[:, :2] + boxes[:, 7:] * SECONDS_PER_SAMPLE
                # Only the first of these is the lidar's key frame.
                for offset, (mount, is_key) in enumerate([(0, True), (1, True), (0, False)]):
                    pose = add("ego_pose", translation=[*(ego + 9 * offset).tolist(), 0.0])
                    add(
                        "sample_data",
                        sample_token=sample,
                        ego_pose_token=pose["token"],
                        calibrated_sensor_token=mounts[mount]["token"],
                        is_key_frame=is_key,
                    )
                visible = np.flatnonzero(rng.random(objects) < 0.8)
                for row in visible.tolist():
                    before = latest.get(row, {"token": ""})
                    latest[row] = add(
                        "sample_annotation",
                        sample_token=sample,
                        instance_token=instances[row]["token"],
                        attribute_tokens=attributes[row % 5 : row % 5 + 1],
                        **_pose(boxes[row].tolist()),
                        prev=before["token"],
                        next="",
                        num_lidar_pts=int(rng.integers(9)),
                        num_radar_pts=int(rng.integers(2)),
                    )
                    before["next"] = latest[row]["token"]
                seen = visible.repeat(rng.choice([0, 1, 1, 1, 2], len(visible)))[:detections]
                found = boxes[seen] + rng.normal(0, 1, (len(seen), 9)) * rng.gamma(
                    2, 0.2, (len(seen), 1)
                )
                found[:, 3:6] = boxes[seen, 3:6] * rng.uniform(0.8, 1.2, (len(seen), 3))
                stray_label, strays = draw(detections - len(seen), ego)
                scores = np.append(rng.beta(4, 2, len(seen)), rng.beta(1, 12, len(strays)))
                listing = _result_boxes(
                    sample, np.append(label[seen], stray_label), np.vstack([found, strays]), scores
                )
                separator = ", " if scene_number or step else ""
                results.write(f'{separator}"{sample}": {json.dumps(listing)}')
        results.write("}}")

    (folder / NUSCENES_RELEASE).mkdir()
    splits = {NUSCENES_SPLIT: [scene["name"] for scene in tables["scene"]]}
    for name, content in {**tables, "splits": splits}.items():
        text = json.dumps(content, indent=0)
        (folder / NUSCENES_RELEASE / f"{name}.json").write_text(text, encoding="utf-8")


def _pose(box: list[float]) -> dict[str, list[float]]:
    rotation = [float(np.cos(box[6] / 2)), 0.0, 0.0, float(np.sin(box[6] / 2))]
    return {"translation": box[:3], "size": box[3:6], "rotation": rotation}


def _result_boxes(
    sample: str, label: np.ndarray, boxes: np.ndarray, scores: np.ndarray
) -> list[dict[str, Any]]:
    """Scores have three decimals, so that many tie."""
    classes, attributes = [spec[0] for spec in CATEGORIES.values()], (*ATTRIBUTES, "")
    rows = zip(label.tolist(), boxes.tolist(), (scores + 0.001).round(3).tolist(), strict=True)
    return [
        {
            "sample_token": sample,
            **_pose(box),
            "velocity": box[7:],
            "detection_name": classes[each],
            "detection_score": score,
            "attribute_name": attributes[row % len(attributes)],
        }
        for row, (each, box, score) in enumerate(rows)
    ]
