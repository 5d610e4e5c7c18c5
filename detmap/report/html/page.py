"""Fill in the templates. They show the summary, and the script adds the explorer below it."""

import base64
import functools
import hashlib
import math
from importlib import resources
from typing import Any
from urllib.parse import urlencode

import jinja2

from detmap import display
from detmap.display import overview
from detmap.report.excerpts import ERROR_MEANINGS, ERROR_NAMES
from detmap.report.html.packing import script_json
from detmap.utils import __version__


def render(data: dict[str, Any], **context: Any) -> str:
    script = _static("explorer.js")
    return (
        _environment()
        .get_template("page.html")
        .render(
            context,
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
        "counted": overview.pluralize,
    }
    environment.tests["nan"] = math.isnan
    environment.globals |= {
        "version": __version__,
        "error_names": ERROR_NAMES,
        "error_meanings": ERROR_MEANINGS,
        "threshold_text": overview.threshold_text,
        "address": lambda state: f"#{urlencode(state)}",
    }
    return environment


def _typeset(number: str) -> str:
    return "\N{EN DASH}" if number == display.UNDEFINED else number.replace("-", "\N{MINUS SIGN}")
