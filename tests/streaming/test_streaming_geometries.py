import numpy as np
import pytest
from pycocotools import mask as coco_mask

import detmap
from detmap import Evaluator, InputError
from detmap.protocols import GENERAL_PRESETS
from tests.support.oracles import assert_same_arrays, random_coco, run_pycocotools
from tests.support.per_image_data import assert_same_result, per_image, with_masks
from tests.support.streaming import SHAPES, at_once, class_names, saved, shaped, streamed

ORDER = [5, 1, 3, 0, 1, 4, 2, 5]


@pytest.mark.parametrize("kind", SHAPES)
def test_every_geometry_equals_one_call_after_saving(kind, tmp_path):
    ids, predictions, targets, options = shaped(kind)
    evaluator = saved(Evaluator(box_format="xywh", **options), tmp_path / "empty.npz")
    assert np.isnan(evaluator.compute().map)
    evaluator.merge(streamed(ids, predictions, targets, ORDER, size=1, **options))
    result = saved(evaluator, tmp_path / "state.npz").compute()
    assert_same_result(result, at_once(predictions, targets, **options))
    assert result.map > 0
    assert "repeated-images-differ" not in dict(result.warnings)


@pytest.mark.parametrize("kind", ["masks", "keypoints", "angles", "rings"])
@pytest.mark.parametrize("protocol", GENERAL_PRESETS)
@pytest.mark.heavy
def test_every_protocol_takes_every_geometry(protocol, kind):
    ids, predictions, targets, options = shaped(kind)
    options = options | {"protocol": protocol}
    result = streamed(ids, predictions, targets, ORDER, size=4, **options).compute()
    assert_same_result(result, at_once(predictions, targets, **options))


def test_masks_give_pycocotools_arrays_with_areas_from_the_masks():
    truth, results = random_coco(4, detections=40)
    for record in truth["annotations"] + results:
        mask = with_masks([{"boxes": np.array([record["bbox"]], float)}])[0]["masks"][0]
        record["segmentation"] = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    ids, *sides = per_image(truth, results)
    options = {"iou_type": "segm", "names": class_names(truth)}
    result = streamed(ids, *map(with_masks, sides), ORDER, **options).compute()
    for record in results:
        del record["bbox"]
    assert_same_arrays(result, run_pycocotools(truth, results, "segm"))


@pytest.mark.parametrize(
    ("kind", "spoil", "message"),
    [
        ("masks", lambda record: {"masks": record["masks"][:, :100]}, "size"),
        ("masks", lambda record: {"masks": record["masks"] * 0.9}, "probabilities"),
        ("masks", lambda record: {"scores": record["scores"] * np.nan}, "score"),
        ("keypoints", lambda record: {"keypoints": record["keypoints"][:, :3]}, "keypoints"),
        ("keypoints", lambda record: {"keypoints": record["keypoints"] * np.nan}, "finite"),
        ("angles", lambda record: {"boxes": record["boxes"] * np.nan}, "finite"),
        ("rings", lambda record: {"polygons": [p[:2] for p in record["polygons"]]}, "three"),
    ],
)
def test_faulty_shapes_are_rejected_by_update(kind, spoil, message):
    ids, predictions, targets, options = shaped(kind)
    evaluator = streamed(ids, predictions, targets, [1, 2, 3], **options)
    before = evaluator.compute()
    batch = [predictions[0], predictions[0] | spoil(predictions[0])]
    with pytest.raises(InputError, match=message):
        evaluator.update(batch, [targets[0]] * 2, image_ids=[ids[0]] * 2)
    assert_same_result(evaluator.compute(), before)


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.heavy
def test_no_edit_of_saved_shapes_gets_past_load(kind, tmp_path):
    """Kernels check their indices here, so one that strays raises IndexError."""
    ids, predictions, targets, options = shaped(kind)
    path, rng = tmp_path / "state.npz", np.random.default_rng(0)
    streamed(ids, predictions, targets, **options).save(path)
    arrays, refusals = dict(np.load(path)), 0
    for key in (key for key in arrays if "shapes." in key and arrays[key].size):
        for value in (0, -1, 7, 2**40):
            edited = arrays[key].copy()
            edited.flat[rng.integers(edited.size)] = np.array(value).astype(edited.dtype)
            np.savez(path, **arrays | {key: edited})
            try:
                loaded = Evaluator.load(path)
            except InputError as error:
                assert "left its buffers" not in str(error)
                refusals += 1
            else:
                assert isinstance(loaded.compute(), detmap.Result)
    assert refusals
