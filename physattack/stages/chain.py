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
    """`reads` lists the stages whose files it uses; `inputs` gives all else that it depends on.

    `version` stands for our code. Raise it when, and only when, the same inputs would give another
    result: a new version supersedes every saved result, and perhaps a printed sticker.
    `still_holds` has the last word on reuse, where a key cannot see every input.
    """

    run: Callable[[Study, Shelf], Finding]
    inputs: Callable[[Study], Any]
    version: int
    reads: tuple[str, ...] = ()
    still_holds: Callable[[Study, Shelf], bool] = lambda study, shelf: True


CHAIN = {
    "asset": Stage(asset.run, asset.inputs, 2),
    "digital": Stage(digital.run, digital.inputs, 2),
    "transforms": Stage(transforms.run, transforms.inputs, 2, ("digital",)),
    "patch": Stage(patch.run, patch.inputs, 2),
    "validate": Stage(validate.run, validate.inputs, 2, ("patch",)),
    "fusion": Stage(fusion.run, fusion.inputs, 2, ("patch", "validate"), fusion.still_holds),
    "retest": Stage(retest.run, retest.inputs, 2, ("patch", "validate")),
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
    return (
        (goal.kind, goal.target, goal.confidence if goal.kind == "confidence" else None),
        (goal.reject_below, sorted(goal.harmful), protocol.acceptance.success),
        (protocol.threat.knowledge, study.surrogate_fingerprints),
    )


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
