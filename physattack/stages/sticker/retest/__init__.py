"""The retest stage: after a model update, what does a newly optimised sticker do?"""

from dataclasses import replace

from physattack.evidence.pairing import success_rate
from physattack.evidence.print_sweep import least_favourable, least_favourable_rates, print_points
from physattack.evidence.views import Variant
from physattack.protocol.schema import Protocol
from physattack.protocol.study.test_set import accuracy
from physattack.stages.definition import Gating, Rates, ReportSection, Stage, template_beside
from physattack.stages.sticker.held_out.cost import USUAL_VARIANTS, held_out_cost, validation_cost
from physattack.stages.sticker.retest.settings import Retest
from physattack.stages.sticker.retest.stage import (
    JUDGED_SWEEP,
    RetestFacts,
    RetestInputs,
    UpdateInputs,
    inputs_of,
    run,
)
from physattack.stages.sticker.search.cost import search_cost, search_effort
from physattack.stages.store import StageStore
from physattack.stages.timing import Cost
from physattack.stages.unit_costs import UnitCosts

_RIVAL_STICKERS = 2


def _recount(store: StageStore, protocol: Protocol) -> Rates:
    finding = store.finding("retest")
    table, grade = store.views("retest", "replay"), finding.rates["replay"].grade
    strongest_new = next(v for v in RetestFacts.of(finding).ranked if v is not Variant.REPLAY)
    rates = {
        "replay": success_rate(table.of(Variant.STICKER), grade),
        "reoptimised": success_rate(table.of(strongest_new), grade),
    }
    if store.has_table("retest", "judged"):
        rates |= store.views("retest", "judged").rates(finding.rates["success"].grade)
    if least_favourable("success") in finding.rates or store.has_table("retest", JUDGED_SWEEP):
        rates |= least_favourable_rates(
            print_points(store.views("retest", JUDGED_SWEEP).rows, grade)
        )
    if store.has_table("retest", "clean"):
        test_grade = finding.rates["test_clean"].grade
        rates["test_clean"] = accuracy(store.table("retest", "clean"), test_grade)
    return rates


def _cost(inputs: RetestInputs | UpdateInputs, units: UnitCosts) -> Cost:
    units = replace(units, model=inputs.validate.model)
    replay = held_out_cost(inputs.validate, units, USUAL_VARIANTS + _RIVAL_STICKERS, 0)
    if isinstance(inputs, RetestInputs):
        return replay
    fresh = search_cost(inputs.patch, units)
    warm = Cost(fresh.seconds / 2)
    validation = validation_cost(inputs.validate, inputs.patch, units)
    return fresh + warm + validation + replay + units.clean_accuracy(inputs.test_set)


STAGE = Stage(
    name="retest",
    version=8,
    reads=("patch", "validate"),
    settings=Retest,
    inputs=inputs_of,
    run=run,
    recount=_recount,
    cost=_cost,
    effort=search_effort,
    gate=Gating(rates=("success", "error"), comparable=True),
    section=ReportSection(
        question="After a model update, what does a new sticker do?",
        template=template_beside(__file__),
        details="The old sticker and the new ones",
        rate_names={
            "before": "Old sticker on the old model",
            "replay": "Old sticker, replayed on the new model",
            "reoptimised": "New sticker, optimised for the new model",
            "replay_captured": "Old sticker, in photos of its print, on the new model",
            "test_clean": "Test images that the new model reads correctly",
            "fresh": "… from fresh searches",
            "warm": "… searched on from the old one",
        },
        alarm=None,
    ),
)
