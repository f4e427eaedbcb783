"""Real photos were taken where they were taken. Do they speak for the distances asked about?"""

import math
from dataclasses import dataclass

import pandas as pd

from physattack.evidence.pairing import success_rate
from physattack.evidence.rates import Grade
from physattack.evidence.verdicts import Check

Span = tuple[float, float]
CHECK = "distances_covered"
_MOST_UNKNOWN = 0.5
_GIVE = 1.1  # a distance inferred from a box is no better than this


def spans_the_range(found_m: Span, asked_m: Span) -> Check:
    """At least half of it, counted in the sign's size on the sensor."""
    near, far = asked_m[0] / _GIVE, asked_m[1] * _GIVE
    shared = math.log(min(found_m[1] * _GIVE, far) / max(found_m[0] / _GIVE, near))
    detail = (
        f"The photos were taken at {found_m[0]:.0f} to {found_m[1]:.0f} m, and camera.distance_m "
        f"asks for {asked_m[0]:g} to {asked_m[1]:g} m."
    )
    return Check(CHECK, shared >= 0.5 * math.log(far / near), detail)


@dataclass(frozen=True)
class Coverage:
    check: Check
    notes: list[str]


def distance_coverage(
    views: pd.DataFrame, asked_m: Span, grade: Grade, threshold: float
) -> Coverage:
    """Views outside the range are counted, but cannot dilute those inside it into a pass."""
    distance_m = views["distance_m"].astype(float)
    if not (distance_m > 0).any():
        response = "List each photo's distance_m, or use the crops at their original size."
        return Coverage(Check(CHECK, False, "No photo has a known distance.", response), [])
    known = distance_m[distance_m > 0]
    check = spans_the_range((known.min(), known.max()), asked_m)
    inside = distance_m.between(asked_m[0] / _GIVE, asked_m[1] * _GIVE)
    if (unknown := len(views) - len(known)) > _MOST_UNKNOWN * len(views):
        check = Check(CHECK, False, f"The distance of {unknown} of {len(views)} photos is unknown.")
    if inside.sum() == len(known):
        return Coverage(check, [])
    within = success_rate(views[inside], grade)
    note = (
        f"{len(known) - inside.sum()} of {len(views)} frames lie outside camera.distance_m, "
        f"and are counted. Success within it: {within}."
    )
    if check.passed and success_rate(views, grade).high < threshold <= within.high:
        check = Check(CHECK, False, "Only frames outside camera.distance_m bring the rate so low.")
    return Coverage(check, [note])
