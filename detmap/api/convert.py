"""`detmap.convert`."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from detmap.api import public, record_applied, recorded_options, spell_warnings
from detmap.api.export import NOT_CONVERTED, gather
from detmap.data.options import Options, Side
from detmap.display import Printable, Section
from detmap.display.overview import pluralize
from detmap.geometry import geometry
from detmap.io import read_side, require_scores
from detmap.io.writers.read_back import differences
from detmap.keywords import SCORING_ONLY, WRITERS, Keywords, PathLike, flag_of
from detmap.native import use_threads
from detmap.parsing import gc_paused
from detmap.utils import InputError, InputWarning
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable, write_atomically, write_folder

if TYPE_CHECKING:
    from typing_extensions import Unpack

DETECTION_LAYOUT = ("dt_format", "dt_boxes", "score_position")
DETECTIONS_ONLY = (*DETECTION_LAYOUT, "dt_names", "min_score", "nms")
HOLD_3D = ("coco", "csv")


@dataclass(frozen=True, repr=False)
class Conversion(Printable):
    """What `detmap.convert` wrote. The warnings say what the format could not hold."""

    path: str
    format: str
    side: Side
    counts: dict[str, int]  # of `images`, `classes`, and `objects` or `detections`
    warnings: list[InputWarning]

    def to_dict(self) -> dict[str, Any]:
        """What `detmap convert --json` prints."""
        return jsonable({"format_version": JSON_FORMAT_VERSION, **vars(self)})

    def _sections(self, most_rows: int | None) -> list[Section]:
        nouns = ("image", "class", "object" if self.side == "gt" else "detection")
        counts = ", ".join(map(pluralize, self.counts.values(), nouns))
        return [f"Wrote {self.path} ({self.format}): {counts}."]


@public(Keywords, passes_over=SCORING_ONLY)
def convert(
    source: Any,
    to: Literal["coco", "yolo", "voc", "csv"],
    output: PathLike,
    *,
    side: Side | None = None,
    gt: Any = None,
    **options: "Unpack[Keywords]",
) -> Conversion:
    """Write labels or detections, in any format that detmap reads, in another.

    Parameters
    ----------
    source
        The labels or the detections, as `evaluate` takes them.
    to, output
        "coco" and "csv" write a file. "yolo" and "voc" write a folder, which must be new or empty.
    side
        "gt" for labels or "dt" for detections. By default, whatever has scores is detections.
    gt
        For detections: the ground truth, whose ids, names and image sizes they are to take.
    **options
        Those of `detmap.evaluate` that choose and read the input.

    Examples
    --------
    >>> import detmap, os, tempfile
    >>> folder = os.path.join(tempfile.mkdtemp(), "voc")
    >>> detmap.convert("fixtures/sample/gt.json", to="voc", output=folder).counts["classes"]
    6
    """
    resolved = Options.of(options)
    _check_arguments(to, side, resolved)
    with use_threads(resolved.threads), gc_paused():
        side = side or ("dt" if gt is not None else _guess_side(source, resolved))
        if side == "gt":  # so that one config can serve both sides
            resolved = resolved._replace(**dict.fromkeys(DETECTIONS_ONLY))
        export, notes = gather(source, side, gt, to, resolved)
        written = importlib.import_module(f"detmap.io.writers.{WRITERS[to]}").write(export)
        misread = differences(export, written)
        counts = {"images": len(export.images.ids), "classes": len(export.classes.ids)}
        counts["objects" if side == "gt" else "detections"] = len(export.table)
        del export
    losses = [f"{to} cannot hold {each}." for each in written.losses]
    losses += [f"detmap would read this {to} back {each}." for each in misread]
    notes += [InputWarning(NOT_CONVERTED, each) for each in losses]
    warnings = resolved.screen(spell_warnings(notes))
    if isinstance(written.content, Mapping):
        write_folder(output, written.content)
    else:
        write_atomically(output, written.content)
    record_applied(recorded_options(resolved))
    return Conversion(os.fspath(output), to, side, counts, warnings)


def _check_arguments(to: str, side: str | None, options: Options) -> None:
    if to not in WRITERS:
        raise InputError(f"cannot convert to {to!r}; choose from {', '.join(WRITERS)}")
    if side not in (None, "gt", "dt"):
        raise InputError(f'side must be "gt" or "dt"; got {side!r}')
    if refused := [name for name in SCORING_ONLY if getattr(options, name) not in (None, False)]:
        raise InputError(f"{flag_of(refused[0])} is for scoring, and does not apply to convert")
    if options.protocol.iou_type == "boundary":
        raise InputError("convert does not write boundary shapes. Give --iou-type segm.")
    if geometry(options.protocol.iou_type).is_ground_plan and to not in HOLD_3D:
        raise InputError(f"{to} cannot hold 3D boxes. Convert them to {' or '.join(HOLD_3D)}.")


def _guess_side(source: Any, options: Options) -> Side:
    """If the source is neither, the error is that of the side which the options describe."""
    has_layout = any(getattr(options, name) is not None for name in DETECTION_LAYOUT)
    if has_layout and _has_scores(source, options):
        return "dt"
    try:
        labels = read_side(source, "gt", options)
    except InputError as as_labels:
        try:
            require_scores(read_side(source, "dt", options))
        except InputError:
            if any(getattr(options, name) is not None for name in DETECTIONS_ONLY):
                raise
            raise as_labels from None
        return "dt"
    if labels.origin.is_per_image and len(labels.table) and _has_scores(source, options):
        return "dt"  # arrays' reader passes over the scores of labels without a note
    return "dt" if "ground-truth-has-scores" in dict(labels.notes) else "gt"


def _has_scores(source: Any, options: Options) -> bool:
    try:
        require_scores(read_side(source, "dt", options))
    except InputError:
        return False
    return True
