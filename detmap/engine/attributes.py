"""Look up an attribute of the objects: one from their file, their shape or their flags."""

from typing import Any

from detmap.data import CROWD, DIFFICULT, GROUP_OF, IGNORE, Dataset
from detmap.utils import InputError

MEASUREMENTS = ("height", "width", "area")
FLAGS = {"iscrowd": CROWD, "difficult": DIFFICULT, "group_of": GROUP_OF, "ignore": IGNORE}
MOST_LISTED = 30


def object_attribute(dataset: Dataset, name: str) -> list[Any]:
    """A value for each row of `dataset.objects`: None where the object lacks the attribute."""
    objects, origin = dataset.objects, dataset.object_origin
    if name.casefold() in MEASUREMENTS:
        return _measurement(dataset, name.casefold())
    attributes = origin.attributes()
    for key in (name, *(each for each in attributes if each.casefold() == name.casefold())):
        if key in attributes:
            values = attributes[key]
            return [values[position] for position in objects.positions().tolist()]
    flags = [key for key, flag in FLAGS.items() if objects.flagged(flag).any()]
    if name in flags:
        return objects.flagged(FLAGS[name]).tolist()
    known = list(dict.fromkeys([*MEASUREMENTS, *flags, *attributes]))
    rest = f" and {len(known) - MOST_LISTED:,} more" if len(known) > MOST_LISTED else ""
    raise InputError(
        f"no object in {origin.source} has the attribute {name!r:.60}. "
        f"They have: {', '.join(known[:MOST_LISTED])}{rest}."
    )


def _measurement(dataset: Dataset, name: str) -> list[float]:
    if not dataset.in_pixels:
        raise InputError(
            f"an object's {name} is measured in pixels, but the sizes of the images are unknown. "
            "Give --images or --image-sizes."
        )
    if name == "area":
        return dataset.objects.areas().tolist()
    return dataset.objects.boxes_as("xywh")[:, 2 if name == "width" else 3].tolist()
