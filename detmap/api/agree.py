"""`detmap.agree`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.analysis.agreement import counted_rows, exchanged
from detmap.api.agreement import Agreement
from detmap.api.sides import read_either
from detmap.challenges import challenge_of
from detmap.challenges.base import GENERAL
from detmap.checks import find_box_warnings
from detmap.checks.detections import NO_DETECTIONS
from detmap.checks.labels import PLACEHOLDER_CLASS
from detmap.data import Annotations, Dataset, Id, Table, pick
from detmap.data.ids import UNKNOWN, Link, canonical_ids, has_indices
from detmap.formats import NO_SCORES, has_no_scores
from detmap.formats.names import read_names, with_names
from detmap.geometry import geometry
from detmap.joining import join, pair_images
from detmap.keywords import LEFT_OUT, NOT_FOR_AGREEMENT, Keywords
from detmap.options import SIDE_NAMES, Options, Side, public_function
from detmap.pipeline import (
    OF_GROUND_TRUTH_ONLY,
    OneSetError,
    apply_selection,
    classes_on_both_sides,
    likely_score,
    post_process,
    prepare,
    recorded_options,
    score,
    split_classes,
    with_stated_sigmas,
)
from detmap.run import current_run, option
from detmap.utils import InputError, InputWarning, finite_number, first_few, one_overlap

# Where a format omits empty images, this share of them and this many are more than chance.
LARGE_SHARE, SEVERAL = 0.2, 5


@public_function(Keywords, NOT_FOR_AGREEMENT, omit=(*NOT_FOR_AGREEMENT, "iou"))
def agree(
    a: Any, b: Any, *, confidence: float | None = None, iou: float | None = None, **options: Any
) -> Agreement:
    """Measure how far two sets of boxes agree, when neither is the truth.

    They may be two annotators' labels, two versions of the labels, or the output of a model and
    of its export. Boxes are paired one to one, so that the order of A and B changes nothing.

    Parameters
    ----------
    a, b
        Labels or detections, as `evaluate` takes them. Options that begin with `gt_` describe A,
        and those that begin with `dt_` describe B.
    confidence
        Count only the boxes with at least this score. By default, all count.
    iou
        The overlap that a pair needs, by default 0.5.
    **options
        The shared options.

    Examples
    --------
    >>> import detmap
    >>> a = [{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10]], "labels": [1, 1]}]
    >>> b = [{"boxes": [[0, 0, 10, 8]], "labels": [1]}]
    >>> agreement = detmap.agree(a, b)
    >>> agreement.matched, agreement.only_a, agreement.only_b, agreement.mean_iou
    (1, 1, 0, 0.8)
    """
    resolved, threshold = _resolve(options), one_overlap(iou, option("iou"))
    least = None if confidence is None else finite_number(confidence, "confidence")
    first, second = _read_both(a, b, resolved)
    resolved = with_stated_sigmas(second, with_stated_sigmas(first, resolved))
    if first.table.scores is None and second.table.scores is None:
        _refuse_options_for_scores({"confidence": least, **options})
        least = None
    elif least is not None or resolved.min_score is not None:
        _refuse_unread_scores(first, "gt_fields")
        _refuse_unread_scores(second, "dt_fields")
    first, second, resolved = _named_alike(first, second, resolved)
    # The join learns names, ids and sizes from its first side, so that is the better described.
    is_exchanged = resolved.dt_names is None and _description(second) > _description(first)
    sides: tuple[Side, Side] = ("dt", "gt") if is_exchanged else ("gt", "dt")
    with resolved.describing(*sides) as own:
        dataset, warnings = _load(*(second, first) if is_exchanged else (first, second), least, own)
    dataset = exchanged(dataset) if is_exchanged else dataset
    pictures = resolved.images or first.origin.pictures or second.origin.pictures
    agreement = Agreement(dataset, resolved.protocol, threshold, least, pictures)
    agreement.warnings = [*dict.fromkeys(warnings)]
    if math.isnan(agreement.f1):
        message = "No box counts on either side. Check the paths and the confidence."
        agreement.warnings.append(InputWarning(NO_DETECTIONS, message))
    return agreement


def _resolve(keywords: dict[str, Any]) -> Options:
    """Check the options. Of a protocol, only the geometry and its arithmetic apply."""
    options = Options.of(keywords)
    if challenge_of(options.protocol) is not GENERAL:
        raise InputError(
            f"the rules of {options.protocol.name} need one side to be the truth. To pair the same "
            f"shapes, give {option('iou_type', options.protocol.iou_type)} and no protocol."
        )
    uncapped = replace(options.protocol, max_per_image=None, max_per_class=None, max_dets=(None,))
    return options._replace(protocol=replace(uncapped, drop_duplicates=False, verified_only=False))


def _refuse_options_for_scores(given: dict[str, Any]) -> None:
    names = [name for name in ("confidence", "min_score", "nms") if given.get(name) is not None]
    if names and given.get("config") is None:
        raise InputError(
            f"{option(names[0])} needs scores, and neither side has any. If they are under an "
            f"unusual key, name it with {option('gt_fields', 'score=KEY')} for A and "
            f"{option('dt_fields', 'score=KEY')} for B."
        )


def _refuse_unread_scores(side: Annotations, keyword: str) -> None:
    """Refuse to count all of a side's boxes, against the other's best, if it may have scores."""
    if side.table.scores is None and (name := likely_score(side)):
        raise InputError(
            f"{side.origin.source} has no score by a usual name, but has {name!r:.60}. If that is "
            f"it, give {option(keyword, f'score={name}')}. If not, remove it."
        )


def _named_alike(
    first: Annotations, second: Annotations, options: Options
) -> tuple[Annotations, Annotations, Options]:
    """Name the classes of two lists of COCO results, which have only ids, in one way.

    Ultralytics writes ids from 1 for names that count from 0. Labels would show whether it has, and
    here only the range of the ids can.
    """
    sides, given = (first, second), [each for each in (options.names, options.dt_names) if each]
    are_bare = all(
        each.origin.class_numbers == "category_id" and not each.classes.names for each in sides
    )
    if not are_bare or len(given) != 1 or not all(map(has_indices, sides)):
        return first, second, options
    names, ids = read_names(given[0]), {*canonical_ids(first.classes.ids + second.classes.ids)}
    from_one: dict[Id, str] = {key + 1: name for key, name in names.items() if isinstance(key, int)}
    notes: tuple[InputWarning, ...] = ()
    if 0 in names and ids <= from_one.keys():
        if ids <= names.keys() and "ultralytics" not in (options.gt_format, options.dt_format):
            message = (
                "The class ids may count from 0 or from 1, and were named as from 0. That changes "
                f"no figure. For ids from 1, give {option('dt_format', 'ultralytics')}."
            )
            notes = (InputWarning("class-ids-ambiguous", message),)
        else:
            names = from_one
    first, second = (with_names(each, names, option("names")) for each in sides)
    return (
        first._replace(notes=first.notes + notes),
        second,
        options._replace(names=None, dt_names=None),
    )


def _read_both(a: Any, b: Any, options: Options) -> tuple[Annotations, Annotations]:
    """Read each side as labels or as detections. A split applies to those that have splits."""
    refusals = []

    def read(source: Any, side: Side, name: str) -> Annotations:
        with options.describing(gt=side, dt=side) as own:
            try:
                found = read_either(source, own)
            except OneSetError as error:
                refusals.append(error)
                found = read_either(source, own._replace(split=None))
        table = (
            replace(found.table, scores=None)
            if has_no_scores(found.notes, found.table)
            else found.table
        )
        notes = tuple(
            each
            for each in found.notes
            if not each.code.startswith((*OF_GROUND_TRUTH_ONLY, NO_SCORES))
        )
        is_unnamed = found.origin.source in SIDE_NAMES.values()
        origin = found.origin._replace(source=name) if is_unnamed else found.origin
        return found._replace(origin=origin, table=table, notes=notes)

    sides = read(a, "gt", "the first set"), read(b, "dt", "the second set")
    if len(refusals) == len(sides):
        raise refusals[0]
    return sides


def _description(side: Annotations) -> tuple[bool, ...]:
    """Rank a side by how much it says of its images and classes."""
    has_sure_numbers = side.origin.class_numbers != "category_id"  # Ultralytics' ids are not
    named = bool(side.classes.names), bool(side.images.names)
    return side.table.scores is None, *named, has_sure_numbers


def _load(
    first: Annotations, second: Annotations, confidence: float | None, options: Options
) -> tuple[Dataset, list[InputWarning]]:
    """Join, prepare and select both sides. Neither's lists limit the other's images or classes."""
    unlisted = first._replace(
        images=first.images._replace(listed=None),
        classes=first.classes._replace(listed=None),
        verified=None,
        non_exhaustive=None,
    )
    scored = second._replace(table=_with_scores(second.table))
    link = pair_images(unlisted, scored, options)
    if first.images.ids and second.images.ids and not link.linked:
        raise InputError(
            f"{first.origin.source} and {second.origin.source} have no image in common. They "
            f"begin with {first.images.display_names()[0]!r} and "
            f"{second.images.display_names()[0]!r}."
        )
    joined = join(unlisted, scored, options, link)
    has_scores = first.table.scores is not None, second.table.scores is not None
    unfiltered = _prepared(joined, has_scores, options)
    applied = recorded_options(options)
    if options.shared_classes:
        shared = classes_on_both_sides(unfiltered)
        kept, applied[LEFT_OUT] = split_classes(unfiltered, options.only_classes, shared)
        options = options._replace(only_classes=kept)
    current_run().record(applied)
    warnings = [*_mistakes(unfiltered, confidence, options), *unfiltered.notes]
    if options.only_images is None:
        warnings += _unshared_images(first, second, link)
    return apply_selection(unfiltered, options), warnings


def _with_scores(table: Table) -> Table:
    return replace(table, scores=np.ones(len(table))) if table.scores is None else table


def _prepared(joined: Dataset, has_scores: tuple[bool, bool], options: Options) -> Dataset:
    """Put the shapes in working form, and post-process each side that has scores."""
    is_pose = geometry(joined.iou_type).is_pose
    dataset = joined if is_pose else prepare(joined, options)
    for is_scored in reversed(has_scores):  # each side stands as the detections in turn
        if not is_scored:
            dataset = replace(dataset, detections=replace(dataset.detections, scores=None))
        if is_pose:
            dataset = _with_poses(dataset, options)
        dataset = exchanged(post_process(dataset, options) if is_scored else dataset)
    return dataset


def _with_poses(dataset: Dataset, options: Options) -> Dataset:
    """Prepare the poses that stand as the detections. Labels' poses may leave points out."""
    table = dataset.detections
    empty = _with_scores(table.take(np.empty(0, np.intp)))
    alone = replace(dataset, objects=empty)
    ready = prepare(alone if table.scores is not None else exchanged(alone), options)
    own = ready.objects if table.scores is None else ready.detections
    return replace(dataset, detections=own, constants=ready.constants)


