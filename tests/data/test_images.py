"""Every kind of picture gives the levels that were saved in it, or says why it cannot."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from physattack.data.codecs.images import decode_image
from physattack.errors import InputError
from tests.samples import exif

LEVELS = np.random.default_rng(0).integers(0, 240, (12, 16, 3), np.uint8)
GREY = np.repeat(LEVELS[..., :1], 3, axis=2)


def encoded(samples, suffix):
    plain = [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == ".tif")
    return cv2.imencode(suffix, samples[..., ::-1], plain)[1].tobytes()


def with_chunk(png, kind, body):
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    return png[:33] + chunk + png[33:]


def at_depth(levels, white):
    return (levels / 255 * white).round().astype(np.uint16)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("suffix", "white", "kind"),
    [(".tif", 1, "f4"), (".tif", 1, "f8"), (".tif", 255, "f4"), (".tif", 4095, "u2"),
     (".png", 4095, "u2"), (".png", 65535, "u2")],
)  # fmt: skip
def test_deep_samples_give_their_levels(suffix, white, kind, channels):
    samples = (LEVELS[..., :channels] / 255 * white).astype(kind)
    stated = white if white in (255, 4095) else None
    pixels = decode_image(encoded(samples, suffix), "a", stated)
    assert np.array_equal(pixels, LEVELS if channels == 3 else GREY)
    if stated:
        with pytest.raises(InputError, match="which value is white"):
            decode_image(encoded(samples, suffix), "a")


def test_a_dark_picture_is_read_by_the_depth_that_it_shows_or_declares():
    dark = LEVELS // 16
    assert np.array_equal(decode_image(encoded(at_depth(dark, 65535), ".png"), "a"), dark)
    undeclared = encoded(at_depth(dark * 2, 4095), ".png")
    declared = with_chunk(undeclared, b"sBIT", bytes([12] * 3))
    assert np.array_equal(decode_image(declared, "a"), dark * 2)
    with pytest.raises(InputError, match="which value is white"):
        decode_image(undeclared, "a")


@pytest.mark.parametrize(
    ("samples", "words"),
    [(LEVELS / 120 - 1, "negative"), (LEVELS / 50, "white"), (LEVELS * np.nan, "NaN")],
)
def test_floats_of_no_known_range_are_refused(samples, words):
    with pytest.raises(InputError, match=words):
        decode_image(encoded(samples.astype("f4"), ".tif"), "a")


def test_a_deep_picture_is_turned_upright():
    png = encoded(at_depth(LEVELS, 4095), ".png")
    turned = with_chunk(png, b"eXIf", exif(orientation=6).tobytes()[6:])
    assert np.array_equal(decode_image(turned, "a", 4095), np.rot90(LEVELS, -1))
    Image.fromarray(at_depth(LEVELS[..., 0], 4095)).save(
        tiff := io.BytesIO(), "TIFF", exif={274: 6}
    )
    assert np.array_equal(decode_image(tiff.getvalue(), "a", 4095), np.rot90(GREY, -1))


def test_a_gif_is_read_unless_it_moves():
    still, other = Image.fromarray(LEVELS), Image.fromarray(GREY)
    still.save(file := io.BytesIO(), "GIF")
    assert np.array_equal(decode_image(file.getvalue(), "a"), LEVELS)
    still.save(file := io.BytesIO(), "GIF", save_all=True, append_images=[other])
    with pytest.raises(InputError, match="animation"):
        decode_image(file.getvalue(), "a")
