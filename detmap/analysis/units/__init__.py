"""Find a test set's independent units: single images, or videos, blocks and copies of a picture.

Intervals, folds and assurance take or leave a unit whole. Units depend on the ground truth alone,
so that all models share them. docs/units.md has the rules in words.

names   copies, tiles and series, by name
videos  the videos that no file states, and the blocks of one long video
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.tags import Attributes, image_attributes, tagged_attributes
from detmap.analysis.units.names import SCENE, SOURCE_IMAGE, find_sources
from detmap.analysis.units.videos import BlockCutter, Neighbours, infer_videos
from detmap.data import IGNORE_REGION, Dataset, Id
from detmap.data.ids import folder_of, image_name
from detmap.formats.attributes import stated_videos
from detmap.native import Ints
from detmap.pipeline import Evaluation
from detmap.run import option
from detmap.utils import InputError, pluralize

IMAGE, VIDEO, BLOCK, FOLDER = "image", "video", "block", "folder"
MIN_UNITS = 5  # with objects. Fewer give no interval and no verdict.
ONE_VIDEO_SHARE = 0.8  # a video with this share of the labelled images is cut into blocks
BASES = {
    "given": "as asked",
    "stated": "as the labels state",
    "names": "found from the names",
    "boxes": "found from neighbours with nearly the same boxes",
    "lifetimes": "cut from the video to outlast its objects",
    "none": "taken to be independent",
}
OF_SEVERAL = "\0"  # starts the key of a unit with a name, to keep it apart from any image's id


def count_units(count: int, unit: str) -> str:
    """Count units in words: "12 videos", or "12 values of camera" for a caller's attribute."""
    if unit in (IMAGE, VIDEO, BLOCK, FOLDER, SCENE, SOURCE_IMAGE):
        return pluralize(count, unit)
    return f"{pluralize(count, 'value')} of {unit}"


class UnitCount(NamedTuple):
    """The independent units behind an interval: what they are, how many, and how that is known.

    `unit` is "image", "video", "block", "scene", "source image" or the attribute of `group_by`.
    `basis` is "given", "stated", "names", "boxes", "lifetimes", or "none" for unrelated images.
    """

    unit: str
    count: int  # type: ignore[assignment]
    basis: str

    def counted(self, count: int | None = None) -> str:
        """Count these units in words, as "12 videos", or another number of them."""
        return count_units(self.count if count is None else count, self.unit)

    def describe(self) -> str:
        scope = " The figures hold for more of this video only." if self.unit == BLOCK else ""
        return f"Independent units: {self.counted()}, {BASES[self.basis]}.{scope}"


class Units(NamedTuple):
    """The name of each image's unit, by its portable id. Any other image is a unit by itself."""

    unit: str = IMAGE
    basis: str = "none"
    name_of: Mapping[Id, str] = {}

    @property
    def are_images(self) -> bool:
        return not self.name_of

    def keys(self, dataset: Dataset) -> list[str]:
        """Give a key for each image's unit, which is the same for every model."""
        ids, names = dataset.images.portable_ids(), self.name_of
        return [OF_SEVERAL + names[each] if each in names else str(each) for each in ids]

    def numbers(self, dataset: Dataset) -> Ints:
        """Number the images' units from 0, in the order in which they first occur."""
        if self.are_images:
            return np.arange(len(dataset.images.ids))
        number_of: dict[str, int] = {}
        keys = self.keys(dataset)
        return np.array([number_of.setdefault(key, len(number_of)) for key in keys], np.int64)

    def groups(self, *datasets: Dataset) -> UnitCount:
        count = len({key for dataset in datasets for key in self.keys(dataset)})
        return UnitCount(self.unit, count, self.basis)

    def joined(self, other: "Units") -> "Units":
        """Add another model's view, which may have more unlabelled images, or file names."""
        if self.are_images:
            return other
        if self.unit != other.unit:
            return self
        # A unit may go by another name there, so it is known by an image that both have.
        ours = {name: self.name_of[at] for at, name in other.name_of.items() if at in self.name_of}
        added = {at: ours.get(name, name) for at, name in other.name_of.items()}
        return self._replace(name_of={**added, **self.name_of})

    def within(self, *datasets: Dataset) -> "Units":
        """Give the units for these models' views of some images. One long video becomes blocks."""
        if self.unit != VIDEO or self.basis == "given":
            return self
        first, *others = (self._in_blocks(dataset, ONE_VIDEO_SHARE) for dataset in datasets)
        for other in others:
            first = first.joined(other)
        return first

    def _in_blocks(self, dataset: Dataset, least_share: float) -> "Units":
        """Cut each video that has at least this share of the labelled images."""
        ids, objects = dataset.images.portable_ids(), dataset.objects
        labelled = np.unique(objects.image[~objects.flagged(IGNORE_REGION)]).tolist()
        sizes = Counter(self.name_of.get(ids[at]) for at in labelled)
        frames: dict[str, list[int]] = {
            video: []
            for video, size in sizes.items()
            if video and size >= least_share * len(labelled)
        }
        if not frames:
            return self
        for at, image in enumerate(ids):
            frames.get(self.name_of.get(image, ""), []).append(at)
        cutter = BlockCutter(dataset)
        blocks: dict[Id, str] = {}
        for video, own in frames.items():
            numbers = cutter.cut(np.array(own)).tolist()
            blocks |= {ids[at]: f"{video} {n}" for at, n in zip(own, numbers, strict=True)}
        return Units(BLOCK, "lifetimes", {**self.name_of, **blocks})


