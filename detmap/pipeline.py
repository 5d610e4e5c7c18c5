"""The path from a caller's input to figures: read, join, edit, select and score.

`detmap.evaluate` takes these steps in this order, and then runs the checks. The engine is imported
only when it is first needed, so that a process can load it while its files are read.
"""

import contextlib
import functools
import importlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detmap.challenges import challenge_of
from detmap.data import (
    CORNER_ORDERS,
    IGNORE_REGION,
    MERGED_CLASS,
    NOT_FINITE_SCORE,
    Annotations,
    AppliedFixes,
    Classes,
    Dataset,
    Images,
    Origin,
    Table,
)
from detmap.data.columns import Ragged, among_best, group_by
from detmap.formats import (
    READERS,
    by_suffix_and_mark,
    has_no_scores,
    head_of,
    is_data_frame,
    with_equal_scores,
)
from detmap.joining import join
from detmap.keywords import (
    OPTIONS,
    RECORDED,
)
from detmap.native import Flags, Indices, parallel_map
from detmap.options import (
    LISTS,
    SIDE_NAMES,
    Options,
    Side,
    plain_ids,
    sizes_text,
)
from detmap.parsing import as_path, is_folder, is_stream, suffix
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import (
    InputError,
    InputWarning,
    NoScoresError,
    UndescribedError,
    did_you_mean,
    first_few,
    values_of,
)

if TYPE_CHECKING:
    from detmap.engine import Scoring


def resolve_options(keywords: Mapping[str, Any]) -> Options:
    """Check a caller's keywords, and refuse those that have no meaning under the protocol."""
    options = Options.of(keywords)
    challenge = challenge_of(options.protocol)
    challenge.require_options(options)
    return challenge.with_defaults(options)


# ---- Read and join -------------------------------------------------------------------------------


def load(
    gt: Any, dt: Any, options: Options, meanwhile: Callable[[], None] | None = None
) -> Dataset:
    """Read both sides and join them. `meanwhile` runs beside the reading, if that frees the GIL."""
    if _is_json_file(gt) and _is_json_file(dt):
        tasks: list[Callable[[], Any]] = [
            lambda: read_side(gt, "gt", options, dt),
            lambda: _read_with_scores(dt, options, gt),
            *filter(None, [meanwhile]),
        ]
        objects, detections, *_ = parallel_map(lambda task: task(), tasks, None)
    else:
        objects = read_side(gt, "gt", options, dt)
        detections = read_detections(dt, objects, options)
    return assemble(objects, detections, options)


def read_side(source: Any, side: Side, options: Options, other: Any = None) -> Annotations:
    """Read the ground truth or the detections, with the reader that is named or recognised.

    If the source's fields are not found, the error proposes the options that would read it.
    `other` is the other side, or its source, by which the proposal is then chosen.
    """
    if isinstance(source, Iterator):
        from detmap.formats.arrays import items_of

        source = items_of(source)
    try:
        name, source, split, other_splits = _reader_for(source, side, options)
        named = options._replace(**{f"{side}_format": name}, split=split)
        annotations = _reader_module(READERS[name].module).read(source, side, named)
    except UndescribedError as error:
        from detmap.formats.records.proposals import propose

        proposal = propose(source, side, options, _scorer_against(other, side, options))
        kind = NoScoresError if isinstance(error, NoScoresError) else InputError
        raise kind(f"{error} {proposal}") from None
    annotations = with_stated_coordinates(annotations, side, options)
    return annotations._replace(other_splits=other_splits) if other_splits else annotations


def with_stated_coordinates(annotations: Annotations, side: Side, options: Options) -> Annotations:
    """Apply what the caller says of a side's units and of the order of its corners."""
    if (layout := options.boxes(side)) in CORNER_ORDERS:
        annotations = annotations._replace(origin=annotations.origin._replace(corner_order=layout))
    if (units := options.units(side)) is not None:
        from detmap.data.coordinates import in_stated_units

        annotations = in_stated_units(annotations, units, option(f"{side}_units"))
    return annotations


class OneSetError(InputError):
    """A split was asked of a source that has none."""


