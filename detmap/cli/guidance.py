"""What `detmap eval` adds for a person at a terminal: what the figure means, and what to try."""

import argparse
import math
import os
import shlex
from typing import TYPE_CHECKING

import numpy as np

from detmap.challenges import challenge_of, supports
from detmap.challenges.base import GENERAL
from detmap.display import Section, Verbatim, cell, score_text
from detmap.engine import Scoring
from detmap.formats import NO_SCORES
from detmap.keywords import OPTIONS, flag_of
from detmap.native import empty

if TYPE_CHECKING:
    from detmap.api.result import Result


def guidance(result: "Result", scoring: Scoring, args: argparse.Namespace) -> list[Section]:
    """Give those paragraphs. Without objects or scores there are none, and a warning says why."""
    if math.isnan(result.map) or NO_SCORES in dict(result.warnings):
        return []
    # A challenge's own table says what each of its figures is.
    is_general = challenge_of(scoring.protocol) is GENERAL
    explained = [_meaning(scoring), _best_confidence(scoring)] if is_general else []
    return [*filter(None, explained), *_next_command(scoring, args)]


def _meaning(scoring: Scoring) -> str:
    protocol = scoring.protocol
    low, high = min(protocol.iou_thresholds), max(protocol.iou_thresholds)
    overlap = GENERAL.threshold_text(protocol, low) + f" to {high:g}" * (high > low)
    classes = ", averaged over the classes" * bool(np.count_nonzero(scoring.ranking.objects[0]) > 1)
    return (
        f"The mAP is {cell(scoring.summary.map)}: the mean precision from low recall to high, at "
        f"{overlap}{classes}. A model that finds every object exactly, and ranks those above its "
        "false alarms, has 1."
    )


def _best_confidence(scoring: Scoring) -> str:
    """Give the rates at the best F1.

    F1 rises only at a true positive, so the false ones are only counted, which spares a ranking.
    """
    protocol, matches = scoring.protocol, scoring.matches
    threshold = protocol.operating_threshold
    is_tp, cap = matches.hits(threshold), protocol.main_cap or np.iinfo(np.int32).max - 1
    counts = (matches.rank_in_image < cap) & ~matches.ignores(threshold)
    if not len(found := np.sort(matches.scores[counts & is_tp])):
        return ""
    scores = empty(len(counts), np.float64)
    scores[:] = matches.scores
    scores[~counts] = -np.inf
    scores.sort()
    confidences, objects = found[::-1], scoring.ranking.objects[0].sum()
    tp, kept = (len(each) - np.searchsorted(each, confidences) for each in (found, scores))
    best = (tp / (kept + objects)).argmax()
    overlap = GENERAL.threshold_text(protocol, protocol.iou_thresholds[threshold])
    return (
        f"At the best confidence, {score_text(confidences[best])}, precision is "
        f"{cell(tp[best] / kept[best])} and recall {cell(tp[best] / objects)} ({overlap})."
    )


def _next_command(scoring: Scoring, args: argparse.Namespace) -> list[Section]:
    """Spell a command with the same inputs and shared options, unless one cannot be repeated."""
    given = args.as_typed
    if not all(os.path.exists(path) and path != "-" for path in (given.gt, given.dt)):
        return []
    has_pictures = args.images is not None or scoring.dataset.object_origin.pictures is not None
    is_report = has_pictures or not supports(scoring.protocol, "errors")
    words = ["detmap", "report" if is_report else "errors", given.gt, given.dt]
    for name in OPTIONS:
        value = getattr(given, name)
        for each in value if isinstance(value, list) else [value] * (value is not None):
            words += [flag_of(name)] if each is True else [flag_of(name), str(each)]
    line = shlex.join(words)
    if os.name == "nt":
        import subprocess

        line = subprocess.list2cmdline(words)
    purpose = "to see each mistake on its picture" if is_report else "to see where mAP is lost"
    return [[f"Next, {purpose}:", Verbatim(f"  {line}")]]
