"""Finding a known sign's pose in a photo, starting from its box.

The pose is the one at which the fit of the sign's inks leaves the smallest residual.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adam import adam

from physattack.signs.ink_fit import BLURS, GRID, best_blur, even_misfit, inks_in_order
from physattack.signs.shade import rough_shade_of

_STEPS = 30
_SOFT = len(BLURS) - 4
"""The blur that a fit starts with, since a blurred template has a wider basin."""
_POOR_FIT, _CLEARLY_BETTER = 0.3, 0.8
"""A fit with a larger misfit is tried again, and replaced by one with at most this share of it."""
_NEAR, _FAR = 0.1, 0.3
"""How far the first fit and the later ones shift the box, in half widths."""
_DARKEST = 0.03
"""Added to a pixel's brightness before dividing by it, so that black has a steady hue."""
# The next four were chosen on the search and tuning splits.
_SMALL, _MARGIN = 0.92, 1.05
"""A pose with a side below this share of its box's is doubted, and replaced by one that explains
this many times as much."""
_FULL = 0.85
"""A box is seldom tight, so a pose with this share of its area fills it."""
_GLARE_DEGREE = 4
_Misfit = Callable[[Tensor, Tensor, Tensor], Tensor]


def sample(photos: Tensor, affine: Tensor) -> Tensor:
    grid = F.affine_grid(affine, [len(photos), 3, GRID, GRID], align_corners=False)
    return F.grid_sample(photos, grid, padding_mode="border", align_corners=False).flatten(2).mT


@cache
def _glare_terms() -> Tensor:
    """Return the terms (P, T) of a polynomial over the grid."""
    y, x = torch.cartesian_prod(*[torch.linspace(-1, 1, GRID)] * 2).T
    powers = product(range(_GLARE_DEGREE + 1), repeat=2)
    return torch.stack([x**i * y**j for i, j in powers if i + j <= _GLARE_DEGREE], 1)


