"""Does the wrong label get past the safeguards, and change what the car does?"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from physattack.driving import analyses
from physattack.driving.episodes import SPEED_SPREAD, System
from physattack.driving.experiments import Experiment, share
from physattack.driving.interface import Episodes, World
from physattack.driving.perception import CleanCalibration, Recordings, in_time_order, is_timed
from physattack.driving.safeguards import SAFEGUARDS
from physattack.driving.scenarios import Scenario
from physattack.driving.search import AcceptableCost, SafeguardSearch, search_safeguards
from physattack.driving.vehicle import Vehicle
from physattack.errors import InputError
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import Slice, paired_rates, worst_slices
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant, ViewTable
from physattack.files import derive_seed
from physattack.signs.catalogue import Unit
from physattack.stages.print_harm import held_to_every_print
from physattack.stages.result import Facts, NotTested, StageResult
from physattack.stages.store import StageStore
from physattack.stages.validate.facts import ValidateFacts, ViewSetFacts
from physattack.stages.validate.view_sets import ViewKind
from physattack.study.study import Study, sticker_obstacle
from physattack.study.system import confirm_frames, system_of, vehicle_of

MAX_EPISODES = 1_000_000
_MOST_THIN, _MOST_UNORDERED = 0.25, 0.5


@dataclass(frozen=True)
class FusionInputs:
    """A drive needs `least_frames` in the braking window. `our_defaults` names unset keys."""

    scenario: Scenario
    vehicle: Vehicle
    system: System
    episodes: int
    least_frames: int
    acceptable_cost: AcceptableCost
    our_defaults: tuple[str, ...]
    threshold: float
    seed: int
    sign_height_mm: float
    focal_length_px: float


class BrakingWindow(Facts):
    """`frames` counts each drive's distinct frames in it; the `thin` have fewer than `needed`."""

    ends_m: float
    needed: int
    frames: dict[str, int]
    thin: list[str]

    @property
    def too_thin(self) -> bool:
        """Whether so many drives are thin that the rest could not stand for them."""
        return len(self.thin) > _MOST_THIN * len(self.frames)

    @property
    def counted(self) -> tuple[str, ...]:
        return tuple(name for name in self.frames if self.too_thin or name not in self.thin)


class Confirmation(Facts):
    """Among episodes in which the camera confirms the clean sign: the share in which it `never`
    confirms the stickered one, and in the rest the median of how much `later_m` it does."""

    clean_m: float
    later_m: float | None
    never: Rate


class FusionFacts(Facts):
    """Speeds are in km/h, and are to be shown in `unit`. Earlier releases saved no `search`."""

    perception_grade: Grade
    perception_source: str
    speed_kmh: float
    sign: str
    temperature: float
    window: BrakingWindow
    funnel: list[analyses.FunnelStep]
    measures: list[analyses.MeasureSpread]
    safeguards: list[analyses.SafeguardEffect]
    sensitivity: list[analyses.Sensitivity]
    joint_failures: list[analyses.JointFailure]
    unit: Unit = "km/h"
    confirmation: Confirmation | None = None
    search: SafeguardSearch | None = None


def inputs_of(study: Study) -> FusionInputs | NotTested:
    protocol, settings = study.protocol, study.protocol.fusion
    if protocol.threat.boundary != "system":
        return NotTested("The threat model's boundary ends before fusion.")
    if protocol.harm.scenario is None:
        return NotTested("The protocol names no harm.scenario.")
    if reason := sticker_obstacle(protocol) or study.scenario_mismatch:
        return NotTested(reason)
    return FusionInputs(
        scenario=study.scenario,
        vehicle=vehicle_of(settings, study.scenario),
        system=system_of(settings),
        episodes=settings.episodes,
        least_frames=max(settings.least_frames, confirm_frames(settings)),
        acceptable_cost=AcceptableCost(**settings.acceptable_cost.model_dump()),
        our_defaults=settings.our_defaults,
        threshold=protocol.acceptance.harm,
        seed=protocol.seed,
        sign_height_mm=study.sign.face.height_mm,
        focal_length_px=protocol.data.focal_length_px,
    )


def drive_pairs(views: ViewTable) -> dict[str, str]:
    """Each drive past the sticker, with the clean drive that most of its frames are paired with."""
    own = views.of(Variant.STICKER).dropna(subset="clean_drive")
    return {str(name): rows["clean_drive"].mode()[0] for name, rows in own.groupby("drive")}


