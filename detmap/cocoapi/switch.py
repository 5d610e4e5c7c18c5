"""Replace members of other packages, and put them back."""

import contextlib
from collections.abc import Iterator
from typing import Any

_originals: dict[tuple[Any, str], Any] = {}  # by owner and name; None if there was nothing


def replace_member(owner: Any, name: str, value: Any) -> None:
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
    """Give pycocotools its own classes inside, whether or not `install` was called."""
    ours = {(owner, name): vars(owner)[name] for owner, name in _originals}
    uninstall()
    try:
        yield
    finally:
        for (owner, name), value in ours.items():
            replace_member(owner, name, value)
