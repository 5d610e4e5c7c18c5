"""`detmap metrics panoptic`, `miou`, `psnr`, `ssim` and `perplexity`."""

import argparse
import re
import warnings
from functools import partial

import numpy as np

from detmap import metrics
from detmap.cli.shared import DECIMALS
from detmap.display import Part, Section, TextTable, cell
from detmap.metrics import _checks, _files, image
from detmap.run import option
from detmap.utils import InputError

# ---- Segmentation --------------------------------------------------------------------------------

QUALITIES = ("pq", "sq", "rq")


def panoptic(args: argparse.Namespace) -> Part:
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
        TextTable(("", "PQ", "SQ", "RQ", "classes"), rows),
        TextTable(("class", *map(str.upper, columns[1:])), per_class),
    )
    return Part(figures, tables)


def miou(args: argparse.Namespace) -> Part:
    mean_over = int(args.mean_over) if args.mean_over.isdecimal() else args.mean_over
    figures = (
        metrics.MeanIoU(args.ignore_index, mean_over=mean_over)
        .update(args.first, args.second)
        .compute()
    )
    text = (
        f"mIoU {cell(figures['miou'], DECIMALS)}   pixel accuracy "
        f"{cell(figures['pixel_accuracy'], DECIMALS)}   mean accuracy "
        f"{cell(figures['mean_accuracy'], DECIMALS)}"
    )
    rows = [
        (str(row["class"]), row["iou"], row["accuracy"], row["pixels"])
        for row in figures["per_class"]
    ]
    return Part(figures, [text, TextTable(("class", "IoU", "accuracy", "pixels"), rows)])


# ---- Images --------------------------------------------------------------------------------------

WORST_IMAGES_SHOWN = 10


def quality(args: argparse.Namespace) -> Part:
    measure: image.Measure = image.psnr_of_pair
    key, unit, settings = args.metric, " dB", {}
    if key == "ssim":
        measure = partial(image.ssim_of_pair, window=args.window, channel_axis=args.channel_axis)
        unit, settings = f" ({args.window} window)", {"window": args.window}
    reference, other = (
        _files.read(source).array()
        if re.search(r"\.(np[yz]|csv|tsv|txt)(:.*)?$", source, re.I)
        else source
        for source in (args.first, args.second)
    )
    figures = image.measure_pairs(reference, other, args.data_range, measure)
    mean = float(np.mean(list(figures.values())))
    text = f"{key.upper()} {cell(mean, DECIMALS)}{unit}"
    sections: list[Section] = [text]
    if len(figures) > 1:
        worst = sorted(figures, key=figures.__getitem__)[:WORST_IMAGES_SHOWN]
        rows = [[name, cell(figures[name], DECIMALS)] for name in worst]
        sections = [
            f"{text}, the mean of {len(figures)} images",
            TextTable(["worst", key.upper()], rows),
        ]
    if identical := sum(figure == np.inf for figure in figures.values()):
        message = f"{identical} of {len(figures)} pairs are identical, so PSNR is infinite"
        warnings.warn(metrics.MetricWarning(message, "identical-images"), stacklevel=1)
    per_image = [{"name": name or args.second, key: figure} for name, figure in figures.items()]
    return Part({key: mean, **settings, "per_image": per_image}, sections)


# ---- Language ------------------------------------------------------------------------------------

LOG_PROBABILITIES = ("log_probabilities", "log_probs", "logprobs", "log_prob", "logprob")


def perplexity(args: argparse.Namespace) -> Part:
    arrays = _files.read(args.first)
    masked, targeted = arrays.find(["mask", "attention_mask"]), arrays.find(_files.LABELS)
    mask = _files.read(args.mask).array() if args.mask else arrays.named.get(masked or "")
    targets = _files.read(args.second).array() if args.second else arrays.named.get(targeted or "")
    outputs = arrays.without(masked, targeted)
    if args.log_probabilities or (arrays.find(LOG_PROBABILITIES) and not arrays.find(["logits"])):
        values, targets = outputs.array(LOG_PROBABILITIES), None
    elif targets is not None:
        values = outputs.array(["logits"])
    else:
        return _distribution_perplexity(outputs.array(_files.PROBABILITIES))
    meter = metrics.Perplexity(ignore_index=args.ignore_index, shift=args.shift)
    figure = meter.update(values, targets, mask=mask)
    text = (
        f"Perplexity {cell(figure, DECIMALS)} over {meter.tokens} tokens (loss "
        f"{cell(meter.loss, DECIMALS)} nats)"
    )
    return Part({"perplexity": figure, "loss": meter.loss, "tokens": meter.tokens}, [text])


def _distribution_perplexity(values: np.ndarray) -> Part:
    if (_checks.as_numbers(values, "probabilities", allow_infinite=True) < 0).any():
        raise InputError(
            "a distribution has no negative values. For tokens' log-probabilities add "
            f"{option('log_probabilities', True)}; for logits, give the targets as a second file"
        )
    figures = np.ravel(metrics.perplexity(values)).tolist()
    lines = [f"Perplexity {cell(figure, DECIMALS)}" for figure in figures]
    return Part({"perplexity": figures[0] if len(figures) == 1 else figures}, [lines])
