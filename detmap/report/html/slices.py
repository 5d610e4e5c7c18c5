"""The groups of images that the page can filter by."""

from typing import Any

from detmap.analysis.slices import image_groups
from detmap.analysis.tags import image_attributes
from detmap.data import Dataset, Images
from detmap.report.html.names import shown_names
from detmap.utils import InputError, InputWarning, as_list

# Each slice is an evaluation, so only a few are taken unasked.
USUAL_ATTRIBUTES, USUAL_VALUES = 3, 12
NOT_CONDITIONS = ("width", "height", "license", "id", "file_name")


def find_slices(
    dataset: Dataset, by: Any, tags: Any
) -> tuple[dict[str, list[int]], list[InputWarning]]:
    """The positions of the images in each slice, by a name such as "lighting: night"."""
    if by == []:  # the tags only name the units
        by = tags = None
    if by is None and tags is None and not (by := _usual_attributes(dataset.images)):
        return {}, []
    if by is not None and any(str(name).startswith("object.") for name in as_list(by)):
        raise InputError("the report slices by attributes of images. For objects', use errors --by")
    groups, warnings = image_groups(dataset, by, tags)
    slices = {}
    for attribute, values in zip(shown_names(list(groups)), groups.values(), strict=True):
        for value, members in zip(shown_names(list(values)), values.values(), strict=True):
            slices[f"{attribute}: {value}"] = sorted(set(members))
    return slices, warnings


def _usual_attributes(images: Images) -> list[str]:
    """Those with a few values, each of which several images share on average."""
    usual = []
    for name, values in image_attributes(images).items():
        distinct = {str(value) for own in values.values() for value in own}
        count = len(distinct) + (len(values) < len(images.ids))
        if name not in NOT_CONDITIONS and 2 <= count <= min(USUAL_VALUES, len(images.ids) / 2):
            usual.append(name)
    return usual[:USUAL_ATTRIBUTES]
