"""The parts of an evaluation's printout, for a terminal or a notebook."""

from collections.abc import Mapping, Sequence
from typing import Any

from detmap.display import Section, TextTable, long_table
from detmap.engine.summary import DatasetCounts, MetricValue
from detmap.geometry import geometry
from detmap.keywords import LEFT_OUT
from detmap.protocols import Protocol

FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
BENCHMARK_OF_FORMAT = {
    "kitti": "KITTI",
    "nuscenes": "nuScenes",
    "odgt": "CrowdHuman",
    "visdrone": "VisDrone",
}


def pluralize(count: int, noun: str) -> str:
    """Such as "1 class" or "1,203 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def overlap_name(protocol: Protocol) -> str:
    return geometry(protocol.iou_type).overlap_name


def threshold_text(protocol: Protocol, threshold: float) -> str:
    """What a match needs at one of the protocol's thresholds, such as "IoU 0.5"."""
    if protocol.by_distance:
        return f"distance {threshold:g} m"
    if protocol.class_thresholds:
        return f"IoU {'/'.join(f'{each:g}' for each in protocol.class_thresholds)}, moderate"
    return f"{overlap_name(protocol)} {threshold:g}"


def heading(protocol: Protocol, classes: int, images: int, objects: int, detections: int) -> str:
    counts = {"image": images, "class": classes, "object": objects, "detection": detections}
    listing = ", ".join(pluralize(count, noun) for noun, count in counts.items())
    return f"{protocol.name}, {protocol.iou_type}: {listing}"


def hints(protocol: Protocol, counts: DatasetCounts) -> list[str]:
    """For a benchmark's own files under other rules, which is often meant and so no warning."""
    if protocol.benchmark or (name := BENCHMARK_OF_FORMAT.get(counts.label_format)) is None:
        return []
    return [f"The labels are in {name}'s format. For its figures, use the protocol {name.lower()}."]


def summary_table(protocol: Protocol, metric_values: Sequence[MetricValue]) -> TextTable:
    if protocol.benchmark is not None:
        from detmap.display import benchmarks

        return benchmarks.summary_table(metric_values)
    thresholds = protocol.iou_thresholds
    every_threshold = ":".join(f"{each:.2f}" for each in sorted({min(thresholds), max(thresholds)}))
    rows = []
    for name, spec, cap, value, _ in metric_values:
        iou = 0.5 if spec.measure in ("P", "R") else spec.iou
        objects = spec.size or FREQUENCIES.get(spec.frequency or "", "all")
        limit = cap or (f"{protocol.max_per_image} per image" if protocol.max_per_image else "all")
        overlap = every_threshold if iou is None else f"{iou:.2f}"
        rows.append((name, value, overlap, objects, limit))
    return TextTable(("figure", "value", overlap_name(protocol), "objects", "max dets"), rows)


def class_table(
    protocol: Protocol, per_class: Mapping[str, Mapping[str, Any]], most_rows: int | None
) -> list[Section]:
    """A row per class that has objects, up to `most_rows` rows."""
    if protocol.benchmark is not None:
        from detmap.display import benchmarks

        if sections := benchmarks.class_table(protocol, per_class):
            return sections
    columns = ["objects", "detections", "AP"]
    if len(protocol.iou_thresholds) > 1 and protocol.threshold_index(0.5) is not None:
        columns.append("AP50")
    rows = [
        (name, *(row[column] for column in columns))
        for name, row in per_class.items()
        if row["objects"]
    ]
    sections = long_table(("class", *columns), rows, most_rows)
    unlabelled = [
        f"{name} ({row['detections']:,})"
        for name, row in per_class.items()
        if row["detections"] and not row["objects"]
    ]
    if unlabelled:
        rest = (
            f" and {len(unlabelled[most_rows:]):,} more"
            if most_rows and unlabelled[most_rows:]
            else ""
        )
        listing = ", ".join(unlabelled[:most_rows])
        sections.append(f"Detected but never labelled, so without an AP: {listing}{rest}.")
    if absent := len(per_class) - len(rows) - len(unlabelled):
        sections.append(f"Not shown: {pluralize(absent, 'class')} with no objects or detections.")
    return sections


# ---- The options that were applied, as a printout's last lines -----------------------------------

MOST_SHOWN = 10  # of one option's values


def option_sections(applied: Mapping[str, Any]) -> list[Section]:
    texts = [_text(name, value) for name, value in applied.items() if name != LEFT_OUT]
    sections: list[Section] = [f"Options: {'; '.join(texts)}."] if texts else []
    if left_out := applied.get(LEFT_OUT):
        count = pluralize(len(left_out), "class")
        sections.append(f"Left out {count} that the labels or a model lack: {', '.join(left_out)}.")
    return sections


def _text(name: str, value: Any) -> str:
    title = name.replace("_", " ")
    if isinstance(value, Mapping):
        value = [
            f"{old} dropped" if new is None else f"{old} to {new}" for old, new in value.items()
        ]
    if isinstance(value, list):
        rest = f" and {len(value) - MOST_SHOWN:,} more" if len(value) > MOST_SHOWN else ""
        value = ", ".join(map(str, value[:MOST_SHOWN])) + rest
    return title if value is True else f"{title} {value}"
