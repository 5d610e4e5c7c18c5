"""Give a joined dataset its verified labels, and copy its objects up the class hierarchy."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.data import Classes, Dataset, Id, ImageClassPairs, Table
from detmap.data.columns import Ragged
from detmap.data.ids import UNKNOWN, link_ids
from detmap.formats.names import read_names
from detmap.joining.file_names import link_names
from detmap.native import Flags, Indices
from detmap.options import Options
from detmap.parsing import as_path, read_json
from detmap.parsing.sheets import DelimitedSheet, Header
from detmap.parsing.table_columns import find_roles
from detmap.run import option
from detmap.utils import InputError, InputWarning

# ---- Reading -------------------------------------------------------------------------------------
#
# Open Images' side files: the verified labels of each image, and the class hierarchy.

MAX_ANCESTORS = 64  # of one class; each is another copy of its boxes


class ImageLabels(NamedTuple):
    source: str
    image_names: list[str]
    class_names: list[str]
    image: Indices
    label: Indices
    is_present: Flags


def _columns(names: Sequence[object]) -> list[int]:
    """Give the positions of the image, the class and the confidence, as far as they are there."""
    roles = find_roles(names)
    image = roles.get("image_id", roles.get("file"))
    columns = [image, roles.get("class", roles.get("class_id")), roles.get("score")]
    return [column for column in columns if column is not None]


LABELS_HEADER = Header(
    lambda names: len(_columns(names)) == 3, "image labels", "ImageID,LabelName,Confidence"
)


def read_image_labels(source: Any) -> ImageLabels:
    path = as_path(source, "image_labels")
    sheet = DelimitedSheet(path, LABELS_HEADER)
    image_column, class_column, confidence_column = _columns(sheet.names)
    (image, images), (label, classes) = sheet.labels(image_column), sheet.labels(class_column)
    for codes, values in ((image, images), (label, classes)):
        if None in values:
            row = int((codes == values.index(None)).argmax())
            raise InputError(f"{sheet.locate(row)}: the image or the class is empty. Fill it in.")
    confidence = sheet.numbers(confidence_column)
    if (is_unsure := (confidence != 0) & (confidence != 1)).any():
        raise InputError(
            f"{sheet.locate(int(is_unsure.argmax()))}: a verified label's confidence is 1 for "
            "present or 0 for absent. Use the human-verified labels, not a model's."
        )
    return ImageLabels(path, images, classes, image, label, confidence == 1)


def read_ancestors(source: Any) -> dict[str, set[str]]:
    """Read each class's ancestors, through any of its parents.

    The root and `Part`s are not classes.
    """
    path = as_path(source, "hierarchy")
    root = read_json(path)
    if not isinstance(root, Mapping) or not root.get("Subcategory"):
        raise InputError(f'{path} is not an Open Images hierarchy, whose root has "Subcategory"')
    ancestors: dict[str, set[str]] = defaultdict(set)
    pending: list[tuple[Any, tuple[str, ...]]] = [(root["Subcategory"], ())]
    while pending:
        nodes, lineage = pending.pop()
        for node in nodes if isinstance(nodes, list) else [None]:
            if not isinstance(node, Mapping) or not isinstance(name := node.get("LabelName"), str):
                raise InputError(
                    f'{path}: "Subcategory" must list objects that each have a "LabelName", '
                    f"but is {nodes!r:.60}"
                )
            if name in lineage:
                raise InputError(f"{path}: {name!r} is a subcategory of itself")
            ancestors[name].update(lineage)
            if len(ancestors[name]) > MAX_ANCESTORS:
                raise InputError(f"{path}: {name!r} is past the limit of {MAX_ANCESTORS} ancestors")
            pending.append((node.get("Subcategory") or [], (*lineage, name)))
    return dict(ancestors)


# ---- Applying ------------------------------------------------------------------------------------

Ancestors: TypeAlias = Mapping[str, set[str]]
ClassFinder: TypeAlias = Callable[[str], int]


def with_side_files(dataset: Dataset, options: Options) -> Dataset:
    names = {} if options.names is None else read_names(options.names)
    ancestors: Ancestors = {}
    if options.hierarchy is not None:
        ancestors = read_ancestors(options.hierarchy)
        dataset = _with_ancestors(dataset, ancestors, names, str(options.hierarchy))
    if options.image_labels is not None:
        labels = read_image_labels(options.image_labels)
        verified = _verified_pairs(
            dataset, labels, ancestors, _class_finder(dataset.classes, names)
        )
        if dataset.verified is not None:
            verified = ImageClassPairs(
                *map(np.concatenate, zip(dataset.verified, verified, strict=True))
            )
        dataset = replace(dataset, verified=verified)
    return dataset


def _class_finder(classes: Classes, names: Mapping[Id, str]) -> ClassFinder:
    """Make a function that finds a class by its id or by its name, as side files may know it."""
    positions = {
        str(key): position
        for keys in (classes.names or (), classes.ids)
        for position, key in enumerate(keys)
    }
    return lambda key: positions.get(key, positions.get(names.get(key, key), UNKNOWN))


def _numbered(groups: Iterable[Iterable[str]], find: ClassFinder) -> Ragged:
    """Give the dataset's classes in each group."""
    return Ragged.from_rows([sorted({*map(find, group)} - {UNKNOWN}) for group in groups], np.int32)


