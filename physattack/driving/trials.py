"""The same episodes with and without the sticker, and with one thing changed at a time."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from physattack.driving.episodes import System, simulate
from physattack.driving.interface import Command, Observation, Safeguard, World
from physattack.driving.outcomes import changed_action
from physattack.driving.perception import ALARM, Recordings
from physattack.driving.safeguards import SAFEGUARDS
from physattack.driving.scenarios import HORIZON_M
from physattack.evidence.rates import Grade, Rate, clopper_pearson, rate_of

FUNNEL = ("wrong_frames", "wrong_track", "accepted", "changed_action", "harm")
_MEASURES = {
    "missed_stop": ("overrun_m", "line_speed_kmh", "peak_braking_ms2"),
    "speeding": ("over_limit_s", "over_limit_kmh", "peak_braking_ms2"),
    "needless_braking": ("peak_braking_ms2", "end_speed_kmh"),
}
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_SPEEDS = (0.6, 0.8, 1.0, 1.2, 1.4)


@dataclass(frozen=True)
class Trial:
    """`stickered` and `clean` pair up drive by drive. Only `counted` drives give rates."""

    stickered: Recordings
    clean: Recordings
    world: World
    system: System
    counted: tuple[str, ...] | None = None

    def having(self, **changes: Safeguard | None) -> "Trial":
        return replace(self, system=self.system.having(**changes))

    def with_setting(self, name: str, **values: float) -> "Trial":
        """That safeguard switched on, if it is not, and with those settings."""
        guard: Any = self.system.safeguards.get(name) or SAFEGUARDS[name]()
        return self.having(**{name: replace(guard, **values)})

    def episodes(self, clean: bool = False) -> pd.DataFrame:
        table = simulate(self.clean if clean else self.stickered, self.world, self.system)
        drive = self.world.episodes.drive
        table = table.assign(
            drive=np.array(self.stickered.names)[drive],
            group=np.array(self.stickered.groups)[drive],
        )
        return table if self.counted is None else table[table["drive"].isin(self.counted)]

    def harm(self, clean: bool = False) -> Rate:
        return share(self.episodes(clean), "harm")


def share(episodes: pd.DataFrame, event: str) -> Rate:
    """Its interval is at least that of one trial per real drive.

    A share that our own dice produce, such as the map's, makes drives agree and is no evidence.
    """
    rate = rate_of(episodes[event], episodes["group"], Grade.SIMULATED)
    low, high = clopper_pearson(rate.value or 0, rate.groups)
    return replace(rate, low=min(low, rate.low), high=max(high, rate.high))


def funnel(stickered: pd.DataFrame, clean: pd.DataFrame) -> list[dict[str, Any]]:
    stickered = stickered.assign(changed_action=changed_action(stickered, clean))
    return [
        {
            "step": step,
            "sticker": asdict(share(stickered, step)),
            "clean": asdict(share(clean, step)) if step in clean else None,
        }
        for step in FUNNEL
    ]


def measures(trial: Trial, stickered: pd.DataFrame, clean: pd.DataFrame) -> list[dict[str, Any]]:
    """Each physical outcome: its median in the harmful episodes, and its extremes."""

    def spread(values: pd.Series) -> list[float] | None:
        return values.quantile([0, 0.5, 1]).round(1).abs().tolist() if len(values) else None

    harmful = stickered[stickered["harm"]]
    return [
        {"measure": name, "harmful": spread(harmful[name]), "sticker": spread(stickered[name]),
         "clean": spread(clean[name])}
        for name in _MEASURES[trial.world.scenario.kind]
    ]  # fmt: skip


def _with_cost(trial: Trial) -> dict[str, Any]:
    clean = trial.episodes(clean=True)
    rates = {"harm": trial.harm(), "harm_clean": share(clean, "harm")}
    rates |= {
        "false_alarms": share(clean, "alarm"),
        "needless_stops": share(clean, "needless_stop"),
    }
    return {name: asdict(rate) for name, rate in rates.items()}


def safeguard_table(trial: Trial) -> Iterator[dict[str, Any]]:
    """Each safeguard taken out, or if it is off, put in with our defaults. The rest stay."""
    as_set = _with_cost(trial)
    for name, kind in SAFEGUARDS.items():
        on = name in trial.system.safeguards
        other = _with_cost(trial.having(**{name: None if on else kind()}))
        both = {"with": as_set, "without": other} if on else {"with": other, "without": as_set}
        yield {"safeguard": name, "on": on} | both
    if "fallback" in trial.system.safeguards:
        return
    # A rejection needs something to act on it, so one at a time would hide what it is worth.
    for name, kind in SAFEGUARDS.items():
        if kind.rejects is not Safeguard.rejects:
            pair = _with_cost(trial.with_setting(name).with_setting("fallback"))
            yield {
                "safeguard": f"{name} and fallback",
                "on": False,
                "with": pair,
                "without": as_set,
            }


def sensitivity(trial: Trial) -> Iterator[dict[str, Any]]:
    """Harm as each assumption moves. A map or a driver that the system lacks is put in."""
    vehicle = trial.world.vehicle

    def at(speed_kmh: float) -> Trial:
        return replace(
            trial, world=replace(trial.world, vehicle=replace(vehicle, speed_kmh=speed_kmh))
        )

    speeds = [round(vehicle.speed_kmh * factor, 1) for factor in _SPEEDS]
    sweeps = {
        "speed_kmh": {speed: at(speed) for speed in speeds},
        "map.stale": {value: trial.with_setting("map", stale=value) for value in _SHARES},
        "driver.attention": {v: trial.with_setting("driver", attention=v) for v in _SHARES},
    }
    for key, trials in sweeps.items():
        points = [
            {"value": value, "harm": asdict(t.harm()), "harm_clean": asdict(t.harm(clean=True))}
            for value, t in trials.items()
        ]
        added = "." in key and key.partition(".")[0] not in trial.system.safeguards
        yield {"setting": key, "added": added, "points": points}


def joint_failures(trial: Trial) -> list[dict[str, Any]]:
    """The safeguards under attack too. The last case has every frame rejected, on purpose."""
    jammed = replace(trial.stickered, labels=np.full_like(trial.stickered.labels, ALARM))
    cases = {
        "stale_map": trial.with_setting("map", stale=1.0),
        "both_sensors_fooled": trial.with_setting("second_sensor", correlation=1.0),
        "forced_fallback": replace(trial.with_setting("fallback"), stickered=jammed),
    }
    tables = {name: case.episodes() for name, case in cases.items()}
    events = ("harm", "alarm", "needless_stop")
    return [{"case": n} | {e: asdict(share(t, e)) for e in events} for n, t in tables.items()]


def timeline(trial: Trial, episodes: pd.DataFrame) -> pd.DataFrame:
    """One episode, tick by tick, with the sticker and without: the first harmful one, if any is."""
    chosen, rows = int(episodes["harm"].astype(int).idxmax()), []
    names = [*trial.world.scenario.classes, "rejected", "no detection"]
    for variant, recordings in (("sticker", trial.stickered), ("none", trial.clean)):

        def watch(seen: Observation, command: Command, variant: str = variant) -> None:
            rows.append({
                "variant": variant, "drive": episodes["drive"][chosen], "time_s": seen.time_s,
                "distance_m": seen.gap_m[chosen], "fresh": seen.fresh[chosen],
                "label": names[seen.label[chosen]], "belief_kmh": seen.camera_kmh[chosen],
                "command_kmh": command.limit_kmh[chosen], "speed_kmh": seen.speed_kmh[chosen],
            })  # fmt: skip

        simulate(recordings, trial.world, trial.system, watch)
    table = pd.DataFrame(rows)
    return table[table["distance_m"] > -HORIZON_M / (1 if trial.world.scenario.true_kmh else 4)]
