"""A sound scene for the checks, and ways to spoil it."""

import numpy as np

import detmap


def scene(class_ids=(1, 2, 3, 4), images=30, per_image=6, noise=0.05, junk=2, seed=0):
    """Ground truth, and a fair detector's results on it."""
    rng = np.random.default_rng(seed)
    objects, results = [], []

    def record(image):
        box = [*rng.uniform(0, (480, 330)), *rng.uniform(20, 150, 2)]
        return {"image_id": image, "category_id": int(rng.choice(class_ids)), "bbox": box}

    for image in range(images):
        for _ in range(per_image):
            objects.append(record(image) | {"id": len(objects) + 1})
            box = np.array(objects[-1]["bbox"])
            moved = np.abs(box + rng.normal(0, noise, 4) * np.tile(box[2:], 2)).tolist()
            results.append(objects[-1] | {"bbox": moved, "score": rng.random()})
        results += [record(image) | {"score": rng.random() / 2} for _ in range(junk)]
    listing = [
        {"id": image, "width": 640, "height": 480, "file_name": f"{image}.jpg"}
        for image in range(images)
    ]
    categories = [{"id": each, "name": f"thing {each}"} for each in class_ids]
    return {"images": listing, "categories": categories, "annotations": objects}, results


def changed(records, key, change):
    return [record | {key: change(record[key])} for record in records]


def warnings(gt, dt, **options):
    return dict(detmap.evaluate(gt, dt, **options).warnings)
