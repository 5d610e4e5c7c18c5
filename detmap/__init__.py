"""Exact, fast mAP for object detection.

>>> import detmap
>>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
>>> 0 < result.map < result.summary["AP50"]
True
"""

import importlib
from typing import TYPE_CHECKING, Any

from detmap.utils.exceptions import InputError, InputWarning

if TYPE_CHECKING:
    from detmap.api.check import check as check
    from detmap.api.cluster import evaluate_on_cluster as evaluate_on_cluster
    from detmap.api.compare import compare as compare
    from detmap.api.compare import explain as explain
    from detmap.api.evaluate import evaluate as evaluate
    from detmap.api.result import Result as Result
    from detmap.api.streaming import Evaluator as Evaluator
    from detmap.protocols import PROTOCOLS as PROTOCOLS
    from detmap.protocols import Protocol as Protocol

__version__ = "0.1.0"

# Each name loads on first use, so that `import detmap` costs nothing.
_HOMES = {
    "Evaluator": "detmap.api.streaming",
    "PROTOCOLS": "detmap.protocols",
    "Protocol": "detmap.protocols",
    "Result": "detmap.api.result",
    "check": "detmap.api.check",
    "compare": "detmap.api.compare",
    "evaluate": "detmap.api.evaluate",
    "evaluate_on_cluster": "detmap.api.cluster",
    "explain": "detmap.api.compare",
}
_SUBPACKAGES = ("cocoapi", "metrics", "protocols", "torch")
__all__ = ["InputError", "InputWarning", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"detmap.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'detmap' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    # Not the subpackages: `help` loads every name listed here, and torch may be absent.
    return [*__all__, "__version__"]
