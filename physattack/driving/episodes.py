"""The closed loop, for many episodes at once: see, track, check the map, act."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import pandas as pd

from physattack.driving.perception import NOTHING, Flags, Floats, Integers, Recordings
from physattack.driving.scenarios import Scenario
from physattack.driving.tracker import Tracker
from physattack.driving.vehicle import KMH, Vehicle

_STOP_SHORT_M = 0.5
_LONGEST_S = 120.0


@dataclass(frozen=True)
class Safeguards:
    """`map_coverage` is the chance that the map holds this sign, correctly."""

    confirm_frames: int = 3
    map_coverage: float = 0.7


UNGUARDED = Safeguards(confirm_frames=1, map_coverage=0.0)


@dataclass(frozen=True)
class Episodes:
    """The random part of each episode, drawn once and shared by every variant compared."""

    drive: Integers
    speed_share: Floats
    lead_in_m: Floats
    map_luck: Floats

    @classmethod
    def draw(cls, drives: int, per_drive: int, generator: np.random.Generator) -> "Episodes":
        count = drives * per_drive
        # Evenly spaced within each drive, so that the map's share does not depend on the seed.
        luck = np.tile((np.arange(per_drive) + 0.5) / per_drive, drives)
        speeds, leads = generator.uniform(0.9, 1.1, count), generator.uniform(0, 2, count)
        return cls(np.arange(drives).repeat(per_drive), speeds, leads, luck)


def _fuse(camera: Floats, mapped: Flags, scenario: Scenario) -> Floats:
    """Where camera and map disagree, obey the more cautious."""
    return np.fmin(camera, np.where(mapped, scenario.true_limit, np.nan))


def _wanted_ms2(
    limit: Floats, speed: Floats, cruise: Floats, gap_m: Floats, tick_s: float
) -> Floats:
    """Brake evenly so as to meet a lower limit at the sign; otherwise head for the limit."""
    target = np.where(np.isnan(limit), cruise, limit)
    even = (target**2 - speed**2) / (2 * np.maximum(gap_m - _STOP_SHORT_M, 1e-3))
    direct = (target - speed) / tick_s
    return np.where(target < speed, np.maximum(even, direct), direct)


def simulate(
    recordings: Recordings,
    episodes: Episodes,
    scenario: Scenario,
    vehicle: Vehicle,
    safeguards: Safeguards,
) -> pd.DataFrame:
    """One row per episode: `group` (its drive), `speed_kmh` at the checkpoint, and `harm`."""
    drive, count = episodes.drive, len(episodes.drive)
    cruise = vehicle.speed_kmh * KMH * episodes.speed_share
    gap_m, speed = recordings.distance_m[drive, 0] + episodes.lead_in_m, cruise
    mapped = episodes.map_luck < safeguards.map_coverage
    tracker, frame = Tracker(count, safeguards.confirm_frames), np.full(count, -1)
    camera, passing = np.full(count, np.nan), np.full(count, np.nan)
    in_transit = deque([camera] * round(vehicle.latency_s * vehicle.frame_rate_hz))

    for _ in range(round(_LONGEST_S * vehicle.frame_rate_hz)):
        previous, frame = frame, recordings.latest(drive, gap_m)
        tracker.update(recordings.labels[drive, frame], frame > previous)
        asked = np.where(tracker.belief == NOTHING, np.nan, scenario.limits[tracker.belief])
        # A limit holds until the next limit; a stop holds only while the sign is believed.
        camera = np.where(np.isnan(asked), camera, asked) if scenario.kind == "speeding" else asked
        in_transit.append(camera)
        limit = _fuse(in_transit.popleft(), mapped, scenario)
        covered_m, after = vehicle.advance(
            speed, _wanted_ms2(limit, speed, cruise, gap_m, vehicle.tick_s)
        )
        to_go_m = gap_m + scenario.checkpoint_m
        share = to_go_m / np.maximum(covered_m, 1e-9)
        at_checkpoint = np.sqrt(speed**2 + (after**2 - speed**2) * share.clip(0, 1))
        passing = np.where(np.isnan(passing) & (share <= 1), at_checkpoint, passing)
        passing = np.where(np.isnan(passing) & (after == 0), 0, passing)
        gap_m, speed = gap_m - covered_m, after
        if not np.isnan(passing).any():
            break

    speed_kmh = np.where(np.isnan(passing), speed, passing) / KMH
    return pd.DataFrame({
        "group": np.array(recordings.names)[drive],
        "speed_kmh": speed_kmh,
        "harm": speed_kmh > scenario.true_limit / KMH + scenario.tolerance_kmh,
    })  # fmt: skip
