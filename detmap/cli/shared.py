"""What the commands that read ground truth and detections have in common."""

import argparse
import sys
from collections.abc import Collection
from typing import Any

from detmap.utils.exceptions import InputWarning

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")

# Each is also a keyword of `detmap.evaluate`, with underscores.
OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "rules": {
        "--protocol": {
            "metavar": "NAME",
            "help": "coco (the default), voc07, voc12, lvis, openimages, dota, ultralytics-8.0, "
            "ultralytics-8.4.37 or ultralytics-8.4.176",
        },
        "--iou-type": {
            "metavar": "TYPE",
            "help": "bbox, segm, keypoints, obb or polygon (default: bbox, or obb under dota)",
        },
        "--iou": {"metavar": "T[,T]", "help": "overlap thresholds, such as 0.3 or 0.5,0.75"},
        "--max-dets": {"metavar": "N[,N]", "help": "caps on detections, such as 1,10,300 or all"},
        "--only-images": {"metavar": "A[,B]", "help": "score only these images, by name or id"},
        "--only-classes": {"metavar": "A[,B]", "help": "score only these classes, by name or id"},
        "--class-agnostic": {"action": "store_true", "help": "treat all classes as one"},
        "--sigmas": {"metavar": "S[,S]", "help": "an OKS sigma per keypoint, or a file of them"},
    },
    "input": {
        "--gt-format": {"metavar": "NAME", "help": "a reader, when recognition is not enough"},
        "--dt-format": {"metavar": "NAME", "help": "the same for the detections"},
        "--gt-boxes": {"choices": BOX_FORMATS, "help": "what a box's four numbers are"},
        "--dt-boxes": {"choices": BOX_FORMATS, "help": "the same for the detections"},
        "--score": {"choices": ("first", "last"), "help": "where a text line has its score"},
        "--names": {"metavar": "FILE", "help": "class names: one per line, or a YOLO data.yaml"},
        "--dt-names": {"metavar": "FILE", "help": "the detections' class names, if they differ"},
        "--split": {"metavar": "NAME", "help": "of a data.yaml (default: val) or a VOC folder"},
        "--images": {"metavar": "FOLDER", "help": "the images, for their sizes"},
        "--image-sizes": {"metavar": "FILE", "help": "JSON of image name to [width, height]"},
        "--image-labels": {"metavar": "FILE", "help": "Open Images' verified labels"},
        "--hierarchy": {"metavar": "FILE", "help": "Open Images' class hierarchy"},
    },
    "running": {
        "--strict": {"action": "store_true", "help": "treat warnings as errors"},
        "--threads": {"type": int, "metavar": "N", "help": "default: all available cores"},
    },
}


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gt", metavar="GT", help="the ground truth: a file or a folder")
    parser.add_argument("dt", metavar="DT", help="the detections: a file or a folder")


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add `--json` and the shared options. Call it last, so that a command's own come first."""
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    for title, options in OPTIONS.items():
        group = parser.add_argument_group(title)
        for flag, settings in options.items():
            group.add_argument(flag, **settings)


def add_bootstrap(parser: argparse.ArgumentParser, resamples: int | None = 1000) -> None:
    group = parser.add_argument_group("intervals")
    usual = f"default: {resamples or '1000, or 200 for a large set'}"
    group.add_argument("--resamples", type=int, default=resamples, metavar="N", help=usual)
    group.add_argument("--level", type=float, default=0.95, metavar="P", help="default: 0.95")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def bootstrap(args: argparse.Namespace) -> dict[str, Any]:
    return {"resamples": args.resamples, "level": args.level, "seed": args.seed}


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The shared options that were given, as keywords of `detmap.evaluate`."""
    names = [flag[2:].replace("-", "_") for options in OPTIONS.values() for flag in options]
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def tell(message: str) -> None:
    """Write a line on standard error."""
    from detmap.display.terminal import plain

    sys.stdout.flush()
    sys.stderr.write(f"{plain(message)}\n")


def show(
    args: argparse.Namespace, printout: Any, document: Any, warnings: Collection[InputWarning]
) -> None:
    """Print `printout`, or under `--json` the document. Warnings come last, where they are seen."""
    from detmap.utils.output import json_text

    document = {**document, "warnings": list(warnings)}
    sys.stdout.write(f"{json_text(document) if args.json else printout}\n")
    for warning in warnings:
        tell(str(warning))
