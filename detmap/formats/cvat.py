"""CVAT's XML, for images and for video, of a job, a task or a project."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element

from detmap.data import CROWD, DIFFICULT, Annotations
from detmap.data.ids import image_name, split_name
from detmap.formats.attributes import typed
from detmap.formats.collector import Collector, rectangle, turned_box
from detmap.formats.outlines import bitmap_from_counts, ellipse
from detmap.geometry import geometry
from detmap.options import Options, Side
from detmap.parsing import as_path
from detmap.parsing.xml_files import read_xml
from detmap.run import option
from detmap.utils import InputError, InputWarning, first_few

CORNERS = ("xtl", "ytl", "xbr", "ybr")
FLAG_ATTRIBUTES = {"difficult": DIFFICULT, "iscrowd": CROWD, "is_crowd": CROWD}
OWN_ATTRIBUTES = ("occluded", "source", "keyframe", "group_id")  # of a shape's element
MAX_LISTED_FRAMES = 1_000_000  # in a longer video, only the frames with objects are images
FRAME_STEP = re.compile(r"step\s*=\s*(\d{1,9})")


def read(source: Any, side: Side, options: Options) -> Annotations:
    path = as_path(source, "CVAT XML")
    root, collector = read_xml(path), Collector(path, "cvat")
    if root.tag != "annotations":
        raise InputError(f"{path} is not CVAT XML, whose root element is <annotations>")
    subsets, notes = _chosen_subsets(root, path, side, options.split)
    videos = _video_names(root)
    wants_masks = not geometry(options.protocol.iou_type).is_box
    for image in root.findall("image"):
        shapes = [shape for shape in image if shape.tag != "tag"]
        if image.get("subset") not in subsets:
            collector.pass_over(len(shapes))
            continue
        if not (name := image.get("name", "").strip()):
            raise InputError(f"{path}: the <image> with id {image.get('id')} has no name")
        size, place = (image.get("width"), image.get("height")), f"{path}, image {name}"
        facts = videos.get(image.get("task_id"), {}) | _image_attributes(image)
        collector.add_image(image_name(name), name, *size, place, facts)
        for shape in shapes:
            _add_shape(collector, shape, shape.attrib, wants_masks)
    is_listed = root.find("track") is None or _add_tracks(collector, root, subsets, wants_masks)
    annotations = collector.finish(side, options, notes, listed=is_listed, is_text=True)
    tags = {tag.get("label", "") for tag in root.iterfind("image/tag")}
    images = annotations.images
    attributes = functools.partial(_with_absent_tags, images.ids, images.attributes(), sorted(tags))
    others = [
        each.get("name", "") for each in root.findall("image") if each.get("subset") not in subsets
    ]
    return annotations._replace(
        images=images._replace(attributes=attributes), other_splits=others.copy if others else None
    )


def _chosen_subsets(
    root: Element, path: str, side: Side, split: str | None
) -> tuple[set[str | None], tuple[InputWarning, ...]]:
    """Choose the subsets to read.

    Only a project's export has subsets. Names and frame numbers restart in each.
    """
    members = root.findall("image") + root.findall("track")
    subsets = {each.get("subset") for each in members}
    names = sorted(filter(None, subsets))
    if split is not None:
        chosen = {name for name in names if name == split}
        if chosen := chosen or {name for name in names if split_name(name) == split_name(split)}:
            return {*chosen}, ()
        own = root.findtext("meta/*/subset", "")  # of a task or a job
        if side == "gt" and (names or split_name(own) != split_name(split)):
            present = first_few(names or filter(None, [own]), 8) or "none"
            raise InputError(
                f"{path} has no subset {split!r} for {option('split')}. It has {present}."
            )
    if len(names) < 2:
        return subsets, ()
    subset_of: dict[str | None, str | None] = {}
    for member in members:
        subset = member.get("subset")
        frames = [shape.get("frame") for shape in member] if member.tag == "track" else []
        for image in frames or [member.get("name")]:
            if image is not None and subset_of.setdefault(image, subset) != subset:
                raise InputError(
                    f"{path} has the subsets {first_few(names, 8)}, and more than one has the "
                    f"{'frame' if frames else 'image'} {image!r:.60}. Choose one with "
                    f"{option('split')}."
                )
    message = (
        f"{path}: the subsets {first_few(names, 8)} were read together. Choose with "
        f"{option('split')}."
    )
    return subsets, (InputWarning("several-splits", message),)


def _video_names(root: Element) -> dict[str | None, dict[str, str]]:
    """Give the attribute `video` for each task that is one, by the id that its members state."""
    tasks = {task.findtext("id"): task for task in root.findall("meta/project/tasks/task")}
    for task in root.findall("meta/task") or root.findall("meta/job"):
        tasks[None] = task
    names = {
        key: task.findtext("name") or task.findtext("id") or "video" for key, task in tasks.items()
    }
    counts = Counter(names.values())
    return {
        key: {"video": name if counts[name] == 1 else f"{name} ({key})"}
        for key, name in names.items()
        if tasks[key].findtext("mode") == "interpolation"
    }


def _image_attributes(image: Element) -> dict[str, Any]:
    """Collect an image's attributes.

    Each tag is true, `tag` lists them all, and their own attributes keep their names.
    """
    values: dict[str, list[Any]] = {"subset": [image.get("subset")]} if image.get("subset") else {}
    for tag in image.findall("tag"):
        values.setdefault("tag", []).append(tag.get("label", ""))
        for attribute in tag.findall("attribute"):
            values.setdefault(attribute.get("name", ""), []).append(typed(attribute.text))
    tags = dict.fromkeys(values.get("tag", ()), True)
    return tags | {name: own[0] if len(own) == 1 else own for name, own in values.items()}


def _with_absent_tags(ids: list[Any], own: Mapping[Any, Any], tags: list[str]) -> dict[Any, Any]:
    named = {name for each in own.values() for name, value in each.items() if value is not True}
    absent = {tag: False for tag in tags if tag not in named}  # an attribute may share its name
    return {image: absent | own.get(image, {}) for image in ids}


def _add_tracks(
    collector: Collector, root: Element, subsets: set[str | None], wants_masks: bool
) -> bool:
    """Add frames under the names that CVAT gives their images. Returns whether all are known."""
    tasks = root.findall("meta/project/tasks/task")
    sizes = {task.findtext("id"): _frame_size(task) for task in tasks}
    tasks = [task for task in tasks if (task.findtext("subset") or "default") in subsets]
    tasks += root.findall("meta/task") or root.findall("meta/job")
    any_size = _frame_size(root.find("meta"))
    image_of: dict[str, int] = {}

    videos = _video_names(root)

    def go_to(frame: str, task: str | None) -> None:
        if frame not in image_of:
            name, place = f"frame_{frame:0>6}", f"{collector.source}, frame {frame}"
            size, video = sizes.get(task, any_size), videos.get(task, videos.get(None))
            image_of[frame] = collector.add_image(name, name, *size, place, video)
        collector.return_to(image_of[frame])

    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") == "1" or track.get("subset") not in subsets:
                collector.pass_over()
                continue
            go_to(shape.get("frame", ""), track.get("task_id"))
            _add_shape(collector, shape, track.attrib, wants_masks, track.get("id"))
    frames = [*map(str, _frames(tasks[0]))] if len(tasks) == 1 else []
    if not frames or not image_of.keys() <= set(frames):
        return False
    for frame in frames:
        go_to(frame, tasks[0].findtext("id"))
    return True


def _frame_size(meta: Element | None) -> tuple[str | None, str | None]:
    size = None if meta is None else meta.find(".//original_size")
    return (None, None) if size is None else (size.findtext("width"), size.findtext("height"))


def _frames(task: Element) -> range:
    step = FRAME_STEP.search(task.findtext("frame_filter", ""))
    try:
        first, last = (int(task.findtext(tag, "")) for tag in ("start_frame", "stop_frame"))
        frames = range(first, last + 1, int(step[1]) if step else 1)
        return frames if len(frames) <= MAX_LISTED_FRAMES else range(0)
    except (ValueError, OverflowError):
        return range(0)


def _add_shape(
    collector: Collector,
    shape: Element,
    owner: Mapping[str, str],
    wants_masks: bool,
    track_id: str | None = None,
) -> None:
    """Add one shape.

    The `owner` has the label and the group: the shape itself, or in a video its track.
    """
    stated = {each.get("name", ""): each.text for each in shape.findall("attribute")}
    lowered = {name.lower(): text for name, text in stated.items()}
    flags = 0
    for name, flag in FLAG_ATTRIBUTES.items():
        flags |= flag * collector.is_set(lowered.get(name), name)
    own = {key: shape.get(key) or owner.get(key) for key in OWN_ATTRIBUTES}
    add = functools.partial(
        collector.add,
        owner.get("label"),
        score=shape.get("score") or lowered.get("score") or lowered.get("confidence"),
        flags=flags,
        group=None if own["group_id"] == "0" else own["group_id"],
        attributes={**own, "track_id": track_id, **stated},
    )

    def numbers(*keys: str) -> list[float]:
        return [collector.number(shape.get(key), key) for key in keys]

    degrees = collector.number(shape.get("rotation", 0), "rotation")
    if shape.tag == "polygon":
        points = re.split("[;,]", shape.get("points", ""))
        add(outline=[collector.number(number, "a point") for number in points])
    elif shape.tag == "box" and degrees:
        add(outline=turned_box(numbers(*CORNERS), degrees), group=None)
    elif shape.tag == "box":
        add(box=numbers(*CORNERS))
    elif shape.tag == "ellipse":
        x, y, half_width, half_height = numbers("cx", "cy", "rx", "ry")
        add(outline=ellipse(x, y, half_width, half_height, math.radians(degrees)))
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        bitmap = None
        if wants_masks:
            bitmap = bitmap_from_counts(shape.get("rle", ""), width, height, collector.place)
        add(outline=rectangle(left, top, left + width, top + height), bitmap=bitmap)
    else:
        collector.skip(shape.tag)
