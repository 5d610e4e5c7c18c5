"""Greedy matching: each detection, highest score first, takes the best object that it can.

pycocotools runs this loop once for each IoU threshold and size range. Here each of those is a bit
of a mask (see `BitLayout`), so one pass over the pairs settles them all.
"""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.roles import Roles
from detmap.geometry.pairs import Pairs
from detmap.native import (
    Flags,
    Floats,
    IntGrid,
    Ints,
    array_of,
    empty,
    helper,
    kernel,
    parallel_for_rows,
    rows_of_task,
)
from detmap.native.intrinsics import trailing_zeros

ALL_BITS = -1
NO_CANDIDATE = -1


class AssignmentRules(NamedTuple):
    thresholds: Floats
    bit_layout: BitLayout
    first_of_each_size: int
    best_free: bool  # COCO tries the next object if the best is matched; VOC calls it a duplicate
    last_on_ties: bool  # of objects with equal overlap, the last wins


class ObjectStates(NamedTuple):
    """Per object: its role (see `protocols.Role`) as masks, and where it is already matched."""

    counted: Ints
    fallback: Ints
    matched: IntGrid  # (words, objects)
    reusable: Flags


class Outcomes(NamedTuple):
    """The fields of `Matches` that matching fills in."""

    hit: IntGrid
    ignored: IntGrid
    matched_object: Annotated[np.ndarray, array_of(np.int32, 3)]  # with no columns if not wanted


def object_states(roles: Roles, bit_layout: BitLayout) -> ObjectStates:
    count = len(roles.present)
    words = empty((2 + bit_layout.word_count, count), np.int64)
    states = ObjectStates(words[0], words[1], words[2:], roles.reusable)
    parallel_for_rows(count, partial(_start_states, roles, bit_layout.of_each_size(), states))
    return states


@kernel
def _start_states(roles: Roles, size_masks: Ints, states: ObjectStates, task: int) -> None:
    first, stop = rows_of_task(task, len(roles.present))
    for masks, by_size in ((states.counted, roles.counted), (states.fallback, roles.fallback)):
        own = masks[first:stop]
        own[:] = 0
        for size in range(len(size_masks)):
            flags, mask = by_size[size][first:stop], size_masks[size]
            for row in range(len(own)):
                own[row] |= mask if flags[row] else 0
    for word in range(len(states.matched)):
        states.matched[word][first:stop] = 0


def assign(
    pairs: Pairs, scores: Floats, states: ObjectStates, rules: AssignmentRules, outcomes: Outcomes
) -> None:
    """Match one batch of pairs, whose detections are in descending score within each image."""
    _assign(pairs, scores, states, rules, np.empty(len(pairs.overlap), np.int64), outcomes)


@kernel
def _assign(
    pairs: Pairs,
    scores: Floats,
    states: ObjectStates,
    rules: AssignmentRules,
    passed: Ints,
    outcomes: Outcomes,
) -> None:
    assign_pairs(pairs, scores, states, rules, passed, outcomes)


@helper
def _mark_passed(overlaps: Floats, rules: AssignmentRules, word: int, passed: Ints) -> None:
    """Give each pair a mask of the thresholds that it passes, in every size range."""
    per_word = rules.bit_layout.per_word
    thresholds = rules.thresholds[word * per_word : (word + 1) * per_word]
    passed[:] = 0
    for offset in range(len(thresholds)):
        threshold, bits = thresholds[offset], rules.first_of_each_size << offset
        for pair in range(len(passed)):
            passed[pair] |= bits if overlaps[pair] >= threshold else 0


@helper
def _record_matched_object(
    outcomes: Outcomes, bit_layout: BitLayout, word: int, bits: int, dt: int, gt: int
) -> None:
    while bits and outcomes.matched_object.shape[2]:
        size, offset = divmod(trailing_zeros(bits), bit_layout.per_word)
        outcomes.matched_object[size, word * bit_layout.per_word + offset, dt] = gt
        bits &= ~(1 << trailing_zeros(bits))


@helper
def _take(
    dt: int,
    gt: int,
    decided: int,
    score: float,
    states: ObjectStates,
    bit_layout: BitLayout,
    word: int,
    outcomes: Outcomes,
) -> int:
    """Give a detection an object at the decided bits, and say at which of them that is a match.

    Where the object is already matched, the detection is a duplicate.
    """
    first_to_match, is_reusable = decided & ~states.matched[word, gt], states.reusable[gt]
    matched = decided if is_reusable else first_to_match
    # Open Images credits a group only to a detection with a positive score.
    hit = first_to_match & states.counted[gt] if (score > 0) | (not is_reusable) else 0
    states.matched[word, gt] |= matched
    outcomes.hit[word, dt] |= hit
    outcomes.ignored[word, dt] = (outcomes.ignored[word, dt] | matched) & ~hit
    _record_matched_object(outcomes, bit_layout, word, matched, dt, gt)
    return matched


@helper
def _choose_among(
    pairs: Pairs,
    passed: Ints,
    score: float,
    states: ObjectStates,
    rules: AssignmentRules,
    word: int,
    outcomes: Outcomes,
) -> None:
    """Match one detection, whose pairs these are.

    Ordinary objects are tried first. Crowds and ignored objects get a second round.
    """
    dt, unmatched = pairs.detection[0], ALL_BITS
    for of_round in (0, ALL_BITS):
        # The best object decides every bit at which it is eligible, then the next best does.
        undecided = unmatched
        while True:
            best, highest, decided, left = NO_CANDIDATE, -np.inf, 0, 0
            for pair in range(len(passed)):
                overlap = pairs.overlap[pair]
                eligible = (
                    passed[pair] & ~(states.fallback[pairs.object[pair]] ^ of_round) & undecided
                )
                is_better = (overlap > highest) | (rules.last_on_ties & (overlap == highest))
                if is_better & (eligible != 0):
                    best, highest, decided = pair, overlap, eligible
                left |= eligible
            if best != NO_CANDIDATE:
                gt = pairs.object[best]
                unmatched &= ~_take(
                    dt, gt, decided, score, states, rules.bit_layout, word, outcomes
                )
            undecided &= ~decided
            if not left & undecided:
                break


@helper
def assign_pairs(
    pairs: Pairs,
    scores: Floats,
    states: ObjectStates,
    rules: AssignmentRules,
    passed: Ints,
    outcomes: Outcomes,
) -> None:
    """As `assign`. `passed` is scratch, with a word for each pair."""
    for word in range(len(states.matched)):
        _mark_passed(pairs.overlap, rules, word, passed)
        stop = 0
        while stop < len(passed):
            first, dt = stop, pairs.detection[stop]
            # Only the pairs that are eligible anywhere take part, and most often there is one.
            count = only = 0
            while stop < len(passed) and pairs.detection[stop] == dt:
                gt = pairs.object[stop]
                if rules.best_free & (not states.reusable[gt]):
                    passed[stop] &= ~states.matched[word, gt]
                count, only = count + (passed[stop] != 0), stop if passed[stop] else only
                stop += 1
            if count > 1:
                own = Pairs(
                    pairs.detection[first:stop], pairs.object[first:stop], pairs.overlap[first:stop]
                )
                _choose_among(own, passed[first:stop], scores[dt], states, rules, word, outcomes)
            else:
                only = max(only, first)
                gt = pairs.object[only]
                _take(dt, gt, passed[only], scores[dt], states, rules.bit_layout, word, outcomes)
