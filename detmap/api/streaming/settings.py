"""An evaluator's options as plain values, which can be compared and stored."""

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.api import protocol_documents, recorded_options
from detmap.api.archive import require
from detmap.data import BOX_FORMATS, Id
from detmap.data.options import Options, plain_ids
from detmap.geometry import geometry
from detmap.io.ids import canonical_ids
from detmap.io.names import read_names
from detmap.io.readers.per_image import as_ids
from detmap.keywords import BoxFormat, SelectionKeywords
from detmap.protocols import Protocol
from detmap.utils import InputError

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
            from detmap.geometry.keypoints.reading import read_sigmas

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
        return self._asdict() | pairs | {"protocol": protocol_documents.to_document(self.protocol)}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Settings":
        # Sigmas and the class map must be values, so that a file cannot name another to be read.
        selection = document.get("selection", {})
        require(selection.keys() <= SelectionKeywords.__annotations__.keys(), "unknown options")
        require(isinstance(selection.get("class_map", {}), dict), "its class map is no mapping")
        options = Options(
            protocol_documents.from_document(document["protocol"]),
            names=dict(document["names"]) or None,
            sigmas=document["sigmas"] and [float(sigma) for sigma in document["sigmas"]],
            **selection,
        )
        return cls.of(options, document["box_format"], dict(document["frequencies"]))


def _by_label(given: Any, what: str) -> dict[Id, str]:
    """Text for each label, from a mapping or from a list that labels index."""
    if given is None:
        return {}
    if isinstance(given, list | tuple | np.ndarray):
        given = dict(enumerate(given))
    if not isinstance(given, Mapping):
        raise InputError(f"{what}: expected a list, or a dict by label; got {given!r:.60}")
    labels = canonical_ids(as_ids(list(given), what))
    return dict(zip(labels, map(str, given.values()), strict=True))
