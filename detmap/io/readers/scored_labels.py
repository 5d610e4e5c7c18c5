"""Notice ground truth that is a model's output."""

from typing import Any

import numpy as np

from detmap.utils import InputWarning


def warn_of_scores(scores: Any, source: str) -> tuple[InputWarning, ...]:
    """Scores that are all the same, as a labelling tool may write them, mean nothing."""
    scores = np.asarray(scores, float)
    if not len(scores := scores[np.isfinite(scores)]) or scores.min() == scores.max():
        return ()
    message = (
        f"{source} has scores from {scores.min():g} to {scores.max():g}, which ground truth does "
        "not, and every row counted as an object. Are the arguments swapped, or are these a "
        "model's labels?"
    )
    return (InputWarning("ground-truth-has-scores", message),)
