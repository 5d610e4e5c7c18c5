"""`detmap.table`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from detmap.analysis.compare.comparable import GroundTruth
from detmap.analysis.compare.pair import as_headline
from detmap.analysis.intervals import Resampling, checked_resampling, class_names
from detmap.analysis.intervals.jackknife import estimate
from detmap.analysis.limits import figures_of, look_up
from detmap.analysis.runs import Measurement, ResultsTable
from detmap.analysis.runs.best import FEWEST_SEEDS
from detmap.analysis.runs.patterns import Layout, RunKey, find_layout
from detmap.analysis.units import Grouping, Units
from detmap.api.models import evaluate_models
from detmap.challenges import challenge_of, compared_figure
from detmap.engine import Scoring
from detmap.keywords import SET_PLACEHOLDER, Keywords, PathLike
from detmap.options import expand_values, public_function
from detmap.pipeline import Evaluation, resolve_options
from detmap.run import Run, option
from detmap.storage.results import is_saved_result
from detmap.utils import InputError, InputWarning, as_list, pluralize
from detmap.utils.progress import track

WORTH_THREADS = 20_000  # detections. With fewer, a resample is mostly Python, and threads queue.


@public_function(Keywords, ["fixes"], omit=["fixes"])
def table(
    gt: PathLike,
    dt: PathLike,
    *,
    figures: str | Sequence[str] | None = None,
    percent: bool = False,
    resamples: int = 40,
    level: float = 0.95,
    seed: int = 0,
    group_by: str | None = None,
    tags: PathLike | Mapping[Any, Any] | None = None,
    **options: Any,
) -> ResultsTable:
    """Score models on test sets, and give the mean and the deviation over their seeds.

    Parameters
    ----------
    gt
        The ground truth's path, with `{set}` in it. Without that, one serves all the sets.
    dt
        The detections' path, with any of `{model}`, `{seed}` and `{set}`.
    figures
        The protocol's figures to give, such as "AP,AP50". By default, the mAP.
    percent
        Show per cent in text, Markdown, LaTeX and tables. Attributes and JSON stay fractions.
    resamples, level, seed, group_by, tags
        For marking the best model, as in `compare`.
    **options
        The shared options.

    Examples
    --------
    >>> import detmap
    >>> table = detmap.table("fixtures/sample/gt.json", "fixtures/sample/{model}.json")
    >>> [(model.name, round(model.mean, 2)) for model in table.models]
    [('dt', 0.55), ('dt_b', 0.6)]
    """
    resampling, layout = checked_resampling(Resampling(resamples, level, seed)), find_layout(gt, dt)
    seeds: dict[str, set[str]] = {}
    for key in layout.runs:
        seeds.setdefault(key.model, set()).add(key.seed)
    can_mark = len(seeds) > 1 and min(map(len, seeds.values())) >= FEWEST_SEEDS
    measured: dict[str, dict[RunKey, Measurement]] = {}
    warnings: dict[str, dict[InputWarning, RunKey]] = {}
    runs = _evaluations(
        layout, options | {"tags": tags}, group_by if can_mark or group_by or tags else False
    )
    for key, evaluation, units in track(runs, "scoring", len(layout.runs)):
        scoring = evaluation.scoring
        for name, value in _chosen_figures(scoring, figures).items():
            own = _measure(scoring, name, value, units if can_mark else None, resampling)
            measured.setdefault(name, {})[key] = own
        for warning in evaluation.warnings:
            warnings.setdefault(warning.code, {}).setdefault(warning, key)
    found = ResultsTable(
        measured, layout.left_out, scoring.protocol, resampling.level, percent, layout.empty_folders
    )
    found.warnings += [*layout.warnings, *map(_first_of, warnings.values())]
    return found


def _evaluations(
    layout: Layout, keywords: Mapping[str, Any], group_by: Any
) -> Iterator[tuple[RunKey, Evaluation, Units | None]]:
    """Score one run at a time, reading each ground truth once. `group_by` False finds no units."""
    by_set = [name for name, each in keywords.items() if _has_placeholder(each)]
    batches: dict[tuple[str, str], list[RunKey]] = {}
    for key in sorted(layout.runs, key=lambda key: key.set):
        batches.setdefault((layout.ground_truth[key.set], key.set if by_set else ""), []).append(
            key
        )
    for (gt, name), keys in batches.items():
        own = {each: os.fspath(keywords[each]).replace(SET_PLACEHOLDER, name) for each in by_set}
        given = expand_values({**keywords, **own})
        grouping = Grouping(group_by, given.pop("tags"))
        paths = [layout.runs[key] for key in keys]
        may_differ, first = any(map(is_saved_result, paths)), None
        units: Units | None = None
        for key, evaluation in zip(
            keys, evaluate_models(gt, paths, resolve_options(given)), strict=True
        ):
            if may_differ:
                first = first or GroundTruth.of(evaluation.scoring)
                first.require_same(GroundTruth.of(evaluation.scoring), f"{keys[0]} and {key}")
            if group_by is not False and (units is None or not units.are_images):
                found = grouping.units(evaluation)
                units = found if units is None else units.joined(found)
            yield key, evaluation, units


def _has_placeholder(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and SET_PLACEHOLDER in os.fspath(value)


def _chosen_figures(scoring: Scoring, wanted: Any) -> dict[str, float]:
    figures = figures_of(scoring)
    names = [compared_figure(scoring.protocol)] if wanted is None else as_list(wanted)
    if not names:
        raise InputError(f"{option('figures')} names no figure; choose from {', '.join(figures)}")
    spellings = {name: name for name in figures}
    return {
        name: figures[name] for name in (look_up(str(each), spellings, "figures") for each in names)
    }


def _measure(
    scoring: Scoring, figure: str, value: float, units: Units | None, resampling: Resampling
) -> Measurement:
    if units is None or np.isnan(value):
        return Measurement(value)
    is_loss = figure == challenge_of(scoring.protocol).loss
    if (own := scoring if is_loss else as_headline(scoring, figure)) is None:
        return Measurement(value)
    every = np.ones(len(class_names(own)), bool)
    with Run(threads=1 if len(own.dataset.detections) < WORTH_THREADS else None):
        (found,) = estimate([own], [every], units, resampling.resamples, resampling.seed)
    return Measurement(value, found.means_only())


def _first_of(alike: dict[InputWarning, RunKey]) -> InputWarning:
    """Give one warning for all that have its code, since a table may have hundreds of runs."""
    (first, key), *others = alike.items()
    more = (
        f" There are {pluralize(len(others), 'more warning')} of this kind."
        if len(others) > 1
        else ""
    )
    more = f" So has {others[0][1]}." if len(others) == 1 else more
    return InputWarning(first.code, f"{key}: {first.message}{more}")
