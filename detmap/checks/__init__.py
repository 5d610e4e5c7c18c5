"""Warnings about likely mistakes in the input. docs/warnings.md lists the codes.

A check is a function from `Evidence` to warnings. It runs on every evaluation, so it starts from
a sample or from figures that scoring already has, and does more only on a suspicion.
"""

import numpy as np

from detmap.checks import coordinates, detections, labels
from detmap.checks.evidence import Evidence, Warnings
from detmap.data import Dataset
from detmap.data.ids import UNLABELLED_IMAGES
from detmap.engine import Scoring
from detmap.options import Options
from detmap.utils import InputWarning


def _synonyms(evidence: Evidence) -> Warnings:
    """Load and run that check, if the detections name a class that has no objects."""
    classes, ranking = evidence.unfiltered.classes, evidence.scoring.ranking
    if evidence.dt.origin.class_numbers == "category_id" or not classes.names:
        return
    if len(classes.ids) > np.count_nonzero(ranking.objects[0]):
        from detmap.checks.synonyms import synonyms

        yield from synonyms(evidence)


# These can explain a figure near zero, so they come first.
ROOT_CAUSES = (
    coordinates.layouts,
    coordinates.stray_fractions,
    coordinates.empty_masks,
    coordinates.coordinate_systems,
    detections.class_numbering,
    detections.one_class,
    detections.shifted_image_ids,
    detections.respelled_names,
)
OF_GROUND_TRUTH = (
    coordinates.negative_sizes,
    labels.similar_names,
    labels.no_objects,
    labels.sizes_without_pixels,
    labels.unlisted,
    labels.repeated_ids,
    labels.repeated_image_names,
    labels.placeholder_areas,
    labels.ignore_flags,
    labels.difficult_flags,
    labels.zero_boxes,
    labels.frequent_copies,
    labels.federated_labels,
    coordinates.keypoint_counts,
)
OF_DETECTIONS = (
    detections.no_detections,
    detections.unknown_classes,
    labels.placeholder_classes,
    detections.mixed_up_classes,
    _synonyms,
    detections.duplicates,
    detections.few_images,
    detections.unlabelled_images,
    detections.cap,
    detections.cap_per_class,
    detections.no_scores,
    detections.score_range,
    detections.score_scales,
    detections.inverted_scores,
)
OF_ANY_BOXES = (
    coordinates.negative_sizes,
    labels.unlisted,
    labels.placeholder_classes,
    detections.no_detections,
    detections.unknown_classes,
    detections.mixed_up_classes,
    _synonyms,
)
THOROUGH = (coordinates.outside_images, labels.repeated_objects)
OF_UNSHARED_CLASSES = (detections.NEVER_PREDICTED, "unknown-classes")  # codes
WHY_NEVER_PREDICTED = (detections.MIXED_UP, detections.SYNONYMS, labels.PLACEHOLDER_CLASS)
OF_MISREAD_BOXES = (coordinates.negative_sizes, coordinates.outside_images)


@np.errstate(over="ignore", invalid="ignore")  # a diverged model's numbers may be huge
def find_warnings(
    unfiltered: Dataset,
    scoring: Scoring,
    options: Options,
    *,
    thorough: bool = False,
    with_detections: bool = True,
) -> list[InputWarning]:
    """Run the checks.

    `unfiltered` is the dataset before images or classes were left out of `scoring`.

    A `thorough` search reads every row rather than a sample, and adds the slower checks.
    """
    evidence = Evidence(unfiltered, scoring, options, thorough)
    causes = [warning for check in ROOT_CAUSES for warning in check(evidence)]
    checks = OF_GROUND_TRUTH + OF_DETECTIONS * with_detections + THOROUGH * thorough
    # Once a wrong layout of boxes is found, its symptoms would only distract.
    if any(code in coordinates.LAYOUT_CODES for code, _ in causes):
        checks = tuple(check for check in checks if check not in OF_MISREAD_BOXES)
    if coordinates.EMPTY_MASKS in dict(causes):  # the areas may be those masks'
        checks = tuple(check for check in checks if check is not labels.placeholder_areas)
    if not causes and "no-image-boxes" not in dict(unfiltered.notes):
        causes = list(detections.nothing_matches(evidence))
    others = [warning for check in checks for warning in check(evidence)]
    if detections.SYNONYMS in dict(others):  # its class map is the fuller one
        others = [each for each in others if each.code != detections.MIXED_UP]
    if not causes and dict(others).keys().isdisjoint(WHY_NEVER_PREDICTED):
        others += detections.never_predicted(evidence)
    # A check that confirms a reader's suspicion says more than the reader could.
    confirmed = {code for code, _ in causes + others}
    are_images_chosen = len(scoring.dataset.images.ids) < len(unfiltered.images.ids)
    if are_images_chosen:
        confirmed.add(UNLABELLED_IMAGES)
    notes = [note for note in unfiltered.notes if note.code not in confirmed]
    if options.shared_classes:  # the caller is leaving those classes out
        others = [each for each in others if each.code not in OF_UNSHARED_CLASSES]
    found = [*causes, *notes, *scoring.warnings, *others]
    return [each for each in found if each.code not in evidence.challenge.own_warnings]


@np.errstate(over="ignore", invalid="ignore")
def find_box_warnings(
    unfiltered: Dataset, scoring: Scoring, options: Options, is_explained: bool
) -> list[InputWarning]:
    """Run the checks that hold for any two sets of boxes. Those on scores, caps and frames do not.

    With `is_explained`, a cause for few matches is known already.
    """
    evidence = Evidence(unfiltered, scoring, options, False)
    of_boxes = (each for each in ROOT_CAUSES if each is not detections.shifted_image_ids)
    causes = [warning for check in of_boxes for warning in check(evidence)]
    if not causes and not is_explained:
        causes = [*detections.nothing_matches(evidence)]
    return causes + [warning for check in OF_ANY_BOXES for warning in check(evidence)]