def _mistakes(dataset: Dataset, confidence: float | None, options: Options) -> list[InputWarning]:
    """Score one side against the other, to find boxes or classes that it writes differently."""
    if geometry(dataset.iou_type).is_pose:
        return []
    first, second = (
        table.take(np.flatnonzero(counted_rows(table, confidence)))
        for table in (dataset.objects, dataset.detections)
    )
    trial = replace(dataset, objects=replace(first, scores=None), detections=_with_scores(second))
    scoring = score(apply_selection(trial, options), options.protocol)
    found = find_box_warnings(trial, scoring, options, is_explained=False)
    return [each for each in found if each.code not in (PLACEHOLDER_CLASS, NO_DETECTIONS)]


def _unshared_images(first: Annotations, second: Annotations, link: Link) -> Iterator[InputWarning]:
    """Warn of images that one side has boxes in, and the other does not seem to have seen."""
    in_second = np.isin(np.arange(len(first.images.ids)), link.positions)
    for side, other, is_shared in (
        (first, second, in_second),
        (second, first, link.positions != UNKNOWN),
    ):
        has_boxes = np.bincount(side.table.image, minlength=len(is_shared)) > 0
        lacking = np.flatnonzero(has_boxes & ~is_shared)
        is_many = len(lacking) >= min(max(SEVERAL, LARGE_SHARE * has_boxes.sum()), has_boxes.sum())
        if len(lacking) and (is_many or other.images.listed is not None):
            names = pick(side.images.display_names(), lacking)
            yield InputWarning(
                "images-on-one-side",
                f"{other.origin.source} lacks {len(lacking):,} of the {has_boxes.sum():,} images "
                f"in which {side.origin.source} has boxes ({first_few(names or (), 3)}). "
                "Those boxes count as disagreements. If the images were not looked at, rather "
                f"than empty, give {option('only_images')}.",
            )
