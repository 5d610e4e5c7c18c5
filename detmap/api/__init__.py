"""`detmap.evaluate`, and the steps that the other public functions share with it."""

import functools
import importlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from detmap.data import Dataset
from detmap.keywords import LEFT_OUT, Keywords
from detmap.native.calling import open_compiled_kernels
from detmap.options import Options, public_function
from detmap.pipeline import (
    Evaluation,
    apply_edits,
    apply_selection,
    classes_on_both_sides,
    load,
    recorded_options,
    resolve_options,
    score,
    split_classes,
)
from detmap.run import current_run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from detmap.api.result import Result


@public_function(Keywords)
def evaluate(gt: Any, dt: Any, **options: "Unpack[Keywords]") -> "Result":
    """Score detections against ground truth.

    Parameters
    ----------
    gt, dt
        Each is a file or a folder, a COCO dict or list, a data frame, or a list with one dict of
        arrays per image: `boxes` (N, 4) as xyxy, `labels` (N,), and for detections `scores` (N,).
    **options
        The shared options.

    Raises
    ------
    InputError
        If the input has no right figure, or with `strict` if there is a warning.

    Examples
    --------
    >>> import detmap
    >>> gt = [{"boxes": [[10, 10, 50, 50]], "labels": [1]}]
    >>> dt = [{"boxes": [[10, 10, 50, 42]], "labels": [1], "scores": [0.9]}]
    >>> round(detmap.evaluate(gt, dt).map, 3)
    0.7
    """
    resolved = resolve_options(options)
    evaluation = evaluate_dataset(load(gt, dt, resolved, meanwhile=_load_later_stages), resolved)
    from detmap.api.result import Result

    return Result(evaluation)


@functools.cache
def _load_later_stages() -> None:
    """Import what follows reading, and open its kernels.

    That takes one core, so the first evaluation in a process does it while the others read.
    """
    for module in ("detmap.checks", "detmap.api.result"):
        importlib.import_module(module)
    open_compiled_kernels()


def evaluate_dataset(
    dataset: Dataset, options: Options, shared: Collection[str] | None = None, **checking: bool
) -> Evaluation:
    """Edit, score and check a dataset that has been loaded.

    `shared` names the classes that several models share. `checking` is for `find_warnings`.
    """
    from detmap.checks import find_warnings

    applied = recorded_options(options, dataset.fixes)
    unfiltered = apply_edits(dataset, options)
    scoring = score(apply_selection(unfiltered, options), options.protocol)
    # Before classes are left out, since a mistake in their names makes them look unshared.
    warnings = find_warnings(unfiltered, scoring, options, **checking)
    if options.shared_classes:
        shared = classes_on_both_sides(dataset) if shared is None else shared
        kept, applied[LEFT_OUT] = split_classes(unfiltered, options.only_classes, shared)
        options = options._replace(only_classes=kept)
        scoring = score(apply_selection(unfiltered, options), options.protocol)
    run = current_run()
    run.record(applied)
    return Evaluation(scoring, run.screen(warnings), options, unfiltered, applied, run.files_read())
