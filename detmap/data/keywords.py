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
ScorePosition: TypeAlias = Literal["first", "last"]
IouType: TypeAlias = Literal["bbox", "segm", "keypoints", "obb", "polygon"]
PlotKind: TypeAlias = Literal["precision-recall", "f1", "confusion", "errors", "calibration"]
ProtocolName: TypeAlias = Literal[
    "coco",
    "voc07",
    "voc12",
    "lvis",
    "openimages",
    "dota",
    "ultralytics-8.0",
    "ultralytics-8.4.37",
    "ultralytics-8.4.176",
]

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


class ScoringKeywords(TypedDict, total=False):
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
        Names | None, Option(COMMON, "FILE", "class names: one per line, or a YOLO data.yaml")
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
        Option(RUNNING, "N", "how many to use (default: all); no figure depends on it", parse=int),
    ]


class SubsetKeywords(TypedDict, total=False):
    """What may differ from one `Evaluator.compute` to the next."""

    only_images: Annotated[
        Iterable[int | str] | None,
        Option(SUBSET, "A[,B]", "score only these images, by name or id"),
    ]
    only_classes: Annotated[
        Iterable[int | str] | None,
        Option(SUBSET, "A[,B]", "score only these classes, by name or id"),
    ]
    class_agnostic: Annotated[bool, _switch(SUBSET, "treat all classes as one")]
    strict: Annotated[bool, _switch(RUNNING, "treat warnings as errors")]


class Keywords(ScoringKeywords, SubsetKeywords, total=False):
    """Every shared option."""

    images: Annotated[PathLike | None, Option(COMMON, "FOLDER", "the images, for their sizes")]
    gt_format: Annotated[
        str | None, Option(INPUT, "NAME", "the ground truth's format, if it is not recognised")
    ]
    dt_format: Annotated[str | None, Option(INPUT, "NAME", "the same for the detections")]
    gt_boxes: Annotated[
        BoxFormat | None, _one_of(INPUT, BoxFormat, "what the four numbers of an object's box are")
    ]
    dt_boxes: Annotated[BoxFormat | None, _one_of(INPUT, BoxFormat, "the same for the detections")]
    score_position: Annotated[
        ScorePosition | None, _one_of(INPUT, ScorePosition, "where a text line has its score")
    ]
    score: ScorePosition | None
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


OLD_NAMES = {"score": "score_position"}  # released names, which keep working
OPTIONS: dict[str, Option] = {
    name: annotation.__metadata__[0]
    for name, annotation in Keywords.__annotations__.items()
    if name not in OLD_NAMES
}


def flag_of(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"
