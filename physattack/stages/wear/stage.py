"""Running the wear stage, which draws damage on held-out photos and scores the model on them.

Each kind is placed at random, and at the most harmful place that a search on other photos found.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import repeat

import numpy as np
import pandas as pd
from torch import Tensor

from physattack.attacks.camera.rendering import CameraModel
from physattack.attacks.camera.rng import Rng
from physattack.attacks.camera.scenes import drawn_scenes_for, real_scenes_for
from physattack.attacks.stickers.scoring import StickerScorer
from physattack.attacks.stickers.search_photos import worth_attacking
from physattack.attacks.stickers.views import FixedViews
from physattack.attacks.wear.damage import Canvas, opaque_part
from physattack.attacks.wear.search import DEFAULT_PLACEMENTS, Placed, PlacementSearch
from physattack.data.photos import Photo
from physattack.evidence.findings import Finding, Legend, highest_bound
from physattack.evidence.pairing import (
    Outcome,
    fit_checks,
    fitted_success_bounds,
    slices,
    success_rate,
    worst_slices,
)
from physattack.evidence.verdicts import Bound, Check
from physattack.files import derive_seed
from physattack.heldout.compositing import composite
from physattack.heldout.leakage import training_overlap
from physattack.heldout.simulation import simulated_drives
from physattack.heldout.views import photo_readings
from physattack.progress import counted
from physattack.signs.alignment import Placement, align
from physattack.signs.face_changes import FaceChange
from physattack.signs.legend import read_legend
from physattack.stages.result import StageResult
from physattack.stages.sticker.held_out.scoring import contact_sheet, sampled
from physattack.stages.sticker.held_out.view_sets import OVERLAP_UNKNOWN
from physattack.stages.store import StageStore
from physattack.stages.wear.cases import (
    RANDOM,
    WORST,
    WearCase,
    WearFacts,
    WorstPlacement,
    deciding_rates,
    every_rate,
    random_rates,
    views_of,
)
from physattack.stages.wear.inputs import WearInputs, spread_over_drives

SCREENING_VIEWS, COMPARED_VIEWS = 3, 24
_EVERY_DAMAGE = "every_damage_below_threshold"
_AGREEMENT = 0.1


def compared_views(inputs: WearInputs) -> int:
    share = min(1, inputs.placements / DEFAULT_PLACEMENTS)
    return round(max(0.5, share) * COMPARED_VIEWS)


def _search(inputs: WearInputs, canvas: Canvas) -> PlacementSearch:
    """Set up the search for harmful placements, which uses the differentiable camera model.

    Print errors, paper brightness and placement errors are switched off: damage sets its own
    brightness, and is not put on by hand.
    """
    model, face = inputs.model, inputs.sign.face
    ranges = replace(inputs.ranges, paper_brightness=(1, 1), print_error=0, placement_error_mm=0)
    camera = CameraModel(face, model.preprocessing, ranges)

    real = worth_attacking(model, inputs.search)

    def views(count: int, purpose: str) -> FixedViews:
        seed = derive_seed(inputs.seed, purpose)
        if photos := spread_over_drives(real, count):
            return FixedViews(camera, real_scenes_for(model, photos, face), seed)
        scenes = drawn_scenes_for(model, face, count, Rng.seeded(seed, model.device))
        return FixedViews(camera, scenes, seed)

    return PlacementSearch(
        scorer=StickerScorer(model, inputs.goal, inputs.sign.label),
        canvas=canvas,
        screening=views(SCREENING_VIEWS, "screening"),
        compared=views(compared_views(inputs), "compared"),
        placements=inputs.placements,
        keep_legend=inputs.keep_legend,
    )


def _simulated_photos(inputs: WearInputs) -> list[Photo]:
    face, count = inputs.sign.face, min(inputs.simulated_drives, inputs.most_photos)
    frames = max(2, math.ceil(inputs.most_photos / count))
    photos = [
        shot.photo.crop(inputs.model.preprocessing.margin)
        for drive in simulated_drives(count, frames, inputs.sign_off, inputs.course)
        for shot in drive.shots(face, face.draw(400), inputs.sign.label)
    ]
    return spread_over_drives(photos, inputs.most_photos)


@dataclass(frozen=True)
class _HeldOut:
    """The held-out photos, the sign's position in each, and a table of their clean outcomes."""

    inputs: WearInputs
    photos: list[Photo]
    placements: list[Placement]
    frames: pd.DataFrame

    @classmethod
    def of(cls, inputs: WearInputs) -> "_HeldOut":
        photos = inputs.held_out or _simulated_photos(inputs)
        placements = align(photos, inputs.sign.face)
        frames = pd.DataFrame({
            "file": [photo.name for photo in photos],
            "group": [photo.group for photo in photos],
            "device": [photo.device for photo in photos],
            "clean": _read(inputs, iter(photos))["attacked"],
            "aligned": [placement.fitted for placement in placements],
        })  # fmt: skip
        return cls(inputs, photos, placements, frames)

    def damaged(self, changes: Iterator[FaceChange]) -> tuple[pd.DataFrame, Tensor]:
        """Draw one of `changes` on the sign in each photo, and score the model on the results.

        Return a table with a row per photo, and a row of pictures for the contact sheet.
        """
        shown, kept = sampled(len(self.photos)), {}

        def photos() -> Iterator[Photo]:
            for number, (photo, placement) in enumerate(
                zip(self.photos, self.placements, strict=True)
            ):
                damaged = composite(photo, placement, next(changes))
                if number in shown:
                    kept[number] = damaged
                yield damaged

        views = self.frames.join(_read(self.inputs, photos()))
        return views, contact_sheet(self.inputs.model, {"": [kept[n] for n in shown]})[""]


