"""Detected names that mean a labelled class, as a language model's plurals and synonyms do."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from detmap.checks.detections import (
    LEAST_VOTES,
    SYNONYMS,
    as_one_class,
    give_mapping,
    matched_objects,
    relabel,
)
from detmap.checks.evidence import (
    TRIAL_DETECTIONS,
    Evidence,
    Warnings,
    count_tp,
)
from detmap.data.columns import count_keys
from detmap.native import Flags
from detmap.utils import InputWarning

# An unrelated name needs to find this many missed objects, with this share of its detections.
FEWEST_SYNONYM_VOTES, SYNONYM_SHARE = 3, 0.3
ARTICLES = ("a", "an", "the")
IRREGULAR_PLURALS = {"people": "person", "men": "man", "women": "woman", "children": "child"}
IRREGULAR_PLURALS |= {"mice": "mouse", "knives": "knife", "shelves": "shelf", "leaves": "leaf"}
PLURAL_ENDING = re.compile(r"(?<=..)(ies|y|ie|s*es?|s+)$")


def synonyms(evidence: Evidence) -> Warnings:
    """Warn of detected names that the labels lack, such as `chairs` or `wooden chair` for `chair`.

    A plural is surely the same class. Any other name must find objects that are otherwise missed.
    """
    unfiltered, source = evidence.unfiltered, evidence.dt.origin.source
    has_other_classes = evidence.challenge.keeps_other_classes or evidence.protocol.verified_only
    if has_other_classes or evidence.is_class_agnostic:
        return
    names = unfiltered.classes.display_names()
    objects, detections = (
        count_keys(side.table.label, len(names)) for side in (evidence.gt, evidence.dt)
    )
    is_known = objects > 0 if unfiltered.classes.listed is None else unfiltered.classes.listed
    is_stray = (detections > 0) & ~is_known & [not name.isdecimal() for name in names]
    if not is_stray.any() or not objects.any():
        return
    by_words = {_singular_words(names[label]): label for label in np.flatnonzero(objects).tolist()}
    found = _objects_found(evidence, is_stray)
    label_of, is_spelled_alike = np.arange(len(names), dtype=np.int32), False
    for stray in np.flatnonzero(is_stray).tolist():
        words, (target, votes) = _singular_words(names[stray]), found.get(stray, (stray, 0))
        own, meant = set(words), set(_singular_words(names[target]))
        is_part = target != stray and (own <= meant or meant <= own)
        if words in by_words:
            label_of[stray] = by_words[words]
        elif is_part or votes >= max(FEWEST_SYNONYM_VOTES, SYNONYM_SHARE * detections[stray]):
            label_of[stray] = target
        is_spelled_alike |= words in by_words or is_part
    moved = np.flatnonzero(label_of != np.arange(len(names))).tolist()
    moved.sort(key=lambda label: -detections[label])
    # `mixed_up_classes` tells of a class that is only ever detected by another name.
    is_renaming = all(
        not detections[label_of[each]] and detections[each] >= LEAST_VOTES for each in moved
    )
    if not moved or (is_renaming and not is_spelled_alike):
        return
    class_map = {names[each]: names[label_of[each]] for each in moved}
    if evidence.options.class_map is not None:
        from detmap.formats.names import read_class_map

        class_map = read_class_map(evidence.options.class_map) | class_map
    scoring = evidence.rescore(relabel(label_of, unfiltered))
    yield InputWarning(
        SYNONYMS,
        f"{source}: {detections[moved].sum():,} detections have names that the labels lack, but "
        f"that seem to mean their classes, such as {names[moved[0]]!r:.60} for "
        f"{names[label_of[moved[0]]]!r:.60}. With them, {count_tp(scoring):,} objects would be "
        f"found rather than {count_tp(evidence.scoring):,}, and {evidence.would_be(scoring)}. "
        "Check this map, whose keys may also be patterns such as *chair*. "
        + give_mapping("class_map", class_map),
    )


def _singular_words(name: str) -> tuple[str, ...]:
    """Give a name's words in a form that its plural shares, though that may be no real word."""
    words = [each for each in re.findall(r"[^\W_]+", name.casefold()) if each not in ARTICLES]
    words = [IRREGULAR_PLURALS.get(word, word) for word in words] or [name]
    return tuple(PLURAL_ENDING.sub("", word) if len(word) > 2 else word for word in words)


def _objects_found(evidence: Evidence, is_stray: Flags) -> dict[int, tuple[int, int]]:
    """Give the class whose missed objects each stray class finds most, and how many it finds."""
    dataset = evidence.unfiltered
    objects, detections = dataset.objects, dataset.detections
    strays = detections.take(np.flatnonzero(is_stray[detections.label])[:TRIAL_DETECTIONS])
    in_images = np.isin(detections.image, strays.image)
    own = replace(dataset, detections=detections.take(np.flatnonzero(in_images)))
    is_missed = np.isin(objects.image, strays.image)
    is_missed[matched_objects(evidence.protocol, own)[1]] = False
    missed = objects.take(np.flatnonzero(is_missed))
    rows, found = matched_objects(
        evidence.protocol, as_one_class(replace(dataset, objects=missed, detections=strays))
    )
    votes = Counter(zip(strays.label[rows].tolist(), missed.label[found].tolist(), strict=True))
    return {stray: (target, count) for (stray, target), count in reversed(votes.most_common())}
