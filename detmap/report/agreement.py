"""The page of an agreement. explorer/src/agreement/data.ts has the same names as its data."""

import os
from typing import Any

import numpy as np

from detmap.analysis.agreement import MATCHED, Pairing, counted_rows
from detmap.analysis.agreement.tables import MEANINGS, OUTCOMES, Disagreements, images_of
from detmap.analysis.matches import at_rows
from detmap.data import Dataset
from detmap.geometry import overlap_name
from detmap.native import Flags, Indices
from detmap.output import write_atomically
from detmap.report import Report
from detmap.report.names import short_names, shown_values
from detmap.report.page import render
from detmap.report.pictures import PictureRequest
from detmap.report.rows import Rows, places_of
from detmap.report.scenes import Scenes
from detmap.run import current_run


def write_agreement(
    path: str | os.PathLike[str],
    agreement: Any,
    dataset: Dataset,
    pairing: Pairing,
    request: PictureRequest,
    title: str | None,
) -> Report:
    """Write the page of an `Agreement`, which has this dataset and pairing."""
    disagreements: Disagreements = agreement.disagreements()
    matches = pairing.take(np.flatnonzero(pairing.outcome == MATCHED))
    matches = matches.take(matches.overlap.argsort(kind="stable"))
    rows = Pairing._make(map(np.concatenate, zip(disagreements.rows, matches, strict=True)))
    images, names = images_of(dataset, rows), dataset.images.display_names()
    sides = (dataset.objects, rows.a), (dataset.detections, rows.b)
    tables = [
        Rows(table, order, table.image[order], table.label[order], np.zeros(len(order), np.int32))
        for table, order in ((table, own[own >= 0]) for table, own in sides)
    ]

    def order_of(is_wanted: Flags) -> Indices:
        every = np.append(images, np.arange(len(names), dtype=np.int32))
        order = every[np.sort(np.unique(every, return_index=True)[1])]
        return order[is_wanted[order]]

    scenes = Scenes(dataset, names, dataset.images.sizes_or_nan(), tables, order_of)
    warnings = current_run().screen([*agreement.warnings, *scenes.add_pictures(request)])
    first, second = (
        columns
        | {
            "score": None if each.table.scores is None else each.table.scores[each.order],
            "counts": counted_rows(each.table, agreement.confidence)[each.order].astype(np.uint8),
            "position": each.table.positions()[each.order],
        }
        for each, columns in zip(tables, scenes.columns([False, False]), strict=True)
    )
    a, b = (
        at_rows(places_of(each.order, len(table)), own)
        for each, (table, own) in zip(tables, sides, strict=True)
    )
    pairs = {"cause": rows.outcome.astype(np.uint8), "a": a, "b": b, "overlap": rows.overlap}
    data = scenes.document() | {
        "classes": [name or '""' for name in shown_values(dataset.classes.display_names())],
        "overlapName": overlap_name(agreement.protocol),
        "objects": first,
        "others": second,
        "pairs": pairs | {"image": images},
        "causes": [{"key": key, "meaning": MEANINGS.get(key, "")} for key in OUTCOMES],
    }
    sources = [dataset.object_origin.source, dataset.detection_origin.source]
    page = render(
        "agreement.html",
        data,
        request,
        sources,
        agreement.options,
        warnings,
        title=title or "Agreement of two sets of boxes",
        agreement=agreement,
        protocol=agreement.protocol,
        overlap=overlap_name(agreement.protocol),
        names=short_names(sources),
        image_count=len(names),
    )
    write_atomically(path, page)
    return Report.of(path, scenes, warnings)
