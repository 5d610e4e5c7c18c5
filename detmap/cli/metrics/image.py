"""`detmap metrics psnr` and `ssim`."""

import argparse
import re
import warnings
from functools import partial

import numpy as np

from detmap import metrics
from detmap.cli.metrics import CommandOutput, cell
from detmap.display import table
from detmap.metrics import _files, image

WORST_IMAGES_SHOWN = 10


def quality(args: argparse.Namespace) -> CommandOutput:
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
    text = f"{key.upper()} {cell(mean)}{unit}"
    if len(figures) > 1:
        worst = sorted(figures, key=figures.__getitem__)[:WORST_IMAGES_SHOWN]
        rows = [[name, cell(figures[name])] for name in worst]
        text += f", the mean of {len(figures)} images\n\n{table(['worst', key.upper()], rows)}"
    if identical := sum(figure == np.inf for figure in figures.values()):
        message = f"{identical} of {len(figures)} pairs are identical, so PSNR is infinite"
        warnings.warn(metrics.MetricWarning(message, "identical-images"), stacklevel=1)
    per_image = [{"name": name or args.second, key: figure} for name, figure in figures.items()]
    return {key: mean, **settings, "per_image": per_image}, text
