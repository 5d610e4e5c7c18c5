"""Evaluate several models on one ground truth. Some may be finished results already."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.api import evaluate_dataset
from detmap.api.result import Result, evaluation_of
from detmap.challenges import challenge_of
from detmap.data import Dataset
from detmap.keywords import RECORDED, Keywords, SelectionKeywords
from detmap.options import Options, public_function
from detmap.pipeline import (
    Evaluation,
    assemble,
    classes_on_both_sides,
    load_ground_truth,
    read_detections,
    read_side,
    recorded_options,
    resolve_options,
)
from detmap.run import Run, current_run, option
from detmap.storage.results import is_saved_result
from detmap.utils import InputError, InputWarning
from detmap.utils.paths import shorten_paths

POST_PROCESSING = ("min_score", "nms")  # models may differ in these, but in no other option
# An evaluation's `unfiltered` has had these applied already.
UNEDITED = dict.fromkeys(("class_map", "ignore", "ignore_regions", "nms")) | {
    "shared_classes": False
}


@public_function(Keywords)
def evaluate_together(gt: Any, models: Iterable[Any], **options: Any) -> tuple[Result, ...]:
    """Give each model's `Result`, with the options that concern several models applied."""
    return tuple(map(Result, evaluate_models(gt, models, resolve_options(options))))


def evaluate_models(gt: Any, models: Iterable[Any], options: Options) -> Iterator[Evaluation]:
    """Score one model at a time, reading the ground truth once.

    A model may also be a `Result` or a saved one. If all are, `gt` may be None.
    """
    models = list(models)
    is_finished = [isinstance(model, Result) or is_saved_result(model) for model in models]
    if gt is None and not all(is_finished):
        raise InputError("the ground truth can be left out only if every model is a saved result")
    objects: Any = None if all(is_finished) else read_side(gt, "gt", options)

    def read(model: Any) -> Dataset:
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
    first = None
    for model, finished in zip(models, is_finished, strict=True):
        if finished:
            evaluation = _evaluate_again(evaluation_of(model), options, shared)
        else:
            evaluation = evaluate_dataset(read(model), options, shared)
        first = evaluation.applied if first is None else first
        differences = current_run().screen(_differences(first, evaluation.applied))
        yield evaluation._replace(warnings=[*evaluation.warnings, *differences])
        del evaluation  # or it would be held while the next model is read
    if first and all(is_finished):
        current_run().record({name: first[name] for name in first.keys() - POST_PROCESSING})


def _differences(first: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[InputWarning]:
    """Refuse or warn of the options in which a saved result differs from another model."""
    for name in RECORDED:
        ours, theirs = first.get(name), other.get(name)
        if name == "only_images" and ours and theirs:  # a saved result has no absolute paths
            ours, theirs = shorten_paths(ours), shorten_paths(theirs)
        if name != "allow" and ours != theirs:
            values = " and ".join(f"{each.get(name, 'nothing')!s:.60}" for each in (first, other))
            message = (
                f"the models were scored with different {option(name)} ({values}), since a saved "
                "result keeps its own. Give that option here too, or save it again."
            )
            if name not in POST_PROCESSING:
                raise InputError(message)
            yield InputWarning("saved-options-differ", f"T{message[1:]}")


def _evaluate_again(
    old: Evaluation, options: Options, shared: Collection[str] | None
) -> Evaluation:
    """Score a finished evaluation under the caller's options. Its own hold where none is given."""
    if options.fixes is not None and "fixes" not in old.applied:
        raise InputError(
            f"{option('fixes')} cannot be applied to a finished result. Score it again."
        )
    defaults = Options()
    given = {
        name: value
        for name in SelectionKeywords.__annotations__
        if (value := getattr(options, name)) is not getattr(defaults, name)
    }
    asked, protocol = recorded_options(options), options.protocol
    if not options.is_protocol_given:
        has_sizes = asked.get("sizes") == old.applied.get("sizes")
        protocol = (
            options._replace(sizes=None if has_sizes else options.sizes)
            .under(old.scoring.protocol)
            .protocol
        )
    if protocol.iou_type != old.scoring.protocol.iou_type:
        raise InputError(
            f"a saved result holds {old.scoring.protocol.iou_type} shapes, so it cannot be scored "
            f"as {protocol.iou_type}"
        )
    if not given and protocol == old.scoring.protocol:
        return old._replace(options=old.options._replace(threads=options.threads))
    for name in (*POST_PROCESSING, "class_map", "ignore_regions"):
        if name not in asked or asked[name] == (before := old.applied.get(name)):
            given.pop(name, None)  # it has been applied
        elif name == "class_map" or (
            before is not None and not (name == "min_score" and before < asked[name])
        ):
            raise InputError(
                f"{option(name)} cannot be changed for a saved result, which has "
                f"{before or 'none'!s:.80}. Save it again."
            )
    again = old.options._replace(protocol=protocol, threads=options.threads)
    challenge_of(protocol).require_options(again := again._replace(**UNEDITED | given))
    with Run(allow=again.allow, strict=again.strict):
        # Without the earlier edits among the options, undoing the fixes would undo those too.
        evaluation = evaluate_dataset(replace(old.unfiltered, fixes=None), again, shared)
    current_run().record(evaluation.applied)
    applied = old.applied | evaluation.applied
    if "ignore" in asked:  # the earlier rules still hold
        applied["ignore"] = list(dict.fromkeys([*asked["ignore"], *old.applied.get("ignore", ())]))
    return evaluation._replace(applied=applied)


def _require_ground_truth(gt: Any, old: Evaluation, options: Options) -> None:
    """Refuse saved results of another ground truth.

    Where no model is read against it, nothing else would notice.
    """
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
