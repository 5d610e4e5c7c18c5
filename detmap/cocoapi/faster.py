"""faster-coco-eval's evaluator, with detmap's matching and ranking in place of its own.

Only two methods are replaced. Its `COCO`, its parameters and its summary stay, and so does its
evaluation of whatever pycocotools has no counterpart for.
"""

import functools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.cocoapi import accumulation
from detmap.cocoapi.outcome import MatchedSides
from detmap.cocoapi.params import PRESETS, Params, snapshot

STEPS = ("_prepare", "computeIoU", "computeOks")


def replacements(theirs: type) -> dict[str, Any]:
    """Give the members to set on `COCOeval_faster`."""
    own: Mapping[str, Any] = {name: getattr(theirs, name) for name in ("evaluate", "accumulate")}

    def evaluate(self: Any) -> None:
        self._matched = None
        if _can_replace(self, theirs):
            _evaluate(self, own)
        else:
            own["evaluate"](self)

    def accumulate(self: Any) -> None:
        if self.separate_eval and _can_replace(self, theirs):
            self.print_function("Accumulating evaluation results...")
            params = _as_ours(self._paramsEval)
            arrays = accumulation.from_entries(self._evalImgs_cpp, params, params)
            self.eval = _Eval(self, arrays, None)
        else:
            own["accumulate"](self)

    ious = functools.cached_property(lambda self: self._matched.ious())
    ious.__set_name__(theirs, "ious")
    return {"evaluate": evaluate, "accumulate": accumulate, "ious": ious}


def _can_replace(evaluation: Any, theirs: type) -> bool:
    """Tell whether detmap can do this evaluation.

    The answer must be the same for every batch, so it does not depend on the detections.
    """
    gt = evaluation.cocoGt
    return (
        evaluation.params.iouType in PRESETS
        and not (evaluation.lvis_style or evaluation.extra_calc)
        and getattr(evaluation, "use_area", True)
        and all(
            getattr(getattr(evaluation, name), "__func__", None) is getattr(theirs, name)
            for name in STEPS
        )
        and len(gt.anns) == len(gt.dataset.get("annotations", ()))  # it reads repeated ids apart
    )


def _evaluate(evaluation: Any, own: Mapping[str, Any]) -> None:
    start, given = time.perf_counter(), evaluation.params
    evaluation.print_function(f"Evaluate annotation type *{given.iouType}*")
    given.imgIds, given.maxDets = list(np.unique(given.imgIds)), sorted(given.maxDets)
    if given.useCats:
        given.catIds = list(np.unique(given.catIds))
    evaluation._paramsEval = snapshot(given)
    params = _as_ours(evaluation._paramsEval)
    evaluation._matched = matched = MatchedSides(evaluation.cocoGt, evaluation.cocoDt, params)
    vars(evaluation).pop("ious", None)
    if evaluation.separate_eval:
        evaluation._evalImgs_cpp = matched.entries()
    else:
        arrays = accumulation.from_matches(matched, params, params)
        evaluation.eval = _Eval(evaluation, arrays, own["evaluate"])
    evaluation.print_function(f"DONE (t={time.perf_counter() - start:0.2f}s).")


def _as_ours(given: Any) -> Params:
    params = Params(given.iouType)
    vars(params).update({name: getattr(given, name) for name in vars(params) if name != "useSegm"})
    return params


class _Eval(dict[str, Any]):
    """`eval`. Its list of matched pairs comes from faster-coco-eval itself, if that is read."""

    def __init__(self, evaluation: Any, arrays: accumulation.Arrays, evaluate: Any) -> None:
        counts, date = list(arrays["precision"].shape), time.strftime("%Y-%m-%d %H:%M:%S")
        super().__init__(params=evaluation._paramsEval, counts=counts, date=date, **arrays)
        self._evaluation, self._evaluate = evaluation, evaluate

    def __missing__(self, key: str) -> Any:
        if key != "matched":
            raise KeyError(key)
        if self._evaluate is None:
            raise KeyError("with separate_eval, 'matched' needs detmap.cocoapi.uninstall()")
        self._evaluate(self._evaluation)
        self[key], self._evaluation.eval = self._evaluation.eval[key], self
        return self[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "matched" else super().get(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # training scripts save `eval`, which must not hold the datasets
