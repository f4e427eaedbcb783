"""Rounds of independent starts, played until a sticker clearly wins or the searches agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from operator import attrgetter

import torch
from torch import Tensor

from physattack.progress import Progress
from physattack.stickers.constraints import Constraints
from physattack.stickers.merit import Judge, Merit
from physattack.stickers.optimiser import EotOptimiser, Optimiser
from physattack.stickers.plans import Round, SearchPlan
from physattack.stickers.population import ANY_CLASS, Population
from physattack.stickers.targets import easiest_targets, next_targets
from physattack.stickers.views import FixedViews, ViewSampler

CLEAR_WIN, AGREEMENT = 0.9, 0.05
"""Shares of the tuning views: the least that ends a search, and the most that two differ by."""
_STUCK = 0.5
_PLACING = 0.55
"""The share of a trial in which a start finds its place."""
_SINGLY = 0.6
"""The share of its last steps for which a search on runs takes their frames one by one."""


class Ending(StrEnum):
    CLEAR_WIN = "clear_win"
    AGREEMENT = "agreement"
    BUDGET = "budget"


@dataclass(frozen=True)
class Finalist:
    """One `row` that `optimiser` took to its end. `won` is its share of the views at each step."""

    optimiser: Optimiser
    row: Population
    merit: Merit
    won: list[float]


@dataclass(frozen=True)
class Standings:
    """`finalists` are the best first, and each came from a start of its own."""

    finalists: Sequence[Finalist]
    starts: int

    @property
    def gap(self) -> float | None:
        """How far the best two disagree."""
        if len(self.finalists) < 2:
            return None
        return self.finalists[0].merit.lead_over(self.finalists[1].merit)

    @property
    def ending(self) -> Ending:
        if self.finalists[0].merit.won >= CLEAR_WIN:
            return Ending.CLEAR_WIN
        agreed = self.gap is not None and self.gap <= AGREEMENT
        return Ending.AGREEMENT if agreed else Ending.BUDGET


def counting(optimiser: Optimiser, task: str, total: int, progress: Progress) -> Optimiser:
    """The optimiser, reporting each row's step as one of `total`."""
    done = 0

    def count(won: Tensor) -> None:
        nonlocal done
        done += len(won)
        optimiser.on_step(won)
        progress(task, min(done, total), total)

    return replace(optimiser, on_step=count)


def to_the_end(optimiser: Optimiser, row: Population, steps: int, start: float) -> Population:
    """Frames in a row are much alike, so a few runs say too little while the shape still moves."""
    if optimiser.sampler.run > 1 and isinstance(optimiser, EotOptimiser):
        singly = replace(optimiser, sampler=optimiser.sampler.frame_by_frame())
        first, then = round(_SINGLY * steps), start + _SINGLY * (1 - start)
        row, steps, start = singly.refine(row, first, start, then), steps - first, then
    return optimiser.refine(row, steps, start)


@dataclass
class Tournament:
    """Starts are tried on the `opening` sampler, and finalists are finished on the optimiser's own.

    `finer` holds the limits on a finer grid, for the rounds that ask for one.
    """

    optimiser: Optimiser
    opening: ViewSampler
    judge: Judge
    tuning: FixedViews
    plan: SearchPlan
    finer: Constraints
    progress: Progress
    _ranked: list[int] = field(default_factory=lambda: [ANY_CLASS], init=False)
    _tried: dict[int, Merit] = field(default_factory=dict, init=False)

    def play(self) -> Standings:
        standings = Standings([], 0)
        for number, round_ in enumerate(self.plan.rounds, 1):
            if number == 2:
                self._rank_targets()
            finalists = [*standings.finalists, *self._play(number, round_)]
            finalists.sort(key=attrgetter("merit"), reverse=True)
            standings = Standings(finalists, standings.starts + round_.starts)
            # The first round is short and has no aim, so to agree with it shows too little.
            agreed = standings.ending is Ending.AGREEMENT and number > 2
            if agreed or standings.ending is Ending.CLEAR_WIN:
                break
        return standings

    def _on_trial(self, optimiser: Optimiser) -> Optimiser:
        return replace(optimiser, sampler=replace(self.opening, views=self.plan.trial_views))

    def _rank_targets(self) -> None:
        goal, plan = self.judge.goal, self.plan
        total = min(plan.scouted, len(self.judge.model.classes) - 1) * plan.scouting_steps
        scout = counting(self._on_trial(self.optimiser), "ranking targets", total, self.progress)
        if isinstance(scout, EotOptimiser) and goal.any_class_will_do:
            self._ranked += easiest_targets(scout, self.tuning, plan.scouted, plan.scouting_steps)

    def _trials(
        self, optimiser: Optimiser, round_: Round, starts: int, judged: bool
    ) -> list[tuple[Population, Merit]]:
        targets = next_targets(self._ranked, self._tried, starts)
        placing = round(_PLACING * round_.trial_steps)
        rows = optimiser.start(torch.tensor(targets, device=optimiser.sampler.rng.device))
        rows = optimiser.place(rows, placing)
        rows = optimiser.refine(rows, round_.trial_steps - placing, end=_after_trial(round_))
        if not judged:
            return [(row, Merit(0, 0)) for row in rows.each()]
        merits = self.judge.merits(self.tuning, optimiser.textures(rows))
        for target, merit in zip(targets, merits, strict=True):
            self._tried[target] = max(merit, self._tried.get(target, merit))
        return list(zip(rows.each(), merits, strict=True))

    def _play(self, number: int, round_: Round) -> list[Finalist]:
        left = round_.steps - round_.trial_steps
        total = round_.starts * round_.trial_steps + round_.finalists * left
        task = f"sticker search, round {number} of at most {len(self.plan.rounds)}"
        task = task if self.plan.adaptive else "sticker search"
        optimiser = replace(self.optimiser, limits=self.finer) if round_.finer else self.optimiser
        optimiser = counting(optimiser, task, total, self.progress)
        on_trial = self._on_trial(optimiser)
        if self.plan.adaptive or round_.starts == 1:
            trials = self._trials(on_trial, round_, round_.starts, judged=round_.starts > 1)
        else:
            trials = self._trials(on_trial, round_, 1, judged=True)
            if trials[0][1].won < _STUCK:
                self._rank_targets()
            trials += self._trials(on_trial, round_, round_.starts - 1, judged=True)
        trials.sort(key=lambda trial: trial[1], reverse=True)
        finalists: list[Finalist] = []
        for row, _ in trials[: round_.finalists]:
            finalists.append(self.finished(optimiser, row, left, _after_trial(round_)))
            if finalists[-1].merit.won >= CLEAR_WIN:
                break
        self.progress(task, total, total)
        return finalists

    def finished(self, optimiser: Optimiser, row: Population, steps: int, start: float) -> Finalist:
        won: list[Tensor] = []
        tell: Callable[[Tensor], None] = optimiser.on_step

        def note(share: Tensor) -> None:
            won.append(share)
            tell(share)

        row = to_the_end(replace(optimiser, on_step=note), row, steps, start)
        merit = self.judge.merits(self.tuning, optimiser.textures(row))[0]
        quiet = replace(optimiser, on_step=self.optimiser.on_step)
        return Finalist(quiet, row, merit, torch.cat(won).tolist() if won else [])


def _after_trial(round_: Round) -> float:
    """Where in its schedule a start is when its trial ends."""
    placing = round(_PLACING * round_.trial_steps)
    return (round_.trial_steps - placing) / max(1, round_.steps - placing)
