"""`detmap.evaluate`, and the steps that the other public functions share with it."""

from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap.analysis.evaluation import Evaluation
from detmap.api.entry import public, record_applied, spell_warnings
from detmap.api.options import recorded_options
from detmap.api.result import Result, evaluation_of
from detmap.checks import find_warnings
from detmap.data.keywords import LEFT_OUT, Keywords, SelectionKeywords
from detmap.data.options import Options
from detmap.data.tables import Dataset
from detmap.engine.edits import apply_edits, classes_on_both_sides, keep_classes
from detmap.engine.scoring import score
from detmap.engine.selection import apply_selection
from detmap.io import readers
from detmap.io.loading import assemble, load, load_ground_truth, read_detections
from detmap.native import use_threads
from detmap.native.memory import small_pages
from detmap.protocols.benchmarks import require_supported_options
from detmap.utils.exceptions import InputError
from detmap.utils.output import files_read

if TYPE_CHECKING:
    from typing_extensions import Unpack

# An evaluation's `unfiltered` has had these applied already.
UNEDITED = dict.fromkeys(("class_map", "ignore", "ignore_regions", "nms")) | {
    "shared_classes": False
}


@public(Keywords)
def evaluate(gt: Any, dt: Any, **options: "Unpack[Keywords]") -> Result:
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
    return Result(evaluate_model(gt, dt, Options.of(options)))


def evaluate_model(gt: Any, dt: Any, options: Options) -> Evaluation:
    with use_threads(options.threads), small_pages():
        return evaluate_dataset(load(gt, dt, options), options)


def evaluate_dataset(
    dataset: Dataset, options: Options, shared: Collection[str] | None = None, **checking: bool
) -> Evaluation:
    """The part of an evaluation that follows loading.

    `shared` names the classes that several models share. `checking` is for `find_warnings`.
    """
    with use_threads(options.threads), small_pages():
        unfiltered, applied = edit(dataset, options, shared)
        scoring = score(apply_selection(unfiltered, options), options.protocol)
        warnings = spell_warnings(find_warnings(unfiltered, scoring, options, **checking))
    record_applied(applied)
    return Evaluation(scoring, options.screen(warnings), options, unfiltered, applied, files_read())


def edit(
    dataset: Dataset, options: Options, shared: Collection[str] | None = None
) -> tuple[Dataset, dict[str, Any]]:
    """The dataset under the options that edit it, and the record of those options."""
    edited, applied = apply_edits(dataset, options), recorded_options(options)
    if options.shared_classes:
        shared = classes_on_both_sides(dataset) if shared is None else shared
        names = edited.classes.display_names()
        occurring = np.union1d(edited.objects.label, edited.detections.label).tolist()
        applied[LEFT_OUT] = [names[each] for each in occurring if names[each] not in shared]
        edited = keep_classes(edited, options.protocol, shared)
    return edited, applied


def evaluate_models(gt: Any, models: Iterable[Any], options: Options) -> Iterator[Evaluation]:
    """Score one model at a time, reading the ground truth once.

    A model may also be a `Result` or a saved one. If all are, `gt` may be None.
    """
    from detmap.api.saved_result import is_saved_result

    models = list(models)
    is_finished = [isinstance(model, Result) or is_saved_result(model) for model in models]
    if gt is None and not all(is_finished):
        raise InputError("the ground truth can be left out only if every model is a saved result")
    with use_threads(options.threads), small_pages():
        objects: Any = None if all(is_finished) else readers.read(gt, "gt", options)

    def read(model: Any) -> Dataset:
        with use_threads(options.threads), small_pages():
            return assemble(objects, read_detections(model, objects, options), options)

    shared = None
    if options.shared_classes:  # one more reading of each model, rather than holding them all
        datasets = (
            evaluation_of(model).unfiltered if finished else read(model)
            for model, finished in zip(models, is_finished, strict=True)
        )
        shared = set.intersection(*map(classes_on_both_sides, datasets))
    if gt is not None and all(is_finished) and models:
        _require_ground_truth(gt, evaluation_of(models[0]), options)
    for model, finished in zip(models, is_finished, strict=True):
        if finished:
            yield _evaluate_again(evaluation_of(model), options, shared)
        else:
            yield evaluate_dataset(read(model), options, shared)


def _evaluate_again(
    old: Evaluation, options: Options, shared: Collection[str] | None
) -> Evaluation:
    """A finished evaluation under the caller's options. Its own hold where none is given."""
    defaults = Options()
    given = {
        name: value
        for name in SelectionKeywords.__annotations__
        if (value := getattr(options, name)) is not getattr(defaults, name)
    }
    protocol = old.scoring.protocol if options.protocol == defaults.protocol else options.protocol
    if protocol.iou_type != old.scoring.protocol.iou_type:
        raise InputError(
            f"a saved result holds {old.scoring.protocol.iou_type} shapes, so it cannot be scored "
            f"as {protocol.iou_type}"
        )
    if not given and protocol == old.scoring.protocol:
        return old._replace(options=old.options._replace(threads=options.threads))
    asked = recorded_options(options)
    for name in ("class_map", "ignore_regions"):  # these cannot be applied twice
        if name in asked and asked[name] == old.applied.get(name):
            del given[name]
    if "class_map" in given:
        raise InputError("--class-map cannot change a saved result. Save it with the same map.")
    again = old.options._replace(protocol=protocol, threads=options.threads)
    require_supported_options(again := again._replace(**UNEDITED | given))
    evaluation = evaluate_dataset(old.unfiltered, again, shared)
    return evaluation._replace(applied=old.applied | evaluation.applied)


def _require_ground_truth(gt: Any, old: Evaluation, options: Options) -> None:
    """Where no model is read against the ground truth, nothing else would notice a wrong one."""
    labels = load_ground_truth(gt, options._replace(protocol=old.scoring.protocol))
    ours, theirs = (
        set(map(tuple, np.round(dataset.objects.boxes_as("xyxy"), 2).tolist()))
        for dataset in (old.unfiltered, labels)
    )
    if not (ours <= theirs if old.applied else ours == theirs):
        raise InputError(
            f"the saved results were not scored against {labels.object_origin.source}. "
            "Leave the ground truth out to use their own."
        )
