"""`detmap.compare` and `detmap.rank`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from detmap.analysis.comparable import require_comparable
from detmap.analysis.compare import Comparison, compare_evaluations
from detmap.analysis.intervals import Bootstrap, checked
from detmap.analysis.rank import Leaderboard, rank_evaluations
from detmap.api.entry import public, spell_warnings
from detmap.api.models import evaluate_models
from detmap.api.result import Result
from detmap.api.saved_result import is_saved_result
from detmap.data.keywords import Keywords
from detmap.data.options import Options
from detmap.native import use_threads
from detmap.utils.exceptions import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack


@public(Keywords)
def compare(
    gt: Any,
    a: Any,
    b: Any,
    *,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    by: str | Sequence[str] | None = None,
    tags: str | os.PathLike[str] | Mapping[Any, Any] | None = None,
    **options: "Unpack[Keywords]",
) -> Comparison:
    """Is model B really better than model A?

    Both are scored on the same resamples of the images, which gives an interval for B minus A.

    Parameters
    ----------
    gt, a, b
        The ground truth and each model's detections, as `evaluate` takes them. A model may also be
        a result or a saved result. If both are, `gt` may be None.
    resamples, level, seed
        How many resamples, the intervals' confidence level, and the seed of the resamples.
    by, tags
        Also compare each slice of the data, as `Result.slices` makes them.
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
    bootstrap, resolved = checked(Bootstrap(resamples, level, seed)), Options.of(options)
    first, second = evaluate_models(gt, (a, b), resolved)
    if _is_result(a) or _is_result(b):
        require_comparable(first.scoring, second.scoring)
    with use_threads(resolved.threads):
        comparison = compare_evaluations(first, second, bootstrap, by, tags)
    warnings = resolved.screen(spell_warnings(comparison.warnings))
    return replace(comparison, names=(_path(a), _path(b)), warnings=warnings)


@public(Keywords)
def rank(
    gt: Any,
    models: Iterable[Any] | Mapping[str, Any],
    *,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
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
    **options
        Any keyword of `evaluate`.

    Examples
    --------
    >>> import detmap
    >>> gt, a, b = (f"fixtures/sample/{name}.json" for name in ("gt", "dt", "dt_b"))
    >>> detmap.rank(gt, {"old": a, "new": b}).models[0].verdict
    'best'
    """
    bootstrap, resolved = checked(Bootstrap(resamples, level, seed)), Options.of(options)
    names, models = _named(models)
    evaluations = evaluate_models(gt, models, resolved)
    with use_threads(resolved.threads):
        leaderboard = rank_evaluations(names, evaluations, bootstrap, any(map(_is_result, models)))
    return replace(leaderboard, warnings=resolved.screen(spell_warnings(leaderboard.warnings)))


def _is_result(model: Any) -> bool:
    """A result brings its own ground truth, which may not be the others'."""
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
