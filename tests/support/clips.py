"""Made-up videos and photos, as a list with each image's boxes, and detectors for them."""

import numpy as np


def clips(videos, frames, objects, speed=0.03, jitter=0.0):
    """Each object lasts for its whole video. Also gives each image's video and frame."""
    rng, boxes = np.random.default_rng(0), []
    for start in photos(videos, objects):
        step = rng.normal(0, speed, start.shape) * start[:, [2, 3, 2, 3]] * [1, 1, 0.03, 0.03]
        for frame in range(frames):
            own = start + frame * step
            boxes.append(own + rng.normal(0, jitter, own.shape) * own[:, [2, 3, 2, 3]])
    return boxes, [(video, frame) for video in range(videos) for frame in range(frames)]


def photos(count, objects, side=None, spread=1.0):
    """With a `side`, all boxes have that size. A small `spread` makes them all nearly the same."""
    rng = np.random.default_rng(1)
    sizes = rng.lognormal(4, 0.5 * spread, (count, objects, 2)) if side is None else side
    corners = 250 + rng.uniform(-250, 250, (count, objects, 2)) * spread
    return [*np.concatenate(np.broadcast_arrays(corners, sizes), axis=2)]


def frames_of(length, lifetime):
    """One video in which about four objects at a time each last for `lifetime` frames."""
    births = np.arange(1 - lifetime, length, lifetime / 4).astype(int)
    (starts,) = photos(1, len(births))
    return [
        (starts + np.outer(frame - births, [1, 0.5, 0, 0]))[
            (births <= frame) & (frame < births + lifetime)
        ]
        for frame in range(length)
    ]


def coco(boxes, names):
    rows = [(image, place, box) for image, own in enumerate(boxes) for place, box in enumerate(own)]
    return {
        "images": [{"id": image, "file_name": name} for image, name in enumerate(names)],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "van"}],
        "annotations": [
            {"id": n, "image_id": image, "category_id": 1 + place % 2, "bbox": box.tolist()}
            for n, (image, place, box) in enumerate(rows, 1)
        ],
    }


def detections(gt, video_of, seed, found=0.8):
    """A detector whose skill on the nth object of a video lasts, with some false positives."""
    results, seen = [], {}
    for each in gt["annotations"]:
        image = each["image_id"]
        seen[image] = seen.get(image, 0) + 1
        luck, score, error = np.random.default_rng([seed, video_of[image], seen[image]]).random(3)
        x, y, width, height = each["bbox"]
        shift, score = (0.2 * error, 0.3 + 0.7 * score) if luck < found else (3, 0.7 * score)
        box = [x + shift * width, y, width, height]
        results.append({**each, "bbox": box, "score": score - image * 1e-6})
    return results
