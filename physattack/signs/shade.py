"""Measuring uneven light on a sign, such as a shadow that crosses it.

The light is one straight edge or slope, times a smooth field. A freer model would take the places
where the drawing is a little off for shadows, and make a sticker less like a real one.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from physattack.signs.ink_fit import fit_inks

# All chosen on the tuning split.
_ROUNDS = 3
"""How often the light and the inks are fitted in turn."""
_ANGLES, _PLACES, _FARTHEST, _SOFTNESS = 12, 13, 0.6, 0.04
"""The edges that are tried. Their distance from the centre and their blur are in half widths."""
_SMOOTHING, _PULL = 3.0, 0.3
"""The smooth field's sigma in grid points, and how strongly it is drawn towards even light."""
_DARKEST = 0.02
_Fit = Callable[[Tensor, Tensor], Tensor]


@cache
def _edges(side: int) -> Tensor:
    """Return every edge and slope that is tried, as (P, E) levels from 0 to 1 on a square grid."""
    angles, axis = torch.arange(_ANGLES) * math.pi / _ANGLES, torch.linspace(-1, 1, side)
    along = torch.cartesian_prod(axis, axis) @ torch.stack([angles.cos(), angles.sin()])
    places = torch.linspace(-_FARTHEST, _FARTHEST, _PLACES)
    steps = [((along - place) / _SOFTNESS).sigmoid() for place in places]
    return torch.cat([*steps, 0.5 + along / math.sqrt(8)], 1)


def _best_edge(gains: Tensor, trust: Tensor) -> Tensor:
    """Fit each edge to the `gains` (N, P) by weighted least squares, and return the best fit."""
    edges = _edges(math.isqrt(gains.shape[1]))
    mean, edge_means = (trust * gains).sum(1, keepdim=True), trust @ edges
    covariance = (trust * (gains - mean)) @ edges
    slopes = covariance / (trust @ edges**2 - edge_means**2).clamp(min=1e-3)
    best = (slopes * covariance).argmax(1, keepdim=True)
    return mean + slopes.gather(1, best) * (edges.T[best[:, 0]] - edge_means.gather(1, best))


def _smooth_field(gains: Tensor, trust: Tensor) -> Tensor:
    """Return a weighted local mean of the `gains` (N, P), which is 1 where little is known."""
    side = math.isqrt(gains.shape[1])
    grids = torch.stack([trust * gains, trust]).unflatten(2, (side, side)).numpy()
    blurred = gaussian_filter(grids, _SMOOTHING, axes=(2, 3), mode="constant")
    total, weight = torch.from_numpy(blurred).flatten(2)
    pull = _PULL * weight.mean(1, keepdim=True)
    return (total + pull) / (weight + pull)


def _fitted(
    seen: Tensor, shares: Tensor, weights: Tensor, fits: Sequence[_Fit], rounds: int
) -> Tensor:
    """Fit the light (N, P, 1) as a product of the `fits`, each in turn with the inks' colours."""
    shade = torch.ones_like(seen[..., :1])
    for fit in fits:
        before, left = shade, seen / shade
        for _ in range(rounds):
            drawn = shares @ fit_inks(seen / shade, shares, weights)[0]
            # A dark ink says little about the light on it.
            power = drawn.square().sum(2) + 1e-9
            trust = weights[..., 0] * power
            gains = fit((drawn * left).sum(2) / power, trust / trust.sum(1, keepdim=True))
            shade = (before * gains[..., None]).clamp(min=_DARKEST)
            shade = shade * weights.sum(-2, keepdim=True) / (shade * weights).sum(1, keepdim=True)
    return shade


def shade_of(seen: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Return how strongly each point (N, P, 1) is lit, as a multiple of the sign's mean light.

    `seen` (N, P, 3) holds the photos' colours on a square grid over the sign. `shares` and
    `weights` are the sign's template.
    """
    return _fitted(seen, shares, weights, (_best_edge, _smooth_field), _ROUNDS)


def rough_shade_of(seen: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Estimate the shade quickly, as one edge or slope, for a search among many poses."""
    return _fitted(seen, shares, weights, (_best_edge,), 1)
