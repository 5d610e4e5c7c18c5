"""Class names: as labels in a file, and as lists that give indices their names."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from detmap.data import Annotations, Classes, Id
from detmap.data.ids import COCO_IDS, canonical_ids, number_ids
from detmap.native import Indices
from detmap.parsing import as_path, input_suffix, is_file, read_json, read_utf8
from detmap.parsing.table_columns import find_roles, plain
from detmap.run import option
from detmap.utils import InputError

YAML_SUFFIXES = (".yaml", ".yml")
YAML_NULLS = ("", "null", "Null", "NULL", "~")
MAX_YAML_BYTES = 1 << 20
NUMBERED_NAME = re.compile(r"(\d{1,18})(?:\s*[:,;]\s*|\s+)([^\s:,;].*)")
LABEL_MAP_ITEM = re.compile(r"^[ \t]*item\s*(?::\s*)?\{", re.MULTILINE)
LABEL_MAP_FIELD = re.compile(
    r"""\b(id|name|display_name)\s*:\s*(\d{1,18}|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
)
INDEX = re.compile(r"[-+]?\d{1,18}([.,]0*)?|\d\.\d+[eE]\+0\d")


def number_labels(codes: Indices, labels: Sequence[Id]) -> tuple[Indices, Classes]:
    """Number the classes.

    Labels that are all whole numbers are indices; otherwise each is a name.
    """
    texts = [str(label).strip() for label in labels]
    if all(INDEX.fullmatch(text) for text in texts):
        numbers, ids = number_ids([as_index(text) for text in texts])
        return numbers[codes], Classes(ids)
    numbers, ids = number_ids([normalized_name(text) for text in texts])
    return numbers[codes], Classes(ids, [str(name) for name in ids])


