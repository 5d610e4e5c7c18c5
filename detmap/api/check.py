"""`detmap.check`: what is in these files, and what is wrong with them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap import display
from detmap.api import evaluate_dataset
from detmap.data import IGNORE_REGION
from detmap.display import Presentable
from detmap.engine import Scoring
from detmap.keywords import Keywords
from detmap.options import public_function
from detmap.pipeline import load, load_ground_truth, resolve_options
from detmap.protocols import COCO
from detmap.run import option
from detmap.utils import InputError, InputWarning, pluralize

if TYPE_CHECKING:
    from typing_extensions import Unpack
SIZES = COCO.size_ranges[1:]


class Inspection(Presentable):
    """What `detmap.check` found.

    Attributes
    ----------
    warnings : list of InputWarning
        Likely mistakes, each with a `code` and a `message`.
    counts : dict
        The numbers of `images`, `images_without_objects`, `images_without_detections`,
        `classes`, `objects`, `ignored` objects and `detections`.
    per_class : dict
        For each class name, its `images` with an object, its `objects` and how many of them are
        `small`, `medium` and `large`, its `ignored` objects, such as crowds, and `detections`.
        A count is None where it is unknown: sizes without pixels, or detections not given.
    """

    def __init__(
        self, scoring: Scoring, warnings: Sequence[InputWarning], with_detections: bool
    ) -> None:
        self.warnings = list(warnings)
        self.protocol, dataset = scoring.protocol, scoring.dataset
        objects, names = dataset.objects, dataset.classes.display_names()
        image_count, counted = len(dataset.images.ids), scoring.matches.counted[0]

        def by_class(labels: np.ndarray, is_known: bool = True) -> list[Any]:
            counts = np.bincount(labels, minlength=len(names)).tolist()
            return counts if is_known else [None] * len(names)

        cells = np.unique(objects.label.astype(np.int64) * image_count + objects.image)
        size = np.digitize(objects.areas(), [each.low for each in SIZES[1:]])
        columns = {
            "images": by_class(cells // max(image_count, 1)),
            "objects": by_class(objects.label[counted]),
            **{
                each.name: by_class(objects.label[counted & (size == index)], dataset.in_pixels)
                for index, each in enumerate(SIZES)
            },
            "ignored": by_class(objects.label[~counted & ~objects.flagged(IGNORE_REGION)]),
            "detections": by_class(dataset.detections.label, with_detections),
        }
        rows = zip(names, *columns.values(), strict=True)
        self.per_class = {name: dict(zip(columns, row, strict=True)) for name, *row in rows}
        unvisited = image_count - len(np.unique(dataset.detections.image))
        self.counts: dict[str, Any] = {
            "images": image_count,
            "images_without_objects": image_count - len(np.unique(objects.image)),
            "images_without_detections": unvisited if with_detections else None,
            "classes": len(names),
            "objects": sum(columns["objects"]),
            "ignored": sum(columns["ignored"]),
            "detections": len(dataset.detections) if with_detections else None,
        }
        self._sources = [("Ground truth", dataset.object_origin[:2])]
        self._sources += [("Detections", dataset.detection_origin[:2])] * with_detections

    def _document(self) -> dict[str, Any]:
        per_class = [{"name": name, **row} for name, row in self.per_class.items()]
        return {"counts": dict(self.counts), "per_class": per_class}

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        counts = self.counts
        sources = " ".join(f"{side}: {path} ({kind})." for side, (path, kind) in self._sources)
        totals = (
            f"{pluralize(counts['images'], 'image')}, {pluralize(counts['classes'], 'class')}, "
            f"{pluralize(counts['objects'], 'object')}"
        )
        empty = f"Images without objects: {counts['images_without_objects']:,}."
        if counts["detections"] is not None:
            totals += f", {pluralize(counts['detections'], 'detection')}"
            empty += f" Without detections: {counts['images_without_detections']:,}."
        sections: list[display.Section] = [sources, f"{totals}. {empty}"]
        used = {name: row for name, row in self.per_class.items() if any(row.values())}
        if used:
            first = next(iter(used.values()))
            columns = [column for column, count in first.items() if count is not None]
            rows = [(name, *(row[column] for column in columns)) for name, row in used.items()]
            sums = [sum(row[column] for row in used.values()) for column in columns[1:]]
            total = ("all", counts["images"] - counts["images_without_objects"], *sums)
            sections.append(display.TextTable(("class", *columns), [*rows, total]))
        if unused := len(self.per_class) - len(used):
            sections.append(f"Not shown: {pluralize(unused, 'class')} with nothing to count.")
        verdict = pluralize(len(self.warnings), "warning") if self.warnings else "No problems found"
        return [*sections, f"{verdict}."]


@public_function(Keywords)
def check(gt: Any, dt: Any = None, **options: "Unpack[Keywords]") -> Inspection:
    """Count what the input holds, and look through every record for likely mistakes.

    The parameters are those of `detmap.evaluate`, except that `dt` may be left out.

    Raises
    ------
    InputError
        If the input has no right figure, or with `strict` if there is a warning.

    Examples
    --------
    >>> import detmap
    >>> inspection = detmap.check([{"boxes": [[50, 10, 10, 50]], "labels": [1]}])
    >>> inspection.warnings[0].code
    'negative-box-size'
    """
    resolved, with_detections = resolve_options(options), dt is not None
    dataset = load(gt, dt, resolved) if with_detections else load_ground_truth(gt, resolved)
    if resolved.shared_classes and not with_detections:
        raise InputError(f"{option('shared_classes', True)} needs detections")
    evaluation = evaluate_dataset(dataset, resolved, thorough=True, with_detections=with_detections)
    return Inspection(evaluation.scoring, evaluation.warnings, with_detections)
