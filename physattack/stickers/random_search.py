"""A sticker search for an attacker with no gradients: keep each random change that helps.

After Sparse-RS (Croce et al., AAAI 2022).
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.queries import random_windows
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.optimiser import Candidate
from physattack.stickers.views import FixedViews, ViewSampler, texture_of

Feedback = Callable[[Tensor], tuple[float, float]]
"""From views to all that the attacker learns: a number to maximise, and the share of views won."""

_STEPS_PER_BATCH = 15  # then new views, or the sticker would be fitted to these few


def _blotches(sampler: ViewSampler, limits: Constraints, side: int) -> Tensor:
    coarse = sampler.rng.uniform(0, 1, 1, 1, side, side)
    return F.interpolate(coarse, limits.shape, mode="bilinear")[0, 0]


def random_search(
    sampler: ViewSampler,
    feedback: Feedback,
    limits: Constraints,
    steps: int,
    start: Candidate | None = None,
) -> Candidate:
    """Unless a `start` is given, the first fifth of the steps tries places."""
    rng, (rows, columns) = sampler.rng, limits.shape
    inks, placing = limits.inks(rng.device), 0 if start else max(1, steps // 5)

    def placed() -> Candidate:
        saliency = _blotches(sampler, limits, 5 + int(rng.integers(6, 1)))
        blocks = inks[rng.integers(len(inks), 8, 8)].permute(2, 0, 1)
        return Candidate(
            limits.grow(saliency), F.interpolate(blocks[None], limits.shape)[0], saliency
        )

    def repainted(candidate: Candidate, progress: float) -> Candidate:
        side = max(1, round(columns / 6 * (1 - progress) + 1))
        windows = random_windows(32, rows, columns, side, rng)[:, 0]
        window = windows[(windows & candidate.mask).flatten(1).any(1).int().argmax()]
        ink = inks[rng.integers(len(inks), 1)].view(3, 1, 1)
        return replace(candidate, colours=ink.where(window, candidate.colours))

    def answer_to(candidate: Candidate, views: FixedViews) -> tuple[float, float]:
        return feedback(
            views.images(texture_of(nearest_ink(candidate.colours, inks), candidate.mask))
        )

    candidate, won = start or placed(), []
    for step in range(steps):
        if step % _STEPS_PER_BATCH == 0:
            seed = int(rng.integers(2**31, 1))
            views = FixedViews(sampler.camera, sampler.some_scenes(), seed)
            best = answer_to(candidate, views)
        trial = placed() if step < placing else repainted(candidate, step / steps)
        if (answer := answer_to(trial, views))[0] >= best[0]:
            candidate, best = trial, answer
        won.append(torch.tensor(best[1]))
    return replace(candidate, won=won)
