"""The stages in order, what each needs, and what its result depends on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from physattack.errors import InputError, did_you_mean
from physattack.evidence.findings import Finding
from physattack.stages import asset, digital, fusion, patch, retest, transforms, validate
from physattack.stages.driving import scenario_of, system_of
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study


@dataclass(frozen=True)
class Stage:
    """`reads` lists the stages whose files it uses; `inputs` gives all else that it depends on."""

    run: Callable[[Study, Shelf], Finding]
    inputs: Callable[[Study], Any]
    reads: tuple[str, ...] = ()


CHAIN = {
    "asset": Stage(asset.run, asset.inputs),
    "digital": Stage(digital.run, digital.inputs),
    "transforms": Stage(transforms.run, transforms.inputs, ("digital",)),
    "patch": Stage(patch.run, patch.inputs),
    "validate": Stage(validate.run, validate.inputs, ("patch",)),
    "fusion": Stage(fusion.run, fusion.inputs, ("patch", "validate")),
    "retest": Stage(retest.run, retest.inputs, ("patch", "validate")),
}


def with_needs(names: Iterable[str]) -> list[str]:
    """Those stages and all that they need, in order; for none, the whole chain."""
    wanted = {name.casefold() for name in names} or set(CHAIN)
    if unknown := sorted(wanted - set(CHAIN)):
        raise InputError(f"there is no stage '{unknown[0]}'. {did_you_mean(unknown[0], CHAIN)}")
    for name in reversed(CHAIN):
        wanted |= set(CHAIN[name].reads if name in wanted else ())
    return [name for name in CHAIN if name in wanted or name == "asset"]


def attack_inputs(study: Study) -> Any:
    """What every stage after `asset` depends on."""
    protocol, goal = study.protocol, study.goal
    threat = protocol.threat.model_dump(exclude={"surrogates", "boundary", "perturbation"})
    surrogates = [(s.origin.sha256, s.preprocessing, s.squeezing) for s in study.access.surrogates]
    return threat, surrogates, goal.reject_below, sorted(goal.harmful), protocol.acceptance.success


def preflight(study: Study, names: list[str]) -> None:
    """Raise now the errors that those stages would raise after minutes of work."""
    attack_inputs(study)
    if "digital" in names:
        digital.effort_of(study)
    if "transforms" in names:
        transforms.inputs(study)
    if "patch" in names and not study.sticker_obstacle:
        patch.inputs(study)
    if "fusion" in names and not fusion.obstacle(study):
        scenario_of(study), system_of(study)
    if "validate" in names:
        validate.inputs(study)
    if "retest" in names:
        retest.inputs(study)
