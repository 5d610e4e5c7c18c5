"""Which images a benchmark scores, where its two sides do not name the same ones."""

from collections import Counter
from dataclasses import replace

import numpy as np

from detmap.data import Annotations
from detmap.data.options import Options
from detmap.io.readers import READERS
from detmap.utils import InputError, InputWarning, first_few


def images_to_score(gt: Annotations, dt: Annotations, options: Options) -> Annotations:
    """The ground truth, less any samples that nuScenes' results do not cover."""
    entry = gt.origin.image_entry
    if entry is None or gt.origin.format != dt.origin.format:
        return gt
    if not gt.origin.mixes_splits:
        _require_labels(gt, dt, entry)
    elif options.split is None:
        return _named_samples(gt, dt)
    _require_results(gt, dt, entry, options)
    return gt


def _require_labels(gt: Annotations, dt: Annotations, entry: str) -> None:
    known = set(gt.images.ids)
    if unknown := [image for image in dt.images.ids if image not in known]:
        raise InputError(
            f"{gt.origin.source} has no {entry} for {len(unknown):,} of the {len(dt.images.ids):,} "
            f"images of {dt.origin.source}: {first_few(unknown, 3)}. Are both from the same split?"
        )


def _require_results(gt: Annotations, dt: Annotations, entry: str, options: Options) -> None:
    named = set(dt.images.ids)
    listed = gt.images.listed
    wanted = gt.images.ids if listed is None else gt.images.take(np.flatnonzero(listed)).ids
    missing = [image for image in wanted if image not in named]
    if missing and options.only_images is None:
        takes_list = READERS[gt.origin.format].has_splits and not gt.origin.mixes_splits
        choice = "--split FILE" if takes_list else "--only-images"
        raise InputError(
            f"{dt.origin.source} has no {entry} for {len(missing):,} of the {len(wanted):,} "
            f"images of {gt.origin.source}: {first_few(missing, 3)}. {options.protocol.name} needs "
            f"one for each, empty if nothing was found. To score a subset, give {choice}."
        )


def _named_samples(gt: Annotations, dt: Annotations) -> Annotations:
    """Without --split, the samples that the results name stand for the split."""
    _require_labels(gt, dt, "sample")
    named = set(dt.images.ids)
    is_named = np.array([token in named for token in gt.images.ids], bool)
    if is_named.all():
        return gt
    table = gt.table.take(np.flatnonzero(is_named[gt.table.image]))
    table = replace(table, image=(is_named.cumsum(dtype=np.int32) - 1)[table.image])
    attributes, notes = gt.images.attributes(), gt.notes
    lengths = Counter(each["scene"] for each in attributes.values())
    covered = Counter(attributes[token]["scene"] for token in dt.images.ids)
    if partial := [scene for scene, count in covered.items() if count < lengths[scene]]:
        absent = sum(lengths[scene] - covered[scene] for scene in partial)
        message = (
            f"{dt.origin.source} leaves out {absent:,} samples of scenes that it covers in part "
            f"({first_few(partial, 3)}). They were not scored, and the devkit would refuse the "
            "file. Give each sample a list, even if it is empty."
        )
        notes += (InputWarning("scenes-partly-covered", message),)
    return gt._replace(images=gt.images.take(np.flatnonzero(is_named)), table=table, notes=notes)
