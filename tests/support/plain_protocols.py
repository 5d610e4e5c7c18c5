"""VOC, DOTA, Open Images and Ultralytics, written from their rules with no thought for speed.

A scene is a list of images. Each has "objects", "detections" and "verified" classes, and each
object or detection is a dict with a "label" and a "shape".
"""

import numpy as np
import shapely

CONFIDENCES = np.linspace(0, 1, 1000)


def box_overlap(found, target, pixel=0, epsilon=0, kind=float, by_area=False):
    found, target, pixel = [kind(each) for each in found], [kind(e) for e in target], kind(pixel)

    def area(left, top, right, bottom):
        return max(right - left + pixel, kind(0)) * max(bottom - top + pixel, kind(0))

    shared = area(*map(max, found[:2], target[:2]), *map(min, found[2:], target[2:]))
    whole = area(*found) if by_area else area(*found) + area(*target) - shared + kind(epsilon)
    return shared / whole if shared else 0


def quad_overlap(found, target):
    found, target = shapely.Polygon(found), shapely.Polygon(target)
    shared = found.intersection(target).area
    return shared / (found.area + target.area - shared) if shared else 0


def best_first(detections):
    return sorted(detections, key=lambda each: -each["score"])


def of_class(records, label):
    return [each for each in records if each["label"] == label]


def best(detection, objects, overlap):
    """The first of the objects that overlap most, and its overlap."""
    overlaps = [overlap(detection["shape"], each["shape"]) for each in objects]
    return (objects[np.argmax(overlaps)], max(overlaps)) if objects else (None, -1)


def curve(verdicts, total):
    """Scores, precision and recall from (score, is a hit) pairs in image order."""
    verdicts = sorted(verdicts, key=lambda each: -each[0])
    hits = np.cumsum([is_tp for _, is_tp in verdicts])
    scores = np.array([score for score, _ in verdicts])
    return scores, hits / np.arange(1, len(hits) + 1), hits / total


def eleven_points(precision, recall):
    return sum(max(precision[recall >= step * 0.1], default=0) / 11 for step in range(11))


def envelope_area(precision, recall):
    steps = np.diff(recall, prepend=0)
    return sum(step * precision[rank:].max() for rank, step in enumerate(steps))


def voc(scene, label, integrate, overlap, passes):
    verdicts, total = [], 0
    for image in scene:
        objects, claimed = of_class(image["objects"], label), set()
        total += sum(not each["difficult"] for each in objects)
        for detection in best_first(of_class(image["detections"], label)):
            target, value = best(detection, objects, overlap)
            if not passes(value):
                verdicts.append((detection["score"], False))
            elif not target["difficult"]:
                verdicts.append((detection["score"], id(target) not in claimed))
                claimed.add(id(target))
    return integrate(*curve(verdicts, total)[1:]) if total else np.nan


def with_pixel(found, target):
    return box_overlap(found, target, pixel=1)


def voc07(scene, label):
    return voc(scene, label, eleven_points, with_pixel, lambda overlap: overlap >= 0.5)


def voc12(scene, label):
    return voc(scene, label, envelope_area, with_pixel, lambda overlap: overlap >= 0.5)


def dota(scene, label):
    return voc(scene, label, eleven_points, quad_overlap, lambda overlap: overlap > 0.5)


def open_images(scene, label, group_weight=1):
    verdicts, total = [], 0
    for image in scene:
        objects = of_class(image["objects"], label)
        groups = [each for each in objects if each["group_of"]]
        singles = [each for each in objects if not each["group_of"]]
        total += len(singles) + group_weight * len(groups)
        if not objects and label not in image["verified"]:
            continue
        claimed = set()
        for detection in best_first(of_class(image["detections"], label)):
            (left, top, right, bottom), score = detection["shape"], detection["score"]
            if right <= left or bottom <= top or score <= -10:
                continue
            single, iou = best(detection, singles, box_overlap)
            group, ioa = best(detection, groups, lambda *pair: box_overlap(*pair, by_area=True))
            if iou >= 0.5 and id(single) not in claimed:
                claimed.add(id(single))
                verdicts.append((score, True))
            elif ioa < 0.5:
                verdicts.append((score, False))
            elif id(group) not in claimed and score > 0 and group_weight:
                claimed.add(id(group))
                verdicts.append((score, True))
    return envelope_area(*curve(verdicts, total)[1:]) if total else np.nan


def ultralytics_curve(scene, label, threshold, best_free):
    def overlap(found, target):
        return box_overlap(found, target, epsilon=1e-7, kind=np.float32)

    verdicts, total = [], 0
    for image in scene:
        objects = [each for each in of_class(image["objects"], label) if not each["iscrowd"]]
        total, claimed = total + len(objects), set()
        for detection in of_class(best_first(image["detections"])[:300], label):
            tried = [each for each in objects if not (best_free and id(each) in claimed)]
            target, value = best(detection, tried, overlap)
            is_tp = value >= np.float32(threshold) and id(target) not in claimed
            claimed |= {id(target)} if is_tp else set()
            verdicts.append((detection["score"], is_tp))
    return curve(verdicts, total) if total else None


def trapezoids(precision, recall, drops):
    if not len(recall):
        return 0.0
    recall = [0, *recall, *([recall[-1]] if drops else []), 1]
    precision = [1, *precision, *([0] if drops else []), 0]
    envelope = [max(precision[rank:]) for rank in range(len(precision))]
    samples = np.interp(np.linspace(0, 1, 101), recall, envelope)
    return (samples[1:] + samples[:-1]).sum() / 200


def ultralytics(scene, labels, drops, best_free):
    """The four printed figures."""
    curves = [
        [each for label in labels if (each := ultralytics_curve(scene, label, iou, best_free))]
        for iou in np.linspace(0.5, 0.95, 10)
    ]
    ap = np.array([[trapezoids(*each[1:], drops) for each in row] for row in curves])
    precision, recall = np.zeros((2, len(curves[0]), len(CONFIDENCES)))
    for row, (scores, precisions, recalls) in enumerate(curves[0]):
        if len(scores):
            precision[row] = np.interp(-CONFIDENCES, -scores, precisions, left=1)
            recall[row] = np.interp(-CONFIDENCES, -scores, recalls, left=0)
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0)
    padded = np.concatenate([[f1[0]] * 50, f1, [f1[-1]] * 50])
    at = np.convolve(padded, np.ones(101) / 101, "valid").argmax()
    figures = precision[:, at].mean(), recall[:, at].mean(), ap[0].mean(), ap.mean()
    return dict(zip(("P", "R", "mAP50", "mAP50-95"), figures, strict=True))
