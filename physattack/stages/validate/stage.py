"""Does the sticker work on devices and routes that took no part in the search?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from physattack.data.codecs.images import to_pixels
from physattack.evidence.distances import distance_coverage
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import worst_slices
from physattack.evidence.print_sweep import held_to, least_favourable_rates
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.verdicts import Check
from physattack.evidence.views import RENDERED_CONTROLS, Variant
from physattack.progress import Progress
from physattack.stages.patch.areas import AreaCurve, area_curve, defeating_area
from physattack.stages.patch.stage import FoundStickers, PatchFacts, paper_note
from physattack.stages.result import NotTested, StageResult
from physattack.stages.store import StageStore
from physattack.stages.validate.captured import captured
from physattack.stages.validate.facts import CapturedFacts, ValidateFacts, ViewSetFacts
from physattack.stages.validate.inputs import ValidateInputs, validate_inputs
from physattack.stages.validate.pictures import pictures_file, save_pictures
from physattack.stages.validate.print_sweep import sweep_name, sweep_note
from physattack.stages.validate.samples import sample_file, save_sample
from physattack.stages.validate.shown_frames import MOST_DRIVES, pictured_rows, ranked_drives
from physattack.stages.validate.view_sets import ViewSet, composited, simulated
from physattack.stickers.sticker import Sticker
from physattack.study.study import Study, sticker_obstacle


def inputs_of(study: Study) -> ValidateInputs | NotTested:
    reason = sticker_obstacle(study.protocol)
    return NotTested(reason) if reason else validate_inputs(study)


def _with_coverage(inputs: ValidateInputs, views: ViewSet) -> ViewSet:
    """Photos cannot be moved to the protocol's distances, so say how well they cover them."""
    coverage = distance_coverage(
        views.table.of(Variant.STICKER), inputs.course.distance_m, views.grade, inputs.threshold
    )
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
    """Every kind of held-out view, the one that decides first; and what to warn of.

    The `others` go on real photos if there are any, and else on the simulated drives.
    `only_deciding` leaves out the simulated drives where something as real can stand for them.
    The first rendered views are swept.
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


def _before_a_pass(
    rates: Mapping[str, Rate], curve: AreaCurve, searched: StageResult[PatchFacts], threshold: float
) -> Iterator[Check]:
    """A low rate on rendered views counts only if the rest of the run bears it out."""
    if rates["success"].high >= threshold or rates["success"].grade is Grade.PHYSICAL:
        return
    others = {f"a sticker on {point.area:.1%} of the face": point.success for point in curve.curve}
    controls = ((control, rates.get(f"control_{control}")) for control in RENDERED_CONTROLS)
    others |= {f"the {control} control": rate for control, rate in controls if rate and rate.n}
    name, rate = max(others.items(), key=lambda other: (other[1].high, other[1].k))
    detail = f"Of all areas and controls, {name} has the highest interval: {rate}."
    yield Check("every_sticker_below_threshold", rate.high < threshold, detail)
    tuning = searched.finding.rates["success"]
    if tuning.low > threshold or not searched.facts.exhausted:
        detail = f"The sticker succeeds on the tuning views, {tuning}, though not on these."
        response = "The held-out views may lack the conditions in which it works. Add such drives."
        yield Check("tuning_agrees", False, detail, response)


def validate_stickers(
    inputs: ValidateInputs, found: FoundStickers, progress: Progress
) -> tuple[StageResult[ValidateFacts], list[ViewSet]]:
    """The whole stage but for its files."""
    searched = found.result
    # In a retest, photos of the earlier run's print count only as replay.
    new_print = searched.facts.replayed != searched.facts.sticker
    sets, warnings = held_out_views(inputs, found.with_controls, found.smaller, progress, new_print)
    deciding = sets[0]
    rates = deciding.rates()
    for other in sets[1:]:
        rates |= other.rates(f"{other.kind}_")
    curved = next(views for views in sets if found.smaller.keys() <= views.table.variants)
    curve = area_curve(curved.table, found.stickers, curved.grade, inputs.threshold)
    doubts = _before_a_pass(rates, curve, searched, inputs.threshold)
    notes = [str(defeating_area(curve.curve, inputs.threshold))]
    notes += [f"Held out: {deciding.independence}.", *deciding.notes, *warnings]
    finding = Finding(
        rates=rates,
        deciding="success",
        threshold=inputs.threshold,
        health=[*searched.finding.health, *deciding.health, *doubts],
        worst=worst_slices(deciding.slices),
        notes=notes,
        legend=searched.finding.legend,
        forged=searched.finding.forged,
    )
    if deciding.grade is not Grade.PHYSICAL:
        points = first_swept(sets).print_points
        finding = held_to(finding, least_favourable_rates(points))
        paper = paper_note(found.stickers[Variant.STICKER])
        finding = replace(finding, notes=[*notes, paper, sweep_note(points)])
    driven = next(views for views in sets if ranked_drives(views.table))
    facts = ValidateFacts(
        sources=[facts_of(views, inputs.model.classes, views is driven) for views in sets],
        **dict(curve),
    )
    return StageResult(finding, facts), sets


def _save_captured(inputs: ValidateInputs, views: ViewSet, store: StageStore) -> None:
    """What the model was shown of each photo, for `verify` to score again."""
    pixels = np.empty((len(views.photos), *inputs.model.preprocessing.size, 3), np.uint8)
    for number, photo in enumerate(views.photos):
        pixels[number] = to_pixels(inputs.model.prepare(photo))
    np.savez_compressed(store.out / "captured.npz", views=pixels)


def save_views(
    views: ViewSet, source: ViewSetFacts, classes: Sequence[str], store: StageStore, worst: bool
) -> None:
    """The tables, the contact sheet, and pictures of the shown drives and the `worst` frames."""
    store.save_table(views.kind, named_rows(views, classes))
    store.save_sheet(views.kind, views.sheet)
    if rows := pictured_rows(views.table, source.pictured_drives, worst):
        pictures = {row: views.picture(row) for row in rows}
        save_pictures(pictures_file(store.out, views.kind), pictures)
    if views.sample:
        save_sample(sample_file(store.out, views.kind), views.sample)
    if views.sweep:
        store.save_table(sweep_name(views.kind), views.sweep.rows)


def run(inputs: ValidateInputs, store: StageStore) -> StageResult[ValidateFacts]:
    result, sets = validate_stickers(inputs, FoundStickers.load(store), store.progress)
    for views, source in zip(sets, result.facts.sources, strict=True):
        save_views(views, source, inputs.model.classes, store, worst=views is sets[0])
        if views.photos:
            _save_captured(inputs, views, store)
    return result
