"""CSV, with a row per box."""

from typing import Any

import numpy as np

from detmap.data.tables import CROWD, DIFFICULT, GROUP_OF, IGNORE
from detmap.io.writers.export import Export, Written, number, whole_ids
from detmap.parsing.table_columns import find_roles
from detmap.utils.output import csv_cell, csv_text

FLAG_COLUMNS = {"iscrowd": CROWD, "difficult": DIFFICULT, "ignore": IGNORE, "group_of": GROUP_OF}


def write(export: Export) -> Written:
    table, columns = export.table, {}

    def add(name: str, values: list[Any], rows: np.ndarray) -> None:
        columns[name] = [values[row] for row in rows.tolist()]

    names = []
    for listing, rows, id_column, name_column in (
        (export.images, table.image, "image_id", "image"),
        (export.classes, table.label, "category_id", "class"),
    ):
        ids = whole_ids(listing) if export.origin.has_ids or not listing.names else None
        if ids:
            add(id_column, ids, rows)
        if listing.names or not ids:
            add(name_column, listing.display_names(), rows)
            names += listing.display_names()
    if table.scores is not None:
        columns["score"] = table.scores.tolist()
    for name, column in zip(
        ("xmin", "ymin", "xmax", "ymax"), table.boxes_as("xyxy").T, strict=True
    ):
        columns[name] = [*map(number, column.tolist())]
    if any(sizes := export.sizes()):
        for side, name in enumerate(("image_width", "image_height")):
            add(name, [size and size[side] for size in sizes], table.image)
    if table.area is not None and table.scores is None:
        columns["area"] = [*map(number, table.area.tolist())]
    for name, flag in FLAG_COLUMNS.items():
        if (flagged := table.flagged(flag)).any():
            columns[name] = flagged.astype(int).tolist()
    # An attribute called "label" or "x" would be read back as the class or a coordinate.
    columns |= {name: each for name, each in export.attributes().items() if not find_roles([name])}

    losses = export.lost(flags=sum(FLAG_COLUMNS.values()), areas=False)
    if table.scores is None and (empty := len(export.images.ids) - len(np.unique(table.image))):
        losses.append(f"the {empty:,} images without objects")
    if changed := [name for name in names if csv_cell(name) != name]:
        losses.append(
            f"names that a spreadsheet would run, so {changed[0]!r} is {csv_cell(changed[0])!r}"
        )
    return Written(csv_text(list(columns), zip(*columns.values(), strict=True)), losses)
