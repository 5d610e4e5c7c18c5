"""The tools' JSON, each described as a caller would describe it with `--dt-fields`.

`parsing/json_records.py` explains the paths. What a row leaves out is found by its usual name.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from detmap.data.ids import image_name
from detmap.formats import NO_CLASS
from detmap.formats.outlines import as_points, ellipse
from detmap.formats.records import label_studio
from detmap.keywords import BoxLayout
from detmap.options import Side
from detmap.parsing.json_records import KeyTree
from detmap.parsing.table_columns import find_roles
from detmap.utils import InputError

Record: TypeAlias = Mapping[str, Any]


class Layout(NamedTuple):
    """Where records keep their values, and what those mean.

    Beside a caller's fields, a row may have `attributes` and `image_attributes`, which are dicts;
    `count`, of the objects before any padding; `skipped`, the kind of a shape that has no box; and
    `versions`, the number of an image's alternative sets of objects.
    """

    fields: str = ""
    boxes: BoxLayout | None = None  # None leaves it to the keys and the numbers
    units: str | None = None  # None is pixels, or fractions if the numbers are that small
    objects: str = ""  # the path to the objects, from which their fields start
    # Each is a set of paths that only this tool's records have, parted by spaces. They may lie
    # at any depth, since people wrap a tool's answer in records of their own.
    marks: tuple[str, ...] = ()
    test: Callable[[KeyTree], bool] | None = None  # of the values there, where keys say too little
    adapt: Callable[[Record, Side], Record] | None = None  # gives a whole record in plainer form
    top_score: float = 1
    has_ids: bool = False  # a class's number is a category's id, and not an index from 0
    lists_images: bool = False  # those without objects too
    omits_boxes: bool = False  # of labels for a whole image, which are thus no objects
    is_unscored: bool = False  # its detections may lack scores
    scores_labels: bool = False  # its ground truth may have confidences
    is_answer: bool = False  # a language model wrote it, so a faulty box is no faulty file
    class_aliases: Mapping[str, str] = {}


DESCRIBED = Layout(has_ids=True, is_unscored=True)  # of no tool

# ---- Labelling tools -----------------------------------------------------------------------------


def _via(record: Record, _side: Side) -> Record:
    """Flatten a VIA record.

    VIA 1 keeps regions in a dict, and a checkbox's value is a dict of the ticked options.
    """
    regions = record["regions"]
    objects = []
    for region in regions.values() if isinstance(regions, Mapping) else regions:
        answers = {
            key: label_studio.lone([option for option in value if value[option]])
            if isinstance(value, Mapping)
            else value
            for key, value in region.get("region_attributes", {}).items()
        }
        label = _via_class(answers)
        objects.append(
            {**_via_shape(region["shape_attributes"]), "label": label, "attributes": answers}
        )
    return {**record, "objects": objects}


def _via_class(answers: Record) -> Any:
    keys = [key for key in answers if key.lower() not in ("score", "confidence")]
    if len(keys) <= 1:
        return answers[keys[0]] if keys else NO_CLASS
    named = [key for key in keys if key.lower() != "name"]
    column = find_roles(["class" if key.lower() == "type" else key for key in named]).get("class")
    if column is None and len(named) == len(keys):
        raise InputError(
            f"any of the attributes {', '.join(keys):.100} may be the class. Rename one to label."
        )
    return answers[named[column] if column is not None else (set(keys) - set(named)).pop()]


def _via_shape(shape: Record) -> Record:
    if shape["name"] == "polygon":
        return {"box": {"x": shape["all_points_x"], "y": shape["all_points_y"]}}
    if shape["name"] in ("circle", "ellipse"):
        radii = (shape["r"],) * 2 if "r" in shape else (shape["rx"], shape["ry"])
        outline = ellipse(shape["cx"], shape["cy"], radii[0], radii[1], shape.get("theta", 0))
        return {"box": as_points(outline)}
    if "height" not in shape:
        return {"skipped": shape["name"]}
    return {"box": [shape.get(key) for key in ("x", "y", "width", "height")]}


def _sagemaker(line: Record, _side: Side) -> Record:
    """Flatten a line of a SageMaker manifest.

    The labelling job's name is a key. A job that adjusts another comes after it.
    """
    jobs = [
        key for key, value in line.items() if isinstance(value, Mapping) and "annotations" in value
    ]
    if not jobs:
        return {"image": line["source-ref"], "objects": [], "versions": 0}
    job, metadata = line[jobs[-1]], line.get(f"{jobs[-1]}-metadata", {})
    names, scores = metadata.get("class-map"), metadata.get("objects") or []
    objects = [
        {
            **box,
            **(scores[at] if at < len(scores) else {}),
            **({"name": names[str(int(box["class_id"]))], "class_id": None} if names else {}),
        }
        for at, box in enumerate(job["annotations"])
    ]
    size = (job.get("image_size") or [{}])[0]
    return {"image": line["source-ref"], "objects": objects, "size": size, "versions": len(jobs)}


HUGGINGFACE_KEYS = {
    *("bbox", "boxes", "category", "categories", "category_id"),
    *("label", "labels", "score", "scores"),
}


def _huggingface(line: Record, _side: Side) -> Record:
    """Turn `objects`, which is a list per field, into a record per object, with its attributes."""
    objects = line["objects"]
    if isinstance(objects, Mapping):
        objects = [
            dict(zip(objects, row, strict=True)) for row in zip(*objects.values(), strict=True)
        ]
    facts = {key: value for key, value in line.items() if key not in ("objects", "file_name")}
    objects = [
        {**each, "attributes": {key: each[key] for key in each.keys() - HUGGINGFACE_KEYS}}
        for each in objects
    ]
    return {**line, "objects": objects, "attributes": facts}


BDD_LOOK_ALIKES = {"other person": "pedestrian", "other vehicle": "car"}
BDD_OLD_NAMES = {"person": "pedestrian", "bike": "bicycle", "motor": "motorcycle"}
BDD_ALIASES = {new: old for old, new in BDD_OLD_NAMES.items()} | BDD_OLD_NAMES
BDD_ALIASES |= {"van": "car", "caravan": "car"}


def _bdd100k(frame: Record, side: Side) -> Record:
    """Rearrange a BDD100K frame.

    Its look-alike classes are crowds of the class that they resemble, as in its own scoring.
    """
    labels = frame["frames"][0]["objects"] if "frames" in frame else frame.get("labels") or []
    video_name = frame.get("videoName") or frame.get("video_name")
    is_official = "timestamp" in frame or "videoName" in frame  # elsewhere a trailer is a class
    look_alikes = BDD_LOOK_ALIKES | ({"trailer": "truck"} if is_official else {})

    def adapted(label: Record) -> Record:
        name, facts = label.get("category"), label.get("attributes") or {}
        is_crowd = name in look_alikes or label.get("crowd") or facts.get("crowd")
        return {
            **label,
            "category": look_alikes.get(name, name),  # type: ignore[arg-type]
            "crowd": is_crowd or facts.get("ignored"),
            "skipped": None if label.get("box2d") else str(name),
            # In still images, the labels' ids only count the boxes.
            "track": label.get("id") if side == "dt" or video_name else None,
        }

    video = {"video": video_name} if video_name else {}
    if video and (index := frame.get("frameIndex", frame.get("index"))) is not None:
        video["frame_index"] = index
    attributes = (frame.get("attributes") or {}) | video
    return {**frame, "labels": [*map(adapted, labels)], "attributes": attributes}


def _are_named_as_pictures(tree: KeyTree) -> bool:
    return all(
        image_name(name := str(each.get("name"))) != name
        for each in tree.values
        if isinstance(each, dict)
    )


# ---- Models and services -------------------------------------------------------------------------


def _jumpstart(answer: Record, _side: Side) -> Record:
    """Name each box's class. `labels` lists the model's classes, and not the boxes'."""
    names = answer.get("labels")
    return {**answer, "names": names and [names[int(each)] for each in answer["classes"]]}


