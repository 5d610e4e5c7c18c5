"""Let each detection, best first, claim an object in every lane."""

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
    best_free: bool
    last_on_ties: bool


class ObjectStates(NamedTuple):
    """Lanes per object."""

    counted: Ints
    fallback: Ints
    taken: IntGrid  # (words, objects)
    reusable: Flags


class Outcomes(NamedTuple):
    hit: IntGrid
    ignored: IntGrid
    matched_object: Annotated[np.ndarray, array_of(np.int32, 3)]  # with no columns if not wanted


def object_states(roles: Roles, bit_layout: BitLayout) -> ObjectStates:
    def packed(by_size: Flags) -> Ints:
        words = np.empty(by_size.shape[1], np.int64)
        _pack_sizes(by_size, bit_layout.of_each_size(), words)
        return words

    taken = np.zeros((bit_layout.word_count, len(roles.present)), np.int64)
    return ObjectStates(packed(roles.counted), packed(roles.fallback), taken, roles.reusable)


@kernel
def _pack_sizes(by_size: FlagGrid, size_lanes: Ints, words: Ints) -> None:
    words[:] = 0
    for size in range(len(size_lanes)):
        for row in range(len(words)):
            words[row] |= size_lanes[size] * by_size[size, row]


def assign(
    pairs: Pairs, scores: Floats, states: ObjectStates, rules: AssignmentRules, outcomes: Outcomes
) -> None:
    """Match one batch of pairs, whose detections are in descending score within each image."""
    wanted = np.empty(len(pairs.overlap), np.int64)
    for word in range(rules.bit_layout.word_count):
        _claim_word(pairs, scores, states, rules, word, wanted, outcomes)


@helper
def _lanes_passed(overlap: float, thresholds: Floats, rules: AssignmentRules) -> int:
    passed = 0
    for offset in range(len(thresholds)):
        passed |= int(np.int64(overlap >= thresholds[offset])) << offset
    return passed * rules.first_of_each_size  # a copy for each size range


@helper
def _best_candidate(overlaps: Floats, wanted: Ints, looking: int, last_on_ties: bool) -> int:
    best, highest = NO_CANDIDATE, -np.inf
    for candidate in range(len(overlaps)):
        overlap = overlaps[candidate]
        is_better = (overlap > highest) | (last_on_ties & (overlap == highest))
        if is_better & (wanted[candidate] & looking != 0):
            best, highest = candidate, overlap
    return best


@helper
def _record_partner(
    outcomes: Outcomes, bit_layout: BitLayout, word: int, won: int, row: int, target: int
) -> None:
    while won and outcomes.matched_object.shape[2]:
        size, offset = divmod(trailing_zeros(won), bit_layout.per_word)
        outcomes.matched_object[size, word * bit_layout.per_word + offset, row] = target
        won &= ~(1 << trailing_zeros(won))


@kernel
def _claim_word(
    pairs: Pairs,
    scores: Floats,
    states: ObjectStates,
    rules: AssignmentRules,
    word: int,
    wanted: Ints,
    outcomes: Outcomes,
) -> None:
    thresholds = rules.thresholds[
        word * rules.bit_layout.per_word : (word + 1) * rules.bit_layout.per_word
    ]
    taken = states.taken[word]
    stop = 0
    while stop < len(wanted):
        first, row = stop, pairs.detection[stop]
        while stop < len(wanted) and pairs.detection[stop] == row:
            stop += 1
        matched = hit = 0
        for is_fallback_round in (False, True):
            passed_over = 0
            for pair in range(first, stop):
                target = pairs.object[pair]
                lanes = _lanes_passed(pairs.overlap[pair], thresholds, rules)
                if rules.best_free and not states.reusable[target]:
                    lanes &= ~taken[target]
                in_round = states.fallback[target] ^ (0 if is_fallback_round else ALL_BITS)
                wanted[pair] = lanes & in_round
                passed_over |= lanes & ~in_round

            # Each lane settles on its best candidate. If that one is taken, it is a duplicate.
            looking = ~matched
            while True:
                overlaps = pairs.overlap[first:stop]
                best = _best_candidate(overlaps, wanted[first:stop], looking, rules.last_on_ties)
                if best == NO_CANDIDATE:
                    break
                target, settled = pairs.object[first + best], wanted[first + best] & looking
                free = settled & ~taken[target]
                won = settled if states.reusable[target] else free
                # Open Images credits a group only to a detection with a positive score.
                if scores[row] > 0 or not states.reusable[target]:
                    hit |= free & states.counted[target]
                taken[target] |= won
                matched |= won
                looking &= ~settled
                _record_partner(outcomes, rules.bit_layout, word, won, row, target)
            if passed_over & ~matched == 0:
                break
        outcomes.hit[word, row] = hit
        outcomes.ignored[word, row] = (outcomes.ignored[word, row] | matched) & ~hit
