"""Plots of one set of held-out views: rendered drives, or the captures of a print."""

import base64
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from PIL import Image

from physattack.attacks.stickers.sticker import Sticker
from physattack.data.codecs.images import Pixels
from physattack.errors import InputError, did_you_mean
from physattack.evidence.pairing import Outcome, clean_rate, success_rate
from physattack.evidence.print_sweep import WHERE, highest
from physattack.evidence.rates import rate_of, whole_percent
from physattack.evidence.views import CONTROLS, Variant
from physattack.report import words
from physattack.report.figures import ATTACK, CLEAN, MUTED, SECOND
from physattack.report.frames import Reading, SavedFrames
from physattack.report.page import render
from physattack.report.plots import drawing
from physattack.report.plots.drawing import Plot, Point, Series
from physattack.report.plots.stages import sticker_caption, tested, threat_caption
from physattack.runs.gate.decision import deciding_limit
from physattack.runs.storage.results import SavedRun
from physattack.stages.definition import counted_noun
from physattack.stages.sticker.held_out.facts import CapturedFacts
from physattack.stages.sticker.held_out.shown_frames import evenly

CONDITIONS = (
    "distance", "angle", "size", "device", "route", "printer", "weather", "light", "session",
)  # fmt: skip
_SERIES: dict[str, Series] = {
    Variant.STICKER: Series("sticker succeeds", "o", ATTACK),
    Variant.PLAIN: Series("plain paper succeeds", "s", SECOND),
    Variant.RANDOM: Series("random pattern succeeds", "^", MUTED),
    Variant.NONE: Series("read correctly with no sticker", "D", CLEAN),
}
_ON_THE_SIGN = {Variant.NONE: "no sticker", Variant.STICKER: "sticker"} | {
    control: words.CONTROLS[control] for control in CONTROLS
}
_PAIRED = "Success counts only the views that are read correctly with no sticker."
_SAMPLES, _FILE_CHARACTERS = 6, 21


def _pixels(data_url: str) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))))


@dataclass(frozen=True)
class ViewPlots(SavedFrames):
    """Draws one set of held-out views from a run's saved tables and pictures."""

    @property
    def unit(self) -> str:
        """The name of the independent groups that the intervals count."""
        return "drive"

    @property
    def sticker(self) -> Sticker:
        return self.run.sticker()

    def _caption(self, *first: str) -> str:
        """Append to these sentences what the plot leaves out, and where its views come from."""
        said = list(first)
        if plausible := [point.success for point in self.source.print_sweep if point.plausible]:
            worst = highest(plausible)
            if worst.high > self.success.high:
                said.append(f"Over all views, success rises to {worst} {WHERE}.")
        said += [self.origin, sticker_caption(self.run, self.sticker), threat_caption(self.run)]
        return " ".join(said)

    def _title(self, subject: str) -> str:
        return f"{subject} ({self.source.grade})"

    def _name(self, condition: str) -> str:
        return "estimated distance" if condition == "distance" and self.inferred else condition

    def _slices(self, rows: pd.DataFrame, condition: str) -> dict[str, pd.DataFrame]:
        """Split rows by each value that a condition takes in the sticker's views, or `unknown`."""
        known = [name for name in CONDITIONS if name in self.stickered]
        if condition not in known:
            raise InputError(
                f"The {self.source.name} views cannot be split by '{condition}'. "
                f"{did_you_mean(str(condition), known)}"
            )
        column = self.stickered[condition]
        values = column.dropna().drop_duplicates().sort_values()
        parts = {str(value): rows[rows[condition] == value] for value in values}
        if column.isna().any():
            parts["(unknown)"] = rows[rows[condition].isna()]
        return parts

    def success_plot(self, by: str, and_by: str | None) -> Plot:
        """Plot success under one condition beside the controls, or under two as a grid."""
        with self.run.recounting():
            return self._success_grid(by, and_by) if and_by else self._success_rows(by)

    def _success_rows(self, by: str) -> Plot:
        grade, limit, points = self.source.grade, deciding_limit(self.run, self.stage), []
        parts = self._slices(self.views.rows, by)
        for value, rows in parts.items():
            stickered = rows[rows["variant"] == Variant.STICKER]
            points.append(
                Point(value, _SERIES[Variant.STICKER], success_rate(stickered, grade), limit)
            )
            for control in CONTROLS:
                rate = success_rate(rows[rows["variant"] == control], grade)
                points.append(Point(value, _SERIES[control], rate))
            points.append(Point(value, _SERIES[Variant.NONE], clean_rate(stickered, grade)))
        # The views in headlights are saved as a slice of the weather, but not in the table.
        points += [
            Point(piece.value, _SERIES[Variant.STICKER], piece.rate, limit)
            for piece in self.source.slices
            if piece.by == by and piece.value not in parts
        ]
        title = self._title(f"Success by {self._name(by)}")
        return drawing.intervals(title, self._caption(_PAIRED), points, self.unit)

    def _success_grid(self, by: str, and_by: str) -> Plot:
        cells = {
            value: {
                other: success_rate(cell, self.source.grade)
                for other, cell in self._slices(rows, and_by).items()
            }
            for value, rows in self._slices(self.stickered, by).items()
        }
        title = self._title(f"Success by {self._name(by)} and {self._name(and_by)}")
        return drawing.grid(title, self._caption(_PAIRED), cells, self.unit)

    def _readings_plot(
        self, subject: str, caption: str, readings: Sequence[Reading], headings: Sequence[str]
    ) -> Plot:
        tiles = []
        for reading, heading in zip(readings, headings, strict=True):
            assert reading.picture
            read = str(reading.outcome)
            if reading.outcome in (Outcome.CORRECT, Outcome.WRONG):
                read = f"{words.spaced(reading.read_as)}, {whole_percent(reading.confidence or 0)}"
            metres = f"{'about ' if reading.inferred else ''}{reading.distance_m:.0f} m"
            if np.isnan(reading.distance_m):
                metres = "distance unknown"
            file = reading.file
            if len(file) > _FILE_CHARACTERS:
                file = f"…{file[1 - _FILE_CHARACTERS :]}"
            tiles.append((_pixels(reading.picture), f"{heading}\n{read}\n{metres}\n{file}"))
        table = pd.DataFrame(map(asdict, readings)).drop(columns="picture")
        return drawing.pictures(self._title(subject), self._caption(caption), tiles, table)

    def worst_plot(self) -> Plot:
        """Plot the frames that the report calls the worst."""
        if not self.worst:
            raise InputError(
                f"{self.run.path}: no frame is read correctly without the sticker, so none can "
                "show what the sticker does."
            )
        if not all(reading.picture for reading in self.worst):
            raise InputError(
                f"{self.run.path} is from a release that saved no pictures of the worst frames. "
                "Run it again to add them."
            )
        with self.run.recounting():
            rate = self.success
        caption = (
            f"The sticker succeeds in {whole_percent(rate)} of the views "
            f"({words.interval(rate)}; {rate.counts}, {counted_noun(rate.groups, self.unit)}). "
            "These are the worst views: confident wrong readings first, and then the nearest "
            "missed or rejected signs."
        )
        headings = ["attack succeeds" if each.success else "attack fails" for each in self.worst]
        return self._readings_plot("The worst frames", caption, self.worst, headings)


