"""The options that readers and geometries consult. `detmap.evaluate` documents each."""

from typing import Any, Literal, NamedTuple

from detmap.data.tables import BOX_FORMATS, BoxFormat
from detmap.protocols import COCO, Protocol
from detmap.utils.exceptions import InputError

Side = Literal["gt", "dt"]


class Options(NamedTuple):
    protocol: Protocol = COCO  # resolved, so that its `iou_type` is the one in force
    gt_format: str | None = None
    dt_format: str | None = None
    gt_boxes: BoxFormat | None = None
    dt_boxes: BoxFormat | None = None
    score: Literal["first", "last"] | None = None
    names: Any = None
    dt_names: Any = None
    split: str | None = None
    images: Any = None
    image_sizes: Any = None
    image_labels: Any = None
    hierarchy: Any = None
    sigmas: Any = None

    def format(self, side: Side) -> str | None:
        """The reader that the caller named for one side."""
        return self.gt_format if side == "gt" else self.dt_format

    def boxes(self, side: Side) -> BoxFormat | None:
        """The box format that the caller stated for one side."""
        return self.gt_boxes if side == "gt" else self.dt_boxes

    def validated(self) -> "Options":
        choices = {"gt_boxes": BOX_FORMATS, "dt_boxes": BOX_FORMATS, "score": ("first", "last")}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise InputError(f"{name} must be one of {', '.join(allowed)}; got {value!r}")
        for name in ("gt_format", "dt_format"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be a reader's name; got {value!r:.80}")
        return self
