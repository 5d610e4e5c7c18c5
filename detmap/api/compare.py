"""`detmap.compare` and `detmap.explain`: the front doors that evaluate more than once."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from detmap.analysis.bootstrap import Bootstrap
from detmap.analysis.compare import Comparison, compare_scorings, joint_warnings
from detmap.analysis.explain import Explanation, Survey, survey, walk
from detmap.api.evaluate import evaluate, evaluate_dataset
from detmap.data.options import Options
from detmap.data.tables import Dataset
from detmap.engine.scoring import Scoring, score
from detmap.engine.selection import narrow
from detmap.io.loading import load
from detmap.native import use_threads
from detmap.protocols import PROTOCOLS, Protocol, resolve_protocol
from detmap.utils.exceptions import InputError, refuse_warnings


def compare(
    gt: Any,
    a: Any,
    b: Any,
    *,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Is model B really better than model A?

    Images are drawn with replacement, and both models are scored on the same draws.

    Parameters
    ----------
    gt, a, b
        The ground truth and each model's detections, as `evaluate` takes them.
    resamples, level, seed
        How many draws, the intervals' confidence level, and the seed of the draws.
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
    options = _reusable(options)
    first, second = (evaluate(gt, detections, **options) for detections in (a, b))
    bootstrap = Bootstrap(resamples, level, seed)
    warnings = joint_warnings(first.warnings, second.warnings)
    with use_threads(options.get("threads")):
        return compare_scorings(first._scoring, second._scoring, bootstrap, warnings)


def explain(
    gt: Any,
    dt: Any,
    start: str | Protocol | None = None,
    end: str | Protocol | None = None,
    **options: Any,
) -> Explanation | Survey:
    """Why do two tools disagree? Walk from one protocol to another, a rule at a time.

    Parameters
    ----------
    gt, dt
        As `evaluate` takes them.
    start, end
        The two protocols. With neither, the result lists the figure under every preset that the
        input allows. With one, the other is `protocol`, by default "coco".
    **options
        Any keyword of `evaluate`. They apply at both ends.

    Examples
    --------
    >>> import detmap
    >>> paths = "fixtures/sample/gt.json", "fixtures/sample/dt.json"
    >>> walk = detmap.explain(*paths, "voc12", "voc07")
    >>> [step.rule for step in walk.steps]
    ['integration']
    """
    options = _reusable(options)
    default, strict = options.pop("protocol", "coco"), options.pop("strict", False)
    rules = [options.pop(name, None) for name in ("iou_type", "iou", "max_dets")]
    subset = [options.pop(name, None) for name in ("only_images", "only_classes", "class_agnostic")]
    threads, reading = options.pop("threads", None), Options(**options).validated()
    last = resolve_protocol(end or default, *rules)

    @functools.cache
    def dataset(iou_type: str, with_labels: bool) -> Dataset:
        """All that reading takes from a protocol."""
        protocol = replace(last, iou_type=iou_type, verified_only=with_labels)
        return load(gt, dt, reading._replace(protocol=protocol))

    def dataset_for(protocol: Protocol) -> Dataset:
        return dataset(protocol.iou_type, protocol.verified_only or protocol.forgive_non_exhaustive)

    def score_under(protocol: Protocol) -> Scoring:
        return score(narrow(dataset_for(protocol), protocol, *subset), protocol)

    found: Explanation | Survey
    with use_threads(threads):
        warnings = evaluate_dataset(
            dataset_for(last), reading._replace(protocol=last), *subset
        ).warnings
        if start is None and end is None:
            if rules[2] is not None:
                raise InputError("max_dets needs two protocols, since they cap in different ways")
            found = survey(score_under, [resolve_protocol(name, *rules) for name in PROTOCOLS])
        else:
            found = walk(score_under, resolve_protocol(start or default, *rules), last)
    if strict:
        refuse_warnings(warnings)
    return replace(found, warnings=warnings)


def _reusable(options: dict[str, Any]) -> dict[str, Any]:
    """A generator, say of classes, would be spent by the first evaluation."""
    return {
        key: list(each) if isinstance(each, Iterator) else each for key, each in options.items()
    }
