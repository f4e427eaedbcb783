"""Which papers and errors of placement the sticker is tried with, and what that showed."""

import math
from collections.abc import Sequence

import pandas as pd

from physattack.evidence.print_sweep import WHERE, PrintPoint, highest
from physattack.evidence.views import Variant, ViewTable
from physattack.heldout.prints import Print
from physattack.stages.validate.scoring import Scored

_WIDE_ERRORS = (0.02, 0.04)  # in face widths


def sweep_name(source: str) -> str:
    """Of the table that holds the sweep on that kind of view."""
    return f"{source}-sweep"


def swept_prints(usual: Print) -> list[Print]:
    """Three papers, placed exactly and as the protocol says; and the middle one placed worse."""
    sticker, (dullest, brightest) = usual.sticker, usual.paper_brightness
    middle = usual.brightness_at(0.5)
    points = {
        (brightness, error_mm)
        for brightness in (dullest, middle, brightest)
        for error_mm in (0.0, usual.placement_error_mm)
    }
    points |= {(middle, round(share * sticker.face.width_mm, 1)) for share in _WIDE_ERRORS}
    return [Print(sticker, (paper, paper), error_mm) for paper, error_mm in sorted(points)]


def sweep_table(scored: Scored, usual: Print) -> ViewTable:
    """The deciding views are one of its points, so none that is less favourable can be left out."""
    parts = []
    for point in dict.fromkeys([usual, *swept_prints(usual)]):
        low, high = point.paper_brightness
        frames = scored.frames.assign(
            paper_brightness=float(low) if low == high else math.nan,
            placement_error_mm=float(point.placement_error_mm),
            plausible=point.placement_error_mm <= usual.placement_error_mm,
        )
        read = {Variant.NONE.value: scored.readings[None], Variant.STICKER: scored.readings[point]}
        parts.append(ViewTable.paired(frames, read).of(Variant.STICKER))
    return ViewTable(pd.concat(parts, ignore_index=True))


def _conditions(point: PrintPoint) -> str:
    paper = "each drive's own paper"
    if point.paper_brightness is not None:
        paper = f"a paper brightness of {point.paper_brightness:.3g}"
    if not point.placement_error_mm:
        return f"{paper}, placed exactly"
    return f"{paper}, placed within {point.placement_error_mm:g} mm"


def sweep_note(points: Sequence[PrintPoint], whose: str = "Success") -> str:
    plausible = [point for point in points if point.plausible]
    worst = highest(point.success for point in plausible)
    where = next(point for point in plausible if point.success is worst)
    lowest = min(points, key=lambda point: point.success.k)
    note = f"{whose} is {worst} {WHERE} ({_conditions(where)})."
    if lowest.success.k < worst.k:
        note += f" It falls to {lowest.success} with {_conditions(lowest)}."
    return note
