"""`detmap.compare` and `detmap.rank`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from detmap.analysis.compare import Comparison, Request, compare_evaluations
from detmap.analysis.compare.comparable import require_comparable
from detmap.analysis.compare.rank import Leaderboard, rank_evaluations
from detmap.analysis.intervals import Resampling, checked_resampling
from detmap.analysis.units import Grouping
from detmap.api.models import evaluate_models
from detmap.api.result import Result
from detmap.keywords import Keywords, PathLike
from detmap.options import public_function
from detmap.pipeline import resolve_options
from detmap.storage.results import is_saved_result
from detmap.utils import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from detmap.analysis.thresholds.result import Thresholds


@public_function(Keywords)
def compare(
    gt: Any,
    a: Any,
    b: Any,
    *,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    by: str | Sequence[str] | None = None,
    tags: PathLike | Mapping[Any, Any] | None = None,
    group_by: str | None = None,
    thresholds: "Thresholds | PathLike | Mapping[str, Any] | None" = None,
    confidence: float | None = None,
    fail_if_drop: float | str | Mapping[str, float] | None = None,
    prove: bool = False,
    **options: "Unpack[Keywords]",
) -> Comparison:
    """Compare two models on one ground truth, and say whether B is really better than A.

    Both are scored on the same resamples of the images or videos, which gives an interval for
    B minus A.

    Parameters
    ----------
    gt, a, b
        The ground truth and each model's detections, as `evaluate` takes them. A model may also be
        a result or a saved result. If both are, `gt` may be None.
    resamples, level, seed
        How many resamples, the intervals' confidence level, and the seed of the resamples.
    by, tags
        Also compare each slice of the data, as `Result.slices` makes them.
    group_by
        The independent unit: an attribute of the images or a column of `tags`, or "image",
        "folder" or "block". By default it is found.
    thresholds, confidence
        Where to take precision and recall: at saved thresholds, or else at this confidence. By
        default, at the confidence of A's best F1.
    fail_if_drop
        The drop that the `gate` allows: a number for the mAP, or limits by name, as in
        `{"AP50": 0.01, "car.AP": 0.02, "lighting=night.AP": 0.02, "recall": 0.03}`.
    prove
        The gate passes only if the interval excludes a drop beyond the limit.
    **options
        Any keyword of `evaluate`.

    Examples
    --------
    >>> import detmap
    >>> paths = [f"fixtures/sample/{name}.json" for name in ("gt", "dt", "dt_b")]
    >>> difference = detmap.compare(*paths).difference
    >>> difference.low < difference.value < difference.high
    True
    """
    resolved = resolve_options(options)
    request = Request(
        Resampling(resamples, level, seed),
        by=by,
        tags=tags,
        group_by=group_by,
        thresholds=thresholds,
        confidence=confidence,
        fail_if_drop=fail_if_drop,
        prove=prove,
    ).checked()
    first, second = evaluate_models(gt, (a, b), resolved)
    if _is_result(a) or _is_result(b):
        require_comparable(first.scoring, second.scoring)
    comparison = compare_evaluations(first, second, request)
    return replace(comparison, names=(_path(a), _path(b)))


@public_function(Keywords)
def rank(
    gt: Any,
    models: Iterable[Any] | Mapping[str, Any],
    *,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    group_by: str | None = None,
    tags: PathLike | Mapping[Any, Any] | None = None,
    **options: "Unpack[Keywords]",
) -> Leaderboard:
    """Rank models or checkpoints by mAP, and say which cannot be told from the best.

    The ground truth is read once, and one model's detections are held at a time.

    Parameters
    ----------
    gt
        The ground truth, as `evaluate` takes it. It may be None if every model is a result.
    models
        Two or more, in a list or in a dict by name: detections, results or saved results.
    resamples, level, seed
        As for `compare`. All the intervals hold together at `level`.
    group_by, tags
        The independent unit, as for `compare`, and a table that has it as a column.
    **options
        Any keyword of `evaluate`.

    Examples
    --------
    >>> import detmap
    >>> gt, a, b = (f"fixtures/sample/{name}.json" for name in ("gt", "dt", "dt_b"))
    >>> detmap.rank(gt, {"old": a, "new": b}).models[0].verdict
    'best'
    """
    resampling, resolved = (
        checked_resampling(Resampling(resamples, level, seed)),
        resolve_options(options),
    )
    names, models = _named(models)
    evaluations = evaluate_models(gt, models, resolved)
    grouping, check = Grouping(group_by, tags), any(map(_is_result, models))
    return rank_evaluations(names, evaluations, grouping, resampling, check)


def _is_result(model: Any) -> bool:
    """Tell whether a model is a finished result, whose ground truth may not be the others'."""
    return isinstance(model, Result) or is_saved_result(model)


def _path(model: Any) -> str | None:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else None


def _named(models: Any) -> tuple[list[str], list[Any]]:
    if isinstance(models, Mapping):
        names, models = [str(name) for name in models], list(models.values())
    else:
        models = list(models) if isinstance(models, Iterable) and not _path(models) else [models]
        names = [_path(model) or f"model {number}" for number, model in enumerate(models, 1)]
    if len(models) < 2:
        raise InputError(f"ranking needs two or more models, and got {len(models)}")
    counts = Counter(names)
    numbered = enumerate(names, 1)
    return [f"{name} ({n})" if counts[name] > 1 else name for n, name in numbered], models
