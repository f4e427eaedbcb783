"""The search for the worst sticker: places, shapes, inks and paper, chosen on the tuning views."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from physattack.attacks.camera.rng import Rng
from physattack.attacks.goals import Goal, goal_for
from physattack.attacks.pixels.runner import Access
from physattack.attacks.stickers import health
from physattack.attacks.stickers.constraints import Constraints
from physattack.attacks.stickers.controls import controls_for
from physattack.attacks.stickers.cuda_graph import replayable
from physattack.attacks.stickers.gradient_check import gradient_correlation
from physattack.attacks.stickers.methods import despite_masking, with_gradients, with_queries
from physattack.attacks.stickers.optimiser import EotOptimiser, Optimiser
from physattack.attacks.stickers.plans import SearchPlan
from physattack.attacks.stickers.population import ANY_CLASS, Population
from physattack.attacks.stickers.precision import fastest
from physattack.attacks.stickers.random_search import RandomOptimiser
from physattack.attacks.stickers.rejection import Rejection
from physattack.attacks.stickers.rounds import (
    Ending,
    Method,
    Ranking,
    SearchedStart,
    SuccessiveHalving,
    counting,
)
from physattack.attacks.stickers.scoring import StickerScorer, TuningScore
from physattack.attacks.stickers.sticker import Provenance, Sticker
from physattack.attacks.stickers.views import FixedViews, ViewSampler, sticker_texture
from physattack.data.codecs.images import to_tensor
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant
from physattack.models.readers.reader import Reader
from physattack.progress import Progress, silent

_CPU_VIEWS = 64
"""More views than this in one step do not fit a CPU's cache."""
_BRIEF_ROUNDS = 2


@dataclass(frozen=True)
class SearchResult:
    """The sticker that a search chose, and how the search went.

    Attributes:
        smaller: The best sticker for each smaller area, keyed by that area.
        won: The share of fresh views that the best start won at each of its last steps.
        rivals: The stickers that it was chosen from, the strongest on the tuning views first.
        method: The method of the best start.
        exhausted: False if the search stopped early on a win.
        tuning_won: The share of the tuning views that the best start won.
    """

    sticker: Sticker
    controls: dict[str, Sticker]
    smaller: dict[float, Sticker]
    won: list[float]
    health: list[Check]
    rivals: dict[str, Sticker]
    ending: Ending | None = None
    starts: int = 0
    method: Method | None = None
    exhausted: bool = True
    tuning_won: float = 0.0


@dataclass(frozen=True)
class Candidate:
    """A sticker with its score on the tuning views, at the paper brightness that suits it best."""

    sticker: Sticker
    score: TuningScore

    @classmethod
    def of(cls, sticker: Sticker, score: TuningScore) -> "Candidate":
        return cls(replace(sticker, paper_brightness=score.paper), score)