class Grouping(NamedTuple):
    """What the caller said about units. With no `by`, they are found."""

    by: str | None = None
    tags: Any = None

    def units(self, *evaluations: Evaluation) -> Units:
        """Give the units that these models share."""
        first, *others = (each.unfiltered for each in evaluations)
        units = self._of(first)
        for other in others:
            if (
                other.images[:2] != first.images[:2]
                or other.object_origin.format != first.object_origin.format
            ):
                units = units.joined(self._of(other))
        return units.within(*(each.scoring.dataset for each in evaluations))

    def _of(self, dataset: Dataset) -> Units:
        if self.by is None:
            return find_units(dataset)
        if not isinstance(self.by, str):
            raise InputError(
                f"{option('group_by')} takes the name of one attribute, not {self.by!r:.60}"
            )
        if self.by == IMAGE:
            return Units(IMAGE, "given")
        ids, known = dataset.images.portable_ids(), image_attributes(dataset.images)
        if self.tags is not None:
            known |= tagged_attributes(dataset.images, self.tags)[0]
        if self.by in known:
            return Units(self.by, "given", _one_value_each(self.by, known[self.by], ids))
        if self.by == FOLDER:
            folders = (folder_of(name) or "." for name in dataset.images.display_names())
            return Units(FOLDER, "given", dict(zip(ids, folders, strict=True)))
        found = find_units(dataset)
        if self.by == BLOCK:
            videos = found.name_of if found.unit == VIDEO else dict.fromkeys(ids, VIDEO)
            return Units(VIDEO, "given", videos)._in_blocks(dataset, 0)
        if self.by == found.unit:
            return found._replace(basis="given")
        raise InputError(
            f"{option('group_by')}: no image has the attribute {self.by!r:.60}. Choose from "
            f"{', '.join([IMAGE, BLOCK, FOLDER, *known]):.300}, or give a table with "
            f"{option('tags')}."
        )


def find_units(dataset: Dataset) -> Units:
    """Take the videos that the labels state, or else what the names and the boxes show."""
    images, ids = dataset.images, dataset.images.portable_ids()
    if (stated := stated_videos(dataset)) is not None:
        return _of_several(VIDEO, "stated", ids, stated)
    # Names that repeat are placeholders, or have lost their folders, so the ids serve instead.
    has_names = bool(images.names) and not images.has_repeated_names()
    sources = find_sources([image_name(str(each)) for each in (has_names and images.names) or ids])
    neighbours = Neighbours(dataset)
    # One image stands for each picture, so that its copies are not taken for frames.
    first_of: dict[str, int] = {}
    for at in sorted(range(len(ids)), key=lambda at: (not neighbours.labelled[at], str(ids[at]))):
        first_of.setdefault(sources.names[at], at)
    names, firsts = [*first_of], [*first_of.values()]
    own_ids = [str(ids[at]) for at in firsts] if has_names else names
    if videos := infer_videos(neighbours, np.array(firsts, np.int64), names, own_ids):
        video_of = dict(zip(names, videos, strict=True))
        return _of_several(VIDEO, "boxes", ids, [video_of[name] for name in sources.names])
    return _of_several(sources.unit, "names", ids, sources.names)


def video_attribute(dataset: Dataset) -> Attributes:
    """Give the attribute `video`, to slice by, where videos are stated or can be found."""
    units, videos = find_units(dataset), stated_videos(dataset)
    if videos is None and units.unit == VIDEO:
        videos = [units.name_of.get(image, "") for image in dataset.images.portable_ids()]
    return {VIDEO: {at: [name] for at, name in enumerate(videos) if name}} if videos else {}


def _of_several(unit: str, basis: str, ids: list[Id], names: Sequence[str]) -> Units:
    """Make units from each image's unit name.

    An empty name is an image on its own, and if all are alone, the unit is the image.
    """
    name_of = {image: name for image, name in zip(ids, names, strict=True) if name}
    return Units(unit, basis, name_of) if len(set(name_of.values())) < len(name_of) else Units()


def _one_value_each(attribute: str, values: dict[int, list[Any]], ids: list[Id]) -> dict[Id, str]:
    if several := [at for at, own in values.items() if len(set(map(str, own))) > 1]:
        raise InputError(
            f"{option('group_by')}: the image {ids[several[0]]!r:.80} has several values of "
            f"{attribute!r:.60}, and can be in only one group"
        )
    return {ids[at]: str(own[0]) for at, own in values.items()}
