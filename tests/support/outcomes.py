"""True and false positives by pycocotools, for checking counts at a confidence."""

import numpy as np

from tests.support.oracles import run_pycocotools


def outcomes(gt, results, threshold=0, **params):
    """By pycocotools: (image, class, score, is hit) per detection, (image, class) per object."""
    evaluation = run_pycocotools(gt, results, **params)
    images = sorted(image["id"] for image in gt["images"])
    detections, objects = [], []
    for cell in evaluation.evalImgs:
        if cell and cell["aRng"] == evaluation.params.areaRng[0]:
            place = (images.index(cell["image_id"]), f"class {cell['category_id']}")
            objects += [place] * int((cell["gtIgnore"] == 0).sum())
            rows = (cell["dtScores"], cell["dtMatches"][threshold], cell["dtIgnore"][threshold])
            detections += [
                (*place, score, partner > 0)
                for score, partner, ignored in zip(*rows, strict=True)
                if not ignored
            ]
    return detections, objects


def count(detections, objects, threshold):
    hits = [row[3] for row in detections if row[2] >= threshold]
    return np.array([sum(hits), len(hits) - sum(hits), len(objects) - sum(hits)])