def _are_sagemaker_rows(tree: KeyTree) -> bool:
    """Tell whether each row is a class's index, a score and four fractions."""
    rows = tree.at("prediction")
    return bool(rows and rows.row_length == 6) and all(
        all(isinstance(each, int | float) for each in row)
        and row[0] % 1 == 0
        and max(map(abs, row[1:])) <= 2
        for row in (rows.values if rows else ())
    )


SIZE = "width=size.width,height=size.height"
OF_A_LABELLING_TOOL = "skipped=skipped,attributes=attributes,image_attributes=attributes"
ROBOFLOW = Layout(
    "box=x,y,width,height,class=class|class_name,class_id=class_id,score=confidence,"
    "mask=points|rle|rle_mask,width=image.width,height=image.height",
    "cxcywh",
)
REKOGNITION = Layout(boxes="xywh", units="fractions", top_score=100, omits_boxes=True)
QWEN = Layout("box=bbox_2d", "xyxy", marks=("bbox_2d",), is_unscored=True, is_answer=True)
FLORENCE_TASKS = (
    "<OD>|<OPEN_VOCABULARY_DETECTION>|<CAPTION_TO_PHRASE_GROUNDING>|<DENSE_REGION_CAPTION>|"
    "<REGION_PROPOSAL>"
)
GOOGLE_OBJECTS = "localizedObjectAnnotations|localized_object_annotations"
TOOLS: dict[str, list[Layout]] = {
    "label-studio": [Layout(
        f"image=image,box=box,class=label,score=score,versions=versions,{OF_A_LABELLING_TOOL}",
        "xywh", "percent", "objects", adapt=label_studio.adapt, lists_images=True,
        marks=("annotations|completions|predictions.result", "annotation_id annotator"),
        scores_labels=True,
    )],
    "via": [Layout(
        "box=box,class=label,score=attributes.score|confidence,skipped=skipped,"
        "attributes=attributes,image_attributes=file_attributes",
        "xywh", None, "objects", ("regions.shape_attributes", "file_attributes"), adapt=_via,
    )],
    "sagemaker": [
        Layout(
            f"image=image,box=left,top,width,height,class=name,class_id=class_id,{SIZE},"
            "versions=versions",
            "xywh", None, "objects", ("source-ref",), adapt=_sagemaker, lists_images=True,
            scores_labels=True,
        ),
        Layout(
            "box=2,3,4,5,class_id=0,score=1", "xyxy", "fractions", "prediction", ("prediction",),
            _are_sagemaker_rows,
        ),
        Layout(
            "box=normalized_boxes,class=names,class_id=classes,score=scores", "xyxy", "fractions",
            marks=("normalized_boxes classes",), adapt=_jumpstart,
        ),
    ],
    "huggingface": [Layout(
        "box=bbox|boxes,class_id=category|categories|category_id|label|labels,score=score|scores,"
        "width=width,height=height,attributes=attributes,image_attributes=attributes",
        "xywh", None, "objects", ("file_name objects.bbox|boxes", "image_id objects.bbox"),
        adapt=_huggingface,
    )],
    "bdd100k": [
        Layout(
            f"image=name,box=box2d.x1,box2d.y1,box2d.x2,box2d.y2,class=category,crowd=crowd,{SIZE},"
            + "track=track,"
            + OF_A_LABELLING_TOOL,
            "xyxy", None, "labels", ("labels.box2d", "frames.objects.box2d"), adapt=_bdd100k,
            class_aliases=BDD_ALIASES,
        ),
        Layout(  # a submission of 2018, with a record per box
            "image=name,box=box2d|bbox,class=category", "xyxy",
            marks=("name box2d", "name timestamp bbox"), class_aliases=BDD_ALIASES,
        ),
        Layout(  # darknet's form of that
            "image=name,box=bbox,class=category", marks=("name category bbox score",),
            test=_are_named_as_pictures, class_aliases=BDD_ALIASES,
        ),
    ],
    "createml": [Layout(
        "image=image|imagefilename|imageFilename|path,class=label,"
        "box=coordinates.x,coordinates.y,coordinates.width,coordinates.height",
        "cxcywh", None, "annotations|annotation", ("annotations|annotation.coordinates.x",),
    )],
    "darknet": [Layout(
        "image=filename|frame_id,box=relative_coordinates,class=name,class_id=class_id",
        "cxcywh", "fractions", "objects", ("objects.relative_coordinates.center_x",),
    )],
    "darkflow": [Layout(
        "box=topleft.x,topleft.y,bottomright.x,bottomright.y,class=label", "xyxy",
        marks=("topleft.x bottomright.x",),
    )],
    "ultralytics-json": [Layout(
        "box=box,class=name|label,class_id=class,mask=segments", "xyxy", marks=("box.x1 box.x2",)
    )],
    "roboflow": [
        ROBOFLOW._replace(objects="predictions", marks=(
            "predictions.x predictions.detection_id|image_path|prediction_type",
            "predictions.x predictions.class|class_name predictions.confidence image.width",
            "predictions inference_id",
        )),
        ROBOFLOW._replace(marks=("x width class|class_name detection_id|prediction_type",)),
    ],
    "transformers": [Layout("box=box,class=label", "xyxy", marks=("box.xmin box.xmax",))],
    "tensorflow": [Layout(
        "box=detection_boxes,class=detection_class_entities,class_id=detection_classes,"
        "score=detection_scores,count=num_detections",
        "yxyx", marks=("detection_boxes detection_scores",), has_ids=True,
    )],
    "florence-2": [Layout(
        "box=bboxes,class=labels|bboxes_labels", "xyxy", None, FLORENCE_TASKS,
        (f"{FLORENCE_TASKS}.bboxes",), is_unscored=True,
    )],
    "rekognition": [
        REKOGNITION._replace(
            fields="box=Geometry.BoundingBox,class=Name,score=Confidence", objects="CustomLabels",
            marks=("CustomLabels",),
        ),
        REKOGNITION._replace(
            fields="box=Instances.BoundingBox,class=Name,score=Instances.Confidence",
            objects="Labels", marks=("Labels.Instances", "Labels LabelModelVersion"),
        ),
    ],
    "google-vision": [Layout(
        "box=boundingPoly|bounding_poly.normalizedVertices|normalized_vertices,class=name,"
        "score=score",
        "xyxy", "fractions", GOOGLE_OBJECTS, (GOOGLE_OBJECTS,), omits_boxes=True,
    )],
    "vertex": [Layout(
        "box=bboxes,class=displayNames|display_names,score=confidences", "xxyy", "fractions",
        marks=("bboxes displayNames|display_names confidences",),
    )],
    "azure": [
        Layout(  # Custom Vision
            "box=boundingBox|bounding_box,class=tagName|tag_name,score=probability", "xywh",
            "fractions", marks=("boundingBox|bounding_box.left tagName|tag_name",),
        ),
        Layout(  # AI Vision 3.2
            "box=rectangle,class=object|object_property,score=confidence,width=metadata.width,"
            "height=metadata.height",
            "xywh", marks=("rectangle.w object|object_property",),
        ),
        Layout(  # AI Vision 4.0
            "box=boundingBox,class=tags.0.name,score=tags.0.confidence,width=metadata.width,"
            "height=metadata.height",
            "xywh", None, "objectsResult.values", ("objectsResult.values",),
        ),
        Layout(  # AutoML
            "box=box.topX,box.topY,box.bottomX,box.bottomY", "xyxy", "fractions",
            marks=("box.topX",),
        ),
    ],
    "gemini": [
        QWEN._replace(fields="box=box_2d", boxes="yxyx", units="thousandths", marks=("box_2d",))
    ],
    "qwen": [QWEN],
    "qwen3": [QWEN._replace(units="thousandths")],  # it looks like the last, so it must be named
}  # fmt: skip
