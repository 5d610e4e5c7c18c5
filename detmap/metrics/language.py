"""Perplexity, of a distribution and of a language model."""

from typing import Any

import numpy as np

from detmap.metrics import _checks
from detmap.rates import ratio
from detmap.run import option
from detmap.utils import InputError

BLOCK_LOGITS = 1 << 20
# A log-softmax in half precision can round a certain token to just above 0.
LOG_PROBABILITY_SLACK = 1e-3


def cross_entropy(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Compute -Σ p ln q along the last axis, where 0 ln 0 is 0.

    With q = p it is the entropy in nats.
    """
    with np.errstate(divide="ignore"):
        return -(p * np.log(np.where(p > 0, q, 1))).sum(axis=-1)


def perplexity(probabilities: Any) -> Any:
    """Compute 2 to the power of a distribution's entropy in bits: its effective number of outcomes.

    For the probabilities that a model gave to a text's tokens, see `model_perplexity`.

    Parameters
    ----------
    probabilities : array-like of shape (k,) or (..., k)
        One distribution gives a float, and several give an array.

    Examples
    --------
    >>> round(perplexity([0.25, 0.25, 0.25, 0.25, 0]), 6)
    4.0
    """
    distributions = _checks.as_probabilities(probabilities, "probabilities")
    figures = np.exp(cross_entropy(distributions, distributions))
    return figures if figures.ndim else float(figures)


class Perplexity:
    """A language model's perplexity, fed batch by batch. Every token weighs the same.

    Parameters
    ----------
    ignore_index : int or None
        The target that marks padding.
    shift : bool
        Score the logits at each position against the next target, as a causal model needs when
        the targets are its own input.

    Attributes
    ----------
    tokens : int
        How many have been counted.

    Examples
    --------
    >>> meter = Perplexity()
    >>> round(meter.update([[0, 0, 0, 0], [9, 0, 0, 0]], [2, -100]), 6)
    4.0
    >>> meter.tokens
    1
    """

    def __init__(self, *, ignore_index: int | None = -100, shift: bool = False) -> None:
        if not isinstance(ignore_index, int | np.integer | None):
            raise InputError(f"ignore_index must be one token id or None, not {ignore_index!r}")
        self._ignore_index = ignore_index
        self._shift = shift
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        self.tokens = 0
        self._total_loss = 0.0

    def update(self, outputs: Any, targets: Any = None, *, mask: Any = None) -> float:
        """Count a batch and return its perplexity.

        Parameters
        ----------
        outputs : array-like
            With `targets`, logits of shape (..., vocabulary). Without, the natural logarithm of
            the probability that the model gave to each token, in any shape.
        targets : array-like of shape (...), optional
            Token ids.
        mask : array-like of shape (...), optional
            1 for a token and 0 for padding, as in an attention mask.
        """
        if targets is None:
            losses = self._losses_of_log_probabilities(outputs, mask)
        else:
            losses = self._losses_of_logits(outputs, targets, mask)
        total = float(losses.sum())
        self.tokens += len(losses)
        self._total_loss += total
        return _exp(ratio(total, len(losses)))

    def merge(self, *others: "Perplexity") -> "Perplexity":
        """Add what `others` have counted, and return this meter."""
        _checks.check_mergeable(others, Perplexity)
        for other in others:
            self.tokens += other.tokens
            self._total_loss += other._total_loss
        return self

    @property
    def loss(self) -> float:
        """The mean negative log-probability per token, in nats."""
        return ratio(self._total_loss, self.tokens)

    def compute(self) -> float:
        """Compute exp(loss) over every batch so far. NaN without tokens."""
        return _exp(self.loss)

    def _losses_of_log_probabilities(self, outputs: Any, mask: Any) -> np.ndarray:
        what = "log-probabilities"
        if self._shift:
            raise InputError(
                f"{option('shift', True)} lines logits up with targets; {what} need none"
            )
        values = _checks.as_numeric(outputs, what)
        counted = _counted(mask, values.shape)
        _checks.as_numbers(np.where(counted, values, 0), what, allow_infinite=True)
        if (positive := counted & (values > LOG_PROBABILITY_SLACK)).any():
            remedy = "none can be above 0. Take the log of probabilities; give logits their targets"
            _checks.raise_invalid(values, positive, what, remedy)
        return -values[counted].astype(np.float64)

    def _losses_of_logits(self, outputs: Any, targets: Any, mask: Any) -> np.ndarray:
        logits = _checks.as_numeric(outputs, "logits")
        ids = _checks.as_numbers(targets, "targets")
        ids = _checks.as_whole_numbers(ids, "targets", "expected token ids")
        if ids.ndim == 0 or logits.shape[:-1] != ids.shape:
            raise InputError(
                f"expected logits of shape (..., vocabulary) and targets of shape (...), "
                f"got {logits.shape} and {ids.shape}"
            )
        counted = _counted(mask, ids.shape)
        if self._shift:
            # After left padding, the first real token has no context to be predicted from.
            counted = counted[..., 1:] & counted[..., :-1]
            logits, ids = logits[..., :-1, :], ids[..., 1:]
        if self._ignore_index is not None:
            counted = counted & (ids != self._ignore_index)
        vocabulary = logits.shape[-1]
        if (outside := counted & ((ids < 0) | (ids >= vocabulary))).any():
            remedy = (
                f"the vocabulary has {vocabulary} tokens. If it is padding, set "
                f"{option('ignore_index')}"
            )
            _checks.raise_invalid(ids, outside, "targets", remedy)
        losses = _token_losses(logits, ids, counted)
        if (broken := np.isnan(losses)).any():
            _checks.raise_invalid(
                losses, broken, "logits", "that token's row has NaN or no finite maximum"
            )
        return losses[counted]


def model_perplexity(
    outputs: Any,
    targets: Any = None,
    *,
    mask: Any = None,
    ignore_index: int | None = -100,
    shift: bool = False,
) -> float:
    """Compute exp(-mean ln p(token)) for one batch.

    Arguments are as for `Perplexity` and its `update`.

    Examples
    --------
    >>> round(model_perplexity(np.log([0.5, 0.125])), 6)
    4.0
    """
    return Perplexity(ignore_index=ignore_index, shift=shift).update(outputs, targets, mask=mask)


def _token_losses(logits: np.ndarray, ids: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Compute -log-softmax at each counted target, in float64, a block of logits at a time."""
    losses = np.zeros(ids.shape)
    positions = np.argwhere(counted)
    step = BLOCK_LOGITS // (logits.shape[-1] + 1) + 1
    for start in range(0, len(positions), step):
        block = tuple(positions[start : start + step].T)
        rows = logits[block].astype(np.float64)
        with np.errstate(invalid="ignore"):
            rows -= rows.max(axis=1, keepdims=True)
        losses[block] = np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(len(rows)), ids[block]]
    return losses


def _counted(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    if mask is None:
        return np.ones(shape, bool)
    flags = _checks.as_numbers(mask, "mask")
    if flags.shape != shape:
        raise InputError(f"mask: expected the tokens' shape {shape}, got {flags.shape}")
    if (wrong := (flags != 0) & (flags != 1)).any():
        _checks.raise_invalid(flags, wrong, "mask", "expected 1 for a token and 0 for padding")
    return flags == 1


def _exp(loss: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(loss))
