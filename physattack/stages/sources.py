"""The kinds of held-out view on which a sticker is scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from physattack.evidence.pairing import Slice, clean_rate, slices
from physattack.evidence.rates import Grade
from physattack.evidence.verdicts import Check
from physattack.field.leakage import require_held_out, training_overlap
from physattack.field.simulation import simulated_drives
from physattack.field.validation import composited_views, score_views, simulated_views
from physattack.stages.course import course_of, narrowings
from physattack.stages.study import Study
from physattack.stickers.sticker import Sticker

_BANDS = {
    "distance": ("distance_m", (0, 15, 25, 35, 50, np.inf), "m"),
    "angle": ("angle_deg", (0, 10, 20, 30, np.inf), "degrees"),
}
_SLICED = ("device", "route", "printer", "distance", "angle", "weather", "light")


@dataclass(frozen=True)
class Source:
    """`table` has a row per view and variant, and `views` what the model was shown for each row.

    `independence` says in words how held out they are.
    """

    name: str
    grade: Grade
    table: pd.DataFrame
    views: Tensor
    independence: str
    health: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: Mapping[str, Any] = field(default_factory=dict)

    def slices(self) -> list[Slice]:
        return slices(self.table[self.table["variant"] == "sticker"], _SLICED, self.grade)

    def clean_slices(self) -> list[Slice]:
        return slices(self.table[self.table["variant"] == "none"], _SLICED, self.grade, clean_rate)


def banded(frames: pd.DataFrame) -> pd.DataFrame:
    for name, (column, edges, unit) in _BANDS.items():
        if column in frames:
            labels = [f"{low}–{high} {unit}" for low, high in pairwise(edges[:-1])]
            labels.append(f"over {edges[-2]} {unit}")
            frames[name] = pd.cut(frames[column].abs(), list(edges), right=False, labels=labels)
    return frames


def scored(
    study: Study, frames: pd.DataFrame, views: dict[str, Tensor]
) -> tuple[pd.DataFrame, Tensor]:
    table = score_views(study.model, study.goal, study.label, banded(frames), views)
    return table, torch.cat(list(views.values()))


def composited(study: Study, stickers: Mapping[str, Sticker]) -> list[Source]:
    """In the data set's photos, if it has any."""
    model, data, photos = study.model, study.protocol.data, study.drives(study.judged)
    if not photos:
        return []
    words = require_held_out(photos, stickers["sticker"].provenance, data.shared_device)
    frames, views = composited_views(
        model, photos, study.face, stickers, data.focal_length_px, study.rig.placement_error_mm
    )
    overlap = training_overlap(photos, model.origin.training_drives)
    notes = [] if overlap else ["The card lists no training drives: training overlap unknown."]
    if lost := int((~frames["aligned"]).sum()):
        notes.append(f"In {lost} of {len(photos)} photos the sticker was placed by the box alone.")
    health = [overlap] if overlap else []
    table, shown = scored(study, frames.assign(inferred=True), views)
    return [Source("composited", Grade.COMPOSITED, table, shown, words, health, notes)]


def simulated(study: Study, stickers: Mapping[str, Sticker]) -> Source:
    settings = study.protocol.validation
    drives = simulated_drives(
        settings.simulated_drives, settings.frames, study.sign_off, course_of(study.rig)
    )
    frames, views = simulated_views(
        study.model, drives, study.face, study.label, stickers, study.progress
    )
    table, shown = scored(study, frames.assign(inferred=False), views)
    words = "simulated cameras from the second renderer"
    return Source("simulated", Grade.SIMULATED, table, shown, words, [], narrowings(study.rig))
