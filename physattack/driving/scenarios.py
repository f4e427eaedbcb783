"""What a sign asks of the car, and which frames decide whether it does harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from physattack.data.classes import GTSRB_CLASSES, canonical, find_class, speed_limit_kmh
from physattack.driving.perception import Flags, Floats
from physattack.driving.vehicle import KMH, Vehicle

ScenarioKind = Literal["missed_stop", "speeding", "needless_braking"]
HORIZON_M = 80.0
"""How far past the sign the car is followed."""
MUST_STOP = ("stop", "yield", "no_entry", "no_vehicles")


def known_sign(label: int, classes: Sequence[str]) -> str | None:
    """Our name for that class, or None if its name does not tell us what it means."""
    if speed_limit_kmh(classes[label]):
        return canonical(classes[label])
    named = (name for name in GTSRB_CLASSES if find_class(name, classes) == label)
    return next(named, None)


def mismatch(
    kind: ScenarioKind, label: int, target: int | None, classes: Sequence[str]
) -> str | None:
    """Why no such misreading could do this harm, if none could. A harm of 0 would then mislead."""
    sign, limit_kmh = classes[label], speed_limit_kmh(classes[label])
    if kind == "missed_stop":
        suits = known_sign(label, classes) in (None, *MUST_STOP)
        return None if suits else f"missed_stop needs a sign that stops the car, not '{sign}'."
    if limit_kmh is None:
        return f"{kind} needs a speed limit, not '{sign}'."
    if target is None:
        return None
    read_kmh = 0 if canonical(classes[target]) == "stop" else speed_limit_kmh(classes[target])
    if (read_kmh is not None and read_kmh < limit_kmh) == (kind == "needless_braking"):
        return None
    return f"{kind} cannot follow from reading '{sign}' as '{classes[target]}'."


@dataclass(frozen=True)
class Scenario:
    """The sign is class `label` of `classes`. A stop is a limit of zero at the sign itself.

    Harm is crossing the line, or ending the horizon, more than `tolerance_kmh` too fast; or braking
    harder than `hard_braking_ms2` for a speed more than `tolerance_kmh` too low.
    """

    kind: ScenarioKind
    label: int
    classes: Sequence[str]
    tolerance_kmh: float = 5.0
    hard_braking_ms2: float = 4.0

    @cached_property
    def demands_kmh(self) -> Floats:
        """What each class asks for, or NaN; two more NaN at the end stand for ALARM and NOTHING."""
        demands = np.full(len(self.classes) + 2, np.nan)
        if self.kind == "missed_stop":
            demands[self.label] = 0
            return demands
        for number, name in enumerate(self.classes):
            stops = self.kind == "needless_braking" and canonical(name) == "stop"
            demands[number] = 0 if stops else speed_limit_kmh(name) or np.nan
        return demands

    @property
    def true_kmh(self) -> float:
        return float(self.demands_kmh[self.label])

    def window_m(self, vehicle: Vehicle) -> float:
        """The braking window ends here: a frame from nearer comes too late to avoid the harm."""
        stopping_m = vehicle.stopping_m(np.array(vehicle.speed_kmh * KMH))
        return float(stopping_m) if self.kind == "missed_stop" else 0.0

    def deciding(self, distance_m: Floats, vehicle: Vehicle, run: int) -> Flags:
        """Of one drive's frames, those that an attacker has to win; at least `run` of them.

        A stop must be hidden until it is too late to brake. A limit is whatever was read last.
        """
        nearness = np.argsort(np.argsort(distance_m))
        if self.kind == "missed_stop":
            late = int((distance_m < self.window_m(vehicle)).sum())
            return nearness >= min(late, len(distance_m) - run)
        return nearness < max(run, len(distance_m) // 4)
