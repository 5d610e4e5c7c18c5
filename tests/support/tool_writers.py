"""Write the sample as labelling tools, models and benchmarks do, with no help from detmap."""

import json

from tests.support.format_writers import HEIGHT, IMAGES, NAMES, WIDTH, per_image, write, write_all

CORNERS = ("x1", "y1", "x2", "y2")


def _images(boxes):
    return [(f"{image}.jpg", [box for box in boxes if box.image == image]) for image in IMAGES]


def _keyed(keys, values):
    return dict(zip(keys.split() if isinstance(keys, str) else keys, values, strict=True))


def _score(box, key="score"):
    return {} if box.score is None else {key: box.score}


def _centred(box):
    x, y, w, h = box.xywh
    return _keyed("x y width height", (x + w / 2, y + h / 2, w, h))


def _file(place, document, suffix=".json"):
    return write(place.with_suffix(suffix), json.dumps(document, indent=1))


def _lines(place, records, suffix=".jsonl"):
    return write(place.with_suffix(suffix), "".join(json.dumps(each) + "\n" for each in records))


def _per_image(place, boxes, record, wrap=json.dumps):
    files = {f"{name[:-4]}.json": wrap([*map(record, own)]) for name, own in _images(boxes)}
    return write_all(place, files)


def label_studio_region(box):
    shares = [100 * each / side for each, side in zip(box.xywh, [WIDTH, HEIGHT] * 2, strict=True)]
    value = _keyed("x y width height", shares) | {"rotation": 0, "rectanglelabels": [box.name]}
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"type": "rectanglelabels", "value": value, **size, **_score(box)}


def label_studio(place, boxes):
    key = "annotations" if boxes[0].score is None else "predictions"
    tasks = [
        {
            "data": {"photo": f"https://example.com/a%20b/{name}?token=1", "site": "north"},
            key: [{"result": [*map(label_studio_region, own)]}],
        }
        for name, own in _images(boxes)
    ]
    return _file(place, tasks)


def label_studio_min(place, boxes):
    def region(box):
        return (whole := label_studio_region(box)).pop("value") | whole

    tasks = [
        {"image": f"/data/local-files/?d=val/{name}", "annotator": 1, "annotation_id": 1}
        | ({"label": [*map(region, own)]} if own else {})
        for name, own in _images(boxes)
    ]
    return _file(place, tasks)


def via(place, boxes):
    def region(box):
        shape = {"name": "rect"} | _keyed("x y width height", box.xywh)
        answers = {"type": {box.name: True}, "quality": "good", **_score(box)}
        return {"shape_attributes": shape, "region_attributes": answers}

    records = {
        f"{name}99": {"filename": name, "regions": [*map(region, own)], "file_attributes": {}}
        for name, own in _images(boxes)
    }
    return _file(place, {"_via_settings": {}, "_via_img_metadata": records})


def sagemaker(place, boxes):
    def line(name, own):
        found = [{"class_id": b.label} | _keyed("left top width height", b.xywh) for b in own]
        return {
            "source-ref": f"s3://bucket/{name}",
            "job": {"image_size": [{"width": WIDTH, "height": HEIGHT}], "annotations": found},
            "job-metadata": {
                "class-map": {box.label: box.name for box in own},
                "objects": [{"confidence": box.score or box.label / 10} for box in own],
            },
        }

    return _lines(place, [line(*each) for each in _images(boxes)], ".manifest")


def huggingface(place, boxes):
    def objects(own):
        scores = {} if boxes[0].score is None else {"score": [box.score for box in own]}
        return {"bbox": [b.xywh for b in own], "category": [b.label for b in own], **scores}

    return _lines(place, [{"file_name": n, "objects": objects(own)} for n, own in _images(boxes)])


def bdd100k(place, boxes):
    def label(box):
        return {"category": box.name, "box2d": _keyed(CORNERS, box.corners), **_score(box)}

    return _file(place, [{"name": n, "labels": [*map(label, own)]} for n, own in _images(boxes)])


