"""Ground truth and detections as columns, with images and classes numbered densely."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from detmap.data.columns import Column, Ragged, concatenate, number_distinct, renumber
from detmap.keywords import BoxFormat, BoxLayout, ScorePosition, choices_of
from detmap.native import (
    Bytes,
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    kernel,
    parallel_for_rows,
    rows_of_task,
)
from detmap.native.threads import task_count
from detmap.utils import InputWarning

Id: TypeAlias = int | str
# What a class that is written as a number is: a name such as "7", a model's index from 0, a COCO
# category id, an index or an id ("number"), or any of these where the format does not say.
ClassNumbers: TypeAlias = Literal["name", "index", "category_id", "number", "any"]
BOX_FORMATS = choices_of(BoxFormat)
# Where x1, y1, x2 and y2 stand in the other orders of corners. Each is its own inverse.
CORNER_ORDERS = {"yxyx": [1, 0, 3, 2], "xxyy": [0, 2, 1, 3]}

# Bits of `Table.flags`. A protocol decides what each one means.
CROWD, DIFFICULT, IGNORE, GROUP_OF, UNLABELLED = 1, 2, 4, 8, 16
# These two mean the same under every protocol.
EXCLUDED = 32  # not counted, and absorbs one detection, like an object outside a size range
IGNORE_REGION = 64  # detections of any class that lie inside it and match nothing are not counted
# What arrays and written tables call the flags.
FLAG_KEYS = {"iscrowd": CROWD, "difficult": DIFFICULT, "ignore": IGNORE, "group_of": GROUP_OF}

NOT_FINITE_BOX, NEGATIVE_SIZE, NOT_FINITE_SCORE = 1, 2, 4  # bits of `Table.oddities`

MERGED_CLASS = "object"  # the one class under `class_agnostic`
ROW_COLUMNS = ("image", "label", "boxes", "scores", "area", "flags", "ids", "position")


@dataclass(frozen=True, eq=False)
class Table:
    """A row per object, or per detection. Nothing changes a table's arrays once it is made."""

    image: Indices
    label: Indices
    boxes: FloatGrid  # (rows, 4), as written, since conversion changes low bits; NaN if not given
    box_format: BoxFormat
    scores: Floats | None = None
    area: Floats | None = None  # for size ranges, as the file states it; None means the box's area
    flags: Bytes | None = None
    ids: Ints | None = None  # the objects' own ids, where the format has whole numbers for them
    position: Indices | None = None  # each row's place in its source; None if that is its row
    shapes: Mapping[str, Column] = field(default_factory=dict)  # a geometry's own columns

    def __len__(self) -> int:
        return len(self.image)

    @property
    def oddities(self) -> int:
        """What is wrong with any row's box or score. One pass over them serves every check."""
        if "_oddities" not in vars(self):
            scores = np.empty(0) if self.scores is None else np.ascontiguousarray(self.scores)
            by_task, corners = np.zeros(task_count(len(self)), np.int64), self.box_format == "xyxy"
            step = functools.partial(_find_oddities, self.boxes.ravel(), corners, scores, by_task)
            parallel_for_rows(len(self), step)
            vars(self)["_oddities"] = int(np.bitwise_or.reduce(by_task))
        return vars(self)["_oddities"]

    def take(self, rows: np.ndarray) -> "Table":
        """Take the rows with these numbers, in this order."""
        taken = {name: column.take(rows, axis=0) for name, column in self.columns().items()}
        shapes = {name: column.take(rows, axis=0) for name, column in self.shapes.items()}
        taken.setdefault("position", np.asarray(rows, np.int32))
        return replace(self, shapes=shapes, **taken)

    def positions(self) -> Indices:
        """Give each row's place among its source's records, from 0. It survives `take`."""
        return np.arange(len(self), dtype=np.int32) if self.position is None else self.position

    def position_of(self, row: int) -> int:
        return int(row if self.position is None else self.position[row])

    def renumbered(self, image_of: Indices, label_of: Indices) -> "Table":
        image, label = (
            np.ascontiguousarray(codes, np.int32)
            if np.array_equal(new, np.arange(len(new)))
            else renumber(codes, new)
            for codes, new in ((self.image, image_of), (self.label, label_of))
        )
        renumbered = replace(self, image=image, label=label)
        if "_oddities" in vars(self):
            vars(renumbered)["_oddities"] = self.oddities
        return renumbered

    def columns(self) -> dict[str, Any]:
        """Give the row columns that are present, apart from `shapes`."""
        columns = {name: getattr(self, name) for name in ROW_COLUMNS}
        return {name: column for name, column in columns.items() if column is not None}

    @staticmethod
    def concatenate(tables: Sequence["Table"]) -> "Table":
        """Join tables that have the same columns, box format and numbering, as a new source."""
        first = replace(tables[0], position=None)
        joined = {name: concatenate([getattr(t, name) for t in tables]) for name in first.columns()}
        shapes = {name: concatenate([t.shapes[name] for t in tables]) for name in first.shapes}
        return replace(first, shapes=shapes, **joined)

    def boxes_as(self, box_format: BoxFormat) -> FloatGrid:
        return convert_boxes(self.boxes, self.box_format, box_format)

    def areas(self) -> Floats:
        if self.area is not None:
            return self.area
        boxes = self.boxes_as("xywh")
        with np.errstate(over="ignore"):
            return boxes[:, 2] * boxes[:, 3]

    def with_flag(self, flag: int, rows: Flags) -> "Table":
        """Give the table with `flag` also set where `rows` is true."""
        added = np.where(rows, flag, 0).astype(np.uint8)
        return replace(self, flags=added if self.flags is None else self.flags | added)

    def flagged(self, flag: int) -> Flags:
        return np.zeros(len(self), bool) if self.flags is None else self.flags & flag != 0


