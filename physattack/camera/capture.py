"""A picture through pose, light, lens, sensor and codec, to the model's input size."""

import math

import torch
from kornia.geometry.transform import homography_warp
from torch import Tensor

from physattack.camera.conditions import Conditions
from physattack.camera.draws import Draws
from physattack.camera.jpeg import BLOCK_PX, jpeg
from physattack.camera.optics import gaussian_matrix, sensor_matrices, separable
from physattack.models.preprocessing import Preprocessing


def canvas_px(side: float) -> int:
    """The smallest whole number of JPEG blocks that holds `side` pixels."""
    return BLOCK_PX * math.ceil(side / BLOCK_PX)


def light(images: Tensor, conditions: Conditions) -> Tensor:
    if conditions.gain is None or conditions.gamma is None or conditions.slope is None:
        return images
    down, across = (torch.linspace(-1, 1, n, device=images.device) for n in images.shape[-2:])
    slope = conditions.slope[..., None, None]
    field = 1 + slope[:, :1] * across + slope[:, 1:] * down[:, None]
    # The offset keeps the slope of the power finite at black.
    curved = (conditions.gamma.view(-1, 1, 1, 1) * (images.clamp(min=0) + 1e-3).log()).exp()
    return (curved * (conditions.gain[..., None, None] * field)).clamp(max=1)


def sense(images: Tensor, conditions: Conditions, model: Preprocessing, draws: Draws) -> Tensor:
    """Defocus, sampling, noise and JPEG at the sensor's resolution, then the model's resize."""
    if conditions.sensor_px is None and conditions.quality is None:
        return model.fit(images)
    canvas, sampling, resizing = canvas_px(max(images.shape[-2:])), [], []
    for source, output in zip(images.shape[-2:], model.size, strict=True):
        down, up = sensor_matrices(source, canvas, output, model.resize, images.device)
        if conditions.sensor_px is None or conditions.defocus_px is None:
            sampling.append(down[-1:])
            resizing.append(up[-1:])
            continue
        size = conditions.sensor_px.round().long().clamp(1, source)
        lens = gaussian_matrix(source, conditions.defocus_px * source / conditions.sensor_px)
        sampling.append(down[size] @ lens)
        resizing.append(up[size])
    sensed = separable(images, *sampling)
    if conditions.noise is not None:
        sensed = sensed + conditions.noise.view(-1, 1, 1, 1) * draws.normal(*sensed.shape)
    if conditions.quality is not None:
        sensed = jpeg(sensed, conditions.quality)
    return separable(sensed, *resizing).clamp(0, 1)


def repose(images: Tensor, conditions: Conditions) -> Tensor:
    if conditions.to_source is None:
        return images
    size = (images.shape[-2], images.shape[-1])
    return homography_warp(images, conditions.to_source, size, padding_mode="border")


def capture(images: Tensor, conditions: Conditions, model: Preprocessing, draws: Draws) -> Tensor:
    """(N, 3, H, W) in [0, 1] to the model's size. Differentiable with respect to `images`."""
    return sense(light(repose(images, conditions), conditions), conditions, model, draws)
