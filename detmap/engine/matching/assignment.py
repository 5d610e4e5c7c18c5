"""Greedy matching: each detection, highest score first, takes the best object that it can.

pycocotools runs this loop once for each IoU threshold and size range. Here each of those is a bit
of a mask (see `BitLayout`), so one pass over the pairs settles them all.
"""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.roles import Roles
from detmap.geometry.pairs import Pairs
from detmap.native import Flags, Floats, IntGrid, Ints, array_of, helper, kernel
from detmap.native.intrinsics import trailing_zeros

ALL_BITS = -1
NO_CANDIDATE = -1

FlagGrid: TypeAlias = Annotated[np.ndarray, array_of(np.bool_, 2)]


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
    def as_masks(by_size: Flags) -> Ints:
        masks = np.empty(by_size.shape[1], np.int64)
        _flags_to_masks(by_size, bit_layout.of_each_size(), masks)
        return masks

    matched = np.zeros((bit_layout.word_count, len(roles.present)), np.int64)
    return ObjectStates(as_masks(roles.counted), as_masks(roles.fallback), matched, roles.reusable)


@kernel
def _flags_to_masks(by_size: FlagGrid, size_masks: Ints, masks: Ints) -> None:
    masks[:] = 0
    for size in range(len(size_masks)):
        for row in range(len(masks)):
            masks[row] |= size_masks[size] * by_size[size, row]


def assign(
    pairs: Pairs, scores: Floats, states: ObjectStates, rules: AssignmentRules, outcomes: Outcomes
) -> None:
    """Match one batch of pairs, whose detections are in descending score within each image."""
    eligible = np.empty(len(pairs.overlap), np.int64)
    for word in range(rules.bit_layout.word_count):
        _assign_word(pairs, scores, states, rules, word, eligible, outcomes)


@helper
def _thresholds_passed(overlap: float, thresholds: Floats, rules: AssignmentRules) -> int:
    passed = 0
    for offset in range(len(thresholds)):
        passed |= int(np.int64(overlap >= thresholds[offset])) << offset
    return passed * rules.first_of_each_size


@helper
def _best_candidate(overlaps: Floats, eligible: Ints, undecided: int, last_on_ties: bool) -> int:
    """The pair with the highest overlap among those eligible at any undecided bit."""
    best, highest = NO_CANDIDATE, -np.inf
    for candidate in range(len(overlaps)):
        overlap = overlaps[candidate]
        is_better = (overlap > highest) | (last_on_ties & (overlap == highest))
        if is_better & (eligible[candidate] & undecided != 0):
            best, highest = candidate, overlap
    return best


@helper
def _record_matched_object(
    outcomes: Outcomes, bit_layout: BitLayout, word: int, bits: int, dt: int, gt: int
) -> None:
    while bits and outcomes.matched_object.shape[2]:
        size, offset = divmod(trailing_zeros(bits), bit_layout.per_word)
        outcomes.matched_object[size, word * bit_layout.per_word + offset, dt] = gt
        bits &= ~(1 << trailing_zeros(bits))


@kernel
def _assign_word(
    pairs: Pairs,
    scores: Floats,
    states: ObjectStates,
    rules: AssignmentRules,
    word: int,
    eligible: Ints,
    outcomes: Outcomes,
) -> None:
    """Match at the thresholds of one word. `eligible` is scratch, with a mask for each pair."""
    per_word = rules.bit_layout.per_word
    thresholds = rules.thresholds[word * per_word : (word + 1) * per_word]
    gt_matched = states.matched[word]
    stop = 0
    while stop < len(eligible):
        first, dt = stop, pairs.detection[stop]
        while stop < len(eligible) and pairs.detection[stop] == dt:
            stop += 1
        overlaps = pairs.overlap[first:stop]
        dt_matched = hit = 0
        # Ordinary objects are tried first. Crowds and ignored objects get a second round.
        for is_fallback_round in (False, True):
            in_other_round = 0
            for pair in range(first, stop):
                gt = pairs.object[pair]
                passed = _thresholds_passed(pairs.overlap[pair], thresholds, rules)
                if rules.best_free and not states.reusable[gt]:
                    passed &= ~gt_matched[gt]
                in_round = states.fallback[gt] ^ (0 if is_fallback_round else ALL_BITS)
                eligible[pair] = passed & in_round
                in_other_round |= passed & ~in_round

            # The best object decides every bit at which it is eligible, then the next best does.
            # Where that object is already matched, the detection is a duplicate.
            undecided = ~dt_matched
            while True:
                best = _best_candidate(
                    overlaps, eligible[first:stop], undecided, rules.last_on_ties
                )
                if best == NO_CANDIDATE:
                    break
                gt, decided = pairs.object[first + best], eligible[first + best] & undecided
                first_to_match = decided & ~gt_matched[gt]
                matched = decided if states.reusable[gt] else first_to_match
                # Open Images credits a group only to a detection with a positive score.
                if scores[dt] > 0 or not states.reusable[gt]:
                    hit |= first_to_match & states.counted[gt]
                gt_matched[gt] |= matched
                dt_matched |= matched
                undecided &= ~decided
                _record_matched_object(outcomes, rules.bit_layout, word, matched, dt, gt)
            if in_other_round & ~dt_matched == 0:
                break
        outcomes.hit[word, dt] = hit
        outcomes.ignored[word, dt] = (outcomes.ignored[word, dt] | dt_matched) & ~hit
