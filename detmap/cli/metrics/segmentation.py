"""`detmap metrics panoptic` and `miou`."""

import argparse

from detmap import metrics
from detmap.cli.metrics import CommandOutput, cell
from detmap.display import table

QUALITIES = ("pq", "sq", "rq")


def panoptic(args: argparse.Namespace) -> CommandOutput:
    figures = metrics.panoptic_quality(
        args.first, args.second, gt_folder=args.gt_folder, predictions_folder=args.pred_folder
    )
    groups = {"all": figures, "things": figures["things"], "stuff": figures["stuff"]}
    rows = [
        (name, *(each[key] for key in (*QUALITIES, "classes"))) for name, each in groups.items()
    ]
    columns = ("name", *QUALITIES, "tp", "fp", "fn")
    per_class = [[row[key] for key in columns] for row in figures["per_class"]]
    tables = (
        table(("", "PQ", "SQ", "RQ", "classes"), rows),
        table(("class", *map(str.upper, columns[1:])), per_class),
    )
    return figures, "\n\n".join(tables)


def miou(args: argparse.Namespace) -> CommandOutput:
    mean_over = int(args.mean_over) if args.mean_over.isdecimal() else args.mean_over
    figures = (
        metrics.MeanIoU(args.ignore_index, mean_over=mean_over)
        .update(args.first, args.second)
        .compute()
    )
    text = (
        f"mIoU {cell(figures['miou'])}   pixel accuracy {cell(figures['pixel_accuracy'])}   "
        f"mean accuracy {cell(figures['mean_accuracy'])}"
    )
    rows = [
        (str(row["class"]), row["iou"], row["accuracy"], row["pixels"])
        for row in figures["per_class"]
    ]
    return figures, f"{text}\n\n{table(('class', 'IoU', 'accuracy', 'pixels'), rows)}"