def _reader_for(source: Any, side: Side, options: Options) -> tuple[str, Any, str | None, Any]:
    """Give the reader, what it is to read, any split to apply, and `Annotations.other_splits`."""
    name, split = options.format(side), options.split if side == "gt" else None
    if name is not None and name not in READERS:
        hint = did_you_mean(name, READERS)
        raise InputError(f"unknown format {name!r}; choose from {', '.join(READERS)}.{hint}")
    if options.fields(side) is not None:
        from detmap.formats.recognition import reader_of_fields

        name = reader_of_fields(source, side, name)
    other_splits = None
    if isinstance(source, str | os.PathLike):
        whole, wanted = as_path(source, "the source"), split
        name, source, split = _locate(whole, side, name, split)
        if wanted is not None and split is None:
            other_splits = functools.partial(_images_beside, whole, source, name, options)
    name = name or _recognise_value(source)
    if options.format(side) is None:
        name = "kitti" if (side, name) == ("gt", "deepstream") else name  # with a constant score
        name = challenge_of(options.protocol).reader_for(name)
    if split is not None and not READERS[name].has_splits:
        raise OneSetError(
            f"{option('split')} needs a data.yaml, a CVAT project, or a folder or a zip with "
            f"subsets. The ground truth is one set, in the format {name}."
        )
    return name, source, split, other_splits


def _images_beside(folder: str, chosen: str, name: str, options: Options) -> list[str]:
    """List the images of a folder's subsets, apart from the one that was read from `chosen`."""
    from detmap.formats.folders import label_files
    from detmap.formats.recognition import other_subsets

    images = []
    for path in other_subsets(folder, chosen):
        with contextlib.suppress(InputError):  # a test set may have no labels
            if name in ("text", "voc", "labelme", "dota", "kitti"):  # the files' names suffice
                images += label_files(path, READERS[name].suffixes).images
            else:
                images += read_side(path, "gt", options._replace(split=None)).images.names or ()
    return images


def _scorer_against(
    other: Any, side: Side, options: Options
) -> Callable[[Annotations, Options], float] | None:
    """Make a function that scores one side against the other, if there is one that can be read."""
    try:
        if other is not None and not isinstance(other, Annotations):
            other = read_side(other, "dt" if side == "gt" else "gt", options)
    except InputError:
        return None

    def figure(own: Annotations, trial: Options) -> float:
        dataset = assemble(own, other, trial) if side == "gt" else assemble(other, own, trial)
        return score(
            apply_selection(apply_edits(dataset, trial), trial), trial.protocol
        ).summary.map

    return None if other is None else figure


@functools.cache  # before Python 3.11, a Ctrl-C in `import_module` can leave all imports locked
def _reader_module(name: str) -> Any:
    return importlib.import_module(f"detmap.{name}")


def _locate(
    path: str, side: Side, name: str | None, split: str | None
) -> tuple[str, str, str | None]:
    """Find the format, the path to read, and the split if the reader has yet to apply it."""
    if is_stream(path):
        head_of(path)  # once its bytes are known, a piped zip is a folder
    if not is_folder(path) and (name or by_suffix_and_mark(suffix(path), head_of(path)) == "coco"):
        return name or "coco", path, split
    from detmap.formats.recognition import locate

    return locate(path, side, name, split)


def _recognise_value(source: Any) -> str:
    from detmap.formats.arrays import holds_result_objects

    if holds_result_objects(source):
        return "arrays"
    if isinstance(source, Mapping):
        if "annotations" in source or {"images", "categories"} <= source.keys():
            return "coco"
        if source.get("type") in ("Feature", "FeatureCollection"):
            return "geojson"
        return "arrays" if "labels" in source else "json"  # that reader asks for a list
    if hasattr(type(source), "__geo_interface__"):
        return "geojson"
    if is_data_frame(source):
        return "table"
    if not isinstance(source, list | tuple):
        raise InputError(
            f"expected a path, a COCO dict, a list or a data frame, got {type(source).__name__}"
        )
    if not source or not isinstance(first := source[0], Mapping):
        return "coco"
    if "labels" in first and ("name" not in first or "boxes" in first):  # BDD100K has a name
        return "arrays"
    return "coco" if "category_id" in first else "json"


def _is_json_file(source: Any) -> bool:
    """Tell whether a source is a JSON file.

    That is mostly read without the GIL, and needs nothing from the other side.
    """
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return is_file and os.fsdecode(source).endswith(".json")


def read_detections(dt: Any, gt: Annotations, options: Options) -> Annotations:
    return _read_with_scores(dt, with_stated_sigmas(gt, options), gt)


