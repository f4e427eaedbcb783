"""Gradient steps on a sticker, averaged over random views (Athalye et al., ICML 2018)."""

import math
from collections.abc import Iterator

import torch
from kornia.filters import gaussian_blur2d
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.goals import Goal
from physattack.attacks.norms import NORMS
from physattack.models.classifier import Logits, input_gradient
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.views import Problem, texture_of

_ENOUGH = 3.0
"""Log-odds past which a view stops pulling, so that effort goes to views that still resist."""


def worth(goal: Goal, logits: Tensor, labels: Tensor) -> Tensor:
    """What a search maximises: the mean loss, levelling off once a view is clearly won."""
    return -F.softplus(_ENOUGH - goal.loss(logits, labels)).mean()


def _rates(first: float, steps: int) -> Iterator[float]:
    return (first * (0.55 + 0.45 * math.cos(math.pi * step / steps)) for step in range(steps))


def _slope(problem: Problem, model: Logits, goal: Goal, rgba: Tensor) -> tuple[Tensor, Tensor]:
    """The descent direction for straight RGBA (4, rows, columns), and the share of views won."""
    rgba = rgba.detach().requires_grad_()
    with torch.enable_grad():
        logits = model(problem.fresh_views(texture_of(rgba[:3], rgba[3])))
        labels = problem.labels_for(logits)
        gradient = input_gradient(-worth(goal, logits, labels), rgba).nan_to_num(0, 0, 0)
    # Unit length, so that one view with a huge gradient does not stall Adam for many steps.
    gradient = gradient / gradient.abs().amax().clamp(min=1e-30)
    return gradient, goal.met(logits.detach(), labels).float().mean()


def find_heat(
    problem: Problem, model: Logits, goal: Goal, limits: Constraints, steps: int
) -> tuple[Tensor, Tensor]:
    """Let the area flow freely over the face. Returns where it gathers, and the colours there."""
    draws, allowed = problem.draws, limits.allowed.to(problem.draws.device)
    budget = torch.full((1,), float(limits.max_cells), device=draws.device)
    colours = draws.uniform(0.2, 0.8, 3, *limits.shape)
    alpha = allowed * budget / allowed.sum()
    optimiser = torch.optim.Adam([colours], betas=(0.8, 0.95))
    velocity = torch.zeros_like(alpha)
    for rate in _rates(0.2, steps):
        gradient, _ = _slope(problem, model, goal, torch.cat([colours, alpha[None]]))
        colours.grad, optimiser.param_groups[0]["lr"] = gradient[:3], rate
        optimiser.step()
        colours.clamp_(0, 1)
        # Smoothed, so that the area gathers in lumps that rectangles can cover.
        pull = -gaussian_blur2d(gradient[None, 3:], 7, (1.2, 1.2))[0, 0] * allowed
        velocity = 0.7 * velocity + 0.3 * pull / pull.abs().amax().clamp(min=1e-30)
        moved = (alpha + 1.5 * rate * velocity).clamp(min=0)[None]
        alpha = NORMS["l1"].project(moved, torch.zeros_like(moved), budget)[0]
    return alpha, colours


def paint(
    problem: Problem,
    model: Logits,
    goal: Goal,
    inks: Tensor,
    mask: Tensor,
    colours: Tensor,
    steps: int,
    rate: float = 0.15,
) -> tuple[Tensor, Tensor]:
    """Choose an ink for each cell of `mask`. Returns free colours, and views won per step.

    The model only ever sees inks; the gradient passes straight through to the free colours.
    """
    colours, won = colours.clone(), []
    optimiser = torch.optim.Adam([colours], betas=(0.8, 0.98))
    for step_rate in _rates(rate, steps):
        rgba = torch.cat([nearest_ink(colours, inks), mask[None]])
        gradient, share = _slope(problem, model, goal, rgba)
        colours.grad, optimiser.param_groups[0]["lr"] = gradient[:3], step_rate
        optimiser.step()
        colours.clamp_(0, 1)
        won.append(share)
    return colours, torch.stack(won)
