"""A picture through pose, light, lens, sensor, codec and detector, to the model's input size."""

import math

import torch
from kornia.geometry.transform import homography_warp
from torch import Tensor
from torch.nn import functional as F

from physattack.camera.conditions import Conditions
from physattack.camera.jpeg import BLOCK_PX, jpeg
from physattack.camera.lighting import light
from physattack.camera.optics import crop_matrix, sensor_matrix, separable
from physattack.camera.pose import scaling
from physattack.camera.rng import Rng
from physattack.models.preprocessing import Preprocessing

MIN_SENSOR_PX = 6


def canvas_px(side: float) -> int:
    """The smallest whole number of JPEG blocks that holds `side` pixels."""
    return BLOCK_PX * math.ceil(side / BLOCK_PX)


def warp(images: Tensor, to_source: Tensor) -> Tensor:
    size = (images.shape[-2], images.shape[-1])
    return homography_warp(images, to_source, size, padding_mode="border")


def expose(images: Tensor, conditions: Conditions, rng: Rng) -> Tensor:
    """Light and air, then the sensor's clipping and tone curve."""
    if conditions.weather is None or conditions.gamma is None:
        return images
    lit = light(images, conditions.weather, conditions.distance_m, rng).clamp(0, 1)
    # The offset keeps the slope of the power finite at black.
    return (conditions.gamma.view(-1, 1, 1, 1) * (0.999 * lit + 0.001).log()).exp()


def sense(images: Tensor, conditions: Conditions, model: Preprocessing, rng: Rng) -> Tensor:
    """Blur, sampling, noise and JPEG on the sensor's pixels; then the box, and the model's resize.

    A sensor finer than `images` is not simulated pixel by pixel: its noise and JPEG errors are
    scaled down as averaging those pixels would.
    """
    (height, width), canvas = images.shape[-2:], canvas_px(max(images.shape[-2:]))
    full = torch.stack([torch.full_like(conditions.distance_m, n) for n in (width, height)], 1)
    if conditions.sensor_px is None or conditions.blur_px is None or conditions.noise is None:
        size, kept = full, torch.ones_like(full[:, :1, None, None])
        sensed = F.pad(images, (0, canvas - width, 0, canvas - height), mode="replicate")
    else:
        size = conditions.sensor_px.round().clamp(min=MIN_SENSOR_PX).minimum(full)
        share = (size / conditions.sensor_px).clamp(max=1)
        blur, kept = conditions.blur_px * share, share.mean(1).view(-1, 1, 1, 1)
        columns, rows = (
            sensor_matrix(n, canvas, size[:, i], blur[:, i]) for i, n in enumerate((width, height))
        )
        sensed = separable(images, rows, columns)
        sensed = sensed + kept * conditions.noise.view(-1, 1, 1, 1) * rng.normal(*sensed.shape)
    if conditions.quality is not None:
        sensed = sensed.lerp(jpeg(sensed, conditions.quality), kept)
    columns, rows = (
        crop_matrix(canvas, n, size[:, i], conditions.box[..., i], model.resize)
        for i, n in enumerate(model.size[::-1])
    )
    return separable(sensed, rows, columns).clamp(0, 1)


def capture(images: Tensor, conditions: Conditions, model: Preprocessing, rng: Rng) -> Tensor:
    """(N, 3, H, W) in [0, 1] to the model's size. Differentiable with respect to `images`."""
    sensed = conditions.sensor_px is not None or conditions.quality is not None
    if conditions.to_source is not None:
        near, far = conditions.box.unbind(1)
        # With no sensor between them, pose and box are one warp, and blur the picture only once.
        box = scaling(far - near, far + near - 1)
        images = warp(images, conditions.to_source if sensed else conditions.to_source @ box)
    images = expose(images, conditions, rng)
    return sense(images, conditions, model, rng) if sensed else model.fit(images)
