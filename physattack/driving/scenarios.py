"""What a sign asks of the car, and which frames decide whether it does harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from physattack.driving.perception import Floats
from physattack.driving.vehicle import KMH, Vehicle
from physattack.signs.catalogue import Catalogue, SignClass

ScenarioKind = Literal["missed_stop", "speeding", "needless_braking"]
HORIZON_M = 80.0
"""How far past the sign the car is followed."""
AT_THE_LINE_M = 5.0
"""A car that halts more than about its own length before a stop line has halted in the road."""


def harm_of(sign: SignClass, read_as: SignClass | None) -> ScenarioKind | None:
    """What a misreading threatens, if it is anything that we simulate. None is any other class."""
    if sign.limit_kmh is None:
        return "missed_stop" if sign.must_stop else None
    lower = read_as and read_as.demand_kmh is not None and read_as.demand_kmh < sign.limit_kmh
    return "needless_braking" if lower else "speeding"


def mismatch(kind: ScenarioKind, sign: SignClass, targets: Sequence[SignClass] = ()) -> str | None:
    """Why no such misreading could do this harm, if none could. A harm of 0 would then mislead."""
    if kind == "missed_stop":
        suits = sign.must_stop or not sign.known
        return None if suits else f"missed_stop needs a sign that stops the car, not '{sign.name}'."
    if sign.limit_kmh is None:
        hint = "" if sign.known else " If it is one, give its meaning in a catalogue."
        return f"{kind} needs a speed limit, not '{sign.name}'.{hint}"
    if not targets or any(harm_of(sign, read_as) == kind for read_as in targets):
        return None
    names = " or ".join(f"'{read_as.name}'" for read_as in targets)
    return f"{kind} cannot follow from reading '{sign.name}' as {names}."


@dataclass(frozen=True)
class Scenario:
    """The sign is class `label` of the catalogue. A stop is a limit of zero at the sign itself.

    Harm is crossing the line, or ending the horizon, more than `tolerance_kmh` too fast; or braking
    harder than `hard_braking_ms2` for a speed more than `tolerance_kmh` too low. Halting in
    the road is harm in every scenario.
    """

    kind: ScenarioKind
    label: int
    catalogue: Catalogue
    tolerance_kmh: float = 5.0
    hard_braking_ms2: float = 4.0

    @property
    def classes(self) -> Sequence[str]:
        return self.catalogue.names

    @cached_property
    def demands_kmh(self) -> Floats:
        """What each class asks for, or NaN; two more NaN at the end stand for ALARM and NOTHING."""
        demands = np.full(len(self.classes) + 2, np.nan)
        for number, sign in enumerate(self.catalogue):
            if sign.must_stop or (self.kind == "missed_stop" and number == self.label):
                demands[number] = 0
            elif self.kind != "missed_stop":
                demands[number] = sign.limit_kmh or np.nan
        return demands

    @property
    def true_kmh(self) -> float:
        return float(self.demands_kmh[self.label])

    def window_m(self, vehicle: Vehicle) -> float:
        """The braking window ends here: a frame from nearer comes too late to avoid the harm."""
        stopping_m = vehicle.stopping_m(np.array(vehicle.speed_kmh * KMH))
        return float(stopping_m) if self.kind == "missed_stop" else 0.0