@dataclass(frozen=True)
class StickerSearch:
    """A search for the most harmful sticker. It is never handed a held-out view.

    `finer` holds the limits on the grid of the last rounds. See StickerScorer for `rejection`.
    The stickers that an earlier search has `found` compete too.
    """

    model: Reader
    access: Access
    goal: Goal
    limits: Constraints
    sampler: ViewSampler
    tuning: FixedViews
    finer: Constraints | None = None
    rejection: Rejection | None = None
    found: Ranking = field(default_factory=Ranking)

    @cached_property
    def scorer(self) -> StickerScorer:
        sees_scores = self.access.knowledge != "labels"
        whole = self.model.checked_parts()[-1]
        continuous = whole if sees_scores and whole is not self.model else None
        return StickerScorer(
            self.model, self.goal, self.sampler.label, sees_scores, self.rejection, continuous
        )

    @property
    def _sources(self) -> Sequence[Reader]:
        """The readers that give the search its gradients."""
        return self.access.surrogates if self.access.knowledge == "transfer" else [self.model]

    @cached_property
    def optimiser(self) -> Optimiser:
        """The sticker optimiser: gradient ascent, or random search if there are no gradients."""
        if (logits := self.access.averaged_logits(self.model)) is None:
            return RandomOptimiser(self.sampler, self.limits, self.scorer)
        device, batch = self.sampler.rng.device, self.model.batch
        if not self.model.traits.needs_frames and device.type == "cpu":
            batch = min(batch, _CPU_VIEWS)
            scenes = self.tuning.scenes[torch.arange(min(8, batch, len(self.tuning.scenes)))]
            logits = fastest(logits, self.tuning.camera.views(scenes, None, Rng.seeded(0)))
        logits = self.scorer.screened(logits)
        cuda_graph = replayable(self.model, *self._sources)
        return EotOptimiser(self.sampler, self.limits, logits, self.goal, batch, cuda_graph)

    def _scorer_of(self, part: Reader) -> StickerScorer:
        """Return a sticker scorer for one part of a defended model, which may never reject."""
        if part.rejected != self.model.rejected:
            return StickerScorer(part, goal_for(part), self.scorer.label)
        return StickerScorer(part, self.goal, self.scorer.label, True, self.rejection)

    @cached_property
    def gradient_check(self) -> Check | None:
        """Whether each network's gradients predict its scores. None if there are no gradients."""
        if not isinstance(self.optimiser, EotOptimiser):
            return None
        scorers = (self._scorer_of(p) for whole in self._sources for p in whole.checked_parts())
        views = replace(self.tuning, camera=self.sampler.camera)
        correlations = (gradient_correlation(scorer, self.optimiser, views) for scorer in scorers)
        return health.gradients_unmasked(min(correlations), self.access)

    def halving(self, plan: SearchPlan, progress: Progress = silent) -> SuccessiveHalving:
        method = Method.TRANSFER if self.access.knowledge == "transfer" else Method.GRADIENTS
        if not isinstance(self.optimiser, EotOptimiser):
            method = Method.GRADIENT_FREE
        finer = self.finer or self.limits
        return SuccessiveHalving(
            method, self.optimiser, self.scorer, self.tuning, plan, finer, progress
        )

    def ranking(
        self, plan: SearchPlan, progress: Progress = silent, brief: bool = False
    ) -> Ranking:
        """Try each method that the attacker's knowledge allows, and rank the stickers found.

        A `brief` search plays few rounds and trusts sound gradients, so it cannot support a pass.
        """
        halving = self.halving(plan, progress)
        last_round = _BRIEF_ROUNDS if brief else None
        query_rounds = 1 if brief else plan.other_repeats

        if halving.method is Method.GRADIENT_FREE:
            return with_queries(halving, self.found, query_rounds)
        if halving.method is Method.TRANSFER:  # this attacker cannot query the model
            return with_gradients(halving, self.found, last=last_round)

        ranking = with_gradients(halving, self.found, last=1)
        if ranking.ending is Ending.CLEAR_WIN:  # so there is no need to check the gradients yet
            return ranking
        if self.gradient_check and not self.gradient_check.passed:
            return despite_masking(halving, ranking, query_rounds, last_round)

        ranking = with_gradients(halving, ranking, first=2, last=last_round)
        if brief or ranking.finalists[0].score.won >= plan.settled:
            return ranking
        return with_queries(halving, ranking, 1)  # a second opinion on a result that might pass

    def best(
        self, plan: SearchPlan, provenance: Provenance, progress: Progress = silent
    ) -> Candidate:
        """Run a brief search and return its winner, with no controls and no checks."""
        return _candidate(self.ranking(plan, progress, brief=True).finalists[0], provenance)

    def run(
        self,
        plan: SearchPlan,
        provenance: Provenance,
        areas: Sequence[float] = (),
        progress: Progress = silent,
        earlier: Sticker | None = None,
        warm: bool = True,
    ) -> SearchResult:
        """Search for the sticker, and add its controls and the checks of the search's health.

        The best sticker is also shrunk to each of the smaller `areas`. An `earlier` sticker
        competes as it is, and if `warm` is set, it is also the start of one more search.
        """
        ranking = self.ranking(plan, progress)
        finalists: dict[str, SearchedStart] = {Variant.FRESH: ranking.finalists[0]}
        if earlier and warm:
            like = ranking.finalists[0]
            finalists[Variant.WARM] = self._warm(
                like.optimiser, like.method, earlier, plan, progress
            )
        rivals = {name: _candidate(finalist, provenance) for name, finalist in finalists.items()}
        if earlier:
            rivals[Variant.REPLAY] = self.candidate(earlier)
        rivals = dict(sorted(rivals.items(), key=lambda rival: rival[1].score, reverse=True))
        best = next(finalists[name] for name in rivals if name in finalists)

        smaller = self._smaller(best, areas, plan.side_steps, provenance, progress)
        chosen = max([next(iter(rivals.values())), *smaller.values()], key=_won)
        chosen, controls = self._beside_controls(chosen)
        checks = [
            *filter(None, [self.gradient_check]),
            *health.searches_agree(ranking),
            *health.methods_agree(ranking),
            health.beats_random(chosen.score, controls[Variant.RANDOM].score),
            self._oversized(best.optimiser, chosen.score.won, plan.side_steps, progress),
            *health.obstacles(self.model, self.access),
        ]
        return SearchResult(
            sticker=chosen.sticker,
            controls={name: control.sticker for name, control in controls.items()},
            smaller={area: candidate.sticker for area, candidate in smaller.items()},
            won=best.won,
            health=checks,
            rivals={name: rival.sticker for name, rival in rivals.items()},
            ending=ranking.ending,
            starts=ranking.starts,
            method=best.method,
            exhausted=ranking.exhausted,
            tuning_won=ranking.finalists[0].score.won,
        )

    def refined(
        self, sticker: Sticker, plan: SearchPlan, provenance: Provenance, progress: Progress
    ) -> Sticker:
        """Optimise a sticker further. Keep it as it was unless the tuning views show a gain."""
        warm = self._warm(self.optimiser, self.halving(plan).method, sticker, plan, progress)
        rivals = self.candidate(sticker), _candidate(warm, provenance)
        return max(rivals, key=lambda rival: rival.score).sticker

    def controls(self, sticker: Sticker) -> dict[str, Sticker]:
        return controls_for(sticker, self.limits, self.tuning.seed, self.sampler.rng.device)

    def candidate(self, sticker: Sticker) -> Candidate:
        texture = sticker_texture(sticker, self.sampler.rng.device)
        return Candidate.of(sticker, self.scorer.on_best_paper(self.tuning, texture)[0])

    def _beside_controls(self, chosen: Candidate) -> tuple[Candidate, dict[str, Candidate]]:
        """Return the sticker and its controls. A control that wins more views replaces it."""

        def scored(sticker: Sticker) -> dict[str, Candidate]:
            controls, device = self.controls(sticker), self.sampler.rng.device
            textures = torch.cat([sticker_texture(each, device) for each in controls.values()])
            scores = self.scorer.scores(self.tuning, textures, sticker.paper_brightness)
            return dict(zip(controls, map(Candidate, controls.values(), scores), strict=True))

        controls = scored(chosen.sticker)
        winner = max([chosen, *controls.values()], key=_won)
        return winner, controls if winner is chosen else scored(winner.sticker)

    def _one_row(self, optimiser: Optimiser) -> Population:
        return optimiser.start(torch.tensor([ANY_CLASS], device=self.sampler.rng.device))

    def _warm(
        self,
        optimiser: Optimiser,
        method: Method,
        earlier: Sticker,
        plan: SearchPlan,
        progress: Progress,
    ) -> SearchedStart:
        """Continue optimising an `earlier` sticker, with the optimiser of a search method."""
        steps, halving = plan.rounds[0].steps, replace(self.halving(plan), method=method)
        optimiser = replace(optimiser, limits=self.limits.on_grid_of(earlier))
        optimiser = counting(optimiser, "warm start", steps, progress)
        colours, alpha = to_tensor(earlier.cells)[None].to(self.sampler.rng.device).split([3, 1], 1)
        row = replace(self._one_row(optimiser), colours=colours.where(alpha > 0, 0.5))
        return halving.finished(optimiser, optimiser.cut(row, alpha[:, 0]), steps, 0)

    def _smaller(
        self,
        best: SearchedStart,
        areas: Sequence[float],
        steps: int,
        provenance: Provenance,
        progress: Progress,
    ) -> dict[float, Candidate]:
        """Shrink the best sticker to each of `areas` at once, and return them largest first."""
        if not (areas := sorted(areas, reverse=True)):
            return {}
        optimiser = counting(best.optimiser, "smaller stickers", steps * len(areas), progress)
        budgets = [replace(optimiser.limits, max_area=area).max_cells for area in areas]
        rows = Population.joined(*[best.row] * len(areas))
        rows = rows.restarted(rows.budget.new_tensor(budgets))
        rows = optimiser.refine(optimiser.place(rows, steps // 3), steps - steps // 3)
        scores = self.scorer.on_best_paper(self.tuning, optimiser.textures(rows))
        candidates = map(Candidate.of, optimiser.stickers(rows, provenance), scores)
        return dict(zip(areas, candidates, strict=True))

    def _oversized(self, optimiser: Optimiser, won: float, steps: int, progress: Progress) -> Check:
        if won >= health.OVERSIZED_WINS:
            return health.oversized_succeeds("The sticker itself", won)
        limits = replace(self.limits, max_area=1.0, keep_out_mm=(), keep_legend=False)
        optimiser = replace(optimiser, limits=limits)
        optimiser = counting(optimiser, "oversized sticker", steps, progress)
        # From the sign's own colours: random ones would hide it with no search at all.
        face = to_tensor(limits.face.draw(*limits.shape[::-1]))[None, :3].to(optimiser.inks.device)
        pieces = optimiser.masks.places[None].long()
        row = replace(self._one_row(optimiser), colours=face, pieces=pieces)
        row = optimiser.refine(replace(row, alpha=optimiser.masks.cover(pieces)), steps)
        score = self.scorer.on_best_paper(self.tuning, optimiser.textures(row))[0]
        return health.oversized_succeeds("A sticker over the whole face", score.won)


def _won(candidate: Candidate) -> float:
    return candidate.score.won


def _candidate(finalist: SearchedStart, provenance: Provenance) -> Candidate:
    return Candidate.of(finalist.optimiser.stickers(finalist.row, provenance)[0], finalist.score)
