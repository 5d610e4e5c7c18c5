"""Tensors on a GPU, and gathering through NCCL. These skip on a machine without CUDA."""

import socket

import numpy as np
import pytest

import detmap
from detmap import metrics
from tests.support.oracles import random_coco
from tests.support.per_image_data import assert_same_result, per_image, with_masks

pytestmark = pytest.mark.heavy


@pytest.fixture
def torch(torch):
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return torch


def on_gpu(torch, records):
    return [
        {key: torch.as_tensor(values, device="cuda") for key, values in each.items()}
        for each in records
    ]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_boxes_of_any_float_type_with_gradients(torch, dtype):
    _, predictions, targets = per_image(*random_coco(1))
    given = on_gpu(torch, predictions)
    for record, plain in zip(given, predictions, strict=True):
        for key in ("boxes", "scores"):
            record[key] = record[key].to(getattr(torch, dtype)).requires_grad_()
            plain[key] = record[key].tolist()
    evaluator = detmap.Evaluator(box_format="xywh")
    ids = torch.arange(len(given), device="cuda")
    evaluator.update(given, on_gpu(torch, targets), image_ids=ids)
    expected = detmap.evaluate(targets, predictions, gt_boxes="xywh", dt_boxes="xywh")
    assert_same_result(evaluator.compute(), expected)


def test_the_torchmetrics_class_with_masks(torch):
    batch = [with_masks(side) for side in per_image(*random_coco(4, images=4))[1:]]
    host, device = (detmap.torch.MeanAveragePrecision("xywh", ("bbox", "segm")) for _ in range(2))
    found = device.cuda()(*(on_gpu(torch, side) for side in batch))
    assert found["segm_map"] > 0
    torch.testing.assert_close(found, host(*batch), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["nccl", "cpu:gloo,cuda:nccl"])
def test_gathering_in_a_group_of_one(torch, backend, tmp_path, monkeypatch):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    for library in ("NCCL", "GLOO"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", loopback)
    evaluator = detmap.Evaluator(box_format="xywh")
    evaluator.update(*(on_gpu(torch, side) for side in per_image(*random_coco(4))[1:]))
    torch.cuda.set_device(0)
    store = (tmp_path / "rendezvous").as_uri()
    torch.distributed.init_process_group(backend, store, world_size=1, rank=0)
    try:
        assert_same_result(evaluator.gather().compute(), evaluator.compute())
    finally:
        torch.distributed.destroy_process_group()


def test_the_other_metrics(torch):
    torch.manual_seed(0)
    logits, labels = torch.randn(200, 10, device="cuda"), torch.randint(10, (200,), device="cuda")
    for measure in (
        lambda scores, truth: metrics.ConfusionMatrix().update(truth, scores),
        lambda scores, truth: metrics.roc_auc(truth > 4, scores[:, 0]),
        lambda scores, _: metrics.fid(scores[:100], scores[100:]),
    ):
        expected = measure(logits.cpu().numpy(), labels.cpu().numpy())
        assert np.isfinite(expected) and measure(logits, labels) == expected
