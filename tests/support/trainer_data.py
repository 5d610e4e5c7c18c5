"""Pictures of different shapes with COCO labels, and a Trainer that scores a model on them."""

import numpy as np
import torch
import transformers
from PIL import Image

from tests.support.oracles import run_pycocotools

SHAPES = [(300, 200), (180, 320), (240, 240), (400, 130), (150, 210), (260, 330), (111, 97)]
SUMMARY = ["mAP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
QUERIES, CLASSES = 6, 2


def trainer_for(model, metrics, folder, collate, batch_size=3, **options):
    arguments = transformers.TrainingArguments(
        folder,
        batch_eval_metrics=True,
        per_device_eval_batch_size=batch_size,
        remove_unused_columns=False,
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        **options,
    )
    hooks = {"compute_metrics": metrics, "preprocess_logits_for_metrics": metrics.update}
    return transformers.Trainer(model, arguments, collate, **hooks)


def coco_figures(objects, detections):
    """pycocotools' defined figures, under the Trainer's keys. `objects` has a list per image."""
    records = [each | {"image_id": image} for image, own in enumerate(objects) for each in own]
    truth = {
        "info": {},
        "images": [{"id": image} for image in range(len(objects))],
        "categories": [{"id": each} for each in {each["category_id"] for each in records}],
        "annotations": [each | {"id": number} for number, each in enumerate(records, 1)],
    }
    stats = run_pycocotools(truth, detections).stats
    return {f"eval_{key}": value for key, value in zip(SUMMARY, stats, strict=True) if value >= 0}


class Scripted(torch.nn.Module):
    """A detector with known boxes, as fractions of the image or of the padded canvas.

    An image has one to four objects, a detection near each, and a crowd that holds the others.
    """

    def __init__(self, on_canvas=False):
        super().__init__()
        self.weight, self.on_canvas = torch.nn.Parameter(torch.ones(1)), on_canvas
        rng = np.random.default_rng(0)
        self.objects, self.detections = [], []
        for image, (width, height) in enumerate(SHAPES):
            size, count = np.array([width, height] * 2), 1 + image % 4
            boxes = np.hstack([rng.uniform(0, 0.3, (QUERIES, 2)), rng.uniform(0.1, 0.6, (6, 2))])
            boxes[count:] = boxes[count:] / 4 + [0.7, 0.7, 0, 0]
            labels = np.where(np.arange(QUERIES) < count, rng.integers(CLASSES, size=QUERIES), 0)
            crowd = {"bbox": (size * [0.7, 0.7, 0.3, 0.3]).tolist(), "category_id": 0, "area": 1}
            own = [
                {"bbox": box.tolist(), "category_id": int(label), "area": 0.6 * box[2] * box[3]}
                for box, label in zip(boxes[:count] * size, labels, strict=False)
            ]
            self.objects.append([each | {"iscrowd": 0} for each in own] + [crowd | {"iscrowd": 1}])
            moved = boxes * rng.uniform(0.88, 1.12, boxes.shape) * size
            self.detections += [
                {"image_id": image, "bbox": box.tolist(), "category_id": int(label), "score": score}
                for box, label, score in zip(moved, labels, rng.uniform(0.1, 0.9, 6), strict=True)
            ]

    def collator(self, preprocess, **options):
        def collate(numbers):
            images = [Image.new("RGB", SHAPES[each], "white") for each in numbers]
            annotations = [
                {"image_id": each, "annotations": self.objects[each]} for each in numbers
            ]
            return dict(
                preprocess(images=images, annotations=annotations, return_tensors="pt", **options)
            )

        return collate

    def forward(self, pixel_values, labels, pixel_mask=None):
        logits, boxes = torch.full((len(labels), QUERIES, CLASSES + 1), -50.0), []
        for position, label in enumerate(labels):
            image = int(label["image_id"])
            is_picture = pixel_values[position, 0] > 0
            shares = [float(is_picture.any(dim=axis).float().mean()) for axis in (0, 1)]
            scale = np.divide(shares if self.on_canvas else 1, SHAPES[image])
            for query, found in enumerate(self.detections[QUERIES * image :][:QUERIES]):
                logits[position, query, found["category_id"]] = np.log(found["score"])
                logits[position, query, -1] = np.log(1 - found["score"])
                corner, sides = np.split(np.array(found["bbox"]), 2)
                boxes.append([*(corner + sides / 2) * scale, *sides * scale])
        boxes = torch.tensor(boxes, dtype=torch.float32).reshape(len(labels), QUERIES, 4)
        return {"loss": self.weight.sum(), "logits": logits, "pred_boxes": boxes}
