"""Image files in, upright 8-bit RGB out; and the step between arrays and tensors."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pi_heif
import torch
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps
from torch import Tensor

from physattack.data.archive import MAX_FILE_BYTES
from physattack.data.text import read_limited
from physattack.errors import InputError, first_line

Pixels = NDArray[np.uint8]
"""(H, W, 3) RGB, or a stack of those."""

IMAGE_SUFFIXES = (
    ".ppm",
    ".pgm",
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".heic",
    ".heif",
)
MAX_PIXELS = 120_000_000
_FORMATS = ("PPM", "PNG", "JPEG", "BMP", "TIFF", "WEBP", "HEIF")
_PPM_HEADER = re.compile(rb"P6(?:\s|#.*\n)+(\d+)(?:\s|#.*\n)+(\d+)(?:\s|#.*\n)+255\s")

pi_heif.register_heif_opener()


def _check_ppm_length(content: bytes, name: str) -> None:
    # Decoders accept a PPM whose line ends were converted, and show it in the wrong colours.
    if header := _PPM_HEADER.match(content[:512]):
        expected, found = 3 * int(header[1]) * int(header[2]), len(content) - header.end()
        if found != expected:
            raise InputError(
                f"{name}: {found} bytes of pixels where the header promises {expected}. "
                "The file is cut short, or its line ends were converted."
            )


def open_image(content: bytes, name: str) -> Image.Image:
    """Read the header only, and refuse a picture past the pixel limit."""
    _check_ppm_length(content, name)
    too_large = InputError(f"{name}: larger than the limit of {MAX_PIXELS // 10**6} megapixels.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{name}: not a readable {', '.join(_FORMATS)} image.") from error
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Phones save Display P3: read as sRGB, their colours would be too dull."""
    if profile and image.mode in ("P", "RGBA"):
        image = image.convert("RGB")
    if profile and image.mode in ("RGB", "CMYK", "L"):
        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            srgb = ImageCms.createProfile("sRGB")
            return (
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
                or image
            )
    return image.convert("RGB")


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{name}: the image is damaged ({first_line(error)}).") from error


def require_intact(image: Image.Image, name: str) -> None:
    """Decode it as cheaply as will show damage: a JPEG at an eighth of its size."""
    with _decoding(name):
        image.draft(None, (1, 1))
        image.load()


def decode_image(content: bytes, name: str) -> Pixels:
    image = open_image(content, name)
    with _decoding(name):
        image, profile = ImageOps.exif_transpose(image), image.info.get("icc_profile")
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return np.array(_in_srgb(image, profile))


def read_image(path: Path) -> Pixels:
    return decode_image(read_limited(path, MAX_FILE_BYTES), str(path))


def encode_png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def to_tensor(pixels: Pixels) -> Tensor:
    """(..., H, W, C) bytes to (..., C, H, W) floats in [0, 1]."""
    return torch.tensor(np.ascontiguousarray(pixels)).movedim(-1, -3).contiguous().float() / 255


def to_pixels(images: Tensor) -> Pixels:
    """(..., C, H, W) floats in [0, 1] to (..., H, W, C) bytes."""
    levels = (images.detach().clamp(0, 1) * 255).round().to(torch.uint8)
    return levels.movedim(-3, -1).contiguous().cpu().numpy()


def on_grid(images: Tensor) -> Tensor:
    """The nearest images that an 8-bit file can hold."""
    return (images.clamp(0, 1) * 255).round() / 255
