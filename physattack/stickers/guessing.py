"""A sticker search for an attacker with no gradients: keep each random change that helps.

After Sparse-RS (Croce et al., AAAI 2022).
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.queries import random_windows
from physattack.stickers.constraints import Constraints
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
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the mask, the colours, and the share of views won per step.

    Unless a `mask` is given, the first fifth of the steps tries places.
    """
    draws, (rows, columns) = problem.draws, limits.shape
    inks, placing = limits.inks(draws.device), 0 if mask is not None else max(1, steps // 5)

    def placed() -> tuple[Tensor, Tensor]:
        pieces = 1 + int(draws.integers(limits.pieces, 1))
        place = limits.rectangles(_blotches(problem, limits, 6) ** 4, pieces).to(draws.device)
        blocks = inks[draws.integers(len(inks), 8, 8)].permute(2, 0, 1)
        return place, F.interpolate(blocks[None], limits.shape)[0]

    def repainted(place: Tensor, colours: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        side = max(1, round(columns / 6 * (1 - progress) + 1))
        windows = random_windows(32, rows, columns, side, draws)[:, 0]
        window = windows[(windows & place).flatten(1).any(1).int().argmax()]
        return place, inks[draws.integers(len(inks), 1)].view(3, 1, 1).where(window, colours)

    place, colours = placed()
    place, won = place if mask is None else mask, []
    for step in range(steps):
        if step % _STEPS_PER_BATCH == 0:
            seed = int(draws.integers(2**31, 1))
            views = FixedViews(problem.camera, problem.some_scenes(), seed)
            best = feedback(views.images(texture_of(colours, place)))
        trial = placed() if step < placing else repainted(place, colours, step / steps)
        answer = feedback(views.images(texture_of(trial[1], trial[0])))
        if answer[0] >= best[0]:
            (place, colours), best = trial, answer
        won.append(best[1])
    return place, colours, torch.tensor(won)
