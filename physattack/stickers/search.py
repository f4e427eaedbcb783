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

from physattack.attacks.campaign import Access
from physattack.attacks.goals import Goal
from physattack.data.images import to_pixels, to_tensor
from physattack.evidence.verdicts import Check
from physattack.models.classifier import Classifier, verdict_logits
from physattack.progress import Progress, silent
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.descent import Descent, Draft, recut, worth
from physattack.stickers.guessing import guess
from physattack.stickers.scouting import aimed, easiest_targets
from physattack.stickers.sticker import Provenance, Sticker, controls_for
from physattack.stickers.views import FixedViews, Problem, sticker_texture, texture_of

_SPREAD, _TRIAL = 0.25, 0.45
"""The shares of the steps after which a restart has its shape, and after which it is judged."""
_STUCK, _SCOUTING = 0.5, 0.03
"""A first restart that wins less of the tuning views is stuck. Then each class is scouted for this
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
    draft: Draft
    descent: Descent | None
    merit: tuple[float, float]


@dataclass(frozen=True)
class Search:
    """It is handed search and tuning views only; it cannot reach the held-out ones.

    `opening`, where given, is the problem on which restarts find their shape. One that is narrowed
    to runs of a few frames is too noisy for that.
    """

    model: Classifier
    access: Access
    goal: Goal
    limits: Constraints
    problem: Problem
    tuning: FixedViews
    opening: Problem | None = None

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
        drafts = {"fresh": self.optimise(steps, restarts, progress)}
        if earlier and warm:
            drafts["warm"] = self._warm(earlier, steps)
        rivals = {name: self.finish(draft, provenance) for name, draft in drafts.items()}
        if earlier:
            rivals["replay"] = earlier
            rivals = dict(sorted(rivals.items(), key=lambda r: self._merit(r[1]), reverse=True))
        best = draft = next(drafts[name] for name in rivals if name in drafts)
        sticker, smaller = next(iter(rivals.values())), {}
        for done, area in enumerate(sorted(areas, reverse=True), 1):
            shrunk = replace(self, limits=replace(self.limits, max_area=area))
            draft = shrunk._continue(draft, max(1, steps // 3))
            smaller[area] = shrunk.finish(draft, provenance)
            progress("smaller stickers", done, len(areas))
        merits = {s: self._merit(s) for s in (sticker, *smaller.values())}
        sticker = max(merits, key=lambda s: merits[s][0])  # a smaller one is within the budget too
        controls = self.controls(sticker)
        health = [
            _converged(torch.stack(best.won)),
            _beats_random(merits[sticker], self._merit(controls["random"])),
            self._oversized_succeeds(merits[sticker][0], steps),
            *self._obstacles(),
        ]
        won = torch.stack(best.won).tolist()
        return SearchResult(sticker, controls, smaller, won, health, rivals)

    def optimise(self, steps: int, restarts: int, progress: Progress = silent) -> Draft:
        """Each restart gets a share of the steps to show promise; the best then gets the rest.

        Where the search was stuck, promise says less, so the better half of them do.
        """
        spread, trial = round(_SPREAD * steps), max(1, round((_TRIAL - _SPREAD) * steps))
        middle, plain = trial / max(trial, steps - spread), self._descent()

        def judged(draft: Draft, descent: Descent | None) -> _Restart:
            merit = self._merit(self.finish(draft)) if restarts > 1 else (0.0, 0.0)
            return _Restart(draft, descent, merit)

        def begun(descent: Descent | None) -> _Restart:
            if descent is None:
                return judged(guess(self.problem, self._ask, self.limits, 2 * steps), None)
            first = self._opening(descent)
            return judged(first.refine(first.spread(spread), trial, end=middle), descent)

        def ended(begun: _Restart) -> _Restart:
            if (descent := begun.descent) is None:
                return begun
            left = steps - spread - trial
            return judged(_to_the_end(descent, begun.draft, left, middle), descent)

        progress("sticker search", 0, restarts + 1)
        tried = [begun(plain)]
        aims = self._aims(tried[0], steps) if restarts > 1 else []
        for done, descent in zip(range(1, restarts), cycle(aims or [plain]), strict=False):
            progress("sticker search", done, restarts + 1)
            tried.append(begun(descent))
        progress("sticker search", restarts, restarts + 1)
        tried.sort(key=attrgetter("merit"), reverse=True)
        best = max(map(ended, tried[: restarts // 2 if aims else 1]), key=attrgetter("merit"))
        progress("sticker search", restarts + 1, restarts + 1)
        return best.draft

    def finish(self, draft: Draft, provenance: Provenance = Provenance()) -> Sticker:  # noqa: B008
        colours = nearest_ink(draft.colours, self.limits.inks(draft.colours.device))
        sticker = Sticker(
            self.limits.face, to_pixels(texture_of(colours, draft.mask)[0]), provenance
        )
        if breaches := self.limits.breaches(sticker):
            raise RuntimeError(f"The search broke its limits: {', '.join(breaches)}.")
        return sticker

    def controls(self, sticker: Sticker) -> dict[str, Sticker]:
        return controls_for(sticker, self.limits.palette, np.random.default_rng(self.tuning.seed))

    def _descent(self) -> Descent | None:
        logits = self.access.averaged_logits(self.model)
        return None if logits is None else Descent(self.problem, logits, self.goal, self.limits)

    def _opening(self, descent: Descent) -> Descent:
        return replace(descent, problem=self.opening or self.problem)

    def _aims(self, first: _Restart, steps: int) -> list[Descent | None]:
        """One descent for each class, the easiest first; none unless `first` is stuck."""
        descent, any_class = first.descent, self.goal.kind != "targeted"
        if not descent or not any_class or self.goal.only_rejection or first.merit[0] >= _STUCK:
            return []
        targets = easiest_targets(self._opening(descent), self.tuning, math.ceil(_SCOUTING * steps))
        return [aimed(descent, target) for target in targets]

    def _warm(self, earlier: Sticker, steps: int) -> Draft:
        cells = to_tensor(earlier.cells).to(self.problem.draws.device)
        mask = cells[3] > 0
        draft = Draft(mask, cells[:3].where(mask, 0.5), 0.05 * cells[3])
        if descent := self._descent():
            return descent.refine(draft, steps)
        return guess(self.problem, self._ask, self.limits, 2 * steps, draft)

    def _continue(self, larger: Draft, steps: int) -> Draft:
        if descent := self._descent():
            return descent.refine(recut(larger, self.limits), steps)
        start = replace(larger, mask=self.limits.grow(larger.heat))
        return guess(self.problem, self._ask, self.limits, 2 * steps, start)

    def _ask(self, views: Tensor, averaged: bool = False) -> tuple[float, float]:
        """As much of the answer as this attacker may see: a transfer attacker asks surrogates.

        An `averaged` answer is that on which a random model is judged.
        """
        score = partial(verdict_logits, self.model) if averaged else self.model.score
        surrogates = self.access.logits(self.model) if self.access.knowledge == "transfer" else None
        with torch.no_grad():
            logits = torch.cat([(surrogates or score)(v) for v in views.split(64)])
        labels = self.problem.labels_for(logits)
        run = self.problem.run
        won = float(self.goal.met(logits, labels).view(-1, run).all(1).float().mean())
        sees_scores = self.access.knowledge != "labels"
        return float(worth(self.goal, logits, labels, run)) if sees_scores else won, won

    def _merit(self, sticker: Sticker) -> tuple[float, float]:
        """The share of tuning views won, then the objective to break ties."""
        texture = sticker_texture(sticker, self.problem.draws.device)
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
            size, device = "A sticker over the whole face", self.problem.draws.device
            limits = replace(self.limits, max_area=1.0, keep_out_mm=(), keep_legend=False)
            whole, (rows, columns) = replace(self, limits=limits), limits.shape
            # From the sign's own colours: random ones would hide it with no search at all.
            own = to_tensor(limits.face.draw(columns, rows))[:3].to(device)
            draft = Draft(
                torch.from_numpy(limits.allowed).to(device), own, torch.zeros_like(own[0])
            )
            if descent := whole._descent():
                draft = descent.refine(draft, 1 + steps // 3, reshape=False)
            else:
                draft = guess(self.problem, self._ask, limits, steps, draft)
            inked = nearest_ink(draft.colours, limits.inks(device))
            won = self._ask(self.tuning.images(texture_of(inked, draft.mask)), averaged=True)[1]
        return Check("oversized_succeeds", won >= 0.5, f"{size} won {won:.0%} of the tuning views.")


def _to_the_end(descent: Descent, draft: Draft, steps: int, start: float) -> Draft:
    """Frames in a row are much alike, so a few runs say too little while the shape still moves."""
    if descent.problem.run > 1:
        singly = replace(descent, problem=descent.problem.frame_by_frame())
        first, then = round(_SINGLY * steps), start + _SINGLY * (1 - start)
        draft, steps, start = singly.refine(draft, first, start, then), steps - first, then
    return descent.refine(draft, steps, start)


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
