"""`detmap metrics inception-score`, `fid`, `kid`, `mmd` and `features`."""

import argparse
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from detmap import metrics
from detmap.display import Part
from detmap.metrics import _files
from detmap.metrics.features import DEFAULT_MODEL
from detmap.output import write_atomically
from detmap.utils import InputError, first_few

FEATURES_FORMAT_VERSION = 1


def _saved(source: str) -> _files.Arrays:
    arrays = _files.read(source)
    version = arrays.named.get("format_version", FEATURES_FORMAT_VERSION)
    if not np.array_equal(version, FEATURES_FORMAT_VERSION):
        raise InputError(
            f"{source}: has format version {version!s:.20}, and this detmap reads version "
            f"{FEATURES_FORMAT_VERSION}. Read it with a newer detmap."
        )
    return arrays


def _from_network(source: str, args: argparse.Namespace) -> _files.Arrays:
    """Give a file's arrays, or those that `features` would save for a folder."""
    if not Path(source).is_dir():
        return _saved(source)
    extracted = metrics.image_features(
        source, args.model or DEFAULT_MODEL, batch_size=args.batch_size, device=args.device
    )
    named = {
        "format_version": np.array(FEATURES_FORMAT_VERSION),
        "network": np.array(extracted.network),
        "files": np.array([path.relative_to(source).as_posix() for path in extracted.files]),
        "features": extracted.features,
    }
    if extracted.probabilities is not None:
        named["probabilities"] = extracted.probabilities
    return _files.Arrays(source, named, is_table=False)


def _sides(args: argparse.Namespace) -> list[_files.Arrays]:
    sources = [source for source in (args.first, args.second) if source]
    # Files first, so that a mistyped name does not wait for the other side's network.
    read = {s: _from_network(s, args) for s in sorted(set(sources), key=lambda s: Path(s).is_dir())}
    return [read[source].ordered_as(read[sources[0]]) for source in sources]


def _with_network(sides: list[_files.Arrays], figures: dict[str, Any], *lines: str) -> Part:
    networks = sorted({str(side.named["network"]) for side in sides if "network" in side.named})
    if len(networks) > 1:
        raise InputError(f"these come from different networks, {first_few(networks)}; use one")
    if networks and (unnamed := [side for side in sides if "network" not in side.named]):
        message = (
            f"{unnamed[0].source} does not name its network, and the other side comes from "
            f"{networks[0]}. The figure means nothing unless both have the same weights, and "
            "pytorch-fid's statistics come from its own Inception. Make both with one network"
        )
        warnings.warn(metrics.MetricWarning(message, "unknown-network"), stacklevel=1)
    notes = [f"Network: {name}. Figures compare only under the same weights." for name in networks]
    return Part({**figures, "network": networks[0] if networks else None}, [[*lines, *notes]])


def _features(side: _files.Arrays) -> np.ndarray:
    values = side.array(["features"])
    return values[:, None] if side.is_table and values.ndim == 1 else values


def _with_std(estimate: metrics.Estimate) -> str:
    return f"{estimate.mean:.6g}" + ("" if np.isnan(estimate.std) else f" +/- {estimate.std:.3g}")


def features(args: argparse.Namespace) -> Part:
    if not Path(args.first).is_dir():
        raise InputError(f"{args.first}: there is no such folder")
    if Path(args.output).suffix.lower() != ".npz":
        raise InputError(f"cannot write {args.output}: its name must end in .npz")
    arrays = _from_network(args.first, args)
    named: dict[str, Any] = arrays.named
    archive = io.BytesIO()
    np.savez(archive, **named)
    write_atomically(args.output, archive.getvalue())
    images, dimensions = named["features"].shape
    text = f"Saved {dimensions} features for each of {images} images to {args.output}"
    return _with_network([arrays], {"images": images, "dimensions": dimensions}, text)


def inception_score(args: argparse.Namespace) -> Part:
    sides = _sides(args)
    generated, *real = (side.array(_files.PROBABILITIES) for side in sides)
    score = metrics.inception_score(generated, args.splits, seed=args.seed)
    others = {
        "mode_score": metrics.mode_score(generated, *real),
        "modified_inception_score": metrics.modified_inception_score(generated),
        "am_score": metrics.am_score(generated, *real),
    }
    return _with_network(
        sides,
        {"inception_score": score.mean, "std": score.std, **others},
        f"Inception Score  {_with_std(score)}",
        f"Mode Score       {others['mode_score']:.6g}",
        f"Modified IS      {others['modified_inception_score']:.6g}",
        f"AM Score         {others['am_score']:.6g}",
    )


def fid(args: argparse.Namespace) -> Part:
    sides = _sides(args)
    figure = metrics.fid(
        *(side.named if "sigma" in side.named else _features(side) for side in sides)
    )
    return _with_network(sides, {"fid": figure}, f"FID {figure:.6g}")


def kid(args: argparse.Namespace) -> Part:
    sides = _sides(args)
    figure = metrics.kid(
        *map(_features, sides), subsets=args.subsets, subset_size=args.subset_size, seed=args.seed
    )
    return _with_network(sides, {"kid": figure.mean, "std": figure.std}, f"KID {_with_std(figure)}")


def mmd(args: argparse.Namespace) -> Part:
    sides = _sides(args)
    figure = metrics.mmd(*map(_features, sides), bandwidth=args.bandwidth)
    return _with_network(sides, {"mmd": figure}, f"Squared MMD {figure:.6g}")
