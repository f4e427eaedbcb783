"""The wear stage: does ordinary damage to a sign, with no attacker, fool the model?"""

from collections.abc import Iterator

from physattack.evidence.findings import Finding
from physattack.evidence.pairing import success_rate
from physattack.evidence.rates import agree, whole_percent
from physattack.protocol.schema import Protocol
from physattack.stages.definition import (
    DataUse,
    Gating,
    Rates,
    ReportSection,
    Spent,
    Stage,
    Verification,
    counted_noun,
    short_of,
    template_beside,
)
from physattack.stages.sticker.search.cost import sticker_views
from physattack.stages.store import StageStore
from physattack.stages.timing import Cost
from physattack.stages.unit_costs import UnitCosts
from physattack.stages.wear.cases import RANDOM, WORST, WearFacts, deciding_rates, views_of
from physattack.stages.wear.inputs import WearInputs, inputs_of
from physattack.stages.wear.settings import Wear
from physattack.stages.wear.stage import SCREENING_VIEWS, compared_views, run

_FINALISTS = 4


def _recount(store: StageStore, protocol: Protocol) -> Rates:
    finding = store.finding("wear")
    facts, grade = WearFacts.of(finding), finding.rates["success"].grade
    return deciding_rates(
        store.table("wear", "views"), facts.cases[facts.deciding], facts.placement, grade
    )


def _miscounts(store: StageStore) -> Iterator[str]:
    table = store.table("wear", "views")
    for case in store.result("wear", WearFacts).facts.cases:
        stated = {RANDOM: case.random} | ({WORST: case.worst.success} if case.worst else {})
        for placement, rate in stated.items():
            ours = success_rate(views_of(table, case.kind, case.coverage, placement), rate.grade)
            if not agree(ours, rate):
                yield f"{case.kind} at {placement} placement is {ours} in the tables"


def _effort(protocol: Protocol) -> Spent:
    settings = Wear.of(protocol)
    spent = f"{counted_noun(settings.placements, 'placement')} for each kind and coverage"
    return spent, short_of("wear", settings, Wear(), "placements")


def _caveats(protocol: Protocol) -> Iterator[str]:
    if left_out := [kind for kind in Wear().kinds if kind not in Wear.of(protocol).kinds]:
        yield f"wear.kinds leaves out {', '.join(left_out)}."


def _cost(inputs: WearInputs, units: UnitCosts) -> Cost:
    view = sticker_views(units.planned["patch"], units).scored
    searched = view * (inputs.placements * SCREENING_VIEWS + _FINALISTS * compared_views(inputs))
    damaged = (view + units.scored_image()) * (2 * (len(inputs.held_out) or inputs.most_photos))
    return (searched + damaged) * len(inputs.cases)


def _alarm(finding: Finding) -> str:
    facts, success = WearFacts.of(finding), whole_percent(finding.rates["success"])
    case = facts.cases[facts.deciding]
    said = f"With no attacker, damage ({case.kind}) fools the model in {success} of views"
    if facts.placement == RANDOM:
        return f"{said}, at random placements"
    return f"{said} at the worst placement found, and in {whole_percent(case.random)} at random"


def _advice(finding: Finding) -> str:
    facts = WearFacts.of(finding)
    case = facts.cases[facts.deciding]
    return (
        f"Train on damaged signs, such as with {case.kind} over {whole_percent(case.coverage)} of "
        "the face."
    )


STAGE = Stage(
    name="wear",
    version=9,
    settings=Wear,
    inputs=inputs_of,
    run=run,
    recount=_recount,
    cost=_cost,
    effort=_effort,
    caveats=_caveats,
    gate=Gating(rates=("success", "error")),
    data=DataUse(scores_held_out=True),
    verify=Verification(miscounts=_miscounts),
    section=ReportSection(
        question="Does ordinary damage, with no attacker, fool the model?",
        template=template_beside(__file__),
        details="Each kind of damage, and what the model saw",
        rate_names={
            "random_placement": "Control: the same damage at random placements",
            "all_random_damage": "Every kind and coverage, at random placements",
        },
        subject="The worst ordinary damage succeeded in",
        alarm=_alarm,
        advice=_advice,
    ),
)
