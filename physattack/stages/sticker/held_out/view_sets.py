"""The kinds of held-out view on which a sticker is scored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property, partial
from typing import TypeVar

import pandas as pd
from torch import Tensor

from physattack.attacks.stickers.sticker import Sticker
from physattack.data.codecs.images import Pixels
from physattack.data.photos import Photo
from physattack.evidence.pairing import Slice, clean_rate, fit_checks, slices, success_rate
from physattack.evidence.print_sweep import PrintPoint, print_points
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant, ViewTable
from physattack.heldout.leakage import require_held_out, training_overlap
from physattack.heldout.prints import PAPER_IN_HEADLIGHTS, Print
from physattack.heldout.simulation import HEADLIGHTS, Course, simulated_drives
from physattack.heldout.views import RenderedView, composites, simulations
from physattack.progress import Progress, silent
from physattack.stages.sticker.held_out.facts import PrintEvidence
from physattack.stages.sticker.held_out.inputs import ValidateInputs
from physattack.stages.sticker.held_out.print_sweep import in_headlights, point_rows, swept_prints
from physattack.stages.sticker.held_out.scoring import SHEET_ROWS, contact_sheet, sampled, score

Item = TypeVar("Item")
OVERLAP_UNKNOWN = "The card does not list all training drives: training overlap unknown."
_SLICED = ("device", "route", "printer", "distance", "size", "frame", "angle", "weather", "light")


class ViewKind(StrEnum):
    CAPTURED = "captured"
    """Photos of the print."""
    COMPOSITED = "composited"
    """The sticker rendered into the data set's photos."""
    PREDICTED = "predicted"
    """The sticker rendered into the manifest's clean photos."""
    SIMULATED = "simulated"


@dataclass(frozen=True)
class ViewSet:
    """The scored views of one kind.

    Attributes:
        sheet: For each variant, a few of the pictures that the model was shown.
        picture: Returns a small picture for any clean or stickered row of `table`.
        independence: How far the views are held out, in words.
        sweep: The sticker on the same views with other papers and errors of placement.
        photos: For a real print, the photo of each row, since it cannot be rendered again.
        sample: For rendered views, a few of them, keyed by row.
        headlight_rows: Returns the sticker's views in headlights. They form a point of `sweep` and
            a slice, but are never part of `table`, whose rate they would lower.
    """

    kind: ViewKind
    grade: Grade
    table: ViewTable
    sheet: dict[str, Tensor]
    picture: Callable[[int], Pixels]
    independence: str
    health: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    print_evidence: PrintEvidence | None = None
    sweep: ViewTable | None = None
    photos: Sequence[Photo] = ()
    sample: Mapping[int, Photo] = field(default_factory=dict)
    headlight_rows: Callable[[], pd.DataFrame] | None = None

    def rates(self, prefix: str = "") -> dict[str, Rate]:
        return self.table.rates(self.grade, prefix)

    def _slices(self, variant: Variant, rate: Callable[[pd.DataFrame, Grade], Rate]) -> list[Slice]:
        found = slices(self.table.of(variant), _SLICED, self.grade, rate)
        if self.headlight_rows:
            found.append(Slice("weather", HEADLIGHTS.name, rate(self.headlight_rows(), self.grade)))
        return found

    @cached_property
    def slices(self) -> list[Slice]:
        return self._slices(Variant.STICKER, success_rate)

    def clean_slices(self) -> list[Slice]:
        # Real photos were not taken in headlights, so they say nothing of the clean sign there.
        views = self if self.kind is ViewKind.SIMULATED else replace(self, headlight_rows=None)
        return views._slices(Variant.NONE, clean_rate)

    @cached_property
    def print_points(self) -> list[PrintPoint]:
        return print_points(self.sweep.rows, self.grade) if self.sweep else []


@dataclass(frozen=True)
class Renderer:
    """A source of rendered views of one kind.

    `render` yields `count` views, each of the clean sign and of the prints that it is given.
    `render_in_headlights` yields the same views at night. It is None for real photos, which cannot
    be lit again: there, only the sticker is made as dark as headlights would show it.
    """

    kind: ViewKind
    grade: Grade
    independence: str
    count: int
    render: Callable[[Sequence[Print]], Iterable[RenderedView]]
    render_in_headlights: Callable[[Sequence[Print]], Iterable[RenderedView]] | None = None


def reported(items: Iterable[Item], kind: str, count: int, progress: Progress) -> Iterator[Item]:
    for done, item in enumerate(items, 1):
        yield item
        progress(f"{kind} views", done, count)


def _driven_in_headlights(
    inputs: ValidateInputs, renderer: Renderer, prints: Sequence[Print], progress: Progress
) -> list[pd.DataFrame]:
    """Score each print on the drives rendered in headlights, as rows for the table of papers."""
    assert renderer.render_in_headlights
    views = renderer.render_in_headlights(prints)
    views = reported(views, "headlight", renderer.count, progress)
    scored = score(inputs, views, prints, renderer.count, pictured=prints[0])
    tables = (point_rows(scored, point, point.placement_error_mm) for point in prints)
    return [rows.assign(paper_brightness=PAPER_IN_HEADLIGHTS) for rows in tables]


