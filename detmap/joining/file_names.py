"""Pair two lists of file names."""

import fnmatch
import functools
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from detmap.data import Images
from detmap.data.ids import UNKNOWN, Link, folder_of, image_name, look_up
from detmap.native import Indices
from detmap.utils import InputError

# ---- Folders -------------------------------------------------------------------------------------
#
# Judge from their folders whether two paths with the same file name are different images.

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
        """Tell whether each has a folder that the other lacks, and both lists use one of those.

        So night/3 is not day/3 if either list has both night and day.
        """
        only_known, only_wanted = _parts(known) - _parts(wanted), _parts(wanted) - _parts(known)
        are_shared = only_known & self._wanted or only_wanted & self._known
        return bool(only_known and only_wanted and are_shared)


def name_different_videos(folder: str, other: str) -> bool:
    """Tell whether each has a folder with a name of its own that the other lacks."""
    pairs = _parts(folder) - _parts(other), _parts(other) - _parts(folder)
    return all(any(not ANY_FOLDER.fullmatch(part) for part in parts) for parts in pairs)


# ---- File names ----------------------------------------------------------------------------------

MAX_FOLDERS = 8  # how much of a path may serve to tell two images apart
FRAME = re.compile(r"(frame[-_]?)?([0-9]{1,30})", re.IGNORECASE)
# The numbers of the app and the stream, which stand before that of the frame.
DEEPSTREAM_FRAME = re.compile(r"^(\d\d_)?\d{3}_(?=\d{6}$)")
VIDEO_AND_FRAME = re.compile(r"\A(.+)[/_]0*([0-9]{1,18})\Z")
MOT_FRAMES = "/img1/"  # where a video's folder has its pictures, which its labels do not say
LABEL_STUDIO_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(-|__)")
ROBOFLOW_SUFFIX = re.compile(
    r"(_(jpe?g|png|bmp|webp|tiff?|avif))?\.rf\.[0-9a-z]{16,40}$", re.IGNORECASE
)
PUNCTUATION = re.compile(r"[^\w/]+")
Loosen = Callable[[str], str]


class SameNameError(InputError):
    """Two images of one side cannot be told apart by name."""


def link_names(
    known: Sequence[str], wanted: Sequence[str], sources: tuple[str, str], as_numbers: bool = False
) -> Indices:
    """Give the position in `known` of each name in `wanted`, or UNKNOWN."""
    return pair_names(known, wanted, sources, as_numbers).positions


def pair_names(
    known: Sequence[str], wanted: Sequence[str], sources: tuple[str, str], as_numbers: bool = False
) -> Link:
    """Pair names without their folders and extensions.

    Folders count where names would collide without them, or where both lists use them. A name with
    no exact match may have one that a tool changed, or with `as_numbers` one with leading zeros.
    """
    paths = [[image_name(name.strip()) for name in names] for names in (known, wanted)]

    def pair_flattened() -> Link:
        link = _pair_flattened(paths)
        return link if link.linked or not as_numbers else _pair_videos_frames(paths)

    try:
        link = _without_conflicts(_pair_ends(known, wanted, paths, sources, as_numbers), paths)
    except SameNameError:
        if not (flattened := pair_flattened()).linked:
            raise
        return flattened
    if not link.is_complete and (flattened := pair_flattened()).linked > link.linked:
        return flattened
    return link


def _pair_ends(
    known: Sequence[str],
    wanted: Sequence[str],
    paths: list[list[str]],
    sources: tuple[str, str],
    as_numbers: bool,
) -> Link:
    first_clash = None
    for folders in range(MAX_FOLDERS):
        known_keys, wanted_keys = keys = [[_tail(each, folders) for each in side] for side in paths]
        clash = _clash(known, known_keys, sources[0]) or _clash(wanted, wanted_keys, sources[1])
        first_clash = first_clash or clash
        if clash is None:
            link = _pair_keys(keys, sources, as_numbers)
            if first_clash is None or link.linked or not wanted:
                return link
            break
    positions = look_up(known, wanted)
    if len(set(known)) == len(known) and len(set(positions.tolist()) - {UNKNOWN}) == len(wanted):
        return Link(positions, by_name=True)
    raise SameNameError(first_clash)


