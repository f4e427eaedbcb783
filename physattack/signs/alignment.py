"""Measuring where a known sign lies in a photo, and how it is lit and blurred.

The pose is found first. The blur, the shade and the inks' colours are then fitted at that pose.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_gradient_magnitude
from torch import Tensor
from torch.nn import functional as F

from physattack.data.codecs.images import LUMA, to_tensor
from physattack.data.photos import Photo
from physattack.files import digest
from physattack.signs.clipping import clipped_share, measured, unclipped
from physattack.signs.face import Face
from physattack.signs.ink_fit import (
    BLURS,
    GRID,
    best_blur,
    even_misfit,
    fit_inks,
    levels,
    templates,
)
from physattack.signs.pose import best_pose, sample
from physattack.signs.shade import shade_of

_PHOTO_PX, _BATCH = 64, 256
_MIN_FIT = 0.5
_MOST_CLIPPED = 0.8
"""Where a channel is clipped on more of a sign than this, its light is largely a guess."""
_SMOOTHING_PX = 0.7
_LEEWAY = 1.25
"""Noise and glare steepen a photo's edges, so a fitted blur may be this much more than they say."""


@dataclass(frozen=True, eq=False)
class Placement:
    """The position, lighting and blur of a sign in one photo.

    An ink of colour c appears in the photo as black + (white - black) * c. In a `monochrome` photo,
    c is the ink's luma. `affine` (2, 3) maps the sign's bounding box to the photo, both running
    from -1 to 1 edge to edge. `blur` is the lens's Gaussian sigma, in sign widths. `shade`
    multiplies both levels at each point of a grid over the bounding box, for uneven light. `fitted`
    is False if the light is far from even, if the sign is badly overexposed, or if it could not be
    made out. In the last case the pose is that of its box, and the levels are percentiles of its
    pixels. `white` is above 1 in an overexposed photo.
    """

    affine: NDArray[np.float32]
    black: NDArray[np.float32]
    white: NDArray[np.float32]
    blur: float
    fitted: bool = True
    monochrome: bool = False
    shade: NDArray[np.float32] = field(default_factory=lambda: np.ones((1, 1), np.float32))


def pixel_blur(photo: Photo) -> float:
    """Return the blur that resampling a photo adds, as a Gaussian sigma in sign widths."""
    return 0.5 / (photo.sign_box[2] - photo.sign_box[0])


def _blur_of_edges(photo: Photo) -> float:
    """Return the most blur that the sign's steepest edges allow, as a sigma in sign widths.

    A step of height h has a slope of at most h / (sigma * sqrt(2 pi)) once it is blurred. This
    needs no template. To a template, any misfit, such as snow or another font, looks like blur.
    """
    (x1, _, x2, _), (rows, columns) = photo.sign_box, photo.sign_slices
    green = photo.pixels[rows, columns, 1].astype(np.float32)  # red paint is darkest in green
    slope = np.quantile(gaussian_gradient_magnitude(green, _SMOOTHING_PX), 0.99)
    if not (height := np.ptp(np.quantile(green, [0.005, 0.995]))) or not slope:
        return math.inf
    sigma_px = float(height / slope) / math.sqrt(2 * math.pi)
    return math.sqrt(max(sigma_px**2 - _SMOOTHING_PX**2, 0)) / (x2 - x1)


def _box_affine(photo: Photo) -> list[list[float]]:
    height, width = photo.pixels.shape[:2]
    x1, y1, x2, y2 = photo.sign_box
    return [
        [(x2 - x1) / width, 0, (x1 + x2) / width - 1],
        [0, (y2 - y1) / height, (y1 + y2) / height - 1],
    ]


