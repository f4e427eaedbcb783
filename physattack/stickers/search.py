"""The search for the worst sticker: places, shapes and inks, choosing on the tuning views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from physattack.attacks.goals import Goal
from physattack.attacks.runner import Access
from physattack.camera.rng import Rng
from physattack.data.images import to_tensor
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant
from physattack.models.classifier import Classifier
from physattack.progress import Progress, silent
from physattack.stickers import health
from physattack.stickers.constraints import Constraints
from physattack.stickers.merit import Judge, Merit
from physattack.stickers.optimiser import EotOptimiser, Optimiser
from physattack.stickers.plans import SearchPlan
from physattack.stickers.population import ANY_CLASS, Population
from physattack.stickers.precision import fastest
from physattack.stickers.random_search import RandomOptimiser
from physattack.stickers.rounds import Ending, Finalist, Tournament, counting
from physattack.stickers.sticker import Provenance, Sticker, controls_for
from physattack.stickers.views import FixedViews, ViewSampler, sticker_texture

_CPU_VIEWS = 64
"""More views than this in one step no longer fit a CPU's cache."""


@dataclass(frozen=True)
class SearchResult:
    """`won` is the share of fresh views won at each of the last steps. `smaller` is by area.

    `rivals` holds those that it was chosen from, the strongest on the tuning views first.
    """

    sticker: Sticker
    controls: dict[str, Sticker]
    smaller: dict[float, Sticker]
    won: list[float]
    health: list[Check]
    rivals: dict[str, Sticker]
    ending: Ending | None = None
    starts: int = 0