def _without_conflicts(link: Link, paths: list[list[str]]) -> Link:
    """Unlink the pairs that have only their file name in common, as frames of two videos do."""
    if not all(any("/" in path for path in side) for side in paths):
        return link
    known, wanted = ([*map(folder_of, side)] for side in paths)
    conflict = functools.cache(FolderNames(known, wanted).conflict)
    positions = [
        UNKNOWN if position == UNKNOWN or conflict(known[position], folder) else position
        for position, folder in zip(link.positions.tolist(), wanted, strict=True)
    ]
    return link._replace(positions=np.array(positions, np.int32))


def _pair_keys(keys: list[list[str]], sources: tuple[str, str], as_numbers: bool) -> Link:
    link = Link(look_up(*keys), by_name=True)
    _link_rest(link.positions, keys, _folded)
    _link_rest(link.positions, keys, lambda key: _folded(unquote(key)))
    if not link.is_complete:
        has_frames = any("/frame" in f"/{key.lower()}" for side in keys for key in side)
        _link_rest(link.positions, keys, functools.partial(_as_frame, as_numbers or has_frames))
    if not link.is_complete and any(DEEPSTREAM_FRAME.search(key) for key in keys[1]):
        as_frame = functools.partial(_as_frame, True)
        _link_rest(
            link.positions, keys, as_frame, lambda key: as_frame(DEEPSTREAM_FRAME.sub("", key))
        )
    for change, mark, loosen_known, loosen_wanted in (
        ("Roboflow's suffix", ROBOFLOW_SUFFIX, _without_suffix, _without_suffix),
        # A date is eight hex digits too, so two names with different prefixes stay apart.
        ("Label Studio's prefix", LABEL_STUDIO_PREFIX, _without_prefix, _as_uploaded),
        ("Label Studio's prefix", LABEL_STUDIO_PREFIX, _as_uploaded, _without_prefix),
    ):
        if link.is_complete or not any(mark.search(key) for side in keys for key in side):
            continue
        if paired := _link_rest(link.positions, keys, loosen_known, loosen_wanted):
            example = f"{keys[1][paired[0]]!r:.100} as {keys[0][link.positions[paired[0]]]!r:.100}"
            message = (
                f"{sources[1]} and {sources[0]} name {len(paired):,} images alike but for "
                f"{change}, and these were paired, such as {example}."
            )
            link = link.with_warning("image-names-changed", message)
    if not link.is_complete:
        _refuse_roboflow_copies(keys, link.positions, sources)
    return link


def _pair_flattened(paths: list[list[str]]) -> Link:
    """Pair a_1 with a/1.jpg, since Ultralytics flattens the names of images in several folders."""
    flattened, nested = [], []
    for side in paths:
        levels = zip(*{tuple(path.split("/")[:-1]) for path in side}, strict=False)
        shared = len([*itertools.takewhile(lambda folders: len(set(folders)) == 1, levels)])
        parts = [path.split("/")[shared:] for path in side]
        flattened.append(["_".join(each) for each in parts])
        nested.append({"_".join(each) for each in parts if len(each) > 1})
    are_distinct = all(len(set(side)) == len(side) for side in flattened)
    is_needed = not nested[0].isdisjoint(flattened[1]) or not nested[1].isdisjoint(flattened[0])
    known = flattened[0] if are_distinct and is_needed else []
    return Link(look_up(known, flattened[1]), by_name=True)


def _pair_videos_frames(paths: list[list[str]]) -> Link:
    """Pair clip/000007 with clip_7, as Ultralytics names that frame, or clip/img1/7."""
    known, wanted = (
        [VIDEO_AND_FRAME.sub(r"\1_\2", _tail(path.replace(MOT_FRAMES, "/"), 1)) for path in side]
        for side in paths
    )
    are_distinct = len(set(known)) == len(known) and len(set(wanted)) == len(wanted)
    return Link(look_up(known if are_distinct else [], wanted), by_name=True)


def frame_number(key: str) -> int | None:
    return int(match[2]) if (match := FRAME.fullmatch(key)) else None


