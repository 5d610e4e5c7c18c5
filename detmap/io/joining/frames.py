"""Notice the frames of a video that one side counts from 0 and the other from 1."""

import numpy as np

from detmap.data import Annotations
from detmap.data.options import Options
from detmap.io.ids import UNKNOWN, Link, image_name, look_up
from detmap.io.joining.file_names import frame_number
from detmap.io.joining.overlaps import SAME_OBJECT, sampled_overlaps
from detmap.utils import InputError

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
    """The number of each image, if all are named as frames."""
    numbers = []
    for name in side.images.display_names():
        if (number := frame_number(image_name(name).rpartition("/")[2])) is None:
            return None
        numbers.append(number)
    return numbers if len(set(numbers)) == len(numbers) >= FEWEST_FRAMES else None
