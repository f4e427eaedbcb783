"""The pages for a certification."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from physattack.evidence.rates import Grade, Rate, whole_percent
from physattack.report.figures import (
    ATTACK,
    CLEAN,
    MUTED,
    SECOND,
    band,
    data_address,
    finished,
    new_axes,
)
from physattack.report.glance import Glance, Panel, Tone
from physattack.report.page import render
from physattack.report.words import limit_percent, spaced

_FREE_FORM = "#1b7f5c"
_SHAPES = {
    "square": ("One square", "M38 38h24v24h-24z"),
    "free_form": ("Any shape", "M24 34h22v7h-14v13h-8zM56 26h8v20h-8zM44 64h26v-9h7v16h-33z"),
}
"""The name of each shape of sticker, and an SVG path that sketches it."""
_SKETCH = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100"><circle cx="50" cy="50" r="46" '
    'fill="#fff" stroke="#7a7f87" stroke-width="7"/><path d="{}" fill="#1c1f24"/></svg>'
)


def _smoothing_page(result: Mapping[str, Any]) -> str:
    def curve_chart() -> str:
        axes, curve = new_axes("L2 radius", "certified accuracy"), result["curve"]
        band(axes, [p["radius"] for p in curve], [p["certified"] for p in curve], CLEAN, "")
        return finished(axes)

    def radii_chart() -> str:
        axes, radii = new_axes("L2 radius", "share of images"), result["radii"]
        edges = np.linspace(0, 1.001 * result["largest_radius"], 13).tolist()
        axes.hist(
            radii, edges, weights=np.full(len(radii), 1 / len(radii)), color=CLEAN, rwidth=0.9
        )
        return finished(axes)

    charts = {"curve_chart": curve_chart, "radii_chart": radii_chart}
    return render("certificates.html", **result, **charts)


def _area_chart(sign: Mapping[str, Any]) -> str:
    axes = new_axes("share of the face covered", "share of pictures", 5.2, 3.6)
    curve = sign["curve"]
    lines = {
        "square": (CLEAN, "proved, square"),
        "free_form": (_FREE_FORM, "proved, any shape"),
        "square_attack": (SECOND, "attack won, square"),
        "free_form_attack": (ATTACK, "attack won, any shape"),
    }
    for rate, (colour, label) in lines.items():
        if rate in sign:
            band(axes, [p["area"] for p in curve], [p[rate] for p in curve], colour, label)
    if ceiling := sign["ceiling"]:
        axes.axvline(
            ceiling["area"],
            color=MUTED,
            linestyle="--",
            linewidth=1,
            label="no proof is possible beyond",
        )
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlim(left=0)
    return finished(axes, 2)


def certified_answer(result: Mapping[str, Any]) -> str:
    """Name the output that a certificate covers. In earlier releases it was the guard's alone."""
    if "final reading" not in result.get("scope", ""):
        return "the guard's answer"
    if result.get("action") == "win":
        return "the guarded model's final reading"
    return "that the sign is either read or rejected, but not that it is read,"


def _rate(saved: Mapping[str, Any]) -> Rate:
    return Rate(**{**saved, "grade": Grade(saved["grade"])})


def _tone(rate: Rate) -> Tone:
    return "passed" if rate.k == rate.n else "undecided"


def _broken(sign: Mapping[str, Any]) -> float:
    """Return the share of tries that the better of the two attacks won on one sign."""
    return float(max(sign.get(f"{shape}_attack", {}).get("value") or 0 for shape in _SHAPES))


def _protection(sign: Mapping[str, Any]) -> tuple[float, float, float]:
    """Return a key that sorts signs by what is proved, and then by what the attacks did."""
    return sign["free_form"]["value"], sign["square"]["value"], -_broken(sign)


def _facts(result: Mapping[str, Any], sign: Mapping[str, Any]) -> Iterator[str]:
    """Yield what limits a certificate's figures, beside the figures themselves."""
    name, most = max(result["stickers"].items(), key=lambda item: _broken(item[1]))
    if _broken(most):
        where = "" if _broken(most) == _broken(sign) else f" on {spaced(name)}"
        yield f"Attacks won in {whole_percent(_broken(most))} of tries{where}."
    if "final reading" not in result["scope"]:
        yield "It covers only the model's checking network."
    elif result["action"] == "reject":
        yield "A sticker can still get the sign rejected."
    if any(len(other.get("signs", ())) > 1 for other in result["stickers"].values()):
        yield "Mix-ups between similar signs are not covered."
    if result["trained_on"]:
        yield "Training pictures flatter these rates."


def _glance(result: Mapping[str, Any]) -> Glance:
    """Return the first screen of a sticker certificate, which shows the least protected sign."""
    signs, area = result["stickers"], limit_percent(result["limits"]["area"])
    name = min(signs, key=lambda name: _protection(signs[name]))
    rates = {shape: _rate(signs[name][shape]) for shape in _SHAPES}
    free, square = rates["free_form"], rates["square"]
    whole = free.k == free.n and not result["not_tested"]
    tone: Tone = "undecided" if not whole else "reserved" if result["trained_on"] else "passed"
    extent = "Proved on these pictures" if whole else "Only partly proved"
    proved = f"proved against any sticker in {whole_percent(free)} of pictures"
    if not free.k:
        share = "" if square.k == square.n else f", in {whole_percent(square)} of pictures"
        proved = f"proved against square stickers only{share}" if square.k else "nothing is proved"
    why = f"For stickers on up to {area} of the sign."
    if not whole:
        why = f"A sticker on {area} of the sign may still work."
    panels = [
        Panel(
            picture=data_address(_SKETCH.format(path).encode(), "svg+xml"),
            caption="",
            rate=rates[shape],
            counted="pictures",
            tone=_tone(rates[shape]),
            heading=heading,
            label="proved",
        )
        for shape, (heading, path) in _SHAPES.items()
    ]
    return Glance(
        subject="Sticker certificate"
        + (f", weakest of {len(signs)} signs" if len(signs) > 1 else ""),
        tone=tone,
        result=extent if square.k else "Not proved",
        reasons="summary",
        why=why,
        title=f"{spaced(name).capitalize()}: {proved}",
        grade=square.grade,
        evidence="Computed proofs; no real print.",
        action=f"Test {'real drives too' if whole else 'what is not proved'}: physattack run.",
        panels=panels,
        facts=list(_facts(result, signs[name])),
    )


def certificates_page(result: Mapping[str, Any]) -> str:
    """Render the page for the content of `certificates.json`, of either kind of certificate."""
    if "stickers" not in result:
        return _smoothing_page(result)
    return render(
        "sticker_certificates.html", **result, glance=_glance(result), area_chart=_area_chart
    )
