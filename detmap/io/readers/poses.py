"""What a data.yaml says about keypoints."""

import math
from typing import Any

from detmap.data import Annotations
from detmap.data.options import Options
from detmap.geometry import geometry
from detmap.io.readers.layouts import COCO_KEYPOINTS
from detmap.utils import InputError, InputWarning


def keypoint_shape(settings: dict[str, Any], source: str) -> tuple[int, int] | None:
    match settings.get("kpt_shape"):
        case None:
            return None
        case [str(points), "2" | "3" as depth] if points.isdecimal() and len(points) < 6:
            return int(points), int(depth)
    raise InputError(f"{source}: kpt_shape must be [keypoints, 2] or [keypoints, 3]")


def with_sigmas(
    gt: Annotations, settings: dict[str, Any], source: str, options: Options
) -> Annotations:
    """The sigmas that Ultralytics would use. Their count also says how to read the detections."""
    shape = keypoint_shape(settings, source)
    if shape is None or not shape[0] or options.sigmas is not None:
        return gt
    count, depth = shape
    if (stated := settings.get("kpt_oks_sigmas")) is not None:
        return gt._replace(sigmas=_as_sigmas(stated, count, source))
    scales_as_ultralytics = options.protocol.oks_box_share is not None
    if count == COCO_KEYPOINTS and (depth == 3 or not scales_as_ultralytics):
        from detmap.geometry.keypoints.reading import COCO_SIGMAS

        return gt._replace(sigmas=tuple(COCO_SIGMAS.tolist()))
    notes = gt.notes
    if geometry(options.protocol.iou_type).is_pose and not scales_as_ultralytics:
        message = (
            f"{source} has no kpt_oks_sigmas, so each keypoint has the sigma 1/{count}, as in "
            "Ultralytics. Every figure depends on them. State them there, or with --sigmas."
        )
        notes += (InputWarning("assumed-sigmas", message),)
    return gt._replace(sigmas=(1 / count,) * count, notes=notes)


def _as_sigmas(stated: Any, count: int, source: str) -> tuple[float, ...]:
    try:
        sigmas = tuple(map(float, stated if isinstance(stated, list) else [stated]))
    except (TypeError, ValueError):
        sigmas = ()
    if len(sigmas) != count or not all(0 < sigma < math.inf for sigma in sigmas):
        raise InputError(
            f"{source}: kpt_oks_sigmas must be {count} positive numbers, as in kpt_shape"
        )
    return sigmas
