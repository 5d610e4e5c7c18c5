"""nuScenes' ground truth, from ten of the data set's tables."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data import Annotations, Classes, Id, Images, Origin, Table
from detmap.data.columns import Ragged
from detmap.data.options import Options
from detmap.geometry import CUBOID
from detmap.io.readers.hints import hint
from detmap.io.readers.nuscenes.records import ATTRIBUTES, BOX_FIELDS, CLASSES, NONE, Records
from detmap.native import Flags, FloatGrid, Floats, Indices
from detmap.parsing import is_file, opened, read_json
from detmap.parsing.scanner import Document, Source
from detmap.parsing.scanner.records import NUMBER, TEXT, list_of
from detmap.utils import InputError

RACK = "bicycle_rack"  # not scored, but cycles in one are removed
CLASS_OF_CATEGORY = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    "vehicle.bus.bendy": "bus",
    "vehicle.bus.rigid": "bus",
    "vehicle.construction": "construction_vehicle",
    **{
        f"human.pedestrian.{kind}": "pedestrian"
        for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
    "static_object.bicycle_rack": RACK,
}
ANNOTATION_FIELDS = {
    **BOX_FIELDS,
    **dict.fromkeys(("token", "sample_token", "instance_token", "attribute_tokens"), TEXT),
    **dict.fromkeys(("prev", "next"), TEXT),
    **dict.fromkeys(("num_lidar_pts", "num_radar_pts"), NUMBER),
}
NAMED = {"token": TEXT, "name": TEXT}
KNOWN_SPLITS = {"mini_val": ["scene-0103", "scene-0916"]}
LONGEST_GAP = 1.5  # seconds to a neighbouring annotation, beyond which a velocity is unknown
MICROSECOND = 1e-6


def read_tables(folder: str, options: Options) -> Annotations:
    samples = _table(folder, "sample", {"token": TEXT, "scene_token": TEXT, "timestamp": NUMBER})
    scenes = _table(folder, "scene", NAMED)
    scene_of = np.array(scenes.names("name"), object)[
        samples.follow("scene_token", scenes, "scene")
    ]
    ego = _ego_positions(folder, samples)
    records = _table(folder, "sample_annotation", ANNOTATION_FIELDS)
    sample = records.follow("sample_token", samples, "sample")
    names = [*CLASSES, RACK] if options.protocol.by_distance else [*CLASSES]
    label = _labels(folder, records, names)
    is_chosen = _in_split(folder, scene_of, options.split)
    is_kept = (label != NONE) & is_chosen[sample]

    cuboids = records.cuboids()
    points = records.numbers("num_lidar_pts") + records.numbers("num_radar_pts")
    shapes = {
        CUBOID: cuboids,
        "velocity": _velocities(records, cuboids, samples.numbers("timestamp")[sample]),
        "attribute": _attributes(folder, records, is_kept & (label < len(CLASSES))),
        "rotation": records.numbers("rotation"),
        "points": points,
    }
    table = Table(sample, label, np.full((len(sample), 4), np.nan), "xyxy", shapes=shapes)
    tokens: list[Id] = [*samples.names("token")]
    of_samples = functools.partial(_sample_attributes, tokens, scene_of, ego)
    distances = np.hypot(*(cuboids[:, :2] - ego[sample]).T).round(2)
    origin = Origin(
        folder,
        "nuscenes",
        records.locate,
        functools.partial(_object_attributes, distances, points),
        class_numbers="name",
        names_corners=True,
        image_entry="list",
        mixes_splits=True,
    )
    unseen = np.count_nonzero(is_kept & (points == 0))
    return Annotations(
        origin,
        Images(tokens, listed=is_chosen, attributes=of_samples),
        Classes([*names], names),
        table.take(np.flatnonzero(is_kept)),
        notes=hint("nuScenes", folder, options.protocol, unseen, "objects without points"),
    )


def _table(folder: str, name: str, kinds: Mapping[str, int]) -> Records:
    path = os.path.join(folder, f"{name}.json")
    if not is_file(path):
        raise InputError(
            f"{folder} has no {name}.json. Name the folder of nuScenes' tables, such as "
            "v1.0-trainval, with all of them in it."
        )
    with opened(path) as file:
        document = Document(Source(file, path))
        fields = document.array_fields(kinds)
        document.expect(b"")
    return Records(fields, functools.partial(_place, path))


def _place(path: str, row: int) -> str:
    return f"{path}, record {row + 1}"


def _ego_positions(folder: str, samples: Records) -> FloatGrid:
    """Where the vehicle was at each sample's key frame of the top lidar."""
    sensors = _table(folder, "sensor", {"token": TEXT, "channel": TEXT})
    mounts = _table(folder, "calibrated_sensor", {"token": TEXT, "sensor_token": TEXT})
    is_lidar = np.array([name == "LIDAR_TOP" for name in sensors.names("channel")], bool)
    is_lidar = is_lidar[mounts.follow("sensor_token", sensors, "sensor")]
    keys = ("sample_token", "ego_pose_token", "calibrated_sensor_token", "is_key_frame")
    frames = _table(folder, "sample_data", dict.fromkeys(keys, TEXT))
    rows = np.flatnonzero(
        is_lidar[frames.follow("calibrated_sensor_token", mounts, "calibrated_sensor")]
        & (frames.choices("is_key_frame", (False, True)) == 1)
    )
    sample = samples.rows_of(frames.text("sample_token").take(rows))
    pose_tokens = frames.text("ego_pose_token").take(rows)
    del frames  # in the full release, this table and the next have millions of records
    poses = _table(folder, "ego_pose", {"token": TEXT, "translation": list_of(3)})
    pose = poses.rows_of(pose_tokens)
    is_linked = (sample != NONE) & (pose != NONE)
    positions = np.full((len(samples), 2), np.nan)
    positions[sample[is_linked]] = poses.numbers("translation")[pose[is_linked], :2]
    if (is_unknown := np.isnan(positions[:, 0])).any():
        raise InputError(
            f"{samples.locate(int(is_unknown.argmax()))}: the sample has no key frame of LIDAR_TOP "
            "with an ego pose. Are all the tables from one release?"
        )
    return positions