def with_stated_sigmas(gt: Annotations, options: Options) -> Options:
    """Take the sigmas that the ground truth states, unless the caller gave some."""
    return options._replace(sigmas=gt.sigmas) if options.sigmas is None and gt.sigmas else options


def load_ground_truth(gt: Any, options: Options) -> Dataset:
    """Read the ground truth, joined with no detections."""
    objects = read_side(gt, "gt", options)
    return assemble(objects, without_rows(objects), options)


def without_rows(side: Annotations) -> Annotations:
    """Make a side with no detections on the same images and classes, to join a lone side with."""
    no_rows = replace(side.table.take(np.empty(0, np.intp)), scores=np.empty(0))
    return side._replace(table=no_rows, notes=())


def assemble(gt: Annotations, dt: Annotations, options: Options) -> Dataset:
    """Join two sides and validate them. Later stages trust the result."""
    require_scores(dt)
    if gt.has_unread_scores and has_no_scores(dt.notes, dt.table):
        raise InputError(
            f"there are scores in {gt.origin.source}, and none in {dt.origin.source}. Are the "
            "arguments swapped? `evaluate` takes the ground truth first, as each command does."
        )
    options = with_stated_sigmas(gt, options)
    dataset = prepare(join(gt, dt, options), options)
    if dataset.fixes is None:
        return dataset
    undone = functools.partial(assemble, gt, dt, options._replace(fixes=None))
    return replace(dataset, fixes=dataset.fixes._replace(undone=undone))


def prepare(joined: Dataset, options: Options) -> Dataset:
    by_row = replace(
        joined,
        object_origin=_by_row(joined.object_origin, joined.objects),
        detection_origin=_by_row(joined.detection_origin, joined.detections),
    )
    dataset = challenge_of(options.protocol).prepare(by_row, options)
    return replace(
        dataset,
        objects=_with_missing_areas(dataset.objects),
        object_origin=joined.object_origin,
        detection_origin=joined.detection_origin,
    )


def _by_row(origin: Origin, table: Table) -> Origin:
    """Give an origin that locates the table's rows, rather than positions in the source."""
    if table.position is None:
        return origin
    return origin._replace(place=lambda row: origin.locate(int(table.positions()[row])))


def require_scores(dt: Annotations) -> None:
    scores = dt.table.scores
    assert scores is not None
    if not dt.table.oddities & NOT_FINITE_SCORE:
        return
    is_finite = np.isfinite(scores)
    if not is_finite.any():
        raise InputError(
            f"{dt.origin.source}: no detection has a finite score. If this is ground truth, "
            'the arguments are swapped: the detections come second. Otherwise give each a "score", '
            f"or name its key with {option('dt_fields', 'score=KEY')}. Two sets of labels are "
            "compared by `detmap agree`."
        )
    place = _by_row(dt.origin, dt.table).locate(int(is_finite.argmin()))
    raise InputError(
        f"{place}: the score is missing or not finite "
        f"({np.count_nonzero(~is_finite):,} in all). Give every detection a finite score."
    )


def _with_missing_areas(objects: Table) -> Table:
    if objects.area is None or not (missing := np.isnan(objects.area)).any():
        return objects
    return replace(
        objects, area=np.where(missing, replace(objects, area=None).areas(), objects.area)
    )


# ---- Detections without scores -------------------------------------------------------------------
#
# Every format can hold labels, which are boxes without scores. So such detections are read as
# labels, unless anything in them may be a score after all.

SCORE_WORDS = r"(?i)score|(?<![a-z])(conf|prob)(idence|ability|a)?s?(?![a-z])"
# Attributes of labels whose values could pass for scores.
MEASURES = r"(?i)visib|vis_|trunc|occlu|rotat|angle|alpha|yaw|area|width|height|dist|time|iou"
HIGHEST_SCORE = 100
OF_GROUND_TRUTH_ONLY = ("looks-like-", "poses-without-area", "assumed-sigmas")  # codes' starts


def _read_with_scores(source: Any, options: Options, gt: Any) -> Annotations:
    """Read detections. If none has a score, each gets 1."""
    try:
        found = read_side(source, "dt", options, gt)
    except NoScoresError:
        if (scoreless := _as_scoreless(source, options)) is None:
            raise
        return scoreless
    if len(scores := np.asarray(found.table.scores)) and np.isnan(scores[0]):
        return (np.isnan(scores).all() and _as_scoreless(source, options)) or found
    return found


