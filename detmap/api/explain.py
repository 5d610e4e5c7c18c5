"""`detmap.explain`."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from detmap.analysis.explain import Explanation, Survey, change_rule_by_rule, score_under_each
from detmap.api import evaluate_dataset
from detmap.challenges import require_support
from detmap.data import Dataset
from detmap.engine import Scoring
from detmap.keywords import Keywords, ProtocolName
from detmap.options import public_function
from detmap.pipeline import apply_edits, apply_selection, load, resolve_options, score
from detmap.protocols import GENERAL_PRESETS, Protocol
from detmap.utils import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack


@overload
def explain(
    gt: Any, dt: Any, start: None = None, end: None = None, **options: "Unpack[Keywords]"
) -> Survey: ...
@overload
def explain(
    gt: Any,
    dt: Any,
    start: ProtocolName | Protocol,
    end: ProtocolName | Protocol | None = None,
    **options: "Unpack[Keywords]",
) -> Explanation: ...
@overload
def explain(
    gt: Any,
    dt: Any,
    start: None = None,
    *,
    end: ProtocolName | Protocol,
    **options: "Unpack[Keywords]",
) -> Explanation: ...
@public_function(Keywords)
def explain(
    gt: Any,
    dt: Any,
    start: ProtocolName | Protocol | None = None,
    end: ProtocolName | Protocol | None = None,
    **options: "Unpack[Keywords]",
) -> Explanation | Survey:
    """Show why two tools disagree, by going from one protocol to another a rule at a time.

    Parameters
    ----------
    gt, dt
        As `evaluate` takes them.
    start, end
        The two protocols. With neither, the result lists the figure under every preset that the
        input allows. With one, the other is `protocol`, by default "coco".
    **options
        Any keyword of `evaluate`. They apply at both ends.

    Examples
    --------
    >>> import detmap
    >>> paths = "fixtures/sample/gt.json", "fixtures/sample/dt.json"
    >>> explanation = detmap.explain(*paths, "voc12", "voc07")
    >>> [step.rule for step in explanation.steps]
    ['integration']
    """
    default = options.get("protocol", "coco")
    last = resolve_options({**options, "protocol": end or default})
    require_support(last.protocol, "explain")

    @functools.cache
    def read(iou_type: str, with_labels: bool) -> Dataset:
        """These are the only two things that reading takes from a protocol."""
        protocol = replace(last.protocol, iou_type=iou_type, verified_only=with_labels)
        return load(gt, dt, last._replace(protocol=protocol))

    def dataset_for(protocol: Protocol) -> Dataset:
        return read(protocol.iou_type, protocol.verified_only or protocol.forgive_non_exhaustive)

    def score_under(protocol: Protocol) -> Scoring:
        under = evaluation.options._replace(protocol=protocol)
        return score(apply_selection(apply_edits(dataset_for(protocol), under), under), protocol)

    evaluation = evaluate_dataset(dataset_for(last.protocol), last)
    warnings = evaluation.warnings
    if start is not None or end is not None:
        first = last.under(start or default).protocol
        require_support(first, "explain")
        return replace(change_rule_by_rule(score_under, first, last.protocol), warnings=warnings)
    if last.max_dets is not None:
        raise InputError("max_dets needs two protocols, since they cap in different ways")
    presets = [last.under(name).protocol for name in GENERAL_PRESETS]
    return replace(score_under_each(score_under, presets), warnings=warnings)
