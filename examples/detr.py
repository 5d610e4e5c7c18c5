"""Score DETR on a folder of images, batch by batch.

    pip install . torch torchvision transformers timm
    python examples/detr.py IMAGES LABELS

LABELS has a text file per image, with a line `class x1 y1 x2 y2` in pixels for each object. Classes
have COCO's names without their spaces, such as `pottedplant`. The weights (170 MB) are downloaded
from Hugging Face on first use.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image
from tqdm import tqdm
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import detmap

MODEL = "facebook/detr-resnet-50"


def read_target(path: Path) -> dict[str, list]:
    lines = path.read_text().splitlines() if path.exists() else []
    rows = [line.split() for line in lines if line.strip()]
    return {
        "labels": [row[0] for row in rows],
        "boxes": [[float(number) for number in row[1:5]] for row in rows],
    }


@torch.inference_mode()
def score(paths: list[Path], labels: Path, batch_size: int) -> detmap.Result:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = AutoImageProcessor.from_pretrained(MODEL)
    model = AutoModelForObjectDetection.from_pretrained(MODEL).to(device).eval()
    names = {label: name.replace(" ", "") for label, name in model.config.id2label.items()}

    evaluator = detmap.Evaluator(box_format="xyxy")
    for start in tqdm(range(0, len(paths), batch_size), unit="batch"):
        batch = paths[start : start + batch_size]
        images = [Image.open(path).convert("RGB") for path in batch]
        outputs = model(**processor(images=images, return_tensors="pt").to(device))
        # No score threshold: mAP needs the whole ranking.
        predictions = processor.post_process_object_detection(
            outputs, threshold=0, target_sizes=[(image.height, image.width) for image in images]
        )
        for prediction in predictions:
            prediction["labels"] = [names[label] for label in prediction["labels"].tolist()]
        targets = [read_target(labels / f"{path.stem}.txt") for path in batch]
        evaluator.update(predictions, targets, image_ids=[path.name for path in batch])
    return evaluator.compute()


def main() -> None:
    parser = argparse.ArgumentParser(description="Score DETR on a folder of images.")
    parser.add_argument("images", type=Path, help="a folder of JPEG or PNG images")
    parser.add_argument("labels", type=Path, help="a folder with a text file per image")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--limit", type=int, help="score only this many images")
    arguments = parser.parse_args()
    for folder in (arguments.images, arguments.labels):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    files = sorted(arguments.images.iterdir())
    paths = [path for path in files if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    result = score(paths[: arguments.limit], arguments.labels, arguments.batch_size)
    print(result)


if __name__ == "__main__":
    main()
