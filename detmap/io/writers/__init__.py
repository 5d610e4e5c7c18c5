"""Writers. Each is a module with a `write(export)` that gives a `Written`, and a row in `WRITERS`."""

WRITERS = {"coco": "coco", "yolo": "yolo", "voc": "voc", "csv": "table"}
