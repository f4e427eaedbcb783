"""How good a sticker is on the tuning views, by as much of the answer as the attacker may see."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.attacks.runner import Access
from physattack.models.classifier import Classifier, verdict_logits
from physattack.models.places import Places, at
from physattack.stickers.step import objective
from physattack.stickers.views import FixedViews


@dataclass(frozen=True, eq=False)
class Merit:
    """`won` is the share of views won, or of runs where views come in runs.

    `margins` has an entry for each, in logits and positive where it is won. An attacker who sees
    only labels has no margins, and the share won is its `objective`.
    """

    won: float
    objective: float
    margins: Tensor | None = None

    def __lt__(self, other: "Merit") -> bool:
        return (self.won, self.objective) < (other.won, other.objective)

    def lead_over(self, other: "Merit") -> float:
        """How far two searches disagree, as a share of the views.

        Two stickers that win nothing can still be far apart. So this is at least what the better
        one would gain if a third search beat its margins by as much as it beats the other's.
        """
        if self.margins is None or other.margins is None:
            return self.won - other.won
        gap = (self.margins.median() - other.margins.median()).abs()
        within_reach = (self.margins <= 0) & (self.margins + gap > 0)
        return max(self.won - other.won, float(within_reach.float().mean()))


@dataclass(frozen=True)
class Judge:
    """A transfer attacker asks its surrogates, and never the model. `run` views make one run."""

    model: Classifier
    access: Access
    goal: Goal
    label: int
    run: int

    def logits(self, views: Tensor, averaged: bool = True, places: Places | None = None) -> Tensor:
        """An `averaged` answer is that on which a random model is judged."""
        surrogates = self.access.logits(self.model) if self.access.knowledge == "transfer" else None
        score = partial(verdict_logits, self.model) if averaged else self.model.score
        return at(surrogates or score, places)(views)

    def _merit(self, logits: Tensor) -> Merit:
        labels = torch.full((len(logits),), self.label, device=logits.device)
        won = float(self.goal.met(logits, labels).view(-1, self.run).all(1).float().mean())
        if self.access.knowledge == "labels":
            return Merit(won, won)
        margins = self.goal.margin(logits, labels).view(-1, self.run).amin(1)
        return Merit(won, float(objective(self.goal.loss(logits, labels), self.run)), margins)

    def merits(self, views: FixedViews, textures: Tensor, averaged: bool = True) -> list[Merit]:
        logits = views.map(partial(self.logits, averaged=averaged), textures)
        return [self._merit(each) for each in logits]
