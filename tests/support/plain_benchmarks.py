"""KITTI, CrowdHuman and VisDrone in plain loops, step by step as their rules go."""

import functools
import itertools
import json
import math

import numpy as np
import shapely

LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NEIGHBOURS = {"Car": "Van", "Pedestrian": "Person_sitting"}


def shared_area(one, other):
    width = min(one[2], other[2]) - max(one[0], other[0])
    return max(width, 0) * max(min(one[3], other[3]) - max(one[1], other[1]), 0)


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def _kitti_lines(path):
    return [
        (name, *map(float, rest)) for name, *rest in map(str.split, path.read_text().splitlines())
    ]


@functools.cache
def _footprint(line):
    width, length, x, _, z, turn = line[9:15]
    cos, sin = math.cos(turn), math.sin(turn)
    corners = [(u * length / 2, v * width / 2) for u, v in ((1, 1), (1, -1), (-1, -1), (-1, 1))]
    return shapely.Polygon([(x + u * cos + v * sin, z - u * sin + v * cos) for u, v in corners])


@functools.cache
def _kitti_overlap(dt, gt, iou_type):
    if iou_type == "bbox":
        shared, sizes = shared_area(dt[4:8], gt[4:8]), [area(dt[4:8]), area(gt[4:8])]
    else:
        shared = _footprint(dt).intersection(_footprint(gt)).area
        sizes = [each[9] * each[10] for each in (dt, gt)]
    if iou_type == "3d":
        shared *= max(min(dt[12], gt[12]) - max(dt[12] - dt[8], gt[12] - gt[8]), 0)
        sizes = [sizes[0] * dt[8], sizes[1] * gt[8]]
    return shared / (sizes[0] if gt[0] == "DontCare" else sum(sizes) - shared)


def _kitti_frame(labels, results, name, level, iou_type, threshold, cut):
    """The true positives' scores and similarities, the false positives, and the objects."""
    height, occlusion, truncation = LEVELS[level]
    short = {at for at, dt in enumerate(results) if abs(dt[7] - dt[5]) < height}
    free = [at for at, dt in enumerate(results) if dt[0] == name or at in short]
    free = [at for at in free if cut is None or results[at][15] >= cut]
    found, objects = [], 0
    for gt in (gt for gt in labels if gt[0] in (name, NEIGHBOURS.get(name))):
        is_clear = gt[7] - gt[5] > height and gt[2] <= occlusion and gt[1] <= truncation
        objects += (is_counted := gt[0] == name and is_clear)
        overlaps = {at: _kitti_overlap(results[at], gt, iou_type) for at in free}
        near = [at for at in free if overlaps[at] > threshold]
        if not near:
            continue
        if cut is None:
            best = max(near, key=lambda at: results[at][15])
        else:
            best = max(near, key=lambda at: -1 if at in short else overlaps[at])
        free.remove(best)
        if is_counted and best not in short:
            found.append((results[best][15], (1 + math.cos(gt[3] - results[best][3])) / 2))
    regions = [gt for gt in labels if gt[0] == "DontCare"]
    false = sum(
        all(_kitti_overlap(results[at], region, iou_type) <= threshold for region in regions)
        for at in set(free) - short
    )
    return found, false, objects


def kitti(folder, name, level, iou_type, threshold):
    """The 41 samples of precision, and those of orientation similarity."""
    paths = sorted((folder / "label_2").iterdir())
    frames = [(_kitti_lines(path), _kitti_lines(folder / "results" / path.name)) for path in paths]

    def run(cut):
        each = [_kitti_frame(*frame, name, level, iou_type, threshold, cut) for frame in frames]
        found, false, objects = zip(*each, strict=True)
        return [*itertools.chain(*found)], sum(false), sum(objects)

    noted, _, objects = run(None)
    samples, recall = [], 0
    for rank, (cut, _) in enumerate(sorted(noted, reverse=True), 1):
        if rank < len(noted) and (rank + 1) / objects - recall < recall - rank / objects:
            continue
        recall += 1 / 40
        found, false, _ = run(cut)
        samples.append(
            np.array([len(found), sum(each[1] for each in found)]) / (len(found) + false)
        )
    samples += [np.zeros(2)] * (41 - len(samples))
    return np.array([np.max(samples[at:], axis=0) for at in range(41)]).T


