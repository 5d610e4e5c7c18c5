"""Refuse to compare results that were scored under different rules or ground truth."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from detmap.data import IGNORE_REGION, Dataset, ImageClassPairs
from detmap.data.columns import Column, Ragged
from detmap.engine import Scoring
from detmap.native import FloatGrid
from detmap.protocols import Protocol
from detmap.utils import InputError

TOLERANCE = 1e-6  # of the largest coordinate: a box format or float32 changes the low bits


class GroundTruth(NamedTuple):
    """What a result was scored against, in an order that does not depend on its source's."""

    protocol: Protocol
    exact: dict[str, Any]  # by the words for it in a message
    boxes: FloatGrid
    areas: np.ndarray

    @classmethod
    def of(cls, scoring: Scoring) -> "GroundTruth":
        dataset, objects = scoring.dataset, scoring.dataset.objects
        # A region is copied to the classes that a model detects, so the copies differ by model.
        objects = objects.take(np.flatnonzero(~objects.flagged(IGNORE_REGION)))
        images = np.array([str(each) for each in dataset.images.portable_ids()], object)
        classes = np.array(dataset.classes.display_names(), object)
        flags = np.zeros(len(objects), np.uint8) if objects.flags is None else objects.flags
        shapes = np.zeros(len(objects), np.int64)
        for _, column in sorted(objects.shapes.items()):
            shapes = shapes * 31 + _checksums(column)
        boxes, areas = np.nan_to_num(objects.boxes_as("xyxy")), np.nan_to_num(objects.areas())
        with np.errstate(over="ignore"):
            coarse = np.vstack([areas, boxes.T]).astype(np.float32)
        cells = (_ranks(classes)[objects.label], _ranks(images)[objects.image])
        order = np.lexsort((flags, shapes, *coarse, *cells))

        def pairs(of: ImageClassPairs | None) -> set[tuple[str, str]]:
            return (
                set() if of is None else set(zip(images[of.image], classes[of.label], strict=True))
            )

        exact = {
            "the number of objects in some images": images[objects.image[order]].tolist(),
            "the classes of some objects": classes[objects.label[order]].tolist(),
            "flags, such as crowd or difficult": flags[order].tobytes(),
            "the shapes of some objects": shapes[order].tobytes(),
            "the classes that some images were checked for": (
                pairs(dataset.verified),
                pairs(dataset.non_exhaustive),
            ),
            "constants, such as sigmas": {k: v.tolist() for k, v in dataset.constants.items()},
            "the list of images": _listed_images(dataset),
        }
        return cls(scoring.protocol, exact, boxes[order], areas[order])

    def require_same(self, other: "GroundTruth", whose: str = "the two results") -> None:
        if self.protocol != other.protocol:
            ours, theirs = vars(self.protocol), vars(other.protocol)
            field = next(name for name in ours if ours[name] != theirs[name])
            raise InputError(
                f"{whose} follow different rules: {field} is {ours[field]!s:.60} and "
                f"{theirs[field]!s:.60}. Evaluate both with the same."
            )
        if (difference := self._first_difference(other)) is not None:
            raise InputError(
                f"{whose} have different ground truth: they differ in {difference}. Evaluate both "
                "on the same images, with the same ids or else in the same order."
            )

    def _first_difference(self, other: "GroundTruth") -> str | None:
        differing = [
            words
            for words, ours in self.exact.items()
            if ours != other.exact[words] and None not in (ours, other.exact[words])
        ]
        if self.boxes.shape == other.boxes.shape:
            scale = np.abs(self.boxes).max(axis=1, initial=0)
            with np.errstate(over="ignore", invalid="ignore"):
                if (TOLERANCE * scale < np.abs(self.boxes - other.boxes).T).any():
                    differing.append("the boxes of some objects")
                if (np.abs(self.areas - other.areas) > TOLERANCE * (scale**2 + self.areas)).any():
                    differing.append("the areas of some objects")
        return differing[0] if differing else None


def require_comparable(a: Scoring, b: Scoring) -> None:
    GroundTruth.of(a).require_same(GroundTruth.of(b))


def _listed_images(dataset: Dataset) -> set[str] | None:
    """Give the ids of the listed images.

    None if there is no list, since detections may then add images.
    """
    return None if dataset.images.listed is None else set(map(str, dataset.images.portable_ids()))


def _ranks(names: np.ndarray) -> np.ndarray:
    return names.argsort().argsort()


def _checksums(column: Column) -> np.ndarray:
    """Give a checksum for each row.

    Floats count as float32, which is how a training loop holds them.
    """
    values = column.values if isinstance(column, Ragged) else column
    with np.errstate(over="ignore"):
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
    rows = Ragged(values, column.starts) if isinstance(column, Ragged) else values
    return np.array([zlib.crc32(rows[row].tobytes()) for row in range(len(rows))], np.int64)