@kernel
def _find_oddities(
    numbers: Floats, corners: bool, scores: Floats, by_task: Ints, task: int
) -> None:
    """Flag what is wrong with a task's boxes and scores.

    `numbers` are the boxes in one row, whose fixed stride lets LLVM vectorise the loop.
    """
    first, stop = rows_of_task(task, len(numbers) // 4)
    found = 0
    for row in range(first, stop):
        left, top = numbers[4 * row], numbers[4 * row + 1]
        third, fourth = numbers[4 * row + 2], numbers[4 * row + 3]
        zero_if_finite = left * 0 + top * 0 + (third * 0 + fourth * 0)
        is_negative = (third < (left if corners else 0.0)) | (fourth < (top if corners else 0.0))
        found |= NOT_FINITE_BOX * (zero_if_finite != 0) | NEGATIVE_SIZE * is_negative
    own_scores = scores[first:stop]
    for row in range(len(own_scores)):
        found |= NOT_FINITE_SCORE * (own_scores[row] * 0 != 0)
    by_task[task] = found


def convert_boxes(boxes: FloatGrid, source: BoxFormat, target: BoxFormat) -> FloatGrid:
    """Convert boxes to another format. If the formats are the same, so is the array."""
    if source == target:
        return boxes
    first, second = boxes[:, :2], boxes[:, 2:]
    size = second - first if source == "xyxy" else second
    corner = first - size / 2 if source == "cxcywh" else first
    if target == "xyxy":
        return np.hstack([corner, first + size / 2 if source == "cxcywh" else corner + size])
    return np.hstack([corner + size / 2 if target == "cxcywh" else corner, size])


def in_box_format(numbers: FloatGrid, layout: BoxLayout) -> tuple[FloatGrid, BoxFormat]:
    """Give a file's boxes in one of a table's formats. At most the numbers' order changes."""
    if layout == "yxyx" or layout == "xxyy":
        return numbers.take(CORNER_ORDERS[layout], axis=1), "xyxy"
    return numbers, layout


class IntegerIds(list[Id]):
    """Ids that are all integers. Work on thousands of them is quicker on their `array`."""

    def __init__(self, array: Ints) -> None:
        super().__init__(array.tolist())
        self.array = array


class QuotedNames(Sequence[str]):
    """Names that are still JSON strings without escapes. Most evaluations never decode them."""

    def __init__(self, text: Ragged) -> None:
        self.text = text

    @functools.cached_property
    def decoded(self) -> list[str]:
        return self.text.values.tobytes().decode().split('"')[1::2]

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, index: Any) -> Any:
        return self.decoded[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self.decoded)

    def __eq__(self, other: object) -> bool:
        return self.decoded == other


