"""pycocotools' classes over detmap's kernels. docs/migration.md lists the differences.

>>> from detmap.cocoapi import COCO, COCOeval
>>> gt = COCO("fixtures/sample/gt.json")  # doctest: +ELLIPSIS
loading annotations into memory...
...
>>> COCOeval(gt, iouType="bbox").params.maxDets
[1, 10, 100]
"""

from detmap.cocoapi.coco import COCO
from detmap.cocoapi.cocoeval import COCOeval
from detmap.cocoapi.params import Params
from detmap.cocoapi.switch import install, uninstall

__all__ = ["COCO", "COCOeval", "Params", "install", "uninstall"]
