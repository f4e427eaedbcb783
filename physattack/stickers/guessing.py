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
from physattack.stickers.descent import Draft
from physattack.stickers.views import FixedViews, Problem, texture_of

Feedback = Callable[[Tensor], tuple[float, float]]
"""From views to all that the attacker learns: a number to maximise, and the share of views won."""

_STEPS_PER_BATCH = 15  # then new views, or the sticker would be fitted to these few


def _blotches(problem: Problem, limits: Constraints, side: int) -> Tensor:
    coarse = problem.draws.uniform(0, 1, 1, 1, side, side)
    return F.interpolate(coarse, limits.shape, mode="bilinear")[0, 0]


def guess(
    problem: Problem,
    feedback: Feedback,
    limits: Constraints,
    steps: int,
    start: Draft | None = None,
) -> Draft:
    """Unless a `start` is given, the first fifth of the steps tries places."""
    draws, (rows, columns) = problem.draws, limits.shape
    inks, placing = limits.inks(draws.device), 0 if start else max(1, steps // 5)

    def placed() -> Draft:
        heat = _blotches(problem, limits, 5 + int(draws.integers(6, 1)))
        blocks = inks[draws.integers(len(inks), 8, 8)].permute(2, 0, 1)
        return Draft(limits.grow(heat), F.interpolate(blocks[None], limits.shape)[0], heat)

    def repainted(draft: Draft, progress: float) -> Draft:
        side = max(1, round(columns / 6 * (1 - progress) + 1))
        windows = random_windows(32, rows, columns, side, draws)[:, 0]
        window = windows[(windows & draft.mask).flatten(1).any(1).int().argmax()]
        ink = inks[draws.integers(len(inks), 1)].view(3, 1, 1)
        return replace(draft, colours=ink.where(window, draft.colours))

    def answer_to(draft: Draft, views: FixedViews) -> tuple[float, float]:
        return feedback(views.images(texture_of(nearest_ink(draft.colours, inks), draft.mask)))

    draft, won = start or placed(), []
    for step in range(steps):
        if step % _STEPS_PER_BATCH == 0:
            seed = int(draws.integers(2**31, 1))
            views = FixedViews(problem.camera, problem.some_scenes(), seed)
            best = answer_to(draft, views)
        trial = placed() if step < placing else repainted(draft, step / steps)
        if (answer := answer_to(trial, views))[0] >= best[0]:
            draft, best = trial, answer
        won.append(torch.tensor(best[1]))
    return replace(draft, won=won)
