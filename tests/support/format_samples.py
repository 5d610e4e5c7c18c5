"""A sample of each side in every format that holds plain boxes."""

from tests.support import format_writers as to
from tests.support import tool_writers as by
from tests.support.format_writers import DETECTIONS, OBJECTS

# For each format, how its samples are written and which sides they may be.
SAMPLES = {
    "coco": (to.coco, "gt dt"),
    "text": (to.text, "gt dt"),
    "yolo": (to.yolo, "gt dt"),
    "yolo-segment": (to.yolo_outlines, "gt dt"),
    "dota": (to.dota, "gt dt"),
    "per-class": (to.per_class, "dt"),
    "voc": (to.voc, "gt dt"),
    "cvat": (to.cvat, "gt dt"),
    "labelme": (to.labelme, "gt dt"),
    "table": (to.comma_separated, "gt dt"),
    "parquet": (to.parquet, "gt"),
    "label-studio": (by.label_studio, "gt dt"),
    "via": (by.via, "gt"),
    "sagemaker": (by.sagemaker, "gt dt"),
    "huggingface": (by.huggingface, "gt dt"),
    "bdd100k": (by.bdd100k, "gt dt"),
    "createml": (by.createml, "gt dt"),
    "darknet": (by.darknet, "dt"),
    "darkflow": (by.darkflow, "dt"),
    "ultralytics-json": (by.ultralytics_json, "dt"),
    "roboflow": (by.roboflow, "dt"),
    "transformers": (by.transformers, "dt"),
    "tensorflow": (by.tensorflow, "dt"),
    "florence-2": (by.florence, "dt"),
    "rekognition": (by.rekognition, "dt"),
    "google-vision": (by.google_vision, "dt"),
    "vertex": (by.vertex, "dt"),
    "azure": (by.azure_custom_vision, "dt"),
    "deepstream": (by.deepstream, "dt"),
    "wider-results": (by.wider_results, "dt"),
    "gemini": (by.gemini, "dt"),
    "qwen": (by.qwen, "dt"),
    "json": (by.supervision, "dt"),
    "keras-yolo": (by.keras_yolo, "gt"),
    "retinanet": (by.retinanet, "gt"),
    "wider-face": (by.wider_face, "gt"),
    "darknet-log": (by.darknet_log, "dt"),
    "mot": (by.mot, "gt dt"),
    "kitti": (by.kitti, "gt dt"),
    "visdrone": (by.visdrone, "gt dt"),
    "odgt": (by.odgt, "gt dt"),
}
CASES = [(name, side) for name, (_, sides) in SAMPLES.items() for side in sides.split()]


def sample(name, side, place):
    boxes = OBJECTS if side == "gt" else DETECTIONS
    return SAMPLES[name][0](place, [box for box in boxes if box.image in to.IMAGES[:2]])
