"""A point on a straight road, with limits on braking and acceleration."""

from dataclasses import dataclass

import numpy as np

from physattack.driving.perception import Floats

KMH = 1 / 3.6
"""Metres per second in one km/h."""


@dataclass(frozen=True)
class Vehicle:
    """`latency_s` runs from the exposure of a frame to the brakes acting on it."""

    speed_kmh: float = 50.0
    frame_rate_hz: float = 20.0
    latency_s: float = 0.3
    braking_ms2: float = 6.0
    acceleration_ms2: float = 1.5

    @property
    def tick_s(self) -> float:
        return 1 / self.frame_rate_hz

    def advance(self, speed: Floats, wanted_ms2: Floats) -> tuple[Floats, Floats]:
        """One tick: the metres covered and the new speed. Exact for a constant acceleration."""
        acceleration = wanted_ms2.clip(-self.braking_ms2, self.acceleration_ms2)
        moving_s = np.minimum(self.tick_s, speed / np.maximum(-acceleration, 1e-12))
        moving_s = np.where(acceleration > 0, self.tick_s, moving_s)
        after = np.maximum(speed + acceleration * moving_s, 0)
        return (speed + after) / 2 * moving_s, after
