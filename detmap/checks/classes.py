"""Classes that the two sides number or name differently."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.checks.evidence import TRIAL_DETECTIONS, Evidence, Hypothesis, Warnings, count_tp
from detmap.data.tables import Dataset
from detmap.engine.matching import match
from detmap.engine.scoring import score
from detmap.engine.selection import merge_classes
from detmap.io.ids import COCO_IDS, canonical_ids, folded_name
from detmap.native import Indices
from detmap.protocols import ANY_SIZE, Protocol
from detmap.utils.exceptions import InputWarning
from detmap.utils.validation import first_few

SHIFTED, RENUMBERED = "class-ids-look-shifted", "class-ids-look-renumbered"
MIXED_UP, ONE_CLASS = "classes-look-mixed-up", "detections-in-one-class"
PRESETS = ("coco80", "coco91")
NO_CLASS = -1

# A detected class stands for a labelled one if this many of its matches, and this share, agree.
LEAST_VOTES, LEAST_SHARE = 4, 0.6
FAILING_AP, SOUND_AP = 0.02, 0.2  # of one class


def numbering(evidence: Evidence) -> Warnings:
    """Detections whose class ids follow another scheme than the ground truth's."""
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
    """What a hypothesis makes of each detected class that it keeps, commonest first."""
    table = dataset.detections
    changed = apply(replace(dataset, detections=replace(table, position=None))).detections
    before = table.label[changed.positions()]
    labels, rows, counts = np.unique(before, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return dict(zip(labels[order].tolist(), changed.label[rows[order]].tolist(), strict=True))


def _remedy(evidence: Evidence, dataset: Dataset, label_of: Mapping[int, int]) -> str:
    """The very option that gives each detected class its right label, where there is one."""
    ids, names = canonical_ids(dataset.classes.ids), dataset.classes.display_names()
    moved = {names[old]: names[new] for old, new in label_of.items() if old != new}
    labelled = {names[label] for label in np.unique(dataset.objects.label).tolist()}
    unfiltered = evidence.unfiltered
    detected = canonical_ids(unfiltered.classes.take(np.unique(unfiltered.detections.label)).ids)
    is_numbered = all(isinstance(each, int) for each in detected)
    if is_numbered and evidence.options.dt_names is None and evidence.options.class_map is None:
        meant = {ids[old]: names[new] for old, new in label_of.items()}
        from detmap.io.names import read_names

        for preset in PRESETS:
            if meant.items() <= read_names(preset).items():
                return f"Give --dt-names {preset}"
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
        return _give("--dt-names", dict(sorted((others | meant).items())))
    if labelled.isdisjoint(moved):  # a class map renames on both sides
        from detmap.io.class_map import read_class_map

        given = (
            {} if evidence.options.class_map is None else read_class_map(evidence.options.class_map)
        )
        return _give("--class-map", given | moved)
    return "Correct the detections' class names, or their order in --dt-names."


def _give(flag: str, mapping: Mapping[Any, str | None]) -> str:
    text = json.dumps(mapping, ensure_ascii=False).replace("'", "\\u0027")
    return f"Give {flag} '{text}'"


def _schemes(dataset: Dataset) -> list[Hypothesis]:
    """The usual other numberings, each once."""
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
            apply = functools.partial(_relabel, np.array(labels, np.int32))
            hypotheses.append(Hypothesis(code, claim, "", apply))
    return hypotheses


def _relabel(label_of: Indices, dataset: Dataset) -> Dataset:
    table = replace(dataset.detections, label=label_of[dataset.detections.label])
    return replace(dataset, detections=table.take(np.flatnonzero(table.label != NO_CLASS)))


def _relabel_by_votes(protocol: Protocol, dataset: Dataset) -> Dataset:
    return _relabel(_vote(protocol, dataset), dataset)


def _vote(protocol: Protocol, dataset: Dataset) -> Indices:
    """For each detected class, the class of the objects that its detections mostly lie on."""
    objects, detections = dataset.objects, dataset.detections
    merged = replace(
        dataset,
        objects=replace(objects, label=np.zeros_like(objects.label)),
        detections=replace(detections, label=np.zeros_like(detections.label)),
    )
    at_half = replace(protocol, iou_thresholds=(0.5,), size_ranges=ANY_SIZE, verified_only=False)
    matched_object = match(merged, at_half, with_matched_objects=True).matched_object
    assert matched_object is not None
    rows, count = np.flatnonzero(matched_object[0, 0] >= 0), len(dataset.classes.ids)
    dt_label, gt_label = (
        detections.label[rows].astype(np.int64),
        objects.label[matched_object[0, 0, rows]],
    )
    pairs, votes = np.unique(dt_label * count + gt_label, return_counts=True)
    sources, targets = np.divmod(pairs, count)
    # The share must hold for both classes, or a bad classifier's would all map to the commonest.
    totals = np.maximum(np.bincount(dt_label)[sources], np.bincount(gt_label)[targets])
    agreed = (votes >= LEAST_VOTES) & (votes >= LEAST_SHARE * totals)
    label_of = np.arange(count, dtype=np.int32)
    label_of[sources[agreed]] = targets[agreed]
    return label_of


def mixed_up(evidence: Evidence) -> Warnings:
    """A few classes that are named or numbered wrongly, while the others keep the mAP up."""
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
    other = score(_relabel(label_of, dataset), protocol)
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
    """A model without classes, or one whose classes were lost in saving."""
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
            f"give --class-agnostic: {evidence.would_be(merged)}.",
        )


def unknown(evidence: Evidence) -> Warnings:
    """Detections of classes that the ground truth does not list, which scoring leaves out."""
    classes, table = evidence.unfiltered.classes, evidence.dt.table
    if classes.listed is None or classes.listed.all() or evidence.protocol.benchmark:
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


def similar_names(evidence: Evidence) -> Warnings:
    classes = evidence.unfiltered.classes
    spellings: dict[str, str] = {}
    pairs = []
    for name in classes.names or map(str, classes.ids):
        key = folded_name(name)
        if spellings.setdefault(key, name) != name:
            pairs.append((spellings[key], name))
    if pairs:
        yield InputWarning(
            "similar-class-names",
            f"Some class names differ only in case or spacing, and were scored as separate "
            f"classes: {first_few(pairs)}. If they are one class, spell it one way on both sides.",
        )
