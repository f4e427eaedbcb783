"""The stages in order, and what each needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from physattack.errors import InputError, did_you_mean
from physattack.stages import asset, digital, retest, transforms
from physattack.stages.fusion import inputs as fusion_inputs
from physattack.stages.fusion import stage as fusion
from physattack.stages.patch import stage as patch
from physattack.stages.result import Facts, NotTested, StageResult
from physattack.stages.store import StageStore
from physattack.stages.validate import stage as validate
from physattack.stages.wear import inputs as wear_inputs
from physattack.stages.wear import stage as wear
from physattack.study.study import Study

Inputs = TypeVar("Inputs")


@dataclass(frozen=True)
class Stage(Generic[Inputs]):
    """`run` is handed what `inputs_of` picked and the files of the stages that it `reads`, and
    nothing else. Its cache key is made from just those.

    `version` stands for our code. Raise it when, and only when, the same inputs would give another
    result: a new version supersedes every saved result, and perhaps a printed sticker.
    `still_holds` has the last word on reuse, where a key cannot see every input.
    """

    inputs_of: Callable[[Study], Inputs | NotTested]
    run: Callable[[Inputs, StageStore], StageResult[Facts]]
    version: int
    reads: tuple[str, ...] = ()
    still_holds: Callable[[Inputs, StageStore], bool] = lambda inputs, store: True


CHAIN: dict[str, Stage[Any]] = {
    "asset": Stage(asset.inputs_of, asset.run, 3),
    "digital": Stage(digital.inputs_of, digital.run, 3),
    "transforms": Stage(transforms.inputs_of, transforms.run, 3, ("digital",)),
    "patch": Stage(patch.inputs_of, patch.run, 5, still_holds=patch.still_holds),
    "validate": Stage(validate.inputs_of, validate.run, 7, ("patch",)),
    "fusion": Stage(
        fusion_inputs.inputs_of, fusion.run, 7, ("patch", "validate"), fusion.still_holds
    ),
    "wear": Stage(wear_inputs.inputs_of, wear.run, 3),
    "retest": Stage(retest.inputs_of, retest.run, 4, ("patch", "validate")),
}


def with_needs(names: Iterable[str]) -> list[str]:
    """Those stages and all that they need, in order; for none, the whole chain."""
    wanted = {name.casefold() for name in names} or set(CHAIN)
    if unknown := sorted(wanted - set(CHAIN)):
        raise InputError(f"there is no stage '{unknown[0]}'. {did_you_mean(unknown[0], CHAIN)}")
    for name in reversed(CHAIN):
        if name in wanted:
            wanted |= set(CHAIN[name].reads)
    return [name for name in CHAIN if name in wanted or name == "asset"]
