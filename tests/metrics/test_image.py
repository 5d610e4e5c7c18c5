import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from detmap import InputError, metrics

WINDOWS = {"uniform": {}, "gaussian": {"gaussian_weights": True, "use_sample_covariance": False}}


def pair(shape, seed=0, dtype=np.uint8):
    rng = np.random.default_rng(seed)
    clean = rng.random(shape)
    noisy = (clean + rng.normal(0, 0.1, shape)).clip(0, 1)
    white = 1 if dtype is float else np.iinfo(dtype).max
    return (clean * white).astype(dtype), (noisy * white).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, float])
@pytest.mark.parametrize(("shape", "axis"), [((11, 30), None), ((20, 17, 3), 2), ((3, 20, 17), 0)])
def test_figures_agree_with_scikit_image(shape, axis, dtype):
    a, b = pair(shape, dtype=dtype)
    given = {"data_range": 1} if dtype is float else {}
    assert_allclose(metrics.psnr(a, b, **given), peak_signal_noise_ratio(a, b, **given), 1e-7)
    white = 1 if dtype is float else np.iinfo(dtype).max
    for window, options in WINDOWS.items():
        expected = structural_similarity(a, b, channel_axis=axis, data_range=white, **options)
        assert_allclose(metrics.ssim(a, b, window=window, **given), expected, 1e-10)


def test_folders_and_batches_give_the_mean_of_their_images(tmp_path):
    pairs = [pair((16, 12, 3), seed) for seed in range(3)]
    for side, (folder, extension) in enumerate([("a", "png"), ("b", "bmp")]):
        (tmp_path / folder).mkdir()
        for index, images in enumerate(pairs):
            Image.fromarray(images[side]).save(tmp_path / folder / f"{index}.{extension}")
    for measure in (metrics.psnr, metrics.ssim):
        expected = np.mean([measure(*images) for images in pairs])
        assert measure(tmp_path / "a", str(tmp_path / "b")) == expected
        assert measure(*np.stack(pairs, axis=1)) == expected
        assert measure(tmp_path / "a/0.png", pairs[0][1]) == measure(*pairs[0])

    (tmp_path / "b/1.bmp").write_text("not an image")
    with pytest.raises(InputError, match=r"1\.bmp: cannot be read"):
        metrics.psnr(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b/1.bmp").unlink()
    with pytest.raises(InputError, match="no image for '1'"):
        metrics.psnr(tmp_path / "a", tmp_path / "b")


def test_a_palette_image_is_compared_by_colour(tmp_path):
    indexed = Image.fromarray(pair((9, 9, 3))[0]).quantize(16)
    indexed.save(tmp_path / "a.png")
    assert metrics.psnr(tmp_path / "a.png", indexed.convert("RGB")) == np.inf
    assert metrics.ssim(tmp_path / "a.png", indexed.convert("RGB")) == pytest.approx(1)


def test_a_range_far_below_the_values_is_flagged():
    with pytest.warns(metrics.MetricWarning, match="data range"):
        metrics.psnr(*pair((8, 8)), data_range=1)


@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [
        (*pair((8, 8), dtype=float), "data_range"),
        (pair((8, 8))[0], pair((8, 8), dtype=np.uint16)[0], "data_range"),
        (pair((8, 8))[0], pair((8, 9))[0], r"\(8, 8\) but the image has \(8, 9\)"),
        (*pair((6, 8)), "at least 7 pixels"),
        (*pair((8, 8, 8)), "channel_axis"),
        (np.full((8, 8), np.nan), np.zeros((8, 8)), "NaN"),
    ],
)
def test_bad_input_names_its_cause(a, b, cause):
    with pytest.raises(InputError, match=cause):
        metrics.ssim(a, b)
