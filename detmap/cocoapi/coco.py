"""`COCO`: a dataset with pycocotools' index and getters."""

import contextlib
import copy
import functools
import os
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from detmap.cocoapi import results
from detmap.cocoapi.files import CocoFile, SideColumns, listed_ids
from detmap.cocoapi.results import Record, RefusedInput
from detmap.cocoapi.switch import real_pycocotools

MEMBERS = frozenset({"dataset", "anns", "imgToAnns", "imgs", "cats", "catToImgs"})
ROWS_PER_REPORT = 1_000_000


class COCO:
    """A COCO dataset, or results, with pycocotools' interface.

    A file is checked and scanned into columns at once, but becomes Python records only when one
    of the attributes is touched. From then on the records are what is evaluated, edits included.

    Parameters
    ----------
    annotation_file
        A path or a dataset's dict. Without it, assign `dataset` and call `createIndex`.

    Attributes
    ----------
    dataset : dict
        The whole file.
    anns, imgs, cats : dict
        Records by id.
    imgToAnns, catToImgs : defaultdict
        Each image's annotations, and the image of each annotation of a class.

    Examples
    --------
    >>> gt = COCO({"images": [{"id": 7}, {"id": 3}]})
    creating index...
    index created!
    >>> gt.getImgIds()
    [7, 3]
    """

    dataset: Record
    anns: dict[Any, Record]
    imgs: dict[Any, Record]
    cats: dict[Any, Record]
    imgToAnns: defaultdict[Any, list[Record]]
    catToImgs: defaultdict[Any, list[Any]]

    _file: CocoFile | None = None
    _make_dataset: Callable[[], Record] | None = None  # set while members are yet to be built

    def __init__(self, annotation_file: str | os.PathLike[str] | Record | None = None) -> None:
        vars(self).update(_index({}), dataset={})
        if annotation_file is None:
            return
        if isinstance(annotation_file, dict):
            self.dataset = annotation_file
            self.createIndex()
            return
        print("loading annotations into memory...")
        start = time.perf_counter()
        file = CocoFile(annotation_file, "gt")
        columns = file.columns()
        can_defer = (
            columns is not None
            and columns.images.listed is not None
            and columns.classes.listed is not None
            and not overrides(self, _OWN_METHODS, "createIndex")
        )
        if not can_defer and not isinstance(file.content, dict):
            raise RefusedInput(
                f"{file.path} holds a {type(file.content).__name__}, not a COCO dataset. "
                "Read results with the ground truth's loadRes."
            )
        print(f"Done (t={time.perf_counter() - start:0.2f}s)")
        if can_defer:
            self._defer(functools.partial(getattr, file, "content"), file)
        else:
            self.dataset = file.content
            self.createIndex()

    def _defer(self, make_dataset: Callable[[], Record], file: CocoFile | None) -> None:
        for name in MEMBERS:
            delattr(self, name)
        self._make_dataset, self._file = make_dataset, file
        print("creating index...\nindex created!")

    def __getattr__(self, name: str) -> Any:
        if name in MEMBERS and (make_dataset := self._make_dataset) is not None:
            dataset = make_dataset()
            for member, value in (_index(dataset) | {"dataset": dataset}).items():
                vars(self).setdefault(member, value)  # keep what the caller has assigned
            self._make_dataset = self._file = None
        return object.__getattribute__(self, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "COCO":
        """Copy the records through pickle, which is faster.

        Training scripts do this every epoch.
        """
        members = [value for name, value in vars(self).items() if name in MEMBERS]
        if not any(id(member) in memo for member in members):
            with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                copies = pickle.loads(pickle.dumps(members, pickle.HIGHEST_PROTOCOL))
                memo.update(zip(map(id, members), copies, strict=True))
        memo[id(self)] = twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def createIndex(self) -> None:
        """Build `anns`, `imgs`, `cats`, `imgToAnns` and `catToImgs` from `dataset`."""
        print("creating index...")
        vars(self).update(_index(self.dataset))
        self._make_dataset = self._file = None
        print("index created!")

    def info(self) -> None:
        """Print the dataset's `info`."""
        for key, value in self.dataset["info"].items():
            print(f"{key}: {value}")

    def getAnnIds(
        self, imgIds: Any = (), catIds: Any = (), areaRng: Any = (), iscrowd: Any = None
    ) -> list[Any]:
        """Give the ids of the annotations that pass each filter given.

        `areaRng` excludes its ends.
        """
        if images := _one_or_many(imgIds):
            by_image = self.imgToAnns
            records = [record for image in images for record in by_image.get(image, ())]
        else:
            records = self.dataset["annotations"]
        records = _having(records, "category_id", catIds)
        if len(areaRng):
            records = [record for record in records if areaRng[0] < record["area"] < areaRng[1]]
        if iscrowd is not None:
            records = [record for record in records if record["iscrowd"] == iscrowd]
        return [record["id"] for record in records]

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> list[Any]:
        """Give the ids of the classes with these names, supercategories and ids."""
        filters = {"name": catNms, "supercategory": supNms, "id": catIds}
        if not any(map(_one_or_many, filters.values())) and (columns := _dataset_columns(self)):
            return listed_ids(columns.classes)
        records = self.dataset["categories"]
        for key, wanted in filters.items():
            records = _having(records, key, wanted)
        return [record["id"] for record in records]

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> list[Any]:
        """Give the ids, among `imgIds`, of the images that have every class in `catIds`."""
        images, classes = _one_or_many(imgIds), _one_or_many(catIds)
        if not images and not classes:
            columns = _dataset_columns(self)
            return list(columns.listed_images if columns else self.imgs)
        kept = set(images or self.catToImgs[classes.pop(0)])
        for class_id in classes:
            kept &= set(self.catToImgs[class_id])
        return list(kept)

    def loadAnns(self, ids: Any = ()) -> list[Record]:
        """Give the annotations with this id, or these ids."""
        return [self.anns[each] for each in _one_or_many(ids)]

    def loadCats(self, ids: Any = ()) -> list[Record]:
        """Give the classes with this id, or these ids."""
        return [self.cats[each] for each in _one_or_many(ids)]

    def loadImgs(self, ids: Any = ()) -> list[Record]:
        """Give the images with this id, or these ids."""
        return [self.imgs[each] for each in _one_or_many(ids)]

    def loadRes(self, resFile: str | os.PathLike[str] | list[Record] | np.ndarray) -> "COCO":
        """Load results for this ground truth, from a path, a list or an (N, 7) array.

        As in pycocotools, the records of a list gain `id`, `area` and more, in place.
        """
        print("Loading and preparing results...")
        start = time.perf_counter()
        source: Any = resFile
        if isinstance(resFile, np.ndarray):
            source = self.loadNumpyAnnotations(resFile)
        elif isinstance(resFile, str | os.PathLike):
            file = CocoFile(resFile, "dt")
            source = file if file.columns() else file.content

        gt_columns = _dataset_columns(self)
        known_images = gt_columns.listed_images if gt_columns else self.imgs
        if isinstance(source, CocoFile) and (columns := source.columns()):
            results.require_known_images(columns.images.ids, known_images)
        else:
            image_ids = [record["image_id"] for record in results.require_list(source)]
            results.require_known_images(image_ids, known_images)
            results.complete(source)
        print(f"DONE (t={time.perf_counter() - start:0.2f}s)")

        # `dataset` is built on first use, so a training loop does not copy all images per batch.
        header = self._file if gt_columns and self._file else dict(self.dataset)
        make_dataset = functools.partial(results.as_dataset, header, source)
        dt = COCO()
        dt._defer(make_dataset, source if isinstance(source, CocoFile) else None)
        if not isinstance(source, CocoFile):
            vars(dt).update(_index_annotations(source))
        return dt

    def loadNumpyAnnotations(self, data: np.ndarray) -> list[Record]:
        """Make records from rows of image id, x, y, width, height, score and class id."""
        print(f"Converting ndarray to lists...\n{data.shape}")
        if data.shape[1:] != (7,):
            raise RefusedInput(f"an array of results must have shape (N, 7), got {data.shape}")
        for row in range(0, len(data), ROWS_PER_REPORT):
            print(f"{row}/{len(data)}")
        return [
            {"image_id": int(image), "bbox": box, "score": score, "category_id": int(class_id)}
            for image, *box, score, class_id in data
        ]

    def annToRLE(self, ann: Record) -> Record:
        """Give an annotation's mask as compressed RLE."""
        from pycocotools import mask

        shape = ann["segmentation"]
        is_polygons = isinstance(shape, list)
        if not is_polygons and not isinstance(shape["counts"], list):
            return shape
        image = self.imgs[ann["image_id"]]
        encoded = mask.frPyObjects(shape, image["height"], image["width"])
        return mask.merge(encoded) if is_polygons else encoded

    def annToMask(self, ann: Record) -> np.ndarray:
        """Give an annotation's mask as a (height, width) array of 0 and 1."""
        from pycocotools import mask

        return mask.decode(self.annToRLE(ann))

    def showAnns(self, anns: list[Record], draw_bbox: bool = False) -> Any:
        """Draw annotations on matplotlib's current axes, with pycocotools' own method."""
        return _pycocotools_class().showAnns(self, anns, draw_bbox)

    def download(self, tarDir: str | None = None, imgIds: Any = ()) -> Any:
        """Fetch images from their `coco_url`, with pycocotools' own method."""
        return _pycocotools_class().download(self, tarDir, imgIds)


_OWN_METHODS = dict(vars(COCO))


def overrides(instance: Any, own_methods: dict[str, Any], *names: str) -> bool:
    """Tell whether a subclass, or a patch on the class or the instance, replaced any of these."""
    methods = {name: getattr(getattr(instance, name), "__func__", None) for name in names}
    return any(method is not own_methods[name] for name, method in methods.items())


def unedited_columns(coco: Any, iou_type: str = "bbox") -> SideColumns | None:
    """Give a file's columns, or None once its records may have been edited.

    `coco` is any COCO class.
    """
    file = getattr(coco, "_file", None)
    if not isinstance(file, CocoFile) or not MEMBERS.isdisjoint(vars(coco)):
        return None
    if overrides(coco, _OWN_METHODS, "getAnnIds", "loadAnns", "annToRLE"):
        return None
    return file.columns(iou_type)


def _dataset_columns(coco: Any) -> SideColumns | None:
    """Give `unedited_columns` of a whole dataset, or None for results, which list no images."""
    columns = unedited_columns(coco)
    return columns if columns and columns.images.listed is not None else None


def _pycocotools_class() -> Any:
    with real_pycocotools():
        from pycocotools.coco import COCO as theirs
    return theirs


def _index(dataset: Record) -> dict[str, Any]:
    records = dataset.get("annotations", ())
    images_by_class = defaultdict(list)
    for record in records if "categories" in dataset else ():
        images_by_class[record["category_id"]].append(record["image_id"])
    return _index_annotations(records) | {
        "imgs": _by_id(dataset.get("images", ())),
        "cats": _by_id(dataset.get("categories", ())),
        "catToImgs": images_by_class,
    }


def _index_annotations(records: Collection[Record]) -> dict[str, Any]:
    by_image = defaultdict(list)
    for record in records:
        by_image[record["image_id"]].append(record)
    return {"anns": _by_id(records), "imgToAnns": by_image}


def _by_id(records: Iterable[Record]) -> dict[Any, Record]:
    return {record["id"]: record for record in records}


def _one_or_many(values: Any) -> list[Any]:
    """Give one value or many, as a new list. Unlike in an option, a comma in a name stays there."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def _as_key(value: Any) -> Any:
    """Turn a tensor or an array into its number. NumPy's scalars already hash as numbers."""
    return value if isinstance(value, np.generic) or not hasattr(value, "item") else value.item()


def _having(records: list[Record], key: str, values: Any) -> list[Record]:
    """Give the records whose `key` is among `values`; all of them if there are no values."""
    wanted = {_as_key(each) for each in _one_or_many(values)}
    return [record for record in records if record[key] in wanted] if wanted else records
