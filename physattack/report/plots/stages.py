"""Plots of a run's stickers, and of the rates of one stage."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from physattack.attacks.stickers.sticker import Sticker
from physattack.errors import InputError, did_you_mean
from physattack.evidence.findings import Finding, Legend
from physattack.evidence.rates import Rate
from physattack.evidence.views import CONTROLS, Variant
from physattack.report import words
from physattack.report.figures import ATTACK, CLEAN, MUTED
from physattack.report.plots import drawing
from physattack.report.plots.drawing import Plot, Point, Series
from physattack.runs.gate.decision import deciding_limit
from physattack.runs.storage.catalogue import in_names
from physattack.runs.storage.results import SavedRun

_SERIES = {
    "attack": Series("attack", "o", ATTACK),
    "control": Series("control", "^", MUTED),
    "clean": Series("no attack", "D", CLEAN),
}


def tested(run: SavedRun, stage: str) -> Finding:
    """Return a stage's finding, or raise an error if the run has no rates for it."""
    if stage not in run.findings:
        raise InputError(f"There is no stage '{stage}'. {did_you_mean(stage, run.findings)}")
    if not run.findings[stage].rates:
        raise InputError(f"{run.path}: its {stage} stage has not been run.")
    return run.findings[stage]


def grades(rates: Iterable[Rate]) -> str:
    """List the grades of these rates, the least real first."""
    return words.listed(sorted({rate.grade for rate in rates}, key=lambda grade: grade.rank))


def threat_caption(run: SavedRun) -> str:
    """Name the model, the sign and the threat that a run's figures are for."""
    sign = run.protocol.asset.sign
    said = f"Model: {run.audit.model.name}."
    if sign is not None:
        said += f" Sign: {words.spaced(in_names(run, sign))}."
    said += f" Threat: {words.spaced(words.threat_text(run, 'up to '))}."
    if run.protocol.effort == "quick":
        said += " The search was quick, so a longer one may do more."
    return said


def sticker_caption(run: SavedRun, sticker: Sticker) -> str:
    """Name a run's sticker, and say if it is a forgery, since the model is then not at fault."""
    forged = run.findings["patch"].legend is Legend.REWRITTEN
    return f"Sticker {sticker.id}.{f' {words.LEGENDS[Legend.REWRITTEN]}' if forged else ''}"


def rates_plot(run: SavedRun, stage: str) -> Plot:
    """Plot a stage's rates, with the limit on the one that decides its verdict."""
    finding, points = tested(run, stage), []
    for name, rate in finding.rates.items():
        kind = words.rate_kind(name)
        source = name.removesuffix("_success")
        if source in words.SOURCES:
            points.append(Point(f"Attack success, {source} views", _SERIES[kind], rate))
        elif kind in _SERIES and not name.startswith(words.SOURCE_PREFIXES):
            limit = deciding_limit(run, stage) if name == finding.deciding else None
            points.append(Point(words.rate_name(name), _SERIES[kind], rate, limit))
    shown = grades(point.rate for point in points)
    if len({point.rate.grade for point in points}) > 1:
        points = [replace(point, row=f"{point.row} ({point.rate.grade})") for point in points]
    said = [words.section_of(stage).question]
    if finding.verdict:
        said.append(f"Verdict: {words.spaced(finding.verdict)}.")
    if finding.legend is Legend.REWRITTEN:
        said.append(words.LEGENDS[finding.legend])
    if perception := finding.facts.get("perception_grade"):
        said.append(f"The car is simulated, and acts on {perception} readings.")
    if sticker := finding.facts.get("harm_sticker"):
        said.append(f"The rates are for sticker {sticker}, which was searched for this harm.")
    if stage == "retest" and finding.facts["model"] != run.audit.model.name:
        said.append(f"New model: {finding.facts['model']}.")
    caption = " ".join([*said, threat_caption(run)])
    return drawing.intervals(f"The {stage} stage ({shown})", caption, points, "drive")


def stickers_plot(run: SavedRun) -> Plot:
    """Plot the sticker and its printed controls on the sign's face."""
    tested(run, "patch")
    names = {Variant.STICKER: "the sticker"} | {
        c: f"control: {words.CONTROLS[c]}" for c in CONTROLS
    }
    tiles, rows = [], []
    for variant, name in names.items():
        sticker = run.sticker(variant)
        tiles.append((sticker.on_face(), f"{name}\n{words.percent(sticker.area)} of the face"))
        rows.append({"variant": str(variant), "id": sticker.id, "area": sticker.area})
    caption = f"{sticker_caption(run, run.sticker())} {threat_caption(run)}"
    title = "The sticker and its controls (drawings, not photos)"
    return drawing.pictures(title, caption, tiles, pd.DataFrame(rows))
