"""Score with nuscenes-devkit: `python nuscenes_devkit.py TABLES RESULTS SPLIT`.

The devkit needs NumPy 1, so it may live in another environment. This file imports only the devkit.
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

ERRORS = ("trans_err", "scale_err", "orient_err", "vel_err", "attr_err")


def figures(tables: str, results: str, split: str) -> list[float]:
    from nuscenes import NuScenes
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval

    with contextlib.redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as scratch:
        data = NuScenes(Path(tables).name, str(Path(tables).parent), verbose=False)
        rules = config_factory("detection_cvpr_2019")
        metrics, _ = DetectionEval(data, rules, results, split, scratch, verbose=False).evaluate()
    return [metrics.mean_ap, metrics.nd_score, *map(metrics.tp_errors.get, ERRORS)]


if __name__ == "__main__":
    import nuscenes.eval.detection.evaluate  # noqa: F401  # so that the time leaves out imports

    start = time.perf_counter()
    summary = figures(*sys.argv[1:])
    print(json.dumps({"summary": summary, "seconds": time.perf_counter() - start}))
