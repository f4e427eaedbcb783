"""Estimating how bright an overexposed sign was before the sensor clipped it.

A clipped pixel says only that the light was at least this bright. Taken as a measurement, it makes
dark inks look pale and white lines look thin, so a sticker would be drawn weaker than it is.
"""

import torch
from torch import Tensor

from physattack.signs.ink_fit import BRIGHTEST, fit_inks

_CLIPPED, _NEARLY_CLIPPED = 0.97, 0.9
"""Resampling and JPEG leave a clipped pixel a little below 1, and its neighbours a little more."""
_TRACE = 0.002
"""The weight that a clipped point keeps, so that an ink with no other point still has a colour."""
_LEAST_CLIPPED, _ROUNDS = 0.01, 3


def measured(seen: Tensor, clipped: float = _CLIPPED) -> Tensor:
    """Return the weight of each value as a measurement, which is slight if it is clipped."""
    return torch.where(seen > clipped, _TRACE, 1)


def clipped_share(seen: Tensor, weights: Tensor) -> Tensor:
    """Return the share of each sign (N) that is clipped, in the channel where that is largest."""
    return ((seen > _CLIPPED) * weights).sum(1).amax(1) / weights.sum()


def _drawn(seen: Tensor, shade: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Draw the sign (N, P, 3) unclipped. A clipped point counts only where it is drawn too dark."""
    counted = without_clipped = measured(seen, _NEARLY_CLIPPED)
    for _ in range(_ROUNDS):
        # Each channel clips at other points, so each is fitted as a photo of its own.
        by_channel = (seen / shade).mT[..., None], shares, (weights * counted).mT[..., None]
        drawn = shade * (shares @ fit_inks(*by_channel)[0][..., 0].mT)
        counted = without_clipped.where(drawn > seen, 1)
    return drawn


def unclipped(seen: Tensor, shade: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Return `seen` (N, P, 3) with each clipped value raised to what the rest of the sign implies.

    A lens blurs before the sensor clips, so the slopes round a clipped ink show how bright it was.
    `shares` and `weights` are the sign's templates, and the blur that fits best is used.
    """
    result, rows = seen.clone(), clipped_share(seen, weights[0]) > _LEAST_CLIPPED
    if not rows.any():
        return result
    seen, shade = seen[rows], shade[rows]
    drawn = torch.stack([_drawn(seen, shade, *each) for each in zip(shares, weights, strict=True)])
    errors = (weights[:, None] * (drawn.clamp(max=1) - seen).square()).sum((2, 3))
    best = drawn[(errors / weights.sum(1)).argmin(0), torch.arange(len(seen))]
    result[rows] = best.clamp(max=BRIGHTEST).maximum(seen).where(seen > _NEARLY_CLIPPED, seen)
    return result
