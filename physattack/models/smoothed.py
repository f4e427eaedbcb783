"""A classifier's vote over noisy copies of each image, as a model that the chain can attack."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.files import digest
from physattack.models.classifier import Classifier, Traits
from physattack.models.networks import Frozen
from physattack.models.squeezing import Squeezing

_GRADIENT_SAMPLES = 2  # a pass; attacks average several passes of any random model


class _Vote(Frozen):
    """The logarithm of each class's share of the votes; if `soft`, of its mean probability.

    The soft form is what Salman et al. (NeurIPS 2019) attack.
    """

    def __init__(self, base: Classifier, sigma: float, samples: int, soft: bool) -> None:
        super().__init__()
        self.base, self.sigma, self.samples, self.soft = base, sigma, samples, soft

    def forward(self, images: Tensor) -> Tensor:
        ask = self.base.differentiable if self.soft else self.base.score
        noisy = (images + self.sigma * torch.randn_like(images) for _ in range(self.samples))
        logits = torch.stack([ask(batch) for batch in noisy])
        if self.soft:
            return logits.log_softmax(2).logsumexp(0)
        # The mean probability is worth less than one vote: it only breaks ties.
        votes = F.one_hot(logits.argmax(2), logits.shape[2]).sum(0)
        tally = votes + 0.1 * logits.softmax(2).mean(0)
        return tally.clamp(min=1e-30).log()


def smoothed(base: Classifier, sigma: float, samples: int) -> Classifier:
    copy = None if base.copy is None else _Vote(base, sigma, _GRADIENT_SAMPLES, soft=True)
    way, origin = base.preprocessing, base.origin
    note = f"The model is smoothed: a vote over {samples} copies with noise of sigma {sigma:g}."
    return Classifier(
        _Vote(base, sigma, samples, soft=False), copy, base.catalogue,
        way.fitting_only(), Squeezing(),
        Traits(random=True, notes=(*base.traits.notes, note)),
        replace(origin, sha256=origin.sha256 and digest(base.identity, sigma, samples)),
    )  # fmt: skip
