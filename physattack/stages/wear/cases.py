"""From the wear stage's table of views to its rates. `verify` counts them again the same way."""

from collections.abc import Sequence

import pandas as pd

from physattack.evidence.findings import Legend
from physattack.evidence.pairing import paired_rates, success_rate
from physattack.evidence.rates import Grade, Rate, rate_of
from physattack.stages.result import Facts

RANDOM, WORST = "random", "worst"


class WorstPlacement(Facts):
    """`searched` is the share of the search split's views that it won, which chose it."""

    success: Rate
    searched: float
    legend: Legend
    read_as: str | None


class WearCase(Facts):
    """`hides_legend` is the share of random placements that do. `legend_kept` counts the others.

    There is no `worst` where the legend had to be kept and the damage found no room.
    """

    kind: str
    coverage: float
    random: Rate
    hides_legend: Rate
    legend_kept: Rate
    worst: WorstPlacement | None

    @property
    def success(self) -> Rate:
        """At whichever placement does more harm."""
        return self.worst.success if self.worst and self.harmful_placement == WORST else self.random

    @property
    def harmful_placement(self) -> str:
        """Random placements can do more harm than the one that the search chose."""
        searched = self.worst and (self.worst.success.value or 0) >= (self.random.value or 0)
        return WORST if searched else RANDOM


class WearFacts(Facts):
    """`deciding` indexes the `cases`, and may be so `at_random`. `sheet` names the pictures."""

    cases: list[WearCase]
    deciding: int
    keep_legend: bool
    sheet: list[str]
    at_random: bool = False

    @property
    def placement(self) -> str:
        return RANDOM if self.at_random or not self.cases[self.deciding].worst else WORST


def views_of(table: pd.DataFrame, kind: str, coverage: float, placement: str) -> pd.DataFrame:
    case = (table["kind"] == kind) & (table["coverage"] == coverage)
    return table[case & (table["placement"] == placement)]


def random_rates(views: pd.DataFrame, grade: Grade) -> dict[str, Rate]:
    return {
        "random": success_rate(views, grade),
        "hides_legend": rate_of(views["hides_legend"], views["group"], grade),
        "legend_kept": success_rate(views[~views["hides_legend"]], grade),
    }


def deciding_rates(
    table: pd.DataFrame, case: WearCase, placement: str, grade: Grade
) -> dict[str, Rate]:
    """The case at that placement, and as its control the same case at random ones."""
    at_random = views_of(table, case.kind, case.coverage, RANDOM)
    worst = views_of(table, case.kind, case.coverage, placement)
    return paired_rates(worst, grade) | {
        "random_placement": success_rate(at_random, grade),
        "all_random_damage": success_rate(table[table["placement"] == RANDOM], grade),
    }


def every_rate(cases: Sequence[WearCase]) -> list[tuple[str, Rate]]:
    """Each with its name in words."""
    named = []
    for case in cases:
        name = f"{case.kind} on {100 * case.coverage:g}% of the face"
        named.append((f"{name}, at random", case.random))
        if case.worst:
            named.append((f"{name}, at its worst placement", case.worst.success))
    return named
