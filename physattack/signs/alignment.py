"""Measuring where a known sign lies in a photo, and how it is lit and blurred.

A sign is printed in a few inks. For a given pose, the colour of each ink in the photo is found by
linear least squares. The pose and the blur are then chosen to make that fit's residual small.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, gaussian_gradient_magnitude
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adam import adam

from physattack.data.codecs.images import LUMA, to_tensor
from physattack.data.photos import Photo
from physattack.files import digest
from physattack.signs.face import Face
from physattack.signs.shade import shade_of

_GRID, _PHOTO_PX, _BATCH, _STEPS = 32, 64, 256, 30
_BLURS = (0.010, 0.015, 0.020, 0.026, 0.033, 0.042, 0.055, 0.07)  # sigma, in face widths
_SOFT = len(_BLURS) - 4
"""The blur that a fit starts with, since a blurred template has a wider basin."""
_MIN_FIT = 0.5
_POOR_FIT, _CLEARLY_BETTER = 0.3, 0.8
"""A fit with a larger misfit is tried again, and replaced by one with at most this share of it."""
_NEAR, _FAR = 0.1, 0.3
"""How far the first fit and the later ones shift the box, in half widths."""
_DARKEST = 0.03
"""Added to a pixel's brightness before dividing by it, so that black has a steady hue."""
_LEAST_INK = 0.05
"""An ink that covers a smaller share of the face has no reliable colour in a small photo."""
_PRIOR = 0.1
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
    is False if the light is far from even, or if the sign could not be made out. In the second case
    the pose is that of its box, and the levels are percentiles of its pixels.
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


@lru_cache(maxsize=16)
def _templates(face: Face) -> tuple[Tensor, Tensor]:
    """Draw the sign on a grid at each of B blurs, as templates to fit to photos.

    Return each ink's share of each grid point (B, P, K), and each point's weight (B, P, 1).
    """
    fine = 8
    rgba = face.draw(_GRID * fine, _GRID * fine).astype(np.float32)
    nearest = np.abs(rgba[..., None, :3] - np.array(face.inks)).sum(-1).argmin(-1)
    inks = np.eye(len(face.inks), dtype=np.float32)[nearest] * rgba[..., 3:] / 255
    sigmas = np.array(_BLURS) * _GRID * fine
    blurred = np.stack([gaussian_filter(inks, (s, s, 0), mode="constant") for s in sigmas])
    shares = torch.from_numpy(blurred).unflatten(1, (_GRID, fine)).unflatten(3, (_GRID, fine))
    shares = shares.mean((2, 4)).flatten(1, 2)
    inside = shares.sum(-1, keepdim=True)
    # Points near the outline mix in an unknown background, so they count for little.
    return shares / inside.clamp(min=1e-3), inside**8


def _sample(photos: Tensor, affine: Tensor) -> Tensor:
    grid = F.affine_grid(affine, [len(photos), 3, _GRID, _GRID], align_corners=False)
    return F.grid_sample(photos, grid, padding_mode="border", align_corners=False).flatten(2).mT