def _as_scoreless(source: Any, options: Options) -> Annotations | None:
    try:
        with options.describing(gt="dt", dt="dt") as own:
            labels = _read_labels_of_any_split(source, own)
            if not len(labels.table) or labels.has_unread_scores or likely_score(labels):
                return None
    except InputError:
        return None
    notes = tuple(each for each in labels.notes if not each.code.startswith(OF_GROUND_TRUTH_ONLY))
    origin = labels.origin
    if origin.source == SIDE_NAMES["gt"]:
        origin = origin._replace(source=SIDE_NAMES["dt"])
    return with_equal_scores(labels._replace(origin=origin, notes=notes))


def _read_labels_of_any_split(source: Any, options: Options) -> Annotations:
    """Read labels, in the chosen split if they have splits."""
    try:
        return read_side(source, "gt", options)
    except OneSetError:
        return read_side(source, "gt", options._replace(split=None))


def likely_score(labels: Annotations) -> str | None:
    """Name an attribute of what was read as labels that the caller may mean as the score."""
    for name, values in labels.origin.attributes().items():
        if re.search(SCORE_WORDS, name):
            # Open Images' labels have a confidence of 1.
            if any(each not in (1, None) for each in values):
                return name
        elif not re.search(MEASURES, name) and _are_like_scores(values):
            return name
    return None


def _are_like_scores(values: Sequence[Any]) -> bool:
    is_in_range = (isinstance(each, int | float) and 0 <= each <= HIGHEST_SCORE for each in values)
    return all(is_in_range) and any(each % 1 for each in values)


# ---- Edits, as if the files had been changed -----------------------------------------------------

SPREAD = 128  # a bit of `Table.flags`: this region has been copied to its classes already


def apply_edits(dataset: Dataset, options: Options) -> Dataset:
    """Apply ignore rules and regions to objects, and a least score and NMS to detections."""
    if options.ignore is not None:
        from detmap.engine.edits import with_ignored

        dataset = with_ignored(dataset, options.ignore)
    dataset = flag_regions(post_process(dataset, options), options.ignore_regions)
    if not (is_region := _unspread_regions(dataset.objects)).any():
        return dataset
    # A class that has only regions is dropped, with any detections of it.
    is_kept = np.ones(len(dataset.classes.ids), bool)
    is_kept[dataset.objects.label[is_region]] = False
    is_kept[dataset.objects.label[~is_region]] = True
    protocol = options.protocol
    if not protocol.max_per_image:  # the cap per class can wait, so that the checks see every score
        protocol = replace(protocol, max_per_class=None)
    return select(spread_regions(dataset), protocol, classes=is_kept)


def flag_regions(dataset: Dataset, classes: Any) -> Dataset:
    """Make the objects of these classes regions in which no detection counts."""
    if classes is None:
        return dataset
    is_region = selection_mask(dataset.classes._replace(listed=None), values_of(classes))
    assert is_region is not None
    objects = dataset.objects
    return replace(dataset, objects=objects.with_flag(IGNORE_REGION, is_region[objects.label]))


def _unspread_regions(objects: Table) -> Flags:
    return objects.flagged(IGNORE_REGION) & ~objects.flagged(SPREAD)


def post_process(dataset: Dataset, options: Options) -> Dataset:
    if options.min_score is not None:
        kept = np.flatnonzero(dataset.scores >= options.min_score)
        dataset = replace(dataset, detections=dataset.detections.take(kept))
    if options.nms is not None:
        from detmap.engine.edits import suppress

        dataset = suppress(dataset, options.nms)
    return dataset


def spread_regions(dataset: Dataset) -> Dataset:
    """Copy each region to every class that occurs in its image, where it acts as a COCO crowd."""
    objects, detections = dataset.objects, dataset.detections
    if not (is_region := _unspread_regions(objects)).any():
        return dataset
    objects, class_count = objects.with_flag(SPREAD, is_region), len(dataset.classes.ids)
    regions, others = np.flatnonzero(is_region), np.flatnonzero(~is_region)
    images = np.concatenate([objects.image[others], detections.image]).astype(np.int64)
    labels = np.concatenate([objects.label[others], detections.label])
    image, label = np.divmod(np.unique(images * class_count + labels), class_count)
    rows, starts = group_by(image.astype(np.int32), len(dataset.images.ids))
    classes_there = Ragged(label[rows].astype(np.int32), starts).take(objects.image[regions])
    spread = replace(
        objects.take(np.concatenate([others, regions.repeat(classes_there.lengths)])),
        label=np.concatenate([objects.label[others], classes_there.values]),
    )
    return replace(dataset, objects=spread)


