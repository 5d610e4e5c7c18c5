"""Everything that the page's script reads. explorer/src/model/data.ts has the same names."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detmap.analysis.audit import TRAINING_IMAGES
from detmap.analysis.compare import Comparison
from detmap.analysis.errors.tide import ERROR_KINDS
from detmap.analysis.plots import ERROR_MEANINGS, ERROR_NAMES
from detmap.analysis.slices import image_groups
from detmap.analysis.tags import image_attributes
from detmap.analysis.thresholds.result import FEW_OBJECTS
from detmap.challenges import challenge_of
from detmap.data import Dataset, Images
from detmap.geometry import overlap_name
from detmap.native import FloatGrid
from detmap.report.findings import WORDING, findings
from detmap.report.model import Model
from detmap.report.names import shown_values
from detmap.report.pictures import picture_order
from detmap.report.rows import PageRows
from detmap.report.scenes import Scenes
from detmap.run import option
from detmap.utils import InputError, InputWarning, as_list

Slices = Mapping[str, Sequence[int]]


class Payload:
    def __init__(self, models: Sequence[Model], slices: Sequence[Slices]) -> None:
        self.models, self.slices, self.page = models, slices, PageRows(models)
        self.slice_names = list(dict.fromkeys(name for own in slices for name in own))
        self.findings = [findings(*each) for each in zip(models, self.page.models, strict=True)]
        tables = [self.page.objects, *(each.detections for each in self.page.models)]
        names, sizes = self.page.image_names, self._stated_sizes()
        self.scenes = Scenes(models[0].dataset, names, sizes, tables, self._picture_order)
        self.class_names = [name or '""' for name in shown_values(self.page.classes)]
        self._label_of = {name: label for label, name in enumerate(self.page.classes)}

    def _picture_order(self, has_file: np.ndarray) -> np.ndarray:
        confidences = [model.confidence for model in self.models]
        first_findings = [each.first for each in self.findings]
        return picture_order(self.page, confidences, first_findings, has_file)

    def _stated_sizes(self) -> FloatGrid:
        sizes = np.full((len(self.page.image_names), 2), np.nan)
        for model, rows in zip(self.models, self.page.models, strict=True):
            if (own := model.dataset.images.sizes) is not None:
                is_known = (np.isfinite(own) & (own > 0)).all(axis=1)
                sizes[rows.image_of[is_known]] = own[is_known]
        return sizes

    def document(self, comparison: Comparison | None, sources: Sequence[str]) -> dict[str, Any]:
        page, first, scenery = self.page, self.models[0], self.scenes.document()
        scenery["images"]["unit"] = self._unit_numbers()
        sides = zip(self.models, page.models, strict=True)
        are_below = [rows.score < model.confidence for model, rows in sides]
        objects, *detections = self.scenes.columns([False, *are_below])
        is_listed = np.zeros(len(page.classes), np.uint8)
        for model in self.models:
            used = [
                name for name, row in model.per_class.items() if row["objects"] or row["detections"]
            ]
            is_listed[[self._label_of[name] for name in used]] = 1
        fingerprint = "".join(own.fingerprint for own in self.findings)
        return {
            "id": hashlib.sha256(fingerprint.encode(errors="replace")).hexdigest()[:16],
            "overlapName": overlap_name(first.protocol),
            "iou": first.at_iou.iou,
            "curveIous": first.curve_ious,
            "curveNames": [
                challenge_of(first.protocol).threshold_text(first.protocol, iou)
                for iou in first.curve_ious
            ],
            "fewObjects": FEW_OBJECTS,
            "hasErrorTypes": first.errors is not None,
            "classes": self.class_names,
            "isListed": is_listed,
            **scenery,
            "objects": objects | {"position": page.objects.table.positions()[page.objects.order]},
            "sizes": [size._asdict() for size in first.sizes],
            "slices": [{"name": name, "images": self._members(name)} for name in self.slice_names],
            "models": list(map(self._model, range(len(sources)), sources, detections)),
            "difference": self._difference(comparison)
            if comparison and self._has_ap_bounds
            else None,
            "errorTypes": {
                kind: {"name": ERROR_NAMES[kind], "meaning": ERROR_MEANINGS[kind]}
                for kind in ERROR_KINDS
            },
            "findingKinds": {
                kind: {"name": name, "meaning": meaning}
                for kind, (name, meaning, _) in WORDING.items()
            },
            "auditNote": TRAINING_IMAGES,
            "findingHeader": self.findings[0].header,
        }

    @property
    def _has_ap_bounds(self) -> bool:
        """Whether the intervals are of AP, which is what the explorer computes."""
        return self.models[0].figure == "mAP"

    def _unit_numbers(self) -> np.ndarray:
        keys = np.empty(len(self.page.image_names), object)
        for model, rows in zip(self.models, self.page.models, strict=True):
            keys[rows.image_of] = model.units.keys(model.dataset)
        return np.unique(keys, return_inverse=True)[1].astype(np.int32)

    def _members(self, name: str) -> np.ndarray:
        sides = zip(self.page.models, self.slices, strict=True)
        return np.unique(
            np.concatenate([rows.image_of[list(own.get(name, []))] for rows, own in sides])
        )

    def _per_class(self, names: Sequence[str], values: Any) -> np.ndarray:
        """Spread some classes' figures, then their mean, over all classes on the last axis."""
        spread = np.full((*np.shape(values)[:-1], len(self.page.classes) + 1), np.nan)
        spread[..., [*map(self._label_of.__getitem__, names), -1]] = values
        return spread

    def _bounds(self, per_class: Mapping[str, Any], overall: Any) -> dict[str, np.ndarray]:
        intervals = [*per_class.values(), overall]
        values = np.array([[each.low, each.high] for each in intervals], float).T
        values = values if self._has_ap_bounds else np.full_like(values, np.nan)
        return dict(zip(("low", "high"), self._per_class(list(per_class), values), strict=True))

    def _difference(self, comparison: Comparison) -> dict[str, Any]:
        contrasts = comparison.per_class
        verdicts = [
            contrasts[name].verdict if name in contrasts else "" for name in self.page.classes
        ]
        differences = {name: each.difference for name, each in contrasts.items()}
        bounds = self._bounds(differences, comparison.difference)
        return {"verdict": [*verdicts, comparison.overall.verdict], **bounds}

    def _model(self, index: int, source: str, table: dict[str, Any]) -> dict[str, Any]:
        model, rows, own = self.models[index], self.page.models[index], self.findings[index]
        names, errors = model.at_iou.class_names, model.errors
        scopes = [None, *(self.slices[index].get(name, []) for name in self.slice_names)]
        losses = [*errors.per_class.values(), errors.errors] if errors else []
        thresholds = model.thresholds
        points = (*thresholds.per_class.values(), thresholds.overall)
        held_out = [point.held_out or (np.nan,) * 3 for point in points]
        overlap = np.floor(1000 * np.nan_to_num(rows.overlap).clip(0, 1) + 0.5)
        return {
            "letter": model.letter,
            "name": source,
            "best": model.confidence,
            "detections": table
            | {
                "score": rows.score,
                "status": rows.status,
                "object": rows.object,
                "overlap": overlap.astype(np.int16),
                "curveBits": rows.curve_bits,
            },
            "objectStatus": rows.object_status,
            "objectDetection": rows.object_detection,
            "twin": self.page.twins[index],
            "confusions": rows.confusions._asdict(),
            "ap": self._per_class(names, np.array([model.ap_by_size(each) for each in scopes])),
            **self._bounds(model.class_intervals, model.interval),
            "heldOut": list(self._per_class(list(thresholds.per_class), np.transpose(held_out))),
            "curveAp": list(self._per_class(names, model.curve_ap())),
            "costs": {
                kind: self._per_class(list(errors.per_class), [each[kind].cost for each in losses])
                for kind in ERROR_KINDS
                if errors
            },
            "findings": [each._asdict() for each in own.first],
            "findingCount": own.total,
        }


