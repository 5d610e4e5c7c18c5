"""`detmap.evaluate`, the front door."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from detmap.api.result import Result
from detmap.checks import find_warnings
from detmap.data.options import Options
from detmap.data.tables import BoxFormat, Dataset
from detmap.engine.scoring import score as score_dataset
from detmap.engine.selection import narrow
from detmap.io.loading import load
from detmap.native import use_threads
from detmap.native.memory import small_pages
from detmap.protocols import Protocol, resolve_protocol
from detmap.utils.exceptions import refuse_warnings

Path = str | os.PathLike[str]
Names = Path | Sequence[str] | Mapping[int, str]


def evaluate(
    gt: Any,
    dt: Any,
    *,
    protocol: str | Protocol = "coco",
    iou_type: str | None = None,
    iou: float | Sequence[float] | str | None = None,
    max_dets: int | Sequence[int | None] | str | None = None,
    only_images: Iterable[int | str] | None = None,
    only_classes: Iterable[int | str] | None = None,
    class_agnostic: bool = False,
    gt_format: str | None = None,
    dt_format: str | None = None,
    gt_boxes: BoxFormat | None = None,
    dt_boxes: BoxFormat | None = None,
    score: Literal["first", "last"] | None = None,
    names: Names | None = None,
    dt_names: Names | None = None,
    split: str | None = None,
    images: Path | None = None,
    image_sizes: Path | Mapping[str, Sequence[float]] | None = None,
    image_labels: Path | None = None,
    hierarchy: Path | None = None,
    sigmas: Path | Sequence[float] | None = None,
    strict: bool = False,
    threads: int | None = None,
) -> Result:
    """Score detections against ground truth.

    Parameters
    ----------
    gt, dt
        Each is a file or a folder, a COCO dict or list, a data frame, or a list with one dict of
        arrays per image: `boxes` (N, 4) as xyxy, `labels` (N,), and for detections `scores` (N,).
    protocol
        The name of a preset in `detmap.PROTOCOLS`, or a `Protocol`.
    iou_type
        "bbox", "segm", "keypoints", "obb" or "polygon". The default is the protocol's.
    iou, max_dets
        Thresholds and caps in place of the protocol's. `max_dets="all"` lifts the cap.
    only_images, only_classes
        Score only these, given by id or by name.
    class_agnostic
        Treat all classes as one.
    gt_format, dt_format
        A reader's name, when recognition is not enough.
    gt_boxes, dt_boxes
        "xyxy", "xywh" or "cxcywh", in place of the format's usual layout.
    score
        Whether a text line has its score "first" or "last" among its numbers.
    names, dt_names
        Class names for indices: a list, a file with a name per line, or a YOLO `data.yaml`.
    split
        The ground truth's split: of a `data.yaml` ("val" by default), or of a VOC folder.
    images, image_sizes
        A folder of images, or a mapping of image name to (width, height).
    image_labels, hierarchy
        Open Images' verified labels and class hierarchy.
    sigmas
        One OKS sigma per keypoint.
    strict
        Raise `InputError` rather than return a result with warnings.
    threads
        The default is every available core. The figures do not depend on it.

    Raises
    ------
    InputError
        If the input has no right figure.

    Examples
    --------
    >>> import detmap
    >>> gt = [{"boxes": [[10, 10, 50, 50]], "labels": [1]}]
    >>> dt = [{"boxes": [[10, 10, 50, 42]], "labels": [1], "scores": [0.9]}]
    >>> round(detmap.evaluate(gt, dt).map, 3)
    0.7
    """
    options = Options(
        resolve_protocol(protocol, iou_type, iou, max_dets),
        gt_format=gt_format,
        dt_format=dt_format,
        gt_boxes=gt_boxes,
        dt_boxes=dt_boxes,
        score=score,
        names=names,
        dt_names=dt_names,
        split=split,
        images=images,
        image_sizes=image_sizes,
        image_labels=image_labels,
        hierarchy=hierarchy,
        sigmas=sigmas,
    ).validated()
    with use_threads(threads), small_pages():
        whole = load(gt, dt, options)
    result = evaluate_dataset(whole, options, only_images, only_classes, class_agnostic, threads)
    if strict:
        refuse_warnings(result.warnings)
    return result


def evaluate_dataset(
    whole: Dataset,
    options: Options,
    only_images: Any = None,
    only_classes: Any = None,
    class_agnostic: bool = False,
    threads: int | None = None,
) -> Result:
    """The part of `evaluate` that follows loading."""
    with use_threads(threads), small_pages():
        dataset = narrow(whole, options.protocol, only_images, only_classes, class_agnostic)
        scoring = score_dataset(dataset, options.protocol)
        return Result(scoring, find_warnings(whole, scoring, options), threads)
