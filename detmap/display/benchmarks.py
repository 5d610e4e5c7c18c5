"""The tables that each benchmark's own tool prints, as fractions."""

from collections.abc import Mapping, Sequence
from typing import Any

from detmap.display import Section, TextTable
from detmap.engine.summary import MetricValue
from detmap.protocols import Protocol

KITTI_LEVELS = ("easy", "moderate", "hard")
KITTI_CLASSES = ("car", "pedestrian", "cyclist")
NUSCENES_COLUMNS = ("objects", "AP", "ATE", "ASE", "AOE", "AVE", "AAE")


def summary_table(metric_values: Sequence[MetricValue]) -> TextTable:
    rows = [(each.name, each.value, each.meaning) for each in metric_values]
    return TextTable(("figure", "value", "meaning"), rows)


def class_table(protocol: Protocol, per_class: Mapping[str, Mapping[str, Any]]) -> list[Section]:
    """Nothing where the ordinary table serves."""
    if protocol.by_distance:
        rows = [(name, *map(row.get, NUSCENES_COLUMNS)) for name, row in per_class.items()]
        return [TextTable(("class", *NUSCENES_COLUMNS), rows)]
    if not protocol.class_thresholds:
        return []
    rows = [
        (
            name,
            measure,
            f"{protocol.class_thresholds[KITTI_CLASSES.index(name.lower())]:.2f}",
            *(row[f"{measure}_{level}"] for level in KITTI_LEVELS),
        )
        for name, row in sorted(
            per_class.items(), key=lambda item: KITTI_CLASSES.index(item[0].lower())
        )
        for measure in ("AP", "AOS")
        if f"{measure}_easy" in row
    ]
    return [TextTable(("class", "figure", "IoU", *KITTI_LEVELS), rows)]