def _read(inputs: WearInputs, photos: Iterator[Photo]) -> pd.DataFrame:
    read = photo_readings(inputs.model, inputs.goal, inputs.sign.label, photos)
    return read[["attacked", "hit", "predicted", "confidence"]]


def _at_random(
    held_out: _HeldOut, canvas: Canvas, kind: str, coverage: float
) -> tuple[pd.DataFrame, Tensor]:
    """Score randomly placed damage on the held-out photos. Return the table and sample pictures.

    Every photo gets different damage, so that even a few drives meet many placements.
    """
    random = np.random.default_rng(derive_seed(held_out.inputs.seed, RANDOM, kind, coverage))
    hides = []

    def changes() -> Iterator[FaceChange]:
        while True:
            change = canvas.draw(canvas.random_damage(kind, coverage, random))
            hides.append(canvas.hides_legend(change))
            yield change

    views, tiles = held_out.damaged(changes())
    return views.assign(placement=RANDOM, hides_legend=hides), tiles


def _worst_facts(
    inputs: WearInputs, canvas: Canvas, placed: Placed, views: pd.DataFrame
) -> WorstPlacement:
    change, sign = canvas.draw(placed.damage), inputs.sign
    legend = Legend.INTACT
    if canvas.hides_legend(change):
        forges = read_legend(sign.face, opaque_part(change), sign.others).forged
        legend = Legend.REWRITTEN if forges else Legend.OBSCURED
    wrong = views["predicted"][views["attacked"] == Outcome.WRONG]
    return WorstPlacement(
        success=success_rate(views, inputs.grade),
        searched=placed.score.won,
        legend=legend,
        read_as=inputs.model.classes[wrong.mode()[0]] if len(wrong) else None,
    )


def every_case_below(cases: Sequence[WearCase]) -> Bound:
    """Return a check that every kind, coverage and placement of damage is below the pass limit."""
    return highest_bound(_EVERY_DAMAGE, "all kinds of damage", dict(every_rate(cases)))


def _searches_agree(winners: Sequence[list[Placed]], deciding: int) -> Bound:
    """Return a check that two independent searches agree on the damage that gives the verdict."""
    finalists = winners[deciding]
    gap = finalists[0].score.lead_over(finalists[1].score) if len(finalists) > 1 else None
    agree = "Too few placements kept off the legend to compare two searches."
    if gap is not None:
        agree = f"Two independent searches of the deciding case differ by {gap:.0%} of their views."
    return Bound.for_any_limit(
        Check("searches_agree", gap is not None and gap <= _AGREEMENT, agree)
    )