def normalized_name(name: str) -> str:
    """Normalise a name's spaces and accents, so that names which look the same are the same."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def as_index(text: str) -> int:
    return round(float(text)) if "e" in text.lower() else int(re.split("[.,]", text)[0])


def is_yaml(source: Any) -> bool:
    return (
        isinstance(source, str | os.PathLike) and input_suffix(os.fspath(source)) in YAML_SUFFIXES
    )


def read_yaml(path: str) -> dict[str, Any]:
    """Read the settings of a data.yaml, without those that are empty."""
    if not isinstance(settings := load_yaml(path), dict):
        raise InputError(f'{path} is not a YOLO data.yaml, which has keys such as "names"')
    return {key: value for key, value in settings.items() if value is not None}


def load_yaml(path: str) -> Any:
    """Load YAML with every scalar a string, so that a class called "no" or "007" keeps its name.

    Only a null among the values of the outermost mapping becomes None.
    """
    import yaml

    content = read_utf8(path)
    if len(content) > MAX_YAML_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_YAML_BYTES:,} bytes for YAML")
    try:
        document = yaml.load(content, yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{path}: the YAML nests deeper than Python's recursion limit") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict):
        return document
    _limit_aliases(document, path)
    return {key: None if value in YAML_NULLS else value for key, value in document.items()}


def _limit_aliases(settings: dict[str, Any], path: str) -> None:
    """Refuse YAML that expands too far.

    An alias repeats a value without taking its room in the file.
    """
    pending: list[Any] = [settings]
    size = 0
    while pending:
        if (size := size + len(value := pending.pop())) > MAX_YAML_BYTES:
            raise InputError(f"{path}: aliases expand it past {MAX_YAML_BYTES:,} bytes, the limit")
        if not isinstance(value, str):
            pending += [*value, *value.values()] if isinstance(value, dict) else value


def read_names(given: Any) -> dict[Id, str]:
    """Read names by index or id, from a list, a mapping, a file or the name of a known list."""
    source = "the class names"
    if isinstance(given, str) and given.lower() in KNOWN_NAMES and not is_file(given):
        return dict(KNOWN_NAMES[given.lower()])
    if isinstance(given, str | os.PathLike):
        source = as_path(given, source)
        given = _names_in_file(source)
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f'{source}: expected "names" as a list, or a mapping of index to name')
    pairs = list(given.items() if isinstance(given, Mapping) else enumerate(given))
    are_texts = all(isinstance(name, str | int) for _, name in pairs)
    if not are_texts or not any(str(name).strip() for _, name in pairs):
        raise InputError(f"{source}: expected one or more class names, each of them text")
    if _maps_names_to_indices(pairs):
        pairs = [(index, name) for name, index in pairs]
    keys = canonical_ids([str(key).strip() for key, _ in pairs])
    names = {key: normalized_name(str(name)) for key, (_, name) in zip(keys, pairs, strict=True)}
    return {key: name for key, name in names.items() if name}


def _maps_names_to_indices(pairs: list[tuple[Any, Any]]) -> bool:
    """Tell whether a mapping runs from names to indices.

    Where the names are numerals too, they are the text, and the indices are the numbers.
    """
    if all(INDEX.fullmatch(str(value)) and not INDEX.fullmatch(str(key)) for key, value in pairs):
        return True
    are_typed = all(isinstance(key, str) and isinstance(value, int) for key, value in pairs)
    indices = set(range(len(pairs)))
    keys, values = canonical_ids([key for key, _ in pairs]), {value for _, value in pairs}
    return are_typed and values == indices and set(keys) != indices


def _names_in_file(path: str) -> Any:
    if is_yaml(path):
        return read_yaml(path).get("names")
    if input_suffix(path) == ".json":
        return _names_in_json(read_json(path))
    if input_suffix(path) in (".csv", ".tsv"):
        return _names_in_table(path)
    text = "\n".join(read_utf8(path).decode().splitlines())
    if LABEL_MAP_ITEM.search(text):
        return _names_in_label_map(text, path)
    lines = [line.strip() for line in text.strip().splitlines()]
    filled = [line for line in lines if line]
    numbered = {match[1]: match[2] for match in map(NUMBERED_NAME.fullmatch, filled) if match}
    if len(numbered) == len(filled) > 0 and _counts_up(numbered):
        return numbered
    if len(filled) < len(lines) and any(lines[1::2]):  # not just a blank after every line
        raise InputError(
            f"{path}: there is an empty line after {lines[lines.index('') - 1]!r:.60}, which may "
            "or may not stand for a class. Remove it, or write a name on it."
        )
    return filled


def _names_in_label_map(text: str, path: str) -> dict[str, str]:
    """Read TensorFlow's label map. Its `display_name`, where there is one, is the readable name."""
    names = {}
    for number, item in enumerate(LABEL_MAP_ITEM.split(text)[1:], 1):
        # An item's own fields come before those of its keypoints.
        fields = dict(reversed([(each[1], each[2]) for each in LABEL_MAP_FIELD.finditer(item)]))
        name = fields.get("display_name", fields.get("name"))
        if name is None or not fields.get("id", "").isdecimal():
            raise InputError(f"{path}: item {number} of the label map needs an id and a name")
        names[fields["id"]] = name[1:-1].replace("\\", "")
    return names


def _counts_up(numbered: Mapping[str, str]) -> bool:
    """Whether the numbers that start the lines are ids, and not as in "1 euro" and "2 euro"."""
    numbers = [*map(int, numbered)]
    is_dense = numbers == sorted(numbers) and numbers[0] <= 1 and numbers[-1] < 2 * len(numbers)
    return is_dense and 2 * len(set(numbered.values())) > len(numbers)


def _names_in_json(document: Any) -> Any:
    """Find the names in a bare list or mapping, a model's configuration, or COCO's categories."""
    if isinstance(document, dict):
        keys = [key for key in ("names", "id2label", "categories") if key in document]
        document = document[keys[0]] if keys else document
    if isinstance(document, list) and all(isinstance(each, dict) for each in document):
        return {str(each.get("id", at)): each.get("name") for at, each in enumerate(document)}
    return document


def _names_in_table(path: str) -> dict[str, str]:
    """Read names from two columns, or from more under a header that names the id and the name."""
    from detmap.parsing.sheets import AnyColumns, DelimitedSheet

    sheet = DelimitedSheet(path, AnyColumns(_is_header), pad_rows=True)
    columns = _named_columns(sheet.names) or range(len(sheet.names))
    rows = zip(*map(sheet.texts, columns), strict=True)
    pairs = [[cell.strip() for cell in row if cell and cell.strip()] for row in rows]
    if odd := [pair for pair in pairs if len(pair) not in (0, 2)]:
        raise InputError(
            f"{path}: a table of class names has two columns, id and name, but one row is "
            f"{odd[0]!r:.60}"
        )
    return {pair[0]: pair[1] for pair in pairs if pair}