def _labels(folder: str, records: Records, names: list[str]) -> Indices:
    """Each annotation's position among the names, or NONE."""
    categories = _table(folder, "category", NAMED)
    instances = _table(folder, "instance", {"token": TEXT, "category_token": TEXT})
    classes = map(CLASS_OF_CATEGORY.get, categories.names("name"))
    label = np.array([names.index(each) if each in names else NONE for each in classes], np.int32)
    label = label[instances.follow("category_token", categories, "category")]
    return label[records.follow("instance_token", instances, "instance")]


def _in_split(folder: str, scene_of: np.ndarray, split: str | None) -> Flags:
    if split is None:
        return np.ones(len(scene_of), bool)
    path = os.path.join(folder, "splits.json")
    custom = read_json(path) if is_file(path) else {}
    splits = (custom if isinstance(custom, dict) else {}) | KNOWN_SPLITS
    if not isinstance(scenes := splits.get(split), list):
        raise InputError(
            f"the tables of {folder} do not say which scenes are in {split!r}. Leave out --split, "
            f"and the samples that the results name are scored; or list the scenes in {path}."
        )
    wanted = set(map(str, scenes))
    return np.array([scene in wanted for scene in scene_of], bool)


def _velocities(records: Records, cuboids: FloatGrid, timestamps: Floats) -> FloatGrid:
    """The move between an annotation's neighbours, with itself in place of a missing one."""
    own = np.arange(len(records))
    before, after = (
        records.follow(key, records, "sample_annotation", may_be_empty=True)
        for key in ("prev", "next")
    )
    neighbours = (before != NONE).astype(np.int64) + (after != NONE)
    before, after = (np.where(rows == NONE, own, rows) for rows in (before, after))
    seconds = MICROSECOND * timestamps  # scaled before subtracting, as the devkit rounds
    elapsed = seconds[after] - seconds[before]
    elapsed[(elapsed == 0) | (elapsed > LONGEST_GAP * neighbours)] = np.nan
    return (cuboids[after, :2] - cuboids[before, :2]) / elapsed[:, None]


def _attributes(folder: str, records: Records, is_scored: Flags) -> np.ndarray:
    """Each annotation's position in `ATTRIBUTES`; past them for another name, or NONE."""
    table = _table(folder, "attribute", NAMED)
    known = [
        ATTRIBUTES.index(name) if name in ATTRIBUTES else len(ATTRIBUTES)
        for name in table.names("name")
    ]
    codes, lists = records.distinct("attribute_tokens")
    is_single = np.array([isinstance(each, list) and len(each) == 1 for each in lists], bool)
    tokens = [
        json.dumps(each[0] if single else "").encode()
        for each, single in zip(lists, is_single, strict=True)
    ]
    rows = table.rows_of(Ragged.from_rows(tokens, np.uint8))
    is_empty = np.array([each == [] for each in lists], bool)
    if (is_wrong := ((rows == NONE) & ~is_empty)[codes] & is_scored).any():
        raise InputError(
            f'{records.locate(int(is_wrong.argmax()))}: "attribute_tokens" must be empty, or hold '
            "one token of attribute.json"
        )
    return np.array([*known, NONE], np.int8)[rows][codes]


def _sample_attributes(tokens: list[Id], scenes: np.ndarray, ego: FloatGrid) -> dict[Id, Any]:
    return {
        token: {"scene": scene, "ego_x": x, "ego_y": y}
        for token, scene, (x, y) in zip(tokens, scenes, ego.tolist(), strict=True)
    }


def _object_attributes(distances: Floats, points: Floats) -> dict[str, list[Any]]:
    return {"distance": distances.tolist(), "points": points.tolist()}
