"""What a challenge can decide for itself, and how the general protocols decide it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from detmap.data import Dataset, Id, Origin
from detmap.display import Section, TextTable, class_table
from detmap.geometry import geometry, overlap_name
from detmap.native import Flags, Floats
from detmap.options import Options
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning, first_few, pluralize

if TYPE_CHECKING:
    from detmap.engine import Scoring
    from detmap.engine.summary import MetricValue

# From a flag per image to each class's AP, and the mAP, on the flagged images. A challenge with a
# `loss` gives 1 less that figure.
Resampler: TypeAlias = Callable[[Flags], tuple[Floats, float]]
ClassRows: TypeAlias = Mapping[str, Mapping[str, Any]]

FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}


class Challenge:
    """The reader, scorer, resampler, tables and refusals of a protocol.

    This class has those of the general protocols. A challenge overrides what differs.
    """

    refusals: ClassVar[Mapping[str, str]] = {}  # why each of these features has no meaning
    can_be_narrowed = True  # it can be scored at other thresholds, sizes and caps than its own
    keeps_other_classes = False  # those left out stay unlisted, as KITTI's vans bear on its cars
    reads_flags_itself = False  # such as `ignore`, whatever the protocol's roles say
    needs_every_image = False  # on both sides, even where an image is empty
    needs_image_sizes = False
    needs_attributes = False  # of each object, such as its visibility, so that a box is not enough
    ap_moves_in_steps = False  # so that leaving out one unit does not measure a slope
    own_warnings: tuple[str, ...] = ()  # codes that say no more than that the files are its own
    loss: str | None = None  # compares models in place of the mAP: a fraction, better when lower

    # Refusals

    def require_support(self, protocol: Protocol, feature: str, called: str | None = None) -> None:
        if feature in self.refusals:
            raise InputError(
                f"{called or feature} is not available under {protocol.name}: "
                f"{self.refusals[feature]}. The same files can be scored under other rules, as "
                f"with {option('protocol', 'coco')} and {option('iou_type', protocol.iou_type)}."
            )

    def require_options(self, options: Options) -> None:
        """Refuse the options that have no meaning here."""

    # Reading

    def with_defaults(self, options: Options) -> Options:
        """Fill in what the challenge's files need and the caller did not state."""
        return options

    def reader_for(self, recognised: str) -> str:
        """Choose the reader for a source that looks like this format."""
        return recognised

    def scored_classes(self, names: Sequence[str]) -> set[str]:
        """Find the names that the challenge knows. None of a general protocol's are special."""
        return set()

    def without_results(
        self, images: Sequence[Id], origin: Origin, options: Options
    ) -> tuple[InputWarning, ...]:
        """Warn of labelled images that the detections do not name, or refuse them."""
        return ()

    def prepare(self, dataset: Dataset, options: Options) -> Dataset:
        """Validate a joined dataset's shapes, and put them in working form."""
        return geometry(options.protocol.iou_type).prepare(dataset, options)

    # Scoring

    def score(self, dataset: Dataset, protocol: Protocol) -> "Scoring":
        from detmap.engine import run_engine

        return run_engine(dataset, protocol)

    def resampler(self, scoring: "Scoring") -> Resampler | None:
        """Prepare to score subsets of the images. None where the engine's resampler serves."""
        return None

    def unseen_step(self, scoring: "Scoring") -> float:
        """Give how far one more miss would move the figure, where resampling cannot show that."""
        return 0.0

    # Tables

    def threshold_text(self, protocol: Protocol, threshold: float) -> str:
        """Say what a match needs at one of the protocol's thresholds, such as "IoU 0.5"."""
        return f"{overlap_name(protocol)} {threshold:g}"

    def summary_table(self, protocol: Protocol, values: Sequence["MetricValue"]) -> TextTable:
        thresholds = protocol.iou_thresholds
        every = ":".join(f"{each:.2f}" for each in sorted({min(thresholds), max(thresholds)}))
        wider_cap = f"{protocol.max_per_image} per image" if protocol.max_per_image else "all"
        if protocol.max_per_class and not protocol.max_per_image:
            wider_cap = f"{protocol.max_per_class} per class"
        rows = []
        for name, spec, cap, value in values:
            iou = 0.5 if spec.measure in ("P", "R") else spec.iou
            objects = spec.size or FREQUENCIES.get(spec.frequency or "", "all")
            overlap = every if iou is None else f"{iou:.2f}"
            rows.append((name, value, overlap, objects, cap or wider_cap))
        return TextTable(("figure", "value", overlap_name(protocol), "objects", "max dets"), rows)

    def class_sections(
        self, protocol: Protocol, per_class: ClassRows, most_rows: int | None
    ) -> list[Section]:
        """Make a row for each class that has objects, and say what became of the others."""
        columns = ["objects", "detections", "AP"]
        if len(protocol.iou_thresholds) > 1 and protocol.threshold_index(0.5) is not None:
            columns.append("AP50")
        rows = [(name, *map(row.get, columns)) for name, row in per_class.items() if row["objects"]]
        sections = class_table(("class", *columns), rows, most_rows)
        unlabelled = [
            f"{name} ({row['detections']:,})"
            for name, row in per_class.items()
            if row["detections"] and not row["objects"]
        ]
        if unlabelled:
            listing = first_few(unlabelled, most_rows, str)
            sections.append(f"Detected but never labelled, so without an AP: {listing}.")
        if absent := len(per_class) - len(rows) - len(unlabelled):
            classes = pluralize(absent, "class")
            sections.append(f"Not shown: {classes} with no objects or detections.")
        return sections


GENERAL = Challenge()
