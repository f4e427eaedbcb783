"""What safeguards and fusion policies are given, and what they give back. One entry per episode."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from physattack.driving.perception import CleanCalibration, Flags, Floats, Integers, Recordings
from physattack.driving.scenarios import Scenario
from physattack.driving.vehicle import Vehicle
from physattack.files import derive_seed


@dataclass(frozen=True)
class Episodes:
    """`per_drive` episodes of each drive. Whatever is compared shares these, and so every draw.

    With `shared_draws`, every drive meets the same speeds and the same luck with the safeguards.
    """

    drives: int
    per_drive: int
    seed: int = 0
    shared_draws: bool = False

    def __len__(self) -> int:
        return self.drives * self.per_drive

    @property
    def drive(self) -> Integers:
        return np.arange(self.drives).repeat(self.per_drive)

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, purpose))

    def stratified_sample(self, purpose: str) -> Floats:
        """From 0 to 1, one in each equal step within a drive: shares hardly move with the seed."""
        generator = self.generator(purpose)
        shape = (1 if self.shared_draws else self.drives, self.per_drive)
        steps = generator.permuted(np.broadcast_to(np.arange(self.per_drive), shape), axis=1)
        return np.resize((steps + generator.random(shape)) / self.per_drive, len(self))


@dataclass(frozen=True)
class World:
    """All that is fixed before the car sets off."""

    scenario: Scenario
    vehicle: Vehicle
    episodes: Episodes
    calibration: CleanCalibration = field(default_factory=CleanCalibration)


@dataclass(frozen=True)
class Observation:
    """One tick. Speeds that a source asks for are NaN where it says nothing, inf for "no sign".

    `label` and `confidence` are the latest frame's, `fresh` if it is new; a label of -1
    is no detection and -2 a rejected frame. `camera_kmh` is the tracker's belief, and `alarm` says
    that it has confirmed a run of rejections. `advice_kmh` has an entry per further source.
    """

    time_s: float
    gap_m: Floats
    speed_kmh: Floats
    fresh: Flags
    label: Integers
    confidence: Floats
    camera_kmh: Floats
    alarm: Flags
    advice_kmh: Mapping[str, Floats] = field(default_factory=dict)


Policy = Callable[[Observation], Floats]
"""From a tick to the speed in km/h to obey at the sign: 0 to stop, NaN to drive on."""


@dataclass(frozen=True)
class Command:
    """Meet `limit_kmh` at `offset_m` past the sign, within those bounds on braking."""

    limit_kmh: Floats
    offset_m: Floats
    conflict: Flags
    braking_ms2: Floats | float = np.inf
    jerk_ms3: Floats | float = np.inf


Advise = Callable[[Observation], tuple[Floats, Floats | float]]
"""A further source: the speed that it asks for, and how far past the sign it believes that is."""
Steer = Callable[[Command, Observation], Command]


class Safeguard:
    """A frozen dataclass of `setting`s, with whichever of these hooks it needs."""

    def rejects(self, recordings: Recordings, world: World) -> Flags | bool:
        """(drives, frames): the frames not to be believed."""
        return False

    def adviser(self, world: World) -> Advise | None:
        return None

    def steerer(self, world: World) -> Steer | None:
        return None


def setting(default: Any, allowed: tuple[Any, ...], meaning: str) -> Any:
    """A safeguard's key in the protocol. `allowed` is (lowest, highest), or its words."""
    return field(default=default, metadata={"allowed": allowed, "meaning": meaning})