def rendered(
    inputs: ValidateInputs,
    renderer: Renderer,
    stickers: Mapping[str, Sticker],
    progress: Progress,
    sweep: bool,
) -> ViewSet:
    """Render the stickers and score them, each on its own paper or else on the brightest.

    With `sweep`, also score the main sticker with other papers and errors of placement. A `BLACK`
    sticker is scored only in headlights, where it counts if it does better than the main one.
    """
    error_mm, kind, count = inputs.course.placement_error_mm, renderer.kind, renderer.count
    usual = {
        name: Print(sticker, sticker.paper_brightness or max(inputs.papers), error_mm)
        for name, sticker in stickers.items()
    }
    judged, aimed = usual[Variant.STICKER], usual.pop(Variant.BLACK, None)
    at_night = [judged] if aimed is None else [judged, replace(judged, sticker=aimed.sticker)]
    swept = swept_prints(judged, inputs.papers) if sweep else []
    darkened = sweep and bool(inputs.course.headlights) and not renderer.render_in_headlights
    black = list(map(in_headlights, at_night)) if darkened else []
    prints = list(dict.fromkeys([*usual.values(), *swept, *black]))
    views = reported(renderer.render(prints), kind, count, progress)
    scored = score(inputs, views, prints, count, pictured=judged)

    @cache
    def worst_in_headlights() -> pd.DataFrame:
        if darkened:
            tables = [point_rows(scored, point, error_mm) for point in black]
        else:
            tables = _driven_in_headlights(inputs, renderer, at_night, progress)
        return max(tables, key=lambda rows: success_rate(rows, renderer.grade).high)

    headlight_rows = worst_in_headlights if darkened or renderer.render_in_headlights else None
    points = [point_rows(scored, point, error_mm) for point in swept]
    if sweep and headlight_rows:
        points.append(headlight_rows())

    variants: dict[str, Print | None] = {Variant.NONE: None, **usual}
    read = {name: scored.readings[version] for name, version in variants.items()}
    shown = {str(name): scored.samples[variants[name]] for name in SHEET_ROWS if name in variants}
    table = ViewTable.paired(scored.frames, read)
    pictured = table.of(Variant.NONE).index.append(table.of(Variant.STICKER).index)
    pictures, health = scored.pictures, fit_checks(table.of(Variant.NONE))
    return ViewSet(
        kind=kind,
        grade=renderer.grade,
        table=table,
        sheet=contact_sheet(inputs.model, shown),
        picture=lambda row: pictures[pictured.get_loc(row)],
        independence=renderer.independence,
        health=health,
        notes=[check.detail for check in health],
        sweep=ViewTable(pd.concat(points, ignore_index=True)) if sweep else None,
        headlight_rows=headlight_rows,
        sample={
            int(row): photo
            for name, photos in shown.items()
            for row, photo in zip(table.of(name).index[sampled(count)], photos, strict=True)
        },
    )


def composited_into(
    inputs: ValidateInputs, photos: Sequence[Photo], prints: Sequence[Print]
) -> Iterator[RenderedView]:
    """Render the prints into real crops. A detector finds its own box, so it gets no box error."""
    box_error = 0.0 if inputs.model.traits.needs_frames else inputs.course.box_error
    return composites(photos, inputs.sign.face, prints, inputs.focal_length_px, box_error)


def composited(
    inputs: ValidateInputs,
    stickers: Mapping[str, Sticker],
    progress: Progress = silent,
    sweep: bool = False,
) -> ViewSet | None:
    """Score the stickers in the data set's photos. Return None if it has none."""
    photos = inputs.photos
    if not photos:
        return None
    provenance = stickers[Variant.STICKER].provenance
    renderer = Renderer(
        kind=ViewKind.COMPOSITED,
        grade=Grade.COMPOSITED,
        independence=require_held_out(photos, provenance, inputs.shared_device),
        count=len(photos),
        render=lambda prints: composited_into(inputs, photos, prints),
    )
    views = rendered(inputs, renderer, stickers, progress, sweep)
    overlap = training_overlap(photos, inputs.training_drives)
    health, notes = ([overlap], []) if overlap else ([], [OVERLAP_UNKNOWN])
    if resized := sum(photo.resized and photo.distance_m is None for photo in photos):
        notes.append(
            f"{resized} of {len(photos)} photos were resized to one size, so their distance is "
            "unknown."
        )
    if assembled := sum(bool(photo.setting and photo.setting.assembled) for photo in photos):
        notes.append(
            f"{assembled} of {len(photos)} frames were assembled: a real crop was set into another "
            "frame at its true size."
        )
    return replace(views, health=health + views.health, notes=notes + views.notes)


def simulated(
    inputs: ValidateInputs,
    stickers: Mapping[str, Sticker],
    progress: Progress = silent,
    sweep: bool = False,
) -> ViewSet:
    """Score the stickers on simulated drives past the drawn sign."""

    def render(course: Course, prints: Sequence[Print]) -> Iterator[RenderedView]:
        drives = simulated_drives(inputs.simulated_drives, inputs.frames, inputs.sign_off, course)
        return simulations(drives, inputs.sign.face, inputs.sign.label, prints)

    at_night = replace(inputs.course, weathers=inputs.course.headlights)
    renderer = Renderer(
        kind=ViewKind.SIMULATED,
        grade=Grade.SIMULATED,
        independence="simulated cameras from the second renderer",
        count=inputs.simulated_drives * inputs.frames,
        render=partial(render, inputs.course),
        render_in_headlights=partial(render, at_night) if at_night.weathers else None,
    )
    return replace(rendered(inputs, renderer, stickers, progress, sweep), notes=inputs.course_notes)
