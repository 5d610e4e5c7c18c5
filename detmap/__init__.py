"""Exact, fast mAP for object detection.

>>> import detmap
>>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
>>> 0 < result.map < result.summary["AP50"]
True
"""

import importlib
from typing import TYPE_CHECKING, Any

from detmap.utils import DetmapWarning, InputError, InputWarning
from detmap.utils import __version__ as __version__

if TYPE_CHECKING:
    from detmap import cocoapi as cocoapi
    from detmap import metrics as metrics
    from detmap import protocols as protocols
    from detmap import torch as torch
    from detmap.analysis.agreement.tables import Disagreements as Disagreements
    from detmap.analysis.agreement.tables import ImageAgreement as ImageAgreement
    from detmap.analysis.audit import Audit as Audit
    from detmap.analysis.compare import Comparison as Comparison
    from detmap.analysis.compare.changes import Changes as Changes
    from detmap.analysis.compare.gate import Gate as Gate
    from detmap.analysis.compare.rank import Leaderboard as Leaderboard
    from detmap.analysis.errors import Errors as Errors
    from detmap.analysis.errors.calibration import Calibration as Calibration
    from detmap.analysis.errors.confusion import Confusion as Confusion
    from detmap.analysis.explain import Explanation as Explanation
    from detmap.analysis.explain import Survey as Survey
    from detmap.analysis.fppi import Froc as Froc
    from detmap.analysis.fppi import MissRate as MissRate
    from detmap.analysis.intervals import Interval as Interval
    from detmap.analysis.intervals import Intervals as Intervals
    from detmap.analysis.lrp import Lrp as Lrp
    from detmap.analysis.matches import ImageTable as ImageTable
    from detmap.analysis.matches import MatchTable as MatchTable
    from detmap.analysis.runs import ResultsTable as ResultsTable
    from detmap.analysis.slices import Slices as Slices
    from detmap.analysis.thresholds.result import Thresholds as Thresholds
    from detmap.api import evaluate as evaluate
    from detmap.api.agree import agree as agree
    from detmap.api.agreement import Agreement as Agreement
    from detmap.api.check import Inspection as Inspection
    from detmap.api.check import Submission as Submission
    from detmap.api.check import check as check
    from detmap.api.compare import compare as compare
    from detmap.api.compare import rank as rank
    from detmap.api.convert import Conversion as Conversion
    from detmap.api.convert import convert as convert
    from detmap.api.explain import explain as explain
    from detmap.api.result import BaseResult as BaseResult
    from detmap.api.result import Curve as Curve
    from detmap.api.result import Result as Result
    from detmap.api.table import table as table
    from detmap.api.track import track as track
    from detmap.cluster import evaluate_on_cluster as evaluate_on_cluster
    from detmap.protocols import PROTOCOLS as PROTOCOLS
    from detmap.protocols import Protocol as Protocol
    from detmap.report import Report as Report
    from detmap.streaming import Evaluator as Evaluator
    from detmap.tracking.compare import TrackerComparison as TrackerComparison
    from detmap.tracking.events import TrackEvents as TrackEvents
    from detmap.tracking.events import WorstTracks as WorstTracks
    from detmap.tracking.result import Tracking as Tracking

# Each name loads on first use, so that `import detmap` costs nothing.
_HOMES = {
    "Agreement": "detmap.api.agreement",
    "Audit": "detmap.analysis.audit",
    "BaseResult": "detmap.api.result",
    "Calibration": "detmap.analysis.errors.calibration",
    "Changes": "detmap.analysis.compare.changes",
    "Comparison": "detmap.analysis.compare",
    "Confusion": "detmap.analysis.errors.confusion",
    "Conversion": "detmap.api.convert",
    "Curve": "detmap.api.result",
    "Disagreements": "detmap.analysis.agreement.tables",
    "Errors": "detmap.analysis.errors",
    "Evaluator": "detmap.streaming",
    "Explanation": "detmap.analysis.explain",
    "Froc": "detmap.analysis.fppi",
    "Gate": "detmap.analysis.compare.gate",
    "ImageAgreement": "detmap.analysis.agreement.tables",
    "ImageTable": "detmap.analysis.matches",
    "Inspection": "detmap.api.check",
    "Interval": "detmap.analysis.intervals",
    "Intervals": "detmap.analysis.intervals",
    "Leaderboard": "detmap.analysis.compare.rank",
    "Lrp": "detmap.analysis.lrp",
    "MatchTable": "detmap.analysis.matches",
    "MissRate": "detmap.analysis.fppi",
    "PROTOCOLS": "detmap.protocols",
    "Protocol": "detmap.protocols",
    "Report": "detmap.report",
    "Result": "detmap.api.result",
    "ResultsTable": "detmap.analysis.runs",
    "Slices": "detmap.analysis.slices",
    "Submission": "detmap.api.check",
    "Survey": "detmap.analysis.explain",
    "Thresholds": "detmap.analysis.thresholds",
    "TrackEvents": "detmap.tracking.events",
    "TrackerComparison": "detmap.tracking.compare",
    "Tracking": "detmap.tracking.result",
    "WorstTracks": "detmap.tracking.events",
    "agree": "detmap.api.agree",
    "check": "detmap.api.check",
    "compare": "detmap.api.compare",
    "convert": "detmap.api.convert",
    "evaluate": "detmap.api",
    "evaluate_on_cluster": "detmap.cluster",
    "explain": "detmap.api.explain",
    "rank": "detmap.api.compare",
    "table": "detmap.api.table",
    "track": "detmap.api.track",
}
_SUBPACKAGES = ("cocoapi", "metrics", "protocols", "torch")
__all__ = ["DetmapWarning", "InputError", "InputWarning", *_HOMES]


def _load(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"detmap.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'detmap' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one that this finds
    __getattr__ = _load


def __dir__() -> list[str]:
    # Not the subpackages: `help` loads every name listed here, and torch may be absent.
    return [*__all__, "__version__"]