# ---- Select images and classes -------------------------------------------------------------------


def apply_selection(unfiltered: Dataset, options: Options) -> Dataset:
    """Give the dataset to score: what the ground truth lists, under the caller's options."""
    images = selection_mask(unfiltered.images, options.only_images)
    classes = selection_mask(unfiltered.classes, options.only_classes)
    dataset = select(unfiltered, options.protocol, images, classes)
    return merge_classes(dataset) if options.class_agnostic else dataset


def as_submitted(dataset: Dataset, protocol: Protocol) -> Dataset:
    """Apply the rules that take the detections as a whole, before anything is left out."""
    detections = dataset.detections
    if protocol.sizes_from_masks and "pixels" in detections.shapes:
        detections = replace(detections, area=np.asarray(detections.shapes["pixels"], float))
    if protocol.max_per_class:
        detections = _best_per_group(detections, detections.label, protocol.max_per_class)
    return dataset if detections is dataset.detections else replace(dataset, detections=detections)


def select(
    dataset: Dataset, protocol: Protocol, images: Flags | None = None, classes: Flags | None = None
) -> Dataset:
    """Keep the flagged images and classes. None keeps them all."""
    dataset = as_submitted(dataset, protocol)
    if protocol.drop_duplicates:
        from detmap.engine.edits import without_duplicate_objects

        dataset = without_duplicate_objects(dataset)
    images = np.ones(len(dataset.images.ids), bool) if images is None else images
    classes = np.ones(len(dataset.classes.ids), bool) if classes is None else classes
    if challenge_of(protocol).keeps_other_classes and not classes.all():
        listed = classes if dataset.classes.listed is None else classes & dataset.classes.listed
        dataset = replace(dataset, classes=dataset.classes._replace(listed=listed))
        classes = np.ones_like(classes)
    if images.all() and classes.all():
        return dataset
    if protocol.max_per_image and not classes.all():
        # The classes that go have still used up their places under the cap.
        best = _best_per_group(dataset.detections, dataset.detections.image, protocol.max_per_image)
        dataset = replace(dataset, detections=best)
    chosen_from = dataset.images.chosen_from or dataset.images.ids
    return dataset.renumber(
        _new_numbers(images),
        _new_numbers(classes),
        images=dataset.images.take(np.flatnonzero(images))._replace(chosen_from=chosen_from),
        classes=dataset.classes.take(np.flatnonzero(classes)),
    )


def _new_numbers(kept: Flags) -> Indices:
    return np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)


def _best_per_group(detections: Table, groups: Indices, cap: int) -> Table:
    """Keep the best detections of each image or class. Of equal scores, the earlier is better."""
    assert detections.scores is not None
    is_kept = among_best(groups, detections.scores, cap)
    return detections if is_kept is None else detections.take(np.flatnonzero(is_kept))


def selection_mask(among: Images | Classes, wanted: Any) -> Flags | None:
    """Flag the listed entries that `wanted` names, by id or by name. None wants them all."""
    if wanted is None:
        return among.listed
    keys, flags = plain_ids(wanted) or [], np.zeros(len(among.ids), bool)
    if isinstance(among, Images):
        from detmap.joining.file_names import find_images, match_images

        kind, found = "image", find_images(among, keys)
        for place, key in enumerate(keys):
            if found[place] is None and (matched := match_images(among, key)):
                flags[matched], found[place] = True, matched[0]
    else:
        lists = among.ids, among.names or (), among.display_names()
        positions = {str(key): place for each in lists for place, key in enumerate(each)}
        kind, found = "class", [positions.get(str(key)) for key in keys]
    if None in found:
        key, names = keys[found.index(None)], among.display_names()
        hint = did_you_mean(key, names) if kind == "class" else ""
        raise InputError(
            f"there is no {kind} {key!r} to choose. The first are: {', '.join(names[:5])}.{hint}"
        )
    flags[np.array(found, np.intp)] = True
    return flags if among.listed is None else flags & among.listed


