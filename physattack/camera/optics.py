"""Blur and resampling as one matrix per view and axis, so that each view can have its own size."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.models.preprocessing import Resize, resize

MIN_SENSOR_PX = 6


def separable(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply `rows` (N, H', H) down and `columns` (N, W', W) across images (N, C, H, W)."""
    return rows[:, None] @ images @ columns[:, None].mT


def gaussian_matrix(side: int, sigma_px: Tensor) -> Tensor:
    """(N, side, side) blurs with the given sigmas (N). Each row sums to 1."""
    index = torch.arange(side, device=sigma_px.device)
    exponent = -0.5 * ((index - index[:, None]) / sigma_px.clamp(min=0.05).view(-1, 1, 1)) ** 2
    # Cut the tails: left as denormal floats they slow every product that follows.
    return exponent.masked_fill(exponent < -12, -torch.inf).softmax(-1)


def _resize_matrix(source: int, target: int, method: Resize) -> Tensor:
    # Width 2: the identity's columns pass through as channels, and only the height is resized.
    identity = torch.eye(source).view(1, source, source, 1).expand(-1, -1, -1, 2)
    linear: Resize = "bilinear" if method == "bicubic" else method
    return resize(identity, (target, 2), linear)[0, :, :, 0].T


def _box_matrix(source: int, target: int) -> Tensor:
    """Each target pixel is the mean of the source that it covers, as on a sensor."""
    edges, index = torch.linspace(0, source, target + 1)[:, None], torch.arange(source)
    overlap = (edges[1:].minimum(index + 1) - edges[:-1].maximum(index)).clamp(min=0)
    return overlap / overlap.sum(1, keepdim=True)


@lru_cache(maxsize=16)
def sensor_matrices(
    source: int, canvas: int, output: int, method: Resize, device: torch.device
) -> tuple[Tensor, Tensor]:
    """For each sensor size s from 0 to `source`, two matrices.

    The first (canvas, source) samples the scene onto the first s pixels of the canvas and repeats
    the last one, as a codec pads a block. The second (output, canvas) is the model's own resize
    of those s pixels.
    """
    down, up = [], []
    for size in (min(source, max(MIN_SENSOR_PX, s)) for s in range(source + 1)):
        down.append(_box_matrix(source, size)[torch.arange(canvas).clamp(max=size - 1)])
        up.append(F.pad(_resize_matrix(size, output, method), (0, canvas - size)))
    return torch.stack(down).to(device), torch.stack(up).to(device)
