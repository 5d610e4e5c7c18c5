"""Features and class probabilities for a folder of images, from a network."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detmap.formats import pictures
from detmap.metrics import _checks
from detmap.utils import InputError, import_extra, whole_number
from detmap.utils.progress import track

DEFAULT_MODEL = "inception_v3.tv_in1k"

# From a list of Pillow images to their features and, if it has a classifier, their probabilities.
Network = Callable[[list[Any]], tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """A network's outputs for a folder of images. Figures compare only under the same `network`.

    Attributes
    ----------
    features : ndarray of shape (n, d)
    probabilities : ndarray of shape (n, classes), or None without a classifier
    files : list of Path, one per row
    network : str
        The timm architecture and weights, or the callable's name.
    """

    features: np.ndarray
    probabilities: np.ndarray | None
    files: list[Path]
    network: str


def image_features(
    folder: str | os.PathLike[str],
    model: str | Callable[[list[Any]], Any] = DEFAULT_MODEL,
    *,
    batch_size: int = 32,
    device: str | None = None,
) -> ImageFeatures:
    """Run every image in a folder, and below it, through a network.

    Parameters
    ----------
    folder : path
    model : str or callable
        A timm model's name, which needs the `features` extra and downloads its weights once. Or
        a function from a list of n RGB Pillow images to features of shape (n, d).
    batch_size : int
    device : str, optional
        Where a timm model runs: by default "cuda" if there is one, otherwise "cpu".

    Examples
    --------
    >>> def mean_colour(images):
    ...     return [np.mean(image, axis=(0, 1)) for image in images]
    >>> image_features("real", mean_colour).features.shape  # doctest: +SKIP
    (500, 3)
    """
    whole_number(batch_size, "batch_size")
    files = pictures.image_files(Path(folder))
    name, network = _timm_network(model, device) if isinstance(model, str) else _own_network(model)
    features, probabilities = [], []
    starts = range(0, len(files), batch_size)
    for start in track(starts, f"Batches of {Path(folder).name}", len(starts)):
        images = [pictures.rgb_image(path) for path in files[start : start + batch_size]]
        outputs, softmax = network(images)
        rows = _checks.as_numbers(outputs, f"features from {name}")
        if rows.ndim < 2 or len(rows) != len(images):
            raise InputError(
                f"{name} returned shape {rows.shape} for {len(images)} images; "
                f"expected ({len(images)}, dimensions)"
            )
        features.append(rows.reshape(len(images), -1).copy())  # a runtime may reuse its buffer
        if features[-1].shape[1] != features[0].shape[1]:
            raise InputError(f"{name} changed its number of dimensions at {files[start]}")
        if softmax is not None:
            probabilities.append(_checks.as_numbers(softmax, f"probabilities from {name}"))
    all_probabilities = np.concatenate(probabilities) if probabilities else None
    return ImageFeatures(np.concatenate(features), all_probabilities, files, name)


def _own_network(function: Callable[[list[Any]], Any]) -> tuple[str, Network]:
    name = getattr(function, "__name__", type(function).__name__)
    if not callable(function) or hasattr(function, "state_dict"):
        raise InputError(
            f"model: expected a timm name or a function of a list of Pillow images, got {name}. "
            "Wrap a PyTorch module in a function that also does its preprocessing"
        )
    return name, lambda images: (function(images), None)


def _timm_network(name: str, device: str | None) -> tuple[str, Network]:
    torch, timm = import_extra("torch", "features"), import_extra("timm", "features")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        model = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval().to(device)
    except Exception as error:  # the hub client, timm and torch each have error types of their own
        raise InputError(
            f"could not load the timm model {name!r} on {device}: {error}. Check the name "
            "(one is resnet18.a1_in1k), the device, and that the weights can be downloaded"
        ) from error
    # FID's convention is to resize the whole image; a centre crop would hide faults at its edges.
    settings = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0, "crop_mode": "squash"}
    prepare = timm.data.create_transform(**settings)

    def network(images: list[Any]) -> tuple[Any, Any]:
        with torch.inference_mode():
            maps = model.forward_features(torch.stack([prepare(i) for i in images]).to(device))
            features = model.forward_head(maps, pre_logits=True)
            if not model.num_classes:
                return features, None
            return features, model.forward_head(maps).cpu().double().softmax(dim=1)

    weights = model.pretrained_cfg
    return weights.get("hf_hub_id") or name, network
