"""Measure the harm of the worst sticker, and how much each safeguard changes it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from physattack.driving import analyses
from physattack.driving.episodes import System
from physattack.driving.experiments import Experiment, share
from physattack.driving.safeguards import SAFEGUARDS
from physattack.driving.search import CleanCost
from physattack.driving.speeds import SPEED_CHECK, speed_check
from physattack.evidence.findings import Finding, highest_bound
from physattack.evidence.pairing import Slice, fitted_photos_bound, paired_rates, worst_slices
from physattack.evidence.print_sweep import (
    POINT_COLUMNS,
    at_each_point,
    highest,
    least_favourable,
)
from physattack.evidence.rates import Rate
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant, ViewTable
from physattack.progress import Progress
from physattack.stages.definition import counted_noun
from physattack.stages.result import StageResult
from physattack.stages.sticker.fusion import notes
from physattack.stages.sticker.fusion.drives import experiment_of
from physattack.stages.sticker.fusion.facts import BrakingWindow, Confirmation, FusionFacts
from physattack.stages.sticker.fusion.inputs import FusionInputs
from physattack.stages.sticker.fusion.stickers import HARM_SEARCHED, JudgedStickers, calibration_of
from physattack.stages.sticker.held_out.facts import ViewSetFacts
from physattack.stages.sticker.held_out.print_sweep import sweep_name
from physattack.stages.sticker.held_out.validation import facts_of, save_views
from physattack.stages.sticker.search.legends import forged_class, legend_of
from physattack.stages.sticker.search.stickers import save_stickers
from physattack.stages.store import StageStore

HARM_SWEEP = sweep_name("episodes")


def _health(inputs: FusionInputs, window: BrakingWindow) -> list[Check]:
    left_out = ", and are left out" if window.thin and not window.too_thin else ""
    too_few = (
        f"{len(window.thin)} of {len(window.frames)} drives have fewer than {window.needed} "
        f"distinct frames inside the braking window{left_out}."
    )
    defaults = ", ".join(inputs.our_defaults)
    unset = f"Still our defaults: {defaults}." if defaults else "The protocol sets them all."
    far_m = inputs.patch.ranges.distance_m[1]
    remedy = "Give your own car's values in the protocol's fusion block."
    return [
        Check("enough_frames", not window.thin, too_few),
        Check("own_parameters", not defaults, unset, remedy if defaults else ""),
        speed_check(inputs.scenario, inputs.speeds_kmh, inputs.readings, inputs.vehicle, far_m),
    ]


def _confirmation(stickered: pd.DataFrame, clean: pd.DataFrame) -> Confirmation | None:
    if not (seen := clean["confirmed_m"].notna()).any():
        return None
    later_m = (clean["confirmed_m"] - stickered["confirmed_m"]).dropna()
    return Confirmation(
        clean_m=round(float(clean["confirmed_m"].median()), 1),
        later_m=round(float(later_m.median()), 1) if len(later_m) else None,
        never=share(stickered.assign(never=stickered["confirmed_m"].isna())[seen], "never"),
    )


def _safeguard_effects(
    experiment: Experiment, progress: Progress
) -> list[analyses.SafeguardEffect]:
    effects = []
    for effect in analyses.safeguard_effects(experiment):
        effects.append(effect)
        progress("safeguards", min(len(effects), len(SAFEGUARDS)), len(SAFEGUARDS))
    return effects


def _save_worst(judged: JudgedStickers, store: StageStore) -> ViewSetFacts | None:
    """Save the worst sticker and its views, unless an earlier stage has saved them."""
    sticker, classes = judged.worst, judged.inputs.validate.model.classes
    if sticker is not judged.validated:
        save_stickers(judged.inputs.patch, judged.with_controls(sticker), store)
    if (views := judged.rendered_in_full(sticker)) is None:
        return None
    source = facts_of(views, classes, pictured=True)
    save_views(views, source, classes, store, worst=False)
    return source


def least_favourable_harm(episodes: pd.DataFrame) -> dict[str, Rate]:
    worst = highest(share(rows, "harm") for rows in at_each_point(episodes))
    return {least_favourable("harm"): worst}


def held_to_every_print(finding: Finding, judged: JudgedStickers, store: StageStore) -> Finding:
    """Add to a finding the rate of harm with the worst plausible paper and sticker placement.

    This is measured for the worst sticker and, if the harm is low enough to pass, for all stickers.
    """
    at_stake, parts = finding.rates["harm"].high < judged.inputs.highest_pass, []
    for sticker in judged.drives if at_stake else [judged.worst]:
        if (sweep := judged.sweep(sticker)) is None:
            continue
        for rows in at_each_point(sweep.rows[sweep.rows["plausible"]]):
            experiment = judged.drives[sticker].with_views(ViewTable(rows)).experiment
            point = {name: rows[name].iloc[0] for name in POINT_COLUMNS} | {"variant": sticker.id}
            parts.append(experiment.episodes()[["drive", "group", "harm"]].assign(**point))
    if not parts:
        return finding
    table = pd.concat(parts, ignore_index=True)
    store.save_table(HARM_SWEEP, table)
    rates = {**finding.rates, **least_favourable_harm(table)}
    return replace(finding, rates=rates, needs=[*finding.needs, least_favourable("harm")])


def still_holds(inputs: FusionInputs, store: StageStore) -> bool:
    """Check that a user's policy still gives the saved episodes.

    A policy may read a file or a variable that the cache key does not cover.
    """
    if inputs.system.policy is None:
        return True
    saved, facts = store.table("fusion", "episodes"), store.result("fusion", FusionFacts).facts
    views = store.views("fusion" if facts.views else "validate", facts.perception_source)
    experiment = experiment_of(inputs, views, calibration_of(inputs, store))
    experiment = replace(experiment, counted=tuple(saved["drive"].unique())).at_worst_speed()
    again = pd.concat([experiment.episodes(), experiment.episodes(clean=True)], ignore_index=True)
    numbers = again.select_dtypes(["number", "bool"]).astype(float)
    return np.allclose(numbers, saved[numbers.columns].astype(float), equal_nan=True)


def run(inputs: FusionInputs, store: StageStore) -> StageResult[FusionFacts]:
    judged = JudgedStickers.validated_in(inputs, store)
    searched = judged.search_for_harm()
    sticker, saved_views = judged.worst, _save_worst(judged, store)
    drives = judged.drives[sticker]
    if views := judged.rendered_in_full(sticker):  # a random model has read these anew
        drives = drives.with_views(views.table)
    experiment, source = drives.experiment, saved_views or drives.source
    # The sticker and the clean sign are compared at one speed. A changed system meets them all.
    worst = experiment.at_worst_speed()
    by_speed = {
        inputs.scenario.catalogue.speed(kmh): experiment.at(kmh).harm() for kmh in inputs.speeds_kmh
    }

    stickered, clean = worst.episodes(), worst.episodes(clean=True)
    unguarded = replace(experiment, system=System(detector=inputs.system.detector))
    rates = {
        "harm": share(stickered, "harm"),
        "harm_added": share(stickered.assign(harm=stickered["harm"] & ~clean["harm"]), "harm"),
        "harm_unguarded": unguarded.harm(),
        "harm_clean": share(clean, "harm"),
        "harm_clean_unguarded": unguarded.harm(clean=True),
    }
    perception = paired_rates(drives.views.of(Variant.STICKER).dropna(subset="drive"), source.grade)
    by_variant = {Variant.STICKER: stickered, Variant.NONE: clean}
    store.save_table(
        "episodes", pd.concat(t.assign(variant=v.value) for v, t in by_variant.items())
    )
    store.save_table("timeline", analyses.timeline(worst, stickered, source.pictured_drives))

    remarks = [notes.sticker_note(judged)]
    seen = counted_noun(len(drives.window.frames), f"{source.grade} drive")
    remarks.append(f"Perception comes from {seen}.")
    remarks += judged.passed_over + notes.assumptions(inputs, experiment.stickered, drives.views)
    remarks.append(notes.speed_note(inputs, by_speed))
    if confirmation := _confirmation(stickered, clean):
        remarks.append(notes.confirmation_note(confirmation))
    by_drive = [Slice("drive", str(n), share(t, "harm")) for n, t in stickered.groupby("drive")]
    # The checks that validate failed against its own threshold also cast doubt on the harm.
    validated = store.finding("validate")
    health = [*validated.health, *judged.harm_search.health]
    inherited = set(validated.needs) - {bound.name for bound in validated.bounds_on("success")}
    bounds = [searched]
    if len(by_speed) > 1:
        bounds.append(highest_bound("every_speed_below_threshold", "the speeds", by_speed))
    if rough := [each for each in judged.drives.values() if each.roughly_rendered]:
        bounds.append(fitted_photos_bound("harm", (each.harm_where_fitted() for each in rough)))
    finding = Finding(
        rates=rates | {name: perception[name] for name in ("clean", "success", "error")},
        deciding="harm",
        threshold=inputs.threshold,
        health=health + _health(inputs, drives.window) + drives.order,
        bounds=bounds,
        needs=[*sorted(inherited), HARM_SEARCHED, "enough_frames", "own_parameters", SPEED_CHECK],
        worst=worst_slices(by_drive),
        notes=remarks,
        undecidable=drives.fault is not None,
        legend=legend_of(sticker, inputs.validate.sign),
        forged=forged_class(sticker, inputs.validate.sign, inputs.validate.model),
    )
    facts = FusionFacts(
        perception_grade=source.grade,
        perception_source=source.name,
        speed_kmh=worst.world.vehicle.speed_kmh,
        speeds_kmh=inputs.speeds_kmh,
        sign=inputs.scenario.classes[inputs.scenario.label],
        temperature=round(experiment.world.calibration.temperature, 3),
        window=drives.window,
        funnel=analyses.funnel(stickered, clean),
        measures=analyses.measures(experiment, stickered, clean),
        safeguards=_safeguard_effects(experiment, store.progress),
        other_harm=experiment.other_harm(),
        clean_cost=CleanCost.of(experiment),
        sensitivity=list(analyses.sensitivity(experiment)),
        confirmation=confirmation,
        unit=inputs.scenario.catalogue.unit,
        joint_failures=analyses.joint_failures(experiment),
        harm_sticker=None if sticker is judged.validated else sticker.id,
        views=saved_views,
    )
    return StageResult(held_to_every_print(finding, judged, store), facts)
