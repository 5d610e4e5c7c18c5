"""`detmap.track`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from detmap.analysis.limits import parse_limits
from detmap.keywords import NOT_FOR_TRACKS, Keywords, PathLike, TrackingProtocol, choices_of
from detmap.options import Options, public_function
from detmap.pipeline import recorded_options
from detmap.protocols import Protocol
from detmap.run import current_run, option
from detmap.tracking.mistakes import find_mistakes
from detmap.tracking.pairing import FrameChoices
from detmap.tracking.reading import Loaded, load_tracks
from detmap.tracking.result import Tracking
from detmap.tracking.scoring import score_tracks
from detmap.utils import InputError, one_overlap, positive_number, whole_number

if TYPE_CHECKING:
    from detmap.tracking.compare import TrackerComparison

MOST_FRAMES = 1 << 31


@overload
def track(gt: Any, tracks: Any, b: None = None, **options: Any) -> Tracking: ...
@overload
def track(gt: Any, tracks: Any, b: object, **options: Any) -> "TrackerComparison": ...
@public_function(Keywords, NOT_FOR_TRACKS, omit=(*NOT_FOR_TRACKS, "protocol", "iou"))
def track(
    gt: Any,
    tracks: Any,
    b: Any = None,
    *,
    protocol: TrackingProtocol | None = None,
    seqmap: PathLike | None = None,
    frame_offset: int = 0,
    labelled_frames: bool = False,
    iou: float | None = None,
    level: float = 0.95,
    fail_if_drop: float | str | Mapping[str, float] | None = None,
    prove: bool = False,
    **options: Any,
) -> "Tracking | TrackerComparison":
    """Score a tracker by HOTA, CLEAR and Identity, or compare two.

    Parameters
    ----------
    gt, tracks
        Each is MOTChallenge's folder or file, or anything that `evaluate` takes, with a track id
        for each box. A list has one video's frames, and a dict has such a list for each video.
    b
        A second tracker. The result is then a comparison, in which `tracks` is A.
    protocol
        "mot15", "mot17" or "mot20" for the benchmark's rules, or "plain" to score each class as it
        is labelled. By default, the ground truth shows which.
    seqmap
        A file that lists the videos to score, one to a line.
    frame_offset
        What to add to the tracks' frame numbers, such as 1 if only they count from 0.
    labelled_frames
        Score only the frames that have a label, as where only some were annotated.
    iou
        The overlap that CLEAR and Identity ask for, by default 0.5.
    level, fail_if_drop, prove
        For two trackers, as in `compare`. A limit without a name is one on HOTA.
    **options
        The shared options.

    Examples
    --------
    >>> import detmap
    >>> gt = [{"boxes": [[x, 0, x + 20, 40]], "track_id": [1]} for x in range(4)]
    >>> tracks = [{**frame, "track_id": [7 if at < 2 else 8]} for at, frame in enumerate(gt)]
    >>> summary = detmap.track(gt, tracks).summary
    >>> summary["MOTA"], summary["IDF1"], summary["IDSW"]
    (0.75, 0.5, 1)
    """
    rules = None if protocol is None else str(protocol).lower().replace("mot16", "mot17")
    if rules not in (None, *choices_of(TrackingProtocol)):
        choices = ", ".join(choices_of(TrackingProtocol))
        raise InputError(f"unknown protocol {protocol!r:.60} for tracks; choose from {choices}")
    level, threshold = positive_number(level, "level", below=1), one_overlap(iou, option("iou"))
    limits = None if fail_if_drop is None else parse_limits(fail_if_drop, "fail_if_drop", "HOTA")
    if b is None and (limits is not None or prove) and options.get("config") is None:
        name = option("fail_if_drop" if limits is not None else "prove")
        raise InputError(f"{name} compares two trackers, so give a second one")
    if prove and limits is None and b is not None:
        raise InputError(f"{option('prove', True)} needs a limit: give {option('fail_if_drop')}")
    resolved = Options.of(options)._replace(is_tracking=True)
    offset = whole_number(frame_offset, "frame_offset", -MOST_FRAMES, MOST_FRAMES)
    own = {"frame_offset": offset, "labelled_frames": bool(labelled_frames)}
    current_run().record(
        recorded_options(resolved) | {key: each for key, each in own.items() if each}
    )

    def result_of(source: Any) -> Tracking:
        loaded = load_tracks(
            gt, source, rules, FrameChoices(seqmap, offset, bool(labelled_frames)), resolved
        )
        scoring = score_tracks(loaded.data, threshold)
        named = Protocol(
            loaded.protocol, iou_type=resolved.protocol.iou_type, iou_thresholds=(threshold,)
        )
        result = Tracking(
            scoring, named, loaded.warnings, resolved.images or _own_frames(gt, loaded)
        )
        recall = result.summary["CLR_Re"]
        causes = find_mistakes(loaded.data, loaded.unfiltered, recall, offset, resolved)
        result.warnings = [*dict.fromkeys([*causes, *loaded.warnings])]
        return result

    if b is None:
        return result_of(tracks)
    from detmap.tracking.compare import compare_trackers

    first, second = (current_run().finish(result_of(each)) for each in (tracks, b))
    return compare_trackers(first, second, level, limits, prove)


def _own_frames(gt: Any, loaded: Loaded) -> str | None:
    """Give MOTChallenge's folder, in which each video has its frames beside its labels."""
    if loaded.unfiltered.object_origin.format != "mot":
        return None
    folder = os.path.abspath(gt if os.path.isdir(gt) else os.path.dirname(gt))
    holds_frames = os.path.isdir(os.path.join(folder, os.pardir, "img1"))
    return os.path.dirname(folder) if holds_frames else folder if os.path.isdir(gt) else None
