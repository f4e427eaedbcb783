"""The transforms stage: do pixel attacks survive pose, lighting, compression and distance?"""

from functools import partial

from physattack.evidence.pairing import paired_rates
from physattack.evidence.rates import Grade
from physattack.protocol.schema import Protocol
from physattack.stages.definition import (
    DataUse,
    Gating,
    Rates,
    ReportSection,
    Spent,
    Stage,
    counted_noun,
    short_of,
    template_beside,
)
from physattack.stages.store import StageStore
from physattack.stages.timing import Cost
from physattack.stages.transforms.settings import Transforms
from physattack.stages.transforms.stage import TransformsInputs, inputs_of, run, view, workload
from physattack.stages.unit_costs import UnitCosts


def _recount(store: StageStore, protocol: Protocol) -> Rates:
    table = store.table("transforms", "views")
    attacks = table[table["factor"] == "all"].groupby("attack", sort=False)
    every = (paired_rates(views, Grade.SIMULATED) for _, views in attacks)
    return max(every, key=lambda rates: rates["success"].value or 0)


def _effort(protocol: Protocol) -> Spent:
    settings = Transforms.of(protocol)
    return counted_noun(settings.steps, "step"), short_of(
        "transforms", settings, Transforms(), "steps"
    )


def _cost(inputs: TransformsInputs, units: UnitCosts) -> Cost:
    count = min(inputs.images.count, inputs.images.test_set.inventory.count)
    passes, access = workload(inputs, count), inputs.threat.access
    images, render = (
        units.random_images(count),
        partial(view, inputs, setting="all", rng=units.rng()),
    )
    transformed = units.views("transformed", render, images, len(images), access).of(passes)
    # Most passes apply one camera factor, so take the mean of the costs with none and with all.
    mean = (units.images(count, access).of(passes) + transformed) * 0.5
    return mean.holding(3 * units.stack_bytes(count))


STAGE = Stage(
    name="transforms",
    version=9,
    reads=("digital",),
    settings=Transforms,
    inputs=inputs_of,
    run=run,
    recount=_recount,
    cost=_cost,
    effort=_effort,
    gate=Gating(rates=("success", "error")),
    data=DataUse(data_sets=("data.test",)),
    section=ReportSection(
        question="Do they survive pose, light, compression and distance?",
        template=template_beside(__file__),
        details="Survival under each factor",
        rate_names={
            "success_plain": "Success of the plain attack",
            "success_aware": "Success of the transform-aware attack",
        },
        subject="Through a simulated camera, pixel changes succeeded in",
        alarm=None,
    ),
)
