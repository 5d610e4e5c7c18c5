"""Write results out: files whole or not at all, JSON with null for undefined, inert CSV."""

import contextlib
import io
import json
import math
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detmap.utils.exceptions import InputError, InputWarning

JSON_FORMAT_VERSION = 1  # of everything that `--json` prints
STANDARD_STREAM = "-"  # in place of a path, standard input or output
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Replace the file in one step, so that a failure leaves what was there."""
    content = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    target = Path(os.path.realpath(path))
    partial = target.parent / f".detmap-{os.urandom(6).hex()}.partial"
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(content)  # a pipe or a device cannot be replaced
        else:
            partial.write_bytes(content)
            with contextlib.suppress(OSError):  # a private file stays private
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def jsonable(value: Any) -> Any:
    """Plain Python values, with None in place of NaN and infinities."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, InputWarning):
        return value._asdict()
    if isinstance(value, Mapping):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(document: Any) -> str:
    return json.dumps(jsonable(document), allow_nan=False)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which an apostrophe keeps a spreadsheet from running a name as a formula."""
    import csv

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS)
        return f"'{value}" if is_formula else jsonable(value)

    text = io.StringIO()
    csv.writer(text).writerows([map(cell, row) for row in [header, *rows]])
    return text.getvalue()
