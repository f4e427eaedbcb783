"""How good a sticker is on fixed views, as the model under test reads them."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.models.classifier import Classifier, Logits, verdict_logits
from physattack.models.places import Places, at
from physattack.stickers.rejection import Rejection
from physattack.stickers.step import objective
from physattack.stickers.views import FixedViews, on_papers


@dataclass(frozen=True, eq=False)
class Merit:
    """`won` is the share of views won, on that `paper` if all the views have the same.

    `margins` has an entry for each, in logits and positive where it is won. An attacker who sees
    only labels has no margins, and the share won is its `objective`.
    """

    won: float
    objective: float
    margins: Tensor | None = None
    paper: float | None = None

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
    """Scores stickers with the original model, whatever gave the search its gradients.

    With a `rejection`, the `goal` is over the model's classes and one more, for a rejected view.
    """

    model: Classifier
    goal: Goal
    label: int
    sees_scores: bool = True
    rejection: Rejection | None = None

    def screened(self, read: Logits) -> Logits:
        """`read`, with the logits that the goal is over."""
        if (rejection := self.rejection) is None:
            return read
        return lambda views, places=None: rejection(views, at(read, places)(views))

    def answer(self, views: Tensor, places: Places | None = None) -> Tensor:
        """What one query shows the attacker: the logits, or just which is the largest."""
        logits = at(self.model.score, places)(views)
        return logits if self.sees_scores else (logits == logits.amax(1, True)).float()

    def merit_of(self, logits: Tensor, paper: float | None = None) -> Merit:
        labels = torch.full((len(logits),), self.label, device=logits.device)
        won = float(self.goal.met(logits, labels).float().mean())
        if not self.sees_scores:
            return Merit(won, won, paper=paper)
        margins = self.goal.margin(logits, labels)
        return Merit(won, float(objective(self.goal.loss(logits, labels))), margins, paper)

    def _logits(self, views: FixedViews, textures: Tensor) -> Tensor:
        return views.map(self.screened(partial(verdict_logits, self.model)), textures)

    def merits(
        self, views: FixedViews, textures: Tensor, paper: float | None = None
    ) -> list[Merit]:
        """Of each texture on that paper, or with none on the camera's range of papers."""
        return [self.merit_of(z, paper) for z in self._logits(views.on_paper(paper), textures)]

    def on_best_paper(self, views: FixedViews, textures: Tensor) -> list[Merit]:
        """Of each texture, on whichever of the camera's papers suits it best."""
        papers = views.camera.ranges.papers[::-1]  # among equals, the brightest
        every = on_papers(textures.repeat_interleave(len(papers), 0), papers * len(textures))
        logits = self._logits(views.on_paper(1.0), every).unflatten(0, (-1, len(papers)))
        return [max(map(self.merit_of, each, papers)) for each in logits]
