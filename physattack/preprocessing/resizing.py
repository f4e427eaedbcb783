"""The resizes that pipelines use, and how a crop of another shape is fitted to a model's input."""

from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

Resize = Literal[
    "bilinear", "bilinear_aliased", "bicubic", "nearest", "area", "opencv_nearest", "opencv_area"
]
LetterboxKind = Literal["centre", "top_left", "none"]

_OPENCV = {"opencv_nearest": cv2.INTER_NEAREST, "opencv_area": cv2.INTER_AREA}


@lru_cache(maxsize=512)
def _opencv_matrix(source: int, target: int, method: Resize, enlarging: bool) -> Tensor:
    """(target, source): OpenCV's own weights along one axis.

    Its INTER_AREA takes another formula for both axes as soon as one is enlarged.
    """
    step, identity = 1 + enlarging, np.eye(source, dtype=np.float32)
    weights = cv2.resize(identity, (step * source, target), interpolation=_OPENCV[method])
    return torch.from_numpy(weights[:, ::step].copy())


def resize(images: Tensor, size: tuple[int, int], method: Resize = "bilinear") -> Tensor:
    """`bilinear` and `bicubic` antialias, as Pillow does; `bilinear_aliased` is OpenCV's."""
    if images.shape[-2:] == size:
        return images
    if method in _OPENCV:
        sides = list(zip(images.shape[-2:], size, strict=True))
        enlarging = any(target > source for source, target in sides)
        rows, columns = (_opencv_matrix(*side, method, enlarging).to(images) for side in sides)
        return rows @ images @ columns.T
    if method in ("nearest", "area"):
        return F.interpolate(images, size, mode="nearest-exact" if method == "nearest" else "area")
    mode = "bicubic" if method == "bicubic" else "bilinear"
    resized = F.interpolate(images, size, mode=mode, antialias=method != "bilinear_aliased")
    return resized.clamp(0, 1) if method == "bicubic" else resized


def size_within(size: tuple[int, int], side: int) -> tuple[int, int]:
    """The size, scaled down in proportion if it is longer than `side`."""
    scale = min(1, side / max(size))
    return max(1, round(scale * size[0])), max(1, round(scale * size[1]))


def letterboxed(
    images: Tensor, size: tuple[int, int], method: Resize, kind: LetterboxKind, grey: float
) -> Tensor:
    """Resized in proportion to lie within `size`, with bars of `grey`."""
    scale = min(side / own for side, own in zip(size, images.shape[-2:], strict=True))
    height, width = (max(1, round(own * scale)) for own in images.shape[-2:])
    down, across = size[0] - height, size[1] - width
    top, left = (down // 2, across // 2) if kind == "centre" else (0, 0)
    inner = resize(images, (height, width), method)
    return F.pad(inner, (left, across - left, top, down - top), value=grey)


def _centre_offset(side: int, kept: int) -> int:
    return round((side - kept) / 2)  # as torchvision's CenterCrop rounds it


def centre_of(images: Tensor, size: tuple[int, int]) -> Tensor:
    top, left = map(_centre_offset, images.shape[-2:], size)
    return images[..., top : top + size[0], left : left + size[1]]


def covering(images: Tensor, side: int, method: Resize, crop: tuple[int, int]) -> Tensor:
    """The shorter side resized to `side`, and the longer cut to it.

    The square lies so that its centre `crop` is that of the uncut picture.
    """
    own = images.shape[-2:]
    height, width = (side * length // min(own) for length in own)
    top, left = (
        min(length - side, max(0, _centre_offset(length, kept) - _centre_offset(side, kept)))
        for length, kept in zip((height, width), crop, strict=True)
    )
    return resize(images, (height, width), method)[..., top : top + side, left : left + side]