def _fit_inks(seen: Tensor, shares: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return each ink's fitted colour (N, K, 3), and the share of variance unexplained (N)."""
    weighted = (shares * weights).mT
    ridge = 1e-4 * torch.eye(shares.shape[-1])  # for an ink that is wholly out of sight
    colours = torch.linalg.solve(weighted @ shares + ridge, weighted @ seen)
    mean = (seen * weights).sum(-2, keepdim=True) / weights.sum(-2, keepdim=True)
    residual = (weights * (seen - shares @ colours) ** 2).sum((-2, -1))
    variance = (weights * (seen - mean) ** 2).sum((-2, -1))
    return colours, (residual + 1e-6) / (variance + 1e-6)


def _drawn_like(shares: Tensor, weights: Tensor, seen: Tensor) -> Tensor:
    """Draw the sign (N, P, 3) in the inks that best fit what is `seen`."""
    return shares @ _fit_inks(seen, shares, weights)[0]


def _box_affine(photo: Photo) -> list[list[float]]:
    height, width = photo.pixels.shape[:2]
    x1, y1, x2, y2 = photo.sign_box
    return [
        [(x2 - x1) / width, 0, (x1 + x2) / width - 1],
        [0, (y2 - y1) / height, (y1 + y2) / height - 1],
    ]


def _levels(colours: Tensor, inks: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
    """Estimate the colours (N, 3) that pure black and pure white would have in each photo.

    `colours` (N, K, 3) are how the `inks` (K, 3) appear, and `amounts` (K) is the area of each ink.
    Black is modelled as a haze of the light's colour, and is measured on the dark inks.
    """
    # A face without white, black on yellow say, shows the light only in its bright channels.
    lit = inks[0] > 0.5 * inks[0].max()
    white = colours[:, 0] / inks[0].clamp(min=0.05)
    white = white.where(lit, white[:, lit].mean(1, keepdim=True)).clamp(0.01, 1.15)
    veil = (colours / white[:, None] - inks) / (1 - inks).clamp(min=0.1)
    trust = amounts[:, None] * (inks <= inks.min() + 0.15)
    black = white * ((veil * trust).sum((1, 2)) / trust.sum())[:, None].clamp(0.02, 0.7)
    # Refine that guess by fitting a line through the inks in each channel, with the guess as prior.
    design = torch.stack([1 - inks.T, inks.T], 2)
    weighted = design.mT * (amounts / amounts.sum()).sqrt()
    guess = _PRIOR * torch.stack([black, white], 2)[..., None]
    ends = torch.linalg.solve(
        weighted @ design + _PRIOR * torch.eye(2), weighted @ colours.mT[..., None] + guess
    )
    white = ends[..., 1, 0].clamp(0.01, 1.15)
    return ends[..., 0, 0].clamp(min=0).minimum(0.8 * white), white


def _best_start(images: Tensor, box: Tensor, shares: Tensor, weights: Tensor, far: float) -> Tensor:
    """Return the best of a coarse grid of poses, since a small sign's box is often 20% off.

    The grid shifts the box by up to `far` of its half width.
    """
    extent, shifts = box.diagonal(dim1=1, dim2=2)[..., None], np.arange(-far, far + 0.05, 0.1)
    changes = torch.tensor([
        [[grow, 0, right], [0, grow, down]]
        for grow, right, down in product((-far, 0, 0.12, 0.25), shifts, shifts)
    ]).float()  # fmt: skip
    misfits = [_fit_inks(_sample(images, box + c * extent), shares, weights)[1] for c in changes]
    return changes[torch.stack(misfits).argmin(0)]


def _best_blur(seen: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    misfits = [_fit_inks(seen, s, w)[1] for s, w in zip(shares, weights, strict=True)]
    return torch.stack(misfits).argmin(0)


def _fit_pose(
    images: Tensor, box: Tensor, shares: Tensor, weights: Tensor, far: float
) -> tuple[Tensor, Tensor]:
    """Return each sign's pose (N, 2, 3), and the share of its variance that is unexplained (N)."""
    extent = box.diagonal(dim1=1, dim2=2)[..., None]
    change = _best_start(images, box, shares[_SOFT], weights[_SOFT], far).requires_grad_()
    # Adam as a function, since the class takes seconds to import PyTorch's compiler.
    mean, square, age = torch.zeros_like(change), torch.zeros_like(change), torch.zeros(())
    blur = torch.full((len(images),), _SOFT)
    for step in range(_STEPS):
        seen = _sample(images, box + change * extent)
        if step == _STEPS // 2:
            blur = _best_blur(seen.detach(), shares, weights)
        misfit = _fit_inks(seen, shares[blur], weights[blur])[1]
        (gradient,) = torch.autograd.grad(misfit.sum() + 0.25 * change.square().sum(), change)
        adam(
            [change.detach()], [gradient], [mean], [square], [], [age], amsgrad=False, beta1=0.7,
            beta2=0.95, lr=0.02 * (1 - step / _STEPS), weight_decay=0, eps=1e-8, maximize=False,
        )  # fmt: skip
    return (box + change * extent).detach(), misfit.detach()


def _inks_in_order(seen: Tensor, shares: Tensor, weights: Tensor, inks: Tensor) -> Tensor:
    """Mark the photos in which each ink differs from the lightest one in the right direction.

    Free colours explain a glint as well as they do a legend, by making black brighter than white.
    """
    amounts = (shares * weights).sum(0)
    major = amounts > _LEAST_INK * amounts.sum()
    # Once blurred, a thin line and its neighbours cannot be told apart, and would take any colours.
    nearest = torch.cdist(inks, inks[major]).argmin(1)
    colours = _fit_inks(seen, shares @ F.one_hot(nearest).float(), weights)[0]
    agreement = ((colours[:, :1] - colours[:, 1:]) * (inks[major][:1] - inks[major][1:])).sum(2)
    return (agreement > 0).all(1)


def _best_pose(
    images: Tensor, box: Tensor, shares: Tensor, weights: Tensor, inks: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit each sign's pose, and try harder where the fit is poor.

    A box may be far off, and a shadow across the sign changes its brightness but not its hues.
    """

    def attempt(shown: Tensor, rows: Tensor, far: float) -> tuple[Tensor, Tensor]:
        pose, misfit = _fit_pose(shown[rows], box[rows], shares, weights, far)
        seen = _sample(images[rows], pose)
        return pose, misfit.where(_inks_in_order(seen, shares[_SOFT], weights[_SOFT], inks), 1)

    affine, misfit = attempt(images, torch.arange(len(images)), _NEAR)
    for shown in (images, images / (images.sum(1, keepdim=True) + _DARKEST)):
        if len(poor := (misfit > _POOR_FIT).nonzero()[:, 0]):
            other, other_misfit = attempt(shown, poor, _FAR)
            better = other_misfit < _CLEARLY_BETTER * misfit[poor]
            affine[poor[better]], misfit[poor[better]] = other[better], other_misfit[better]
    return affine, misfit


def _align_batch(
    photos: Sequence[Photo], face: Face, shares: Tensor, weights: Tensor
) -> list[Placement]:
    images = torch.cat([
        F.interpolate(to_tensor(photo.pixels)[None], _PHOTO_PX, mode="bilinear", antialias=True)
        for photo in photos
    ])  # fmt: skip
    box = torch.tensor([_box_affine(photo) for photo in photos], dtype=torch.float32)
    inks, grey = torch.tensor(face.inks) / 255, torch.tensor([p.monochrome for p in photos])
    affine, misfit = _best_pose(images, box, shares, weights, inks)
    posed, amounts = misfit < 1 - _MIN_FIT, (shares[0] * weights[0]).sum(0)
    affine = torch.where(posed[:, None, None], affine, box)
    seen = _sample(images, affine)
    blur = _best_blur(seen, shares, weights)
    fitted = posed & (_fit_inks(seen, shares[blur], weights[blur])[1] < 1 - _MIN_FIT)
    shade = shade_of(seen, weights[blur], partial(_drawn_like, shares[blur], weights[blur]))
    shade = shade.where(posed[:, None, None], 1)
    blur = _best_blur(seen / shade, shares, weights)
    colours = _fit_inks(seen / shade, shares[blur], weights[blur])[0]
    black, white = _levels(colours, inks, amounts)
    if grey.any():
        lumas = (inks @ torch.tensor(LUMA))[:, None].expand(-1, 3)
        black[grey], white[grey] = _levels(colours[grey], lumas, amounts)
    # A failed fit gives grey levels, which would wash the sticker out and flatter the model.
    dark, light = seen[:, weights[0, :, 0] > 0.5].quantile(torch.tensor([0.02, 0.95]), dim=1)
    # The darkest paint may be red, so black is the light's own colour at the darkest level seen.
    dark = light * (dark / light.clamp(min=1e-3)).amin(1, keepdim=True)
    black = torch.where(posed[:, None], black, dark)
    white = torch.where(posed[:, None], white, light)
    placements = []
    for i, photo in enumerate(photos):
        # Too much blur would smear the sticker away, and flatter the model.
        total = min(_BLURS[blur[i]], _LEEWAY * _blur_of_edges(photo))
        lens = max(total**2 - pixel_blur(photo) ** 2, 0.004**2) ** 0.5
        placements.append(
            Placement(
                affine[i].numpy(),
                black[i].numpy(),
                white[i].numpy(),
                lens,
                bool(fitted[i]),
                bool(grey[i]),
                shade[i].view(_GRID, _GRID).numpy(),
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
    shares, weights = _templates(face)
    if hidden is not None:
        covered = F.adaptive_max_pool2d(torch.from_numpy(hidden).float()[None], _GRID)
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