def crowdhuman(gt_path, dt_path, key):
    """AP, the miss rate and recall."""
    results = {each["ID"]: each for each in map(json.loads, dt_path.read_text().splitlines())}
    labels = [*map(json.loads, gt_path.read_text().splitlines())]
    ranked, objects = [], 0
    for image in labels:
        record = results[image["ID"]]
        limits = np.array([record["width"], record["height"]] * 2) - (1, 1, 0, 0)

        def clipped(box, limits=limits):
            return np.clip([*box[:2], box[0] + box[2], box[1] + box[3]], 0, limits).tolist()

        free, ignored = [], []
        for gt in image["gtboxes"]:
            marks = [gt["extra"]["ignore"], key == "hbox" and gt["head_attr"]["ignore"]]
            (ignored if gt["tag"] != "person" or any(marks) else free).append(clipped(gt[key]))
        objects += len(free)
        for dt in sorted(record["dtboxes"], key=lambda dt: -dt["score"]):
            box = clipped(dt["box"])
            ious = [(s := shared_area(box, gt)) / (area(box) + area(gt) - s + 1e-6) for gt in free]
            if max(ious, default=0) > 0.5:
                del free[ious.index(max(ious))]
                ranked.append((dt["score"], True))
            elif all(shared_area(box, gt) / (area(box) + 1e-6) <= 0.5 for gt in ignored):
                ranked.append((dt["score"], False))
    is_tp = np.array([each[1] for each in sorted(ranked, key=lambda each: -each[0])])
    recall, precision = is_tp.cumsum() / objects, is_tp.cumsum() / np.arange(1, len(is_tp) + 1)
    rates = (~is_tp).cumsum() / len(labels)
    levels = [0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1]
    points = [next((at for at, rate in enumerate(rates) if rate >= each), -1) for each in levels]
    ap = (np.diff(recall) * (precision[1:] + precision[:-1]) / 2).sum()
    return [ap, np.prod(1 - recall[points]) ** (1 / 9), recall[-1]]


def _outside_regions(rows, regions, width, height):
    pixels = np.zeros((height + 1, width + 1), bool)
    for x, y, w, h in np.maximum(regions[:, :4], 1).astype(int):
        pixels[y : y + h + 1, x : x + w + 1] = True
    kept = []
    for row in rows:
        x, y, w, h = (max(math.floor(each + 0.5), 1) for each in row[:4])
        x, y = min(x, width), min(y, height)
        if pixels[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() / (w * h) < 0.5:
            kept.append([row[0], row[1], row[0] + row[2], row[1] + row[3], *row[4:6]])
    return kept


def _visdrone_class(images, label, threshold, cap):
    ranked, objects = [], 0
    for labels, results in images:
        own = [gt for gt in labels if gt[5] == label]
        objects += len(own)
        free = [gt for gt in reversed(own) if gt[4]]
        for dt in sorted((dt for dt in results[:cap] if dt[5] == label), key=lambda dt: -dt[4]):
            ious = [(s := shared_area(dt, gt)) / (area(dt) + area(gt) - s) for gt in free]
            if max(ious, default=0) >= threshold:
                del free[ious.index(max(ious))]
                ranked.append((dt[4], True))
            elif all(shared_area(dt, gt) / area(dt) < threshold for gt in own if not gt[4]):
                ranked.append((dt[4], False))
    is_tp = np.array([each[1] for each in sorted(ranked, key=lambda each: -each[0])], bool)
    precision = is_tp.cumsum() / np.arange(1, len(is_tp) + 1)
    return sum(
        precision[at:].max() for at in np.flatnonzero(is_tp)
    ) / objects, is_tp.sum() / objects


def visdrone(folder):
    """The seven figures."""
    sizes, images = json.loads((folder / "sizes.json").read_text()), []
    for path in sorted((folder / "annotations").iterdir()):
        sides = [np.loadtxt(each, delimiter=",") for each in (path, folder / "results" / path.name)]
        regions = sides[0][sides[0][:, 5] == 0]
        images.append([_outside_regions(rows, regions, *sizes[path.stem]) for rows in sides])
    held = [label for labels, _ in images for label in {gt[5] for gt in labels} - {0, 11}]
    of_class = functools.cache(functools.partial(_visdrone_class, images))
    figures = np.mean(
        [
            [
                [of_class(label, 0.5 + step * 0.05, cap) for step in range(10)]
                for cap in (1, 10, 100, 500)
            ]
            for label in held
        ],
        axis=0,
    )
    ap = figures[-1, :, 0]
    return [ap.mean(), ap[0], ap[5], *figures[..., 1].mean(axis=1)]