def _misfit_in_any_light(seen: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Return the misfit once a shadow is divided out, and smooth glare is subtracted."""
    seen, terms = seen / rough_shade_of(seen.detach(), shares, weights), _glare_terms()
    weighted = (terms * weights).mT
    to_terms = torch.linalg.solve(weighted @ terms + 1e-6 * torch.eye(terms.shape[1]), weighted)
    seen, shares = (values - terms @ (to_terms @ values) for values in (seen, shares))
    return even_misfit(seen, shares, weights)


@dataclass(frozen=True)
class _Photos:
    """A batch of `images` (N, 3, S, S) with their boxes (N, 2, 3), and the sign's template."""

    images: Tensor
    box: Tensor
    shares: Tensor
    weights: Tensor
    inks: Tensor

    def __getitem__(self, rows: Tensor) -> "_Photos":
        return replace(self, images=self.images[rows], box=self.box[rows])

    def pose(self, change: Tensor) -> Tensor:
        """Return the poses that differ from the boxes by `change`, which is in half widths."""
        return self.box + change * self.box.diagonal(dim1=1, dim2=2)[..., None]

    def size(self, pose: Tensor) -> Tensor:
        """Return each pose's width and height (N, 2), as shares of its box's."""
        return pose.diagonal(dim1=1, dim2=2) / self.box.diagonal(dim1=1, dim2=2)

    def in_order(self, pose: Tensor) -> Tensor:
        seen = sample(self.images, pose)
        return inks_in_order(seen, self.shares[_SOFT], self.weights[_SOFT], self.inks)


def _best_start(photos: _Photos, far: float, misfit_of: _Misfit) -> Tensor:
    """Return the best of a coarse grid of changes, since a small sign's box is often 20% off.

    The grid shifts the box by up to `far` of its half width.
    """
    shifts = np.arange(-far, far + 0.05, 0.1)
    changes = torch.tensor([
        [[grow, 0, right], [0, grow, down]]
        for grow, right, down in product((-far, 0, 0.12, 0.25), shifts, shifts)
    ]).float()  # fmt: skip
    template = photos.shares[_SOFT], photos.weights[_SOFT]
    misfits = [misfit_of(sample(photos.images, photos.pose(c)), *template) for c in changes]
    return changes[torch.stack(misfits).argmin(0)]


def _fit_pose(
    photos: _Photos, far: float, misfit_of: _Misfit = even_misfit
) -> tuple[Tensor, Tensor]:
    """Return each sign's pose (N, 2, 3), and the share of its variance that is unexplained (N)."""
    change = _best_start(photos, far, misfit_of).requires_grad_()
    # Adam as a function, since the class takes seconds to import PyTorch's compiler.
    mean, square, age = torch.zeros_like(change), torch.zeros_like(change), torch.zeros(())
    blur = torch.full((len(change),), _SOFT)
    for step in range(_STEPS):
        seen = sample(photos.images, photos.pose(change))
        if step == _STEPS // 2:
            blur = best_blur(seen.detach(), photos.shares, photos.weights)
        misfit = misfit_of(seen, photos.shares[blur], photos.weights[blur])
        (gradient,) = torch.autograd.grad(misfit.sum() + 0.25 * change.square().sum(), change)
        adam(
            [change.detach()], [gradient], [mean], [square], [], [age], amsgrad=False, beta1=0.7,
            beta2=0.95, lr=0.02 * (1 - step / _STEPS), weight_decay=0, eps=1e-8, maximize=False,
        )  # fmt: skip
    return photos.pose(change).detach(), misfit.detach()


def _in_even_light(photos: _Photos) -> tuple[Tensor, Tensor]:
    """Fit each sign's pose, and try harder where the fit is poor.

    A box may be far off, and a shadow across the sign changes its brightness but not its hues.
    """
    pose, misfit = _fit_pose(photos, _NEAR)
    misfit = misfit.where(photos.in_order(pose), 1)
    hues = replace(photos, images=photos.images / (photos.images.sum(1, keepdim=True) + _DARKEST))
    for shown in (photos, hues):
        if len(poor := (misfit > _POOR_FIT).nonzero()[:, 0]):
            other, other_misfit = _fit_pose(shown[poor], _FAR)
            better = photos[poor].in_order(other) & (other_misfit < _CLEARLY_BETTER * misfit[poor])
            pose[poor[better]], misfit[poor[better]] = other[better], other_misfit[better]
    return pose, misfit


def _explained(photos: _Photos, pose: Tensor) -> Tensor:
    """Score poses by how well they fit in any light, and by how near the box's size they are."""
    seen, templates = sample(photos.images, pose), zip(photos.shares, photos.weights, strict=True)
    misfit = torch.stack([_misfit_in_any_light(seen, *each) for each in templates]).amin(0)
    area = photos.size(pose).prod(1)
    match = area.clamp(0, _FULL) / area.clamp(min=1)
    return (1 - misfit) * match.sqrt() * photos.in_order(pose)


def best_pose(
    images: Tensor, box: Tensor, shares: Tensor, weights: Tensor, inks: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each sign's pose (N, 2, 3), and the share of its variance that is unexplained (N).

    In even light, the lit half of a no entry or yield sign looks like a whole, narrow one. So a
    pose that is smaller than its box, or that fits poorly, must beat one that allows any light.
    """
    photos = _Photos(images, box, shares, weights, inks)
    pose, misfit = _in_even_light(photos)
    small = photos.size(pose).amin(1) < _SMALL
    if len(rows := (small | (misfit > _POOR_FIT)).nonzero()[:, 0]):
        doubted = photos[rows]
        other, other_misfit = _fit_pose(doubted, _NEAR, _misfit_in_any_light)
        better = _explained(doubted, other) > _MARGIN * _explained(doubted, pose[rows])
        pose[rows[better]], misfit[rows[better]] = other[better], other_misfit[better]
    return pose, misfit
