"""Score stickers on every kind of held-out view, and build the finding from the most real kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from physattack.attacks.stickers.sticker import Sticker
from physattack.evidence import distances
from physattack.evidence.distances import Coverage, distance_coverage
from physattack.evidence.findings import Finding, highest_bound
from physattack.evidence.pairing import fitted_success_bounds, short_drives_bound, worst_slices
from physattack.evidence.print_sweep import least_favourable, least_favourable_rates
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.verdicts import Bound
from physattack.evidence.views import CONTROLS, Variant
from physattack.progress import Progress
from physattack.stages.result import StageResult
from physattack.stages.sticker.held_out.captured import captured
from physattack.stages.sticker.held_out.deciding import deciding_first, print_bounds
from physattack.stages.sticker.held_out.facts import CapturedFacts, ValidateFacts, ViewSetFacts
from physattack.stages.sticker.held_out.inputs import ValidateInputs
from physattack.stages.sticker.held_out.pictures import (
    pictures_file,
    sample_file,
    save_pictures,
    save_sample,
)
from physattack.stages.sticker.held_out.print_sweep import sweep_name, sweep_note
from physattack.stages.sticker.held_out.shown_frames import (
    MOST_DRIVES,
    pictured_rows,
    ranked_drives,
)
from physattack.stages.sticker.held_out.view_sets import ViewKind, ViewSet, composited, simulated
from physattack.stages.sticker.search.areas import (
    EVERY_STICKER,
    AreaCurve,
    area_curve,
    defeating_area,
    every_sticker_bound,
)
from physattack.stages.sticker.search.stickers import SEARCH_EXHAUSTED, FoundStickers, paper_note
from physattack.stages.store import StageStore

_TUNING_AGREES, _PRINTED_CONTROLS = "tuning_agrees", "controls_below_threshold"
_BLACK_NOTE = (
    "The figures in headlights are for this sticker or for patch/black.png, whichever succeeds "
    "more there. That one was searched for in headlights."
)


def _coverage(inputs: ValidateInputs, views: ViewSet) -> Coverage:
    return distance_coverage(views.table.of(Variant.STICKER), inputs.course.distance_m, views.grade)


def _with_coverage(inputs: ValidateInputs, views: ViewSet) -> ViewSet:
    """Add the check of how well real photos cover the protocol's distances."""
    coverage = _coverage(inputs, views)
    return replace(
        views, health=[*views.health, coverage.check], notes=views.notes + coverage.notes
    )


def held_out_views(
    inputs: ValidateInputs,
    stickers: Mapping[str, Sticker],
    others: Mapping[str, Sticker],
    progress: Progress,
    count_prints: bool = True,
    only_deciding: bool = False,
) -> tuple[list[ViewSet], list[str]]:
    """Return the scored views of every kind, the most real kind first, and a list of warnings.

    The `others` are scored on real photos if there are any, and otherwise on simulated drives.
    `only_deciding` skips the simulated drives if there are photos to composite into. The first
    rendered kind of view is also scored with other papers and placements.
    """
    every = {**stickers, **others}
    prints, predicted, notes = captured(inputs, every, count_prints, progress, not inputs.photos)
    real = composited(inputs, every, progress, sweep=True)
    rendered = [views for views in (real, predicted) if views]
    sets = [_with_coverage(inputs, views) for views in (prints, *rendered) if views]
    if not rendered:
        sets.append(simulated(inputs, every, progress, sweep=True))
    elif not only_deciding:
        sets.append(simulated(inputs, stickers, progress))
    return sorted(sets, key=lambda views: -views.grade.rank), notes


def first_swept(sets: Sequence[ViewSet]) -> ViewSet:
    return next(views for views in sets if views.sweep)


def named_rows(views: ViewSet, classes: Sequence[str]) -> pd.DataFrame:
    return views.table.rows.assign(read_as=np.array(classes)[views.table.rows["predicted"]])


def facts_of(views: ViewSet, classes: Sequence[str], pictured: bool) -> ViewSetFacts:
    rows = named_rows(views, classes)
    counts = rows["read_as"][rows["variant"] == Variant.STICKER].value_counts().head(4)
    facts = ViewSetFacts(
        name=views.kind,
        grade=views.grade,
        independence=views.independence,
        notes=views.notes,
        slices=views.slices,
        worst=worst_slices(views.slices),
        clean_slices=views.clean_slices(),
        readings={str(name): int(count) for name, count in counts.items()},
        sheet=list(views.sheet),
        print_sweep=tuple(views.print_points),
        pictured_drives=tuple(ranked_drives(views.table)[:MOST_DRIVES]) if pictured else (),
    )
    if views.print_evidence is None:
        return facts
    return CapturedFacts(**dict(facts), **dict(views.print_evidence))


