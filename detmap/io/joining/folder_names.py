"""Judge from their folders whether two paths with the same file name are different images."""

import re
from collections.abc import Iterable

# Folders that any data set may have, and that say nothing of which image a file is.
ANY_FOLDER = re.compile(
    r"(images?|imgs?|jpegimages|labels?|annotations?|frames?|data(sets?)?|train|val(id(ation)?)?|"
    r"test)[-_]?\d*|\.{0,2}"
)


def _parts(folder: str) -> set[str]:
    return set(folder.casefold().split("/")) - {"", ".", ".."}


class FolderNames:
    """The folders that two lists of paths use. Most often they differ, and then mean nothing."""

    def __init__(self, known: Iterable[str], wanted: Iterable[str]) -> None:
        self._known, self._wanted = (
            {part for folder in set(side) for part in _parts(folder)} for side in (known, wanted)
        )

    def conflict(self, known: str, wanted: str) -> bool:
        """Whether each has a folder that the other lacks, and both lists use one of those.

        So night/3 is not day/3 if either list has both night and day.
        """
        only_known, only_wanted = _parts(known) - _parts(wanted), _parts(wanted) - _parts(known)
        are_shared = only_known & self._wanted or only_wanted & self._known
        return bool(only_known and only_wanted and are_shared)


def name_different_videos(folder: str, other: str) -> bool:
    """Whether each has a folder with a name of its own that the other lacks."""
    pairs = _parts(folder) - _parts(other), _parts(other) - _parts(folder)
    return all(any(not ANY_FOLDER.fullmatch(part) for part in parts) for parts in pairs)
