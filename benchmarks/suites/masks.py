"""Instance masks, by mask IoU and boundary IoU: polygons against compressed RLE detections."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from benchmarks.coco_tools import DETMAP, RUST_PEERS, TOOLS
from benchmarks.scenes import outlines
from benchmarks.spec import Target, Workload
from benchmarks.workloads import COCO, Piece, write_coco

SHAPE = replace(COCO, images=1000)


def add_masks(piece: Piece) -> None:
    """Give each detection a mask beside its box, without which vernier refuses the file."""
    from pycocotools import mask

    found = piece.detections
    polygons = outlines(found.box.astype(float), found.form)
    for result, index, polygon in zip(piece.results, found.image, polygons, strict=True):
        image = piece.images[index]
        (rle,) = mask.frPyObjects([polygon.ravel().tolist()], image["height"], image["width"])
        result["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}


MAKE = partial(write_coco, shape=SHAPE, edit=add_masks)
PEERS = {tool.name: tool for tool in RUST_PEERS}
COUNT = SHAPE.images * SHAPE.detections

WORKLOADS = [
    Workload(
        "masks",
        MAKE,
        TOOLS,
        COUNT,
        targets=[Target(faster=4), Target("process", faster=1.8), Target("peak", at_most=1)],
        options={"iou_type": "segm"},
    ),
    Workload(
        "boundary",
        MAKE,
        [DETMAP, PEERS["vernier"], replace(PEERS["ultrafast-pycocotools"], once=True)],
        COUNT,
        targets=[Target(faster=2)],
        options={"iou_type": "boundary"},
        on_request=["ultrafast-pycocotools"],
    ),
]
