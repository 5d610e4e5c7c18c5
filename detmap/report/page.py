"""Fill in the templates. They show the summary, and the script adds the explorer below it."""

import base64
import functools
import hashlib
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any
from urllib.parse import urlencode

import jinja2
import numpy as np

from detmap import display
from detmap.analysis.plots import ERROR_MEANINGS, ERROR_NAMES
from detmap.challenges import challenge_of
from detmap.native import parallel_map
from detmap.report.names import without_folders
from detmap.report.pictures import PictureRequest
from detmap.run import current_run
from detmap.utils import InputWarning, __version__, pluralize


def render(
    template: str,
    data: dict[str, Any],
    request: PictureRequest,
    sources: Sequence[str],
    applied: Mapping[str, Any],
    warnings: Sequence[InputWarning],
    **context: Any,
) -> str:
    """Fill in a page. Its options and warnings are shown without the folders of any input."""
    paths = [*sources, *current_run().files_read(), *request.paths]
    options, script = display.option_sections(applied), _static("explorer.js")
    return (
        _environment()
        .get_template(template)
        .render(
            context,
            applied=[without_folders(str(each), paths) for each in options],
            warnings=[(code, without_folders(message, paths)) for code, message in warnings],
            has_links=request.prefix is not None,
            data=script_json(data),
            style=_static("explorer.css"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": lambda value: _typeset(display.cell(value)),
        "signed": lambda value: _typeset("-" if math.isnan(value) else f"{value:+.3f}"),
        "share": lambda value: "0%" if math.isnan(value) else f"{min(max(value, 0), 1):.1%}",
        "counted": pluralize,
    }
    environment.tests["nan"] = math.isnan
    environment.globals |= {
        "version": __version__,
        "error_names": ERROR_NAMES,
        "error_meanings": ERROR_MEANINGS,
        "threshold_text": lambda protocol, iou: challenge_of(protocol).threshold_text(
            protocol, iou
        ),
        "address": lambda state: f"#{urlencode(state)}",
    }
    return environment


def _typeset(number: str) -> str:
    return "\N{EN DASH}" if number == display.UNDEFINED else number.replace("-", "\N{MINUS SIGN}")


# ---- Packing -------------------------------------------------------------------------------------
#
# The page's data as JSON, with each array compressed. explorer/src/model/data.ts unpacks it.


def pack(array: np.ndarray) -> dict[str, str]:
    """Pack the first bytes of all values, then the second, and so on: such planes deflate well."""
    values = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    planes = values.view(np.uint8).reshape(-1, values.itemsize).T
    # Columns have few repeated strings, so the search for them would cost time and save nothing.
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    deflated = deflater.compress(planes.tobytes()) + deflater.flush()
    return {"dtype": array.dtype.name, "planes": base64.b64encode(deflated).decode()}


def script_json(document: Any) -> str:
    """Write JSON that can stand inside a script element, whatever its names hold."""
    arrays: list[np.ndarray] = []
    json.dumps(document, default=arrays.append)
    packed = dict(zip(map(id, arrays), parallel_map(pack, arrays), strict=True))
    text = json.dumps(
        document, default=lambda array: packed[id(array)], separators=(",", ":"), allow_nan=False
    )
    return text.replace("<", "\\u003c")
