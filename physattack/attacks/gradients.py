"""The only view of a model that a white-box attack gets."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from physattack.models.classifier import Logits, input_gradient, mean_logits
from physattack.models.places import Places, at
from physattack.progress import Meter


def metered(logits: Logits, meter: Meter) -> Logits:
    """The same function, which counts each image as a unit of work."""

    def counting(images: Tensor, places: Places | None = None) -> Tensor:
        meter.add(len(images))
        return at(logits, places)(images)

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
    def scores(self, images: Tensor, places: Places | None = None) -> Tensor:
        """The logits alone, for a last point from which no step is taken."""
        self.passes += self.repeats * len(images)
        if self.repeats == 1:
            return at(self.logits, places)(images)
        return mean_logits(
            torch.stack([at(self.logits, places)(images) for _ in range(self.repeats)])
        )

    def __call__(
        self, images: Tensor, loss: Callable[[Tensor], Tensor], places: Places | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Logits (N, K), loss (N) and its gradient (as `images`), with NaN taken as zero."""
        results = []
        for _ in range(self.repeats):
            tracked = images.detach().requires_grad_()
            with torch.enable_grad():
                logits = at(self.logits, places)(tracked)
                value = loss(logits)
                gradient = input_gradient(value.sum(), tracked)
            results.append((logits.detach(), value.detach(), gradient.nan_to_num(0, 1e30, -1e30)))
        self.passes += self.repeats * len(images)
        if self.repeats == 1:
            return results[0]
        logits, value, gradient = (torch.stack(part) for part in zip(*results, strict=True))
        return mean_logits(logits), value.mean(0), gradient.mean(0)
