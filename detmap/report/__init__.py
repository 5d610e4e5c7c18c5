"""The HTML report: one file that needs no server and asks for nothing outside itself.

model     one detector's figures
rows      every object and detection with its outcome
findings  the likely label errors
names     names and messages, without the author's paths
shapes    where to draw them all
pictures  which images most need a picture, and those pictures
scenes    the pictures and the shapes together
payload   all of that as the script reads it
agreement the page of two sets of boxes, which has only scenes
page      the templates, with the script and the styles that explorer/ builds into static/
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from detmap import display
from detmap.analysis import overlap_text
from detmap.analysis.compare import Comparison, Request, compare_evaluations
from detmap.analysis.compare.comparable import require_comparable
from detmap.analysis.intervals import Resampling, checked_resampling, find_intervals
from detmap.analysis.slices import slices_to_make
from detmap.analysis.units import Grouping, UnitCount
from detmap.display import Presentable
from detmap.output import write_atomically
from detmap.pipeline import Evaluation
from detmap.report.model import Model, ModelIntervals
from detmap.report.names import short_names
from detmap.report.page import render
from detmap.report.payload import Payload, find_slices
from detmap.report.pictures import PictureRequest
from detmap.report.scenes import Scenes
from detmap.run import current_run
from detmap.utils import InputWarning

RESAMPLES, FEWER_RESAMPLES = 1000, 200
MANY_DETECTIONS = 100_000


@dataclass(frozen=True, repr=False)
class Report(Presentable):
    """A report that was written.

    Attributes
    ----------
    pictures : int
        How many images have a picture in the page, or a link to one.
    pictures_left_out : int
        How many more the budget had no room for.
    groups : UnitCount
        The independent units behind its intervals and thresholds.
    warnings : list of InputWarning
        Those on the page, with any about the image files.
    """

    _rows_key = None

    path: str
    warnings: list[InputWarning]
    pictures: int = 0
    pictures_left_out: int = 0
    groups: UnitCount | None = None
    _note: str = ""

    @classmethod
    def of(
        cls,
        path: str | os.PathLike[str],
        scenes: Scenes,
        warnings: list[InputWarning],
        groups: UnitCount | None = None,
    ) -> "Report":
        shown = sum(map(bool, scenes.pictures.addresses))
        return cls(os.fspath(path), warnings, shown, scenes.pictures.left_out, groups, scenes.note)

    def _document(self) -> dict[str, Any]:
        document = {name: getattr(self, name) for name in ("path", "pictures", "pictures_left_out")}
        return document | {"groups": self.groups and self.groups._asdict()}

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        notes = [self._note] if self._note else []
        return [f"Wrote {self.path}", *notes, *([self.groups.describe()] if self.groups else [])]


def write_report(
    path: str | os.PathLike[str],
    evaluations: Sequence[Evaluation],
    *,
    images: str | os.PathLike[str] | None = None,
    picture_budget: float = 20,
    link_images: bool = False,
    by: str | Sequence[str] | None = None,
    tags: str | os.PathLike[str] | Mapping[Any, Any] | None = None,
    title: str | None = None,
    resamples: int | None = None,
    level: float = 0.95,
    seed: int = 0,
    group_by: str | None = None,
) -> Report:
    """Report on one model or two. `Result.report` documents the options."""
    request = PictureRequest.of(images, picture_budget, link_images, path)
    by = slices_to_make(by, tags, group_by, evaluations[0].scoring.dataset)
    slices = [find_slices(each.scoring.dataset, by, tags) for each in evaluations]

    if resamples is None:
        detections = sum(len(each.scoring.dataset.detections) for each in evaluations)
        resamples = FEWER_RESAMPLES if detections > MANY_DETECTIONS else RESAMPLES
    resampling = checked_resampling(Resampling(resamples, level, seed))
    models, comparison, warnings = _models(evaluations, Grouping(group_by, tags), resampling)
    groups = models[0].units.groups(*(model.at_iou.dataset for model in models))
    payload = Payload(models, [own for own, _ in slices])
    warnings = current_run().screen(warnings + slices[0][1] + payload.scenes.add_pictures(request))

    sources = [models[0].dataset.object_origin.source]
    sources += [model.dataset.detection_origin.source for model in models]
    gt_name, *dt_names = short_names(sources)
    level_text = f"{100 * resampling.level:g}%"
    data = payload.document(comparison, dt_names)
    page = render(
        "page.html",
        data | {"level": level_text, "units": groups.counted()},
        request,
        sources,
        evaluations[0].applied,
        warnings,
        title=title or ("Detection report" if len(models) == 1 else "Detector comparison"),
        models=models,
        comparison=comparison,
        method=resampling.describe(groups),
        groups=groups,
        overlap=overlap_text(models[0].at_iou),
        level=level_text,
        gt_name=gt_name,
        dt_names=dt_names,
        shown_name=dict(zip(payload.page.classes, payload.class_names, strict=True)),
    )
    write_atomically(path, page)
    return Report.of(path, payload.scenes, warnings, groups)


def _models(
    evaluations: Sequence[Evaluation], grouping: Grouping, resampling: Resampling
) -> tuple[list[Model], Comparison | None, list[InputWarning]]:
    first = evaluations[0]
    if len(evaluations) == 1:
        units = grouping.units(first)
        own = find_intervals(first.scoring, units, resampling)
        model = Model(
            "A", first, units, ModelIntervals(own.map, own.per_class, own.without_rare_classes)
        )
        return [model], None, first.warnings + own.warnings
    require_comparable(first.scoring, evaluations[1].scoring)
    request = Request(resampling, by=[], tags=grouping.tags, group_by=grouping.by)
    comparison = compare_evaluations(first, evaluations[1], request)
    units = comparison._models.pair.units

    def intervals(side: str) -> ModelIntervals:
        per_class = {name: getattr(each, side) for name, each in comparison.per_class.items()}
        common = getattr(comparison.without_rare_classes, side, None)
        return ModelIntervals(getattr(comparison, side), per_class, common)

    models = [
        Model("A", first, units, intervals("a")),
        Model("B", evaluations[1], units, intervals("b")),
    ]
    return models, comparison, comparison.warnings
