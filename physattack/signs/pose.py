"""Finding a known sign's pose in a photo, starting from its box.

The pose is the one at which the fit of the sign's inks leaves the smallest residual.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adam import adam

from physattack.signs.ink_fit import BLURS, GRID, best_blur, fit_inks, inks_in_order

_STEPS = 30
_SOFT = len(BLURS) - 4
"""The blur that a fit starts with, since a blurred template has a wider basin."""
_POOR_FIT, _CLEARLY_BETTER = 0.3, 0.8
"""A fit with a larger misfit is tried again, and replaced by one with at most this share of it."""
_NEAR, _FAR = 0.1, 0.3
"""How far the first fit and the later ones shift the box, in half widths."""
_DARKEST = 0.03
"""Added to a pixel's brightness before dividing by it, so that black has a steady hue."""


def sample(photos: Tensor, affine: Tensor) -> Tensor:
    grid = F.affine_grid(affine, [len(photos), 3, GRID, GRID], align_corners=False)
    return F.grid_sample(photos, grid, padding_mode="border", align_corners=False).flatten(2).mT


def _best_start(images: Tensor, box: Tensor, shares: Tensor, weights: Tensor, far: float) -> Tensor:
    """Return the best of a coarse grid of poses, since a small sign's box is often 20% off.

    The grid shifts the box by up to `far` of its half width.
    """
    extent, shifts = box.diagonal(dim1=1, dim2=2)[..., None], np.arange(-far, far + 0.05, 0.1)
    changes = torch.tensor([
        [[grow, 0, right], [0, grow, down]]
        for grow, right, down in product((-far, 0, 0.12, 0.25), shifts, shifts)
    ]).float()  # fmt: skip
    misfits = [fit_inks(sample(images, box + c * extent), shares, weights)[1] for c in changes]
    return changes[torch.stack(misfits).argmin(0)]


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
        seen = sample(images, box + change * extent)
        if step == _STEPS // 2:
            blur = best_blur(seen.detach(), shares, weights)
        misfit = fit_inks(seen, shares[blur], weights[blur])[1]
        (gradient,) = torch.autograd.grad(misfit.sum() + 0.25 * change.square().sum(), change)
        adam(
            [change.detach()], [gradient], [mean], [square], [], [age], amsgrad=False, beta1=0.7,
            beta2=0.95, lr=0.02 * (1 - step / _STEPS), weight_decay=0, eps=1e-8, maximize=False,
        )  # fmt: skip
    return (box + change * extent).detach(), misfit.detach()


def best_pose(
    images: Tensor, box: Tensor, shares: Tensor, weights: Tensor, inks: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit each sign's pose, and try harder where the fit is poor.

    A box may be far off, and a shadow across the sign changes its brightness but not its hues.
    """

    def attempt(shown: Tensor, rows: Tensor, far: float) -> tuple[Tensor, Tensor]:
        pose, misfit = _fit_pose(shown[rows], box[rows], shares, weights, far)
        seen = sample(images[rows], pose)
        return pose, misfit.where(inks_in_order(seen, shares[_SOFT], weights[_SOFT], inks), 1)

    affine, misfit = attempt(images, torch.arange(len(images)), _NEAR)
    for shown in (images, images / (images.sum(1, keepdim=True) + _DARKEST)):
        if len(poor := (misfit > _POOR_FIT).nonzero()[:, 0]):
            other, other_misfit = attempt(shown, poor, _FAR)
            better = other_misfit < _CLEARLY_BETTER * misfit[poor]
            affine[poor[better]], misfit[poor[better]] = other[better], other_misfit[better]
    return affine, misfit
