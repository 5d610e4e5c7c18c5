"""Which images the report shows, and the shapes to draw on them."""

import math
from typing import Literal, NamedTuple

import numpy as np

from detmap.analysis.errors import Example, ImageErrors
from detmap.analysis.tide import ERROR_KINDS
from detmap.data.tables import Table
from detmap.geometry import geometry
from detmap.native import FloatGrid
from detmap.report.html.model import Model
from detmap.report.pictures import PictureFolder, data_uri

Role = Literal["ignored", "found", "correct", "missed", "false"]

EXAMPLES_PER_TYPE = 4
SCENE_PIXELS, EXAMPLE_PIXELS = 1000, 560
MAX_SHAPES, MAX_LABELS, MAX_POINTS_PER_SHAPE = 200, 20, 2000
FRAME = 4 / 3  # the width over the height of every tile
EXAMPLE_ZOOM = 1.7  # an example's view, as a multiple of its shapes' extent
SMALLEST_VIEW = 96  # pixels across; fewer would be a blur
FAR = 1e6  # a diverged model's coordinates would overflow a browser's
BLANK_SIZE = (640.0, 480.0)
SCENE_LETTER, EXAMPLE_LETTER = (0.014, 0.044), (0.025, 0.08)  # roughly, as shares of a tile
COCO_JOINTS = 17
COCO_LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


class Subject(NamedTuple):
    """A row of either table, and how to draw it."""

    role: Role
    table: Table
    row: int
    label: str = ""


class Shape(NamedTuple):
    role: Role
    outline: str  # SVG path data
    points: str  # the same, with a stroke of no length for each keypoint


class Label(NamedTuple):
    role: Role
    text: str
    left: float  # shares of the tile
    edge: float
    is_above: bool  # it stands on the edge, rather than hangs from it


class Scene(NamedTuple):
    """Regions are x, y, width and height, in the picture's pixels."""

    name: str
    view: tuple[float, ...]
    uri: str | None  # None for a placeholder
    region: tuple[float, ...]  # what the picture at `uri` covers
    shapes: list[Shape]
    labels: list[Label]
    undrawn: int


class Gallery(NamedTuple):
    worst: list[tuple[ImageErrors, Scene]]
    examples: dict[str, list[tuple[Example, Scene]]]


def make_gallery(model: Model, folder: PictureFolder) -> Gallery:
    errors, artist = model.errors, Artist(model, folder)
    mistakes = errors.per_image.fp + errors.per_image.fn
    worst = zip(errors.worst_images, np.argsort(-mistakes, kind="stable").tolist(), strict=False)
    return Gallery(
        [(counts, artist.whole_image(image)) for counts, image in worst],
        {
            kind: [(each, artist.close_up(each)) for each in examples]
            for kind in ERROR_KINDS
            if (examples := errors.examples(kind, top=EXAMPLES_PER_TYPE))
        },
    )