def merge_classes(dataset: Dataset) -> Dataset:
    """Merge all classes into one. As in pycocotools, ties follow class order, then input order."""
    objects, detections = (
        table.take(table.label.argsort(kind="stable"))
        for table in (dataset.objects, dataset.detections)
    )
    return replace(dataset, objects=objects, detections=detections).renumber(
        np.arange(len(dataset.images.ids), dtype=np.int32),
        np.zeros(len(dataset.classes.ids), np.int32),
        classes=Classes([MERGED_CLASS]),
    )


def classes_on_both_sides(dataset: Dataset) -> set[str]:
    """Give the names of the classes that have an object and a detection."""
    names = dataset.classes.display_names()
    labelled = dataset.objects.label[~dataset.objects.flagged(IGNORE_REGION)]
    return {names[label] for label in np.intersect1d(labelled, dataset.detections.label).tolist()}


def split_classes(
    dataset: Dataset, only_classes: Any, shared: Collection[str]
) -> tuple[list[str], list[str]]:
    """Split the names of the chosen classes that occur into the shared ones and the others."""
    names, tables = dataset.classes.display_names(), (dataset.objects, dataset.detections)
    labels = np.union1d(*(table.label for table in tables))
    if only_classes is not None:
        labels = labels[np.asarray(selection_mask(dataset.classes, only_classes))[labels]]
    occurring = [names[label] for label in labels.tolist()]
    if not (kept := [name for name in occurring if name in shared]):
        raise InputError(
            f"{option('shared_classes', True)} leaves nothing: no class has both objects and "
            f"detections of every model. The classes are {first_few(occurring) or 'none'}. If "
            f"they are named differently, pair them with {option('dt_names')} or "
            f"{option('class_map')}."
        )
    return kept, [name for name in occurring if name not in shared]


# ---- Score ---------------------------------------------------------------------------------------


def score(dataset: Dataset, protocol: Protocol) -> "Scoring":
    """Match, rank and summarise, by the engine or by the protocol's own challenge."""
    return challenge_of(protocol).score(dataset, protocol)


class Evaluation(NamedTuple):
    """One finished evaluation, as the analyses and the report take it."""

    scoring: "Scoring"
    warnings: list[InputWarning]
    options: Options
    unfiltered: Dataset  # before any images or classes were left out of `scoring.dataset`
    applied: dict[str, Any]  # the options that changed what was scored, for the output
    inputs: frozenset[str] = frozenset()  # the files that were read, which no output may replace

    def with_all_classes(self) -> "Scoring":
        """Give the same images with no class left out, for errors that involve another class."""
        if self.options.only_classes is None:
            return self.scoring
        options = self.options._replace(only_classes=None)
        return score(apply_selection(self.unfiltered, options), self.scoring.protocol)

    def without_fixes(self) -> "Scoring | None":
        """Score against the labels as they were read. None without fixes, or once it is saved."""
        if (fixes := self.unfiltered.fixes) is None or fixes.undone is None:
            return None
        edited = apply_edits(fixes.undone(), self.options)
        return score(apply_selection(edited, self.options), self.scoring.protocol)


def recorded_options(options: Options, fixes: AppliedFixes | None = None) -> dict[str, Any]:
    """Give those of `RECORDED` that were given, as plain values that can be given again.

    Of `fixes`, it gives what they did.
    """
    given = {name: getattr(options, name) for name in RECORDED} | {"fixes": fixes and fixes.summary}
    record: dict[str, Any] = {
        name: value
        for name, value in given.items()
        if value is not None and (OPTIONS[name].default is None or value)
    }
    for name, value in record.items():
        if name == "class_map":
            from detmap.formats.names import read_class_map

            record[name] = read_class_map(value)
        elif name == "sizes":
            record[name] = sizes_text(value)
        elif name in LISTS:
            record[name] = plain_ids(value)
        elif name == "ignore":
            record[name] = list(value) if isinstance(value, list | tuple) else [value]
        elif name in ("ignore_regions", "allow"):
            record[name] = [str(each) for each in values_of(value)]
        elif name != "fixes":
            record[name] = True if OPTIONS[name].default is False else float(value)
    return record
