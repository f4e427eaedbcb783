"""How many views a sticker search renders, for a dry run."""

from dataclasses import dataclass

from physattack.stages.patch.inputs import PatchInputs
from physattack.stickers.plans import Round, SearchPlan
from physattack.stickers.random_search import TRIALS_PER_STEP
from physattack.stickers.targets import SCOUTING_VIEWS

_ALWAYS_SCORED = 5
"""Passes over the tuning views: the bare sign, the sticker, its controls, and one check."""
_SCORED_PER_AREA = 3


@dataclass(frozen=True)
class PatchWorkload:
    """Gradient views take a forward and a backward pass; scored views only a forward one.

    The least is for a first search that clearly wins, and the most for the whole budget.
    """

    least_gradient_views: int
    most_gradient_views: int
    least_scored_views: int
    most_scored_views: int


def _views_of(round_: Round, plan: SearchPlan) -> int:
    trials = round_.starts * round_.trial_steps * plan.trial_views
    return trials + round_.finalists * (round_.steps - round_.trial_steps) * plan.views


def workload(inputs: PatchInputs) -> PatchWorkload:
    plan, areas = inputs.plan, len(inputs.curve)
    if inputs.given:
        scored = _ALWAYS_SCORED * plan.tuning_views
        return PatchWorkload(0, 0, scored, scored)
    first, later = plan.rounds[0], plan.rounds[1:]
    warm_steps = first.steps if inputs.baseline else 0
    least = _views_of(first, plan) + (areas * plan.side_steps + warm_steps) * plan.views
    least_scored = plan.tuning_views * (_ALWAYS_SCORED + first.starts + _SCORED_PER_AREA * areas)

    targets = min(plan.scouted, len(inputs.model.classes) - 1)
    scouting = targets * plan.scouting_steps * plan.trial_views
    oversized = plan.side_steps * plan.views
    most = least + scouting + oversized + sum(_views_of(round_, plan) for round_ in later)
    judged = sum(round_.starts + round_.finalists for round_ in later)
    most_scored = least_scored + targets * SCOUTING_VIEWS + judged * plan.tuning_views

    if inputs.threat.access.logits(inputs.model) is None:
        least_scored += TRIALS_PER_STEP * least
        return PatchWorkload(0, 0, least_scored, most_scored + TRIALS_PER_STEP * most)
    return PatchWorkload(least, most, least_scored, most_scored)
