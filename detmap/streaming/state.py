"""An evaluator's settings and images as plain values, which can be compared and stored."""

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.data import BOX_FORMATS, Id
from detmap.data.columns import Column, Ragged
from detmap.data.ids import canonical_ids
from detmap.formats.arrays import ATTRIBUTE, VIDEO, BatchColumns, as_ids
from detmap.formats.names import read_names
from detmap.geometry import geometry
from detmap.keywords import BoxFormat, SelectionKeywords
from detmap.options import Options, plain_ids
from detmap.pipeline import recorded_options
from detmap.protocols import Protocol, protocol_from_document, protocol_to_document
from detmap.storage import Format, read_column, require, require_lengths
from detmap.streaming.batch import Batch
from detmap.utils import InputError

# ---- Settings ------------------------------------------------------------------------------------

FREQUENCIES = ("r", "c", "f")


class Settings(NamedTuple):
    protocol: Protocol  # before `sizes`, which is in `selection`
    box_format: BoxFormat
    names: dict[Id, str]
    frequencies: dict[Id, str]
    sigmas: list[float] | None
    selection: dict[str, Any]  # the `SelectionKeywords` that were given

    @classmethod
    def of(cls, options: Options, box_format: BoxFormat, frequencies: Any) -> "Settings":
        protocol, names, sigmas = options.protocol, options.names, options.sigmas
        geometry(protocol.iou_type)
        if box_format not in BOX_FORMATS:
            choices = ", ".join(BOX_FORMATS)
            raise InputError(f"box_format must be one of {choices}; got {box_format!r}")
        letters = _by_label(frequencies, "frequencies")
        if wrong := set(letters.values()).difference(FREQUENCIES):
            raise InputError(f'frequencies must be "r", "c" or "f"; got {min(wrong)!r}')
        if sigmas is not None:
            from detmap.geometry.keypoints import read_sigmas

            sigmas = read_sigmas(sigmas).tolist()
        names = {} if names is None else read_names(names)
        subset: dict[str, Any] = {
            name: plain_ids(getattr(options, name)) for name in ("only_images", "only_classes")
        }
        subset |= {name: True for name in ("class_agnostic", "strict") if getattr(options, name)}
        given = {name: value for name, value in subset.items() if value is not None}
        return cls(protocol, box_format, names, letters, sigmas, given | recorded_options(options))

    @property
    def options(self) -> Options:
        return Options(
            self.protocol,
            gt_boxes=self.box_format,
            dt_boxes=self.box_format,
            names=self.names or None,
            sigmas=self.sigmas,
        )

    def require_same(self, other: "Settings") -> None:
        if other is self:
            return
        ours, theirs = (vars(each.protocol) | each._asdict() for each in (self, other))
        for key in ours:
            if ours[key] != theirs[key]:
                values = " and ".join(reprlib.repr(each[key]) for each in (ours, theirs))
                raise InputError(
                    f"cannot merge evaluators that differ in {key}: {values}. "
                    "Make both with the same options."
                )

    def to_document(self) -> dict[str, Any]:
        # Pairs rather than objects, whose keys JSON would turn into text.
        pairs = {"names": [*self.names.items()], "frequencies": [*self.frequencies.items()]}
        return self._asdict() | pairs | {"protocol": protocol_to_document(self.protocol)}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Settings":
        # Sigmas and the class map must be values, so that a file cannot name another to be read.
        selection = document.get("selection", {})
        require(selection.keys() <= SelectionKeywords.__annotations__.keys(), "unknown options")
        require(isinstance(selection.get("class_map", {}), dict), "its class map is no mapping")
        options = Options(
            protocol_from_document(document["protocol"]),
            names=dict(document["names"]) or None,
            sigmas=document["sigmas"] and [float(sigma) for sigma in document["sigmas"]],
            **selection,
        )
        return cls.of(options, document["box_format"], dict(document["frequencies"]))


def _by_label(given: Any, what: str) -> dict[Id, str]:
    """Give text for each label, from a mapping or from a list that labels index."""
    if given is None:
        return {}
    if isinstance(given, list | tuple | np.ndarray):
        given = dict(enumerate(given))
    if not isinstance(given, Mapping):
        raise InputError(f"{what}: expected a list, or a dict by label; got {given!r:.60}")
    labels = canonical_ids(as_ids(list(given), what))
    return dict(zip(labels, map(str, given.values()), strict=True))


# ---- The archive ---------------------------------------------------------------------------------
#
# An evaluator's state as an archive. `Evaluator.save` describes the format.

STATE = Format("detmap-evaluator", 2, "Evaluator.save")  # version 1 has no `selection`


def encode(settings: Settings, batch: Batch) -> bytes:
    columns: dict[str, Column] = {}
    for part, rows in batch.parts.items():
        if part == VIDEO and not rows.counts.any():
            continue
        columns[f"{part}/counts"] = rows.counts
        columns |= {f"{part}/{key}": column for key, column in rows.columns.items()}
    return STATE.pack(settings.to_document() | {"image_ids": batch.ids}, columns)


def decode(content: bytes, name: str) -> tuple[Settings, Batch]:
    """The state, with every column of the type and length that reading arrays would give it."""
    header, arrays = STATE.unpack(content, name)
    with STATE.reporting_damage(name):
        settings = Settings.from_document(header)
        return settings, _batch(arrays, header["image_ids"], settings)


def _batch(arrays: Mapping[str, np.ndarray], ids: Any, settings: Settings) -> Batch:
    ids = None if ids is None else as_ids(ids, "image_ids")
    image_count = len(arrays["gt/counts"] if ids is None else ids)
    parts = {}
    for part, model in Batch.empty(settings.options).parts.items():
        if part == VIDEO and f"{part}/counts" not in arrays:
            parts[part] = model._replace(counts=np.zeros(image_count, np.int64))
            continue
        counts, row_count = arrays[f"{part}/counts"], len(arrays[f"{part}/labels"])
        require_lengths(counts, image_count, row_count, f"{part}/counts")
        require(part != VIDEO or counts.max(initial=0) <= 1, "an image has several videos")
        columns = {
            key: _column(arrays, f"{part}/{key}", like, row_count)
            for key, like in model.columns.items()
        }
        prefix = f"{part}/{ATTRIBUTE}"
        for name in (each for each in arrays if each.startswith(prefix)):
            values = arrays[name]
            require(values.shape == (row_count,), f"{name} has the wrong shape")
            require(values.dtype == float or values.dtype.kind == "U", f"{name} has the wrong type")
            columns[name.removeprefix(f"{part}/")] = values
        if "shapes.size" in columns:
            _require_mask_sizes(np.asarray(columns["shapes.size"]))
        parts[part] = BatchColumns(counts, columns)
    return Batch(ids or None, parts)


def _require_mask_sizes(sizes: np.ndarray) -> None:
    """Check the masks' sizes, the one limit that applies in reading and not in preparing them."""
    from detmap.geometry.masks.rle import MAX_SIDE

    require(((sizes >= 1) & (sizes <= MAX_SIDE)).all(), "a mask's size is out of range")


def _column(arrays: Mapping[str, np.ndarray], name: str, like: Column, row_count: int) -> Column:
    column = read_column(arrays, name, row_count)
    values, model = (each.values if isinstance(each, Ragged) else each for each in (column, like))
    is_names = name.endswith("/labels") and values.dtype.kind == "U" and values.itemsize > 0
    is_alike = type(column) is type(like) and (values.dtype == model.dtype or is_names)
    require(is_alike, f"{name} has the wrong type")
    require(values.shape[1:] == model.shape[1:], f"{name} has the wrong shape")
    return column
