"""About how many model passes a cascade takes, for progress and for a dry run.

Attacks stop early and skip images, so these are typical counts on GTSRB models, and no bounds.
"""

from dataclasses import dataclass

from physattack.attacks.cascade import DLR_ROUNDS, CascadeSettings, plan
from physattack.attacks.health import LONGER_STEPS, PROBE_QUERIES, PROBE_SAMPLES
from physattack.attacks.runner import RIVALS, Knowledge

_REACHED_BY_APGD, _REACHED_BY_DLR = 0.6, 0.2
"""The shares of the survivors that come near enough for the default cascade to go on with them."""
_STEPS_TO_FALL = 2  # of an attack at a budget that the image does not withstand
_RANKING_PASSES, _ROUNDING_PASSES = 5 * RIVALS, 14


@dataclass(frozen=True)
class Passes:
    """Images sent through the model for a gradient, and images that are only scored."""

    gradient: float = 0
    scored: float = 0

    def __add__(self, other: "Passes") -> "Passes":
        return Passes(self.gradient + other.gradient, self.scored + other.scored)


@dataclass(frozen=True)
class CascadeWorkload:
    """Of the `eligible` images, the `survivors` withstand the smallest of so many `budgets`."""

    norm: str
    knowledge: Knowledge
    settings: CascadeSettings
    queries: int
    budgets: int
    eligible: float
    survivors: float

    def _attack(self, name: str) -> Passes:
        settings, eligible, survivors = self.settings, self.eligible, self.survivors
        selective = settings.preset == "default" and not settings.attacks
        if name in ("square", "rays"):
            return Passes(scored=self.queries * (0.9 * survivors + 0.1 * eligible))
        if name in ("fmn", "cw", "sigma_zero"):
            return Passes(
                settings.steps_of(name, self.norm) * eligible, _ROUNDING_PASSES * eligible
            )
        if name == "transfer":
            return Passes(settings.steps_of(name, self.norm) * self.budgets * eligible)
        if name == "fgsm":
            return Passes(_STEPS_TO_FALL * self.budgets * eligible, self.budgets * eligible)
        if name == "pgd":
            steps: float = (settings.steps + 1) * settings.restarts
        elif name == "apgd_ce":
            steps = settings.steps_of(name, self.norm) * (_REACHED_BY_APGD if selective else 1)
        else:
            rounds = sum(steps for _, steps, _ in DLR_ROUNDS)
            steps = 100 * RIVALS if settings.preset == "thorough" else rounds
            steps = _RANKING_PASSES + steps * (_REACHED_BY_DLR if selective else 1)
        return Passes(steps * survivors, survivors)

    def _health_checks(self) -> Passes:
        probed = min(PROBE_SAMPLES, self.eligible)
        if self.knowledge != "white_box":
            return Passes()
        if self.settings.quick or self.norm == "l0":
            return Passes(probed, probed)
        longer = 2 * LONGER_STEPS * min(PROBE_SAMPLES // 2, self.survivors)
        queries = PROBE_QUERIES * min(PROBE_SAMPLES, self.survivors) * (self.norm == "linf")
        return Passes(12 * probed + longer, 3 * probed + queries)

    @property
    def usual(self) -> Passes:
        """Where every health check passes."""
        noise = Passes(scored=self.budgets * self.eligible)
        attacks = map(self._attack, plan(self.norm, self.knowledge, self.settings))
        return sum(attacks, noise + self._health_checks())

    @property
    def escalation(self) -> Passes:
        """What failed health checks can add."""
        if self.settings.quick or self.norm == "l0" or self.knowledge in ("labels", "transfer"):
            return Passes()
        if self.knowledge == "scores":
            return self._attack("rays")
        climbs = Passes((100 + sum(steps for _, steps, _ in DLR_ROUNDS)) * self.survivors)
        return climbs + self._attack("square") if self.norm == "linf" else climbs
