"""The only view of a model that a white-box attack gets."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from physattack.progress import Meter
from physattack.readers.reader import Logits, input_gradient, mean_logits
from physattack.readers.views import Views


def metered(logits: Logits, meter: Meter) -> Logits:
    """The same function, which counts each image as a unit of work."""

    def counting(views: Views) -> Tensor:
        meter.add(len(views))
        return logits(views)

    return counting


@dataclass
class Gradients:
    """Logits and input gradients, averaged over `repeats` passes for a random model.

    `passes` counts the images sent through.
    """

    logits: Logits
    repeats: int = 1
    passes: int = 0

    @torch.no_grad()
    def scores(self, views: Views) -> Tensor:
        """The logits alone, for a last point from which no step is taken."""
        self.passes += self.repeats * len(views)
        if self.repeats == 1:
            return self.logits(views)
        return mean_logits(torch.stack([self.logits(views) for _ in range(self.repeats)]))

    def __call__(
        self, views: Views | Tensor, loss: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Logits (N, K), loss (N) and its gradient (N, 3, H, W), with NaN taken as zero."""
        views, results = Views.of(views), []
        for _ in range(self.repeats):
            tracked = views.images.detach().requires_grad_()
            with torch.enable_grad():
                logits = self.logits(views.showing(tracked))
                value = loss(logits)
                gradient = input_gradient(value.sum(), tracked)
            results.append((logits.detach(), value.detach(), gradient.nan_to_num(0, 1e30, -1e30)))
        self.passes += self.repeats * len(views)
        if self.repeats == 1:
            return results[0]
        logits, value, gradient = (torch.stack(part) for part in zip(*results, strict=True))
        return mean_logits(logits), value.mean(0), gradient.mean(0)
