"""The order in which images get a picture, so that every list in the page starts with some."""

from collections.abc import Iterator, Sequence

import numpy as np

from detmap.analysis.tide import Kind
from detmap.native import Indices
from detmap.report.html.findings import Finding
from detmap.report.html.rows import ModelRows, PageRows, Status

# A family of lists, such as the errors of each class: each entry's list and image, worst first.
Family = tuple[np.ndarray, Indices]


def picture_order(
    page: PageRows,
    confidences: Sequence[float],
    findings: Sequence[Sequence[Finding]],
    has_file: np.ndarray,
) -> Indices:
    """The images with a file: first enough to give each list an example, then by rank in a list."""
    families = [
        (lists[has_file[images]], images[has_file[images]])
        for lists, images in _families(page, confidences, findings)
    ]
    is_taken, firsts = np.zeros(len(has_file), bool), []
    best_rank = np.full(len(has_file), np.inf)
    for lists, images in families:
        order = np.argsort(lists, kind="stable")
        _, starts, lengths = np.unique(lists[order], return_index=True, return_counts=True)
        images = images[order]
        # A family of many lists would otherwise crowd out the few that people open first.
        ranks = (np.arange(len(images)) - starts.repeat(lengths) + 1.0) * len(starts) ** 0.5
        np.minimum.at(best_rank, images, ranks)
        for index in np.argsort(-lengths, kind="stable").tolist():
            own = images[starts[index] : starts[index] + lengths[index]]
            if not is_taken[own].any():
                is_taken[own[0]] = True
                firsts.append(own[0])
    rest = np.argsort(best_rank, kind="stable")
    return np.append(firsts, rest[(has_file & ~is_taken)[rest]]).astype(np.int32)


def _families(
    page: PageRows, confidences: Sequence[float], findings: Sequence[Sequence[Finding]]
) -> Iterator[Family]:
    objects, found = page.objects, []
    for rows, confidence, own_findings in zip(page.models, confidences, findings, strict=True):
        detections, pairs = rows.detections, rows.confusions
        is_error = rows.status < Kind.MISS
        is_false = is_error & (rows.score >= confidence)
        found.append(is_found := _is_found(rows, confidence))
        is_missed = ~is_found & (rows.object_status != Status.UNCOUNTED)
        # The error types
        yield rows.status[is_error], detections.image[is_error]
        yield rows.object_status[is_missed], objects.image[is_missed]
        # Each class's errors, and then its objects, for a class that has no errors
        yield (
            np.append(detections.label[is_false], objects.label[is_missed]),
            np.append(detections.image[is_false], objects.image[is_missed]),
        )
        is_counted = is_found | is_missed
        yield objects.label[is_counted], objects.image[is_counted]
        # The confused pairs
        held = np.flatnonzero((pairs.low < confidence) & (confidence <= pairs.high))
        held = held[np.argsort(pairs.detection[held])]
        actual, confused = objects.label[pairs.object[held]].astype(np.int64), pairs.detection[held]
        yield actual * len(page.classes) + detections.label[confused], detections.image[confused]
        # The kinds of suspect label
        images = np.array([each.image for each in own_findings], np.int32)
        yield np.array([each.kind for each in own_findings]), images
    if len(found) == 2:  # lost, and gained
        is_changed = found[0] != found[1]
        yield found[0][is_changed], objects.image[is_changed]


def _is_found(rows: ModelRows, confidence: float) -> np.ndarray:
    scores = np.append(rows.score, -np.inf)[rows.object_detection]
    return (rows.object_status == Status.FOUND) & (scores >= confidence)