def pick(values: Sequence[Any] | None, positions: np.ndarray) -> list[Any] | None:
    if isinstance(values, IntegerIds):
        return IntegerIds(values.array[positions])
    return None if values is None else [*map(values.__getitem__, positions.tolist())]


class Images(NamedTuple):
    """The images that `Table.image` numbers."""

    ids: list[Id]  # a name without its extension, where the format has no ids
    names: list[str] | QuotedNames | None = None  # file names
    sizes: FloatGrid | None = None  # (images, 2): width and height, NaN where unknown
    listed: Flags | None = None  # None if the format has no list of all its images
    attributes: Callable[[], Mapping[Id, Mapping[str, Any]]] = dict  # by id, read on demand
    chosen_from: list[Id] | None = None  # the ids of all the images, if these are a selection

    def take(self, positions: np.ndarray) -> "Images":
        names = self.names
        return self._replace(
            ids=pick(self.ids, positions) or [],
            names=(
                QuotedNames(names.text.take(positions))
                if isinstance(names, QuotedNames) and len(positions)
                else pick(names, positions)
            ),
            sizes=None if self.sizes is None else self.sizes.take(positions, axis=0),
            listed=None if self.listed is None else self.listed[positions],
        )

    def sizes_or_nan(self) -> FloatGrid:
        """Give `sizes`, or NaN for every image if the format states none."""
        return np.full((len(self.ids), 2), np.nan) if self.sizes is None else self.sizes

    def display_names(self) -> list[str]:
        names = self.names.decoded if isinstance(self.names, QuotedNames) else self.names
        return names or [str(image) for image in self.ids]

    def has_repeated_names(self) -> bool:
        names = self.names or []
        if isinstance(names, QuotedNames):
            return len(number_distinct(names.text).first_rows) < len(names)
        return len(set(names)) < len(names)

    def portable_ids(self) -> list[Id]:
        """Give the ids by which two results pair their images, which hold on any machine."""
        from detmap.utils.paths import shorten_paths

        all_ids = self.chosen_from or self.ids
        short = dict(zip(all_ids, shorten_paths(all_ids), strict=True))
        return [short[each] for each in self.ids]


class Classes(NamedTuple):
    """The classes that `Table.label` numbers."""

    ids: list[Id]  # the name, where the format has no ids
    names: list[str] | None = None
    listed: Flags | None = None  # None if the format has no list of all its classes
    frequencies: list[str] | None = None  # LVIS: "r", "c" or "f"

    def take(self, positions: np.ndarray) -> "Classes":
        return Classes(
            pick(self.ids, positions) or [],
            pick(self.names, positions),
            None if self.listed is None else self.listed[positions],
            pick(self.frequencies, positions),
        )

    def display_names(self) -> list[str]:
        """Give a distinct name for each class."""
        names = self.names or [str(label) for label in self.ids]
        if len(set(names)) == len(names):
            return names
        last = {name: position for position, name in enumerate(names)}
        repeated = {name for position, name in enumerate(names) if last[name] != position}
        return [
            f"{name} ({label})" if name in repeated else name
            for name, label in zip(names, self.ids, strict=True)
        ]


class ImageClassPairs(NamedTuple):
    """Pairs of an image and a class."""

    image: Indices
    label: Indices


class ListedPictures(NamedTuple):
    """The picture files that a source itself names."""

    folder: str
    files: list[str]  # from that folder


