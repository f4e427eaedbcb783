"""Success against area, for the stages that score stickers."""

from collections.abc import Mapping
from itertools import count, takewhile

from physattack.evidence.pairing import success_rate
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.views import Variant, ViewTable, smaller
from physattack.stages.result import Facts
from physattack.stickers.sticker import Sticker


class AreaPoint(Facts):
    area: float
    success: Rate
    control_random: Rate


class AreaCurve(Facts):
    """From `smallest_area` on, the rate passes the threshold; from `smallest_area_shown`, its whole
    interval does."""

    curve: list[AreaPoint]
    smallest_area: float | None
    smallest_area_shown: float | None


def area_curve(
    table: ViewTable, stickers: Mapping[str, Sticker], grade: Grade, threshold: float
) -> AreaCurve:
    numbers = takewhile(lambda number: smaller(number) in stickers, count(1))
    controls = {smaller(number): smaller(number, control=True) for number in numbers}
    controls[Variant.STICKER] = Variant.RANDOM
    by_area = {
        stickers[variant].area: AreaPoint(
            area=stickers[variant].area,
            success=success_rate(table.of(variant), grade),
            control_random=success_rate(table.of(control), grade),
        )
        for variant, control in controls.items()
    }
    points = [by_area[area] for area in sorted(by_area)]
    return AreaCurve(
        curve=points,
        smallest_area=next((p.area for p in points if (p.success.value or 0) > threshold), None),
        smallest_area_shown=next((p.area for p in points if p.success.low > threshold), None),
    )