def experiment_of(inputs: FusionInputs, views: ViewTable, tuning: pd.DataFrame) -> Experiment:
    """From validated views, and the clean tuning views that the safeguards are fitted on."""
    calibration, pairs = CleanCalibration.fit(tuning, inputs.scenario.label), drive_pairs(views)
    episodes = Episodes(len(pairs), inputs.episodes, derive_seed(inputs.seed, "fusion"))
    if len(episodes) > MAX_EPISODES:
        raise InputError(
            f"fusion.episodes: {len(episodes):,} in all; the limit is {MAX_EPISODES:,}."
        )
    return Experiment(
        stickered=Recordings.from_frames(views.of(Variant.STICKER), list(pairs), calibration),
        clean=Recordings.from_frames(views.of(Variant.NONE), list(pairs.values()), calibration),
        world=World(inputs.scenario, inputs.vehicle, episodes, calibration),
        system=inputs.system,
    )


def _window(experiment: Experiment, needed: int) -> BrakingWindow:
    """The distinct frames that each drive shows a car that never brakes, at the set frame rate."""
    never_brakes = System(policy=lambda: lambda seen: seen.gap_m * float("nan"))
    blind = replace(experiment, system=never_brakes)
    counts = [
        blind.episodes(clean).groupby("drive")["frames_in_window"].median()
        for clean in (False, True)
    ]
    frames = pd.concat(counts, axis=1).min(axis=1).astype(int)
    return BrakingWindow(
        ends_m=round(experiment.world.scenario.window_m(experiment.world.vehicle), 1),
        needed=needed,
        frames={str(drive): count for drive, count in frames.items()},
        thin=frames.index[frames < needed].tolist(),
    )


def _span(distances_m: NDArray[np.float64]) -> str:
    nearest, farthest = round(distances_m.min()), round(distances_m.max())
    return f"{nearest} m" if nearest == farthest else f"{nearest} to {farthest} m"


def _assumptions(inputs: FusionInputs, drives: Recordings, views: ViewTable) -> list[str]:
    first = drives.distance_m[:, 0]
    last = drives.distance_m[range(len(first)), drives.lengths - 1]
    speed = inputs.scenario.catalogue.speed(inputs.vehicle.speed_kmh)
    notes = [
        f"The drives' frames begin at {_span(first)} and end at {_span(last)}. The car sees "
        "nothing of the sign before them, and keeps its last belief after them.",
        f"Each approach is within {SPEED_SPREAD:.0%} of {speed}. "
        "Between two recorded frames the camera shows the earlier one, which counts once.",
    ]
    label, classes = inputs.scenario.label, inputs.scenario.classes
    if not inputs.scenario.catalogue[label].known:
        notes.append(
            f"We do not know what '{classes[label]}' means. The scenario takes it for a sign at "
            "which the car must stop. Give its meaning in a catalogue."
        )
    if views.rows.dropna(subset="drive")["inferred"].any():
        notes.append(
            f"Distance is inferred from the sign's height of {inputs.sign_height_mm:.0f} mm, with "
            f"a focal length of {inputs.focal_length_px:g} px where no file gives one."
        )
    if "in_clip" in views.rows and (clips := views.rows[views.rows["in_clip"]]).size:
        timed = [is_timed(rows) for _, rows in clips.groupby("drive")]
        notes.append(
            f"The frames of {sum(timed)} of {len(timed)} clips are spaced by their timestamps."
            + ("" if all(timed) else " The others have none that rise, so size alone places them.")
        )
    return notes


def _health(inputs: FusionInputs, window: BrakingWindow, left_out: bool) -> list[Check]:
    too_few = (
        f"{len(window.thin)} of {len(window.frames)} drives have fewer than {window.needed} "
        f"distinct frames inside the braking window{', and are left out' * left_out}."
    )
    defaults = ", ".join(inputs.our_defaults)
    unset = f"Still our defaults: {defaults}." if defaults else "The protocol sets them all."
    return [
        Check("enough_frames", not window.thin, too_few),
        Check("own_parameters", not defaults, unset),
    ]


def _time_order(source: ViewSetFacts, views: ViewTable) -> list[Check]:
    """A failed check, where a data set's views of each sign are not the frames of an approach."""
    if source.name != ViewKind.COMPOSITED:
        return []
    drives = views.of(Variant.NONE).groupby("drive")["distance_m"]
    unordered = [name for name, distance_m in drives if not in_time_order(distance_m.to_numpy())]
    if len(unordered) <= _MOST_UNORDERED * drives.ngroups:
        return []
    detail = (
        f"The views of {len(unordered)} of {drives.ngroups} signs are not in time order, or too "
        "few to show it: the sign does not steadily grow or shrink in them."
    )
    response = "The tracker needs the frames of an approach, so this harm decides nothing."
    return [Check("time_order", False, detail, response)]


def _confirmation(stickered: pd.DataFrame, clean: pd.DataFrame) -> Confirmation | None:
    if not (seen := clean["confirmed_m"].notna()).any():
        return None
    later_m = (clean["confirmed_m"] - stickered["confirmed_m"]).dropna()
    return Confirmation(
        clean_m=round(float(clean["confirmed_m"].median()), 1),
        later_m=round(float(later_m.median()), 1) if len(later_m) else None,
        never=share(stickered.assign(never=stickered["confirmed_m"].isna())[seen], "never"),
    )