def _notes(inputs: WearInputs, cases: Sequence[WearCase], deciding: WearCase) -> list[str]:
    notes = [
        f"There is no attacker here: any misreading counts. The deciding case is {deciding.kind} "
        f"on {100 * deciding.coverage:g}% of the face, which is the most harmful on these views."
    ]
    if deciding.harmful_placement == RANDOM:
        notes.append("Its random placements do more harm than any that the search found.")
    elif deciding.worst and deciding.worst.legend is not Legend.INTACT:
        notes.append(
            "That placement hides some of the legend, so a person might misread it too. "
            "wear.keep_legend rules out the doubt."
        )
    if roomless := sum(case.worst is None for case in cases):
        notes.append(
            f"In {roomless} of {len(cases)} cases the damage found no room off the legend."
        )
    if not inputs.held_out:
        notes.append("There are no held-out photos, so the damage is on simulated drives.")
    elif not inputs.trained_on.complete:
        notes.append(OVERLAP_UNKNOWN)
    return [*notes, *inputs.sign.notes]


def _severity(case: WearCase, winners: Sequence[Placed]) -> tuple[float, float]:
    """Return the key by which cases are ranked: held-out success, then the search's loss."""
    return case.success.value or 0, winners[0].score.objective if winners else -math.inf


def run(inputs: WearInputs, store: StageStore) -> StageResult[WearFacts]:
    canvas, grade = Canvas(inputs.sign.face, inputs.ranges.paper_brightness), inputs.grade
    search, held_out = _search(inputs, canvas), _HeldOut.of(inputs)

    @cache
    def searched(kind: str) -> dict[float, list[Placed]]:
        coverages = [coverage for listed, coverage in inputs.cases if listed == kind]
        return search.run(kind, coverages, np.random.default_rng(derive_seed(inputs.seed, kind)))

    cases, winners, tables = [], [], []
    sheets: dict[str, dict[str, Tensor]] = {RANDOM: {}, WORST: {}}
    for kind, coverage in counted(inputs.cases, "kinds of wear", len(inputs.cases), store.progress):
        winners.append(searched(kind)[coverage])
        views, sheets[RANDOM][kind] = _at_random(held_out, canvas, kind, coverage)
        rates, worst = random_rates(views, grade), None
        tables.append(views.assign(kind=kind, coverage=coverage))
        if winners[-1]:
            change = canvas.draw(winners[-1][0].damage)
            views, sheets[WORST][kind] = held_out.damaged(repeat(change))
            worst = _worst_facts(inputs, canvas, winners[-1][0], views)
            hides = worst.legend is not Legend.INTACT
            tables.append(
                views.assign(placement=WORST, hides_legend=hides, kind=kind, coverage=coverage)
            )
        cases.append(WearCase(kind=kind, coverage=coverage, worst=worst, **rates))

    table = pd.concat(tables, ignore_index=True)
    store.save_table("views", table)
    for placement, rows in sheets.items():
        if rows:
            store.save_sheet(placement, rows)
    deciding = max(range(len(cases)), key=lambda number: _severity(cases[number], winners[number]))
    case = cases[deciding]
    views = views_of(table, case.kind, case.coverage, case.harmful_placement)
    by_kind = slices(
        table[table["placement"] == RANDOM].rename(columns={"kind": "random damage"}),
        ["random damage"],
        grade,
    )
    overlap = training_overlap(inputs.held_out, inputs.trained_on) if inputs.held_out else None
    facts = WearFacts(
        cases=cases,
        deciding=deciding,
        at_random=case.harmful_placement == RANDOM,
        keep_legend=inputs.keep_legend,
        sheet=list(sheets[WORST]),
    )
    finding = Finding(
        rates=deciding_rates(table, case, facts.placement, grade),
        deciding="success",
        threshold=inputs.threshold,
        health=([overlap] if overlap else []) + fit_checks(held_out.frames),
        bounds=[
            _searches_agree(winners, deciding),
            every_case_below(cases),
            *fitted_success_bounds(tables, grade),
        ],
        needs=["searches_agree", _EVERY_DAMAGE],
        worst=worst_slices(
            [*slices(views.assign(route=views["group"]), ["route", "device"], grade), *by_kind]
        ),
        notes=_notes(inputs, cases, case),
        legend=case.worst.legend if case.worst and case.harmful_placement == WORST else None,
    )
    return StageResult(finding, facts)
