"""Put detmap's classes in pycocotools' modules, and take them out again."""

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType

MODULE_OF_CLASS = {
    "COCO": "pycocotools.coco",
    "COCOeval": "pycocotools.cocoeval",
    "Params": "pycocotools.cocoeval",
}

_originals: dict[tuple[ModuleType, str], type] = {}


def install() -> None:
    """Make `pycocotools.coco` and `pycocotools.cocoeval` give detmap's classes in this process.

    pycocotools may have been imported already, but a name that `from pycocotools.coco import COCO`
    bound earlier keeps the class it had. `pycocotools.mask` stays as it is.

    Examples
    --------
    >>> from detmap import cocoapi
    >>> cocoapi.install()
    >>> from pycocotools.cocoeval import COCOeval
    >>> COCOeval is cocoapi.COCOeval
    True
    >>> cocoapi.uninstall()
    """
    ours = importlib.import_module("detmap.cocoapi")
    for name, module_name in MODULE_OF_CLASS.items():
        module = importlib.import_module(module_name)
        _originals.setdefault((module, name), getattr(module, name))
        setattr(module, name, getattr(ours, name))


def uninstall() -> None:
    """Undo `install`. Does nothing if it is not in force."""
    while _originals:
        (module, name), original = _originals.popitem()
        setattr(module, name, original)


@contextlib.contextmanager
def real_pycocotools() -> Iterator[None]:
    """Inside, pycocotools has its own classes, whether or not `install` was called."""
    was_installed = bool(_originals)
    uninstall()
    try:
        yield
    finally:
        if was_installed:
            install()