def createml(place, boxes):
    def found(own):
        return [
            {"label": b.name, "coordinates": _centred(b), **_score(b, "confidence")} for b in own
        ]

    return _file(place, [{"image": n, "annotations": found(own)} for n, own in _images(boxes)])


def darknet(place, boxes):
    def found(box):
        fractions = _keyed("center_x center_y width height", box.fractions)
        names = {"class_id": box.label, "name": box.name}
        return {**names, "relative_coordinates": fractions, "confidence": box.score}

    frames = [
        {"frame_id": number, "filename": f"data/{name}", "objects": [*map(found, own)]}
        for number, (name, own) in enumerate(_images(boxes), 1)
    ]
    return _file(place, frames)


def darkflow(place, boxes):
    def found(box):
        first, second = _keyed("x y", box.corners[:2]), _keyed("x y", box.corners[2:])
        return {"label": box.name, "confidence": box.score, "topleft": first, "bottomright": second}

    return _per_image(place, boxes, found)


def ultralytics_row(box):
    names = {"name": box.name, "class": box.label}
    return {**names, "confidence": box.score, "box": _keyed(CORNERS, box.corners)}


def ultralytics_json(place, boxes):
    return _per_image(place, boxes, ultralytics_row)


def ultralytics_by_name(place, boxes):
    return _file(place, {name: [*map(ultralytics_row, own)] for name, own in _images(boxes)})


def roboflow(place, boxes):
    def found(box):
        names = {"class": box.name, "class_id": box.label, "detection_id": "a"}
        return {**_centred(box), **names, "confidence": box.score}

    def wrap(predictions):
        return json.dumps({"image": {"width": WIDTH, "height": HEIGHT}, "predictions": predictions})

    return _per_image(place, boxes, found, wrap)


def transformers(place, boxes):
    def found(box):
        return {"label": box.name, **_score(box), "box": _keyed("xmin ymin xmax ymax", box.corners)}

    return _per_image(place, boxes, found)


def qwen(place, boxes):
    def found(box):
        return {"bbox_2d": box.corners, "label": box.name, **_score(box)}

    return _per_image(place, boxes, found, lambda each: f"```json\n{json.dumps(each)}\n```")


def gemini(place, boxes):
    def found(box):
        x1, y1, x2, y2 = box.corners
        shares = [y1 / HEIGHT, x1 / WIDTH, y2 / HEIGHT, x2 / WIDTH]
        return {"box_2d": [1000 * each for each in shares], "label": box.name, **_score(box)}

    return _per_image(place, boxes, found)


def _answers(place, boxes, answer):
    files = {f"{name[:-4]}.json": json.dumps(answer(own)) for name, own in _images(boxes)}
    return write_all(place, files)


def _shares(box, order="x1 y1 x2 y2"):
    shares = [each / side for each, side in zip(box.corners, [WIDTH, HEIGHT] * 2, strict=True)]
    named = _keyed(CORNERS, shares) | {"w": shares[2] - shares[0], "h": shares[3] - shares[1]}
    return [named[key] for key in order.split()]


def tensorflow(place, boxes):
    """As a SavedModel gives it: with a batch's axis, floats throughout, and padding."""

    def answer(own):
        return {
            "num_detections": [float(len(own))],
            "detection_boxes": [[_shares(box, "y1 x1 y2 x2") for box in own] + [[0, 0, 1, 1]]],
            "detection_classes": [[box.label + 1.0 for box in own] + [1.0]],
            "detection_scores": [[box.score for box in own] + [0.99]],
            "raw_detection_boxes": [[[0, 0, 1, 1]] * 3],
        }

    return _answers(place, boxes, answer)


def florence(place, boxes):
    def answer(own):
        found = {"bboxes": [box.corners for box in own], "bboxes_labels": [b.name for b in own]}
        return {"<OPEN_VOCABULARY_DETECTION>": found | {"scores": [box.score for box in own]}}

    return _answers(place, boxes, answer)


