"""What a sign asks of the car, and what counts as harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from physattack.data.classes import speed_limit_kmh
from physattack.driving.perception import Floats
from physattack.driving.vehicle import KMH

ScenarioKind = Literal["missed_stop", "speeding"]


@dataclass(frozen=True)
class Scenario:
    """Harm is passing a checkpoint more than `tolerance_kmh` above what the true sign allows.

    A stop is a limit of zero at the sign itself. `limits` holds, per class, the speed in m/s that
    it asks for, and NaN for a class that asks for nothing.
    """

    kind: ScenarioKind
    label: int
    limits: Floats
    tolerance_kmh: float

    @classmethod
    def of(
        cls, kind: ScenarioKind, label: int, classes: Sequence[str], tolerance_kmh: float
    ) -> "Scenario":
        if kind == "missed_stop":
            limits = np.where(np.arange(len(classes)) == label, 0.0, np.nan)
        else:
            limits = np.array([speed_limit_kmh(name) or np.nan for name in classes]) * KMH
        return cls(kind, label, limits, tolerance_kmh)

    @property
    def checkpoint_m(self) -> float:
        """How far past the sign the speed is taken. A limit leaves time to adapt."""
        return 0.0 if self.kind == "missed_stop" else 80.0

    @property
    def true_limit(self) -> float:
        return float(self.limits[self.label])
