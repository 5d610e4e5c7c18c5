"""`detmap.evaluate`, and the steps that the other public functions share with it."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from detmap.analysis.evaluation import Evaluation
from detmap.api.entry import public, spell_warnings
from detmap.api.result import Result
from detmap.checks import find_warnings
from detmap.data.keywords import Keywords
from detmap.data.options import Options
from detmap.data.tables import Dataset
from detmap.engine.scoring import score
from detmap.engine.selection import apply_selection
from detmap.io import readers
from detmap.io.loading import assemble, load
from detmap.native import use_threads
from detmap.native.memory import small_pages
from detmap.utils.exceptions import raise_on_warnings

if TYPE_CHECKING:
    from typing_extensions import Unpack


@public(Keywords)
def evaluate(gt: Any, dt: Any, **options: "Unpack[Keywords]") -> Result:
    """Score detections against ground truth.

    Parameters
    ----------
    gt, dt
        Each is a file or a folder, a COCO dict or list, a data frame, or a list with one dict of
        arrays per image: `boxes` (N, 4) as xyxy, `labels` (N,), and for detections `scores` (N,).
    **options
        The shared options.

    Raises
    ------
    InputError
        If the input has no right figure, or with `strict` if there is a warning.

    Examples
    --------
    >>> import detmap
    >>> gt = [{"boxes": [[10, 10, 50, 50]], "labels": [1]}]
    >>> dt = [{"boxes": [[10, 10, 50, 42]], "labels": [1], "scores": [0.9]}]
    >>> round(detmap.evaluate(gt, dt).map, 3)
    0.7
    """
    return Result(evaluate_model(gt, dt, Options.of(options)))


def evaluate_model(gt: Any, dt: Any, options: Options) -> Evaluation:
    with use_threads(options.threads), small_pages():
        return evaluate_dataset(load(gt, dt, options), options)


def evaluate_models(gt: Any, models: Iterable[Any], options: Options) -> Iterator[Evaluation]:
    """Score one model at a time, reading the ground truth once."""
    objects = None
    for dt in models:
        with use_threads(options.threads), small_pages():
            objects = objects or readers.read(gt, "gt", options)
            dataset = assemble(objects, readers.read(dt, "dt", options), options)
        yield evaluate_dataset(dataset, options)
        del dataset  # or it would be held while the next model is read


def evaluate_dataset(unfiltered: Dataset, options: Options) -> Evaluation:
    """The part of an evaluation that follows loading."""
    with use_threads(options.threads), small_pages():
        scoring = score(apply_selection(unfiltered, options), options.protocol)
        warnings = spell_warnings(find_warnings(unfiltered, scoring, options))
    if options.strict:
        raise_on_warnings(warnings)
    return Evaluation(scoring, warnings, options, unfiltered)
