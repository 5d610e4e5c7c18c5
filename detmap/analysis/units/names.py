"""Read from images' names which are made from one picture, and in what series the others stand."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from detmap.data.ids import folder_of

SCENE, SOURCE_IMAGE = "scene", "source image"
DIGITS = re.compile(r"([0-9]+)")
VIDEO_WORD = re.compile(r"clip|vid|seq|frame|mp4|avi|mov", re.IGNORECASE)
MOST_NUMBERS = 4  # of a name's last numbers, each is tried as the count of frames
LONGEST_NAME = 300  # longer ones are judged by their ends, which bounds the patterns' work

# Roboflow adds the old extension and a hash. Other tools add words for what they did.
ROBOFLOW = re.compile(
    r"(?:(?:[_-](?:jpe?g|png|bmp|webp|tiff?))?[._-]rf[._-][0-9a-z]{6,64})+\Z", re.IGNORECASE
)
UPLOAD = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]*[^0-9/][^/]*\Z)")  # Label Studio's prefix
AUGMENTED = re.compile(
    r"[_-](?:aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?)[_-]?[0-9]{0,4}\Z",
    re.IGNORECASE,
)
MANY_SCENES = 5
MOST_COPIES = 50  # Roboflow's limit. More images of one name are unrelated uploads.
TILE = re.compile(
    r"(?:__[0-9.]+__[0-9]+___[0-9]+"  # DOTA's tools: the scale or size, then the corner
    r"|[_-](?:r|row)_?[0-9]+[_-]?(?:c|col)_?[0-9]+"
    r"|[_-](?:x[0-9]+[_-]?y|y[0-9]+[_-]?x)[0-9]+(?:[_-]?[wh][0-9]+){0,2})\Z",
    re.IGNORECASE,
)
NUMBERED_TILE = re.compile(r"[_-](?:tile|patch|chip|crop)(?:[_-]?[0-9]+){1,4}\Z", re.IGNORECASE)
CORNER = re.compile(r"[_/-]([0-9]{1,6})[_-]([0-9]{1,6})\Z")
CORNERS = re.compile(r"[_-]([0-9]{1,6})[_-]([0-9]{1,6})[_-][0-9]{1,6}[_-][0-9]{1,6}\Z")  # SAHI's


class Sources(NamedTuple):
    """The picture that each image was made from, and what such a picture is called."""

    names: list[str]
    unit: str


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sort so that frame 9 comes before frame 10."""
    parts = DIGITS.split(name)
    parts[1::2] = [digits.lstrip("0") for digits in parts[1::2]]
    return [(len(part) * (place % 2), part) for place, part in enumerate(parts)]


def find_sources(names: Sequence[str]) -> Sources:
    """Strip from each name what marks an augmented copy or a tile."""
    names = [name[-LONGEST_NAME:] for name in names]
    if len(set(bare := [UPLOAD.sub("", name, 1) for name in names])) == len(set(names)):
        names = bare
    originals = _without_word(AUGMENTED, [ROBOFLOW.sub("", name) for name in names])
    copies = Counter(originals)
    originals = [
        original if copies[original] <= MOST_COPIES else name
        for original, name in zip(originals, names, strict=True)
    ]
    scenes = _without_word(NUMBERED_TILE, [TILE.sub("", name) for name in originals])
    if scenes == originals:
        scenes = _without_corners(originals)
    # The tiles of a single scene are left to the evidence of their boxes.
    if 1 < len(set(scenes)) < len(set(originals)):
        return Sources(scenes, SCENE)
    return Sources(originals, SOURCE_IMAGE)


def _without_word(pattern: re.Pattern[str], names: list[str]) -> list[str]:
    """Strip a word and its number, if what is left names a picture: it has a number, or is listed.

    So `farm3_crop_1` is a part of `farm3`, and `healthy_crop_1` is a photo of its own.
    """
    listed, stems = set(names), (pattern.sub("", name) for name in names)
    return [
        stem if stem in listed or DIGITS.search(stem.rpartition("/")[2]) else name
        for stem, name in zip(stems, names, strict=True)
    ]


def _without_corners(names: list[str]) -> list[str]:
    """Strip bare numbers, as in `farm_512_1024`, if they are the corners of a grid.

    Rows and columns start alike and have the same step, and most corners recur in other scenes.
    """
    for pattern in (CORNERS, CORNER):
        found = [match for name in names if (match := pattern.search(name))]
        corners = {(int(match[1]), int(match[2])) for match in found}
        across, down = (sorted({corner[axis] for corner in corners}) for axis in (0, 1))
        is_grid = len(across) > 1 and across[:2] == down[:2] and across[0] <= 1
        if not is_grid or 2 * len(corners) > len(found):
            continue
        scenes = [pattern.sub("", name) for name in names]
        # A step of 1 may count clips and frames, or minutes and seconds, so it needs more signs.
        are_indices = across[0] == 0 and len(down) <= 2 * len(across) + 2
        are_indices &= len(set(scenes)) >= MANY_SCENES and all("-" not in each[0] for each in found)
        if across[1] > 2 or are_indices:
            return scenes
    return names


def series_of(names: Sequence[str]) -> Iterator[list[str]]:
    """Give each name's series, once for every number in the names that might count the frames."""
    parts = [DIGITS.split(name) for name in names]  # with the numbers at the odd places
    most = min(max(map(len, parts), default=0) // 2, MOST_NUMBERS)
    is_found = False
    for place in range(-2, -2 * most - 1, -2):
        series = [
            "".join([*each[:place], "#", *each[place + 1 :]]) if len(each) > -place else name
            for each, name in zip(parts, names, strict=True)
        ]
        if 4 * len(set(series)) <= 3 * len(names):
            is_found = True
            yield series
    if not is_found:  # names that share nothing, such as hashes, form a series by folder
        yield [*map(folder_of, names)]


def by_pattern(series: Sequence[str], fewest: int) -> list[list[int]]:
    """Group the positions of series that differ only in numbers. Small groups are put together."""
    positions = defaultdict(list)
    patterns = {name: DIGITS.sub("#", name) for name in set(series)}
    for position, name in enumerate(series):
        positions[patterns[name]].append(position)
    groups = [each for each in positions.values() if len(each) >= fewest]
    rest = sorted(at for each in positions.values() if len(each) < fewest for at in each)
    return [*groups, rest] if rest else groups
