"""PNG and TIFF files with more than 8 bits a sample, brought to 8.

Pillow clips their floats, and keeps only the high byte of their colours, so OpenCV decodes them.
"""

import struct
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from physattack.errors import InputError

_PNG, _TIFF = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*")
_GREY, _RGB = 1, 2
_WHITE_16, _WHITE_12, _WHITE_10 = 65535, 4095, 1023
_CLIPPED_AT = (255, _WHITE_10, 16383)
"""Depths that are believed only where the brightest sample lies at their very top."""
_OVERSHOOT = 0.25  # of white: resampling floats rings past both ends of their range
_DIMMEST_LEVEL = 16  # floats that stay below this may as well be radiance, or standardised


@dataclass(frozen=True)
class DeepHeader:
    """`white` is the largest value that a sample can have, where the file declares one."""

    width: int
    height: int
    white: int | None = None
    floats: bool = False
    planar: bool = False


@dataclass(frozen=True)
class Scaling:
    """How a reader treats files that do not say which value is white.

    `brightest` gives the largest sample of the file's data set. `assume` is told each assumption.
    """

    assume: Callable[[str], None]
    brightest: Callable[[], float] = lambda: 0.0


def _png_header(content: bytes) -> DeepHeader | None:
    width, height, bits = struct.unpack_from(">IIB", content, 16)
    _, declared, significant = content[: content.find(b"IDAT")].partition(b"sBIT")
    white = 2 ** significant[0] - 1 if declared and significant else None
    return DeepHeader(width, height, white) if bits == 16 else None


def _tiff_header(content: bytes) -> DeepHeader | None:
    tags = Image.Exif()  # EXIF is a TIFF directory
    tags.load(content)

    def first(tag: int, default: int = 0) -> int:
        return int(np.ravel(tags.get(tag, default))[0])

    if first(Tag.BitsPerSample) <= 8 or first(Tag.PhotometricInterpretation) not in (_GREY, _RGB):
        return None
    # OpenCV stretches packed samples of 10, 12 or 14 bits to 16.
    packed = first(Tag.BitsPerSample) < 16
    return DeepHeader(
        width=first(Tag.ImageWidth),
        height=first(Tag.ImageLength),
        white=_WHITE_16 if packed else first(Tag.MaxSampleValue) or None,
        floats=first(Tag.SampleFormat) == 3,
        planar=first(Tag.PlanarConfiguration) == 2 and first(Tag.SamplesPerPixel) > 1,
    )


def deep_header(content: bytes) -> DeepHeader | None:
    """None for any other file, and for a damaged header, which Pillow will report."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if content.startswith(_PNG):
                return _png_header(content)
            return _tiff_header(content) if content.startswith(_TIFF) else None
    except (struct.error, OSError, ValueError, SyntaxError, TypeError, IndexError):
        return None


def deep_samples(content: bytes, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The grey or RGB samples (H, W, C) as they are stored, and the alpha channel if any."""
    try:
        samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        samples = None
    if samples is None:
        raise InputError(f"{name}: the image is damaged, or its kind of sample cannot be read.")
    samples = np.atleast_3d(samples)
    if not np.isfinite(samples).all():
        raise InputError(f"{name}: some of its samples are NaN or infinite.")
    return samples[..., 2::-1], samples[..., 3] if samples.shape[2] == 4 else None


def _white_of(peak: float, floats: bool) -> int | None:
    """What the brightest sample shows white to be, if it shows anything."""
    if floats and _DIMMEST_LEVEL <= peak <= 255 * (1 + _OVERSHOOT):
        return 255
    for white in _CLIPPED_AT:
        if 0.98 * white <= peak <= white:
            return white
    if _WHITE_10 < peak <= _WHITE_16:
        return _WHITE_12 if peak <= _WHITE_12 else _WHITE_16
    return None


def _white(samples: np.ndarray, header: DeepHeader, name: str, scaling: Scaling) -> int:
    peak = float(samples.max())
    if header.floats and peak <= 1 + _OVERSHOOT:
        return 1
    if not header.floats and peak <= _WHITE_16 and not (samples % 257).any():
        return _WHITE_16  # 8-bit levels that were stretched to 16 bits, however dark
    white = (
        header.white if header.white and peak <= header.white else _white_of(peak, header.floats)
    )
    if white is None and peak <= _WHITE_10:
        # A dark picture has the depth of its set. Beside true 16-bit files, it could have either.
        shared = _white_of(max(peak, scaling.brightest()), header.floats)
        white = shared if shared != _WHITE_16 else None
    if white is None:
        raise InputError(
            f"{name}: its samples do not show which value is white. Save it with 8 bits, with the "
            "full range of 16 bits, or as floats from 0 to 1."
        )
    if white != _WHITE_16:
        kind = "Float" if header.floats else "16-bit"
        scaling.assume(f"{kind} samples that stay within {white} were read with that as white.")
    return white


def eight_bit_image(content: bytes, name: str, header: DeepHeader, scaling: Scaling) -> Image.Image:
    if header.planar:
        raise InputError(f"{name}: a TIFF of over 8 bits is read only with interleaved colours.")
    samples, alpha = deep_samples(content, name)
    white = _white(samples, header, name, scaling)
    if samples.min() < -_OVERSHOOT * white:
        raise InputError(f"{name}: it has negative samples. Save it before it is standardised.")
    levels = samples * np.float32(255 / white)
    if alpha is not None:
        levels = np.dstack([levels, alpha * np.float32(255 / max(white, alpha.max()))])
    pixels = levels.clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
