"""`detmap.Evaluator`, which scores batch by batch."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap.api import evaluate_dataset
from detmap.api.result import Result
from detmap.challenges import require_support
from detmap.data import Dataset, Id, IntegerIds
from detmap.data.ids import canonical_ids
from detmap.formats import arrays
from detmap.formats.arrays import Records, with_classes_of
from detmap.geometry import geometry
from detmap.keywords import BoxFormat, PathLike, ScoringKeywords, SelectionKeywords
from detmap.options import Options, public_function, with_sizes
from detmap.output import write_atomically
from detmap.parsing import as_path, read_bytes
from detmap.pipeline import Evaluation, assemble, resolve_options
from detmap.protocols import Protocol
from detmap.run import Run
from detmap.streaming import ranks, state
from detmap.streaming.batch import PREDICTIONS, TARGETS, Batch
from detmap.streaming.state import Settings
from detmap.utils import InputError, pluralize

if TYPE_CHECKING:
    from typing import Self

    from typing_extensions import Unpack


class Evaluator:
    """Collect predictions batch by batch, and score them as `detmap.evaluate` would.

    Parameters
    ----------
    box_format
        "xyxy", "xywh" or "cxcywh", for targets and predictions alike. Boxes are in pixels.
    frequencies
        LVIS: "r", "c" or "f" for each label, as a dict or as a list that labels index.
    **options
        Those of `detmap.evaluate` that do not concern files.

    Examples
    --------
    >>> import detmap
    >>> evaluator = detmap.Evaluator(names=["cat", "dog"])
    >>> predictions = [{"boxes": [[10, 10, 50, 42]], "labels": [1], "scores": [0.9]}]
    >>> targets = [{"boxes": [[10, 10, 50, 50]], "labels": [1]}]
    >>> evaluator.update(predictions, targets, image_ids=[7])
    >>> round(evaluator.compute().per_class["dog"]["AP"], 3)
    0.7
    """

    @public_function(ScoringKeywords)
    def __init__(
        self,
        *,
        box_format: BoxFormat = "xyxy",
        frequencies: Sequence[str] | Mapping[Id, str] | None = None,
        **options: "Unpack[ScoringKeywords]",
    ) -> None:
        given = resolve_options(options)
        require_support(given.protocol, "Evaluator")
        without_sizes = resolve_options({**options, "sizes": None}).protocol
        self._settings = Settings.of(
            given._replace(protocol=without_sizes), box_format, frequencies
        )
        self._threads = given.threads
        self._batches: list[Batch] = []

    @property
    def protocol(self) -> Protocol:
        """The rules in force."""
        return with_sizes(self._settings.protocol, self._settings.selection.get("sizes"))

    def update(self, predictions: Records, targets: Records, *, image_ids: Any = None) -> None:
        """Add a batch. Its arrays are copied, so the caller may reuse them.

        Parameters
        ----------
        predictions, targets
            A dict per image, of arrays, lists or tensors: `labels` (N,), `boxes` (N, 4) or the
            geometry's own key, and for predictions `scores` (N,). Targets may have `iscrowd`,
            `area` and the other keys in docs/training.md. supervision's `Detections` or
            Ultralytics' `Results` may stand for a dict.
        image_ids
            A number or name per image; by default each dict's `image_id`, if it has one. With ids,
            the order of batches does not matter and a repeated image counts once.

        Raises
        ------
        InputError
            If the batch cannot be scored. Nothing of it is kept.
        """
        options = self._options
        is_raster = geometry(options.protocol.iou_type).is_raster  # only bitmaps need threads
        with Run(self._threads) if is_raster else contextlib.nullcontext():
            batch = Batch.read(predictions, targets, image_ids, options)
            self._validate(batch)
        self._extend([batch])

    @public_function(SelectionKeywords)
    def compute(self, **options: "Unpack[SelectionKeywords]") -> Result:
        """Score the images so far, which stay. Options given here replace the constructor's."""
        return Result(self._evaluate(**options))

    def reset(self) -> None:
        """Forget every image, and keep the options."""
        self._batches = []

    def merge(self, *others: "Evaluator") -> "Self":
        """Add the images of evaluators that have the same options. Returns this one."""
        for other in others:
            if not isinstance(other, Evaluator):
                raise InputError(f"expected an Evaluator to merge, got {type(other).__name__}")
            self._settings.require_same(other._settings)
        self._extend([batch for other in others for batch in other._batches])
        return self

    def gather(self, group: Any = None) -> "Self":
        """Give a new evaluator with the images of every `torch.distributed` rank.

        Every rank of `group`, by default all, must call it, with or without images. Each gets the
        same state, and this evaluator stays as it was. Outside a process group it gives a copy.

        The images that a sampler repeats to fill the last round count once. Without ids, they are
        known as exact copies of the first images at the ends of the ranks.
        """
        if not ranks.is_distributed():
            return self.__copy__()
        return self._gather(lambda content: ranks.exchange(content, group))

    def save(self, path: PathLike) -> None:
        """Write the options and the images to an .npz file, whole or not at all.

        The archive is not compressed. This is format version 2, and version 1 lacks
        `selection`.

        - `header`: JSON as bytes, with `format` ("detmap-evaluator"), `format_version`, every
          field of the `protocol`, `box_format`, `names` and `frequencies` as pairs of a label
          and its text, `sigmas`, the `selection` options, and `image_ids` or null. An unbounded
          limit is written `Infinity`.
        - `gt/counts`, `dt/counts`: the rows in each image, as int64. The other columns list
          those rows image by image.
        - `gt/labels`, `dt/labels`: int64 or text.
        - `gt/boxes`, `dt/boxes`, `dt/scores`, `gt/area`: float64, and NaN where not given.
        - `gt/flags`: uint8, with 1 for crowd, 2 difficult, 4 ignore and 8 group-of.
        - `gt/attributes.NAME`: float64 or text. On either side, `attributes.labels` has the class
          names that supervision's or Ultralytics' objects gave beside their numbers.
        - `video/counts` and `video/labels`, if any target states its `video`: a row for each.
        - `gt/shapes.NAME`, `dt/shapes.NAME`: `rle` and `size` for masks, `points` for poses,
          `numbers` and `lengths` for rotated boxes, `wkb` and `outline` for polygons. Where
          rows differ in length, `.../starts` has their offsets.
        - `neg_category_ids/...`, `not_exhaustive_category_ids/...`: `counts` and `labels`,
          under protocols that read them.
        """
        write_atomically(path, self._encode())

    @classmethod
    def load(cls, path: PathLike, *, threads: int | None = None) -> "Self":
        """Read what `save` wrote. Nothing is unpickled, and a damaged file is an `InputError`."""
        name = as_path(path, "path")
        return cls._decode_checked(read_bytes(path), name, threads)

    def __copy__(self) -> "Self":
        return self._without_images().merge(self)

    def __repr__(self) -> str:
        images = pluralize(sum(batch.size for batch in self._batches), "image")
        return f"<Evaluator: {self.protocol.name}, {self.protocol.iou_type}, {images}>"

    @functools.cached_property
    def _options(self) -> Options:
        return self._settings.options

    @classmethod
    def _empty(cls, settings: Settings, threads: int | None) -> "Self":
        evaluator = cls.__new__(cls)
        evaluator._settings, evaluator._threads, evaluator._batches = settings, threads, []
        return evaluator

    @classmethod
    def _decode(cls, content: bytes, name: str, threads: int | None = None) -> "Self":
        settings, batch = state.decode(content, name)
        evaluator = cls._empty(settings, threads)
        evaluator._extend([batch])
        return evaluator

    @classmethod
    def _decode_checked(cls, content: bytes, name: str, threads: int | None = None) -> "Self":
        evaluator = cls._decode(content, name, threads)
        with state.STATE.reporting_damage(name):
            evaluator._validate(evaluator._all_images())
        return evaluator

    def _encode(self) -> bytes:
        return state.encode(self._settings, self._all_images())

    def _gather(self, exchange: Callable[[bytes], list[bytes]]) -> "Self":
        states = enumerate(exchange(self._encode()))
        shares = [self._decode(content, f"rank {rank}'s state") for rank, content in states]
        gathered = self._without_images().merge(*shares)
        sizes = [share._all_images().size for share in shares]
        everything, gathered._batches = gathered._all_images(), []
        gathered._extend([everything.without_padding(sizes)])
        return gathered

    def _without_images(self) -> "Self":
        return self._empty(self._settings, self._threads)

    def _with_images_of(self, other: "Evaluator") -> "Self":
        """Take another's images under our options, which may differ in all but the shapes."""
        old, new = other._settings.box_format, self._settings.box_format
        if other._batches and old != new:
            raise InputError(f"the images so far have {old} boxes, not {new}; call reset() first")
        evaluator = self._without_images()
        evaluator._extend(other._batches)
        return evaluator

    def _evaluate(self, **selection: Any) -> Evaluation:
        given = self._options._asdict() | self._settings.selection | selection
        options = Options(**given)._replace(
            protocol=with_sizes(self._settings.protocol, given["sizes"]), threads=self._threads
        )
        options.validate()
        with Run(options.threads, options.allow, options.strict):
            batch, repeats = self._all_images().without_repeats()
            # Warnings name the sides as `evaluate` does, so that the two results are equal.
            names = arrays.SIDE_NAMES.values()
            dataset = self._assemble(batch.in_order_of_ids(), options, *names)
            return evaluate_dataset(replace(dataset, notes=(*dataset.notes, *repeats)), options)

    def _extend(self, batches: list[Batch]) -> None:
        batches = [batch for batch in batches if batch.size]
        if len({batch.ids is None for batch in self._batches[:1] + batches}) > 1:
            raise InputError(
                "some batches have image ids and others have none. Give ids with all or with none."
            )
        self._batches += batches

    def _all_images(self) -> Batch:
        if not self._batches:
            return Batch.empty(self._options)
        self._batches = [Batch.concatenate(self._batches)]
        return self._batches[0]

    def _validate(self, batch: Batch) -> None:
        """Raise now what `compute` would raise later."""
        if self._is_clearly_valid(batch):
            return
        has_repeats = len(set(canonical_ids(batch.ids or []))) < batch.size
        batch = batch._replace(ids=None) if has_repeats else batch
        self._assemble(batch, self._options, TARGETS, PREDICTIONS)

    def _is_clearly_valid(self, batch: Batch) -> bool:
        """Check a batch of boxes quickly. Assembling a small one costs more than reading it."""
        gt: Any = batch.parts["gt"].columns
        dt: Any = batch.parts["dt"].columns
        names, numbers = self._settings.names, (gt["boxes"], dt["boxes"], dt["scores"])
        return (
            geometry(self._settings.protocol.iou_type).is_box
            and gt["labels"].dtype == dt["labels"].dtype == np.int64
            and (not names or names.keys() >= set(dt["labels"].tolist()))
            and all(np.count_nonzero(np.isfinite(column)) == column.size for column in numbers)
        )

    def _assemble(self, batch: Batch, options: Options, gt_name: str, dt_name: str) -> Dataset:
        ids = batch.ids or IntegerIds(np.arange(batch.size, dtype=np.int64))
        with Run(self._threads):
            gt = arrays.annotate(batch.parts, ids, "gt", gt_name, options)
            dt = arrays.annotate(batch.parts, ids, "dt", dt_name, options)
            gt = with_classes_of(gt, dt)
            if by_label := self._settings.frequencies:
                letters = [by_label.get(label, "") for label in canonical_ids(gt.classes.ids)]
                gt = gt._replace(classes=gt.classes._replace(frequencies=letters))
            return assemble(gt, dt, options)