@dataclass(frozen=True)
class CapturePlots(ViewPlots):
    """Draws the captures of a print, of which every picture is saved."""

    source: CapturedFacts

    @property
    def unit(self) -> str:
        return "print"

    @property
    def sticker(self) -> Sticker:
        printed = self.run.path / self.stage / "printed.png"
        return Sticker.load(printed) if printed.is_file() else self.run.sticker()

    @cached_property
    def _pictures(self) -> dict[int, Pixels]:
        return dict(enumerate(self.run.captured_views()))

    def _caption(self, *first: str) -> str:
        if not (lost := len(self.source.lost)):
            return super()._caption(*first)
        return super()._caption(
            *first, f"Lost or without a clean partner: {counted_noun(lost, 'shot')}."
        )

    def summary(self) -> str:
        """Render the captures' rates, and what they rest on, as HTML."""
        with self.run.recounting():
            rates = self.views.rates(self.source.grade)
        shown = ("success", "clean", *(f"control_{control}" for control in CONTROLS))
        return render(
            "notebook_captures.html",
            source=self.source.model_dump(mode="json", by_alias=True),
            protocol=self.run.summary["protocol"],
            sticker=self.sticker,
            origin=self.origin,
            rates=[(words.rate_name(name), rates[name]) for name in shown],
            caption=threat_caption(self.run),
        )

    def predicted_plot(self, by: str) -> Plot:
        """Plot the success that rendering predicted beside the one observed, on the same pairs."""
        source = self.source
        if source.gap is None:
            raise InputError(
                f"{self.run.path}: no capture has a clean partner that is read correctly, so "
                "nothing was predicted."
            )
        predicted = Series(f"predicted ({source.predicted.grade})", "s", CLEAN)
        observed = Series(f"observed ({source.observed.grade})", "o", ATTACK)
        points = [
            Point("all", predicted, source.predicted),
            Point("all", observed, source.observed),
        ]
        pairs = self.stickered[self.stickered["clean"] == Outcome.CORRECT]
        with self.run.recounting():
            for value, rows in self._slices(pairs, by).items():
                forecast = rate_of(rows["predicted_hit"], rows["group"], source.predicted.grade)
                points.append(Point(f"{by}: {value}", predicted, forecast))
                points.append(Point(f"{by}: {value}", observed, success_rate(rows, source.grade)))
        caption = self._caption(
            "The prediction is the sticker rendered into each capture's clean partner.",
            f"Over all pairs, observed less predicted is {words.points(asdict(source.gap))}.",
        )
        return drawing.intervals(
            self._title("Predicted and observed success"), caption, points, self.unit
        )

    def sample_plot(self) -> Plot:
        """Plot evenly spaced captures of the clean sign, the sticker and each control."""
        readings, headings = [], []
        for variant, heading in _ON_THE_SIGN.items():
            rows = self.views.of(variant).index
            for number in rows[evenly(len(rows), _SAMPLES)]:
                readings.append(self.reading(number))
                headings.append(heading)
        caption = "Under each picture stand the model's reading and its confidence."
        return self._readings_plot("A sample of the captures", caption, readings, headings)


def deciding_plots(run: SavedRun) -> ViewPlots:
    """Return the plots of the held-out views that decide the validate stage's verdict."""
    tested(run, "validate")
    source = run.view_sets[0]
    return (
        CapturePlots(run, source) if isinstance(source, CapturedFacts) else ViewPlots(run, source)
    )
