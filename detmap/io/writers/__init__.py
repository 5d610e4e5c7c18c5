"""Writers. Each is a module with `write(export) -> Written`, and a row in `WRITERS`."""

WRITERS = {"coco": "coco", "yolo": "yolo", "voc": "voc", "csv": "table"}
# The shared options that change nothing in what is written.
SCORING_ONLY = (
    "iou",
    "max_dets",
    "sizes",
    "ignore",
    "ignore_regions",
    "shared_classes",
    "image_labels",
)
