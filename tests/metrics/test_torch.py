"""Checks against torchmetrics and real networks, which download their weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from detmap import InputError, metrics

pytestmark = pytest.mark.heavy
RESNET = "timm/resnet18.a1_in1k"


def test_is_fid_and_kid_agree_with_torchmetrics(torch):
    pytest.importorskip("torchmetrics")
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.inception import InceptionScore
    from torchmetrics.image.kid import KernelInceptionDistance

    torch.manual_seed(0)
    real = torch.randn(300, 24, dtype=torch.float64) @ torch.randn(24, 24, dtype=torch.float64)
    fake = 2 * torch.randn(300, 24, dtype=torch.float64) + 0.5
    network = torch.nn.Identity()
    network.num_features = 24

    score = InceptionScore(network, splits=1)
    score.update(fake)
    assert_allclose(metrics.inception_score(fake.softmax(1), 1).mean, score.compute()[0], 1e-10)

    fid = FrechetInceptionDistance(network)
    kid = KernelInceptionDistance(network, subsets=2, subset_size=300)
    for peer in (fid, kid):
        peer.update(real, real=True)
        peer.update(fake, real=False)
    assert_allclose(metrics.fid(real, fake), fid.compute(), 1e-9)
    assert_allclose(metrics.kid(real, fake).mean, kid.compute()[0], 1e-10)


def test_tensors_with_gradients_and_in_bfloat16(torch):
    torch.manual_seed(0)
    scores = torch.randn(200, 50, requires_grad=True).bfloat16().softmax(1)
    labels = torch.randint(50, (200,))
    plain = scores.detach().float().numpy()
    assert (
        metrics.ConfusionMatrix().update(labels, scores)
        == (plain.argmax(1) == labels.numpy()).mean()
    )
    assert metrics.roc_auc(labels, scores) == metrics.roc_auc(labels.tolist(), plain)
    assert metrics.inception_score(scores) == metrics.inception_score(plain)


def test_perplexity_agrees_with_distilgpt2s_own_loss(torch):
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    texts = ["The detector found three cars and a bicycle on the bridge.", "It rained."]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    output = model(**batch, labels=labels)
    expected = output.loss.exp().item()
    assert_allclose(metrics.model_perplexity(output.logits, labels, shift=True), expected, 1e-4)

    meter = metrics.Perplexity(shift=True)
    for logits, ids, mask in zip(output.logits, batch.input_ids, batch.attention_mask, strict=True):
        meter.update(logits, ids, mask=mask)
    assert_allclose(meter.compute(), expected, 1e-4)


def test_folders_go_through_the_named_timm_model(torch, tmp_path, cli):
    timm = pytest.importorskip("timm")
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 224, 224, 3), dtype=np.uint8)
    pixels[1] //= 3
    for folder, images in zip("ab", pixels, strict=True):
        (tmp_path / folder).mkdir()
        for index, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / folder / f"{index}.png")

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    scaled = (pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    inputs = torch.tensor(scaled).float().flatten(0, 1).permute(0, 3, 1, 2)
    probabilities = model(inputs[:3]).softmax(1).detach()
    model.reset_classifier(0)
    expected = model(inputs).detach()

    found = metrics.image_features(tmp_path / "a", RESNET, batch_size=2, device="cpu")
    assert found.network == RESNET
    assert_allclose(found.features, expected[:3], atol=1e-4)
    assert_allclose(found.probabilities, probabilities, atol=1e-5)

    saved, options = str(tmp_path / "a.npz"), ["--model", RESNET, "--device", "cpu"]
    run = cli("metrics", "features", tmp_path / "a", "-o", saved, *options)
    assert run.status == 0
    assert f"{RESNET}. Figures compare only under the same weights" in run.out
    run = cli("metrics", "kid", saved, tmp_path / "b", "--json", *options)
    assert run.status == 0
    document = run.json
    assert document["network"] == RESNET
    assert_allclose(document["kid"], metrics.kid(expected[:3], expected[3:]).mean, 1e-3)

    with pytest.raises(InputError, match="could not load"):
        metrics.image_features(tmp_path / "a", "no_such_architecture")
