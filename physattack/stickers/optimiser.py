"""Optimising one sticker by expectation over transformation (EOT; Athalye et al., ICML 2018)."""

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
from physattack.stickers.views import ViewSampler, texture_of

# All chosen on the tuning split.
_SATURATION = 3.0
"""Log-odds past which a view gives no gradient, so that effort goes to views that resist."""
_MASK_STEP, _RUN_SOFTNESS = 5.0, 4.0
_REMASK_EVERY, _REMASK_UNTIL = 5, 0.85
_ROLLBACK_ERRORS = 3.0
"""Standard errors by which a mask must trail the best one to be rolled back."""


def saturating_loss(loss: Tensor) -> Tensor:
    """The loss of each view, levelling off once that view is clearly won."""
    return -F.softplus(_SATURATION - loss)


def objective(goal: Goal, logits: Tensor, labels: Tensor, run: int = 1) -> Tensor:
    """What a search maximises: the mean of the saturating loss.

    Where each `run` views are frames in a row, a soft minimum over them counts.
    """
    loss = goal.loss(logits, labels).view(-1, run)
    if run > 1:
        loss = -_RUN_SOFTNESS * ((-loss / _RUN_SOFTNESS).logsumexp(1) - math.log(run))
    return saturating_loss(loss).mean()


@dataclass(frozen=True)
class Candidate:
    """A sticker in the making: a `mask` of cells, and a free colour for every cell of the face.

    `saliency` is a running mean of the objective's gradient with respect to covering each cell.
    `won` is the share of views won at each step.
    """

    mask: Tensor
    colours: Tensor
    saliency: Tensor
    won: list[Tensor] = field(default_factory=list)


def _cosine_decay(progress: float) -> float:
    return 0.55 + 0.45 * math.cos(math.pi * progress)


def smoothed(cells: Tensor, sigma: float) -> Tensor:
    return gaussian_blur2d(cells[None, None], 7, (sigma, sigma), "constant")[0, 0]


def remasked(
    candidate: Candidate, limits: Constraints, progress: float = 0.0, caution: float = 1.0
) -> Candidate:
    """The mask of greatest saliency. Covered cells are favoured, the more so later on."""
    typical = (candidate.saliency.abs() * candidate.mask).sum() / candidate.mask.sum().clamp(min=1)
    favour = caution * (0.5 + progress) * typical
    return replace(candidate, mask=limits.grow(candidate.saliency + favour * candidate.mask))


@dataclass
class _MaskUpdates:
    """Updates a candidate's mask, and rolls back one that is clearly worse than the `best` yet.

    Saliency is a first-order estimate. Against a hardened model, moving many cells at once can lose
    every view, and the gradient does not lead back. Each rollback makes later updates smaller.
    """

    limits: Constraints
    best: Candidate | None = None
    gain: float = -math.inf
    variance: float = 0.0
    caution: float = 1.0

    def after(self, candidate: Candidate, gains: Tensor, progress: float, last: bool) -> Candidate:
        """`gains` holds the objective at each step under its mask. The `last` mask is kept."""
        gain, variance = float(gains.mean()), float(gains.var()) / len(gains)
        if self.best is None or gain > self.gain or torch.equal(candidate.mask, self.best.mask):
            self.best = replace(candidate, colours=candidate.colours.clone())
            self.gain, self.variance = gain, variance
        elif gain < self.gain - _ROLLBACK_ERRORS * math.sqrt(variance + self.variance):
            self.caution *= 2
            return self.best
        settled = last or progress >= _REMASK_UNTIL
        return candidate if settled else remasked(candidate, self.limits, progress, self.caution)


@dataclass(frozen=True)
class EotOptimiser:
    sampler: ViewSampler
    model: Logits
    goal: Goal
    limits: Constraints

    def _gradient(self, colours: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Gradients for each cell's colour and for covering it; the share won; and the objective.

        Uncovered cells get gradients too, so their colours are ready when the mask moves.
        """
        texture = texture_of(colours, alpha).requires_grad_()
        with torch.enable_grad():
            logits = self.model(self.sampler.fresh_views(texture))
            labels = self.sampler.labels_for(logits)
            gain = objective(self.goal, logits, labels, self.sampler.run)
            gradient = input_gradient(gain, texture)[0].nan_to_num(0, 0, 0)
        # Unit size, so that one view with a huge gradient does not stall Adam for many steps.
        gradient = gradient / gradient.abs().amax().clamp(min=1e-30)
        won = self.goal.met(logits.detach(), labels).float().mean()
        return gradient[:3], (gradient[:3] * colours).sum(0) + gradient[3], won, gain.detach()

    def initialise(self, steps: int) -> Candidate:
        """Optimise a soft mask under an L1 budget, then threshold it into pieces."""
        rng, limits = self.sampler.rng, self.limits
        allowed = torch.from_numpy(limits.allowed).to(rng.device)
        budget = torch.full((1,), float(limits.max_cells), device=rng.device)
        colours = rng.uniform(0.2, 0.8, 3, *limits.shape)
        alpha = allowed * budget / allowed.sum()
        optimiser = torch.optim.Adam([colours], betas=(0.8, 0.95), maximize=True)
        velocity = torch.zeros_like(alpha)
        for step in range(steps):
            colours.grad, coverage_gradient, *_ = self._gradient(colours, alpha)
            optimiser.param_groups[0]["lr"] = rate = 0.2 * _cosine_decay(step / steps)
            optimiser.step()
            colours.clamp_(0, 1)
            # Smoothed, so that the mask forms regions that a few pieces can cover.
            ascent = smoothed(coverage_gradient, 0.6 * limits.columns / 32) * allowed
            velocity = 0.7 * velocity + 0.3 * ascent / ascent.abs().amax().clamp(min=1e-30)
            moved = (alpha + _MASK_STEP * rate * velocity).clamp(min=0)[None]
            alpha = NORMS["l1"].project(moved, torch.zeros_like(moved), budget)[0]
        return Candidate(limits.grow(smoothed(alpha + 0.1 * velocity, 0.6)), colours, velocity)

    def refine(
        self,
        candidate: Candidate,
        steps: int,
        start: float = 0.0,
        end: float = 1.0,
        reshape: bool = True,
    ) -> Candidate:
        """Optimise inks and mask, from `start` to `end` of a learning-rate schedule that ends at 1.

        The model only ever sees inks in a shape that keeps the limits; gradients pass straight
        through to the free colours.
        """
        inks = self.limits.inks(candidate.colours.device)
        colours = candidate.colours.clone()
        mask, saliency, won = candidate.mask, candidate.saliency, list(candidate.won)
        optimiser = torch.optim.Adam([colours], betas=(0.8, 0.98), maximize=True)
        updates, gains = _MaskUpdates(self.limits), []
        for step in range(steps):
            progress = start + (end - start) * step / steps
            colours.grad, coverage_gradient, share, gain = self._gradient(
                nearest_ink(colours, inks), mask
            )
            optimiser.param_groups[0]["lr"] = 0.15 * _cosine_decay(progress)
            optimiser.step()
            colours.clamp_(0, 1)
            saliency = saliency.lerp(coverage_gradient, 0.08)
            won.append(share)
            gains.append(gain)
            if reshape and len(gains) % _REMASK_EVERY == 0:
                recent = torch.stack(gains[-_REMASK_EVERY:])
                last = len(gains) + _REMASK_EVERY > steps
                moved = updates.after(Candidate(mask, colours, saliency), recent, progress, last)
                mask, saliency = moved.mask, moved.saliency
                colours.copy_(moved.colours)
        return Candidate(mask, colours, saliency, won)
