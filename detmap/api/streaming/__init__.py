"""Scoring batch by batch.

`batch` holds the images seen so far, `settings` the rules that they are scored by, `storage` their
form as bytes, and `ranks` the exchange of those bytes between processes. `padding` finds the images
that a sampler repeated. `reporting`, `trainer` and `trainer_labels` serve `detmap.torch`.
"""

from detmap.api.streaming.evaluator import Evaluator

__all__ = ["Evaluator"]
