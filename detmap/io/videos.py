"""Which video each image is a frame of, as far as the files state it."""

from collections.abc import Mapping
from typing import Any

from detmap.data import Dataset
from detmap.io.ids import folder_of
from detmap.parsing.table_columns import SPELLINGS, plain

FIELDS = (*SPELLINGS["video"], "clip", "clipid", "scenetoken")
NO_VIDEO = ("None", "nan", "-1")  # what files give a still image


def stated_videos(dataset: Dataset) -> list[str] | None:
    """Give each image's video, with "" for a still image. None if the labels state no videos."""
    images, file_format = dataset.images, dataset.object_origin.format
    if file_format == "mot":
        return [folder_of(str(image)) for image in images.ids]
    records = images.attributes()
    fields = {plain(str(key)): key for key in set().union(*records.values())}
    # In other files, `scene` is a kind of place, such as a highway.
    names = ("scene",) if file_format == "nuscenes" else FIELDS
    if (key := next((fields[name] for name in names if name in fields), None)) is None:
        return None
    videos = [_text(records.get(image, {}), key) for image in images.ids]
    # A frame that only the detections have has no record, but is in its video's folder.
    known, folders = set(videos), map(folder_of, images.display_names())
    videos = [
        own or folder * (folder in known) for own, folder in zip(videos, folders, strict=True)
    ]
    return videos if any(videos) else None


def videos_or_folders(dataset: Dataset) -> list[str]:
    """Each image's video where the labels state one, and otherwise its folder, if any."""
    return stated_videos(dataset) or [*map(folder_of, dataset.images.display_names())]


def _text(record: Mapping[str, Any], key: str) -> str:
    value = record.get(key)
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return "" if text in NO_VIDEO else text
