"""L∞ attacks that are meant to survive a camera (Athalye et al., ICML 2018)."""

import torch
from torch import Tensor

from physattack.attacks.ascent import Batch
from physattack.attacks.gradients import Gradients
from physattack.attacks.steps import Fixed, Walk


def ascend_on_average(model: Gradients, batch: Batch, steps: int) -> Tensor:
    """Climb the loss of a model that sees a fresh random view on every pass.

    The last point is returned, not the best: a margin on one view says little about the next.
    """
    walk: Walk = {"clean": batch.clean, "budget": batch.budget, "position": batch.clean}
    for step in range(steps):
        _, loss, gradient = model(walk["position"], lambda z: batch.goal.loss(z, batch.labels))
        share = 0.05 + 0.45 * (1 - step / steps)
        with torch.no_grad():
            Fixed(share, momentum=0.75).move(walk, loss, gradient, batch.norm, step, steps)
    return batch.norm.snap(walk["position"], batch.clean, batch.budget)