def rekognition(place, boxes):
    def label(box):
        bounds = _keyed("Left Top Width Height", _shares(box, "x1 y1 w h"))
        instance = {"BoundingBox": bounds, "Confidence": 100 * box.score}
        return {"Name": box.name, "Confidence": 50, "Instances": [instance]}

    scene = {"Name": "Outdoors", "Confidence": 99, "Instances": []}
    return _answers(place, boxes, lambda own: {"Labels": [scene, *map(label, own)]})


def google_vision(place, boxes):
    def annotation(box):
        corners = (_shares(box, each) for each in ("x1 y1", "x2 y1", "x2 y2", "x1 y2"))
        points = [{key: at for key, at in _keyed("x y", each).items() if at} for each in corners]
        return {
            "name": box.name,
            "score": box.score,
            "boundingPoly": {"normalizedVertices": points},
        }

    def answer(own):
        return {
            "responses": [{"localizedObjectAnnotations": [*map(annotation, own)]} if own else {}]
        }

    return _answers(place, boxes, answer)


def vertex(place, boxes):
    lines = [
        {
            "instance": {"content": f"gs://bucket/{name}", "mimeType": "image/jpeg"},
            "prediction": {
                "ids": [str(9000 - box.label) for box in own],
                "displayNames": [box.name for box in own],
                "confidences": [box.score for box in own],
                "bboxes": [_shares(box, "x1 x2 y1 y2") for box in own],
            },
        }
        for name, own in _images(boxes)
    ]
    return _lines(place, lines)


def azure_custom_vision(place, boxes):
    def found(box):
        bounds = _keyed("left top width height", _shares(box, "x1 y1 w h"))
        return {"probability": box.score, "tagId": "t", "tagName": box.name, "boundingBox": bounds}

    return _answers(place, boxes, lambda own: {"id": "a", "predictions": [*map(found, own)]})


def azure_vision_3(place, boxes):
    def found(box):
        parent = {"object": "thing", "confidence": 1}
        own = {"object": box.name, "confidence": box.score, "parent": parent}
        return {"rectangle": _keyed("x y w h", box.xywh), **own}

    return _answers(place, boxes, lambda own: {"objects": [*map(found, own)]})


def azure_vision_4(place, boxes):
    def found(box):
        tags = [{"name": box.name, "confidence": box.score}]
        return {"boundingBox": _keyed("x y w h", box.xywh), "tags": tags}

    return _answers(place, boxes, lambda own: {"objectsResult": {"values": [*map(found, own)]}})


def azure_automl(place, boxes):
    def found(box):
        bounds = _keyed("topX topY bottomX bottomY", _shares(box))
        return {"box": bounds, "label": box.name, "score": box.score}

    lines = [{"filename": name, "boxes": [*map(found, own)]} for name, own in _images(boxes)]
    return _lines(place, lines)


def sagemaker_batch(place, boxes):
    files = {
        f"{name}.out": json.dumps(
            {"prediction": [[b.label + 0.0, b.score, *_shares(b)] for b in own]}
        )
        for name, own in _images(boxes)
    }
    return write_all(place, files)


def jumpstart(place, boxes):
    def answer(own):
        found = {"normalized_boxes": [*map(_shares, own)], "classes": [box.label for box in own]}
        return found | {"scores": [box.score for box in own], "labels": NAMES}

    return _answers(place, boxes, answer)


def roboflow_workflow(place, boxes):
    def found(box):
        return _centred(box) | {"confidence": box.score, "class": box.name, "detection_id": "d"}

    def answer(own):
        size = {"width": str(WIDTH), "height": None}
        return {"outputs": [{"my_model": {"image": size, "predictions": [*map(found, own)]}}]}

    return _answers(place, boxes, answer)


def supervision(place, boxes):
    rows = [
        _keyed("x_min y_min x_max y_max", box.corners)
        | {"class_id": box.label, "confidence": box.score, "tracker_id": ""}
        | {"class_name": box.name, "image": f"{box.image}.jpg"}
        for box in boxes
    ]
    return _file(place, rows)


