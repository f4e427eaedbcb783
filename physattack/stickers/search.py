"""The search for the worst sticker: places first, then colours, choosing on the tuning views."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from physattack.attacks.campaign import Access
from physattack.attacks.goals import Goal
from physattack.data.images import to_pixels
from physattack.evidence.verdicts import Check
from physattack.models.classifier import Classifier
from physattack.progress import Progress, silent
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.descent import find_heat, paint, worth
from physattack.stickers.guessing import guess
from physattack.stickers.sticker import Provenance, Sticker, controls_for
from physattack.stickers.views import FixedViews, Problem, sticker_texture, texture_of


@dataclass(frozen=True)
class Candidate:
    """`won` is the share of fresh search views won at each step."""

    mask: Tensor
    colours: Tensor
    won: Tensor


@dataclass(frozen=True)
class SearchResult:
    sticker: Sticker
    controls: dict[str, Sticker]
    won: list[float]
    health: list[Check]


@dataclass(frozen=True)
class Search:
    """It is handed search and tuning views only; it cannot reach the held-out ones."""

    model: Classifier
    access: Access
    goal: Goal
    limits: Constraints
    problem: Problem
    tuning: FixedViews

    def run(
        self, steps: int, restarts: int, provenance: Provenance, progress: Progress = silent
    ) -> SearchResult:
        """Each restart has a third of `steps` to show promise; the best then gets all of them."""

        def report(done: int) -> None:
            progress("sticker search", done, restarts + 2)

        best = self._optimise(steps, restarts, report)
        alpha = best.mask[None].float()
        cells = to_pixels(torch.cat([self._inked(best) * alpha, alpha]))
        sticker = Sticker(self.limits.face, cells, provenance)
        controls = controls_for(
            sticker, self.limits.palette, np.random.default_rng(self.tuning.seed)
        )
        health = [
            _converged(best.won),
            self._beats_random(sticker, controls["random"]),
            self._oversized_succeeds(best, steps),
        ]
        report(restarts + 2)
        return SearchResult(sticker, controls, best.won.tolist(), health)

    def _optimise(self, steps: int, restarts: int, report: Callable[[int], None]) -> Candidate:
        logits, candidates, short = self.access.logits(self.model), [], max(1, steps // 3)
        inks = self.limits.inks(self.problem.draws.device)
        for restart in range(restarts):
            report(restart)
            if logits is None:
                candidates.append(
                    Candidate(*guess(self.problem, self._ask, self.limits, 2 * steps))
                )
                continue
            if restart % 2 == 0:  # each heat map is cut up in two ways
                heat, colours = find_heat(self.problem, logits, self.goal, self.limits, short)
            pieces = max(1, self.limits.pieces - restart)
            mask = self.limits.rectangles(heat, pieces).to(inks.device)
            painted = paint(self.problem, logits, self.goal, inks, mask, colours, short)
            candidates.append(Candidate(mask, *painted))
        best = max(candidates, key=lambda candidate: self._merit(self._texture(candidate)))
        report(restarts)
        if logits is None:
            return best
        colours, won = paint(self.problem, logits, self.goal, inks, best.mask, best.colours, steps)
        longer = Candidate(best.mask, colours, torch.cat([best.won, won]))
        report(restarts + 1)
        chosen = max((longer, best), key=lambda candidate: self._merit(self._texture(candidate)))
        return replace(chosen, won=longer.won)

    def _inked(self, candidate: Candidate) -> Tensor:
        return nearest_ink(candidate.colours, self.limits.inks(candidate.colours.device))

    def _texture(self, candidate: Candidate) -> Tensor:
        return texture_of(self._inked(candidate), candidate.mask)

    def _ask(self, views: Tensor) -> tuple[float, float]:
        """As much of the answer as this attacker may see: a transfer attacker asks surrogates."""
        surrogates = self.access.logits(self.model) if self.access.knowledge == "transfer" else None
        with torch.no_grad():
            logits = torch.cat([(surrogates or self.model.score)(v) for v in views.split(64)])
        labels = self.problem.labels_for(logits)
        won = float(self.goal.met(logits, labels).float().mean())
        sees_scores = self.access.knowledge != "labels"
        return float(worth(self.goal, logits, labels)) if sees_scores else won, won

    def _merit(self, texture: Tensor) -> tuple[float, float]:
        """The share of tuning views won, then the objective to break ties."""
        objective, won = self._ask(self.tuning.images(texture))
        return won, objective

    def _beats_random(self, sticker: Sticker, control: Sticker) -> Check:
        device = self.problem.draws.device
        ours, theirs = (self._merit(sticker_texture(s, device)) for s in (sticker, control))
        detail = f"On the tuning views the sticker won {ours[0]:.0%}, random inks {theirs[0]:.0%}."
        return Check("beats_random_control", ours > theirs, detail)

    def _oversized_succeeds(self, best: Candidate, steps: int) -> Check:
        """A search that cannot win with the whole face to paint on proves nothing by failing."""
        won, size = self._merit(self._texture(best))[0], "The sticker itself"
        if won < 0.5:
            logits, size = self.access.logits(self.model), "A sticker over the whole face"
            whole = self.limits.allowed.to(best.mask.device)
            if logits is None:
                big = Candidate(*guess(self.problem, self._ask, self.limits, steps, whole))
            else:
                # From the sign's own colours: random ones would hide it with no search at all.
                rows, columns = self.limits.shape
                own = torch.tensor(self.limits.face.draw(columns, rows)[..., :3]).to(whole.device)
                inks, start = self.limits.inks(whole.device), own.permute(2, 0, 1) / 255
                painted = paint(self.problem, logits, self.goal, inks, whole, start, 1 + steps // 2)
                big = Candidate(whole, *painted)
            won = self._merit(self._texture(big))[0]
        return Check("oversized_succeeds", won >= 0.5, f"{size} won {won:.0%} of the tuning views.")


def _converged(won: Tensor) -> Check:
    quarter = len(won) // 4
    if quarter < 10:
        return Check("search_converged", False, f"{len(won)} steps are too few to tell.")
    before, last = float(won[-2 * quarter : -quarter].mean()), float(won[-quarter:].mean())
    detail = f"Views won went from {before:.0%} to {last:.0%} over the last half of the search."
    return Check("search_converged", last - before < 0.05, detail)
