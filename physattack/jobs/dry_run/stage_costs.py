"""What each stage costs: how much work it does, times what a unit of that work takes here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from physattack.attacks.cascade import CascadeSettings
from physattack.attacks.evaluation import effective_knowledge, evaluate
from physattack.attacks.workload import CascadeWorkload, Passes
from physattack.camera.corruptions import CORRUPTIONS, SEVERITIES
from physattack.data.image_stacks import MOST_BYTES_IN_MEMORY
from physattack.jobs.dry_run.timing import Cost, Timings
from physattack.jobs.dry_run.unit_costs import UnitCosts, ViewCosts
from physattack.models.classifier import Classifier
from physattack.runs.planning import RunPlan
from physattack.stages import transforms
from physattack.stages.asset import AssetInputs
from physattack.stages.digital import CORRUPTED_SAMPLES, DigitalInputs
from physattack.stages.fusion.inputs import FusionInputs
from physattack.stages.patch.inputs import PatchInputs
from physattack.stages.patch.workload import workload
from physattack.stages.retest import RetestInputs, UpdateInputs
from physattack.stages.validate.inputs import ValidateInputs
from physattack.stages.wear.inputs import WearInputs
from physattack.stages.wear.stage import SCREENING_VIEWS, compared_views
from physattack.study.test_set import AttackedImages, TestSet

_PILOT_IMAGES = 8
_USUAL_VARIANTS = 4  # no sticker, the sticker and its two controls
_FURTHER_SETTINGS = 8  # of paper and placement, at which validation scores the sticker
_RIVAL_STICKERS, _WEAR_FINALISTS = 2, 4
_COMPOSITE_IN_SHOTS = 0.3
_SIMULATIONS, _EPISODE_S, _OPERATIONS_PER_TICK = 90, 20, 60


@dataclass(frozen=True)
class StageCost:
    """`usual` is for attacks that meet no doubt, and `most` for those that escalate in full."""

    usual: Cost = field(default_factory=Cost)
    most: Cost = field(default_factory=Cost)

    @classmethod
    def fixed(cls, cost: Cost) -> "StageCost":
        return cls(cost, cost)

    def __add__(self, other: "StageCost") -> "StageCost":
        return StageCost(self.usual + other.usual, self.most + other.most)


def _priced(passes: Passes, costs: ViewCosts) -> Cost:
    return costs.gradient * passes.gradient + costs.scored * passes.scored


def _stack_bytes(model: Classifier, count: int) -> int:
    return min(MOST_BYTES_IN_MEMORY, 3 * count * math.prod(model.preprocessing.size))


def _clean_accuracy(test_set: TestSet, units: UnitCosts) -> StageCost:
    per_image = units.decoded_photo(test_set) + units.scored_image()
    return StageCost.fixed(per_image * test_set.inventory.count)


def _asset(inputs: AssetInputs, plan: RunPlan, timings: Timings) -> StageCost:
    return _clean_accuracy(inputs.test_set, UnitCosts(inputs.model, timings))


def _surviving_share(inputs: DigitalInputs) -> float:
    """Of a few images, those that withstand PGD at the smallest budget. Only they cost much."""
    model, threat, spec = inputs.model, inputs.threat, inputs.curves[0]
    if effective_knowledge(model, threat.access) != "white_box":
        return 1.0
    count = min(_PILOT_IMAGES, inputs.images.count, 2 * model.batch)
    samples, _ = AttackedImages(inputs.images.test_set, count).scored(model)
    cases = evaluate(
        model, samples, spec.budgets[:1], threat.rng(model.device, "dry run"), threat.goal,
        access=threat.access, effort=CascadeSettings(restarts=1, attacks=("pgd",)),
        check_health=False,
    ).cases  # fmt: skip
    # Half an image each way, since so few cannot show that none survives.
    return (int((cases.frontier() >= 0).sum()) + 0.5) / (count + 1)


def _digital(inputs: DigitalInputs, plan: RunPlan, timings: Timings) -> StageCost:
    model, access = inputs.model, inputs.threat.access
    count = min(inputs.images.count, inputs.images.test_set.inventory.count)
    costs, survivors = (
        UnitCosts(model, timings).images(count, access),
        count * _surviving_share(inputs),
    )
    cascades = [
        CascadeWorkload(
            spec.norm, effective_knowledge(model, access), inputs.cascade, access.queries,
            len(spec.budgets), count, survivors,
        )
        for spec in inputs.curves
    ]  # fmt: skip
    corrupted = len(CORRUPTIONS) * len(SEVERITIES) * min(count, CORRUPTED_SAMPLES)
    usual = sum((cascade.usual for cascade in cascades), Passes(scored=count + corrupted))
    most = sum((cascade.escalation for cascade in cascades), usual)
    held = (1 + len(cascades)) * _stack_bytes(model, count)
    return StageCost(_priced(usual, costs).holding(held), _priced(most, costs).holding(held))


def _transforms(inputs: transforms.TransformsInputs, plan: RunPlan, timings: Timings) -> StageCost:
    units = UnitCosts(inputs.model, timings)
    count = min(inputs.images.count, inputs.images.test_set.inventory.count)
    passes = transforms.workload(inputs, count)
    # Most passes go through a single factor, which costs between none and all of them.
    plain = _priced(passes, units.images(count, inputs.threat.access))
    transformed = _priced(passes, units.transformed_images(inputs))
    return StageCost.fixed(
        ((plain + transformed) * 0.5).holding(3 * _stack_bytes(inputs.model, count))
    )


def _patch(inputs: PatchInputs, plan: RunPlan, timings: Timings) -> StageCost:
    units, views = UnitCosts(inputs.model, timings), workload(inputs)
    photos, costs = inputs.photos.search + inputs.photos.tuning, units.sticker_views(inputs)
    aligning = units.aligned_photo(photos, inputs.sign.face) * len(photos)
    return StageCost(
        aligning + _priced(Passes(views.least_gradient_views, views.least_scored_views), costs),
        aligning + _priced(Passes(views.most_gradient_views, views.most_scored_views), costs),
    )


def _held_out(inputs: ValidateInputs, timings: Timings, deciding: int, beside: int) -> StageCost:
    """For so many variants on the `deciding` views, and on simulated drives `beside` real ones."""
    units = UnitCosts(inputs.model, timings)
    scored, shot = units.scored_image(), units.simulated_shot(inputs)
    captured = inputs.captures.rows(inputs.captures.judged) if inputs.captures else []
    real = len(inputs.photos) + sum(row.sticker == "none" for row in captured)
    simulated = inputs.simulated_drives * inputs.frames * (beside if real else deciding)
    return StageCost.fixed(
        units.aligned_photo(inputs.photos, inputs.sign.face) * real
        + (shot * _COMPOSITE_IN_SHOTS + scored) * (real * deciding + len(captured))
        + (shot + scored) * simulated
    )


def _validation(inputs: ValidateInputs, search: PatchInputs, timings: Timings) -> StageCost:
    smaller = 0 if search.given else 2 * len(search.curve)
    deciding = _USUAL_VARIANTS + smaller + _FURTHER_SETTINGS
    return _held_out(inputs, timings, deciding, _USUAL_VARIANTS)


def _validate(inputs: ValidateInputs, plan: RunPlan, timings: Timings) -> StageCost:
    search = plan.inputs["patch"]
    assert isinstance(search, PatchInputs)
    return _validation(inputs, search, timings)


def _fusion(inputs: FusionInputs, plan: RunPlan, timings: Timings) -> StageCost:
    study = plan.study
    real_drives = {photo.drive for photo in study.drives.of(study.judged)}
    episodes = inputs.episodes * (len(real_drives) or study.protocol.validation.simulated_drives)
    ticks = _SIMULATIONS * _EPISODE_S * inputs.vehicle.frame_rate_hz
    operation = UnitCosts(study.model, timings).array_operation(episodes)
    return StageCost.fixed(operation * (ticks * _OPERATIONS_PER_TICK))


def _wear(inputs: WearInputs, plan: RunPlan, timings: Timings) -> StageCost:
    units, search = UnitCosts(inputs.model, timings), plan.inputs["patch"]
    assert isinstance(search, PatchInputs)
    finalists = _WEAR_FINALISTS * compared_views(inputs)
    searched = units.sticker_views(search).scored * (
        inputs.placements * SCREENING_VIEWS + finalists
    )
    photos = len(inputs.held_out) or inputs.most_photos
    damaged = (units.sticker_views(search).scored + units.scored_image()) * (2 * photos)
    return StageCost.fixed((searched + damaged) * len(inputs.cases))


def _retest(inputs: RetestInputs | UpdateInputs, plan: RunPlan, timings: Timings) -> StageCost:
    replay = _held_out(inputs.validate, timings, _USUAL_VARIANTS + _RIVAL_STICKERS, 0)
    if isinstance(inputs, RetestInputs):
        return replay
    search = _patch(inputs.patch, plan, timings)
    # Beside the fresh search, the old sticker is searched on from.
    search = replace(search, usual=search.usual * 1.5) + StageCost(most=search.usual * 0.5)
    clean = _clean_accuracy(inputs.test_set, UnitCosts(inputs.validate.model, timings))
    return search + _validation(inputs.validate, inputs.patch, timings) + replay + clean


STAGE_COSTS: dict[str, Callable[[Any, RunPlan, Timings], StageCost]] = {
    "asset": _asset,
    "digital": _digital,
    "transforms": _transforms,
    "patch": _patch,
    "validate": _validate,
    "fusion": _fusion,
    "wear": _wear,
    "retest": _retest,
}
