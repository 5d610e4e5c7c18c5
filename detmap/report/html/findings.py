"""The audit's findings, for the page's review of labels."""

from typing import NamedTuple

from detmap.analysis.audit import KINDS, find_label_errors
from detmap.protocols import supports
from detmap.report.html.model import Model
from detmap.report.html.names import shown_names
from detmap.report.html.rows import NO_ROW, ModelRows
from detmap.utils.output import csv_text

MAX_FINDINGS = 2000
# Each kind's name, its meaning, and the suggestion, in which {} is the model's class.
WORDING = {
    "missing": ("Missing label", "An object seems to have no label", "Add a label of {}."),
    "wrong-class": (
        "Other class",
        "A label seems to name the wrong class",
        "Change the class to {}.",
    ),
    "misplaced": (
        "Misplaced",
        "A label seems to lie beside its object",
        "Move it to the detection.",
    ),
    "spurious": ("Spurious", "A label seems to mark no object", "Remove the label."),
    "duplicate": ("Repeated", "A label seems to repeat another", "Remove the label."),
}


class Finding(NamedTuple):
    """In the page's numbering."""

    kind: str
    suspicion: float
    image: int
    label: int
    object: int
    detection: int
    otherObject: int  # noqa: N815
    suggestion: str
    csv: str


class Findings(NamedTuple):
    first: list[Finding]
    total: int
    header: str


def findings(model: Model, rows: ModelRows) -> Findings:
    if not supports(model.protocol, "audit"):
        return Findings([], 0, "")
    audit, dataset = find_label_errors(model.at_iou), model.dataset
    table, classes = audit.table.take(slice(MAX_FINDINGS)), shown_names(model.rows.class_names)
    cells = {name: table.column(name) for name in table.columns}
    cells["image"] = shown_names(cells["image"])
    ids = iter(shown_names([each for each in cells["image_id"] if isinstance(each, str)]))
    cells["image_id"] = [next(ids) if isinstance(each, str) else each for each in cells["image_id"]]
    found = audit.suspects.take(slice(MAX_FINDINGS))
    columns = (
        found.kind,
        found.suspicion,
        found.object_row,
        found.detection_row,
        found.other_object_row,
    )
    suspects = zip(*(column.tolist() for column in columns), strict=True)
    first, kinds = [], list(KINDS)
    for line, suspect in zip(zip(*cells.values(), strict=True), suspects, strict=True):
        kind, suspicion, gt_row, dt_row, other_row = suspect
        own, row = (dataset.detections, dt_row) if gt_row == NO_ROW else (dataset.objects, gt_row)
        suggested = "" if dt_row == NO_ROW else classes[dataset.detections.label[dt_row]]
        first.append(
            Finding(
                kind=kinds[kind],
                suspicion=suspicion,
                image=int(rows.image_of[own.image[row]]),
                label=int(rows.label_of[own.label[row]]),
                object=int(rows.object_of[gt_row]),
                detection=int(rows.detection_of[dt_row]),
                otherObject=int(rows.object_of[other_row]),
                suggestion=WORDING[kinds[kind]][2].format(suggested),
                csv=_csv_line(line),
            )
        )
    return Findings(first, len(audit), _csv_line(tuple(cells)))


def _csv_line(cells: tuple) -> str:
    return csv_text(cells, []).removesuffix("\r\n")
