"""`detmap.compare`."""

from typing import TYPE_CHECKING, Any

from detmap.analysis.bootstrap import Bootstrap
from detmap.analysis.compare import Comparison, compare_scorings, joint_warnings
from detmap.api.entry import public
from detmap.api.evaluate import evaluate_models
from detmap.data.keywords import Keywords
from detmap.data.options import Options
from detmap.native import use_threads

if TYPE_CHECKING:
    from typing_extensions import Unpack


@public(Keywords)
def compare(
    gt: Any,
    a: Any,
    b: Any,
    *,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    **options: "Unpack[Keywords]",
) -> Comparison:
    """Is model B really better than model A?

    Images are drawn with replacement, and both models are scored on the same draws.

    Parameters
    ----------
    gt, a, b
        The ground truth and each model's detections, as `evaluate` takes them.
    resamples, level, seed
        How many draws, the intervals' confidence level, and the seed of the draws.
    **options
        Any keyword of `evaluate`.

    Examples
    --------
    >>> import detmap
    >>> paths = [f"fixtures/sample/{name}.json" for name in ("gt", "dt", "dt_b")]
    >>> difference = detmap.compare(*paths).difference
    >>> difference.low < difference.value < difference.high
    True
    """
    bootstrap, resolved = Bootstrap(resamples, level, seed), Options.of(options)
    first, second = evaluate_models(gt, (a, b), resolved)
    warnings = joint_warnings(first.warnings, second.warnings)
    with use_threads(resolved.threads):
        return compare_scorings(first.scoring, second.scoring, bootstrap, warnings)
