"""`detmap.torch` inside torchmetrics, Lightning and Hugging Face's Trainer."""

import io
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import detmap
from tests.conftest import ROOT
from tests.support.oracles import random_coco
from tests.support.per_image_data import per_image
from tests.support.streaming import at_once

pytestmark = pytest.mark.heavy

FOUND = {"boxes": [[10.0, 10, 50, 42]], "labels": [1], "scores": [0.9]}
TRUTH = {"boxes": [[10.0, 10, 50, 50]], "labels": [1]}


@pytest.fixture
def make(torch):
    pytest.importorskip("torchmetrics")
    return detmap.torch.MeanAveragePrecision


def test_a_collection_keeps_each_metrics_settings(make):
    from torchmetrics import MetricCollection

    metrics = {"all": make(flat=True), "strict": make(flat=True, iou_thresholds=[0.9])}
    collection = MetricCollection(metrics).clone(prefix="val/")
    assert collection([FOUND], [TRUTH])["val/all_map"] == pytest.approx(0.7)
    for _ in range(3):
        collection.update([{"labels": []}], [TRUTH])
    figures = pickle.loads(pickle.dumps(collection)).compute()
    assert figures["val/all_mar_100"] == pytest.approx(0.7 / 4)
    assert figures["val/strict_mar_100"] == 0
    assert collection["all"].update_count == 4
    collection.reset()
    assert collection.compute()["val/all_map"] == -1


def test_settings_may_change_after_construction(make, torch):
    metric = make()
    metric.box_format = "cxcywh"
    metric.box_format = "xyxy"
    metric.update([FOUND], [TRUTH])
    assert metric.compute()["map"] == pytest.approx(0.7)
    metric.iou_thresholds = torch.tensor([0.5])
    assert metric.compute()["map"] == pytest.approx(1)
    metric.iou_thresholds = [0.5]
    metric.compute()
    metric.iou_thresholds.append(0.9)
    metric.max_detection_thresholds = [1, 2, 3]
    metric.names, metric.flat, metric.class_metrics = ["cat", "dog"], True, True
    figures = metric.compute()
    assert figures["map"] == figures["map/dog"] == figures["mar_3/dog"] == pytest.approx(0.5)
    assert figures["map/cat"] == -1
    assert {each.shape for each in figures.values()} == {()}
    for name, value in (("box_format", "xywh"), ("iou_type", "segm")):
        changed = metric.clone()
        setattr(changed, name, value)
        with pytest.raises(detmap.InputError, match=r"reset\(\)"):
            changed.compute()
        changed.reset()
        assert changed.compute()["map"] == -1


def test_flat_keys_spell_classes_as_scalars_does(make):
    metric = make(flat=True, class_metrics=True, names=["bow (weapon)", "bow_(weapon)"])
    metric.update([FOUND], [TRUTH])
    (key,) = (key for key in metric.result().scalars() if key.startswith("AP/"))
    assert metric.compute()[key.replace("AP/", "map/")] == pytest.approx(0.7)


def test_input_warnings_are_raised_by_compute(make):
    _, _, targets = per_image(*random_coco(4, images=30))
    shifted = [
        each | {"labels": each["labels"] + 1, "scores": np.linspace(0.9, 0.1, len(each["labels"]))}
        for each in targets
    ]
    metric = make("xywh")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        metric.compute()
        metric(shifted, targets)
    with pytest.warns(UserWarning) as raised:
        metric.compute()
    assert any("[class" in str(each.message) for each in raised)
    assert {(each.category, each.filename) for each in raised} == {(detmap.DetmapWarning, __file__)}
    metric.allow = [code for code, _ in metric.result().warnings]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        metric.compute()


def test_dist_sync_fn_and_image_ids_of_the_targets(make, torch):
    """Two ranks that saw the same images: each counts once, and with ids so does any repeat."""

    def twice(tensor, group=None):
        return [tensor, tensor]

    def with_another(tensor, group=None):
        other = make()
        other.update([{"labels": []}], [TRUTH])
        other.persistent(True)
        content = other.state_dict()["bbox_images"]
        if tensor.dtype == torch.int64:
            return [tensor, torch.tensor([len(content)])]
        return [tensor, content]

    for ids, objects in (({}, 2), ({"image_id": torch.tensor([7])}, 1)):
        metric = make(dist_sync_fn=twice, distributed_available_fn=lambda: True)
        metric.update([FOUND, {"labels": []}], [TRUTH | ids] * 2)
        assert metric.result().per_class["1"]["objects"] == objects
    metric = make(sync_on_compute=False, distributed_available_fn=lambda: True)
    metric.update([FOUND], [TRUTH])
    with metric.sync_context(dist_sync_fn=with_another):
        assert metric.result().per_class["1"]["objects"] == 2
    assert metric.result().per_class["1"]["objects"] == 1


