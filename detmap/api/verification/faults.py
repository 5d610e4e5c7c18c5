"""The known faults of pycocotools, each with a way to run it without that fault."""

from collections.abc import Callable
from typing import Any, NamedTuple

from detmap.api.verification.reference import Job, Record
from detmap.geometry import geometry
from detmap.io.ids import canonical_ids


class Fault(NamedTuple):
    code: str
    description: str
    remove: Callable[[Job], Job | None]  # None if the job cannot have the fault


def _renumber_objects(job: Job, first: int) -> Job:
    objects = [each | {"id": n} for n, each in enumerate(job.gt["annotations"], first)]
    return job._replace(gt=job.gt | {"annotations": objects})


def _without_id_zero(job: Job) -> Job | None:
    objects = job.gt["annotations"]
    ids = [each["id"] for each in objects]
    if 0 not in ids:
        return None
    unused = min(set(range(1, len(ids) + 1)) - set(ids))
    objects = [each | {"id": each["id"] or unused} for each in objects]
    return job._replace(gt=job.gt | {"annotations": objects})


def _without_repeated_ids(job: Job) -> Job | None:
    ids = [each["id"] for each in job.gt["annotations"]]
    return None if len(set(ids)) == len(ids) else _renumber_objects(job, 1)


def _with_plain_ids(job: Job) -> Job | None:
    """Small integers for every id, in the same order."""
    if not job.is_original:
        return None
    numbers = {
        "image_id": {each: n for n, each in enumerate(canonical_ids(job.image_ids), 1)},
        "category_id": {each: n for n, each in enumerate(canonical_ids(job.class_ids), 1)},
    }

    def number(kind: str, spelling: Any) -> int:
        return numbers[kind].get(canonical_ids([spelling])[0], 0)  # 0 is not scored

    def renumbered(records: list[Record]) -> list[Record]:
        return [each | {kind: number(kind, each[kind]) for kind in numbers} for each in records]

    gt = job.gt | {"annotations": renumbered(job.gt["annotations"])}
    for key, kind in (("images", "image_id"), ("categories", "category_id")):
        gt[key] = [each | {"id": number(kind, each["id"])} for each in gt[key]]
    job = job._replace(
        gt=gt,
        results=renumbered(job.results),
        image_ids=list(numbers["image_id"].values()),
        class_ids=list(numbers["category_id"].values()),
    )
    return _renumber_objects(job, 1)


def _without_fixed_cap(job: Job) -> Job | None:
    return None if 100 in job.request.protocol.max_dets else job._replace(uses_summarize=False)


def _with_one_class(job: Job) -> Job | None:
    """What `useCats = 0` should do: one class, in the order of the classes and then the input."""
    if not job.request.class_agnostic or not geometry(job.request.protocol.iou_type).is_pose:
        return None
    order = {each: place for place, each in enumerate(job.class_ids)}

    def merged(records: list[Record]) -> list[Record]:
        kept = [each for each in records if each["category_id"] in order]
        kept.sort(key=lambda each: order[each["category_id"]])
        return [each | {"category_id": 1} for each in kept]

    return job._replace(
        gt=job.gt | {"annotations": merged(job.gt["annotations"]), "categories": [{"id": 1}]},
        results=merged(job.results),
        request=job.request._replace(class_agnostic=False),
        class_ids=[1],
    )


FAULTS = (
    Fault(
        "class-agnostic-keypoints",
        "without classes it looks for poses under the class -1, and so matches none.",
        _with_one_class,
    ),
    Fault(
        "no-cap-of-100",
        "it reads its first figure at a cap of 100, and gives -1 when no cap is 100.",
        _without_fixed_cap,
    ),
    Fault(
        "annotation-id-zero",
        "it takes a match with the object whose id is 0 for no match.",
        _without_id_zero,
    ),
    Fault(
        "repeated-annotation-ids",
        "of the objects that share an id, it scores the last one in place of each.",
        _without_repeated_ids,
    ),
    Fault(
        "mistyped-ids",
        "it loses records whose ids mix strings with numbers, or are too large for its arrays.",
        _with_plain_ids,
    ),
)
