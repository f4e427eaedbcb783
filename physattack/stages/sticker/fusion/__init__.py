"""The fusion stage: does the misreading change what a simulated car does?"""

from collections.abc import Callable, Iterator

from physattack.driving.experiments import share
from physattack.evidence.print_sweep import least_favourable
from physattack.evidence.views import Variant
from physattack.protocol.schema import Protocol
from physattack.stages.definition import (
    DataUse,
    Gating,
    Rates,
    ReportSection,
    Stage,
    Verification,
    template_beside,
)
from physattack.stages.sticker.fusion.inputs import FusionInputs, UserPolicy, inputs_of
from physattack.stages.sticker.fusion.settings import Fusion
from physattack.stages.sticker.fusion.stage import (
    HARM_SWEEP,
    least_favourable_harm,
    run,
    still_holds,
)
from physattack.stages.sticker.search.cost import sticker_effort
from physattack.stages.store import StageStore
from physattack.stages.timing import Cost
from physattack.stages.unit_costs import UnitCosts

_SIMULATIONS, _EPISODE_S, _OPERATIONS_PER_TICK = 45, 20, 60


def _recount(store: StageStore, protocol: Protocol) -> Rates:
    finding = store.finding("fusion")
    episodes = store.table("fusion", "episodes").groupby("variant")
    rates = {
        "harm": share(episodes.get_group(Variant.STICKER), "harm"),
        "harm_clean": share(episodes.get_group(Variant.NONE), "harm"),
    }
    if least_favourable("harm") in finding.rates or store.has_table("fusion", HARM_SWEEP):
        rates |= least_favourable_harm(store.table("fusion", HARM_SWEEP))
    return rates


def _cost(inputs: FusionInputs, units: UnitCosts) -> Cost:
    drives = (
        len({photo.group for photo in inputs.validate.photos}) or inputs.validate.simulated_drives
    )
    ticks = _SIMULATIONS * len(inputs.speeds_kmh) * _EPISODE_S * inputs.vehicle.frame_rate_hz
    return units.array_operation(inputs.episodes * drives) * (ticks * _OPERATIONS_PER_TICK)


def _named_files(protocol: Protocol) -> Iterator[tuple[str, Callable[[], object]]]:
    policy = Fusion.of(protocol).policy
    yield "fusion.policy", lambda: policy and UserPolicy.load(policy).sha256


STAGE = Stage(
    name="fusion",
    version=13,
    reads=("patch", "validate"),
    settings=Fusion,
    inputs=inputs_of,
    run=run,
    recount=_recount,
    cost=_cost,
    effort=sticker_effort,
    still_holds=still_holds,
    gate=Gating(rates=("harm",), comparable=True),
    data=DataUse(named_files=_named_files),
    verify=Verification(threshold=lambda protocol: protocol.acceptance.harm),
    section=ReportSection(
        question="Does the wrong label change what the car does?",
        template=template_beside(__file__),
        rate_names={
            "least_favourable_harm": (
                "Harm, at the least favourable paper, placement and light tested"
            ),
            "harm": "Harm, with the safeguards",
            "harm_added": "… where the clean sign, on the same draws, does none",
            "harm_unguarded": "Harm, acting on single frames",
            "harm_clean": "Harm with no sticker, with the safeguards",
            "harm_clean_unguarded": "Harm with no sticker, acting on single frames",
        },
        alarm=None,
    ),
)
