"""The HTML report: one file that needs no server and asks for nothing outside itself.

model      one detector's analyses, in the form that the page shows
gallery    which images to show, and the shapes to draw on them
pictures   image files, read only from inside one folder
templates  the page, in Jinja; every name is escaped there
static     its styles and scripts, which see only numbers
"""

import base64
import functools
import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import PurePath
from typing import Any

import jinja2
import numpy as np

import detmap
from detmap.analysis.bootstrap import Bootstrap, Interval, find_intervals
from detmap.analysis.compare import Comparison, compare_scorings, joint_warnings, require_comparable
from detmap.analysis.errors import MEANINGS
from detmap.analysis.evaluation import Evaluation
from detmap.display import overview, terminal
from detmap.display.printable import Printable
from detmap.report.excerpts import ERROR_NAMES
from detmap.report.html.gallery import make_gallery
from detmap.report.html.model import Model, curve_ious, slider_positions
from detmap.report.pictures import PictureFolder
from detmap.utils.exceptions import InputWarning, raise_on_warnings
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable, write_atomically

RESAMPLES, FEWER_RESAMPLES = 1000, 200
MANY_DETECTIONS = 100_000
MAX_LISTED_CLASSES = 15_000  # each takes about 2 KB of the page
STYLES = ("page.css", "figures.css", "print.css")
SCRIPTS = ("charts.js", "classes.js", "confidence.js", "page.js")


@dataclass(frozen=True, repr=False)
class Report(Printable):
    """A report that was written. `warnings` are those on the page, the gallery's included."""

    path: str
    warnings: list[InputWarning]

    def to_dict(self) -> dict[str, Any]:
        """What `detmap report --json` prints."""
        document = {"path": self.path, "warnings": self.warnings}
        return jsonable({"format_version": JSON_FORMAT_VERSION, **document})

    def _sections(self, most_rows: int | None) -> list[terminal.Section]:
        # The command line writes warnings on standard error instead.
        return [f"Wrote {self.path}", *map(str, self.warnings if most_rows else [])]


def write_report(
    path: str | os.PathLike[str],
    evaluations: Sequence[Evaluation],
    *,
    images: str | os.PathLike[str] | None = None,
    title: str | None = None,
    resamples: int | None = None,
    level: float = 0.95,
    seed: int = 0,
    strict: bool = False,
) -> Report:
    """Report on one model or two. `Result.report` documents the options."""
    folder = None if images is None else PictureFolder(images)
    if resamples is None:
        is_large = (
            sum(len(each.scoring.dataset.detections) for each in evaluations) > MANY_DETECTIONS
        )
        resamples = FEWER_RESAMPLES if is_large else RESAMPLES
    bootstrap = Bootstrap(resamples, level, seed)
    comparison = None
    if len(evaluations) == 2:
        first, second = evaluations
        require_comparable(first.scoring, second.scoring)
        joint = joint_warnings(first.warnings, second.warnings)
        comparison = compare_scorings(first.scoring, second.scoring, bootstrap, joint)
    models = _models(evaluations, comparison, bootstrap)
    galleries = [] if folder is None else [make_gallery(model, folder) for model in models]
    warnings = [*(comparison or evaluations[0]).warnings, *(folder.warnings() if folder else [])]
    raise_on_warnings(warnings if strict else [])
    page = _render(
        models,
        comparison=comparison,
        reach=_reach(comparison),
        bootstrap=bootstrap,
        galleries=galleries,
        warnings=warnings,
        title=title or ("Detection report" if comparison is None else "Detector comparison"),
    )
    write_atomically(path, page)
    return Report(os.fspath(path), warnings)


def _models(
    evaluations: Sequence[Evaluation], comparison: Comparison | None, bootstrap: Bootstrap
) -> list[Model]:
    if comparison is None:
        intervals = find_intervals(evaluations[0].scoring, bootstrap)
        return [Model("A", evaluations[0], intervals.map, intervals.per_class)]
    contrasts = comparison.per_class.items()
    return [
        Model("A", evaluations[0], comparison.a, {name: each.a for name, each in contrasts}),
        Model("B", evaluations[1], comparison.b, {name: each.b for name, each in contrasts}),
    ]


def _reach(comparison: Comparison | None) -> float:
    """How far from zero the axis of differences must run."""
    contrasts = [] if comparison is None else list(comparison.per_class.values())
    bounds = np.abs([each.difference for each in contrasts])
    return float(np.nanmax(bounds, initial=0)) or 1


def _render(models: list[Model], **context: Any) -> str:
    protocol = models[0].protocol
    occurring = list(dict.fromkeys(name for model in models for name in model.occurring))
    class_names = _commonest(occurring, models[0])
    positions, truth = slider_positions(models), models[0].dataset.object_origin.source
    numbers = {
        "overlap": overview.overlap_name(protocol),
        "thresholds": curve_ious(protocol),
        "recall": protocol.recall_levels,
        "positions": positions,
    }
    script = _static(SCRIPTS)
    page = _environment().get_template("page.html")
    return page.render(
        context,
        models=models,
        protocol=protocol,
        overlap=f"{overview.overlap_name(protocol)}\N{NO-BREAK SPACE}{models[0].errors.iou:g}",
        truth=truth,
        short_names=_short_names([truth, *(model.source for model in models)]),
        class_names=class_names,
        class_count=len(occurring),
        positions=positions,
        data=jsonable(numbers) | {"models": [each.data(class_names, positions) for each in models]},
        style=_static(STYLES),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _commonest(names: list[str], model: Model) -> list[str]:
    """The classes that the table lists, in their own order."""
    objects = {name: row["objects"] for name, row in model.per_class.items()}
    listed = set(sorted(names, key=lambda name: -objects.get(name, 0))[:MAX_LISTED_CLASSES])
    return [name for name in names if name in listed]


def _short_names(sources: Sequence[str]) -> dict[str, str]:
    """Each path's last part, with as many of its folders as tell it from the others."""
    parts = {source: PurePath(source).parts or (source,) for source in sources}
    names = {}
    for source, own in parts.items():
        others = [each for each in parts.values() if each != own]
        depth = 1
        while depth < len(own) and any(each[-depth:] == own[-depth:] for each in others):
            depth += 1
        names[source] = str(PurePath(*own[-depth:]))
    return names


def _static(names: Sequence[str]) -> str:
    folder = resources.files(__package__) / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "figure": lambda value: _typeset(terminal.cell(value)),
        "signed": lambda value: _typeset("-" if math.isnan(value) else f"{value:+.3f}"),
        "short": _short_count,
        "share": lambda value: "0%" if math.isnan(value) else f"{min(max(value, 0), 1):.1%}",
        "counted": overview.pluralize,
    }
    environment.tests["nan"] = math.isnan
    environment.globals |= {
        "version": detmap.__version__,
        "error_names": ERROR_NAMES,
        "error_meanings": MEANINGS,
        "no_interval": Interval(math.nan, math.nan, math.nan),
    }
    return environment


def _short_count(count: int) -> str:
    """At most four characters, for a cell of the matrix."""
    if count < 1000:
        return str(count)
    amount, unit = (count / 1e3, "k") if count < 999_500 else (count / 1e6, "M")
    return f"{amount:.{1 if amount < 9.95 else 0}f}{unit}"


def _typeset(number: str) -> str:
    return "\N{EN DASH}" if number == terminal.UNDEFINED else number.replace("-", "\N{MINUS SIGN}")