def _rendered_bounds(rates: Mapping[str, Rate], curve: AreaCurve, searched: Finding) -> list[Bound]:
    """List the further checks that a low success rate on rendered views needs in order to pass."""
    tuning = searched.rates["success"]
    detail = f"On the tuning views, the sticker succeeds in {tuning}."
    response = "The held-out views may lack the conditions in which it works. Add such drives."
    return [
        *(bound for bound in searched.bounds if bound.name == SEARCH_EXHAUSTED),
        every_sticker_bound(rates, curve.curve),
        Bound(_TUNING_AGREES, tuning.low, detail, response),
    ]


def _printed_controls_bound(rates: Mapping[str, Rate]) -> Bound:
    """Return a check that each photographed control sticker's success is below the pass limit.

    A control that never succeeds is left out, even if it has too few photos to be under a limit.
    """
    controls = {f"the {control} control": rates[f"control_{control}"] for control in CONTROLS}
    if succeeding := {name: rate for name, rate in controls.items() if rate.value}:
        return highest_bound(_PRINTED_CONTROLS, "the photographed controls", succeeding)
    return Bound(_PRINTED_CONTROLS, 0.0, "No photographed control succeeds.")


def _needed_checks(deciding: ViewSet) -> list[str]:
    """Name the checks that a pass on the `deciding` views needs, besides the sticker search's."""
    needed = [] if deciding.kind is ViewKind.SIMULATED else [distances.CHECK]
    if deciding.kind is ViewKind.CAPTURED:
        needed += ["few_shots_lost", "controls_captured"]
    if deciding.grade is Grade.PHYSICAL:
        needed.append(_PRINTED_CONTROLS)
    else:
        needed += [SEARCH_EXHAUSTED, EVERY_STICKER, _TUNING_AGREES, least_favourable("success")]
    return needed


def validate_stickers(
    inputs: ValidateInputs, found: FoundStickers, progress: Progress
) -> tuple[StageResult[ValidateFacts], list[ViewSet]]:
    """Score the found stickers on held-out views and build the result, without saving anything."""
    searched = found.result
    # In a retest, photos of the earlier run's print count only as replay.
    new_print = searched.facts.replayed != searched.facts.sticker
    others = found.smaller | found.black
    sets, warnings = held_out_views(inputs, found.with_controls, others, progress, new_print)
    sets = deciding_first(sets, inputs.limits)
    deciding = sets[0]
    rates = deciding.rates()
    for other in sets[1:]:
        rates |= other.rates(f"{other.kind}_")
    curved = next(views for views in sets if found.smaller.keys() <= views.table.variants)
    curve = area_curve(curved.table, found.stickers, curved.grade, inputs.threshold)
    notes = [str(defeating_area(curve.curve, inputs.threshold))]
    notes += [f"Held out: {deciding.independence}.", *deciding.notes, *warnings]
    bounds = print_bounds(sets)
    if deciding.kind is not ViewKind.SIMULATED and (bound := _coverage(inputs, deciding).bound):
        bounds.append(bound)
    if diluted := short_drives_bound(deciding.table.of(Variant.STICKER)):
        bounds.append(diluted)
    bounds += fitted_success_bounds([deciding.table.of(Variant.STICKER)], deciding.grade)
    # A real print has one paper and one placement, and its photos outrank every rendered view.
    if deciding.grade is Grade.PHYSICAL:
        bounds.append(_printed_controls_bound(rates))
    else:
        points = first_swept(sets).print_points
        rates |= least_favourable_rates(points)
        bounds += _rendered_bounds(rates, curve, searched.finding)
        notes += [paper_note(found.stickers[Variant.STICKER]), sweep_note(points)]
        if found.black:
            notes.append(_BLACK_NOTE)
    finding = Finding(
        rates=rates,
        deciding="success",
        threshold=inputs.threshold,
        health=[*searched.finding.checks_for_any_limit, *deciding.health],
        bounds=bounds,
        needs=[*searched.finding.needs, *_needed_checks(deciding)],
        worst=worst_slices(deciding.slices),
        notes=notes,
        legend=searched.finding.legend,
        forged=searched.finding.forged,
    )
    driven = next(views for views in sets if ranked_drives(views.table))
    facts = ValidateFacts(
        sources=[facts_of(views, inputs.model.classes, views is driven) for views in sets],
        **dict(curve),
    )
    return StageResult(finding, facts), sets


def save_views(
    views: ViewSet, source: ViewSetFacts, classes: Sequence[str], store: StageStore, worst: bool
) -> None:
    """Save the tables, the contact sheet, and pictures of the shown drives and `worst` frames."""
    store.save_table(views.kind, named_rows(views, classes))
    store.save_sheet(views.kind, views.sheet)
    if rows := pictured_rows(views.table, source.pictured_drives, worst):
        pictures = {row: views.picture(row) for row in rows}
        save_pictures(pictures_file(store.out, views.kind), pictures)
    if views.sample:
        save_sample(sample_file(store.out, views.kind), views.sample)
    if views.sweep:
        store.save_table(sweep_name(views.kind), views.sweep.rows)
