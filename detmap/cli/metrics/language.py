"""`detmap metrics perplexity`."""

import argparse

import numpy as np

from detmap import metrics
from detmap.cli.metrics import CommandOutput, cell
from detmap.metrics import _checks, _files
from detmap.utils import InputError

LOG_PROBABILITIES = ("log_probabilities", "log_probs", "logprobs", "log_prob", "logprob")


def perplexity(args: argparse.Namespace) -> CommandOutput:
    arrays = _files.read(args.first)
    masked, targeted = arrays.find(["mask", "attention_mask"]), arrays.find(_files.LABELS)
    mask = _files.read(args.mask).array() if args.mask else arrays.named.get(masked or "")
    targets = _files.read(args.second).array() if args.second else arrays.named.get(targeted or "")
    outputs = arrays.without(masked, targeted)
    if args.log_probabilities or (arrays.find(LOG_PROBABILITIES) and not arrays.find(["logits"])):
        values, targets = outputs.array(LOG_PROBABILITIES), None
    elif targets is not None:
        values = outputs.array(["logits"])
    else:
        return _distribution_perplexity(outputs.array(_files.PROBABILITIES))
    meter = metrics.Perplexity(ignore_index=args.ignore_index, shift=args.shift)
    figure = meter.update(values, targets, mask=mask)
    text = f"Perplexity {cell(figure)} over {meter.tokens} tokens (loss {cell(meter.loss)} nats)"
    return {"perplexity": figure, "loss": meter.loss, "tokens": meter.tokens}, text


def _distribution_perplexity(values: np.ndarray) -> CommandOutput:
    if (_checks.as_numbers(values, "probabilities", allow_infinite=True) < 0).any():
        raise InputError(
            "a distribution has no negative values. For tokens' log-probabilities add "
            "`log_probabilities`; for logits, give the targets as a second file"
        )
    figures = np.ravel(metrics.perplexity(values)).tolist()
    text = "\n".join(f"Perplexity {cell(figure)}" for figure in figures)
    return {"perplexity": figures[0] if len(figures) == 1 else figures}, text