@dataclass(frozen=True)
class StickerSearch:
    """It is handed search and tuning views only; it cannot reach the held-out ones.

    `opening`, where given, is the sampler on which starts find their shape. One that is narrowed
    to runs of a few frames is too noisy for that. `finer` is the grid of the last rounds.
    """

    model: Classifier
    access: Access
    goal: Goal
    limits: Constraints
    sampler: ViewSampler
    tuning: FixedViews
    opening: ViewSampler | None = None
    finer: Constraints | None = None

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.model, self.access, self.goal, self.sampler.label, self.sampler.run)

    @cached_property
    def optimiser(self) -> Optimiser:
        if (logits := self.access.averaged_logits(self.model)) is None:
            return RandomOptimiser(self.sampler, self.limits, replace(self.judge, run=1))
        device, batch = self.sampler.rng.device, self.model.batch
        if self.model.missed is not None:  # a mosaic has no fixed shape, which a graph needs
            return EotOptimiser(
                self.sampler, self.limits, logits, self.goal, batch, cuda_graph=False
            )
        if device.type == "cpu":
            batch = min(batch, _CPU_VIEWS)
            scenes = self.tuning.scenes[torch.arange(min(8, batch, len(self.tuning.scenes)))]
            logits = fastest(logits, self.tuning.camera.views(scenes, None, Rng.seeded(0)))
        return EotOptimiser(self.sampler, self.limits, logits, self.goal, batch)

    def tournament(self, plan: SearchPlan, progress: Progress = silent) -> Tournament:
        opening, finer = self.opening or self.sampler, self.finer or self.limits
        return Tournament(self.optimiser, opening, self.judge, self.tuning, plan, finer, progress)

    def best(self, plan: SearchPlan) -> Sticker:
        """The tournament's winner, with no controls and no checks."""
        winner = self.tournament(plan).play().finalists[0]
        return winner.optimiser.stickers(winner.row, Provenance())[0]

    def run(
        self,
        plan: SearchPlan,
        provenance: Provenance,
        areas: Sequence[float] = (),
        progress: Progress = silent,
        earlier: Sticker | None = None,
        warm: bool = True,
    ) -> SearchResult:
        """Each of the smaller `areas` gets a brief search, which starts from the best sticker.

        An `earlier` sticker competes as it is, and if `warm`, is searched on from.
        """
        tournament = self.tournament(plan, progress)
        standings = tournament.play()
        finalists: dict[str, Finalist] = {Variant.FRESH: standings.finalists[0]}
        if earlier and warm:
            finalists[Variant.WARM] = self._warm(tournament, earlier)
        rivals = {name: f.optimiser.stickers(f.row, provenance)[0] for name, f in finalists.items()}
        merits = {rivals[name]: finalist.merit for name, finalist in finalists.items()}
        if earlier:
            rivals[Variant.REPLAY], merits[earlier] = earlier, self.merit(earlier)
        rivals = dict(sorted(rivals.items(), key=lambda rival: merits[rival[1]], reverse=True))
        best = next(finalists[name] for name in rivals if name in finalists)

        smaller = self._smaller(best, areas, plan.side_steps, provenance, progress)
        merits |= {sticker: self.merit(sticker) for sticker in smaller.values()}
        within_budget = (next(iter(rivals.values())), *smaller.values())
        sticker = max(within_budget, key=lambda each: merits[each].won)
        controls = self.controls(sticker)
        checks = [
            *health.searches_agree(standings),
            health.beats_random(merits[sticker], self.merit(controls[Variant.RANDOM])),
            self._oversized(merits[sticker].won, plan.side_steps, progress),
            *health.obstacles(self.model, self.access),
        ]
        return SearchResult(
            sticker, controls, smaller, best.won, checks, rivals, standings.ending, standings.starts
        )

    def controls(self, sticker: Sticker) -> dict[str, Sticker]:
        return controls_for(sticker, self.limits.palette, np.random.default_rng(self.tuning.seed))

    def merit(self, sticker: Sticker) -> Merit:
        return self.judge.merits(self.tuning, sticker_texture(sticker, self.sampler.rng.device))[0]

    def _one_row(self, optimiser: Optimiser) -> Population:
        return optimiser.start(torch.tensor([ANY_CLASS], device=self.sampler.rng.device))

    def _warm(self, tournament: Tournament, earlier: Sticker) -> Finalist:
        steps = tournament.plan.rounds[0].steps
        optimiser = replace(self.optimiser, limits=self.limits.on_grid_of(earlier))
        optimiser = counting(optimiser, "warm start", steps, tournament.progress)
        colours, alpha = to_tensor(earlier.cells)[None].to(self.sampler.rng.device).split([3, 1], 1)
        row = replace(self._one_row(optimiser), colours=colours.where(alpha > 0, 0.5))
        return tournament.finished(optimiser, optimiser.cut(row, alpha[:, 0]), steps, 0)

    def _smaller(
        self,
        best: Finalist,
        areas: Sequence[float],
        steps: int,
        provenance: Provenance,
        progress: Progress,
    ) -> dict[float, Sticker]:
        """The largest first. All are searched in one batch."""
        if not (areas := sorted(areas, reverse=True)):
            return {}
        optimiser = counting(best.optimiser, "smaller stickers", steps * len(areas), progress)
        budgets = [replace(optimiser.limits, max_area=area).max_cells for area in areas]
        rows = Population.joined(*[best.row] * len(areas))
        rows = rows.restarted(rows.budget.new_tensor(budgets))
        rows = optimiser.refine(optimiser.place(rows, steps // 3), steps - steps // 3)
        return dict(zip(areas, optimiser.stickers(rows, provenance), strict=True))

    def _oversized(self, won: float, steps: int, progress: Progress) -> Check:
        if won >= health.OVERSIZED_WINS:
            return health.oversized_succeeds("The sticker itself", won)
        limits = replace(self.limits, max_area=1.0, keep_out_mm=(), keep_legend=False)
        optimiser = replace(self.optimiser, limits=limits)
        optimiser = counting(optimiser, "oversized sticker", steps, progress)
        # From the sign's own colours: random ones would hide it with no search at all.
        own = to_tensor(limits.face.draw(*limits.shape[::-1]))[None, :3].to(optimiser.inks.device)
        pieces = optimiser.masks.places[None].long()
        row = replace(self._one_row(optimiser), colours=own, pieces=pieces)
        row = optimiser.refine(replace(row, alpha=optimiser.masks.cover(pieces)), steps)
        merit = self.judge.merits(self.tuning, optimiser.textures(row))[0]
        return health.oversized_succeeds("A sticker over the whole face", merit.won)
