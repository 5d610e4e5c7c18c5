"""Detections with the wrong class, image or score, and those that are missing."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.checks.evidence import (
    ENOUGH_ROWS,
    LEAST_EFFECT,
    LEAST_NEW_TP,
    MANY_ROWS,
    STANDARD_DEVIATIONS,
    TRIAL_DETECTIONS,
    Evidence,
    Hypothesis,
    Warnings,
    count_tp,
    finds_more_objects,
    format_figure,
)
from detmap.data import Dataset, convert_boxes
from detmap.data.columns import count_keys
from detmap.data.ids import COCO_IDS, UNLABELLED_IMAGES, canonical_ids, image_name, number_ids
from detmap.engine import Scoring
from detmap.engine.matching import NOT_SCORED, match
from detmap.formats import NO_SCORES, has_no_scores
from detmap.native import Flags, Indices, Ints
from detmap.pipeline import merge_classes, score, select
from detmap.protocols import ANY_SIZE, Protocol
from detmap.run import option
from detmap.utils import InputWarning, first_few

# ---- Classes -------------------------------------------------------------------------------------

SHIFTED, RENUMBERED = "class-ids-look-shifted", "class-ids-look-renumbered"
MIXED_UP, ONE_CLASS = "classes-look-mixed-up", "detections-in-one-class"
PRESETS = ("coco80", "coco91")
NO_CLASS = -1

# A detected class stands for a labelled one if this many of its matches, and this share, agree.
LEAST_VOTES, LEAST_SHARE = 4, 0.6
FAILING_AP, SOUND_AP = 0.02, 0.2
SYNONYMS = "classes-look-like-synonyms"


def class_numbering(evidence: Evidence) -> Warnings:
    """Warn of detections whose class ids follow another scheme than the ground truth's."""
    unfiltered = evidence.unfiltered
    has_unlisted = unfiltered.classes.listed is not None and not unfiltered.classes.listed.all()
    if evidence.is_class_agnostic or len(unfiltered.classes.ids) < 2:
        return
    if not (evidence.is_poor or has_unlisted):
        return
    by_votes = functools.partial(_relabel_by_votes, evidence.protocol)
    claim = "stand for other classes than the ground truth's, to judge by their overlaps"
    reordered = Hypothesis(RENUMBERED, claim, "", by_votes)
    if best := evidence.best_hypothesis([*_schemes(unfiltered), *[reordered] * evidence.is_poor]):
        hypothesis, scoring = best
        label_of = _changes(unfiltered, hypothesis.apply)
        old, new = next(pair for pair in label_of.items() if pair[0] != pair[1])
        ids, name = unfiltered.classes.ids, unfiltered.classes.display_names()[new]
        example = f"{ids[old]!r} would mean {ids[new]!r}" + f" ({name})" * (name != str(ids[new]))
        yield InputWarning(
            hypothesis.code,
            f"The category ids of {evidence.dt.origin.source} seem to {hypothesis.claim}: "
            f"{example}. If so, {evidence.would_be(scoring)}. "
            f"{_remedy(evidence, unfiltered, label_of)}",
        )


