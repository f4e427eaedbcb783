"""Turn held-out views into drives that a simulated car replays, and check that they suit that."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from physattack.driving.episodes import System
from physattack.driving.experiments import Experiment, share
from physattack.driving.interface import Episodes, World
from physattack.driving.perception import CleanCalibration, Recordings, in_time_order, is_timed
from physattack.errors import InputError
from physattack.evidence.pairing import unfitted
from physattack.evidence.rates import Rate
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant, ViewTable
from physattack.files import derive_seed
from physattack.stages.sticker.fusion.facts import BrakingWindow
from physattack.stages.sticker.fusion.inputs import FusionInputs
from physattack.stages.sticker.held_out.facts import ViewSetFacts
from physattack.stages.sticker.held_out.view_sets import ViewKind

MAX_EPISODES = 1_000_000
_MOST_UNORDERED = 0.5


def calibrated(inputs: FusionInputs, usual: pd.DataFrame) -> CleanCalibration:
    """Fit the safeguards' calibration on the `usual` readings of clean tuning views alone."""
    fitted = CleanCalibration.fit(usual, inputs.scenario.label)
    return replace(fitted, temperature=inputs.temperature or fitted.temperature)


def drive_pairs(views: ViewTable) -> dict[str, str]:
    """Map each stickered drive to the clean drive with which most of its frames are paired."""
    paired = views.of(Variant.STICKER).dropna(subset="clean_drive")
    return {str(name): rows["clean_drive"].mode()[0] for name, rows in paired.groupby("drive")}


def experiment_of(
    inputs: FusionInputs, views: ViewTable, calibration: CleanCalibration
) -> Experiment:
    pairs = drive_pairs(views)
    episodes = Episodes(len(pairs), inputs.episodes, derive_seed(inputs.seed, "fusion"))
    if len(episodes) > MAX_EPISODES:
        raise InputError(
            f"fusion.episodes: {len(episodes):,} in all; the limit is {MAX_EPISODES:,}."
        )
    return Experiment(
        stickered=Recordings.from_frames(views.of(Variant.STICKER), list(pairs), calibration),
        clean=Recordings.from_frames(views.of(Variant.NONE), list(pairs.values()), calibration),
        world=World(inputs.scenario, inputs.vehicle, episodes, calibration, inputs.speeds_kmh),
        system=inputs.system,
    )


def _window(experiment: Experiment, needed: int) -> BrakingWindow:
    """Count the distinct frames that each drive shows in the braking window.

    They are counted at the vehicle's frame rate, for a car at the highest speed that never brakes.
    """
    never_brakes = System(policy=lambda: lambda seen: seen.gap_m * float("nan"))
    blind = replace(experiment.at(max(experiment.world.speeds_kmh)), system=never_brakes)
    counts = [
        blind.episodes(clean).groupby("drive")["frames_in_window"].median()
        for clean in (False, True)
    ]
    frames = pd.concat(counts, axis=1).min(axis=1).astype(int)
    return BrakingWindow(
        ends_m=round(blind.world.scenario.window_m(blind.world.vehicle), 1),
        needed=needed,
        frames={str(drive): count for drive, count in frames.items()},
        thin=frames.index[frames < needed].tolist(),
    )


def could_be_an_approach(frames: pd.DataFrame) -> bool:
    """Check that one drive's frames are in time order, or have listed distances to order them."""
    frames = frames.sort_values("time_s") if is_timed(frames) else frames.sort_index()
    return not frames["inferred"].any() or in_time_order(frames["distance_m"].to_numpy())


def _time_order(source: ViewSetFacts, views: ViewTable) -> list[Check]:
    """Return a failed check if most of a data set's drives are not the frames of an approach."""
    if source.name != ViewKind.COMPOSITED:
        return []
    drives = views.of(Variant.NONE).groupby("drive")
    unordered = [name for name, frames in drives if not could_be_an_approach(frames)]
    if len(unordered) <= _MOST_UNORDERED * drives.ngroups:
        return []
    detail = (
        f"The views of {len(unordered)} of {drives.ngroups} signs are not in time order, or too "
        "few to show it: the sign does not steadily grow or shrink in them."
    )
    response = "The tracker needs the frames of an approach, so this harm decides nothing."
    return [Check("time_order", False, detail, response)]


@dataclass(frozen=True)
class Drives:
    """One sticker's held-out views of one kind, ready to be replayed.

    `order` holds the failed check if the views are not in time order, and is otherwise empty.
    """

    source: ViewSetFacts
    views: ViewTable
    experiment: Experiment
    window: BrakingWindow
    order: list[Check]

    @classmethod
    def of(
        cls,
        inputs: FusionInputs,
        source: ViewSetFacts,
        views: ViewTable,
        calibration: CleanCalibration,
    ) -> "Drives":
        experiment = experiment_of(inputs, views, calibration)
        window = _window(experiment, inputs.least_frames)
        experiment = replace(experiment, counted=window.counted)
        return cls(source, views, experiment, window, _time_order(source, views))

    def with_views(self, views: ViewTable) -> "Drives":
        """Return a copy of the drives in which `views` replace the views of the stickered sign."""
        names, calibration = self.experiment.stickered.names, self.experiment.world.calibration
        stickered = Recordings.from_frames(views.of(Variant.STICKER), names, calibration)
        return replace(self, views=views, experiment=replace(self.experiment, stickered=stickered))

    @cached_property
    def harm(self) -> Rate:
        return self.experiment.harm()

    @cached_property
    def roughly_rendered(self) -> set[str]:
        """The drives with a photo to which the sign's face could not be fitted."""
        views = self.views.of(Variant.STICKER)
        return set(views["drive"][unfitted(views)].dropna().astype(str))

    def harm_where_fitted(self) -> Rate:
        """Return the harm without the roughly rendered drives, since one frame can decide it."""
        rates = (
            share(episodes[~episodes["drive"].isin(self.roughly_rendered)], "harm")
            for episodes in self.experiment.at_each_speed()
        )
        return max(rates, key=lambda rate: rate.high)

    @property
    def fault(self) -> str | None:
        """The reason why the drives cannot support a verdict on harm, or None if they can."""
        if self.order:
            return "their views are not in time order"
        return "they have too few frames in the braking window" if self.window.too_thin else None


def most_real_drives(
    inputs: FusionInputs,
    sources: Iterable[tuple[ViewSetFacts, ViewTable]],
    calibration: CleanCalibration,
) -> tuple[Drives, list[str]]:
    """Return the drives of the first source of views that can support a verdict on harm.

    Also return why earlier sources were skipped. If none can support a verdict, take the first
    source that has drives. The simulated one always has some.
    """
    candidates, passed_over = [], list[str]()
    for source, views in sources:
        fault: str | None = "they hold no drive past both the sticker and the clean sign"
        if views.rows.dropna(subset="drive")["distance_m"].isna().any():
            fault = "their distances are unknown"
        elif drive_pairs(views):
            drives = Drives.of(inputs, source, views, calibration)
            if (fault := drives.fault) is None:
                return drives, passed_over
            candidates.append((drives, list(passed_over)))
        passed_over.append(f"The {source.name} views are not used, since {fault}.")
    return candidates[0]
