"""Find the images that a user's list names, as in `--only-images` and `--tags`."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from detmap.data import Images
from detmap.io.ids import folder_of, image_name
from detmap.io.joining.file_names import frame_number
from detmap.io.joining.folder_names import FolderNames, name_different_videos

LABEL_SUFFIX = re.compile(r"\.(txt|xml|json)$", re.IGNORECASE)
OTHER_SUFFIX = re.compile(r"\.[A-Za-z]+$")  # of an image in a format that detmap does not know


def find_images(images: Images, keys: Sequence[Any]) -> list[int | None]:
    """The position of the image that each key names. None if it fits none, or several alike.

    A key is an image's name or id, or another path to its file or to its label file.
    """
    exact = {
        str(key): position
        for listed in (images.portable_ids(), images.ids, images.names or ())
        for position, key in enumerate(listed)
    }
    if all(str(key) in exact for key in keys):
        return [exact[str(key)] for key in keys]
    finder = _PathFinder(images.display_names(), [str(key) for key in keys])
    return [exact[key] if key in exact else finder.find(key) for key in map(str, keys)]


def match_images(images: Images, pattern: Any) -> list[int]:
    """The positions of the images that fit a pattern such as `night/*` or `clip0[1-3]_*`.

    It may leave out a name's extension and its first folders. Ids stand in for missing names.
    """
    if not isinstance(pattern, str) or not set("*?[") & set(pattern):
        return []
    fits = re.compile(
        fnmatch.translate(pattern.replace("\\", "/") if images.names else image_name(pattern))
    ).match

    def spellings(name: str) -> list[str]:
        parts = name.replace("\\", "/").split("/")
        ends = ["/".join(parts[start:]) for start in range(len(parts))]
        return [*ends, *map(image_name, ends)]

    return [at for at, name in enumerate(images.display_names()) if any(map(fits, spellings(name)))]


class _PathFinder:
    def __init__(self, names: list[str], keys: list[str]) -> None:
        self._folders = [*map(folder_of, names)]
        self._folder_names = FolderNames(self._folders, map(folder_of, keys))
        self._by_end: dict[tuple[str, ...], list[int]] = defaultdict(list)  # of every length
        for position, path in enumerate(map(image_name, names)):
            for spelling in {path, OTHER_SUFFIX.sub("", path)}:
                parts = spelling.split("/")
                for start in range(len(parts)):
                    self._by_end[tuple(parts[start:])].append(position)

    def find(self, key: str) -> int | None:
        """The one image with the longest end in common, unless its folders speak against it."""
        parts = image_name(LABEL_SUFFIX.sub("", key)).split("/")
        ends = (tuple(parts[start:]) for start in range(len(parts)))
        found = next((self._by_end[end] for end in ends if end in self._by_end), [])
        if len(found) != 1:
            return None
        folders = self._folders[found[0]], folder_of(key)
        # Every video has a frame 3, so a bare number is not enough to go by.
        is_other_frame = frame_number(parts[-1]) is not None and name_different_videos(*folders)
        return None if is_other_frame or self._folder_names.conflict(*folders) else found[0]
