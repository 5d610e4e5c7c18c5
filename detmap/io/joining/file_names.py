"""Pair two lists of file names."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from detmap.io.ids import image_name
from detmap.io.joining.links import UNKNOWN, look_up
from detmap.native import Indices
from detmap.utils.exceptions import InputError

MAX_FOLDERS = 8  # how much of a path may serve to tell two images apart


class SameNameError(InputError):
    """Two images of one side cannot be told apart by name."""


def link_names(
    known: Sequence[str], wanted: Sequence[str], sources: tuple[str, str], as_numbers: bool = False
) -> Indices:
    """The position in `known` of each name in `wanted`, ignoring folders and extensions.

    Folders count where names would collide without them. A name with no exact match may have
    one in another letter case, or with `as_numbers` one with leading zeros.
    """
    paths = [[image_name(name.strip()) for name in names] for names in (known, wanted)]
    first_clash = None
    for folders in range(MAX_FOLDERS):
        known_keys, wanted_keys = keys = [[_tail(each, folders) for each in side] for side in paths]
        clash = _clash(known, known_keys, sources[0]) or _clash(wanted, wanted_keys, sources[1])
        first_clash = first_clash or clash
        if clash is None:
            positions = look_up(known_keys, wanted_keys)
            _link_rest(positions, keys, _folded)
            if as_numbers:
                _link_rest(positions, keys, lambda key: key.lstrip("0") if key.isdecimal() else key)
            if first_clash is None or (positions != UNKNOWN).any() or not wanted:
                return positions
            break
    positions = look_up(known, wanted)
    if len(set(known)) == len(known) and len(set(positions.tolist()) - {UNKNOWN}) == len(wanted):
        return positions
    raise SameNameError(first_clash)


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


def _link_rest(positions: Indices, keys: list[list[str]], loosen: Callable[[str], str]) -> None:
    """Pair the names that are still unpaired, where a looser key gives each exactly one match."""
    unlinked = np.flatnonzero(positions == UNKNOWN).tolist()
    if not unlinked:
        return
    free = set(range(len(keys[0]))).difference(positions.tolist())
    known = {position: loosen(keys[0][position]) for position in free}
    wanted = {position: loosen(keys[1][position]) for position in unlinked}
    known_counts, wanted_counts = Counter(known.values()), Counter(wanted.values())
    position_of = {key: position for position, key in known.items()}
    for position, key in wanted.items():
        if known_counts[key] == wanted_counts[key] == 1:
            positions[position] = position_of[key]
