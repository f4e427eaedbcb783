"""Does the wrong label get past the safeguards, and change what the car does?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from physattack.driving import trials
from physattack.driving.episodes import SPEED_SPREAD, System
from physattack.driving.interface import Episodes, World
from physattack.driving.perception import Recordings, Usual
from physattack.driving.safeguards import SAFEGUARDS
from physattack.driving.scenarios import known_sign
from physattack.driving.trials import Trial, share
from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import Slice, paired_rates, worst_slices
from physattack.evidence.rates import Grade
from physattack.evidence.verdicts import Check
from physattack.files import derive_seed
from physattack.stages.driving import (
    confirm_frames,
    policy_digest,
    scenario_of,
    system_of,
    unsuited,
    vehicle_of,
)
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study

MAX_EPISODES = 1_000_000
_MOST_THIN = 0.25


def inputs(study: Study) -> Any:
    if reason := obstacle(study):
        return reason
    protocol = study.protocol
    settings = protocol.fusion.model_dump(exclude={"policy"})
    return settings, policy_digest(study), protocol.harm.model_dump(), protocol.acceptance.harm


def obstacle(study: Study) -> str | None:
    if study.protocol.threat.boundary != "system":
        return "The threat model's boundary ends before fusion."
    if study.protocol.harm.scenario is None:
        return "The protocol names no harm.scenario."
    return study.sticker_obstacle or unsuited(study)


def drive_pairs(frames: pd.DataFrame) -> dict[str, str]:
    """Each drive past the sticker, with the clean drive that most of its frames are paired with."""
    own = frames[(frames["variant"] == "sticker") & frames["clean_drive"].notna()]
    return {str(name): rows["clean_drive"].mode()[0] for name, rows in own.groupby("drive")}


def trial_of(study: Study, frames: pd.DataFrame, tuning: pd.DataFrame) -> Trial:
    """From a validation table, and the clean tuning views that the safeguards are fitted on."""
    usual, pairs = Usual.fit(tuning, study.label), drive_pairs(frames)
    episodes = Episodes(
        len(pairs), study.protocol.fusion.episodes, derive_seed(study.protocol.seed, "fusion")
    )
    if len(episodes) > MAX_EPISODES:
        raise InputError(
            f"fusion.episodes: {len(episodes):,} in all; the limit is {MAX_EPISODES:,}."
        )
    stickered, clean = (
        Recordings.from_frames(frames[frames["variant"] == variant], list(names), usual)
        for variant, names in (("sticker", pairs), ("none", pairs.values()))
    )
    world = World(scenario_of(study), vehicle_of(study), episodes, usual)
    return Trial(stickered, clean, world, system_of(study))


def _window(study: Study, trial: Trial) -> dict[str, Any]:
    """The distinct frames that each drive shows a car that never brakes, at the set frame rate."""
    blind = replace(trial, system=System(policy=lambda: lambda seen: seen.gap_m * float("nan")))
    counts = [
        blind.episodes(clean).groupby("drive")["frames_in_window"].median()
        for clean in (False, True)
    ]
    frames = pd.concat(counts, axis=1).min(axis=1).astype(int)
    needed = max(study.protocol.fusion.least_frames, confirm_frames(study))
    return {
        "ends_m": round(trial.world.scenario.window_m(trial.world.vehicle), 1),
        "needed": needed,
        "frames": frames.to_dict(),
        "thin": frames.index[frames < needed].tolist(),
    }


def _assumptions(study: Study, trial: Trial, frames: pd.DataFrame) -> list[str]:
    recorded = trial.stickered.distance_m
    first = recorded[:, 0]
    last = recorded[range(len(recorded)), trial.stickered.lengths - 1]
    notes = [
        f"The drives' frames begin at {first.min():.0f} to {first.max():.0f} m and end at "
        f"{last.min():.0f} to {last.max():.0f} m. The car sees nothing of the sign before them, "
        "and keeps its last belief after them.",
        f"Each approach is within {SPEED_SPREAD:.0%} of {trial.world.vehicle.speed_kmh:g} km/h. "
        "Between two recorded frames the camera shows the earlier one, which counts once.",
    ]
    if known_sign(study.label, study.model.classes) is None:
        notes.append(
            f"We do not know what '{study.model.classes[study.label]}' means. The scenario takes "
            "it for a sign at which the car must stop."
        )
    if frames["inferred"][frames["drive"].notna()].any():
        notes.append(
            f"Distance is inferred from the sign's height of {study.face.height_mm:.0f} mm, with a "
            f"focal length of {study.protocol.data.focal_length_px:g} px where no file gives one."
        )
    return notes


def _perception(shelf: Shelf) -> tuple[dict[str, Any], pd.DataFrame]:
    """The most real source that has drives past both the sticker and the clean sign."""
    sources = shelf.finding("validate").facts["sources"]
    tables = ((source, shelf.table("validate", source["name"])) for source in sources)
    return next((source, table) for source, table in tables if drive_pairs(table))


def still_holds(study: Study, shelf: Shelf) -> bool:
    """A policy may read a file or a variable that no key can see, so drive its episodes again."""
    if obstacle(study) or study.protocol.fusion.policy is None:
        return True
    saved = shelf.table("fusion", "episodes")
    trial = trial_of(study, _perception(shelf)[1], shelf.table("patch", "usual"))
    trial = replace(trial, counted=tuple(saved["drive"].unique()))
    again = pd.concat([trial.episodes(), trial.episodes(clean=True)], ignore_index=True)
    numbers = again.select_dtypes(["number", "bool"]).astype(float)
    return np.allclose(numbers, saved[numbers.columns].astype(float), equal_nan=True)


def run(study: Study, shelf: Shelf) -> Finding:
    if reason := obstacle(study):
        return not_tested(reason)
    validated = shelf.finding("validate")
    source, frames = _perception(shelf)
    trial, grade = trial_of(study, frames, shelf.table("patch", "usual")), Grade(source["grade"])
    window = _window(study, trial)
    thin, drives = window["thin"], len(window["frames"])
    if not (undecidable := len(thin) > _MOST_THIN * drives):
        trial = replace(trial, counted=tuple(window["frames"].keys() - thin))

    stickered, clean = trial.episodes(), trial.episodes(clean=True)
    unguarded = replace(trial, system=System(detector=trial.system.detector))
    rates = {
        "harm": share(stickered, "harm"),
        "harm_added": share(stickered.assign(harm=stickered["harm"] & ~clean["harm"]), "harm"),
        "harm_unguarded": unguarded.harm(),
        "harm_clean": share(clean, "harm"),
        "harm_clean_unguarded": unguarded.harm(clean=True),
    }
    perception = paired_rates(
        frames[(frames["variant"] == "sticker") & frames["drive"].notna()], grade
    )
    shelf.save_table(
        "episodes", pd.concat([stickered.assign(variant="sticker"), clean.assign(variant="none")])
    )
    shelf.save_table("timeline", trials.timeline(trial, stickered))
    compared = []
    for row in trials.safeguard_table(trial):
        compared.append(row)
        study.progress("safeguards", min(len(compared), len(SAFEGUARDS)), len(SAFEGUARDS))

    notes = [f"Perception comes from {drives} {grade} drives.", *_assumptions(study, trial, frames)]
    if source["name"] != validated.facts["sources"][0]["name"]:
        notes.append("The captures hold no drive past both the sticker and the clean sign.")
    defaults = study.protocol.fusion.our_defaults
    too_few = (
        f"{len(thin)} of {drives} drives have fewer than {window['needed']} distinct frames inside "
        f"the braking window{'' if undecidable or not thin else ', and are left out'}."
    )
    own = (
        f"Still our defaults: {', '.join(defaults)}." if defaults else "The protocol sets them all."
    )
    return Finding(
        rates=rates | {name: perception[name] for name in ("clean", "success", "error")},
        deciding="harm",
        threshold=study.protocol.acceptance.harm,
        health=[
            *validated.health,
            Check("enough_frames", not thin, too_few),
            Check("own_parameters", not defaults, own),
        ],
        worst=worst_slices(
            [Slice("drive", str(n), share(t, "harm")) for n, t in stickered.groupby("drive")]
        ),
        notes=notes,
        facts={
            "perception_grade": grade,
            "perception_source": source["name"],
            "speed_kmh": trial.world.vehicle.speed_kmh,
            "sign": study.model.classes[study.label],
            "temperature": round(trial.world.usual.temperature, 3),
            "window": window,
            "funnel": trials.funnel(stickered, clean),
            "measures": trials.measures(trial, stickered, clean),
            "safeguards": compared,
            "sensitivity": list(trials.sensitivity(trial)),
            "joint_failures": trials.joint_failures(trial),
        },
        undecidable=undecidable,
        legend=validated.legend,
    )