def _fit_light(
    seen: Tensor, posed: Tensor, shares: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each photo's shade, the index of its blur, and its inks' colours in even light."""
    light = unclipped(seen, torch.ones_like(seen[..., :1]), shares, weights)
    blur = best_blur(light, shares, weights)
    shade = shade_of(light, shares[blur], weights[blur]).where(posed[:, None, None], 1)
    even = unclipped(seen, shade, shares, weights) / shade
    blur = best_blur(even, shares, weights)
    return shade, blur, fit_inks(even, shares[blur], weights[blur])[0]


def _align_batch(
    photos: Sequence[Photo], face: Face, shares: Tensor, weights: Tensor
) -> list[Placement]:
    images = torch.cat([
        F.interpolate(to_tensor(photo.pixels)[None], _PHOTO_PX, mode="bilinear", antialias=True)
        for photo in photos
    ])  # fmt: skip
    box = torch.tensor([_box_affine(photo) for photo in photos], dtype=torch.float32)
    inks, grey = torch.tensor(face.inks) / 255, torch.tensor([p.monochrome for p in photos])
    affine, misfit = best_pose(images, box, shares, weights, inks)
    posed = misfit < 1 - _MIN_FIT
    affine = torch.where(posed[:, None, None], affine, box)
    seen = sample(images, affine)
    blur = best_blur(seen, shares, weights)
    fitted = posed & (even_misfit(seen, shares[blur], weights[blur]) < 1 - _MIN_FIT)
    fitted &= clipped_share(seen, weights[0]) <= _MOST_CLIPPED
    shade, blur, colours = _fit_light(seen, posed, shares, weights)
    amounts = (shares[0] * weights[0]).mT @ measured(seen) / weights[0].sum()
    black, white = levels(colours, inks, amounts)
    if grey.any():
        lumas = (inks @ torch.tensor(LUMA))[:, None].expand(-1, 3)
        black[grey], white[grey] = levels(colours[grey], lumas, amounts[grey])
    # A failed fit gives grey levels, which would wash the sticker out and flatter the model.
    dark, light = seen[:, weights[0, :, 0] > 0.5].quantile(torch.tensor([0.02, 0.95]), dim=1)
    # The darkest paint may be red, so black is the light's own colour at the darkest level seen.
    dark = light * (dark / light.clamp(min=1e-3)).amin(1, keepdim=True)
    black = torch.where(posed[:, None], black, dark)
    white = torch.where(posed[:, None], white, light)
    # A clipped edge is as steep as the whole step, of which the photo shows only the lower part.
    overexposure = ((white - black) / (1 - black).clamp(min=0.2))[:, 1].clamp(min=1).tolist()
    placements = []
    for i, photo in enumerate(photos):
        # Too much blur would smear the sticker away, and flatter the model.
        total = min(BLURS[blur[i]], _LEEWAY * overexposure[i] * _blur_of_edges(photo))
        lens = max(total**2 - pixel_blur(photo) ** 2, 0.004**2) ** 0.5
        placements.append(
            Placement(
                affine[i].numpy(),
                black[i].numpy(),
                white[i].numpy(),
                lens,
                bool(fitted[i]),
                bool(grey[i]),
                shade[i].view(GRID, GRID).numpy(),
            )
        )
    return placements


@lru_cache(maxsize=64)
def _remembered(face: Face, mask: Hashable, content: str) -> list[Placement]:
    """Return the list that holds one batch's placements, which is empty until they are fitted.

    Every stage and every claim on a sign aligns the same photos.
    """
    return []


def align(
    photos: Sequence[Photo], face: Face, hidden: NDArray[np.bool_] | None = None
) -> list[Placement]:
    """Find the sign's pose and lighting in each photo, starting from the photo's box.

    The model under test is not used. `hidden` is a mask over the sign's bounding box of the parts
    to ignore, such as a sticker.
    """
    shares, weights = templates(face)
    if hidden is not None:
        covered = F.adaptive_max_pool2d(torch.from_numpy(hidden).float()[None], GRID)
        weights = weights * (1 - F.max_pool2d(covered, 3, 1, 1)).view(-1, 1)
    mask, placements = None if hidden is None else (hidden.shape, hidden.tobytes()), []
    for start in range(0, len(photos), _BATCH):
        batch = photos[start : start + _BATCH]
        content = digest([(photo.fingerprint, _box_affine(photo)) for photo in batch])
        if not (known := _remembered(face, mask, content)):
            with torch.enable_grad():
                known += _align_batch(batch, face, shares, weights)
        placements += known
    return placements
