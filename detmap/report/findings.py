"""The audit's findings, for the page's review of labels."""

from typing import NamedTuple

from detmap.analysis.audit import Audit, find_label_errors
from detmap.analysis.audit.kinds import KINDS
from detmap.analysis.matches import NO_ROW
from detmap.challenges import supports
from detmap.display.rows import csv_text
from detmap.report.model import Model
from detmap.report.names import shown_names, shown_values
from detmap.report.rows import ModelRows

MAX_FINDINGS = 2000
# Each kind's name, its meaning, and a question that offers the fix. {} is the model's class.
WORDING = {
    "missing": ("Missing label", "An object seems to have no label", "Add a label of {} here?"),
    "wrong-class": (
        "Other class",
        "A label seems to name the wrong class",
        "Change this label's class to {}?",
    ),
    "misplaced": (
        "Misplaced",
        "A label seems to lie beside its object",
        "Move this label to the detection?",
    ),
    "spurious": ("Spurious", "A label seems to mark no object", "Remove this label?"),
    "duplicate": ("Repeated", "A label seems to repeat another", "Remove the repeated label?"),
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
    question: str
    key: str  # what its decision is stored under
    csv: str


class Findings(NamedTuple):
    first: list[Finding]
    total: int
    header: str
    fingerprint: str  # the text whose hash names the stored decisions


def findings(model: Model, rows: ModelRows) -> Findings:
    """List the first findings, each with the key of its decision.

    A browser stores decisions by row number, under a hash of the audit's table without the search
    for habits, and without `units`. That table is therefore part of the stored format, and must not
    change. A finding that it lacks has a key made of its kind, its label and its detection.
    """
    if not supports(model.protocol, "audit"):
        return Findings([], 0, "", "")
    audit, dataset = find_label_errors(model.at_iou), model.dataset
    keyed = find_label_errors(model.at_iou, seeks_habits=False)
    keys = {each[:3]: str(row) for row, each in enumerate(_suspects(keyed))}
    header, *lines = _csv_lines(audit)
    first, kinds, classes = [], list(KINDS), shown_values(model.rows.class_names)
    for line, suspect in zip(lines, _suspects(audit), strict=True):
        kind, gt_row, dt_row, other_row, suspicion = suspect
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
                question=WORDING[kinds[kind]][2].format(suggested),
                key=keys.get(suspect[:3], f":{kinds[kind]}:{gt_row}:{dt_row}"),
                csv=line,
            )
        )
    return Findings(first, len(audit), header, "".join(_csv_lines(keyed, "units")[1:]))


def _suspects(audit: Audit) -> list[tuple]:
    """Give the first findings. The first three values of each tell it from all others."""
    found = audit.suspects.take(slice(MAX_FINDINGS))
    columns = (
        found.kind,
        found.object_row,
        found.detection_row,
        found.other_object_row,
        found.suspicion,
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _csv_lines(audit: Audit, *omitted: str) -> list[str]:
    """Give the header and the first findings, with no absolute path in the images' names."""
    table = audit.table.take(slice(MAX_FINDINGS))
    cells = {name: table.column(name) for name in table.columns if name not in omitted}
    cells["image"] = shown_names(cells["image"])
    ids = iter(shown_names([each for each in cells["image_id"] if isinstance(each, str)]))
    cells["image_id"] = [next(ids) if isinstance(each, str) else each for each in cells["image_id"]]
    lines = [tuple(cells), *zip(*cells.values(), strict=True)]
    return [csv_text(line, []).removesuffix("\r\n") for line in lines]
