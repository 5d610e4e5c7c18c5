"""`detmap.check`: what is in these files, and what is wrong with them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap import display
from detmap.api import evaluate_dataset
from detmap.api.sides import read_as_described
from detmap.checks import submission
from detmap.checks.evidence import Evidence
from detmap.data import IGNORE_REGION, Annotations
from detmap.data.ids import UNKNOWN, link_ids
from detmap.display import Presentable
from detmap.engine import Scoring
from detmap.formats import NO_SCORES
from detmap.geometry import geometry
from detmap.joining import join, pair_images
from detmap.keywords import Keywords
from detmap.options import Options, public_function
from detmap.pipeline import (
    apply_selection,
    assemble,
    post_process,
    prepare,
    read_detections,
    read_side,
    recorded_options,
    require_scores,
    resolve_options,
    score,
    with_stated_sigmas,
    without_rows,
)
from detmap.protocols import COCO
from detmap.run import current_run, option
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
        return [*sections, self._verdict()]

    def _verdict(self) -> str:
        count = len(self.warnings)
        return f"{pluralize(count, 'warning')}." if count else "No problems found."


class Submission(Inspection):
    """What `detmap.check` found in results that have no labels, as before an upload.

    Attributes
    ----------
    rejected : bool
        Whether a server would refuse the file. The other warnings are of what would score low.
    """

    def __init__(
        self, scoring: Scoring, warnings: Sequence[InputWarning], detections: int, has_list: bool
    ) -> None:
        super().__init__(scoring, warnings, with_detections=True)
        self._has_list, self.counts["detections"] = has_list, detections
        of_labels = ("images_without_objects", "objects", "ignored")
        self.counts |= dict.fromkeys((*of_labels, *["images_without_detections"] * (not has_list)))
        for row in self.per_class.values():
            row |= dict.fromkeys(row.keys() - {"detections"})

    @property
    def rejected(self) -> bool:
        return any(code in submission.REJECTIONS for code, _ in self.warnings)

    def _document(self) -> dict[str, Any]:
        return super()._document() | {"rejected": self.rejected}

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        counts, (listing, _), (results, kind) = self.counts, *(each for _, each in self._sources)
        used = sum(row["detections"] > 0 for row in self.per_class.values())
        images, classes = (
            pluralize(counts["images"], "image"),
            pluralize(counts["classes"], "class"),
        )
        sources = f"Results: {results} ({kind})."
        if self._has_list:
            covered = counts["images"] - counts["images_without_detections"]
            images, classes = f"{covered:,} of {images}", f"{used:,} of {classes}"
            sources += f" Images and classes: {listing}."
        verdict = self._verdict()
        if self.rejected:
            verdict = f"A server would reject this. {verdict}"
        if not self._has_list:
            verdict += (
                " To check the images and classes too, give the challenge's list of them first."
            )
        totals = f"{pluralize(counts['detections'], 'detection')}, in {images} and {classes}."
        return [sources, totals, verdict]


@public_function(Keywords)
def check(gt: Any, dt: Any = None, **options: "Unpack[Keywords]") -> Inspection:
    """Count what the input holds, and look through every record for likely mistakes.

    The parameters are those of `detmap.evaluate`, except that `dt` may be left out. Before an
    upload, `gt` may be a COCO file of images and categories without annotations, or the results
    may stand alone in its place. That gives a `Submission`.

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
    lenient = resolved._replace(needs_labels=False)
    if with_detections:
        labels = read_side(gt, "gt", lenient, dt)
        results = read_detections(dt, labels, resolved)
        if labels.document is not None and labels.images.ids and not len(labels.table):
            return _check_submission(results, labels, dt, resolved)
    elif (labels := _read_alone(gt, lenient)).table.scores is not None:
        return _check_submission(labels, None, gt, resolved)
    elif _is_bare_list(labels):
        return _check_submission(read_detections(gt, labels, resolved), None, gt, resolved)
    else:
        results = without_rows(labels)
    dataset = assemble(labels, results, resolved)
    if resolved.shared_classes and not with_detections:
        raise InputError(f"{option('shared_classes', True)} needs detections")
    evaluation = evaluate_dataset(dataset, resolved, thorough=True, with_detections=with_detections)
    return Inspection(evaluation.scoring, evaluation.warnings, with_detections)


def _read_alone(source: Any, options: Options) -> Annotations:
    """Read a lone source as labels if it can be, since those may have scores too."""
    try:
        labels = read_side(source, "gt", options)
    except InputError:
        return read_as_described(source, options)
    is_own_output = labels.has_unread_scores and labels.origin.format == "json"
    return read_as_described(source, options) if is_own_output else labels


def _is_bare_list(labels: Annotations) -> bool:
    """Tell whether COCO records have nothing of labels, and so are results without scores."""
    table, lists = labels.table, (labels.images.listed, labels.classes.listed)
    is_bare = table.area is None and (table.ids is None or not len(table))
    return labels.document is not None and is_bare and all(each is None for each in lists)


def _check_submission(
    results: Annotations, listing: Annotations | None, source: Any, options: Options
) -> Submission:
    """Check results without labels, against a `listing` of images and classes if there is one."""
    require_scores(results)
    is_file = isinstance(source, str | os.PathLike)
    found = [
        *submission.form(results, listing, is_file),
        *submission.types(results, listing, is_file),
    ]
    found += submission.shapes(results, geometry(options.protocol.iou_type).is_box)
    if listing is None:
        known = without_rows(results)
        known = known._replace(table=replace(known.table, scores=None))
        options = options._replace(names=options.dt_names or options.names, dt_names=None)
        link = link_ids(results.images.ids, results.images.ids)
    else:
        known, options = listing, with_stated_sigmas(listing, options)
        # A server pairs by id, and never by a file's name.
        by_id = link_ids(listing.images.ids, results.images.ids)
        link = by_id if results.document else pair_images(listing, results, options)
        if link.linked or submission.WRONG_TYPES not in dict(found):
            found += submission.unknown_images(results, listing, link.positions != UNKNOWN)
    options = options._replace(dt_format="coco") if results.document else options
    unfiltered = post_process(prepare(join(known, results, options, link), options), options)
    scoring = score(apply_selection(unfiltered, options), options.protocol)
    evidence = Evidence(unfiltered, scoring, options, thorough=True)
    found += submission.find_zero_scores(evidence, listing is not None)
    found += [each for each in unfiltered.notes if each.code != NO_SCORES]
    current_run().record(recorded_options(options))
    return Submission(scoring, found, len(unfiltered.detections), listing is not None)
