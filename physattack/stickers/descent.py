"""Gradient steps on a sticker, averaged over random views (Athalye et al., ICML 2018)."""

import math
from dataclasses import dataclass, field, replace

import torch
from kornia.filters import gaussian_blur2d
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.goals import Goal
from physattack.attacks.norms import NORMS
from physattack.models.classifier import Logits, input_gradient
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.views import Problem, texture_of

# All chosen on the tuning split.
_ENOUGH = 3.0
"""Log-odds past which a view stops pulling, so that effort goes to views that still resist."""
_FLOW, _RUN_SOFTNESS = 5.0, 4.0
_RECUT_EVERY, _RECUT_UNTIL = 5, 0.85
_CLEARLY = 3.0
"""Standard errors by which a shape must trail the best one to be taken back."""


def levelled(loss: Tensor) -> Tensor:
    """The loss of each view, levelling off once that view is clearly won."""
    return -F.softplus(_ENOUGH - loss)


def worth(goal: Goal, logits: Tensor, labels: Tensor, run: int = 1) -> Tensor:
    """What a search maximises: the mean of the levelled loss.

    Where each `run` views are frames in a row, a run is worth about its weakest frame.
    """
    loss = goal.loss(logits, labels).view(-1, run)
    if run > 1:
        loss = -_RUN_SOFTNESS * ((-loss / _RUN_SOFTNESS).logsumexp(1) - math.log(run))
    return levelled(loss).mean()


@dataclass(frozen=True)
class Draft:
    """A sticker in the making: a `mask` of cells, and a free colour for every cell of the face.

    `heat` is what each cell has lately been worth; `won`, the share of views won at each step.
    """

    mask: Tensor
    colours: Tensor
    heat: Tensor
    won: list[Tensor] = field(default_factory=list)


def _falling(progress: float) -> float:
    return 0.55 + 0.45 * math.cos(math.pi * progress)


def smoothed(cells: Tensor, sigma: float) -> Tensor:
    return gaussian_blur2d(cells[None, None], 7, (sigma, sigma), "constant")[0, 0]


def recut(draft: Draft, limits: Constraints, progress: float = 0.0, caution: float = 1.0) -> Draft:
    """The best shape for the present heat. Covered cells are favoured, the more so later on."""
    typical = (draft.heat.abs() * draft.mask).sum() / draft.mask.sum().clamp(min=1)
    favour = caution * (0.5 + progress) * typical
    return replace(draft, mask=limits.grow(draft.heat + favour * draft.mask))


@dataclass
class _Reshaping:
    """Recuts a draft, and takes back a shape that does clearly worse than the `best` so far.

    Heat prices each cell as if the others stayed. Against a hardened model, moving many at once
    can lose every view, and heat does not lead back. Each such loss makes later recuts smaller.
    """

    limits: Constraints
    best: Draft | None = None
    gain: float = -math.inf
    variance: float = 0.0
    caution: float = 1.0

    def after(self, draft: Draft, gains: Tensor, progress: float, last: bool) -> Draft:
        """`gains` are what its shape was worth at each step. The `last` shape is never untried."""
        gain, variance = float(gains.mean()), float(gains.var()) / len(gains)
        if self.best is None or gain > self.gain or torch.equal(draft.mask, self.best.mask):
            self.best = replace(draft, colours=draft.colours.clone())
            self.gain, self.variance = gain, variance
        elif gain < self.gain - _CLEARLY * math.sqrt(variance + self.variance):
            self.caution *= 2
            return self.best
        settled = last or progress >= _RECUT_UNTIL
        return draft if settled else recut(draft, self.limits, progress, self.caution)


@dataclass(frozen=True)
class Descent:
    problem: Problem
    model: Logits
    goal: Goal
    limits: Constraints

    def _pull(self, colours: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gain from each cell's colour and from covering it; the share won, and its worth.

        Gains are known for uncovered cells too, so those are ready when the shape moves.
        """
        texture = texture_of(colours, alpha).requires_grad_()
        with torch.enable_grad():
            logits = self.model(self.problem.fresh_views(texture))
            labels = self.problem.labels_for(logits)
            gain = worth(self.goal, logits, labels, self.problem.run)
            slope = input_gradient(gain, texture)[0].nan_to_num(0, 0, 0)
        # Unit size, so that one view with a huge gradient does not stall Adam for many steps.
        slope = slope / slope.abs().amax().clamp(min=1e-30)
        won = self.goal.met(logits.detach(), labels).float().mean()
        return slope[:3], (slope[:3] * colours).sum(0) + slope[3], won, gain.detach()

    def spread(self, steps: int) -> Draft:
        """Let the area flow freely over the face as a haze, and cut it out where it gathers."""
        draws, limits = self.problem.draws, self.limits
        allowed = torch.from_numpy(limits.allowed).to(draws.device)
        budget = torch.full((1,), float(limits.max_cells), device=draws.device)
        colours, alpha = draws.uniform(0.2, 0.8, 3, *limits.shape), allowed * budget / allowed.sum()
        optimiser = torch.optim.Adam([colours], betas=(0.8, 0.95), maximize=True)
        velocity = torch.zeros_like(alpha)
        for step in range(steps):
            colours.grad, cover, *_ = self._pull(colours, alpha)
            optimiser.param_groups[0]["lr"] = rate = 0.2 * _falling(step / steps)
            optimiser.step()
            colours.clamp_(0, 1)
            # Smoothed, so that the area gathers in lumps that a few pieces can cover.
            pull = smoothed(cover, 0.6 * limits.columns / 32) * allowed
            velocity = 0.7 * velocity + 0.3 * pull / pull.abs().amax().clamp(min=1e-30)
            moved = (alpha + _FLOW * rate * velocity).clamp(min=0)[None]
            alpha = NORMS["l1"].project(moved, torch.zeros_like(moved), budget)[0]
        return Draft(limits.grow(smoothed(alpha + 0.1 * velocity, 0.6)), colours, velocity)

    def refine(
        self, draft: Draft, steps: int, start: float = 0.0, end: float = 1.0, reshape: bool = True
    ) -> Draft:
        """Choose inks and move the shape, from `start` to `end` of a schedule that cools to 1.

        The model only ever sees inks in a shape that keeps the limits; gradients pass straight
        through to the free colours.
        """
        inks, colours = self.limits.inks(draft.colours.device), draft.colours.clone()
        mask, heat, won = draft.mask, draft.heat, list(draft.won)
        optimiser = torch.optim.Adam([colours], betas=(0.8, 0.98), maximize=True)
        reshaping, gains = _Reshaping(self.limits), []
        for step in range(steps):
            progress = start + (end - start) * step / steps
            colours.grad, cover, share, gain = self._pull(nearest_ink(colours, inks), mask)
            optimiser.param_groups[0]["lr"] = 0.15 * _falling(progress)
            optimiser.step()
            colours.clamp_(0, 1)
            heat = heat.lerp(cover, 0.08)
            won.append(share)
            gains.append(gain)
            if reshape and len(gains) % _RECUT_EVERY == 0:
                lately, last = torch.stack(gains[-_RECUT_EVERY:]), len(gains) + _RECUT_EVERY > steps
                moved = reshaping.after(Draft(mask, colours, heat), lately, progress, last)
                mask, heat = moved.mask, moved.heat
                colours.copy_(moved.colours)
        return Draft(mask, colours, heat, won)
