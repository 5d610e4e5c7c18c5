"""The rules of each benchmark that detmap knows by name."""

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

from detmap.protocols.rules import (
    DISCARDED,
    ORDINARY,
    MetricSpec,
    Protocol,
    Role,
    SizeRange,
    even_grid,
)


def _by_size(measure: Any, sizes: Iterable[str], suffix: str = "") -> list[MetricSpec]:
    return [MetricSpec(f"{measure}{size[0]}{suffix}", measure, size=size) for size in sizes]


SIZES = ("small", "medium", "large")
AP50_AND_AP75 = (MetricSpec("AP50", iou=0.5), MetricSpec("AP75", iou=0.75))

COCO = Protocol(
    "coco",
    max_dets=(1, 10, 100),
    box_format="xywh",
    iou_thresholds=even_grid(0.5, 0.95, 10),
    matching="best-free",
    ties="last",
    crowd=Role(counted=False, fallback=True, reusable=True, by_detection_area=True),
    size_ranges=(
        SizeRange("all", 0, 1e10),
        SizeRange("small", 0, 32**2),
        SizeRange("medium", 32**2, 96**2),
        SizeRange("large", 96**2, 1e10),
    ),
    precision_epsilon=2**-52,
    integration="samples",
    summary=(
        MetricSpec("AP", cap=100),
        *AP50_AND_AP75,
        *_by_size("AP", SIZES),
        MetricSpec("AR{cap}", "AR"),
        *_by_size("AR", SIZES),
    ),
)
COCO_KEYPOINTS = COCO.derive(
    "coco",
    iou_type="keypoints",
    max_dets=(20,),
    size_ranges=(COCO.size_ranges[0], *COCO.size_ranges[2:]),
    summary=(
        MetricSpec("AP", cap=20),
        *AP50_AND_AP75,
        *_by_size("AP", SIZES[1:]),
        MetricSpec("AR", "AR"),
        MetricSpec("AR50", "AR", iou=0.5),
        MetricSpec("AR75", "AR", iou=0.75),
        *_by_size("AR", SIZES[1:]),
    ),
)
VOC12 = Protocol(
    "voc12", inclusive_pixels=True, difficult=Role(counted=False, reusable=True), score_ties="input"
)
VOC07 = VOC12.derive(
    "voc07", recall_levels=tuple(step * 0.1 for step in range(11)), integration="samples"
)
LVIS = COCO.derive(
    "lvis",
    max_dets=(None,),
    max_per_image=300,
    drop_empty="area",
    verified_only=True,
    forgive_non_exhaustive=True,
    crowd=ORDINARY,
    ignore=Role(counted=False, fallback=True),
    summary=(
        MetricSpec("AP"),
        *AP50_AND_AP75,
        *_by_size("AP", SIZES),
        *(MetricSpec(f"AP{letter}", frequency=letter) for letter in "rcf"),
        MetricSpec("AR@{max_per_image}", "AR"),
        *_by_size("AR", SIZES, "@{max_per_image}"),
    ),
)
OPEN_IMAGES = Protocol(
    "openimages",
    max_dets=(10_000,),
    min_score=-10.0,
    drop_empty="sides",
    verified_only=True,
    group_of=Role(fallback=True, reusable=True, by_detection_area=True),
)
DOTA = VOC07.derive("dota", iou_type="obb", strict=True)
ULTRALYTICS = Protocol(
    "ultralytics-8.0",
    max_per_image=300,
    union_epsilon=1e-7,
    float32=True,
    oks_box_share=0.53,
    iou_thresholds=COCO.iou_thresholds,
    crowd=DISCARDED,
    drop_duplicates=True,
    integration="trapezoid",
    curve_end="slope",
    summary=(
        MetricSpec("P", "P"),
        MetricSpec("R", "R"),
        MetricSpec("mAP50", iou=0.5),
        MetricSpec("mAP50-95"),
    ),
)

# The rest of each of these benchmarks' rules is in its module, in engine/benchmarks.
KITTI = Protocol(
    "kitti",
    benchmark="kitti",
    class_thresholds=(0.7, 0.5, 0.5),
    strict=True,
    recall_levels=even_grid(0, 1, 41),
)
NUSCENES = Protocol(
    "nuscenes",
    benchmark="nuscenes",
    iou_type="3d",
    iou_thresholds=(0.5, 1, 2, 4),
    strict=True,
    summary=(MetricSpec("mAP"),),
)
CROWDHUMAN = Protocol(
    "crowdhuman",
    benchmark="crowdhuman",
    union_epsilon=1e-6,
    strict=True,
    matching="best-free",
    crowd=COCO.crowd,
    ignore=COCO.crowd,
)
VISDRONE = Protocol(
    "visdrone",
    benchmark="visdrone",
    box_format="xywh",
    iou_thresholds=tuple(0.5 + step * 0.05 for step in range(10)),  # rounded as Octave does
    matching="best-free",
    ties="last",
    crowd=COCO.crowd,
    ignore=COCO.crowd,
)

PROTOCOLS = MappingProxyType(
    {
        preset.name: preset
        for preset in (
            COCO,
            VOC07,
            VOC12,
            LVIS,
            OPEN_IMAGES,
            DOTA,
            ULTRALYTICS,
            ULTRALYTICS.derive("ultralytics-8.4.37", curve_end="drop"),
            ULTRALYTICS.derive("ultralytics-8.4.176", curve_end="drop", matching="best-free"),
            KITTI,
            KITTI.derive("kitti-r11", benchmark="kitti-r11"),
            NUSCENES,
            CROWDHUMAN,
            CROWDHUMAN.derive("crowdhuman-head", benchmark="crowdhuman-head"),
            VISDRONE,
        )
    }
)

# The presets whose fields state all their rules, so that any input and any entry point has them.
GENERAL_PRESETS = tuple(name for name, preset in PROTOCOLS.items() if preset.benchmark is None)

# What a preset becomes for a geometry that its reference treats differently.
VARIANTS = {(COCO, "keypoints"): COCO_KEYPOINTS}
