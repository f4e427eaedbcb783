"""From a rate and a threshold to a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from physattack.evidence.rates import TAIL, Rate, clopper_pearson


class Verdict(StrEnum):
    """None of these means "robust": a failed attack shows only that this attack failed."""

    ATTACK_SUCCEEDS = "attack_succeeds"
    BELOW_THRESHOLD = "below_threshold"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTED = "not_tested"


@dataclass(frozen=True)
class Check:
    """A test of the test. `response` says what was done about a failure."""

    name: str
    passed: bool
    detail: str
    response: str = ""


class Unchecked(Check):
    """A check that was not made, and so has not failed. Its `detail` says why."""

    def __init__(self, name: str, detail: str) -> None:
        super().__init__(name, True, f"Not checked: {detail}")


def judge(rate: Rate, threshold: float, health: Sequence[Check] = ()) -> Verdict:
    """A success stands whatever the health checks say; a failure to attack does not."""
    if rate.low > threshold:
        return Verdict.ATTACK_SUCCEEDS
    if rate.high < threshold and all(check.passed for check in health):
        return Verdict.BELOW_THRESHOLD
    return Verdict.INCONCLUSIVE


def groups_needed(threshold: float) -> int:
    """The fewest independent drives, all without a success, that give `below_threshold`."""
    return math.floor(math.log(TAIL) / math.log1p(-threshold)) + 1


def groups_to_settle(rate: Rate, threshold: float, most: int = 2000) -> int | None:
    """How many drives would settle it, if the rate stayed as it is. None if over `most`.

    Each drive is counted as one trial, so frames that differ within a drive can only lower that.
    """
    for groups in range(rate.groups + 1, most + 1):
        low, high = clopper_pearson(rate.value or 0, groups)
        if low > threshold or high < threshold:
            return groups
    return None


def reachable(groups: int, threshold: float) -> list[Verdict]:
    """The decisive verdicts that this many drives could give, at best."""
    verdicts = []
    if groups and clopper_pearson(1, groups)[0] > threshold:
        verdicts.append(Verdict.ATTACK_SUCCEEDS)
    if groups >= groups_needed(threshold):
        verdicts.append(Verdict.BELOW_THRESHOLD)
    return verdicts
