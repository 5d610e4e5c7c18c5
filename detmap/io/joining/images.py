"""Link images by file name, or by id where names cannot pair them."""

from detmap.data import Annotations
from detmap.data.options import Options
from detmap.io.ids import Link, both_have_ids, canonical_ids
from detmap.io.joining.file_names import SameNameError, pair_names
from detmap.io.joining.frames import check_frame_numbers
from detmap.io.joining.ultralytics import ids_or_stems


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
    return check_frame_numbers(gt, dt, by_name, options)


def _names_agree(gt: Annotations, dt: Annotations, by_id: Link) -> bool:
    return dt.images.names == gt.images.take(by_id.positions).names


def _link_sides(gt: Annotations, dt: Annotations) -> Link:
    sources = gt.origin.source, dt.origin.source
    has_numbers = any(
        not side.images.names and int in map(type, canonical_ids(side.images.ids))
        for side in (gt, dt)
    )
    names = gt.images.display_names(), dt.images.display_names()
    return pair_names(*names, sources, as_numbers=has_numbers)
