"""Recorded drives, replayed by distance: what the camera reports depends on where the car is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from physattack.evidence.pairing import Outcome

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
NOTHING = -1
"""The label of a rejected frame, and the belief before any track is confirmed."""


@dataclass(frozen=True)
class Recordings:
    """(drives, frames), far to near. Short drives are padded with a distance of -inf."""

    names: tuple[str, ...]
    distance_m: Floats
    labels: Integers

    @classmethod
    def from_frames(cls, frames: pd.DataFrame) -> "Recordings":
        """From one variant's rows of a validation table, in the order they were recorded."""
        drives = list(frames.groupby("group"))
        shape = (len(drives), max(len(rows) for _, rows in drives))
        distance_m, labels = np.full(shape, -np.inf), np.full(shape, NOTHING)
        for i, (_, rows) in enumerate(drives):
            read = rows["predicted"].where(rows["attacked"] != Outcome.REJECTED, NOTHING).to_numpy()
            receding = rows["distance_m"].iloc[0] < rows["distance_m"].iloc[-1]
            # Inferred distances jitter. Sorting them alone keeps the labels' order and their runs.
            distance_m[i, : len(rows)] = np.sort(rows["distance_m"].to_numpy())[::-1]
            labels[i, : len(rows)] = read[::-1] if receding else read
        return cls(tuple(str(name) for name, _ in drives), distance_m, labels)

    def latest(self, drive: Integers, distance_m: Floats) -> Integers:
        """Per episode, the last frame that the car has driven past; -1 before the first."""
        return np.asarray((self.distance_m[drive] >= distance_m[:, None]).sum(1) - 1)
