"""The images of a page: their pictures, and the shapes that are drawn on them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detmap.data import Dataset, Images
from detmap.geometry import geometry
from detmap.joining.pictures import PictureFolder
from detmap.native import Flags, FloatGrid, Floats, Indices
from detmap.report import shapes
from detmap.report.names import shown_names
from detmap.report.pictures import PictureRequest, Pictures, gather
from detmap.report.rows import Rows
from detmap.run import option
from detmap.utils import InputWarning

SAME_PROPORTIONS = 0.02
NO_PICTURES = "Write the report with {images} to see them on their pictures."
GROUND_PLAN = "Boxes are drawn from above."


class Scenes:
    """`names` begin with the dataset's images, and `tables` with the side that is drawn dashed.

    `order_of` gives the flagged images in the order in which they should get a picture.
    """

    def __init__(
        self,
        dataset: Dataset,
        names: list[str],
        sizes: FloatGrid,
        tables: Sequence[Rows],
        order_of: Callable[[Flags], Indices],
    ) -> None:
        self._dataset, self._names, self._tables, self._order_of = dataset, names, tables, order_of
        is_known = (np.isfinite(sizes) & (sizes > 0)).all(axis=1, keepdims=True)
        self._sizes, self._shape = np.where(is_known, sizes, np.nan), geometry(dataset.iou_type)
        self.pictures = Pictures.none(len(names))
        self.note = GROUND_PLAN if self._shape.is_ground_plan else ""

    def add_pictures(self, request: PictureRequest) -> list[InputWarning]:
        """Copy the pictures or link to them, and give warnings about the files."""
        if (folder := request.folder) is None or self._shape.is_ground_plan:
            return []
        names, files = self._names, self._files(folder)
        has_file = np.array([file is not None for file in files], bool)
        for image in np.flatnonzero(~has_file).tolist():
            folder.note("image-missing", names[image])
        order, shares = self._order_of(has_file), self._object_shares()
        self.pictures = gather(folder, names, files, order, shares, request.budget, request.prefix)
        if self._dataset.in_pixels:
            across, down = (self.pictures.sizes / self._sizes).T
            for image in np.flatnonzero(np.abs(across / down - 1) > SAME_PROPORTIONS).tolist():
                folder.note("image-size-differs", names[image])
        self.note = self.pictures.note(request.budget)
        return folder.warnings()

    def _files(self, folder: PictureFolder) -> list[str | None]:
        files = folder.find(self._dataset.images)
        return files + folder.find(Images(list(self._names[len(files) :])))

    def _frames(self) -> shapes.Frames:
        dataset = self._dataset
        is_plan = self._shape.is_ground_plan or not dataset.object_origin.in_pixels
        sizes = self._sizes, self.pictures.sizes
        return shapes.make_frames(*sizes, self._tables, dataset.has_nominal_sizes, is_plan)

    def _object_shares(self) -> Floats:
        """Give each image's median object, as a share of its longer side. 0 where it has none."""
        frames, objects = self._frames(), self._tables[0]
        boxes = shapes.box_columns(objects, frames)
        sides = np.sqrt(boxes["width"].astype(float) * boxes["height"])
        counts = np.bincount(objects.image, minlength=len(frames.size))
        rising = np.append(sides[np.lexsort((sides, objects.image))], 0)
        medians = np.where(counts, rising[counts.cumsum() - (counts + 1) // 2], 0)
        return medians / frames.size.max(axis=1)

    def columns(self, are_hidden: Sequence[Flags | bool]) -> list[dict[str, Any]]:
        """Give each table's shapes. Outlines go first to the rows that show on a picture."""
        frames, count = self._frames(), len(self._names)
        rank = np.zeros(count)
        if not self._shape.is_box:
            rank[self._order_of(np.ones(count, bool))] = np.arange(count)
            rank += 2 * count * np.isnan(self.pictures.sizes[:, 0])
        tables = zip(self._tables, are_hidden, strict=True)
        urgency = [rank[rows.image] + count * is_hidden for rows, is_hidden in tables]
        outlines = shapes.outline_columns(self._tables, urgency, frames, self._shape)
        return [
            {"image": rows.image, "label": rows.label, "sizes": rows.sizes, "rings": rings}
            | shapes.box_columns(rows, frames)
            for rows, rings in zip(self._tables, outlines, strict=True)
        ]

    def document(self) -> dict[str, Any]:
        """Give the members of `Scenery` in explorer/src/model/data.ts, apart from the tables."""
        width, height = self._frames().size.T
        return {
            "images": {"names": shown_names(self._names), "width": width, "height": height},
            "pictures": self.pictures.addresses,
            "pictureNote": self.note or NO_PICTURES.format(images=option("images")),
            "skeleton": shapes.skeleton(self._shape, self._tables),
        }
