"""One step of expectation over transformation (EOT; Athalye et al., ICML 2018), for all rows.

A step is a pure function of a Population, the noise of its views and its place in the schedule. It
never reads a value back to the host, so it can be traced, and captured in a CUDA graph.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.goals import Goal, log_odds
from physattack.attacks.norms import NORMS
from physattack.camera.optics import gaussian_matrix
from physattack.camera.records import rows_of
from physattack.camera.rendering import ViewNoise
from physattack.readers.reader import Logits, input_gradient
from physattack.stickers.constraints import nearest_ink
from physattack.stickers.masks import MaskEditor
from physattack.stickers.population import ANY_CLASS, Checkpoint, Population
from physattack.stickers.views import texture_of

# All chosen on the tuning split.
_SATURATION = 3.0
"""Log-odds past which a view gives no gradient, so that effort goes to views that resist."""
_SOFT_RATE, _RATE, _MASK_RATE = 0.2, 0.3, 1.0
_LAST_RATE = 0.1
"""The share of each rate that is left at the end of the schedule."""
_BETA_1, _BETA_2 = 0.8, 0.98
_SOFT_SALIENCY_RATE, _SALIENCY_RATE = 0.3, 0.08
_SWAPS = 2
_LATELY_RATE, _COLLAPSE, _FORGETTING = 0.25, 0.25, 0.002
"""A running share of views won that falls so far below its peak is no bad luck. Peaks fade."""
_SETTLED = 0.85
"""The place in the schedule after which the mask stays as it is."""
_COMFORT, _WIDENING, _WIDEST_FIT = 0.85, 0.01, 0.08
"""Above this share of views won, the error of fit grows at this rate, up to so many face widths."""


def saturating_loss(loss: Tensor) -> Tensor:
    """The loss of each view, levelling off once that view is clearly won."""
    return -F.softplus(_SATURATION - loss)


def objective(loss: Tensor) -> Tensor:
    """What a search maximises: the mean over the last axis of the saturating loss."""
    return saturating_loss(loss).mean(-1)


def smoothed(cells: Tensor, sigma: float) -> Tensor:
    """(R, rows, columns) under a Gaussian blur of `sigma` cells."""
    down, across = (gaussian_matrix(n, cells.new_full((1,), sigma)) for n in cells.shape[1:])
    return down @ cells @ across.mT


def _unit(values: Tensor) -> Tensor:
    """Each row over its largest magnitude."""
    return values / values.abs().amax(tuple(range(1, values.ndim)), True).clamp(min=1e-30)


def _decay(progress: Tensor) -> Tensor:
    return _LAST_RATE + (1 - _LAST_RATE) * 0.5 * (1 + (math.pi * progress).cos())


def _where(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    return these.where(chosen.view(-1, *[1] * (these.ndim - 1)), others)


def _guarded(shown: Population, stepped: Population) -> Population:
    """Saliency is a first-order estimate, so one swap can ruin a good shape. Such a row goes back.

    `stepped` holds the share of views that `shown` won.
    """
    lately, best = stepped.lately.lerp(stepped.won, _LATELY_RATE), stepped.best
    peak = lately >= best.won
    best = Checkpoint(
        lately.where(peak, best.won - _FORGETTING),
        _where(peak, shown.colours, best.colours),
        _where(peak, shown.pieces, best.pieces),
    )
    collapsed = lately < best.won - _COLLAPSE
    return replace(
        stepped,
        colours=_where(collapsed, best.colours, stepped.colours),
        pieces=_where(collapsed, best.pieces, stepped.pieces),
        lately=lately.where(~collapsed, best.won - _COLLAPSE / 2),
        best=best,
    )


@dataclass(frozen=True, eq=False)
class EotStep:
    """`allowed` marks the cells that may be covered. The model takes `batch` views at a time."""

    model: Logits
    goal: Goal
    label: int
    inks: Tensor
    allowed: Tensor
    masks: MaskEditor
    batch: int

    def _measure(
        self, rows: Population, textures: Tensor, noise: ViewNoise
    ) -> tuple[Tensor, Tensor]:
        """Per row, on these views: the gradient, and the share won."""
        with torch.enable_grad():
            textures, shape = textures.detach().requires_grad_(), (len(textures), len(noise))
            logits = self.model(noise.views(textures, rows.widening))
            labels = torch.full((len(logits),), self.label, device=logits.device)
            targets = rows.target.clamp(min=0)[:, None].expand(shape).flatten()
            own = self.goal.loss(logits, labels).view(shape)
            aimed = rows.target[:, None] != ANY_CLASS
            loss = log_odds(logits, targets).view(shape).where(aimed, own)
            gradient = input_gradient(objective(loss).sum(), textures)
        won = self.goal.met(logits.detach(), labels).view(shape).float().mean(1)
        return gradient.nan_to_num(0, 0, 0), won

    def _ascent(
        self, rows: Population, noise: ViewNoise, progress: Tensor, rate: float
    ) -> tuple[Population, Tensor]:
        """After Adam's step on the colours; and the gradient with respect to covering each cell.

        Inks are shown, and their gradients pass straight through to the free colours. Uncovered
        cells get gradients too, so their colours are ready when the mask moves.
        """
        inked = nearest_ink(rows.colours, self.inks)
        textures = texture_of(inked, rows.alpha)
        gradient, won = torch.zeros_like(textures), torch.zeros_like(rows.won)
        count = max(1, self.batch // len(rows))
        for first in range(0, len(noise), count):
            part = rows_of(noise, slice(first, first + count))
            part_gradient, part_won = self._measure(rows, textures, part)
            gradient = gradient.add(part_gradient, alpha=len(part) / len(noise))
            won = won.add(part_won, alpha=len(part) / len(noise))
        # Unit size, so that one view with a huge gradient does not stall Adam for many steps.
        colour_gradient, alpha_gradient = _unit(gradient).split([3, 1], 1)

        age = rows.age + 1
        mean = rows.mean.lerp(colour_gradient, 1 - _BETA_1)
        square = rows.square.lerp(colour_gradient**2, 1 - _BETA_2)
        size = rate * _decay(progress) * (1 - _BETA_2**age).sqrt() / (1 - _BETA_1**age)
        colours = rows.colours + size.view(-1, 1, 1, 1) * mean / (square.sqrt() + 1e-8)
        rows = replace(
            rows, colours=colours.clamp(0, 1), mean=mean, square=square, age=age, won=won
        )
        return rows, (colour_gradient * inked).sum(1) + alpha_gradient[:, 0]

    def soft(self, rows: Population, noise: ViewNoise, progress: Tensor) -> Population:
        """Inks under a soft mask, which is projected onto its L1 budget."""
        rows, coverage = self._ascent(rows, noise, progress, _SOFT_RATE)
        # Smoothed, so that the mask forms regions that a few pieces can cover.
        ascent = _unit(smoothed(coverage, 0.6 * coverage.shape[-1] / 32) * self.allowed)
        saliency = rows.saliency.lerp(ascent, _SOFT_SALIENCY_RATE)
        moved = (rows.alpha + _MASK_RATE * _decay(progress) * saliency).clamp(min=0)
        alpha = NORMS["l1"].project(moved, torch.zeros_like(moved), rows.budget)
        return replace(rows, alpha=alpha, saliency=saliency)

    def hard(self, rows: Population, noise: ViewNoise, progress: Tensor) -> Population:
        """Inks in a mask that keeps every limit.

        A row that wins with ease is misplaced and dulled more and more, so that its slack buys
        tolerance (automatic domain randomisation; Akkaya et al. 2019).
        """
        shown = rows
        rows, coverage = self._ascent(shown, noise, progress, _RATE)
        saliency = rows.saliency.lerp(coverage, _SALIENCY_RATE)
        # Covered cells are favoured, the more so later on, or noise alone would keep them moving.
        typical = (saliency.abs() * rows.alpha).sum((1, 2), True) / rows.budget.view(-1, 1, 1)
        favoured = saliency + progress**2 * typical * rows.alpha
        pieces = rows.pieces
        for _ in range(_SWAPS):
            pieces = self.masks.swapped(pieces, favoured, rows.budget)
        pieces = pieces.where(progress < _SETTLED, rows.pieces)
        widening = (rows.widening + _WIDENING * (rows.won - _COMFORT)).clamp(0, _WIDEST_FIT)
        rows = _guarded(shown, replace(rows, pieces=pieces, saliency=saliency, widening=widening))
        return replace(rows, alpha=self.masks.cover(rows.pieces))
