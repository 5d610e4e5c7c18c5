"""Link images by file name, or by id where names cannot pair them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from detmap.data import Annotations
from detmap.data.ids import UNKNOWN, Link, both_have_ids, canonical_ids, image_name, look_up
from detmap.formats import READERS
from detmap.joining.evidence import SAME_OBJECT, ids_or_stems, sampled_overlaps
from detmap.joining.file_names import DEEPSTREAM_FRAME, SameNameError, frame_number, pair_names
from detmap.native import Flags
from detmap.options import Options
from detmap.run import option
from detmap.utils import InputError, InputWarning, first_few


def link_images(gt: Annotations, dt: Annotations, by_id: Link, options: Options) -> Link:
    """Choose between `by_id` and names."""
    have_ids = both_have_ids(gt, dt)
    lacks_names = not (gt.images.names and dt.images.names)
    if have_ids and lacks_names and options.dt_format == "coco":
        return by_id
    try:
        by_name = _link_sides(gt, dt)
    except SameNameError:
        if have_ids and (lacks_names or (by_id.is_complete and _names_agree(gt, dt, by_id))):
            return by_id
        raise
    sources = f"{gt.origin.source} and {dt.origin.source}"
    if options.dt_format == "ultralytics":
        return by_name
    if have_ids and lacks_names:
        return ids_or_stems(gt, dt, by_id, by_name, options)
    if not by_name.linked and by_id.linked and by_id.is_complete:
        message = f"{sources} have no file name in common, so their images were joined by id."
        return by_id.with_warning("images-joined-by-id", message)
    return by_name if options.is_tracking else check_frame_numbers(gt, dt, by_name, options)


def _names_agree(gt: Annotations, dt: Annotations, by_id: Link) -> bool:
    return dt.images.names == gt.images.take(by_id.positions).names


def _has_numbers(side: Annotations) -> bool:
    """Tell whether a side knows images by a number, alone or after their video, and not by file."""
    if side.images.names or not (ids := side.images.ids):
        return False
    numbers = [str(ids[-1]).rpartition("/")[2], *ids]
    return side.origin.format == "mot" or int in map(type, canonical_ids(numbers))


def _link_sides(gt: Annotations, dt: Annotations) -> Link:
    sources = gt.origin.source, dt.origin.source
    names = gt.images.display_names(), dt.images.display_names()
    return pair_names(*names, sources, as_numbers=_has_numbers(gt) or _has_numbers(dt))


# ---- Frames that count from 0 or 1 ---------------------------------------------------------------
#
# Notice the frames of a video that one side counts from 0 and the other from 1.

LEAST_GAIN = 1.02  # of the total overlap, since neighbouring frames are much alike
FEWEST_FRAMES = 3


def check_frame_numbers(gt: Annotations, dt: Annotations, link: Link, options: Options) -> Link:
    """Refuse a frame past the end of the video, and warn where the boxes fit their neighbours."""
    if link.is_complete and link.linked == len(gt.images.ids):
        return link
    if (known := _frames(gt)) is None or (wanted := _frames(dt)) is None:
        return link
    shift = min(known) - min(wanted)
    if {min(known), min(wanted)} != {0, 1}:
        return link
    counting = (
        f"{gt.origin.source} starts at frame {min(known)}, and {dt.origin.source} at frame "
        f"{min(wanted)}. If one counts from 0, as CVAT does, and the other from 1, as ffmpeg, MOT "
        "and Ultralytics do, each frame meets its neighbour. Renumber one side."
    )
    shifted = Link(look_up(known, [each + shift for each in wanted]))
    strays = np.flatnonzero((link.positions == UNKNOWN)[dt.table.image])
    if gt.images.listed is not None and len(strays) and shifted.is_complete:
        image = dt.images.display_names()[dt.table.image[strays[0]]]
        place = dt.origin.locate(dt.table.position_of(strays[0]))
        raise InputError(f"{place}: image {image!r} is not in the ground truth. {counting}")
    as_written, as_shifted = (
        overlaps[overlaps > SAME_OBJECT].sum()
        for _, overlaps in (sampled_overlaps(gt, dt, each, options) for each in (link, shifted))
    )
    if as_shifted > LEAST_GAIN * as_written:
        return link.with_warning(
            "frames-look-shifted", f"The boxes fit better a frame apart. {counting}"
        )
    return link


def _frames(side: Annotations) -> list[int] | None:
    """Give the number of each image, if all are named as frames."""
    numbers = []
    for name in side.images.display_names():
        if (
            number := frame_number(DEEPSTREAM_FRAME.sub("", image_name(name).rpartition("/")[2]))
        ) is None:
            return None
        numbers.append(number)
    return numbers if len(set(numbers)) == len(numbers) >= FEWEST_FRAMES else None


# ---- Formats that must name every image ----------------------------------------------------------


def images_to_score(gt: Annotations, dt: Annotations, options: Options) -> Annotations:
    """Give the ground truth, less any samples that nuScenes' results do not cover."""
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
        choice = f"{option('split')} FILE" if takes_list else option("only_images")
        raise InputError(
            f"{dt.origin.source} has no {entry} for {len(missing):,} of the {len(wanted):,} "
            f"images of {gt.origin.source}: {first_few(missing, 3)}. {options.protocol.name} needs "
            f"one for each, empty if nothing was found. To score a subset, give {choice}."
        )


def _named_samples(gt: Annotations, dt: Annotations) -> Annotations:
    """Keep the samples that the results name, which stand for the split if none is given."""
    _require_labels(gt, dt, "sample")
    named = set(dt.images.ids)
    is_named = np.array([token in named for token in gt.images.ids], bool)
    if is_named.all():
        return gt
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
    return _on_images(gt, is_named)._replace(notes=notes)


def _on_images(side: Annotations, is_kept: Flags) -> Annotations:
    """Keep the flagged images and their rows."""
    table = side.table.take(np.flatnonzero(is_kept[side.table.image]))
    table = replace(table, image=(is_kept.cumsum(dtype=np.int32) - 1)[table.image])
    return side._replace(images=side.images.take(np.flatnonzero(is_kept)), table=table)


# ---- Other splits --------------------------------------------------------------------------------


def without_other_splits(gt: Annotations, dt: Annotations, link: Link) -> tuple[Annotations, Link]:
    """Leave out the detections' images that belong to another split of the ground truth.

    If none is of the chosen split, they stay, and the join refuses them.
    """
    assert gt.other_splits is not None
    others = {_stem(name) for name in gt.other_splits()} if link.linked else set()
    names = dt.images.display_names()
    is_kept = (link.positions != UNKNOWN) | np.array(
        [_stem(each) not in others for each in names], bool
    )
    if is_kept.all():
        return dt, link
    return _on_images(dt, is_kept), link._replace(positions=link.positions[is_kept])


def _stem(name: str) -> str:
    """Give a file's name without its folder, its extension and a number's leading zeros."""
    stem = image_name(name).rpartition("/")[2]
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem.casefold()
