"""Differentiable JPEG (4:2:0) as a few matrix products.

It does the job of Kornia's codec, and is tested against that and libjpeg. It exists because
Kornia's cost more than the model under test.
"""

import math
from functools import lru_cache

import torch
from kornia.color import rgb_to_ycbcr, ycbcr_to_rgb
from torch import Tensor
from torch.nn import functional as F

BLOCK_PX = 16

# ITU-T T.81, annex K.
_LUMA = (
    16, 11, 10, 16, 24, 40, 51, 61, 12, 12, 14, 19, 26, 58, 60, 55,
    14, 13, 16, 24, 40, 57, 69, 56, 14, 17, 22, 29, 51, 87, 80, 62,
    18, 22, 37, 56, 68, 109, 103, 77, 24, 35, 55, 64, 81, 104, 113, 92,
    49, 64, 78, 87, 103, 121, 120, 101, 72, 92, 95, 98, 112, 100, 103, 99,
)  # fmt: skip
_CHROMA = (
    17, 18, 24, 47, 99, 99, 99, 99, 18, 21, 26, 66, 99, 99, 99, 99,
    24, 26, 56, 99, 99, 99, 99, 99, 47, 66, *[99] * 38,
)  # fmt: skip


@lru_cache(maxsize=32)
def _constants(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The DCT of every 8-pixel run along a side, as one matrix; and both tables, tiled."""
    index = torch.arange(8.0)
    basis = 0.5 * torch.cos((2 * index + 1) * index[:, None] * math.pi / 16)
    basis[0] /= math.sqrt(2)
    tables = torch.tensor([_LUMA, _CHROMA], dtype=torch.float32).view(2, 8, 8)
    blocks = side // 8
    return torch.block_diag(*[basis] * blocks).to(device), tables.tile(blocks, blocks).to(device)


def _quantise(planes: Tensor, table: int, percent: Tensor) -> Tensor:
    dct, tables = _constants(planes.shape[-1], planes.device)
    step = ((tables[table] * percent + 50) / 100).floor().clamp(1, 255) / 255
    with torch.no_grad():
        coefficients = dct @ (planes - 128 / 255) @ dct.T
        error = dct.T @ ((coefficients / step).round() * step - coefficients) @ dct
    # Over many views, rounding is noise whose expected slope is 1.
    return planes + error


def jpeg(images: Tensor, quality: Tensor) -> Tensor:
    """(N, 3, S, S) with S a multiple of 16, at `quality` (N) from 1 to 100.

    Values follow the codec. Gradients pass straight through its rounding, and do feel the loss of
    colour resolution.
    """
    percent = torch.where(quality < 50, 5000 / quality, 200 - 2 * quality).view(-1, 1, 1, 1)
    luma, chroma = rgb_to_ycbcr(images).split([1, 2], dim=1)
    chroma = _quantise(F.avg_pool2d(chroma, 2), 1, percent)
    chroma = F.interpolate(chroma, scale_factor=2, mode="bilinear")
    return ycbcr_to_rgb(torch.cat([_quantise(luma, 0, percent), chroma], 1)).clamp(0, 1)
