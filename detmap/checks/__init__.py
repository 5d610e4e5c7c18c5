"""Warnings about likely mistakes in the input. docs/warnings.md lists the codes.

A check is a function from `Evidence` to warnings. It runs on every evaluation, so it starts from
a sample or from figures that scoring already has, and does more only on a suspicion.
"""

import numpy as np

from detmap.checks import boxes, classes, coverage, images, labels, placeholders, scores, shapes
from detmap.checks.evidence import Evidence
from detmap.data.options import Options
from detmap.data.tables import Dataset
from detmap.engine.scoring import Scoring
from detmap.io.joining.links import UNLABELLED_IMAGES
from detmap.utils.exceptions import InputWarning

# These can explain a figure near zero, so they come first.
ROOT_CAUSES = (
    boxes.layouts,
    shapes.stray_fractions,
    shapes.empty_masks,
    classes.numbering,
    classes.one_class,
    images.shifted_ids,
    images.respelled_names,
)
OF_GROUND_TRUTH = (
    boxes.negative_sizes,
    classes.similar_names,
    labels.no_objects,
    labels.sizes_without_pixels,
    labels.unlisted,
    labels.repeated_ids,
    labels.repeated_image_names,
    labels.placeholder_areas,
    labels.ignore_flags,
    labels.difficult_flags,
    placeholders.zero_boxes,
    placeholders.frequent_copies,
    labels.federated_labels,
    shapes.keypoint_counts,
)
OF_DETECTIONS = (
    coverage.no_detections,
    classes.unknown,
    placeholders.placeholder_classes,
    classes.mixed_up,
    scores.duplicates,
    coverage.few_images,
    coverage.unlabelled_images,
    coverage.cap,
    scores.score_range,
    scores.score_scales,
    scores.inverted,
)
THOROUGH = (boxes.outside_images, labels.repeated_objects)
OF_MISREAD_BOXES = (boxes.negative_sizes, boxes.outside_images)


@np.errstate(over="ignore", invalid="ignore")  # a diverged model's numbers may be huge
def find_warnings(
    unfiltered: Dataset,
    scoring: Scoring,
    options: Options,
    *,
    thorough: bool = False,
    with_detections: bool = True,
) -> list[InputWarning]:
    """`unfiltered` is the dataset before any images or classes were left out of `scoring`.

    A `thorough` search reads every row rather than a sample, and adds the slower checks.
    """
    evidence = Evidence(unfiltered, scoring, options, thorough)
    causes = [warning for check in ROOT_CAUSES for warning in check(evidence)]
    checks = OF_GROUND_TRUTH + OF_DETECTIONS * with_detections + THOROUGH * thorough
    if any(code in boxes.LAYOUT_CODES for code, _ in causes):  # its symptoms would only distract
        checks = tuple(check for check in checks if check not in OF_MISREAD_BOXES)
    if shapes.EMPTY_MASKS in dict(causes):  # the areas may be those masks'
        checks = tuple(check for check in checks if check is not labels.placeholder_areas)
    causes = causes or list(coverage.nothing_matches(evidence))
    others = [warning for check in checks for warning in check(evidence)]
    if (
        not causes and not {classes.MIXED_UP, "placeholder-class"} & dict(others).keys()
    ):  # those would explain it better
        others += coverage.never_predicted(evidence)
    # A check that confirms a reader's suspicion says more than the reader could.
    confirmed = {code for code, _ in causes + others}
    are_images_chosen = len(scoring.dataset.images.ids) < len(unfiltered.images.ids)
    if are_images_chosen:
        confirmed.add(UNLABELLED_IMAGES)
    notes = [note for note in unfiltered.notes if note.code not in confirmed]
    return [*causes, *notes, *scoring.warnings, *others]