def _changes(dataset: Dataset, apply: Callable[[Dataset], Dataset]) -> dict[int, int]:
    """Map each detected class that a hypothesis keeps to its new one, commonest first."""
    table = dataset.detections
    changed = apply(replace(dataset, detections=replace(table, position=None))).detections
    before = table.label[changed.positions()]
    labels, rows, counts = np.unique(before, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return dict(zip(labels[order].tolist(), changed.label[rows[order]].tolist(), strict=True))


def _remedy(evidence: Evidence, dataset: Dataset, label_of: Mapping[int, int]) -> str:
    """Build the option that corrects the class ids, if there is one."""
    ids, names = canonical_ids(dataset.classes.ids), dataset.classes.display_names()
    moved = {names[old]: names[new] for old, new in label_of.items() if old != new}
    labelled = {names[label] for label in np.unique(dataset.objects.label).tolist()}
    unfiltered = evidence.unfiltered
    detected = canonical_ids(unfiltered.classes.take(np.unique(unfiltered.detections.label)).ids)
    is_numbered = all(isinstance(each, int) for each in detected)
    if is_numbered and evidence.options.dt_names is None and evidence.options.class_map is None:
        meant = {ids[old]: names[new] for old, new in label_of.items()}
        from detmap.formats.names import read_names

        for preset in PRESETS:
            if meant.items() <= read_names(preset).items():
                return f"Give {option('dt_names', preset)}"
        # Every number needs a name, even one that stands for no labelled class.
        own = dict(
            zip(
                canonical_ids(unfiltered.classes.ids),
                unfiltered.classes.display_names(),
                strict=True,
            )
        )
        unscored = own.keys() - set(ids)
        others = {each: own[each] if each in unscored else f"class {each}" for each in detected}
        return give_mapping("dt_names", dict(sorted((others | meant).items())))
    if labelled.isdisjoint(moved):  # a class map renames on both sides
        from detmap.formats.names import read_class_map

        given = (
            {} if evidence.options.class_map is None else read_class_map(evidence.options.class_map)
        )
        return give_mapping("class_map", given | moved)
    return f"Correct the detections' class names, or their order in {option('dt_names')}."


def give_mapping(keyword: str, mapping: Mapping[Any, str | None]) -> str:
    """Spell an option whose value is this mapping, as JSON that a shell leaves whole."""
    text = json.dumps(mapping, ensure_ascii=False).replace("'", "\\u0027")
    return f"Give {option(keyword, text)}"


def _schemes(dataset: Dataset) -> list[Hypothesis]:
    """Propose each of the usual other ways to number the classes."""
    classes = dataset.classes
    ids = canonical_ids(classes.ids)
    is_known = classes.listed
    if is_known is None:
        is_known = np.bincount(dataset.objects.label, minlength=len(ids)) > 0
    label_of = {ids[label]: label for label in np.flatnonzero(is_known).tolist()}
    known = sorted(each for each in label_of if isinstance(each, int))
    schemes: list[tuple[str, str, Mapping]] = [
        (SHIFTED, "be 1 too low", {each - 1: each for each in known}),
        (SHIFTED, "be 1 too high", {each + 1: each for each in known}),
    ]
    for first in (0, 1):
        positions = f"count the classes from {first}, where the ground truth's ids do not"
        compact = f"count COCO's 80 classes from {first}, where the ground truth has ids up to 90"
        sparse = f"be COCO's ids up to 90, where the ground truth counts 80 classes from {first}"
        schemes += [
            (RENUMBERED, positions, dict(enumerate(known, first))),
            (RENUMBERED, compact, dict(enumerate(COCO_IDS, first))),
            (RENUMBERED, sparse, {old: new for new, old in enumerate(COCO_IDS, first)}),
        ]
    as_written = tuple(label_of.get(each, NO_CLASS) for each in ids)
    seen, hypotheses = {as_written, (NO_CLASS,) * len(ids)}, []
    for code, claim, new_id in schemes:
        labels = tuple(label_of.get(new_id.get(each, ""), NO_CLASS) for each in ids)
        if labels not in seen:
            seen.add(labels)
            apply = functools.partial(relabel, np.array(labels, np.int32))
            hypotheses.append(Hypothesis(code, claim, "", apply))
    return hypotheses


def relabel(label_of: Indices, dataset: Dataset) -> Dataset:
    table = replace(dataset.detections, label=label_of[dataset.detections.label])
    return replace(dataset, detections=table.take(np.flatnonzero(table.label != NO_CLASS)))


def _relabel_by_votes(protocol: Protocol, dataset: Dataset) -> Dataset:
    return relabel(_vote(protocol, dataset), dataset)


def as_one_class(dataset: Dataset) -> Dataset:
    objects, detections = (
        replace(table, label=np.zeros_like(table.label))
        for table in (dataset.objects, dataset.detections)
    )
    return replace(dataset, objects=objects, detections=detections)


def matched_objects(protocol: Protocol, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows of the detections that match at an overlap of 0.5, and of their objects."""
    at_half = replace(protocol, iou_thresholds=(0.5,), size_ranges=ANY_SIZE, verified_only=False)
    matched_object = match(dataset, at_half, with_matched_objects=True).matched_object
    assert matched_object is not None
    rows = np.flatnonzero(matched_object[0, 0] >= 0)
    return rows, matched_object[0, 0, rows]


def _vote(protocol: Protocol, dataset: Dataset) -> Indices:
    """Map each detected class to the class of the objects that its detections mostly lie on."""
    objects, detections = dataset.objects, dataset.detections
    rows, found = matched_objects(protocol, as_one_class(dataset))
    count = len(dataset.classes.ids)
    dt_label, gt_label = detections.label[rows].astype(np.int64), objects.label[found]
    pairs, votes = np.unique(dt_label * count + gt_label, return_counts=True)
    sources, targets = np.divmod(pairs, count)
    # The share must hold for both classes, or a bad classifier's would all map to the commonest.
    totals = np.maximum(np.bincount(dt_label)[sources], np.bincount(gt_label)[targets])
    agreed = (votes >= LEAST_VOTES) & (votes >= LEAST_SHARE * totals)
    label_of = np.arange(count, dtype=np.int32)
    label_of[sources[agreed]] = targets[agreed]
    return label_of


def mixed_up_classes(evidence: Evidence) -> Warnings:
    """Warn of a few classes that are named or numbered wrongly, while the rest hold up the mAP."""
    scoring, protocol = evidence.scoring, evidence.protocol
    if evidence.is_poor or protocol.verified_only:
        return
    is_failing = ~(scoring.summary.class_ap >= FAILING_AP)
    is_missed = is_failing & (scoring.ranking.objects[0] >= LEAST_VOTES)
    is_unmatched = is_failing & (scoring.ranking.detections >= LEAST_VOTES)
    if (
        not is_missed.any()
        or not is_unmatched.any()
        or np.count_nonzero(is_missed | is_unmatched) < 2
    ):
        return
    dataset = scoring.dataset
    objects = dataset.objects.take(np.flatnonzero(is_missed[dataset.objects.label]))
    rows = np.flatnonzero(is_unmatched.take(dataset.detections.label))
    if len(rows) > TRIAL_DETECTIONS:
        rows = np.sort(
            rows[np.argpartition(dataset.scores[rows], -TRIAL_DETECTIONS)][-TRIAL_DETECTIONS:]
        )
    label_of = _vote(
        protocol, replace(dataset, objects=objects, detections=dataset.detections.take(rows))
    )
    if not len(moved := np.flatnonzero(label_of != np.arange(len(label_of)))):
        return
    other = score(relabel(label_of, dataset), protocol)
    if len(moved := moved[other.summary.class_ap[label_of[moved]] >= SOUND_AP]):
        names = dataset.classes.display_names()
        written, meant = (
            first_few(names[label] for label in each) for each in (moved, label_of[moved])
        )
        corrected = {label: label for label in np.unique(dataset.detections.label).tolist()}
        corrected |= {label: int(label_of[label]) for label in moved.tolist()}
        yield InputWarning(
            MIXED_UP,
            f"The detections of {written} in {evidence.dt.origin.source} match almost nothing, but "
            f"lie on the objects of {meant}. If those classes are meant, "
            f"{evidence.would_be(other)}. {_remedy(evidence, dataset, corrected)}",
        )


def one_class(evidence: Evidence) -> Warnings:
    """Warn of a model without classes, or one whose classes were lost in saving."""
    scoring = evidence.scoring
    objects, detections = scoring.ranking.objects[0], scoring.ranking.detections
    if np.count_nonzero(detections) != 1 or not objects[detections == 0].any():
        return
    merged = score(merge_classes(scoring.dataset), evidence.protocol)
    # A model that knows only one of the classes finds few objects of the others.
    if count_tp(merged) - count_tp(scoring) >= max(LEAST_VOTES, objects[detections == 0].sum() / 4):
        name = scoring.dataset.classes.display_names()[detections.argmax()]
        yield InputWarning(
            ONE_CLASS,
            f"Every detection of {evidence.dt.origin.source} has the class {name!r}, but many lie "
            "on objects of other classes. Save each detection's class, or if the model has none, "
            f"give {option('class_agnostic', True)}: {evidence.would_be(merged)}.",
        )


def unknown_classes(evidence: Evidence) -> Warnings:
    """Warn of detections whose class the ground truth does not list, which are left out."""
    classes, table = evidence.unfiltered.classes, evidence.dt.table
    if classes.listed is None or classes.listed.all() or evidence.challenge.keeps_other_classes:
        return
    counts = np.bincount(table.label, minlength=len(classes.ids)) * ~classes.listed
    if counts.any():
        names = classes.names or classes.ids
        yield InputWarning(
            "unknown-classes",
            f"{counts.sum():,} of the {len(table):,} detections of {evidence.dt.origin.source} "
            f"were left out, because {evidence.gt.origin.source} does not list their categories: "
            f"{first_few(names[label] for label in np.flatnonzero(counts))}. Check that both sides "
            "number and name their classes alike.",
        )


# ---- Images --------------------------------------------------------------------------------------

FEWEST_IMAGES = 4
TIGHTER_RATIO = 1.15
FOUND_SHARE = 0.2  # of the objects in the images that a new pairing gives detections
SHORTEST_NAME = 3  # a shorter one would be part of many others


def shifted_image_ids(evidence: Evidence) -> Warnings:
    """Warn of images counted from 0 on one side and from 1 on the other.

    In a video the neighbouring frame still matches well, so the sign there is an empty end.
    """
    dataset, counts = evidence.scoring.dataset, evidence.detections_per_image
    if len(counts) < FEWEST_IMAGES or not counts.any():
        return
    is_empty = (counts == 0) & (evidence.objects_per_image > 0)
    shifts = [shift for shift, end in ((-1, 0), (1, -1)) if evidence.is_poor or is_empty[end]]
    if not shifts:
        return
    # Neighbours must stay together, so the trial takes the first images rather than a sample.
    stop = max(int(counts.cumsum().searchsorted(TRIAL_DETECTIONS)), FEWEST_IMAGES)
    trial, as_written = dataset, evidence.scoring
    if stop < len(counts):
        tables = {"objects": dataset.objects, "detections": dataset.detections}
        firsts: dict = {
            side: table.take(np.flatnonzero(table.image < stop)) for side, table in tables.items()
        }
        trial = replace(dataset, **firsts)
        as_written = score(trial, evidence.trial_protocol)
    for shift in shifts:
        image_of = np.roll(np.arange(len(counts), dtype=np.int32), -shift)
        if not _fits_better(score(_moved(trial, image_of), as_written.protocol), as_written):
            continue
        shifted = score(_moved(dataset, image_of), evidence.protocol)
        if _fits_better(shifted, evidence.scoring):
            yield InputWarning(
                "image-ids-look-shifted",
                f"The detections of {evidence.dt.origin.source} fit the image "
                f"{'before' if shift < 0 else 'after'} their own. Does one side count its images "
                f"from 0, and the other from 1? With each image id 1 "
                f"{'lower' if shift < 0 else 'higher'}, {evidence.would_be(shifted)}.",
            )
            return


def _fits_better(other: Scoring, as_written: Scoring) -> bool:
    """Tell whether another pairing of images finds more objects, or fits them more tightly.

    A neighbouring frame may match as many, only loosely.
    """
    is_tighter = other.summary.map >= max(TIGHTER_RATIO * as_written.summary.map, SOUND_AP)
    return finds_more_objects(other, as_written) or (
        is_tighter and count_tp(other) >= MANY_ROWS / 2
    )


def _moved(dataset: Dataset, image_of: Indices) -> Dataset:
    detections = dataset.detections
    return replace(dataset, detections=replace(detections, image=image_of[detections.image]))


def respelled_names(evidence: Evidence) -> Warnings:
    """Warn of images whose names are spelled a little differently on the two sides."""
    dataset, objects = evidence.scoring.dataset, evidence.objects_per_image
    if dataset.images.listed is not None:  # an unknown image was an error
        return
    has_detections = evidence.detections_per_image > 0
    strays = np.flatnonzero(has_detections & (objects == 0))
    unseen = np.flatnonzero(~has_detections & (objects > 0))
    if not len(strays) or not len(unseen):
        return
    names = [image_name(name) for name in dataset.images.display_names()]
    pairs = dict(_alike(names, strays.tolist(), unseen.tolist()))
    pairs |= {stray: own for own, stray in _alike(names, unseen.tolist(), strays.tolist())}
    if not pairs:
        return
    image_of = np.arange(len(names), dtype=np.int32)
    image_of[list(pairs)] = list(pairs.values())
    paired = score(_moved(dataset, image_of), evidence.protocol)
    needed = max(LEAST_NEW_TP, FOUND_SHARE * objects[list(pairs.values())].sum())
    if count_tp(paired) - count_tp(evidence.scoring) >= needed:
        stray, own = next(iter(pairs.items()))
        yield InputWarning(
            "image-names-differ",
            f"{len(pairs):,} images seem to be spelled differently on the two sides, such as "
            f"{names[own]!r} in {evidence.gt.origin.source} and {names[stray]!r} in "
            f"{evidence.dt.origin.source}. Their objects count as missed and their detections as "
            f"false. With the names made alike, {evidence.would_be(paired)}.",
        )


def _alike(names: list[str], images: list[int], candidates: list[int]) -> Iterator[tuple[int, int]]:
    """Pair each image with the candidate whose name is part of its own, or has the same numbers."""
    by_letters = {_letters(names[each]): each for each in candidates}
    by_numbers = {_numbers(names[each]): each for each in candidates}
    for image in images:
        name, numbers = _letters(names[image]), _numbers(names[image])
        lengths = range(len(name), SHORTEST_NAME - 1, -1)
        parts = (part for length in lengths for part in (name[:length], name[-length:]))
        if numbers and numbers in by_numbers:
            yield image, by_numbers[numbers]
        elif part := next(filter(by_letters.__contains__, parts), None):
            yield image, by_letters[part]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _numbers(name: str) -> tuple[str, ...]:
    return tuple(digits.lstrip("0") for digits in re.findall(r"\d+", name))


# ---- Missing detections --------------------------------------------------------------------------

ENOUGH_IMAGES = 5
FEWEST_MISSES = 10
LONG_GAP = 10  # images in a row
LARGE_SHARE = 0.1  # of the images
FEW_IMAGES = "results-cover-few-images"
SMALLEST_USUAL_CAP = 20  # a smaller cap is meant to cut detections off
SMALLEST_CLASS_CAP = 1000  # under which equal counts may be chance
UNDER_CAP = "classes-under-cap"
MOST_TO_RESCORE = 100_000  # detections; crowded sets are common, and must not take twice as long
MOST_PAIRS_TO_RESCORE = 50_000_000  # in one image, the work grows with objects times detections
NEVER_PREDICTED = "classes-never-predicted"
MOST_NAMED = 40
WORSE_RECALL = 0.75  # of a rare class, as a share of the others'
UNLIKELY = 0.02
NEAR_ZERO, MOST_BY_CHANCE = 0.01, 0.1  # as AP; the second where objects are large and central
FEW_MATCHES = 0.15  # as a share; so many images with the right id still leave AP near zero
NO_DETECTIONS = "no-detections"


def no_detections(evidence: Evidence) -> Warnings:
    if len(evidence.unfiltered.detections):
        return
    if (least := evidence.options.min_score) is not None:
        message = f"{option('min_score', least)} leaves no detections, so every object is missed."
        yield InputWarning(NO_DETECTIONS, message)
    else:
        yield InputWarning(
            NO_DETECTIONS,
            f"There are no detections in {evidence.dt.origin.source}, so every object is "
            "missed. Check the path, and the confidence threshold that was used when saving.",
        )


def nothing_matches(evidence: Evidence) -> Warnings:
    """Warn of a figure near zero that no hypothesis explains."""
    scoring, classes = evidence.scoring, evidence.unfiltered.classes
    objects, detections = scoring.ranking.objects[0], scoring.ranking.detections
    if not scoring.summary.map < MOST_BY_CHANCE or not detections.any():
        return
    if not (objects * detections).any():
        names = classes.names or classes.ids
        labelled, detected = (
            first_few(names[label] for label in np.unique(side.table.label))
            for side in (evidence.gt, evidence.dt)
        )
        yield InputWarning(
            "no-class-in-common",
            f"No class has both objects and detections. The ground truth has {labelled}, and the "
            f"detections have {detected}. Give {option('names')} or {option('dt_names')} if one "
            "side has indices.",
        )
        return
    possible, tp = min(objects.sum(), detections.sum()), count_tp(scoring)
    is_next_to_none = scoring.summary.map < NEAR_ZERO and tp <= FEW_MATCHES * possible
    if possible >= FEWEST_MISSES and (is_next_to_none or _matches_only_by_chance(evidence)):
        how_many = "" if is_next_to_none else ", and on most images no more than chance gives"
        yield InputWarning(
            "nothing-matches",
            f"{tp:,} of the {detections.sum():,} detections match an object{how_many}. Unless the "
            "model is untrained, check that both sides number their images alike, with image ids "
            "and not places in a listing, and that coordinates are those of the original images "
            "rather than of the network's input.",
        )


def _matches_only_by_chance(evidence: Evidence) -> bool:
    """Tell whether the detections of most images match about as often on other images.

    In crowded or centred scenes, chance alone gives a figure well above zero. So do a few images
    that happen to have the right id, which are set aside.
    """
    dataset, as_written = evidence.trial
    scored, count = as_written.dataset, len(as_written.dataset.images.ids)
    loosest = int(np.argmin(as_written.protocol.iou_thresholds))
    found = np.bincount(as_written.matches.image[as_written.matches.hits(loosest)], minlength=count)
    objects = count_keys(scored.objects.image, count)
    is_right = (found >= 2) & (4 * found >= 3 * objects)
    images = np.unique(dataset.detections.image)
    if len(images) < 2 * FEWEST_IMAGES or 3 * np.count_nonzero(is_right) > len(images):
        return False
    image_of = np.arange(len(dataset.images.ids), dtype=np.int32)
    image_of[images] = np.roll(images, len(images) // 2)
    own, by_chance = found[~is_right].sum(), evidence.count_matches(_moved(dataset, image_of))
    margin = min(STANDARD_DEVIATIONS * math.sqrt(own + by_chance), by_chance)
    return bool(own <= by_chance + max(margin, found[is_right].sum() / 10))


def few_images(evidence: Evidence) -> Warnings:
    labelled, counts = evidence.objects_per_image > 0, evidence.detections_per_image
    if evidence.dt.origin.answers_every_image:
        return
    if not counts.any() or not _may_be_partial(counts[labelled]):
        return
    dataset, unfiltered = evidence.scoring.dataset, evidence.unfiltered
    covered: Flags = counts > 0
    # Detections of classes that were not chosen still show that the model ran.
    if dataset is not unfiltered:
        processed = {
            unfiltered.images.ids[image]
            for image in np.unique(unfiltered.detections.image).tolist()
        }
        covered = np.array([image in processed for image in dataset.images.ids])
    counts = np.maximum(counts, covered)
    if not _may_be_partial(counts[labelled]):
        return
    missing, names = np.flatnonzero(labelled & ~covered), dataset.images.display_names()
    videos, is_left_out = _videos_without_results(dataset, labelled, covered)
    if videos:
        subset = score(select(dataset, evidence.protocol, ~is_left_out), evidence.protocol)
        yield InputWarning(
            FEW_IMAGES,
            f"{evidence.dt.origin.source} has no detections for {len(videos):,} of the videos or "
            f"folders ({first_few(videos, 3)}), which hold {np.count_nonzero(is_left_out):,} of "
            f"the {len(names):,} images, so their objects count as missed. Add their results, or "
            f"give {option('only_images')}: without them, {evidence.would_be(subset)}.",
        )
    elif _looks_partial(counts[labelled]):
        subset = score(select(dataset, evidence.protocol, covered), evidence.protocol)
        yield InputWarning(
            FEW_IMAGES,
            f"{len(missing):,} of {np.count_nonzero(labelled):,} images with objects have no "
            f"detections ({first_few((names[image] for image in missing), 2)}), so their objects "
            "count as missed. If the model ran on a subset, finish the run or give "
            f"{option('only_images')}: on the images with detections, {evidence.would_be(subset)}.",
        )


def _longest_gap(counts: np.ndarray) -> int:
    """Give the most images in a row that have no detections."""
    return int(np.diff(np.flatnonzero(counts), prepend=-1, append=len(counts)).max()) - 1


def _is_unlikely(gap: Any, missing: Any, others: Any, tries: int) -> Any:
    """Whether `gap` empty images are too many for a model that left `missing` of `others` empty."""
    return ((missing + 1) / (others + 2)) ** gap * tries < UNLIKELY


def seems_cut_short(counts: np.ndarray) -> bool:
    """Tell from each image's count of detections whether the model has not seen them all."""
    gap, missing = _longest_gap(counts), len(counts) - np.count_nonzero(counts)
    is_long = gap > 1 and _is_unlikely(gap, missing - gap, len(counts) - gap, len(counts))
    return bool(is_long or _looks_partial(counts))


def _may_be_partial(counts: np.ndarray) -> bool:
    """Tell quickly whether results may be partial.

    Finding the videos may mean reading the images' records.
    """
    total, missing = len(counts), len(counts) - np.count_nonzero(counts)
    if not missing or missing >= LARGE_SHARE * total or _looks_partial(counts):
        return bool(missing)
    gap = _longest_gap(counts)
    return bool(_is_unlikely(gap, missing - gap, total - gap, total))


def _videos_without_results(
    dataset: Dataset, labelled: Flags, covered: Flags
) -> tuple[list[str], Flags]:
    """Give the videos or folders that have objects and no detection at all, and their images."""
    from detmap.formats.attributes import videos_or_folders

    video, names = number_ids(videos_or_folders(dataset))
    has_results = np.bincount(video, covered) > 0
    gaps, others = np.bincount(video, labelled) * ~has_results, labelled & has_results[video]
    rate = np.count_nonzero(others & ~covered), np.count_nonzero(others)
    # A folder of one or two images may be empty by chance.
    is_missing = (gaps > 0) & _is_unlikely(gaps, *rate, len(names)) & has_results.any()
    return [str(names[each]) for each in np.flatnonzero(is_missing)], is_missing[video]


def _looks_partial(counts: np.ndarray) -> bool:
    """Whether images lack detections more often, or more regularly, than a weak model explains."""
    covered = np.flatnonzero(counts)
    missing = len(counts) - len(covered)
    if missing < ENOUGH_IMAGES:
        return False
    if missing > len(covered):
        return True
    tail, gap = len(counts) - 1 - covered[-1], _longest_gap(counts)
    # A lost shard leaves a large gap anywhere, and a run that stopped early leaves one at the end.
    gap = gap if gap >= LARGE_SHARE * len(counts) else tail
    has_one_gap = gap >= LONG_GAP and missing - gap <= len(covered) / 10
    is_unthresholded = counts[covered].min() >= ENOUGH_ROWS  # such a model leaves no image empty
    return bool(has_one_gap or is_unthresholded)


def unlabelled_images(evidence: Evidence) -> Warnings:
    """Add a figure to the join's note. Only the join can tell a missing label from an empty one."""
    dataset, labelled = evidence.scoring.dataset, evidence.objects_per_image > 0
    note = dict(evidence.unfiltered.notes).get(UNLABELLED_IMAGES)
    if note and labelled.any() and len(dataset.images.ids) == len(evidence.unfiltered.images.ids):
        subset = score(select(dataset, evidence.protocol, labelled), evidence.protocol)
        message = f"{note} On the images with objects, {evidence.would_be(subset)}."
        yield InputWarning(UNLABELLED_IMAGES, message)


def cap(evidence: Evidence) -> Warnings:
    protocol, matches = evidence.protocol, evidence.scoring.matches
    limit = protocol.max_per_image or protocol.max_dets[-1]
    if limit is None or limit < SMALLEST_USUAL_CAP:
        return
    objects, detections = evidence.objects_per_image, evidence.detections_per_image
    crowded = (objects > limit / 2) & (detections > limit)
    if not crowded.any():
        return
    if protocol.max_per_image:
        cut = (detections - limit) * crowded
    else:
        images = matches.image[matches.rank_in_image == NOT_SCORED]
        cut = np.bincount(images, minlength=len(crowded)) * crowded
    if cut.sum() < MANY_ROWS and not cut[objects > limit].any():
        return
    scope = "image" if protocol.max_per_image else "image and class"
    message = (
        f"The cap of {limit:,} detections per {scope} cut off {cut.sum():,} detections in "
        f"{np.count_nonzero(cut):,} of {len(cut):,} images, which have up to "
        f"{objects[cut > 0].max():,} objects each. "
    )
    pairs = (objects * detections).sum()
    if evidence.thorough or (
        len(matches.rank_in_image) <= MOST_TO_RESCORE and pairs <= MOST_PAIRS_TO_RESCORE
    ):
        uncapped = replace(protocol, max_dets=(None,), max_per_image=None)
        lifted = score(evidence.scoring.dataset, uncapped)
        if not abs(lifted.summary.map - evidence.scoring.summary.map) >= LEAST_EFFECT:
            return
        message += f"With {option('max_dets', 'all')}, {evidence.would_be(lifted)}."
    else:
        message += (
            f"Give {option('max_dets', 'all')} to score them, or run `detmap check` to see the "
            "effect."
        )
    yield InputWarning("cap-cuts-detections", message)


def cap_per_class(evidence: Evidence) -> Warnings:
    """Warn if results were cut per image and the protocol cuts per class, or the reverse."""
    protocol, unfiltered = evidence.protocol, evidence.unfiltered
    limit, per_image = protocol.max_per_class, protocol.verified_only and protocol.max_per_image
    if not limit and not (per_image and evidence.detections_per_image.max(initial=0) > per_image):
        return
    source = evidence.dt.origin.source
    counts = count_keys(unfiltered.detections.label, len(unfiltered.classes.ids))
    yield from classes_under_cap(counts, protocol, source)
    most = counts.max(initial=0)
    full = np.count_nonzero(counts == most)
    if not limit and most >= SMALLEST_CLASS_CAP and full > max(len(counts) / 2, 1):
        yield InputWarning(
            "looks-like-lvis-fixed",
            f"{full:,} classes have exactly {most:,} detections in {source}, as results for fixed "
            f"AP do. {protocol.name} keeps {per_image:,} per image, which gives another figure. "
            f"For fixed AP, give {option('protocol', 'lvis-fixed')}.",
        )


def classes_under_cap(counts: Ints, protocol: Protocol, source: str) -> Warnings:
    """Warn if `counts`, the detections of each class, fall short of the protocol's cap."""
    limit = protocol.max_per_class
    if limit and counts.any() and (short := np.count_nonzero(counts < limit)):
        yield InputWarning(
            UNDER_CAP,
            f"{short:,} of {len(counts):,} classes have fewer than {limit:,} detections in "
            f"{source}. {protocol.name} expects that many of each. If the results were cut by "
            "score or per image, the figures are lower than the model's.",
        )


def never_predicted(evidence: Evidence) -> Warnings:
    """Warn of classes that the model does not seem to know, as against rare ones it missed."""
    scoring, unfiltered = evidence.scoring, evidence.unfiltered
    dataset, objects = scoring.dataset, scoring.ranking.objects[0]
    is_missing = (objects > 0) & (scoring.ranking.detections == 0)
    if not is_missing.any() or evidence.options.min_score is not None:
        return
    if evidence.challenge.keeps_other_classes:  # it has a warning of its own for that
        return
    names = dataset.classes.display_names()
    if len(dataset.images.ids) < len(unfiltered.images.ids):
        all_names = unfiltered.classes.display_names()
        elsewhere = {all_names[label] for label in np.unique(unfiltered.detections.label).tolist()}
        is_missing &= np.array([name not in elsewhere for name in names])
    is_predicted = (objects > 0) & ~is_missing
    if not is_missing.any() or not is_predicted.any():
        return
    recall = count_tp(scoring) / objects[is_predicted].sum()
    if not _is_more_than_chance(dataset, is_missing, is_predicted, recall):
        return
    others = score(select(dataset, evidence.protocol, classes=~is_missing), evidence.protocol)
    if others.summary.map - scoring.summary.map >= LEAST_EFFECT:
        missing = [names[label] for label in np.flatnonzero(is_missing)]
        yield InputWarning(
            NEVER_PREDICTED,
            f"{evidence.dt.origin.source} never predicts {len(missing):,} of the "
            f"{np.count_nonzero(objects):,} labelled classes, so each scores 0: "
            f"{first_few(missing, MOST_NAMED)}. If the model knows them by other names, give "
            f"{option('class_map')}. To leave them out, give {option('shared_classes', True)}: "
            f"{evidence.would_be(others)}.",
        )


def _is_more_than_chance(
    dataset: Dataset, is_missing: Flags, is_predicted: Flags, recall: float
) -> bool:
    """Whether a model that is only somewhat worse at these classes would seldom miss them all."""
    image_count, objects = len(dataset.images.ids), dataset.objects
    pairs = np.unique(objects.label.astype(np.int64) * image_count + objects.image)
    images = np.bincount(pairs // image_count, minlength=len(is_missing))
    chance = (1 - WORSE_RECALL * min(recall, 1)) ** images
    among = chance[is_missing | is_predicted]
    expected, deviation = among.sum(), np.sqrt((among * (1 - among)).sum())
    is_one_unlikely = chance[is_missing].min() * len(among) < UNLIKELY
    return bool(is_one_unlikely or is_missing.sum() > expected + 3 * deviation + 1)


# ---- Scores and repeats --------------------------------------------------------------------------

REPEATED_SHARE = 0.1
HIGH_CUT, VERY_HIGH_CUT = 0.2, 0.4
PER_CENT = 100
FAR_ABOVE_ONE, FEWEST_PER_SCALE = 10, 5
FEWEST_OF_EACH = 5  # true and false positives, to compare their scores
NMS_OVERLAP = 0.6
SAMPLED_IMAGES, SAMPLED_PER_IMAGE = 10, 20
DUPLICATE_SHARE = 0.3  # of an image's best detections; models with NMS have almost none
LEAST_GAIN, LEAST_RATIO = 0.02, 1.1  # of AP


def no_scores(evidence: Evidence) -> Warnings:
    """Add to the reader's note the figures that need no ranking."""
    notes, scoring = evidence.unfiltered.notes, evidence.scoring
    if not has_no_scores(notes, evidence.dt.table):
        return
    protocol, objects = scoring.protocol, int(scoring.ranking.objects[0].sum())
    if evidence.challenge.can_be_narrowed:  # a cap would keep boxes by their order
        protocol = replace(protocol, max_dets=(None,), max_per_image=None)
        scoring = score(scoring.dataset, protocol)
    is_tp = scoring.ranking.tp_fp(protocol.operating_threshold, cap=protocol.main_cap).is_tp
    found = np.count_nonzero(is_tp)
    precision, recall, f1 = (
        format_figure(found / total if total else math.nan)
        for total in (len(is_tp), objects, (len(is_tp) + objects) / 2)
    )
    iou = protocol.iou_thresholds[protocol.operating_threshold]
    yield InputWarning(
        NO_SCORES,
        f"{dict(notes)[NO_SCORES]} AP then follows the boxes' order, and means little. At "
        f"{evidence.challenge.threshold_text(protocol, iou)}, precision is {precision}, recall "
        f"{recall} and F1 {f1}, and those hold. If neither side is the truth, use `detmap agree`.",
    )


def score_range(evidence: Evidence) -> Warnings:
    all_scores, source = evidence.unfiltered.scores, evidence.dt.origin.source
    if len(all_scores) < ENOUGH_ROWS or NO_SCORES in dict(evidence.unfiltered.notes):
        return
    sample = evidence.sample(all_scores)
    if np.ptp(sample) == 0 and np.ptp(all_scores) == 0:
        yield InputWarning(
            "scores-all-equal",
            f"Every score in {source} is {all_scores[0]:g}, so the ranking, and with it AP, "
            "follows the order of the records. Save the model's confidences. If this is ground "
            "truth, the arguments are swapped.",
        )
        return
    if evidence.options.min_score is not None:  # the caller cut them
        return
    floor = HIGH_CUT if len(all_scores) >= MANY_ROWS else VERY_HIGH_CUT
    full = 1 if sample.max() <= 1 else PER_CENT
    if (
        sample.min() >= floor * full
        and sample.max() <= full
        and (lowest := all_scores.min()) >= floor * full
    ):
        yield InputWarning(
            "scores-look-cut",
            f"No score in {source} is below {lowest:.3g}. If weaker detections were dropped "
            "before saving, the curves end early and AP is too low. Save with a confidence "
            "threshold near 0.001.",
        )


def score_scales(evidence: Evidence) -> Warnings:
    """Warn of scores on two scales: many just below 1, few just above it, and many far above it."""
    sample = evidence.sample(evidence.unfiltered.scores)
    if not len(sample) or sample.min() < 0 or not FAR_ABOVE_ONE < sample.max() <= PER_CENT:
        return
    below, above, further = (
        int(np.count_nonzero((low < sample) & (sample <= high)))
        for low, high in ((0.5, 1), (1, FAR_ABOVE_ONE), (FAR_ABOVE_ONE, PER_CENT))
    )
    is_whole = (sample == np.floor(sample)).all()
    if (
        further >= max(FEWEST_PER_SCALE, above)
        and below >= 2 * (above + FEWEST_PER_SCALE)
        and not is_whole
    ):
        yield InputWarning(
            "scores-look-mixed",
            f"Some scores in {evidence.dt.origin.source} seem to run to 1 and others to 100, "
            "which then outrank them all. If two runs were merged, put them on one scale.",
        )


def inverted_scores(evidence: Evidence) -> Warnings:
    """Warn of scores such as distances or losses, where lower is better."""
    matches = evidence.scoring.matches
    loosest = int(np.argmin(evidence.protocol.iou_thresholds))
    is_tp, is_ignored = (
        matches.bit_layout.read(evidence.sample(words.T).T, loosest, 0)
        for words in (matches.hit, matches.ignored)
    )
    scores = evidence.sample(matches.scores)
    tp, fp = scores[is_tp], np.sort(scores[~is_tp & ~is_ignored])
    if min(len(tp), len(fp)) < FEWEST_OF_EACH:
        return
    # Mann and Whitney's test: how often a true positive outscores a false one.
    wins = (fp.searchsorted(tp, "left") + fp.searchsorted(tp, "right")).mean() / (2 * len(fp))
    if wins > 0.5 - 3 * np.sqrt((len(tp) + len(fp) + 1) / (12 * len(tp) * len(fp))):
        return
    hypothesis = Hypothesis("scores-look-inverted", "", "", _negated)
    if best := evidence.best_hypothesis([hypothesis], _ranks_better):
        yield InputWarning(
            hypothesis.code,
            f"In {evidence.dt.origin.source}, wrong detections score higher than right ones. Is "
            "the score a distance, a loss or the background's probability? Save one that rises "
            f"with confidence: with the order reversed, {evidence.would_be(best[1])}.",
        )


def _negated(dataset: Dataset) -> Dataset:
    return replace(dataset, detections=replace(dataset.detections, scores=-dataset.scores))


def _ranks_better(other: Scoring, as_written: Scoring) -> bool:
    before = as_written.summary.map
    return other.summary.map >= max(before + LEAST_GAIN, before * LEAST_RATIO)


def duplicates(evidence: Evidence) -> Warnings:
    """Warn of detections that were saved twice, or else saved before non-maximum suppression."""
    yield from list(_exact_copies(evidence)) or _unsuppressed(evidence)


def _unsuppressed(evidence: Evidence) -> Warnings:
    if evidence.options.nms is not None or _duplicate_share(evidence) < DUPLICATE_SHARE:
        return
    from detmap.engine.edits import suppress

    hypothesis = Hypothesis("no-nms", "", "", functools.partial(suppress, overlap=NMS_OVERLAP))
    if best := evidence.best_hypothesis([hypothesis], _ranks_better):
        yield InputWarning(
            hypothesis.code,
            f"Many detections of {evidence.dt.origin.source} are duplicates of a better one. Were "
            f"they saved before non-maximum suppression? With {option('nms', NMS_OVERLAP)}, "
            f"{evidence.would_be(best[1])}.",
        )


def _duplicate_share(evidence: Evidence) -> float:
    """Give the share of a few images' best detections whose box lies on a better one's."""
    table, (rows, starts) = evidence.scoring.dataset.detections, evidence.scoring.matches.by_image
    images = np.flatnonzero(evidence.detections_per_image)
    if len(rows) < ENOUGH_ROWS:
        return 0.0
    images = images[:: -(-len(images) // SAMPLED_IMAGES)]
    places = starts[images, None] + np.arange(SAMPLED_PER_IMAGE)
    exists = places < starts[images + 1, None]
    sampled = rows[np.where(exists, places, 0)]  # (images, detections), best first
    boxes = convert_boxes(table.boxes[sampled.ravel()], table.box_format, "xyxy")
    left, top, right, bottom = boxes.T.reshape(4, *sampled.shape, 1)
    width, height = (
        (np.minimum(high, high.swapaxes(1, 2)) - np.maximum(low, low.swapaxes(1, 2))).clip(0)
        for low, high in ((left, right), (top, bottom))
    )
    area, shared, label = (right - left) * (bottom - top), width * height, table.label[sampled]
    is_alike = shared > NMS_OVERLAP * (area + area.swapaxes(1, 2) - shared)
    is_alike &= label[:, :, None] == label[:, None, :]
    return float(np.tril(is_alike, -1).any(axis=2)[exists].mean())


def _exact_copies(evidence: Evidence) -> Warnings:
    """Warn of results that were saved twice, as when a second run appends to the first."""
    dataset, best_first = evidence.scoring.dataset, evidence.scoring.matches.by_image.rows
    table = dataset.detections

    def records(rows: np.ndarray | slice) -> np.ndarray:
        columns = (table.image, table.label, table.boxes, dataset.scores)
        return np.column_stack([column[rows] for column in columns])

    own, following = evidence.sample(best_first[:-1]), evidence.sample(best_first[1:])
    needed = max(ENOUGH_ROWS / 2, REPEATED_SHARE * len(own))
    tied = np.flatnonzero(dataset.scores.take(own) == dataset.scores.take(following))
    if (
        len(tied) < needed
        or (records(own[tied]) == records(following[tied])).all(axis=1).sum() < needed
    ):
        return
    all_rows = records(slice(None))
    first_rows = np.unique(all_rows.view(f"V{all_rows[0].nbytes}"), return_index=True)[1]
    once = score(replace(dataset, detections=table.take(np.sort(first_rows))), evidence.protocol)
    # Copies that leave the figure as it is are harmless padding.
    if once.summary.map - evidence.scoring.summary.map >= LEAST_EFFECT:
        yield InputWarning(
            "repeated-detections",
            f"{len(table) - len(first_rows):,} of the {len(table):,} detections of "
            f"{evidence.dt.origin.source} repeat another's image, class, box and score. Was a "
            f"second run added to the first? Without the copies, {evidence.would_be(once)}.",
        )