# ---- Slices --------------------------------------------------------------------------------------

# Each slice is an evaluation, so only a few are taken unasked.
USUAL_ATTRIBUTES, USUAL_VALUES = 3, 12
NOT_CONDITIONS = ("width", "height", "license", "id", "file_name")


def find_slices(
    dataset: Dataset, by: Any, tags: Any
) -> tuple[dict[str, list[int]], list[InputWarning]]:
    """Give the positions of the images in each slice, by a name such as "lighting: night"."""
    if by == []:  # the tags only name the units
        by = tags = None
    if by is None and tags is None and not (by := _usual_attributes(dataset.images)):
        return {}, []
    if by is not None and any(str(name).startswith("object.") for name in as_list(by)):
        raise InputError(
            f"the report slices by attributes of images. For objects', use errors {option('by')}"
        )
    groups, warnings = image_groups(dataset, by, tags)
    slices = {}
    for attribute, values in zip(shown_values(list(groups)), groups.values(), strict=True):
        for value, members in zip(shown_values(list(values)), values.values(), strict=True):
            slices[f"{attribute}: {value}"] = sorted(set(members))
    return slices, warnings


def _usual_attributes(images: Images) -> list[str]:
    """Choose the attributes with a few values, each of which several images share on average."""
    usual = []
    for name, values in image_attributes(images).items():
        distinct = {str(value) for own in values.values() for value in own}
        count = len(distinct) + (len(values) < len(images.ids))
        if name not in NOT_CONDITIONS and 2 <= count <= min(USUAL_VALUES, len(images.ids) / 2):
            usual.append(name)
    return usual[:USUAL_ATTRIBUTES]