def _with_ancestors(
    dataset: Dataset, ancestors: Ancestors, names: Mapping[Id, str], source: str
) -> Dataset:
    objects, find = dataset.objects, _class_finder(dataset.classes, names)
    key_of = {find(key): key for key in ancestors}
    labelled = np.unique(objects.label).tolist()
    notes = _warn_of_missing(dataset, labelled, key_of, source)
    above = {label: ancestors[key_of[label]] for label in labelled if label in key_of}
    classes = _with_classes(dataset.classes, sorted(set().union(*above.values())), names)
    find = _class_finder(classes, names)
    groups = (above.get(label, ()) for label in range(len(classes.ids)))
    copies = _numbered(groups, find).take(objects.label)
    originals = np.arange(len(objects)).repeat(copies.lengths)
    if _has_copies(objects, originals, copies.values):
        return replace(dataset, notes=dataset.notes + notes)
    rows = np.concatenate([np.arange(len(objects)), originals])
    order = rows.argsort(kind="stable")  # of equal overlaps, the first in the file wins
    rows, label = rows[order], np.concatenate([objects.label, copies.values])[order]
    return replace(
        dataset,
        classes=classes,
        objects=replace(objects.take(rows), label=label, ids=None),
        notes=dataset.notes + notes,
    )


def _warn_of_missing(
    dataset: Dataset, labelled: list[int], key_of: Mapping[int, str], source: str
) -> tuple[InputWarning, ...]:
    if not (missing := [label for label in labelled if label not in key_of]):
        return ()
    example, gt = dataset.classes.display_names()[missing[0]], dataset.object_origin.source
    if len(missing) == len(labelled):
        raise InputError(
            f"{source} has none of the classes of {gt}, such as {example!r}. If one has ids and "
            f"the other names, give the CSV of class descriptions with {option('names')}."
        )
    message = (
        f"{source} lacks {len(missing):,} of the classes of {gt}, such as {example!r}, so "
        "their objects were not copied to any parent. Is it the hierarchy of this release?"
    )
    return (InputWarning("classes-not-in-hierarchy", message),)


def _with_classes(classes: Classes, keys: Sequence[str], names: Mapping[Id, str]) -> Classes:
    """Add each of `keys` to the classes if it is absent, and mark it as listed."""
    find = _class_finder(classes, names)
    added = [key for key in keys if find(key) == UNKNOWN]
    listed = None
    if classes.listed is not None:
        listed = np.pad(classes.listed, (0, len(added)), constant_values=True)
        listed[[find(key) for key in keys if find(key) != UNKNOWN]] = True
    return Classes(
        [*classes.ids, *added],
        classes.names and classes.names + [names.get(key, key) for key in added],
        listed,
        classes.frequencies and classes.frequencies + [""] * len(added),
    )


def _has_copies(objects: Table, originals: np.ndarray, label: Indices) -> bool:
    """Tell whether the ground truth was expanded beforehand, as the challenge's tools have it."""
    if not np.isin(label, objects.label).all():
        return False
    places = np.column_stack([objects.image, objects.boxes])
    wanted, known = (
        np.column_stack(columns).view("V48").ravel()  # six numbers a row
        for columns in ((places[originals], label), (places, objects.label))
    )
    return bool(np.isin(wanted, known).all())


def _verified_pairs(
    dataset: Dataset, labels: ImageLabels, ancestors: Ancestors, find: ClassFinder
) -> ImageClassPairs:
    """Give the verified pairs of an image and a class.

    A class that is present verifies its ancestors, and one that is absent its descendants.
    """
    descendants = defaultdict(set)
    for key, lineage in ancestors.items():
        for ancestor in lineage:
            descendants[ancestor].add(key)
    groups = (
        {key, *relatives.get(key, ())}
        for key in labels.class_names
        for relatives in (descendants, ancestors)
    )
    implied = _numbered(groups, find).take(2 * labels.label + labels.is_present)
    image = _link_images(dataset, labels)[labels.image].repeat(implied.lengths)
    is_known = image != UNKNOWN
    if len(dataset.objects) and not is_known.any():
        raise InputError(
            f"{labels.source} has no label for any image and class of "
            f"{dataset.object_origin.source}. Are both from the same split? If one has class ids "
            f"and the other names, give the CSV of class descriptions with {option('names')}."
        )
    return ImageClassPairs(image[is_known], implied.values[is_known])


def _link_images(dataset: Dataset, labels: ImageLabels) -> Indices:
    by_id = link_ids(dataset.images.ids, labels.image_names)
    if by_id.is_complete or (by_id.linked and not dataset.images.names):
        return by_id.positions
    sources = dataset.object_origin.source, labels.source
    by_name = link_names(dataset.images.display_names(), labels.image_names, sources)
    return by_name if np.count_nonzero(by_name != UNKNOWN) >= by_id.linked else by_id.positions
