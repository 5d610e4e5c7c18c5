"""Link images by file name, unless their ids say more."""

from detmap.data.options import Options
from detmap.data.tables import Annotations
from detmap.io.ids import canonical_ids
from detmap.io.joining.file_names import SameNameError, link_names
from detmap.io.joining.links import NUMBERED_FORMATS, Link
from detmap.io.joining.ultralytics import ids_or_stems
from detmap.native import Indices


def link_images(truth: Annotations, found: Annotations, by_id: Link, options: Options) -> Link:
    """Choose between `by_id` and names."""
    are_numbered = all(side.origin.format in NUMBERED_FORMATS for side in (truth, found))
    lacks_names = not (truth.images.names and found.images.names)
    if are_numbered and lacks_names and options.dt_format == "coco":
        return by_id
    try:
        by_name = Link(_link_sides(truth, found), by_name=True)
    except SameNameError:
        if are_numbered and (lacks_names or (by_id.is_whole and _names_agree(truth, found, by_id))):
            return by_id
        raise
    sources = f"{truth.origin.source} and {found.origin.source}"
    if options.dt_format == "ultralytics":
        return by_name
    if are_numbered and lacks_names:
        return ids_or_stems(truth, found, by_id, by_name, options)
    if not by_name.linked and by_id.linked and by_id.is_whole:
        message = f"{sources} have no file name in common, so their images were joined by id."
        return by_id.noting("images-joined-by-id", message)
    return by_name


def _names_agree(truth: Annotations, found: Annotations, by_id: Link) -> bool:
    return found.images.names == truth.images.take(by_id.positions).names


def _link_sides(truth: Annotations, found: Annotations) -> Indices:
    sources = truth.origin.source, found.origin.source
    has_numbers = any(
        not side.images.names and int in map(type, canonical_ids(side.images.ids))
        for side in (truth, found)
    )
    names = truth.images.display_names(), found.images.display_names()
    return link_names(*names, sources, as_numbers=has_numbers)
