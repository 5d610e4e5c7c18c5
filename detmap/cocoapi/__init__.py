"""pycocotools' classes over detmap's kernels. docs/migration.md lists the differences.

>>> from detmap.cocoapi import COCO, COCOeval
>>> gt = COCO("fixtures/sample/gt.json")  # doctest: +ELLIPSIS
loading annotations into memory...
...
>>> COCOeval(gt, iouType="bbox").params.maxDets
[1, 10, 100]
"""

import importlib
import importlib.util

from detmap.cocoapi.coco import COCO
from detmap.cocoapi.cocoeval import COCOeval
from detmap.cocoapi.params import Params
from detmap.cocoapi.switch import replace_member, uninstall

__all__ = ["COCO", "COCOeval", "Params", "install", "uninstall"]


MODULE_OF_CLASS = {
    COCO: "pycocotools.coco",
    COCOeval: "pycocotools.cocoeval",
    Params: "pycocotools.cocoeval",
}


def install() -> None:
    """Make `pycocotools.coco` and `pycocotools.cocoeval` give detmap's classes in this process.

    pycocotools may have been imported already, but a name that `from pycocotools.coco import COCO`
    bound earlier keeps the class it had. `pycocotools.mask` stays as it is.

    Where faster-coco-eval is installed, its evaluator also matches and ranks with detmap.

    Examples
    --------
    >>> from detmap import cocoapi
    >>> cocoapi.install()
    >>> from pycocotools.cocoeval import COCOeval
    >>> COCOeval is cocoapi.COCOeval
    True
    >>> cocoapi.uninstall()
    """
    uninstall()
    for ours, module_name in MODULE_OF_CLASS.items():
        module = importlib.import_module(module_name)
        if module.__name__ == module_name:  # not after faster-coco-eval's `init_as_pycocotools`
            replace_member(module, ours.__name__, ours)
    if importlib.util.find_spec("faster_coco_eval"):
        from detmap.cocoapi.faster import replacements

        theirs = importlib.import_module("faster_coco_eval").COCOeval_faster
        for name, member in replacements(theirs).items():
            replace_member(theirs, name, member)