def _as_frame(as_numbers: bool, key: str) -> str:
    """Reduce a name to its frame: frame_000007 is 7, and so is 007 beside numbers or frames."""
    folder, slash, name = key.rpartition("/")
    match = FRAME.fullmatch(name)
    return f"{folder}{slash}{int(match[2])}" if match and (match[1] or as_numbers) else key


def _without_prefix(key: str) -> str:
    return _as_uploaded(LABEL_STUDIO_PREFIX.sub("", key))


def _as_uploaded(key: str) -> str:
    """Spell a name as Label Studio stores an upload: unquoted, with underscores for spaces."""
    return _folded(unquote(key)).replace(" ", "_")


def _without_suffix(key: str) -> str:
    """Strip Roboflow's suffix, and write spaces, dots and brackets as dashes, as it does."""
    return PUNCTUATION.sub("-", _folded(ROBOFLOW_SUFFIX.sub("", key))).strip("-")


def _refuse_roboflow_copies(
    keys: list[list[str]], positions: Indices, sources: tuple[str, str]
) -> None:
    """Refuse an image that pairs with several augmented copies, each with boxes of its own."""
    free = sorted(set(range(len(keys[0]))).difference(positions.tolist()))
    unpaired = [keys[0][at] for at in free], [keys[1][at] for at in np.flatnonzero(positions < 0)]
    for own, other, source in zip(unpaired, reversed(unpaired), sources, strict=True):
        copies = Counter(_without_suffix(key) for key in own if ROBOFLOW_SUFFIX.search(key))
        for key in other if copies else ():
            if not ROBOFLOW_SUFFIX.search(key) and (count := copies[_without_suffix(key)]) > 1:
                raise SameNameError(
                    f"{source} has {count} of Roboflow's copies of the image {key!r:.80}, as after "
                    "augmentation. Run the model on the exported images, or export without it."
                )


def _tail(path: str, folders: int) -> str:
    return "/".join(path.split("/")[-1 - folders :]) if "/" in path else path


def _folded(key: str) -> str:
    return unicodedata.normalize("NFC", key).casefold()


def _clash(names: Sequence[str], keys: list[str], source: str) -> str | None:
    if len(set(keys)) == len(keys):
        return None
    repeated = Counter(keys).most_common(1)[0][0]
    first, second = [name for name, key in zip(names, keys, strict=True) if key == repeated][:2]
    return (
        f"{source}: {first!r} and {second!r} are both the image {repeated!r}, since images join "
        "by file name without the extension. Rename one, or use the same subfolders on both sides."
    )


def _link_rest(
    positions: Indices, keys: list[list[str]], loosen: Loosen, loosen_wanted: Loosen | None = None
) -> list[int]:
    """Pair the names that are still unpaired, where a looser key gives each exactly one match."""
    unlinked = np.flatnonzero(positions == UNKNOWN).tolist()
    if not unlinked:
        return []
    free = set(range(len(keys[0]))).difference(positions.tolist())
    known = {position: loosen(keys[0][position]) for position in free}
    wanted = {position: (loosen_wanted or loosen)(keys[1][position]) for position in unlinked}
    known_counts, wanted_counts = Counter(known.values()), Counter(wanted.values())
    position_of = {key: position for position, key in known.items()}
    paired = [at for at, key in wanted.items() if known_counts[key] == wanted_counts[key] == 1]
    positions[paired] = [position_of[wanted[at]] for at in paired]
    return paired


# ---- Looking images up ---------------------------------------------------------------------------
#
# Find the images that a user's list names, as in `--only-images` and `--tags`.

LABEL_SUFFIX = re.compile(r"\.(txt|xml|json)$", re.IGNORECASE)
OTHER_SUFFIX = re.compile(r"\.[A-Za-z]+$")  # of an image in a format that detmap does not know


def find_images(images: Images, keys: Sequence[Any]) -> list[int | None]:
    """Give the position of the image that each key names. None if it fits none, or several alike.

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
    """Give the positions of the images that fit a pattern such as `night/*` or `clip0[1-3]_*`.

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
