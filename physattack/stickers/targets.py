"""Which classes a sign can most easily be made to pass for.

A hardened model can stall a climb towards any wrong class, and yet lose most views to one class.
Its clean scores do not say which; a few steps towards each class do.
"""

from dataclasses import replace

import torch

from physattack.attacks.goals import log_odds, without
from physattack.stickers.constraints import nearest_ink
from physattack.stickers.optimiser import EotOptimiser
from physattack.stickers.views import FixedViews, texture_of

_CLASSES, _VIEWS = 48, 32


def aimed(optimiser: EotOptimiser, target: int) -> EotOptimiser:
    return replace(optimiser, goal=replace(optimiser.goal, kind="targeted", target=target))


def easiest_targets(optimiser: EotOptimiser, tuning: FixedViews, steps: int) -> list[int]:
    """The likeliest wrong classes, in order of how near `steps` steps come to each."""
    count, device = len(tuning.scenes), optimiser.sampler.rng.device
    rows = torch.linspace(0, count - 1, min(count, _VIEWS), device=device).long()
    views, inks = replace(tuning, scenes=tuning.scenes[rows]), optimiser.limits.inks(device)
    clean = views.logits(optimiser.model, None)
    labels = optimiser.sampler.labels_for(clean)

    def nearness(target: int) -> float:
        candidate = aimed(optimiser, target).initialise(steps)
        texture = texture_of(nearest_ink(candidate.colours, inks), candidate.mask)
        logits = views.logits(optimiser.model, texture)
        return float(log_odds(logits, torch.full_like(labels, target)).mean())

    likeliest = without(clean, labels).mean(0).argsort(descending=True)[:-1]
    return sorted(likeliest[:_CLASSES].tolist(), key=nearness, reverse=True)
