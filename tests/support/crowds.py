"""Seeded crowds with many ties and borders, as CrowdHuman's and VisDrone's files."""

import json

import numpy as np

WIDTH, HEIGHT = 160, 120


def _boxes(rng, count):
    """Whole numbers on a coarse grid, so that overlaps tie and land on thresholds."""
    return rng.integers((-3, -3, 2, 2), (38, 28, 10, 10), (count, 4)) * 4


def _near(rng, boxes, strays):
    found = boxes[rng.integers(len(boxes), size=2 * len(boxes))] if len(boxes) else boxes
    found = found + rng.choice([0, 0, 0, 0, 0.5, 1, -2, 4], found.shape)
    return np.vstack([found, _boxes(rng, strays)]).tolist()


def write_crowdhuman(folder, images=12, seed=0):
    """gt.odgt, dt.odgt and dt_head.odgt. The images are not in the order of their names."""
    rng, files = np.random.default_rng(seed), {"gt": [], "dt": [], "dt_head": []}
    for number in rng.permutation(images):
        bodies = _boxes(rng, rng.integers(30))
        heads = bodies // (1, 1, 2, 2)
        labels = [
            {
                "tag": "person" if rng.random() < 0.9 else "mask",
                "fbox": body,
                "hbox": head,
                "extra": {"ignore": int(rng.random() < 0.1), "occ": int(rng.integers(2))},
                "head_attr": {"ignore": int(rng.random() < 0.1)},
            }
            for body, head in zip(bodies.tolist(), heads.tolist(), strict=True)
        ]
        files["gt"].append({"ID": f"crowd,{number}", "gtboxes": labels})
        for name, boxes in (("dt", bodies), ("dt_head", heads)):
            found = [
                {"box": box, "score": rng.integers(1, 20) / 20} for box in _near(rng, boxes, 3)
            ]
            record = {"ID": f"crowd,{number}", "width": WIDTH, "height": HEIGHT, "dtboxes": found}
            files[name].insert(0, record)
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in files.items():
        (folder / f"{name}.odgt").write_text("".join(f"{json.dumps(each)}\n" for each in records))


def write_visdrone(folder, images=5, seed=0, strays=8, is_sorted=False):
    """annotations/, results/ and sizes.json."""
    rng = np.random.default_rng(seed)
    for side in ("annotations", "results"):
        (folder / side).mkdir(parents=True)
    names = [str(number) for number in range(8, 8 + images)]  # 10.txt sorts before 9.txt
    for name in names:
        boxes = _boxes(rng, rng.integers(5, 30))
        label = rng.choice([0, 1, 1, 1, 4, 4, 4, 9, 11], len(boxes))
        is_counted = (rng.random(len(boxes)) < 0.85) & (label % 11 != 0)
        rows = np.column_stack([boxes, is_counted, label, label % 2, label % 3])
        np.savetxt(folder / "annotations" / f"{name}.txt", rows, "%d", ",")
        found = np.array(_near(rng, boxes, strays))
        scores = rng.integers(1, 20, len(found)) / 20
        nearest = np.abs(found[:, None] - boxes).sum(axis=2).argmin(axis=1)
        rows = np.column_stack([found, scores, label[nearest], np.full((len(found), 2), -1)])
        rows = rows[np.argsort(-scores, kind="stable")] if is_sorted else rows
        np.savetxt(folder / "results" / f"{name}.txt", rows, "%g", ",")
    (folder / "sizes.json").write_text(json.dumps(dict.fromkeys(names, (WIDTH, HEIGHT))))
