"""Open Images' side files: the verified labels of each image, and the class hierarchy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from detmap.native import Flags, Indices
from detmap.parsing import as_path, read_json
from detmap.parsing.delimited import Header
from detmap.parsing.sheets import DelimitedSheet
from detmap.parsing.table_columns import find_roles
from detmap.utils import InputError

MAX_ANCESTORS = 64  # of one class; each is another copy of its boxes


class ImageLabels(NamedTuple):
    source: str
    image_names: list[str]
    class_names: list[str]
    image: Indices
    label: Indices
    is_present: Flags


def _columns(names: Sequence[object]) -> list[int]:
    """The positions of the image, the class and the confidence, as far as they are there."""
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
    """Each class's ancestors, through any of its parents. The root and `Part`s are not classes."""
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
