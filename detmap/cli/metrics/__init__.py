"""`detmap metrics`: the measures beside mAP, from files."""

import argparse
import pkgutil
import warnings
from pathlib import Path

from detmap.cli.shared import DONE, add_output_forms, add_plot_format, show
from detmap.utils import InputError, InputWarning

SOURCES = "A file is CSV, .npy or .npz. FILE:NAME picks a column or an array by its name."


def add_metrics(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_metrics)
    commands = parser.add_subparsers(dest="metric", metavar="METRIC", required=True)

    def command(name: str, measure: str, summary: str) -> argparse.ArgumentParser:
        """`measure` names a function in a module here, which loads only if it runs."""
        child = commands.add_parser(
            name, help=summary, description=summary, epilog=SOURCES, allow_abbrev=False
        )
        add_output_forms(child)
        child.set_defaults(measure=measure, second=None)
        return child

    add = command("panoptic", "measures.panoptic", "panoptic quality: PQ, SQ and RQ").add_argument
    add("first", metavar="GT.json", help="the ground truth, in COCO's panoptic format")
    add("second", metavar="PRED.json", help="the predictions, in the same format")
    add("--gt-folder", metavar="FOLDER", help="its PNGs (default: the file's name without .json)")
    add("--pred-folder", metavar="FOLDER", help="the same for the predictions")

    add = command("miou", "measures.miou", "mean IoU and pixel accuracy").add_argument
    add("first", metavar="GT", help="a PNG of class ids, or a folder of them")
    add("second", metavar="PRED", help="the same for the predictions")
    add(
        "--ignore-index",
        type=int,
        default=255,
        metavar="N",
        help="unlabelled pixels (default: 255)",
    )
    add(
        "--mean-over",
        default="union",
        metavar="WHICH",
        help="the classes to average: union (the default), labelled, or the number of all classes",
    )

    summary = "confusion matrix, precision, recall, F-beta, AUC and average precision"
    classification = command("classification", "classification.measure", summary)
    add = classification.add_argument
    add("first", metavar="LABELS", help="the true classes; or one file that also has the outputs")
    add("second", metavar="OUTPUTS", nargs="?", help="predicted classes, or scores")
    add("--classes", metavar="A,B", help="the class of each score column, in order")
    add("--positive", metavar="CLASS", help="the class that a single score is for (default: 1)")
    add("--threshold", type=float, help="the lowest single score that is positive (default: 0.5)")
    add("--beta", type=float, default=1.0, help="how much recall weighs in F-beta (default: 1)")
    add("--plots", metavar="DIR", type=Path, help="draw the matrix and the curves into this folder")
    add_plot_format(classification)

    score = command(
        "inception-score", "generative.inception_score", "IS, Mode Score, modified IS and AM Score"
    )
    score.add_argument("first", metavar="GENERATED", help="class probabilities, or an image folder")
    score.add_argument("second", metavar="REAL", nargs="?", help="the same for real images")
    score.add_argument("--splits", type=int, default=10, help="parts to score apart (default: 10)")
    score.add_argument("--seed", type=int, default=0, help="for shuffling the rows (default: 0)")

    fid = command("fid", "generative.fid", "Frechet distance between two sets of features")
    kid = command("kid", "generative.kid", "kernel distance between two sets of features")
    mmd = command("mmd", "generative.mmd", "maximum mean discrepancy under a Gaussian kernel")
    for child in (fid, kid, mmd):
        child.add_argument("first", metavar="A", help="features, a row each, or an image folder")
        child.add_argument("second", metavar="B", help="the same for the other side")
    kid.add_argument("--subsets", type=int, default=100, help="how many to draw (default: 100)")
    kid.add_argument("--subset-size", type=int, default=1000, help="rows in each (default: 1000)")
    kid.add_argument("--seed", type=int, default=0, help="of the draws (default: 0)")
    mmd.add_argument("--bandwidth", type=float, help="of the kernel (default: the median distance)")

    features = command(
        "features", "generative.features", "save an image folder's features for reuse"
    )
    features.add_argument("first", metavar="FOLDER", help="the images")
    features.add_argument(
        "-o", "--output", metavar="FILE.npz", required=True, help="the file to write"
    )
    for child in (score, fid, kid, mmd, features):
        network = child.add_argument_group("for image folders")
        network.add_argument("--model", help="a timm name (default: Inception V3)")
        network.add_argument(
            "--batch-size", type=int, default=32, help="images at a time (default: 32)"
        )
        network.add_argument("--device", help="for torch (default: cuda if there is one, else cpu)")

    psnr = command("psnr", "measures.quality", "peak signal-to-noise ratio of images")
    ssim = command("ssim", "measures.quality", "structural similarity of images")
    for child in (psnr, ssim):
        child.add_argument("first", metavar="REFERENCE", help="an image, an array or a folder")
        child.add_argument("second", metavar="IMAGE", help="what to compare with it")
        child.add_argument("--data-range", type=float, help="from black to white; floats need it")
    ssim.add_argument(
        "--window",
        choices=("uniform", "gaussian"),
        default="uniform",
        help="7x7 as in scikit-image (default), or 11x11 as in the paper",
    )
    ssim.add_argument("--channel-axis", type=int, help="for arrays with more than four channels")

    add = command(
        "perplexity", "measures.perplexity", "perplexity of a distribution or a model"
    ).add_argument
    add("first", metavar="FILE", help="a distribution, token log-probabilities, or logits")
    add("second", metavar="TARGETS", nargs="?", help="token ids, for logits")
    add("--log-probabilities", action="store_true", help="FILE has each token's ln p")
    add("--mask", metavar="FILE", help="1 for a token and 0 for padding")
    add("--ignore-index", type=int, default=-100, help="the target for padding (default: -100)")
    add("--shift", action="store_true", help="score each position against the next target")


def _metrics(args: argparse.Namespace) -> int:
    from detmap.metrics import MetricWarning
    from detmap.run import current_run

    measure = pkgutil.resolve_name(f"{__name__}.{args.measure}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MetricWarning)
        try:
            result = measure(args)
        except InputError as error:
            raise InputError(_with_files(str(error), args)) from error
    for each in caught:
        current_run().warnings[
            InputWarning(getattr(each.message, "code", "other"), str(each.message))
        ] = None
    show(args, result)
    return DONE


def _with_files(message: str, args: argparse.Namespace) -> str:
    """Add the files' names to a message, since the library sees only arrays."""
    for name, source in (("features_a", args.first), ("features_b", args.second)):
        if message.startswith(name):
            return source + message.removeprefix(name)
    sources = [source for source in (args.first, args.second) if source]
    if message.startswith(("cannot ", *(str(Path(s.partition(":")[0])) + ":" for s in sources))):
        return message
    return f"{' and '.join(sources)}: {message}"
