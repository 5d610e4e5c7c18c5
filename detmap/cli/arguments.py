"""Complete a command's arguments from the files that they name, and check its outputs early."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from detmap.api.options import expand_values
from detmap.data.keywords import OPTIONS, flag_of
from detmap.utils.exceptions import InputError
from detmap.utils.output import STANDARD_STREAM, note_input, require_not_input

OUTPUTS = (
    "output",
    "csv",
    "save",
    "changes",
    "plot",
    "table",
    "coco",
)  # flags that name a file to write
INPUTS = ("gt", "dt", "dt2", "a", "b", "first", "second", "source")


def complete(
    args: argparse.Namespace, words: Sequence[str], parser: argparse.ArgumentParser
) -> argparse.Namespace:
    if getattr(args, "config", None) is not None:
        args = _with_config(args, words, parser)
    args = argparse.Namespace(**expand_values(vars(args)))
    inputs, outputs = _paths(args, INPUTS), _paths(args, OUTPUTS)
    if list(inputs.values()).count(STANDARD_STREAM) > 1:
        raise InputError("only one input can be -, which is standard input")
    for path in [*inputs.values(), *getattr(args, "models", ())]:
        note_input(path)
    if getattr(args, "json", False) and STANDARD_STREAM in outputs.values():
        outputs["json"] = STANDARD_STREAM
    targets: dict[str, str] = {}
    for name, path in outputs.items():  # before any work, and before any of them is written
        require_not_input(path)
        if (other := targets.setdefault(os.path.realpath(path), name)) != name:
            place = "standard output" if path == STANDARD_STREAM else path
            raise InputError(f"{flag_of(other)} and {flag_of(name)} cannot both write to {place}")
    args.writes_stdout = STANDARD_STREAM in outputs.values()
    return args


def _paths(args: argparse.Namespace, names: Sequence[str]) -> dict[str, str]:
    return {name: path for name in names if isinstance(path := getattr(args, name, None), str)}


def _with_config(
    args: argparse.Namespace, words: Sequence[str], parser: argparse.ArgumentParser
) -> argparse.Namespace:
    """A flag wins over the file. The command's own keys go through its parser, as flags would."""
    from detmap.api.config import read_config

    stored = read_config(args.config)
    given = {word.partition("=")[0] for word in words}
    flags = [
        word
        for name, value in stored.items()
        if name not in OPTIONS and name in args and flag_of(name) not in given
        for word in _as_flags(flag_of(name), value)
    ]
    args = parser.parse_args([words[0], *flags, *words[1:]])
    for name in stored.keys() & OPTIONS.keys():
        if name in args and getattr(args, name) is None:
            setattr(args, name, stored[name])
    return args


def _as_flags(flag: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag] * value
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, each in value.items()]
    return [f"{flag}={','.join(map(str, value)) if isinstance(value, list) else value}"]