def _is_header(first: list[str], second: list[str]) -> bool:
    has_number = [any(map(INDEX.fullmatch, row)) for row in (first, second)]
    return has_number == [False, True] or bool(_named_columns(first))


def _named_columns(header: list[str]) -> list[int]:
    roles = find_roles(["class id" if plain(cell) in ("id", "index") else cell for cell in header])
    return [roles["class_id"], roles["class"]] if "class_id" in roles and "class" in roles else []


def with_names(side: Annotations, names: Mapping[Id, str], given_as: str) -> Annotations:
    """Name a side's classes. Indices that it never uses become classes without rows."""
    ids = canonical_ids(side.classes.ids)
    is_unnamed = np.array([isinstance(each, int) and each not in names for each in ids], bool)
    if len(rows := np.flatnonzero(is_unnamed[side.table.label])):
        place = side.origin.locate(side.table.position_of(rows[0]))
        raise InputError(
            f"{place}: class {ids[side.table.label[rows[0]]]} has no name "
            f"among the {len(names):,} of {given_as}, which start at {next(iter(names))}. "
            "Is it the right list?"
        )
    if side.classes.listed is not None or not all(isinstance(each, int) for each in ids):
        named = [names.get(each, str(each)) for each in ids]
        return side._replace(classes=side.classes._replace(names=named))
    label_of, ids = number_ids([*names, *ids])
    classes = Classes(ids, [names.get(each, str(each)) for each in ids])
    table = replace(side.table, label=label_of[len(names) :][side.table.label])
    return side._replace(classes=classes, table=table)


# ---- Well-known names ----------------------------------------------------------------------------
#
# The class names of well-known data sets, which `--names` takes in place of a file.

# By category id, from 1. Eleven of them were never labelled, and are not in `COCO_IDS`.
COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "street sign,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,"
    "giraffe,hat,backpack,umbrella,shoe,eye glasses,handbag,tie,suitcase,frisbee,skis,snowboard,"
    "sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,plate,"
    "wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,"
    "pizza,donut,cake,chair,couch,potted plant,bed,mirror,dining table,window,desk,toilet,door,tv,"
    "laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,blender,"
    "book,clock,vase,scissors,teddy bear,hair drier,toothbrush,hair brush"
)
VOC = (
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,"
    "person,pottedplant,sheep,sofa,train,tvmonitor"
)
_COCO91: dict[Id, str] = dict(enumerate(COCO.split(","), 1))
KNOWN_NAMES: dict[str, dict[Id, str]] = {
    "coco80": dict(enumerate(_COCO91[each] for each in COCO_IDS)),
    "coco91": _COCO91,
    "voc": dict(enumerate(VOC.split(","))),
}


# ---- Class maps ----------------------------------------------------------------------------------


CLASS_MAP_EXAMPLE = "`old name: new name`, or `old name: null` to drop a class"


def read_class_map(given: Any) -> dict[str, str | None]:
    """Read a map from old name to new, or to None for a class to drop, from a mapping or a file."""
    source = option("class_map")
    if not isinstance(given, Mapping):
        source = as_path(given, source)
        given = load_yaml(source) if is_yaml(source) else read_json(source)
    if not isinstance(given, Mapping):
        raise InputError(f"{source}: expected a mapping of {CLASS_MAP_EXAMPLE}")
    class_map: dict[str, str | None] = {}
    for old, new in given.items():
        if not _is_name(old) or not (new is None or _is_name(new)):
            raise InputError(
                f"{source}: expected {CLASS_MAP_EXAMPLE}, got {old!r:.40}: {new!r:.60}"
            )
        class_map[normalized_name(str(old))] = None if new is None else normalized_name(str(new))
    return class_map


def _is_name(value: Any) -> bool:
    is_whole_number = isinstance(value, Integral) and not isinstance(value, bool)
    return is_whole_number or (isinstance(value, str) and bool(value.strip()))