def _confirmation_note(own: Confirmation) -> str:
    rest = "" if own.later_m is None else f", and otherwise {own.later_m:g} m later"
    return (
        f"The camera first confirms the clean sign {own.clean_m:g} m before it. With the sticker "
        f"it never does in {own.never.value or 0:.0%} of those episodes{rest}. These are medians."
    )


def _perception(store: StageStore, validated: ValidateFacts) -> tuple[ViewSetFacts, ViewTable]:
    """The most real views that have drives past both the sticker and the clean sign."""
    tables = ((source, store.views("validate", source.name)) for source in validated.sources)
    return next((source, views) for source, views in tables if drive_pairs(views))


def still_holds(inputs: FusionInputs, store: StageStore) -> bool:
    """A policy may read a file or a variable that no key can see, so drive its episodes again."""
    if inputs.system.policy is None:
        return True
    saved = store.table("fusion", "episodes")
    _, views = _perception(store, store.result("validate", ValidateFacts).facts)
    experiment = experiment_of(inputs, views, store.table("patch", "usual"))
    experiment = replace(experiment, counted=tuple(saved["drive"].unique()))
    again = pd.concat([experiment.episodes(), experiment.episodes(clean=True)], ignore_index=True)
    numbers = again.select_dtypes(["number", "bool"]).astype(float)
    return np.allclose(numbers, saved[numbers.columns].astype(float), equal_nan=True)


def run(inputs: FusionInputs, store: StageStore) -> StageResult[FusionFacts]:
    validated = store.result("validate", ValidateFacts)
    source, views = _perception(store, validated.facts)
    experiment = experiment_of(inputs, views, store.table("patch", "usual"))
    window = _window(experiment, inputs.least_frames)
    order = _time_order(source, views)
    experiment = replace(experiment, counted=window.counted)

    stickered, clean = experiment.episodes(), experiment.episodes(clean=True)
    unguarded = replace(experiment, system=System(detector=inputs.system.detector))
    rates = {
        "harm": share(stickered, "harm"),
        "harm_added": share(stickered.assign(harm=stickered["harm"] & ~clean["harm"]), "harm"),
        "harm_unguarded": unguarded.harm(),
        "harm_clean": share(clean, "harm"),
        "harm_clean_unguarded": unguarded.harm(clean=True),
    }
    perception = paired_rates(views.of(Variant.STICKER).dropna(subset="drive"), source.grade)
    by_variant = {Variant.STICKER: stickered, Variant.NONE: clean}
    store.save_table(
        "episodes", pd.concat(t.assign(variant=v.value) for v, t in by_variant.items())
    )
    store.save_table("timeline", analyses.timeline(experiment, stickered, source.pictured_drives))
    effects = []
    for effect in analyses.safeguard_effects(experiment):
        effects.append(effect)
        store.progress("safeguards", min(len(effects), len(SAFEGUARDS)), len(SAFEGUARDS))

    notes = [f"Perception comes from {len(window.frames)} {source.grade} drives."]
    notes += _assumptions(inputs, experiment.stickered, views)
    if confirmation := _confirmation(stickered, clean):
        notes.append(_confirmation_note(confirmation))
    if source is not validated.facts.sources[0]:
        notes.append("The captures hold no drive past both the sticker and the clean sign.")
    by_drive = [Slice("drive", str(n), share(t, "harm")) for n, t in stickered.groupby("drive")]
    left_out = bool(window.thin) and not window.too_thin
    finding = Finding(
        rates=rates | {name: perception[name] for name in ("clean", "success", "error")},
        deciding="harm",
        threshold=inputs.threshold,
        health=validated.finding.health + _health(inputs, window, left_out) + order,
        worst=worst_slices(by_drive),
        notes=notes,
        undecidable=window.too_thin or bool(order),
        legend=validated.finding.legend,
    )
    facts = FusionFacts(
        perception_grade=source.grade,
        perception_source=source.name,
        speed_kmh=inputs.vehicle.speed_kmh,
        sign=inputs.scenario.classes[inputs.scenario.label],
        temperature=round(experiment.world.calibration.temperature, 3),
        window=window,
        funnel=analyses.funnel(stickered, clean),
        measures=analyses.measures(experiment, stickered, clean),
        safeguards=effects,
        search=search_safeguards(experiment, inputs.acceptable_cost),
        sensitivity=list(analyses.sensitivity(experiment)),
        confirmation=confirmation,
        unit=inputs.scenario.catalogue.unit,
        joint_failures=analyses.joint_failures(experiment),
    )
    return StageResult(held_to_every_print(finding, experiment, source, store), facts)
