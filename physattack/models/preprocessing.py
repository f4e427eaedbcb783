"""From RGB in [0, 1] to what a network was trained on."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Layout = Literal["nchw", "nhwc"]
Channels = Literal["rgb", "bgr", "gray"]
Resize = Literal["bilinear", "bilinear_aliased", "bicubic", "nearest", "area"]

_LUMA = (0.299, 0.587, 0.114)


def resize(images: Tensor, size: tuple[int, int], method: Resize = "bilinear") -> Tensor:
    """`bilinear` and `bicubic` antialias, as Pillow does; `bilinear_aliased` is OpenCV's."""
    if images.shape[-2:] == size:
        return images
    if method in ("nearest", "area"):
        return F.interpolate(images, size, mode="nearest-exact" if method == "nearest" else "area")
    mode = "bicubic" if method == "bicubic" else "bilinear"
    resized = F.interpolate(images, size, mode=mode, antialias=method != "bilinear_aliased")
    return resized.clamp(0, 1) if method == "bicubic" else resized


@dataclass(frozen=True)
class Preprocessing:
    """The network's input is (x * scale - mean) / std, in its own channel order."""

    size: tuple[int, int]
    layout: Layout = "nchw"
    channels: Channels = "rgb"
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    resize: Resize = "bilinear"
    margin: float = 0.1

    def size_within(self, side: int) -> tuple[int, int]:
        """The size, scaled down in proportion if it is longer than `side`."""
        scale = min(1, side / max(self.size))
        return max(1, round(scale * self.size[0])), max(1, round(scale * self.size[1]))

    def fit(self, images: Tensor) -> Tensor:
        """(N, 3, any, any) to (N, 3, H, W), still RGB in [0, 1]."""
        return resize(images, self.size, self.resize)

    def encode(self, images: Tensor) -> Tensor:
        """Fitted images to the network's own channels, range and layout."""
        planes = images.unbind(1)
        if self.channels == "gray":
            images = torch.stack([w * plane for w, plane in zip(_LUMA, planes, strict=True)]).sum(0)
            images = images[:, None]
        elif self.channels == "bgr":
            images = images.flip(1)
        if len(self.mean) == len(self.std) == 1:
            images = (images * self.scale - self.mean[0]) / self.std[0]
        else:
            # Python scalars, plane by plane: a tensor of constants would be a copy to the device.
            count = images.shape[1]
            mean, std = ((values * count)[:count] for values in (self.mean, self.std))
            images = torch.stack(
                [(images[:, i] * self.scale - mean[i]) / std[i] for i in range(count)], 1
            )
        return images.permute(0, 2, 3, 1) if self.layout == "nhwc" else images
