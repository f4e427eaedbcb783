"""Success against area, for the stages that score stickers."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from physattack.evidence.pairing import success_rate
from physattack.evidence.rates import Grade
from physattack.stickers.sticker import Sticker

SMALLER = "smaller"
"""The curve's stickers are `smaller-1`, `smaller-2`, ..., each with a `-random` control."""


def area_facts(
    table: pd.DataFrame, stickers: Mapping[str, Sticker], grade: Grade, threshold: float
) -> dict[str, Any]:
    """The curve, and the smallest area whose rate, and whose whole interval, passes `threshold`."""
    pairs = {n: f"{n}-random" for n in stickers if n.startswith(SMALLER) and "random" not in n}
    curve: dict[float, dict[str, Any]] = {}
    for name, control in (pairs | {"sticker": "random"}).items():
        ours, theirs = (success_rate(table[table["variant"] == v], grade) for v in (name, control))
        area = stickers[name].area
        curve[area] = {"area": area, "success": asdict(ours), "control_random": asdict(theirs)}
    points = [curve[area] for area in sorted(curve)]

    def smallest(end: str) -> float | None:
        return next((p["area"] for p in points if (p["success"][end] or 0) > threshold), None)

    return {
        "curve": points,
        "smallest_area": smallest("value"),
        "smallest_area_shown": smallest("low"),
    }