def _joined(values, separator=" "):
    return separator.join(map(str, values))


def keras_yolo(place, boxes):
    lines = [
        _joined([f"my set/{name}", *(_joined([*b.corners, b.label], ",") for b in own)])
        for name, own in _images(boxes)
    ]
    files = {"_annotations.txt": "\n".join(lines), "_classes.txt": "\n".join(NAMES)}
    return write_all(place, files)


def retinanet(place, boxes):
    rows = [[f"{image}.jpg", *[""] * 5] for image in IMAGES[:2]]
    rows += [[f"{box.image}.jpg", *box.corners, box.name] for box in boxes]
    return write(place.with_suffix(".csv"), "".join(_joined(row, ",") + "\n" for row in rows))


def kaggle(place, boxes):
    rows = [
        f"{name[:-4]},{_joined(each for b in own for each in (b.label, *b.scores, *b.corners))}\n"
        for name, own in _images(boxes)
    ]
    return write(place.with_suffix(".csv"), "".join(["Id,PredictionString\n", *rows]))


def darknet_log(place, boxes):
    lines = ["Total BFLOPS 5.448"]
    for name, own in _images(boxes):
        lines.append(f"Enter Image Path: data/{name}: Predicted in 12.5 milli-seconds.")
        place_of = "(left_x: {:4}   top_y: {:4}   width: {:4}   height: {:4})".format
        lines += [f"{b.name}: {round(100 * b.score)}%\t{place_of(*b.xywh)}" for b in own]
    return write(place.with_suffix(".txt"), "\n".join([*lines, "Enter Image Path: "]))


def mot(place, boxes):
    def line(track, box):
        rest = [1, 1, 0.5] if box.score is None else [box.score, -1, -1, -1]
        return _joined([int(box.image), track, *box.xywh, *rest], ",") + "\n"

    return write_all(place, {"street.txt": "".join(map(line, range(len(boxes)), boxes))})


def kitti(place, boxes):
    def fields(box):
        return ["Car", 0, 0, -1.4, *box.corners, 1.5, 1.8, 3.7, -3.5, 1.2, 25.4, -1.5, *box.scores]

    return per_image(place, boxes, fields)


def visdrone(place, boxes):
    def fields(box):
        rest = [1, box.label + 1, 0, 0] if box.score is None else [box.score, box.label + 1, -1, -1]
        return [_joined([*box.xywh, *rest], ",")]

    return per_image(place, boxes, fields)


def odgt(place, boxes):
    def line(name, own):
        if boxes[0].score is None:
            return {"ID": name[:-4], "gtboxes": [{"tag": "person", "fbox": b.xywh} for b in own]}
        found = [{"box": box.xywh, "score": box.score} for box in own]
        return {"ID": name[:-4], "width": WIDTH, "height": HEIGHT, "dtboxes": found}

    return _lines(place, [line(*each) for each in _images(boxes)], ".odgt")


def wider_face(place, boxes):
    lines = []
    for name, own in _images(boxes):
        faces = [_joined([*map(round, box.xywh), *[0] * 6, ""]) for box in own]
        lines += [f"0--Parade/{name}", str(len(own)), *(faces or [_joined([0] * 10)])]
    return write(place.with_suffix(".txt"), "\n".join(lines))


def deepstream(place, boxes):
    """The tracker's longest lines."""
    ids = iter(range(len(boxes)))
    zeros = ["0.0"] * 7
    return per_image(
        place,
        boxes,
        lambda b: [b.name, next(ids), "0.0 0 0.0", *b.corners, *zeros, b.score + 0, 0.5, 10, 20],
    )


def wider_results(place, boxes):
    def text(name, own):
        return "\n".join(
            [f"event/{name}", str(len(own)), *(_joined([*b.xywh, b.score + 0]) for b in own)]
        )

    return write_all(place, {f"{name[:-4]}.txt": text(name, own) for name, own in _images(boxes)})
