"""Fitting the colours of a sign's inks to a photo in which its pose is known.

A sign is printed in a few inks, so the colour of each in the photo is found by linear least
squares. What is `seen` (N, P, 3) is each photo's colour at the P points of a grid over the sign.
"""

from functools import lru_cache

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional as F

from physattack.signs.face import Face

GRID = 32
BLURS = (0.010, 0.015, 0.020, 0.026, 0.033, 0.042, 0.055, 0.07)  # sigma, in face widths
BRIGHTEST = 2.5
"""The most that an overexposed white is taken to be, where the sensor clips at 1."""
_LEAST_INK = 0.05
"""An ink that covers a smaller share of the face has no reliable colour in a small photo."""
_LEAST_MEASURED, _PRIOR = 0.2, 0.1


@lru_cache(maxsize=16)
def templates(face: Face) -> tuple[Tensor, Tensor]:
    """Draw the sign on a grid at each of B blurs, as templates to fit to photos.

    Return each ink's share of each grid point (B, P, K), and each point's weight (B, P, 1).
    """
    fine = 8
    rgba = face.draw(GRID * fine, GRID * fine).astype(np.float32)
    nearest = np.abs(rgba[..., None, :3] - np.array(face.inks)).sum(-1).argmin(-1)
    inks = np.eye(len(face.inks), dtype=np.float32)[nearest] * rgba[..., 3:] / 255
    sigmas = np.array(BLURS) * GRID * fine
    blurred = np.stack([gaussian_filter(inks, (s, s, 0), mode="constant") for s in sigmas])
    shares = torch.from_numpy(blurred).unflatten(1, (GRID, fine)).unflatten(3, (GRID, fine))
    shares = shares.mean((2, 4)).flatten(1, 2)
    inside = shares.sum(-1, keepdim=True)
    # Points near the outline mix in an unknown background, so they count for little.
    return shares / inside.clamp(min=1e-3), inside**8


def fit_inks(seen: Tensor, shares: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return each ink's fitted colour (N, K, 3), and the share of variance unexplained (N)."""
    weighted = (shares * weights).mT
    ridge = 1e-4 * torch.eye(shares.shape[-1])  # for an ink that is wholly out of sight
    colours = torch.linalg.solve(weighted @ shares + ridge, weighted @ seen)
    mean = (seen * weights).sum(-2, keepdim=True) / weights.sum(-2, keepdim=True)
    residual = (weights * (seen - shares @ colours) ** 2).sum((-2, -1))
    variance = (weights * (seen - mean) ** 2).sum((-2, -1))
    return colours, (residual + 1e-6) / (variance + 1e-6)


def even_misfit(seen: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Return the share of each photo's variance (N) that an evenly lit sign leaves unexplained."""
    return fit_inks(seen, shares, weights)[1]


def best_blur(seen: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    misfits = [even_misfit(seen, s, w) for s, w in zip(shares, weights, strict=True)]
    return torch.stack(misfits).argmin(0)


def inks_in_order(seen: Tensor, shares: Tensor, weights: Tensor, inks: Tensor) -> Tensor:
    """Mark the photos in which each ink differs from the lightest one in the right direction.

    Free colours explain a glint as well as they do a legend, by making black brighter than white.
    """
    amounts = (shares * weights).sum(0)
    major = amounts > _LEAST_INK * amounts.sum()
    # Once blurred, a thin line and its neighbours cannot be told apart, and would take any colours.
    nearest = torch.cdist(inks, inks[major]).argmin(1)
    colours = fit_inks(seen, shares @ F.one_hot(nearest).float(), weights)[0]
    agreement = ((colours[:, :1] - colours[:, 1:]) * (inks[major][:1] - inks[major][1:])).sum(2)
    return (agreement > 0).all(1)


def levels(colours: Tensor, inks: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
    """Estimate the colours (N, 3) that pure black and pure white would have in each photo.

    `colours` (N, K, 3) are how the `inks` (K, 3) appear. `amounts` (N, K, 3) is the share of the
    sign on which each was measured. Black is modelled as a haze of the light's colour, and is
    measured on the dark inks.
    """
    # A face without white, black on yellow say, shows the light only in its bright channels.
    lit = inks[0] > 0.5 * inks[0].max()
    white = colours[:, 0] / inks[0].clamp(min=0.05)
    white = white.where(lit, white[:, lit].mean(1, keepdim=True)).clamp(0.01, BRIGHTEST)
    # A channel in which every ink is clipped is taken to be as bright as the brightest other one.
    white = white.where(amounts.sum(1) > _LEAST_MEASURED, white.amax(1, keepdim=True))
    veil = (colours / white[:, None] - inks) / (1 - inks).clamp(min=0.1)
    trust = amounts * (inks <= inks.min() + 0.15)
    black = white * ((veil * trust).sum((1, 2)) / trust.sum((1, 2)))[:, None].clamp(0.02, 0.7)
    # Refine that guess by fitting a line through the inks in each channel, with the guess as prior.
    design = torch.stack([1 - inks.T, inks.T], 2)
    weighted = design.mT * amounts.mT[:, :, None].sqrt()
    guess = _PRIOR * torch.stack([black, white], 2)[..., None]
    ends = torch.linalg.solve(
        weighted @ design + _PRIOR * torch.eye(2), weighted @ colours.mT[..., None] + guess
    )
    white = ends[..., 1, 0].clamp(0.01, BRIGHTEST)
    return ends[..., 0, 0].clamp(min=0).minimum(0.8 * white), white