def test_checkpoints_merging_device_and_plot(make, torch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    metric, other = make(class_metrics=True), make()
    metric.update([FOUND], [TRUTH])
    assert not metric.state_dict()
    metric.persistent(True)
    torch.save(metric.state_dict(), file := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert other.compute()["map"] == pytest.approx(0.7)
    other.update([{"labels": []}], [TRUTH | {"labels": [2]}])
    metric.merge_state(other)
    assert metric.compute()["map_per_class"].tolist() == pytest.approx([0.7, 0])
    for values in (None, [metric.compute()] * 2):
        figure, axes = metric.plot(values)
        assert len(axes.get_legend().texts) == 12
        pyplot.close(figure)
    assert metric.to("meta").device.type == "meta"


WITHOUT_TORCHMETRICS = f"""
import sys
sys.modules["torchmetrics"] = None
from detmap.torch import MeanAveragePrecision
metric, other = MeanAveragePrecision(), MeanAveragePrecision()
metric.persistent(True)
metric([{FOUND}], [{TRUTH}])
other.load_state_dict(metric.clone().state_dict())
metric.reset()
print(other.to("meta").device, round(float(other.compute()["map"]), 3), metric.compute()["map"])
"""


def test_it_works_without_torchmetrics(torch):
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCHMETRICS], cwd=ROOT)
    assert printed.split() == [b"meta", b"0.7", b"tensor(-1.)"]


def test_lightning_logs_resets_and_checkpoints(make, torch, tmp_path):
    pytest.importorskip("lightning")
    from tests.support.lightning_module import Replay, loader, quiet_trainer

    _, predictions, targets = per_image(*random_coco(4, images=7))
    expected = at_once(predictions, targets).map
    model, trainer = Replay(predictions, targets), quiet_trainer(tmp_path, max_epochs=2)
    model.kept.persistent(True)
    trainer.fit(model, loader(7), loader(7))
    assert trainer.callback_metrics["val_map"] == pytest.approx(expected)
    assert trainer.callback_metrics["map"] == pytest.approx(expected)
    assert model.images_per_epoch == [7, 7]  # Lightning reset the metric that it logged
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = Replay.load_from_checkpoint(tmp_path / "last.ckpt", predictions=[], targets=[])
    assert loaded.kept.compute()["map"] == pytest.approx(expected)


def test_the_trainer_scores_detr_with_a_short_last_batch(torch, tmp_path):
    for package in ("accelerate", "timm"):
        pytest.importorskip(package)
    transformers = pytest.importorskip("transformers")
    from PIL import Image

    name, size = "facebook/detr-resnet-50", {"height": 96, "width": 128}
    processor = transformers.AutoImageProcessor.from_pretrained(name, size=size)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()
    rows, predictions, targets = [], [], []
    for number in (1, 2, 3):
        image = Image.open(ROOT / f"fixtures/sample/images/scene_0{number}.jpg")
        with torch.no_grad():
            outputs = model(**processor(images=image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        # The labels are some of the model's own boxes, a little narrower, so that they match.
        best = found["scores"].argsort(descending=True)[:8:2]
        start, stop = (
            found["boxes"][best].clamp(min=0).minimum(torch.tensor(image.size * 2)).chunk(2, 1)
        )
        boxes = torch.hstack([start, (stop - start) * torch.tensor([0.83, 1])]).tolist()
        labels = found["labels"][best].tolist()
        records = [
            {"bbox": box, "category_id": label, "area": box[2] * box[3]}
            for box, label in zip(boxes, labels, strict=True)
        ]
        annotations = {"image_id": number, "annotations": records}
        inputs = processor(images=image, annotations=annotations, return_tensors="pt")
        rows.append((inputs["pixel_values"][0], inputs["labels"][0]))
        predictions.append(found)
        targets.append({"boxes": boxes, "labels": labels})

    def collate(batch):
        pixels, labels = zip(*batch, strict=True)
        return {"pixel_values": torch.stack(pixels), "labels": list(labels)}

    metrics = detmap.torch.TrainerMetrics(processor)
    arguments = transformers.TrainingArguments(
        tmp_path,
        batch_eval_metrics=True,
        per_device_eval_batch_size=2,
        remove_unused_columns=False,
        report_to="none",
        use_cpu=True,
    )
    trainer = transformers.Trainer(model, arguments, collate, compute_metrics=metrics)
    with pytest.raises(detmap.InputError, match="preprocess_logits_for_metrics"):
        trainer.evaluate(rows[:1])
    trainer.preprocess_logits_for_metrics = metrics.update
    expected = detmap.evaluate(targets, predictions, gt_boxes="xywh").scalars(
        "eval_", per_class=False
    )
    assert 0.1 < expected["eval_mAP"] < 0.9
    for _ in range(2):
        logged = trainer.evaluate(rows)
        assert {key: logged[key] for key in expected} == pytest.approx(expected)
        assert sum(row["objects"] for row in metrics.result.per_class.values()) == 12