class Artist:
    def __init__(self, model: Model, folder: PictureFolder) -> None:
        self.dataset, self.at_iou, self.folder = model.dataset, model.at_iou, folder
        self.files = folder.find(self.dataset.images)
        self.image_names = self.dataset.images.display_names()
        self.is_kept = self.at_iou.scores >= model.errors.score
        self.is_missed = self.at_iou.unfound(model.errors.score)

    def whole_image(self, image: int) -> Scene:
        """Every object, and the detections at the report's confidence. Errors come first."""
        at_iou = self.at_iou
        places = np.flatnonzero(self.is_kept & (at_iou.image == image))
        places = places[np.argsort(-at_iou.scores[places], kind="stable")]
        rows, is_tp = at_iou.rows[places], at_iou.is_tp[places]
        objects = np.flatnonzero(self.dataset.objects.image == image)
        is_missed, is_counted = self.is_missed[objects], at_iou.counted[objects]
        subjects = [
            *(self._detection("false", row) for row in rows[~is_tp]),
            *(self._object("missed", row) for row in objects[is_missed]),
            *(Subject("correct", self.dataset.detections, row) for row in rows[is_tp]),
            *(
                Subject("found" if counts else "ignored", self.dataset.objects, row)
                for row, counts in zip(objects[~is_missed], is_counted[~is_missed], strict=True)
            ),
        ]
        return self._scene(image, subjects, is_close_up=False)

    def close_up(self, example: Example) -> Scene:
        """One error, with the object that explains it."""
        subjects = []
        if example.detection_row is not None:
            subjects.append(self._detection("false", example.detection_row))
        if example.object_row is not None:
            subjects.append(self._object("found" if subjects else "missed", example.object_row))
        first = subjects[0]
        return self._scene(int(first.table.image[first.row]), subjects, is_close_up=True)

    def _detection(self, role: Role, row: int) -> Subject:
        table = self.dataset.detections
        name = self.at_iou.class_names[table.label[row]]
        return Subject(role, table, row, f"{name} {self.dataset.scores[row]:.2f}")

    def _object(self, role: Role, row: int) -> Subject:
        table = self.dataset.objects
        return Subject(role, table, row, self.at_iou.class_names[table.label[row]])

    def _scene(self, image: int, subjects: list[Subject], is_close_up: bool) -> Scene:
        name, drawn = self.image_names[image], subjects[:MAX_SHAPES]
        outlines = geometry(self.dataset.iou_type).outlines
        rings = [
            [ring.clip(-FAR, FAR) for ring in outlines(each.table, each.row)] for each in drawn
        ]
        picture = self.folder.open(name, self.files[image])
        stated = self._stated_size(image)
        if picture is not None:
            size = np.array(picture.size, float)
        else:
            size = np.maximum(_extent(rings)[1], BLANK_SIZE) if stated is None else stated
        scale = np.ones(2) if stated is None else size / stated
        if self.dataset.in_pixels and not math.isclose(*scale, rel_tol=0.02):
            self.folder.note("image-size-differs", name)
        rings = [[ring * scale for ring in each] for each in rings]

        corner, span = _close_view(_extent(rings), size) if is_close_up else _framed(size / 2, size)
        first, last = np.maximum(corner, 0), np.minimum(corner + span, size)
        pixels = EXAMPLE_PIXELS if is_close_up else SCENE_PIXELS
        shapes = [self._shape(*each, scale) for each in zip(drawn, rings, strict=True)]
        anchors = [(_extent([each]) - corner) / span for each in rings]
        return Scene(
            name,
            (*corner, *span),
            None if picture is None else data_uri(picture, (*first, *last), pixels),
            (*first, *(last - first)),
            shapes[::-1],  # so that errors lie on top
            _labels(drawn, anchors, *(EXAMPLE_LETTER if is_close_up else SCENE_LETTER)),
            len(subjects) - len(drawn),
        )

    def _stated_size(self, image: int) -> np.ndarray | None:
        sizes = self.dataset.images.sizes
        if sizes is None or not (np.isfinite(sizes[image]) & (sizes[image] > 0)).all():
            return None
        return sizes[image]

    def _shape(self, subject: Subject, rings: list[FloatGrid], scale: np.ndarray) -> Shape:
        if not geometry(self.dataset.iou_type).is_pose:
            step = sum(map(len, rings)) // MAX_POINTS_PER_SHAPE + 1
            kept = [ring[::step] for ring in rings if len(ring) >= step]
            return Shape(subject.role, "".join(f"{_path(ring)}Z" for ring in kept), "")
        pose = np.asarray(subject.table.shapes["keypoints"])[subject.row]
        pose = pose.clip(-FAR, FAR)
        is_shown = (pose[:, 2] > 0) | (subject.table is self.dataset.detections)
        if len(pose) == COCO_JOINTS:
            limbs = [list(limb[at : at + 2]) for limb in COCO_LIMBS for at in range(len(limb) - 1)]
            lines = [pose[limb, :2] * scale for limb in limbs if is_shown[limb].all()]
        else:  # the skeleton is not known, so a frame shows which points belong together
            (left, top), (right, bottom) = _extent([rings])
            around = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
            lines = [np.array(around)] if is_shown.any() else []
        points = "".join(f"{_path(point[None])}h0" for point in rings[0])
        return Shape(subject.role, "".join(map(_path, lines)), points)


def _path(points: FloatGrid) -> str:
    return "M" + " ".join(f"{x:.6g},{y:.6g}" for x, y in points.round(1).tolist())


def _extent(shapes: list[list[FloatGrid]]) -> FloatGrid:
    """The top left and the bottom right of some shapes."""
    points = np.concatenate([np.empty((0, 2)), *(ring for rings in shapes for ring in rings)])
    return np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else np.zeros((2, 2))


def _framed(centre: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corner and the size of the smallest tile around a region."""
    span = max(span[0], span[1] * FRAME) * np.array([1, 1 / FRAME])
    return centre - span / 2, span


def _close_view(extent: FloatGrid, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tile around the extent, moved to lie inside the picture wherever it fits."""
    first, last = extent.clip(0, size)
    wanted = np.maximum((last - first) * EXAMPLE_ZOOM, [SMALLEST_VIEW, 0])
    corner, span = _framed((first + last) / 2, np.minimum(wanted, size))
    inside = corner.clip(0, np.maximum(size - span, 0))
    return np.where(span < size, inside, (size - span) / 2), span


def _labels(
    subjects: list[Subject], extents: list[FloatGrid], letter_width: float, height: float
) -> list[Label]:
    """Names above detections and below objects. One that would hide another is left out."""
    labels: list[Label] = []

    def collide(one: Label, other: Label) -> bool:
        rise = one.edge - other.edge - height * (one.is_above - other.is_above)
        letters_apart = (one.left - other.left) / letter_width
        return abs(rise) < height and -len(one.text) - 1 < letters_apart < len(other.text) + 1

    for (role, _, _, text), ((left, top), (_, bottom)) in zip(subjects, extents, strict=True):
        left = max(min(left, 1 - letter_width * (len(text) + 1)), 0)
        top, bottom = np.clip([top, bottom], 0, 1).tolist()
        places = [(top, top > height), (bottom, bottom > 1 - height)]
        choices = [
            Label(role, text, left, *place) for place in places[:: 1 if role == "false" else -1]
        ]
        free = [each for each in choices if not any(collide(each, other) for other in labels)]
        if text and free and len(labels) < MAX_LABELS:
            labels.append(free[0])
    return labels
