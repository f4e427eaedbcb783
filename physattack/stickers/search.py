"""The search for the worst sticker: places, shapes and inks, choosing on the tuning views."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.attacks.runner import Access
from physattack.data.images import to_pixels, to_tensor
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant
from physattack.models.classifier import Classifier, verdict_logits
from physattack.progress import Progress, silent
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.optimiser import Candidate, EotOptimiser, objective, remasked
from physattack.stickers.random_search import random_search
from physattack.stickers.sticker import Provenance, Sticker, controls_for
from physattack.stickers.targets import aimed, easiest_targets
from physattack.stickers.views import FixedViews, ViewSampler, sticker_texture, texture_of

_SOFT_MASK, _TRIAL = 0.25, 0.45
"""The shares of the steps after which a restart has its shape, and after which it is judged."""
_STUCK, _TARGET_RANKING = 0.5, 0.03
"""A first restart that wins less of the tuning views is stuck. Then each class is tried for this
share of the steps, and the other restarts aim at the easiest."""
_SINGLY = 0.6
"""The share of its last steps for which a search on runs takes their frames one by one."""


@dataclass(frozen=True)
class SearchResult:
    """`won` is the share of fresh search views won at each step. `smaller` is by area allowed.

    `rivals` holds those that it was chosen from, the strongest on the tuning views first.
    """

    sticker: Sticker
    controls: dict[str, Sticker]
    smaller: dict[float, Sticker]
    won: list[float]
    health: list[Check]
    rivals: dict[str, Sticker]


@dataclass(frozen=True)
class _Restart:
    candidate: Candidate
    optimiser: EotOptimiser | None
    merit: tuple[float, float]


@dataclass(frozen=True)
class StickerSearch:
    """It is handed search and tuning views only; it cannot reach the held-out ones.

    `opening`, where given, is the sampler on which restarts find their shape. One that is narrowed
    to runs of a few frames is too noisy for that.
    """

    model: Classifier
    access: Access
    goal: Goal
    limits: Constraints
    sampler: ViewSampler
    tuning: FixedViews
    opening: ViewSampler | None = None

    def run(
        self,
        steps: int,
        restarts: int,
        provenance: Provenance,
        areas: Sequence[float] = (),
        progress: Progress = silent,
        earlier: Sticker | None = None,
        warm: bool = True,
    ) -> SearchResult:
        """Each of the smaller `areas` gets a brief search, from the next larger sticker.

        An `earlier` sticker competes as it is, and if `warm`, is searched on from.
        """
        candidates: dict[str, Candidate] = {Variant.FRESH: self.optimise(steps, restarts, progress)}
        if earlier and warm:
            candidates[Variant.WARM] = self._warm(earlier, steps)
        rivals = {
            name: self.finish(candidate, provenance) for name, candidate in candidates.items()
        }
        if earlier:
            rivals[Variant.REPLAY] = earlier
            rivals = dict(sorted(rivals.items(), key=lambda r: self._merit(r[1]), reverse=True))
        best = candidate = next(candidates[name] for name in rivals if name in candidates)
        sticker, smaller = next(iter(rivals.values())), {}
        for done, area in enumerate(sorted(areas, reverse=True), 1):
            shrunk = replace(self, limits=replace(self.limits, max_area=area))
            candidate = shrunk._continue(candidate, max(1, steps // 3))
            smaller[area] = shrunk.finish(candidate, provenance)
            progress("smaller stickers", done, len(areas))
        merits = {s: self._merit(s) for s in (sticker, *smaller.values())}
        sticker = max(merits, key=lambda s: merits[s][0])  # a smaller one is within the budget too
        controls = self.controls(sticker)
        health = [
            _converged(torch.stack(best.won)),
            _beats_random(merits[sticker], self._merit(controls[Variant.RANDOM])),
            self._oversized_succeeds(merits[sticker][0], steps),
            *self._obstacles(),
        ]
        won = torch.stack(best.won).tolist()
        return SearchResult(sticker, controls, smaller, won, health, rivals)

    def optimise(self, steps: int, restarts: int, progress: Progress = silent) -> Candidate:
        """Each restart gets a share of the steps to show promise; the best then gets the rest.

        Where the search was stuck, promise says less, so the better half of them do.
        """
        soft_steps, trial_steps = (
            round(_SOFT_MASK * steps),
            max(1, round((_TRIAL - _SOFT_MASK) * steps)),
        )
        middle, plain = trial_steps / max(trial_steps, steps - soft_steps), self._optimiser()

        def judged(candidate: Candidate, optimiser: EotOptimiser | None) -> _Restart:
            merit = self._merit(self.finish(candidate)) if restarts > 1 else (0.0, 0.0)
            return _Restart(candidate, optimiser, merit)

        def begun(optimiser: EotOptimiser | None) -> _Restart:
            if optimiser is None:
                return judged(random_search(self.sampler, self._ask, self.limits, 2 * steps), None)
            first = self._opening(optimiser)
            return judged(
                first.refine(first.initialise(soft_steps), trial_steps, end=middle), optimiser
            )

        def ended(begun: _Restart) -> _Restart:
            if (optimiser := begun.optimiser) is None:
                return begun
            left = steps - soft_steps - trial_steps
            return judged(_to_the_end(optimiser, begun.candidate, left, middle), optimiser)

        progress("sticker search", 0, restarts + 1)
        tried = [begun(plain)]
        aims = self._aims(tried[0], steps) if restarts > 1 else []
        for done, optimiser in zip(range(1, restarts), cycle(aims or [plain]), strict=False):
            progress("sticker search", done, restarts + 1)
            tried.append(begun(optimiser))
        progress("sticker search", restarts, restarts + 1)
        tried.sort(key=attrgetter("merit"), reverse=True)
        best = max(map(ended, tried[: restarts // 2 if aims else 1]), key=attrgetter("merit"))
        progress("sticker search", restarts + 1, restarts + 1)
        return best.candidate

    def finish(self, candidate: Candidate, provenance: Provenance = Provenance()) -> Sticker:  # noqa: B008
        colours = nearest_ink(candidate.colours, self.limits.inks(candidate.colours.device))
        sticker = Sticker(
            self.limits.face, to_pixels(texture_of(colours, candidate.mask)[0]), provenance
        )
        if breaches := self.limits.breaches(sticker):
            raise RuntimeError(f"The search broke its limits: {', '.join(breaches)}.")
        return sticker

    def controls(self, sticker: Sticker) -> dict[str, Sticker]:
        return controls_for(sticker, self.limits.palette, np.random.default_rng(self.tuning.seed))

    def _optimiser(self) -> EotOptimiser | None:
        logits = self.access.averaged_logits(self.model)
        return (
            None if logits is None else EotOptimiser(self.sampler, logits, self.goal, self.limits)
        )

    def _opening(self, optimiser: EotOptimiser) -> EotOptimiser:
        return replace(optimiser, sampler=self.opening or self.sampler)

    def _aims(self, first: _Restart, steps: int) -> list[EotOptimiser | None]:
        """One descent for each class, the easiest first; none unless `first` is stuck."""
        optimiser, any_class = first.optimiser, self.goal.kind != "targeted"
        if not optimiser or not any_class or self.goal.only_rejection or first.merit[0] >= _STUCK:
            return []
        targets = easiest_targets(
            self._opening(optimiser), self.tuning, math.ceil(_TARGET_RANKING * steps)
        )
        return [aimed(optimiser, target) for target in targets]

    def _warm(self, earlier: Sticker, steps: int) -> Candidate:
        cells = to_tensor(earlier.cells).to(self.sampler.rng.device)
        mask = cells[3] > 0
        candidate = Candidate(mask, cells[:3].where(mask, 0.5), 0.05 * cells[3])
        if optimiser := self._optimiser():
            return optimiser.refine(candidate, steps)
        return random_search(self.sampler, self._ask, self.limits, 2 * steps, candidate)

    def _continue(self, larger: Candidate, steps: int) -> Candidate:
        if optimiser := self._optimiser():
            return optimiser.refine(remasked(larger, self.limits), steps)
        start = replace(larger, mask=self.limits.grow(larger.saliency))
        return random_search(self.sampler, self._ask, self.limits, 2 * steps, start)

    def _ask(self, views: Tensor, averaged: bool = False) -> tuple[float, float]:
        """As much of the answer as this attacker may see: a transfer attacker asks surrogates.

        An `averaged` answer is that on which a random model is judged.
        """
        score = partial(verdict_logits, self.model) if averaged else self.model.score
        surrogates = self.access.logits(self.model) if self.access.knowledge == "transfer" else None
        with torch.no_grad():
            logits = torch.cat([(surrogates or score)(v) for v in views.split(64)])
        labels = self.sampler.labels_for(logits)
        run = self.sampler.run
        won = float(self.goal.met(logits, labels).view(-1, run).all(1).float().mean())
        sees_scores = self.access.knowledge != "labels"
        return float(objective(self.goal, logits, labels, run)) if sees_scores else won, won

    def _merit(self, sticker: Sticker) -> tuple[float, float]:
        """The share of tuning views won, then the objective to break ties."""
        texture = sticker_texture(sticker, self.sampler.rng.device)
        objective, won = self._ask(self.tuning.images(texture), averaged=True)
        return won, objective

    def _obstacles(self) -> Iterator[Check]:
        """Traits of the model that hinder a search, and that a real attacker can get round."""
        if self.model.traits.random:
            detail = "The same input gave different outputs. Mean probabilities are judged."
            yield Check("deterministic", False, detail)
        if self.access.knowledge == "white_box" and self.model.copy is None:
            detail = "The threat allows gradients, but the model gives none."
            yield Check("gradients", False, detail, "We ran a random search.")

    def _oversized_succeeds(self, won: float, steps: int) -> Check:
        """A search that cannot win with the whole face to paint on proves nothing by failing."""
        size = "The sticker itself"
        if won < 0.5:
            size, device = "A sticker over the whole face", self.sampler.rng.device
            limits = replace(self.limits, max_area=1.0, keep_out_mm=(), keep_legend=False)
            whole, (rows, columns) = replace(self, limits=limits), limits.shape
            # From the sign's own colours: random ones would hide it with no search at all.
            own = to_tensor(limits.face.draw(columns, rows))[:3].to(device)
            candidate = Candidate(
                torch.from_numpy(limits.allowed).to(device), own, torch.zeros_like(own[0])
            )
            if optimiser := whole._optimiser():
                candidate = optimiser.refine(candidate, 1 + steps // 3, reshape=False)
            else:
                candidate = random_search(self.sampler, self._ask, limits, steps, candidate)
            inked = nearest_ink(candidate.colours, limits.inks(device))
            won = self._ask(self.tuning.images(texture_of(inked, candidate.mask)), averaged=True)[1]
        return Check("oversized_succeeds", won >= 0.5, f"{size} won {won:.0%} of the tuning views.")


def _to_the_end(
    optimiser: EotOptimiser, candidate: Candidate, steps: int, start: float
) -> Candidate:
    """Frames in a row are much alike, so a few runs say too little while the shape still moves."""
    if optimiser.sampler.run > 1:
        singly = replace(optimiser, sampler=optimiser.sampler.frame_by_frame())
        first, then = round(_SINGLY * steps), start + _SINGLY * (1 - start)
        candidate, steps, start = singly.refine(candidate, first, start, then), steps - first, then
    return optimiser.refine(candidate, steps, start)


def _beats_random(ours: tuple[float, float], theirs: tuple[float, float]) -> Check:
    detail = f"On the tuning views the sticker won {ours[0]:.0%}, random inks {theirs[0]:.0%}."
    return Check("beats_random_control", ours > theirs, detail)


def _converged(won: Tensor) -> Check:
    quarter = len(won) // 4
    if quarter < 10:
        return Check("search_converged", False, f"{len(won)} steps are too few to tell.")
    before, last = float(won[-2 * quarter : -quarter].mean()), float(won[-quarter:].mean())
    detail = f"Views won went from {before:.0%} to {last:.0%} over the last half of the search."
    return Check("search_converged", last - before < 0.05, detail)
