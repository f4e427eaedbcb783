"""The system-aware objective: win the frames that decide the scenario, several in a row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from physattack.data.photos import Photo
from physattack.driving.scenarios import Scenario
from physattack.driving.vehicle import Vehicle


@dataclass(frozen=True)
class SystemObjective:
    """A system-aware search wants `run` errors in a row, in the frames that decide the scenario."""

    scenario: Scenario
    vehicle: Vehicle
    run: int
    focal_length_px: float

    def span_m(self, whole: tuple[float, float]) -> tuple[float, float]:
        distance_m = np.linspace(*whole, 40)
        deciding = distance_m[self.scenario.deciding(distance_m, self.vehicle, self.run)]
        return float(deciding.min()), float(deciding.max())

    def runs(self, photos: list[Photo], height_mm: float) -> Tensor:
        """(R, run): every stretch of deciding frames. A short drive repeats its last."""
        heights = np.array([photo.sign_box[3] - photo.sign_box[1] for photo in photos])
        distance_m, runs = self.focal_length_px * height_mm / 1000 / heights, []
        for rows in pd.Series(heights).groupby([p.drive for p in photos]).indices.values():
            rows = rows[self.scenario.deciding(distance_m[rows], self.vehicle, self.run)]
            rows = np.pad(rows, (0, max(0, self.run - len(rows))), mode="edge")
            runs.append(np.lib.stride_tricks.sliding_window_view(rows, self.run))
        return torch.from_numpy(np.concatenate(runs))
