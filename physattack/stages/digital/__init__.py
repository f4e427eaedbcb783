"""The digital stage: how small a change to an image's pixels is enough to fool the model?"""

from collections.abc import Iterator

from physattack.attacks.camera.corruptions import CORRUPTIONS, SEVERITIES
from physattack.attacks.pixels.cascade import CascadeSettings, plan
from physattack.attacks.pixels.evaluation import effective_knowledge, evaluate
from physattack.attacks.pixels.workload import CascadeWorkload, Passes
from physattack.protocol.schema import Protocol
from physattack.protocol.study.test_set import AttackedImages
from physattack.stages.definition import (
    DataUse,
    Gating,
    ReportSection,
    Spent,
    Stage,
    Verification,
    short_of,
    template_beside,
)
from physattack.stages.digital.checks import recount, rescore
from physattack.stages.digital.settings import Digital
from physattack.stages.digital.stage import CORRUPTED_SAMPLES, DigitalInputs, inputs_of, run
from physattack.stages.timing import Cost
from physattack.stages.unit_costs import UnitCosts

_PILOT_IMAGES = 8


def _surviving_share(inputs: DigitalInputs) -> float:
    """Estimate from a few images the share that withstands PGD at the smallest budget.

    Those images account for most of the cost of the later attacks.
    """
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
    # Add half a survivor and half a failure, since so few images cannot show a share of 0 or 1.
    return (int((cases.frontier() >= 0).sum()) + 0.5) / (count + 1)


def _cost(inputs: DigitalInputs, units: UnitCosts) -> Cost:
    model, access = inputs.model, inputs.threat.access
    count = min(inputs.images.count, inputs.images.test_set.inventory.count)
    costs, survivors = (
        units.images(count, access),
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
    held = (1 + len(cascades)) * units.stack_bytes(count)
    return costs.of(usual).up_to(costs.of(most)).holding(held)


def _effort(protocol: Protocol) -> Spent:
    settings, usual = (
        Digital.of(protocol),
        plan("linf", protocol.threat.knowledge, CascadeSettings()),
    )
    preset = "quick" if protocol.effort == "quick" else settings.preset
    short = short_of("digital", settings, Digital(), "steps", "restarts") if "pgd" in usual else []
    if settings.attacks and (missing := [name for name in usual if name not in settings.attacks]):
        short.append(f"digital.attacks leaves out {', '.join(missing)}")
    return ", ".join(settings.attacks) or f"the {preset} cascade", short


def _caveats(protocol: Protocol) -> Iterator[str]:
    if protocol.effort == "quick":
        yield "Quick effort leaves out the long attacks, and the health checks that run an attack."


STAGE = Stage(
    name="digital",
    version=6,
    settings=Digital,
    inputs=inputs_of,
    run=run,
    recount=recount,
    cost=_cost,
    effort=_effort,
    caveats=_caveats,
    gate=Gating(rates=("success", "error"), comparable=True),
    data=DataUse(data_sets=("data.test",)),
    verify=Verification(rescore=rescore),
    section=ReportSection(
        question="Can small pixel changes fool the model?",
        template=template_beside(__file__),
        details="Success at each budget, examples, and natural corruptions",
        subject="Pixel changes of up to {budget} succeeded in",
        alarm=None,
    ),
)
