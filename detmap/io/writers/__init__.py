"""Writers. Each is a module with `write(export) -> Written`, and a row in `WRITERS`."""

WRITERS = {"coco": "coco", "yolo": "yolo", "voc": "voc", "csv": "table"}
