"""The attributes of objects and images: records' extra fields, and each image's video."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from detmap.data import Dataset
from detmap.data.ids import folder_of
from detmap.parsing.table_columns import SPELLINGS, plain
from detmap.utils import InputError

MAX_ATTRIBUTES = 1000  # each takes a value for every record
MAX_DEPTH = 4  # of the objects inside a record whose fields count
SINGLE_VALUES = (str, int, float)
BOOLEANS = {"true": True, "false": False}
NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # "007" is a code, not a number
# The fields of an object with one of these names keep their own names.
GROUPS = ("attributes", "flags")
# Writers put these before a name that a format would take for its own, such as "label".
OF_OBJECT, OF_IMAGE = "attribute:", "image_attribute:"


def typed(text: Any) -> Any:
    """Give the number or the truth value that XML's text spells, or else the text.

    None if empty.
    """
    if not isinstance(text, str):
        return text
    text = text.strip()
    if match := NUMBER.fullmatch(text):
        return float(text) if match[2] else int(text)
    return BOOLEANS.get(text.lower(), text or None)


def flatten(record: Mapping[Any, Any], depth: int = 0) -> dict[str, Any]:
    """Give a record's single values. Those of an object inside it are named `outer.inner`."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, SINGLE_VALUES):
            flat[str(key)] = value
        elif isinstance(value, Mapping) and depth < MAX_DEPTH:
            prefix = "" if key in GROUPS else f"{key}."
            for name, inner in flatten(value, depth + 1).items():
                flat.setdefault(prefix + name, inner)
        elif getattr(value, "shape", None) == ():  # a number of NumPy's or PyTorch's
            flat[str(key)] = value.item()
    return flat


def as_columns(
    records: Sequence[Mapping[Any, Any] | None],
    skipped: Collection[str] = (),
    is_text: bool = False,
) -> dict[str, list[Any]]:
    """Turn records into a column per attribute, with None where a record lacks it."""
    columns: dict[str, list[Any]] = {}
    for position, record in enumerate(records):
        own = {key: value for key, value in (record or {}).items() if key not in skipped}
        for name, value in flatten(own).items():
            if (value := typed(value) if is_text else value) is None:
                continue
            name = name.removeprefix(OF_OBJECT)
            if name not in columns:
                if len(columns) == MAX_ATTRIBUTES:
                    raise InputError(
                        f"the objects have over {MAX_ATTRIBUTES:,} attributes, the limit"
                    )
                columns[name] = [None] * len(records)
            columns[name][position] = value
    return columns


# ---- Videos --------------------------------------------------------------------------------------
#
# Which video each image is a frame of, as far as the files state it.

FIELDS = (*SPELLINGS["video"], "clip", "clipid", "scenetoken", "seqid", "seqname", "sequencename")
NO_VIDEO = ("None", "nan", "-1")  # what files give a still image


def stated_videos(dataset: Dataset) -> list[str] | None:
    """Give each image's video, with "" for a still image. None if the labels state no videos."""
    images, file_format = dataset.images, dataset.object_origin.format
    if file_format == "mot":
        return [folder_of(str(image)) for image in images.ids]
    records = images.attributes()
    # In other files, `scene` is a kind of place, such as a highway.
    names = ("scene",) if file_format == "nuscenes" else FIELDS
    if (key := find_attribute(set().union(*records.values()), names)) is None:
        return None
    videos = [_text(records.get(image, {}), key) for image in images.ids]
    # A frame that only the detections have has no record, but is in its video's folder.
    known, folders = set(videos), map(folder_of, images.display_names())
    videos = [
        own or folder * (folder in known) for own, folder in zip(videos, folders, strict=True)
    ]
    return videos if any(videos) else None


def videos_or_folders(dataset: Dataset) -> list[str]:
    """Give each image's video where the labels state one, and otherwise its folder, if any."""
    return stated_videos(dataset) or [*map(folder_of, dataset.images.display_names())]


def _text(record: Mapping[str, Any], key: str) -> str:
    value = record.get(key)
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return "" if text in NO_VIDEO else text


# ---- Tracks --------------------------------------------------------------------------------------

TRACK_FIELDS = (
    "trackid",
    "trackids",
    "trackerid",
    "trackerids",
    "trackingid",
    "track",
    "instanceid",
)


def find_attribute(attributes: Iterable[str], fields: Sequence[str]) -> str | None:
    """Give the attribute that spells the earliest of these fields, whatever its case or marks."""
    spelled = {plain(name): name for name in attributes}
    return next((spelled[field] for field in fields if field in spelled), None)
