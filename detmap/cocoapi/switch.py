"""Put detmap in the place of pycocotools and faster-coco-eval, and take it out again."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

MODULE_OF_CLASS = {
    "COCO": "pycocotools.coco",
    "COCOeval": "pycocotools.cocoeval",
    "Params": "pycocotools.cocoeval",
}

_originals: dict[tuple[Any, str], Any] = {}  # by owner and name; None if there was nothing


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
    ours = importlib.import_module("detmap.cocoapi")
    for name, module_name in MODULE_OF_CLASS.items():
        module = importlib.import_module(module_name)
        if module.__name__ == module_name:  # not after faster-coco-eval's `init_as_pycocotools`
            _replace(module, name, getattr(ours, name))
    if importlib.util.find_spec("faster_coco_eval"):
        theirs = importlib.import_module("faster_coco_eval").COCOeval_faster
        members = importlib.import_module("detmap.cocoapi.faster").replacements(theirs)
        for name, member in members.items():
            _replace(theirs, name, member)


def _replace(owner: Any, name: str, value: Any) -> None:
    _originals[owner, name] = vars(owner).get(name)
    setattr(owner, name, value)


def uninstall() -> None:
    """Undo `install`. Does nothing if it is not in force."""
    while _originals:
        (owner, name), original = _originals.popitem()
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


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
