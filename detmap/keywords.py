"""The options that commands and public functions share, each declared once.

A field here is a keyword in Python, a flag with dashes on the command line, an entry in the
docstrings and a field of `Options`. This module imports no NumPy, so that `--help` is instant.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeAlias, TypedDict

if TYPE_CHECKING:
    from detmap.protocols import Protocol

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = PathLike | Sequence[str] | Mapping[int, str]
BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]
BoxLayout: TypeAlias = Literal["xyxy", "xywh", "cxcywh", "yxyx", "xxyy"]  # a file may have more
FieldPaths: TypeAlias = str | Mapping[str, str | Sequence[str]]
ScorePosition: TypeAlias = Literal["first", "last"]
IouType: TypeAlias = Literal["bbox", "segm", "boundary", "keypoints", "obb", "polygon", "bev", "3d"]
PlotKind: TypeAlias = Literal[
    "precision-recall", "f1", "froc", "confusion", "errors", "calibration"
]
ProtocolName: TypeAlias = Literal[
    "coco",
    "voc07",
    "voc12",
    "lvis",
    "lvis-fixed",
    "openimages",
    "dota",
    "ultralytics-8.0",
    "ultralytics-8.4.37",
    "ultralytics-8.4.176",
    "kitti",
    "kitti-r11",
    "nuscenes",
    "crowdhuman",
    "crowdhuman-head",
    "visdrone",
    "widerface",
    "widerface-python",
    "citypersons",
    "crowdpose",
    "wholebody",
]

TrackingProtocol: TypeAlias = Literal["mot15", "mot17", "mot20", "plain"]

COMMON, RULES, SUBSET = "common options", "rules", "what to score"
INPUT, RUNNING = "reading the files", "running"
GROUPS = (COMMON, SUBSET, RULES, INPUT, RUNNING)  # in the order of `--help`


def choices_of(literal: Any) -> tuple[str, ...]:
    return literal.__args__


class Option(NamedTuple):
    group: str
    metavar: str | None  # None for a switch, or where there are choices
    help: str
    default: Any = None
    choices: tuple[str, ...] = ()
    parse: type = str  # what a flag's text becomes
    repeats: bool = False  # the flag may be given several times


def _one_of(group: str, literal: Any, text: str) -> Option:
    return Option(group, None, text, choices=choices_of(literal))


def _switch(group: str, text: str) -> Option:
    return Option(group, None, text, default=False)


class SelectionKeywords(TypedDict, total=False):
    """Which objects and detections count. `Evaluator.compute` can change these."""

    only_images: Annotated[
        Iterable[int | str] | None,
        Option(
            SUBSET,
            "A[,B]",
            "score only these images, by name, id or pattern, or those in @list.txt",
        ),
    ]
    only_classes: Annotated[
        Iterable[int | str] | None, Option(SUBSET, "A[,B]", "the same for classes")
    ]
    class_map: Annotated[
        PathLike | Mapping[Any, str | int | None] | None,
        Option(SUBSET, "FILE", "YAML or JSON of old class name or pattern to new; null drops it"),
    ]
    shared_classes: Annotated[
        bool, _switch(SUBSET, "score only the classes that the labels and every model have")
    ]
    class_agnostic: Annotated[bool, _switch(SUBSET, "treat all classes as one")]
    ignore: Annotated[
        str | Sequence[str] | None,
        Option(
            SUBSET,
            "RULE",
            "do not count objects that fit, such as occluded=true or height<25",
            repeats=True,
        ),
    ]
    ignore_regions: Annotated[
        int | str | Sequence[int | str] | None,
        Option(
            SUBSET,
            "CLASS",
            "this class's objects are regions where no detection counts",
            repeats=True,
        ),
    ]
    min_score: Annotated[
        float | None, Option(SUBSET, "S", "keep detections with at least this score", parse=float)
    ]
    nms: Annotated[
        float | None,
        Option(
            SUBSET,
            "T",
            "suppress detections that overlap a better one of their class by more",
            parse=float,
        ),
    ]
    sizes: Annotated[
        str | Mapping[str, Sequence[float | None]] | None,
        Option(RULES, "NAME=A:B", "more size ranges, by the root of the area: tiny=0:20,rest=20:"),
    ]
    strict: Annotated[bool, _switch(RUNNING, "treat warnings as errors")]
    allow: Annotated[
        str | Sequence[str] | None,
        Option(
            RUNNING, "CODE", "silence this warning, or pass an `inconclusive` gate", repeats=True
        ),
    ]


class ScoringKeywords(SelectionKeywords, total=False):
    """What applies to any input, arrays included."""

    protocol: Annotated[
        "ProtocolName | Protocol",
        Option(COMMON, "NAME", f"one of {', '.join(choices_of(ProtocolName))}", "coco"),
    ]
    iou_type: Annotated[
        IouType | None,
        Option(COMMON, "TYPE", f"{', '.join(choices_of(IouType))} (default: the protocol's)"),
    ]
    names: Annotated[
        Names | None,
        Option(COMMON, "FILE", "class names: a list of them, a data.yaml, coco80, coco91 or voc"),
    ]
    iou: Annotated[
        float | Sequence[float] | str | None,
        Option(RULES, "T[,T]", "overlap thresholds, such as 0.3 or 0.5,0.75"),
    ]
    max_dets: Annotated[
        int | Sequence[int | None] | str | None,
        Option(RULES, "N[,N]", "caps on detections, such as 1,10,300 or all"),
    ]
    sigmas: Annotated[
        PathLike | Sequence[float] | None,
        Option(RULES, "S[,S]", "an OKS sigma per keypoint, or a file of them"),
    ]
    threads: Annotated[
        int | None,
        Option(
            RUNNING, "N", "how many (default: all cores, within a container's CPU quota)", parse=int
        ),
    ]

    config: Annotated[
        PathLike | None, Option(RUNNING, "FILE", "TOML with options as keys; those given here win")
    ]


class Keywords(ScoringKeywords, total=False):
    """Every shared option."""

    images: Annotated[
        PathLike | None, Option(COMMON, "FOLDER", "the pictures, for their sizes and to draw on")
    ]
    fixes: Annotated[
        Any, Option(SUBSET, "FILE", "apply to the labels the audit's findings that are accepted")
    ]
    gt_format: Annotated[
        str | None, Option(INPUT, "NAME", "the ground truth's format, if it is not recognised")
    ]
    dt_format: Annotated[str | None, Option(INPUT, "NAME", "the same for the detections")]
    gt_fields: Annotated[
        FieldPaths | None,
        Option(
            INPUT,
            "NAME=PATH",
            "where the ground truth keeps its values: image=file,class=labels,box=objects.bbox",
        ),
    ]
    dt_fields: Annotated[
        FieldPaths | None, Option(INPUT, "NAME=PATH", "the same for the detections, with score=")
    ]
    gt_boxes: Annotated[
        BoxLayout | None, _one_of(INPUT, BoxLayout, "what the four numbers of an object's box are")
    ]
    dt_boxes: Annotated[BoxLayout | None, _one_of(INPUT, BoxLayout, "the same for the detections")]
    gt_units: Annotated[
        str | None,
        Option(
            INPUT,
            "UNITS",
            "of the objects' coordinates: pixels, fractions, percent, thousandths, or a "
            "network's input such as 640x640 or letterbox:640",
        ),
    ]
    dt_units: Annotated[str | None, Option(INPUT, "UNITS", "the same for the detections")]
    score_position: Annotated[
        ScorePosition | None, _one_of(INPUT, ScorePosition, "where a text line has its score")
    ]
    dt_names: Annotated[
        Names | None, Option(INPUT, "FILE", "the detections' class names, if they differ")
    ]
    split: Annotated[
        str | None, Option(INPUT, "NAME", "the subset of a dataset (default for a data.yaml: val)")
    ]
    image_sizes: Annotated[
        PathLike | Mapping[str, Sequence[float]] | None,
        Option(INPUT, "FILE", "JSON of image name to [width, height]"),
    ]
    image_labels: Annotated[PathLike | None, Option(INPUT, "FILE", "Open Images' verified labels")]
    hierarchy: Annotated[PathLike | None, Option(INPUT, "FILE", "Open Images' class hierarchy")]


# A base class's fields come first in its annotations, but `Options` begins with the protocol.
OPTIONS: dict[str, Option] = {
    name: Keywords.__annotations__[name].__metadata__[0]
    for name in ("protocol", *Keywords.__annotations__)
}
# These change what is scored, so every output records them.
RECORDED = (
    "only_images",
    "only_classes",
    "class_agnostic",
    "class_map",
    "shared_classes",
    "ignore",
    "ignore_regions",
    "sizes",
    "min_score",
    "nms",
    "allow",
    "fixes",
)
SET_PLACEHOLDER = "{set}"  # in an option of `table`, for each test set's name
LEFT_OUT = "left_out_classes"  # recorded beside them under `shared_classes`


def flag_of(keyword: str) -> str:
    """Give a keyword's flag. Two flags are words that Python reserves or that say too little."""
    return {"start": "--from", "end": "--to"}.get(keyword) or f"--{keyword.replace('_', '-')}"


# Each format that `convert` writes, and the folder of `formats` that has its writer.
WRITERS = {"coco": "coco", "yolo": "yolo", "voc": "voc", "csv": "table"}
# The shared options that change nothing in what is written.
SCORING_ONLY = (
    "iou",
    "max_dets",
    "sizes",
    "ignore",
    "ignore_regions",
    "shared_classes",
    "image_labels",
)


# The shared options that need one side to be the truth, or the other to be ranked.
NOT_FOR_AGREEMENT = (
    *("max_dets", "sizes", "ignore", "ignore_regions", "image_labels", "hierarchy", "fixes"),
)
# The shared options that have no meaning for a tracker.
NOT_FOR_TRACKS = ("max_dets", "sizes", "shared_classes", "image_labels", "hierarchy", "fixes")
