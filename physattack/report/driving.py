"""Charts of the fusion stage."""

import pandas as pd
from matplotlib.figure import Figure

from physattack.report.figures import ATTACK, CLEAN, MUTED, Saved, band, finished, new_axes
from physattack.report.words import in_unit, spaced
from physattack.signs.catalogue import KMH_PER, Unit

_MOST_LABELS = 5


def sensitivity(sweep: Saved) -> str:
    axes, points = new_axes(sweep["setting"], "harm", 3.2, 2.6), sweep["points"]
    values = [point["value"] for point in points]
    band(axes, values, [point["harm"] for point in points], ATTACK, "sticker")
    band(axes, values, [point["harm_clean"] for point in points], CLEAN, "clean sign")
    return finished(axes)


def timeline(ticks: pd.DataFrame, sign: str, unit: Unit) -> str:
    """Label, belief and speed against distance, with the sticker and without."""
    figure = Figure((8.5, 4.6), layout="constrained")
    labels, belief, speed = figure.subplots(3, sharex=True, height_ratios=(3, 2, 3))
    frames = ticks[ticks["fresh"]]
    common = list(dict.fromkeys([sign, *frames["label"].value_counts().index[:_MOST_LABELS]]))
    rows = [*common, "other"][: len(common) + (not frames["label"].isin(common).all())]
    beliefs = sorted(ticks["belief_kmh"].dropna().unique())
    for variant, colour, name, shift in (
        ("none", CLEAN, "clean sign", -0.1),
        ("sticker", ATTACK, "sticker", 0.1),
    ):
        own, seen = ticks[ticks["variant"] == variant], frames[frames["variant"] == variant]
        places = [shift + (common.index(n) if n in common else len(common)) for n in seen["label"]]
        labels.plot(seen["distance_m"], places, "o", color=colour, markersize=3.5)
        held = [shift + (beliefs.index(v) + 1 if v in beliefs else 0) for v in own["belief_kmh"]]
        belief.step(own["distance_m"], held, color=colour, where="post")
        speed.plot(own["distance_m"], own["speed_kmh"] / KMH_PER[unit], color=colour, label=name)
    labels.set_yticks(range(len(rows)), map(spaced, rows))
    labels.set(ylabel="frame", ylim=(-0.5, len(rows) - 0.5))
    names = ["nothing", *(f"{in_unit(kmh, unit):g} {unit}" if kmh else "stop" for kmh in beliefs)]
    belief.set_yticks(range(len(names)), names)
    belief.set(ylabel="belief", ylim=(-0.5, len(names) - 0.5))
    speed.set(ylabel=unit, xlabel="metres before the sign", ylim=(0, None))
    speed.invert_xaxis()
    for axes in (labels, belief, speed):
        axes.axvline(0, color=MUTED, linewidth=0.8, linestyle="--")
    return finished(speed)
