"""Read a folder of PASCAL VOC's XML, against globox. Nothing is scored."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks import scenes
from benchmarks.spec import Target, Tool, Workload
from benchmarks.workloads import COCO

HEADER = """<annotation>
	<folder>images</folder>
	<filename>{0}.jpg</filename>
	<size>
		<width>{1:.0f}</width>
		<height>{2:.0f}</height>
		<depth>3</depth>
	</size>
"""
OBJECT = """	<object>
		<name>class {0}</name>
		<pose>Unspecified</pose>
		<truncated>0</truncated>
		<difficult>0</difficult>
		<bndbox>
			<xmin>{1:.0f}</xmin>
			<ymin>{2:.0f}</ymin>
			<xmax>{3:.0f}</xmax>
			<ymax>{4:.0f}</ymax>
		</bndbox>
	</object>
"""


def make(folder: Path) -> None:
    """The objects of the coco workload, in whole pixels, as labelling tools save them."""
    rng = np.random.default_rng(0)
    sizes = scenes.draw_image_sizes(rng, COCO.images)
    objects = scenes.draw_objects(rng, COCO, sizes)
    corners = np.hstack([objects.box[:, :2], objects.box[:, :2] + objects.box[:, 2:]])
    (folder / "labels").mkdir()
    for image, size in enumerate(sizes):
        name, rows = f"{image:012d}", np.flatnonzero(objects.image == image)
        body = "".join(OBJECT.format(objects.label[row], *corners[row]) for row in rows)
        text = f"{HEADER.format(name, *size)}{body}</annotation>\n"
        (folder / "labels" / f"{name}.xml").write_text(text)


def load(folder: Path) -> tuple[Path]:
    return (folder / "labels",)


def with_detmap(labels: Path, *, threads: int) -> list[float]:
    """The figures are the counts of objects and of classes, and the mean area."""
    from detmap.native import use_threads
    from detmap.options import Options
    from detmap.pipeline import read_side

    with use_threads(threads):
        found = read_side(labels, "gt", Options())
    return [len(found.table), len(found.classes.ids), found.table.areas().mean()]


def with_globox(labels: Path, *, threads: int) -> list[float]:
    from globox import AnnotationSet

    boxes = list(AnnotationSet.from_pascal_voc(labels).all_boxes)
    return [len(boxes), len({box.label for box in boxes}), np.mean([box.area for box in boxes])]


WORKLOADS = [
    Workload(
        "voc",
        make,
        [Tool("detmap", with_detmap), Tool("globox", with_globox)],
        COCO.images,
        [Target(faster=2)],
        load=load,
    )
]