class Origin(NamedTuple):
    """Where a table came from. Its records are numbered as in `Table.positions`."""

    source: str  # a path, or a phrase such as "the detections"
    format: str  # for messages; the fields below say how the format behaves
    place: Callable[[int], str] | None = None  # the file and line of a record, if it has one
    # Read on demand. For each attribute, a value per record: None where the record lacks it.
    attributes: Callable[[], Mapping[str, Sequence[Any]]] = dict
    class_numbers: ClassNumbers = "any"
    has_ids: bool = False  # images and classes may have ids, not only file names and indices
    is_per_image: bool = False  # one dict per image, so the order across images means nothing
    names_corners: bool = False  # the format names each coordinate, so no box format can be chosen
    score_position: ScorePosition | None = None  # where a text line's score was taken from
    in_pixels: bool = True  # False for map coordinates
    corner_order: BoxLayout | None = None  # the source's, if its table has another
    is_answer: bool = False  # a language model wrote it
    answers_every_image: bool = False  # so that one without detections was not left out
    in_fractions: bool = False  # the source had those, and the join has scaled them
    crs: frozenset[str] = frozenset()  # the coordinate systems that a map states
    image_entry: str | None = None  # what a benchmark wants even for an empty image, as a "file"
    has_known_faults: bool = False  # a benchmark published it so, and nobody should mend it
    mixes_splits: bool = False  # it holds every split's images, and does not say which is which
    pictures: ListedPictures | None = None

    def locate(self, position: int) -> str:
        return self.place(position) if self.place else f"{self.source}, record {position + 1}"


_ARRAYS = Origin("the detections", "arrays", has_ids=True, is_per_image=True)


class Annotations(NamedTuple):
    """One side as a reader gives it, in its own numbering."""

    origin: Origin
    images: Images
    classes: Classes
    table: Table
    normalized: bool = False  # coordinates are fractions of the image
    verified: ImageClassPairs | None = None  # the class is known to be present or absent there
    non_exhaustive: ImageClassPairs | None = None  # only some objects are labelled there
    notes: tuple[InputWarning, ...] = ()  # what the reader skipped or assumed
    sigmas: tuple[float, ...] | None = None  # of OKS, where the ground truth states its keypoints
    document: Callable[[], Mapping[str, Any]] | None = None  # a COCO source in full, on demand
    other_splits: Callable[[], list[str]] | None = None  # the images that `split` left out
    class_aliases: Mapping[str, str] = {}  # between the releases of one data set
    skips_scores: bool = False  # ground truth has some, as arrays may without a warning

    @property
    def has_unread_scores(self) -> bool:
        """Whether this was read as ground truth, though it has scores."""
        return self.skips_scores or "ground-truth-has-scores" in dict(self.notes)


class AppliedFixes(NamedTuple):
    """What `fixes` did to the objects."""

    summary: dict[str, Any]  # the file's name, and how many there were of each fix and decision
    first_added: int  # the position that added objects start from
    redrawn: Indices  # the positions of those that were added or moved
    undone: "Callable[[], Dataset] | None" = None  # gives the same dataset without the fixes


@dataclass(frozen=True, eq=False)
class Dataset:
    """Both sides in one numbering. Score ties follow the order of `images`."""

    images: Images
    classes: Classes
    objects: Table
    detections: Table
    object_origin: Origin = _ARRAYS._replace(source="the ground truth")  # noqa: RUF009
    detection_origin: Origin = _ARRAYS
    iou_type: str = "bbox"
    in_pixels: bool = True  # False when no image size was known, so that sizes mean nothing
    verified: ImageClassPairs | None = None
    non_exhaustive: ImageClassPairs | None = None
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as keypoint sigmas
    notes: tuple[InputWarning, ...] = ()  # what the readers and the join skipped or assumed
    fixes: AppliedFixes | None = None

    @property
    def has_nominal_sizes(self) -> bool:
        """Whether fractions were scaled to a square of a fixed side, for want of real sizes."""
        return not self.in_pixels and self.object_origin.in_pixels

    @property
    def scores(self) -> Floats:
        assert self.detections.scores is not None
        return self.detections.scores

    def renumber(self, image_of: Indices, label_of: Indices, **changes: Any) -> "Dataset":
        """Map old numbers to new ones, leaving out the rows that map to -1."""
        for name in ("objects", "detections", "verified", "non_exhaustive"):
            if (rows := getattr(self, name)) is None:
                continue
            image, label = image_of[rows.image], label_of[rows.label]
            kept = np.flatnonzero((image >= 0) & (label >= 0))
            if isinstance(rows, Table):
                changes[name] = replace(rows.take(kept), image=image[kept], label=label[kept])
            else:
                changes[name] = ImageClassPairs(image[kept], label[kept])
        return replace(self, **changes)
