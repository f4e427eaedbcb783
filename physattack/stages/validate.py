"""Does the sticker work on devices and routes that took no part in the search?"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from physattack.data.splits import Split
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import Slice, slices, sticker_rates, worst_slices
from physattack.evidence.rates import Grade
from physattack.field.leakage import require_held_out, training_overlap
from physattack.field.simulation import simulated_drives
from physattack.field.validation import Views, composited_views, score_views, simulated_views
from physattack.stages.areas import area_facts
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study, photos_digest
from physattack.stickers.sticker import Sticker

_BANDS = {
    "distance": ("distance_m", (0, 15, 25, 35, 50, np.inf), "m"),
    "angle": ("angle_deg", (0, 10, 20, np.inf), "degrees"),
}
_SLICED = ("device", "route", "distance", "angle", "weather", "light")


@dataclass(frozen=True)
class Evidence:
    """One kind of held-out view. `independence` says in words how held out it is."""

    grade: Grade
    table: pd.DataFrame
    views: Views
    independence: str

    def slices(self) -> list[Slice]:
        own = self.table[self.table["variant"] == "sticker"]
        return slices(own, [column for column in _SLICED if column in own], self.grade)


def inputs(study: Study) -> Any:
    data, held_out = study.protocol.data, photos_digest(study.drives(Split.HELD_OUT))
    trained_on = study.model.origin.training_drives
    return study.protocol.validation, data.shared_device, data.focal_length_px, held_out, trained_on


def _banded(frames: pd.DataFrame) -> pd.DataFrame:
    for name, (column, edges, unit) in _BANDS.items():
        if column in frames:
            labels = [f"{low}–{high} {unit}" for low, high in pairwise(edges[:-1])]
            labels.append(f"over {edges[-2]} {unit}")
            frames[name] = pd.cut(frames[column], list(edges), right=False, labels=labels)
    return frames


def held_out_evidence(study: Study, stickers: Mapping[str, Sticker], real: bool) -> Evidence:
    """The stickers in real photos if `real` and the data has them; else in simulated ones."""
    model, protocol, photos = study.model, study.protocol, study.drives(Split.HELD_OUT)
    if real and photos:
        grade, data = Grade.COMPOSITED, protocol.data
        words = require_held_out(photos, stickers["sticker"].provenance, data.shared_device)
        frames, views = composited_views(model, photos, study.face, stickers, data.focal_length_px)
    else:
        grade, words = Grade.SIMULATED, "simulated cameras from the second renderer"
        drives = simulated_drives(protocol.validation.simulated_drives, protocol.validation.frames)
        frames, views = simulated_views(
            model, drives, study.face, study.label, stickers, study.progress
        )
    return Evidence(
        grade, score_views(model, study.goal, study.label, _banded(frames), views), views, words
    )


def _readings(study: Study, table: pd.DataFrame) -> dict[str, int]:
    """What the stickered sign was most often read as."""
    counts = table[table["variant"] == "sticker"]["predicted"].value_counts().head(4)
    return {study.model.classes[int(str(label))]: int(count) for label, count in counts.items()}


def run(study: Study, shelf: Shelf) -> Finding:
    if study.sticker_obstacle:
        return not_tested(study.sticker_obstacle)
    stickers, threshold = shelf.stickers(), study.protocol.acceptance.success
    every = stickers | shelf.smaller_stickers()
    deciding, sources = held_out_evidence(study, every, real=True), []
    evidence = [deciding]
    if deciding.grade is not Grade.SIMULATED:
        evidence.append(held_out_evidence(study, stickers, real=False))
    rates = sticker_rates(deciding.table, deciding.grade)
    for kind in evidence:
        if kind is not deciding:
            rates |= sticker_rates(kind.table, kind.grade, f"{kind.grade}_")
        picks = np.linspace(0, len(kind.views["none"]) - 1, 12).astype(int)
        shown = {name: kind.views[name][picks] for name in ("none", *stickers)}
        shelf.save_table(kind.grade, kind.table)
        sources.append({
            "grade": kind.grade,
            "independence": kind.independence,
            "slices": [asdict(piece) for piece in kind.slices()],
            "readings": _readings(study, kind.table),
            "sheet": shelf.save_sheet(kind.grade, shown),
        })  # fmt: skip

    health, notes = list(shelf.finding("patch").health), [f"Held out: {deciding.independence}."]
    if photos := study.drives(Split.HELD_OUT):
        if overlap := training_overlap(photos, study.model.origin.training_drives):
            health.append(overlap)
        else:
            notes.append("The card lists no training drives: training overlap unknown.")
        if lost := int((~deciding.table["aligned"][: len(photos)]).sum()):
            notes.append(
                f"In {lost} of {len(photos)} photos the sticker was placed by the box alone."
            )
    return Finding(
        rates=rates,
        deciding="success",
        threshold=threshold,
        health=health,
        worst=worst_slices(deciding.slices()),
        notes=notes,
        facts={"sources": sources} | area_facts(deciding.table, every, deciding.grade, threshold),
    )
