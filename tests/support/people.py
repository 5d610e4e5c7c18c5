"""Made-up scenes of people and faces, in the files of the benchmarks that score them."""

import numpy as np
from scipy.io import savemat

from tests.support.format_writers import write

LEVELS = ("easy", "medium", "hard")
PARTS = {"keypoints": 17, "foot_kpts": 6, "face_kpts": 68}
PARTS |= {"lefthand_kpts": 21, "righthand_kpts": 21}


def near(rng, box, spread):
    """A box near another, in halves of a pixel so that ties and exact overlaps occur."""
    return ((box + rng.normal(0, spread, 4) * np.tile(box[2:], 2)) * 2).round() / 2


def faces(seed, images=12):
    """Give, for each image's name, its faces, their levels and its detections, in any order."""
    rng, scenes = np.random.default_rng(seed), {}
    for image in range(images):
        count = rng.integers(0, 7)
        boxes = np.hstack([rng.integers(0, 25, (count, 2)), rng.integers(2, 25, (count, 2))])
        guesses = [near(rng, box, 0.12) for box in boxes for _ in range(rng.integers(0, 4))]
        guesses += [rng.integers(1, 40, 4) for _ in range(rng.integers(0, 3))]
        scores = rng.uniform(-0.2, 1.4, len(guesses)).round(1)
        rows = np.column_stack([np.reshape(guesses, (-1, 4)), scores])
        scenes[f"{image % 3}--Event/picture_{image}"] = boxes, rng.integers(0, 4, count), rows
    return dict(sorted(scenes.items()))


def cells(values):
    column = np.empty((len(values), 1), object)
    for row, value in enumerate(values):
        column[row, 0] = value
    return column


def write_faces(folder, scenes):
    """Write the MAT files and the results. A face counts from the level with its number on."""
    events = {name.split("/")[0]: [] for name in scenes}
    for name in scenes:
        events[name.split("/")[0]].append(name)

    def by_image(value):
        return cells([cells([*map(value, names)]) for names in events.values()])

    (folder / "gt").mkdir(parents=True)
    for number, level in enumerate(LEVELS):

        def counted(name, number=number):
            return (np.flatnonzero(scenes[name][1] <= number) + 1).astype(np.uint8)[:, None]

        variables = {
            "event_list": cells([*events]),
            "file_list": by_image(lambda name: name.split("/")[1]),
            "face_bbx_list": by_image(lambda name: scenes[name][0].astype(np.int32)),
            "gt_list": by_image(counted),
        }
        savemat(folder / "gt" / f"wider_{level}_val.mat", variables, do_compression=True)
    for name, (_, _, rows) in scenes.items():
        lines = [f"{name}.jpg", len(rows), *(" ".join(map(str, row)) for row in rows.tolist())]
        write(folder / "dt" / f"{name}.txt", "".join(f"{line}\n" for line in lines))
    return folder / "gt", folder / "dt"


def pedestrians(seed, images=30, found=0.9):
    """Give COCO labels and results with CityPersons' keys, many at the ends of its ranges."""
    rng, objects, results = np.random.default_rng(seed), [], []
    for image in range(1, images + 1):
        for _ in range(rng.integers(0, 7)):
            height = int(rng.choice([16, 20, 40, 50, 60, 75, 94, 120]))
            box = np.array([*rng.integers(0, 300, 2), height // 2, height])
            record = {"image_id": image, "category_id": int(rng.choice([1] * 9 + [2]))}
            seen = float(rng.choice([0.1, 0.2, 0.4, 0.65, 0.9, 1]))
            marks = {"ignore": int(rng.random() < 0.15), "iscrowd": int(rng.random() < 0.1)}
            own = {"id": len(objects) + 1, "bbox": box.tolist(), "height": height}
            objects.append(record | marks | own | {"vis_ratio": seen})
            for chance, low in ((found, 0.2), (0.3, 0)):
                guess = {"bbox": near(rng, box, 0.08).tolist()}
                guess["score"] = round(rng.uniform(low, low + 0.7), 2)
                results += [record | guess] * (rng.random() < chance)
    return {
        "images": [{"id": each, "im_name": f"{each}.png"} for each in range(1, images + 1)],
        "categories": [{"id": 1, "name": "pedestrian"}, {"id": 2, "name": "rider"}],
        "annotations": objects,
    }, results


def poses(seed, parts, images=14):
    """Give COCO labels and results with so many points under each key. Some parts are blank."""
    rng, objects, results = np.random.default_rng(seed), [], []
    for image in range(1, images + 1):
        for _ in range(rng.integers(0, 5)):
            box = np.array([*rng.integers(0, 60, 2), *rng.integers(30, 150, 2)])
            record = {"image_id": image, "category_id": 1}
            points = {key: box[:2] + rng.random((n, 2)) * box[2:] for key, n in parts.items()}

            def posed(spread, third, points=points):
                return {
                    key: np.c_[xy + rng.normal(0, spread, xy.shape), third(len(xy))]
                    .round(2)
                    .ravel()
                    .tolist()
                    for key, xy in points.items()
                }

            labels = posed(0, lambda n: rng.integers(0, 3, n) * (rng.random() < 0.8))
            labels |= {"id": len(objects) + 1, "bbox": box.tolist(), "area": float(box[2:].prod())}
            labels |= {"iscrowd": int(rng.random() < 0.1), "num_keypoints": int(rng.random() < 0.8)}
            objects.append(record | labels)
            for _ in range(rng.integers(0, 3)):
                guess = posed(rng.uniform(0.3, 4), lambda n: rng.random(n) * (rng.random() < 0.7))
                for key in ("score", "face_score", "foot_score", "wholebody_score"):
                    if key == "score" or rng.random() < 0.6:
                        guess[key] = round(rng.random(), 1)
                results.append(record | guess)
    indices = rng.choice([0, 0.2, 0.5, 0.8, 1], images).tolist()
    return {
        "images": [{"id": at + 1, "crowdIndex": each} for at, each in enumerate(indices)],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": objects,
    }, results
