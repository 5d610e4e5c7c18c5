"""The evaluator's settings, and the protocol that they describe."""

import copy
import functools
from typing import Any

import numpy as np

from detmap.protocols import COCO, COCO_KEYPOINTS, Protocol, SizeRange
from detmap.utils import InputError, as_list

PRESETS = {"bbox": COCO, "segm": COCO, "keypoints": COCO_KEYPOINTS}
ANY_CLASS = -1  # the one class id when `useCats` is off
# Divided as pycocotools divides them: 0.026 and 0.26 / 10 differ in the last bit.
TENFOLD_SIGMAS = (0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2))


class Params:
    """The settings of a `COCOeval`, with pycocotools' names and defaults.

    Attributes
    ----------
    imgIds, catIds : list
        The images and classes to evaluate.
    iouThrs, recThrs : ndarray
        IoU thresholds and recall levels.
    maxDets : list of int
        Caps on detections per image and class.
    areaRng, areaRngLbl : list
        The [low, high] area of each size range, and its name.
    useCats : int
        0 treats all classes as one.
    iouType : str
        "bbox", "segm" or "keypoints".
    kpt_oks_sigmas : ndarray
        One sigma per keypoint. Present only for keypoints.

    Examples
    --------
    >>> Params("keypoints").areaRngLbl
    ['all', 'medium', 'large']
    """

    def __init__(self, iouType: str = "segm") -> None:
        if preset_for(iouType) is COCO_KEYPOINTS:
            self.setKpParams()
        else:
            self.setDetParams()
        self.iouType = iouType
        self.useSegm: int | None = None

    def setDetParams(self) -> None:
        """Return to the defaults for boxes and masks."""
        self._set_defaults(COCO)

    def setKpParams(self) -> None:
        """Return to the defaults for keypoints."""
        self._set_defaults(COCO_KEYPOINTS)
        self.kpt_oks_sigmas = np.array(TENFOLD_SIGMAS) / 10

    def _set_defaults(self, preset: Protocol) -> None:
        self.imgIds: list[Any] = []
        self.catIds: list[Any] = []
        self.iouThrs = np.array(preset.iou_thresholds)
        self.recThrs = np.array(preset.recall_levels)
        self.maxDets: list[Any] = list(preset.max_dets)
        self.areaRng = [[size.low, size.high] for size in preset.size_ranges]
        self.areaRngLbl = [size.name for size in preset.size_ranges]
        self.useCats = 1


def preset_for(iou_type: str) -> Protocol:
    if iou_type not in PRESETS:
        raise InputError(f"iouType not supported: {iou_type!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[iou_type]


def protocol_of(params: Params) -> Protocol:
    grids = (tuple(as_list(each)) for each in (params.maxDets, params.iouThrs, params.recThrs))
    return _protocol(params.iouType, *grids, tuple(tuple(as_list(each)) for each in params.areaRng))


@functools.lru_cache(maxsize=8)  # checking a protocol takes as long as matching a batch
def _protocol(iou_type: str, caps: Any, thresholds: Any, levels: Any, sizes: Any) -> Protocol:
    return preset_for(iou_type).derive(
        "coco",
        iou_type=iou_type,
        max_dets=caps,
        iou_thresholds=thresholds,
        recall_levels=levels,
        size_ranges=[SizeRange(str(list(limits)), *limits) for limits in sizes],
    )


def class_ids(params: Params) -> list[Any]:
    """Give the ids along the class axis of the results."""
    return list(params.catIds) if params.useCats else [ANY_CLASS]


def entry_layout(params: Params) -> tuple[Any, ...]:
    """Give the parameters that decide the position and the shape of each entry of `evalImgs`."""
    sizes = [tuple(limits) for limits in params.areaRng]
    return class_ids(params), sizes, list(params.imgIds), len(params.iouThrs)


def snapshot(params: Params) -> Params:
    """Copy the parameters deeply without visiting each id, which for NumPy scalars is slow."""
    flat = (params.imgIds, params.catIds, params.maxDets, params.areaRngLbl, *params.areaRng)
    return copy.deepcopy(params, {id(each): each.copy() for each in flat if type(each) is list})
