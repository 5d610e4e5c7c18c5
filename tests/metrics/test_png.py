"""The decoder of label maps against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import detmap
from detmap.metrics._label_maps import (
    CHANNELS,
    GREY,
    PALETTE,
    RGB,
    RGBA,
    decode_png,
    read_class_ids,
)


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def filtered_rows(pixels, filters):
    """Each row's filter and then its differences, as the PNG standard defines them."""
    padded = np.pad(pixels.astype(int), ((1, 0), (1, 0), (0, 0)))
    left, above, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    neighbours = np.array([left, above, corner])
    paeth = np.abs(left + above - corner - neighbours).argmin(axis=0).choose(neighbours)
    predictions = [0 * left, left, above, (left + above) // 2, paeth, 0 * left]
    return b"".join(
        bytes([kind]) + (pixels[row] - predictions[kind][row]).astype(np.uint8).tobytes()
        for row, kind in enumerate(filters)
    )


def png(pixels, colour_type, filters):
    header = struct.pack(">II5B", pixels.shape[1], len(pixels), 8, colour_type, 0, 0, 0)
    data = zlib.compress(filtered_rows(pixels, filters))
    chunks = [(b"IHDR", header), *[(b"PLTE", bytes(range(256)) * 3)] * (colour_type == PALETTE)]
    chunks += [(b"IDAT", data[:9]), (b"IDAT", data[9:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)


def patches(rng, channels):
    """Overlapping rectangles and a few stray bytes, so that runs start and stop anywhere."""
    height, width = rng.integers(1, 12), rng.choice([1, 2, 63, 64, 65, 200])
    pixels = np.zeros((height, width, channels), np.uint8)
    for _ in range(rng.integers(8)):
        (top, bottom), (left, right) = (
            np.sort(rng.integers(side + 1, size=2)) for side in (height, width)
        )
        pixels[top:bottom, left:right] = rng.choice([0, 1, 2, 128, 255], channels)
    is_stray = rng.random(pixels.shape) < rng.choice([0, 0.01, 0.5])
    return np.where(is_stray, rng.integers(256, size=pixels.shape, dtype=np.uint8), pixels)


@pytest.mark.parametrize("colour_type", [GREY, PALETTE, RGB, RGBA])
def test_every_filter_is_undone_as_pillow_undoes_it(colour_type):
    rng = np.random.default_rng(colour_type)
    for _ in range(100):
        pixels = patches(rng, CHANNELS[colour_type])
        content = png(pixels, colour_type, rng.choice([0, 1, 2, 3, 4, 4, 4], len(pixels)))
        expected = np.asarray(Image.open(io.BytesIO(content))).reshape(pixels.shape)
        np.testing.assert_array_equal(decode_png(content, (colour_type,)), expected)


def test_a_damaged_or_cut_file_is_left_to_pillow(tmp_path):
    pixels = np.arange(60, dtype=np.uint8).reshape(5, 12, 1)
    content = png(pixels, GREY, range(5))
    assert decode_png(content, (GREY,)) is not None
    assert decode_png(png(pixels, GREY, [5] * 5), (GREY,)) is None
    for at in range(len(content) - 12):
        flipped = content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]
        assert decode_png(flipped, (GREY,)) is decode_png(content[:at], (GREY,)) is None
    (tmp_path / "cut.png").write_bytes(content[:50])
    with pytest.raises(detmap.InputError, match=r"cut\.png: cannot be read as an image"):
        read_class_ids(str(tmp_path / "cut.png"))


def test_other_depths_and_turned_pictures_give_their_labels(tmp_path):
    labels, path = np.arange(12).reshape(3, 4), str(tmp_path / "map.png")
    Image.fromarray((labels * 1000).astype(np.uint16)).save(path)
    np.testing.assert_array_equal(read_class_ids(path), labels * 1000)
    picture, turned = Image.fromarray(labels.astype(np.uint8)), Image.Exif()
    turned[0x0112] = 3
    picture.save(path, exif=turned)
    np.testing.assert_array_equal(read_class_ids(path), labels[::-1, ::-1])
    picture.putpalette(bytes(range(48)))
    picture.save(path, bits=4)
    np.testing.assert_array_equal(read_class_ids(path), labels)
