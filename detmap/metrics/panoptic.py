"""Panoptic quality, under the rules of COCO's panopticapi."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from detmap.metrics import _checks
from detmap.metrics._label_maps import LabelMap, as_label_map, count_pairs, read_segment_ids
from detmap.native import parallel_map
from detmap.parsing import as_path, read_json
from detmap.rates import ratio
from detmap.utils import InputError, first_few

VOID = 0
Segments = Sequence[Mapping[str, Any]]
Outcome = tuple[Any, str, float]  # a category, "tp", "fp" or "fn", and a true positive's IoU


class PanopticQuality:
    """PQ, SQ and RQ, for all classes, things and stuff, fed image by image.

    Parameters
    ----------
    categories
        As in a COCO panoptic file: each has an `id`, `isthing` and perhaps a `name`.

    Examples
    --------
    >>> metric = PanopticQuality([{"id": 1, "isthing": True}])
    >>> segments = [{"id": 7, "category_id": 1}]
    >>> metric.update([[7, 7, 7, 7]], segments, [[7, 7, 7, 0]], segments).compute()["pq"]
    0.75
    """

    def __init__(self, categories: Iterable[Mapping[str, Any]]) -> None:
        with _records("categories", "an id and isthing"):
            categories = list(categories)
            self._is_thing = {each["id"]: bool(each["isthing"]) for each in categories}
            self._names = {each["id"]: str(each.get("name", each["id"])) for each in categories}
        self.reset()

    def reset(self) -> None:
        """Forget every image."""
        self._counts: Counter[tuple[Any, str]] = Counter()
        self._iou = dict.fromkeys(self._is_thing, 0.0)

    def update(
        self, labels: Any, label_segments: Segments, prediction: Any, predicted_segments: Segments
    ) -> "PanopticQuality":
        """Add an image: for each side, a (H, W) map of segment ids and its segments. 0 is void.

        Each segment has an `id` and a `category_id`. True ones may have `iscrowd` and `area`.
        """
        gt, dt = as_label_map(labels, "labels"), as_label_map(prediction, "prediction")
        maps = LabelMap(gt), LabelMap(dt)
        self._add(self._match(*maps, label_segments, predicted_segments, "the prediction"))
        return self

    def merge(self, *others: "PanopticQuality") -> "PanopticQuality":
        """Add what `others` have seen, and return this metric."""
        _checks.check_mergeable(others, PanopticQuality)
        if any(other._is_thing != self._is_thing for other in others):
            raise InputError("cannot merge panoptic qualities with different categories")
        for other in others:
            self._counts.update(other._counts)
            self._iou = {key: iou + other._iou[key] for key, iou in self._iou.items()}
        return self

    def compute(self) -> dict[str, Any]:
        """Give `pq`, `sq`, `rq` and `classes`: overall, in `things`, `stuff` and `per_class`."""
        rows = []
        for category, is_thing in self._is_thing.items():
            tp, fp, fn = (self._counts[category, outcome] for outcome in ("tp", "fp", "fn"))
            if weight := tp + (fp + fn) / 2:
                iou = self._iou[category]
                quality = {"pq": iou / weight, "sq": iou / tp if tp else 0.0, "rq": tp / weight}
                named = {"id": category, "name": self._names[category], "isthing": is_thing}
                rows.append({**named, **quality, "tp": tp, "fp": fp, "fn": fn})
        things, stuff = (
            [row for row in rows if row["isthing"] == wanted] for wanted in (True, False)
        )
        return {**_means(rows), "things": _means(things), "stuff": _means(stuff), "per_class": rows}

    def _add(self, outcomes: Iterable[Outcome]) -> None:
        for category, outcome, iou in outcomes:
            self._counts[category, outcome] += 1
            self._iou[category] += iou

    def _match(
        self, gt_map: LabelMap, dt_map: LabelMap, gt: Segments, dt: Segments, place: str
    ) -> list[Outcome]:
        shared = count_pairs(gt_map, dt_map, place)
        with _records(place, "an id and a category_id for each segment"):
            objects, predicted = ({each["id"]: each for each in side} for side in (gt, dt))
            if unknown := {each["category_id"] for each in (*gt, *dt)} - self._is_thing.keys():
                raise InputError(f"{place}: the categories do not list {first_few(unknown)}")
            return list(_outcomes(shared, objects, predicted, place))


def _outcomes(
    shared: Mapping[tuple[int, int], int],
    objects: Mapping[int, Any],
    predicted: Mapping[int, Any],
    place: str,
) -> Iterator[Outcome]:
    """Match one image's segments.

    `shared` has the pixels of each pair of a true and a predicted segment.
    """
    gt_area: Counter[int] = Counter()
    dt_area: Counter[int] = Counter()
    for (gt_id, dt_id), pixels in shared.items():
        gt_area[gt_id] += pixels
        dt_area[dt_id] += pixels
    if strays := (dt_area.keys() - {VOID}) ^ predicted.keys():
        raise InputError(
            f"{place}: the segments {first_few(sorted(strays))} are in only one of the picture and "
            "its segments_info. Was the picture resized or saved with loss?"
        )
    missed = {key for key, each in objects.items() if not each.get("iscrowd")}
    unmatched = set(predicted)
    for (gt_id, dt_id), pixels in sorted(shared.items()):  # the order in which IoUs are summed
        if gt_id not in missed or dt_id not in predicted:
            continue
        segment = objects[gt_id]
        union = (
            dt_area[dt_id]
            + segment.get("area", gt_area[gt_id])
            - pixels
            - shared.get((VOID, dt_id), 0)
        )
        if segment["category_id"] == predicted[dt_id]["category_id"] and pixels / union > 0.5:
            missed.remove(gt_id)
            unmatched.discard(dt_id)
            yield segment["category_id"], "tp", pixels / union
    yield from ((objects[key]["category_id"], "fn", 0.0) for key in missed)
    # As in panopticapi, only the last crowd of a class counts.
    crowd_of = {each["category_id"]: key for key, each in objects.items() if each.get("iscrowd")}
    for dt_id in unmatched:
        category = predicted[dt_id]["category_id"]
        excused = sum(shared.get((key, dt_id), 0) for key in {VOID, crowd_of.get(category, VOID)})
        if excused / dt_area[dt_id] <= 0.5:
            yield category, "fp", 0.0


def panoptic_quality(
    gt: str | os.PathLike[str],
    predictions: str | os.PathLike[str],
    *,
    gt_folder: Any = None,
    predictions_folder: Any = None,
) -> dict[str, Any]:
    """Give `PanopticQuality.compute` for two COCO panoptic files.

    Each file's PNGs lie in a folder, which by default is named as the file without `.json`.
    """
    paths = as_path(gt, "gt"), as_path(predictions, "predictions")
    folders = [
        Path(folder or Path(path).with_suffix(""))
        for folder, path in zip((gt_folder, predictions_folder), paths, strict=True)
    ]
    documents = [read_json(path) for path in paths]
    sides = []
    for path, document, folder in zip(paths, documents, folders, strict=True):
        with _records(path, "annotations, each with image_id, file_name and segments_info"):
            sides.append(
                {
                    each["image_id"]: (folder / each["file_name"], each["segments_info"])
                    for each in document["annotations"]
                }
            )
    with _records(paths[0], "categories, as the ground truth has"):
        metric = PanopticQuality(documents[0]["categories"])
    if missing := [image for image in sides[0] if image not in sides[1]]:
        raise InputError(f"{paths[1]} has no prediction for the images {first_few(missing)}")

    def match(image: Any) -> list[Outcome]:
        (gt_path, gt_segments), (dt_path, dt_segments) = (side[image] for side in sides)
        maps = read_segment_ids(gt_path), read_segment_ids(dt_path)
        return metric._match(*maps, gt_segments, dt_segments, str(dt_path))

    for outcomes in parallel_map(match, list(sides[0]), "reading"):
        metric._add(outcomes)
    return metric.compute()


def _means(rows: list[dict[str, Any]]) -> dict[str, Any]:
    means = {key: ratio(sum(row[key] for row in rows), len(rows)) for key in ("pq", "sq", "rq")}
    return {**means, "classes": len(rows)}


@contextlib.contextmanager
def _records(place: str, expected: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ZeroDivisionError) as error:
        raise InputError(f"{place}: expected {expected} ({error!r:.80})") from error
