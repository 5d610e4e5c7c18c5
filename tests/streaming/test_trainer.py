"""`TrainerMetrics` gives pycocotools' figures for the original images, however they are padded."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import detmap
from tests.support.streaming import run_two_ranks

pytestmark = pytest.mark.heavy

BY_EDGES = {"size": {"shortest_edge": 90, "longest_edge": 150}}
PROCESSORS = {
    "to the batch": ("DetrImageProcessor", BY_EDGES),
    "with Pillow": ("DetrImageProcessorPil", BY_EDGES),
    "rounded to patches": ("YolosImageProcessor", BY_EDGES),
    "not resized": ("DetrImageProcessor", {"do_resize": False}),
    "on both sides": ("DetrImageProcessor", BY_EDGES | {"pad_size": {"height": 200, "width": 190}}),
    "stretched and padded": (
        "DetrImageProcessor",
        {"size": {"height": 64, "width": 64}, "pad_size": {"height": 80, "width": 128}},
    ),
    "to a square": (
        "DetrImageProcessor",
        {"size": {"max_height": 96, "max_width": 96}, "pad_size": {"height": 96, "width": 96}},
    ),
}


@pytest.fixture
def transformers(torch):
    pytest.importorskip("accelerate")
    return pytest.importorskip("transformers")


@pytest.fixture
def data(transformers):
    from tests.support import trainer_data

    return trainer_data


def assert_logs(logged, expected):
    assert 0.1 < expected["eval_mAP"] < 0.9
    assert {key: logged.get(key) for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("reading", ["image", "canvas"])
@pytest.mark.parametrize("padding", PROCESSORS)
def test_padded_batches_with_crowds(padding, reading, transformers, data, tmp_path):
    name, settings = PROCESSORS[padding]
    metrics = detmap.torch.TrainerMetrics(getattr(transformers, name)(**settings), strict=True)
    model = data.Scripted(on_canvas=reading == "canvas")
    trainer = data.trainer_for(model, metrics, tmp_path, model.collator(metrics.preprocess))
    assert_logs(trainer.evaluate(range(7)), data.coco_figures(model.objects, model.detections))
    assert metrics.boxes_relative_to == reading


def test_the_processors_own_labels_lack_only_the_crowds(transformers, data, tmp_path):
    processor, model = transformers.DetrImageProcessor(**BY_EDGES), data.Scripted()
    metrics = detmap.torch.TrainerMetrics(processor)
    logged = data.trainer_for(model, metrics, tmp_path, model.collator(processor)).evaluate(
        range(7)
    )
    assert_logs(logged, data.coco_figures([own[:-1] for own in model.objects], model.detections))
    assert logged["eval_mAP"] < data.coco_figures(model.objects, model.detections)["eval_mAP"] - 0.1


@pytest.mark.parametrize("given", ["another size", "only the post-processing"])
def test_labels_of_another_processor_are_fitted_to_their_canvas(
    given, transformers, data, tmp_path
):
    settings, other = PROCESSORS["to a square"][1], transformers.DetrImageProcessor()
    if given != "another size":
        other = SimpleNamespace(post_process_object_detection=other.post_process_object_detection)
    model, metrics = data.Scripted(), detmap.torch.TrainerMetrics(other)
    maker = detmap.torch.TrainerMetrics(transformers.DetrImageProcessor(**settings))
    trainer = data.trainer_for(model, metrics, tmp_path, model.collator(maker.preprocess))
    expected = data.coco_figures(model.objects, model.detections)["eval_mAP"]
    # The image's size is known only to a pixel in 96, which can move a match by a threshold.
    assert trainer.evaluate(range(7))["eval_mAP"] == pytest.approx(expected, abs=0.05)


def test_a_warning_points_at_the_call_of_the_trainer(transformers, data, tmp_path):
    model = data.Scripted()
    for found in model.detections:
        found["category_id"] = 0
    metrics = detmap.torch.TrainerMetrics(transformers.DetrImageProcessor(**BY_EDGES))
    trainer = data.trainer_for(model, metrics, tmp_path, model.collator(metrics.preprocess))
    with pytest.warns(detmap.DetmapWarning) as caught:
        trainer.evaluate(range(7))
    own = [each for each in caught if each.category is detmap.DetmapWarning]
    assert [(each.message.code, each.filename) for each in own] == [
        (code, __file__) for code, _ in metrics.result.warnings
    ]


def test_one_image_may_be_preprocessed_alone(transformers, data):
    metrics = detmap.torch.TrainerMetrics(transformers.DetrImageProcessor(**BY_EDGES))
    annotation = {"image_id": 0, "annotations": data.Scripted().objects[0]}
    image = Image.new("RGB", (300, 200))
    (label,) = metrics.preprocess(image, annotation, return_tensors="pt")["labels"]
    assert label["crowd_boxes"].tolist() == [[210, 140, 90, 60]]
    assert len(label["boxes"]) == 1  # the loss sees no crowd


def test_two_processes_evaluate_again_and_again(transformers, tmp_path):
    run_two_ranks("tests.support.trainer_worker", tmp_path)


def test_pretrained_detr_on_images_of_different_shapes(transformers, data, torch, sample, tmp_path):
    pytest.importorskip("timm")
    name, size = "facebook/detr-resnet-50", {"shortest_edge": 160, "longest_edge": 320}
    processor = transformers.AutoImageProcessor.from_pretrained(name, size=size)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()
    images = [
        Image.open(sample / f"images/scene_0{number}.jpg").resize(shape)
        for number, shape in enumerate(data.SHAPES[:5], 1)
    ]
    objects, detections = [], []
    for batch in (images[:3], images[3:]):
        with torch.no_grad():
            outputs = model(**processor(images=batch, return_tensors="pt"))
        sizes = [image.size[::-1] for image in batch]
        for image, found in zip(
            batch, processor.post_process_object_detection(outputs, 0, sizes), strict=True
        ):
            boxes, labels, scores = (found[key].numpy() for key in ("boxes", "labels", "scores"))
            detections += [
                {"image_id": len(objects), "bbox": box, "category_id": label, "score": score}
                for box, label, score in zip(
                    as_xywh(boxes), labels.tolist(), scores.tolist(), strict=True
                )
            ]
            # The labels are the model's best boxes, a little narrower. The second is a crowd.
            best = np.argsort(-scores)[:4]
            inside = as_xywh(boxes[best].clip(0, image.size * 2), width=0.83)
            objects.append(
                [
                    {"bbox": box, "category_id": label, "area": box[2] * box[3], "iscrowd": n == 1}
                    for n, (box, label) in enumerate(
                        zip(inside, labels[best].tolist(), strict=True)
                    )
                ]
            )
    metrics = detmap.torch.TrainerMetrics(processor)

    def collate(numbers):
        annotations = [{"image_id": each, "annotations": objects[each]} for each in numbers]
        batch = [images[each] for each in numbers]
        return dict(metrics.preprocess(batch, annotations, return_tensors="pt"))

    logged = data.trainer_for(model, metrics, tmp_path, collate).evaluate(range(5))
    assert_logs(logged, data.coco_figures(objects, detections))
    assert metrics.boxes_relative_to == "image"


def as_xywh(corners, width=1):
    starts, stops = np.split(corners.astype(float), 2, axis=1)
    return np.hstack([starts, (stops - starts) * [width, 1]]).tolist()
