"""`detmap eval --verify`: confirm a result with pycocotools, on the user's own data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from detmap import display
from detmap.challenges import require_support
from detmap.display import Presentable
from detmap.engine.summary import MetricValue
from detmap.joining import join
from detmap.keywords import LEFT_OUT
from detmap.options import Options, with_sizes
from detmap.pipeline import Evaluation, read_detections, read_side, selection_mask
from detmap.protocols import resolve_protocol
from detmap.run import option
from detmap.utils import InputError
from detmap.verification import reference
from detmap.verification.reference import FAULTS, ReferenceInput

IOU_TYPES = ("bbox", "segm", "keypoints")
TOLERANCE = 1e-12
# Recorded options under which pycocotools can still read the original files.
NO_EDITS = {"allow", "sizes", "only_images", "only_classes", "class_agnostic", LEFT_OUT}

Values = dict[str, float]


@dataclass(frozen=True, repr=False)
class Verification(Presentable):
    """Both tools' figures by name. Undefined is NaN."""

    _rows_key = None

    ours: Values
    theirs: Values
    converted_because: str | None  # None if pycocotools read the original files
    faults: Mapping[str, str]  # those of pycocotools that moved its figures: code to description
    corrected: Values  # its figures without those faults

    @property
    def passed(self) -> bool:
        return _agree(self.ours, self.corrected)

    def _document(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "pycocotools_version": reference.version(),
            "input": "converted" if self.converted_because else "original",
            "detmap": self.ours,
            "pycocotools": self.theirs,
            "difference": _differences(self.ours, self.theirs),
            "faults": [{"code": code, "message": text} for code, text in self.faults.items()],
            "pycocotools_without_faults": self.corrected if self.faults else None,
        }

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        source = "the original files"
        if self.converted_because:
            source = f"COCO records that detmap made, because {self.converted_because}"
        columns = {"detmap": self.ours, "pycocotools": self.theirs}
        texts = {title: [_digits(each) for each in at.values()] for title, at in columns.items()}
        differences = _differences(self.ours, self.theirs).values()
        texts["difference"] = [
            f"{each:+.6f}" if abs(each) >= 1e-6 else _tiny(each) for each in differences
        ]
        if self.faults:
            texts["without its faults"] = [_digits(each) for each in self.corrected.values()]
        rows = list(zip(self.ours, *texts.values(), strict=True))
        return [
            f"pycocotools {reference.version()} ran on {source}.",
            display.TextTable(("figure", *texts), rows),
            *(f"A fault in pycocotools: {text}" for text in self.faults.values()),
            self._conclusion(),
        ]

    def _conclusion(self) -> str:
        if not self.passed:
            return "Not confirmed: the figures differ, and no known fault explains it."
        is_exact = not any(_differences(self.ours, self.corrected).values())
        how = "bit for bit" if is_exact else f"to {TOLERANCE:g}"
        rerun = "run again without that, " if self.faults else ""
        return f"Confirmed: {rerun}pycocotools agrees {how}."


def verify(evaluation: Evaluation, gt: Any, dt: Any) -> Verification:
    """Compare an evaluation of `gt` and `dt` with pycocotools'."""
    options, protocol = evaluation.options, evaluation.scoring.protocol
    metrics = evaluation.scoring.summary.metric_values
    _require_coco_rules(options)
    dataset = evaluation.unfiltered
    request = reference.Selection(
        protocol,
        selection_mask(dataset.images, options.only_images),
        selection_mask(dataset.classes, options.only_classes),
        bool(options.class_agnostic),
        dataset.constants.get("sigmas"),
    )
    converted_because = None
    try:
        if edits := sorted(evaluation.applied.keys() - NO_EDITS):
            raise reference.UnreadableError(f"it has no {option(edits[0])}")
        if units := [name for name in ("gt_units", "dt_units") if getattr(options, name)]:
            raise reference.UnreadableError(f"it has no {option(units[0])}")
        job = reference.original(gt, dt, dataset, request)
        theirs = reference.figures(job, metrics)
    except reference.UnreadableError as reason:
        converted_because = str(reason)
        objects = read_side(gt, "gt", options)
        sides = objects, read_detections(dt, objects, options)
        job = reference.converted(join(*sides, options), dataset, request)
        try:
            theirs = reference.figures(job, metrics)
        except reference.UnreadableError as error:
            raise InputError(f"{option('verify', True)}: even as COCO records, {error}") from error
    # Without pixels, pycocotools calls every object small.
    names = [each.name for each in metrics if dataset.in_pixels or not each.spec.size]
    ours = {each.name: each.value for each in metrics if each.name in names}
    faults, corrected = _explain(job, metrics, ours, theirs)
    theirs, corrected = ({name: each[name] for name in names} for each in (theirs, corrected))
    return Verification(ours, theirs, converted_because, faults, corrected)


def _require_coco_rules(options: Options) -> None:
    protocol = options.protocol
    require_support(protocol, "verify", option("verify", True))
    if protocol.iou_type not in IOU_TYPES:
        raise InputError(
            f"{option('verify', True)} runs pycocotools, which has no {protocol.iou_type} overlap; "
            f"it has {', '.join(IOU_TYPES)}."
        )
    coco = resolve_protocol(
        "coco", protocol.iou_type, protocol.iou_thresholds, protocol.max_dets[0]
    )
    if protocol != with_sizes(
        coco.derive(protocol.name, max_dets=protocol.max_dets), options.sizes
    ):
        raise InputError(
            f"{option('verify', True)} runs pycocotools, which has only COCO's rules, not those of "
            f"{protocol.name}. Verify under {option('protocol', 'coco')}."
        )


def _explain(
    job: ReferenceInput, metrics: list[MetricValue], ours: Values, theirs: Values
) -> tuple[dict[str, str], Values]:
    """Remove pycocotools' faults one by one, and name only those whose removal moves a figure."""
    faults = {}
    for fault in FAULTS:
        if _agree(ours, theirs):
            break
        if (repaired := fault.remove(job)) is not None:
            job, before, theirs = repaired, theirs, reference.figures(repaired, metrics)
            if not _agree(before, theirs):
                faults[fault.code] = fault.description
    return faults, theirs


def _differences(ours: Values, theirs: Values) -> Values:
    """Subtract their figures from ours.

    Gives 0 where both are undefined, and NaN where only one is.
    """
    return {
        name: 0.0 if math.isnan(value) and math.isnan(theirs[name]) else value - theirs[name]
        for name, value in ours.items()
    }


def _agree(ours: Values, theirs: Values) -> bool:
    return all(abs(each) <= TOLERANCE for each in _differences(ours, theirs).values())


def _digits(value: float) -> str | None:
    return None if math.isnan(value) else f"{value:.12f}"


def _tiny(difference: float) -> str | None:
    if math.isnan(difference):
        return None
    return "0" if abs(difference) == 0 else f"{difference:+.15f}"
