"""The asset stage: how well does the model do with no attack, and what can the data decide?"""

from collections.abc import Iterator

from physattack.evidence.rates import Grade
from physattack.protocol.schema import Protocol
from physattack.protocol.study.test_set import accuracy
from physattack.stages.asset.stage import AssetInputs, inputs_of, require_splits, run
from physattack.stages.definition import (
    DataUse,
    Gating,
    Rates,
    ReportSection,
    Stage,
    Verification,
    template_beside,
)
from physattack.stages.digital.settings import Digital
from physattack.stages.store import StageStore
from physattack.stages.timing import Cost
from physattack.stages.unit_costs import UnitCosts


def _recount(store: StageStore, protocol: Protocol) -> Rates:
    table = store.table("asset", "clean")
    drawn = not protocol.data.test and table["file"].str.fullmatch(r"drawn .* \d+").all()
    return {"clean": accuracy(table, Grade.SIMULATED if drawn else Grade.DIGITAL)}


def _cost(inputs: AssetInputs, units: UnitCosts) -> Cost:
    require_splits(inputs)  # a dry run refuses what the run would
    return units.clean_accuracy(inputs.test_set)


def _unused_keys(protocol: Protocol) -> Iterator[str]:
    threat = protocol.threat
    if threat.surrogates and threat.knowledge != "transfer":
        yield "threat.surrogates is set, but only transfer knowledge uses it."
    if threat.target and "targeted" not in (threat.goal, *Digital.of(protocol).goals):
        yield f"threat.target is set, but the goal is {threat.goal}."


STAGE = Stage(
    name="asset",
    version=6,
    inputs=inputs_of,
    run=run,
    recount=_recount,
    cost=_cost,
    caveats=_unused_keys,
    gate=Gating(rates=()),
    data=DataUse(data_sets=("data.test", "data.tracks", "data.frames")),
    verify=Verification(threshold=lambda protocol: None),
    section=ReportSection(
        question="What is protected, and how well does it work with no attack?",
        template=template_beside(__file__),
        details="The threat model, the harm, and what this much data can decide",
        alarm=None,
    ),
)
