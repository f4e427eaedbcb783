"""Photos from the field as evidence: what a print did, beside what compositing predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import Grade, difference, rate_of
from physattack.evidence.verdicts import Check
from physattack.field.leakage import some, training_overlap
from physattack.field.manifest import Capture
from physattack.field.partners import (
    CONDITIONS,
    UNPAIRED,
    Tolerance,
    clean_partners,
    conditions_of,
    shot_table,
    variant_of,
)
from physattack.field.shots import Loss, Shot
from physattack.field.validation import composited_views, readings
from physattack.stages.sources import Source, banded, scored
from physattack.stages.study import Study
from physattack.stickers.sticker import Sticker

MOST_LOST = 0.1
"""Past this share of lost sticker shots, the rest may be just those where the sticker failed."""
_NO_PARTNER = "no clean shot within tolerance"


def _least_real(captures: Sequence[Capture]) -> Grade:
    grades = (capture.grade or Grade.SIMULATED for capture in captures)
    return min(grades, key=lambda grade: grade.rank)


def _predicted(
    study: Study,
    shots: list[Shot],
    frames: pd.DataFrame,
    stickers: Mapping[str, Sticker],
    words: str,
) -> Source:
    """The stickers rendered into the clean shots."""
    photos = [shot.photo for shot in shots]
    found, views = composited_views(
        study.model, photos, study.face, stickers, 1.0, study.rig.placement_error_mm
    )
    views["none"] = torch.stack([shot.view for shot in shots])
    frames = frames.drop(columns=["variant", "printer"]).reset_index(drop=True)
    frames = frames.assign(clean_drive=frames["drive"], light=found["light"])
    real = _least_real([shot.capture for shot in shots]).rank >= Grade.COMPOSITED.rank
    grade = Grade.COMPOSITED if real else Grade.SIMULATED
    return Source("predicted", grade, *scored(study, frames, views), words)


def _paired(
    study: Study, shots: list[Shot], frames: pd.DataFrame, predicted: Source | None
) -> pd.DataFrame:
    settings, views = study.protocol.validation, torch.stack([shot.view for shot in shots])
    table = banded(frames).assign(**readings(study.model, study.goal, study.label, views))
    tolerance = Tolerance(settings.distance_tolerance, settings.angle_tolerance_deg)
    partners = np.array(clean_partners(table, tolerance))

    def of_partner(values: pd.Series) -> pd.Series:
        return pd.Series(
            np.where(partners == UNPAIRED, None, values.to_numpy()[partners]), dtype=object
        )

    forecast = pd.Series(None, table.index, dtype=object)
    if predicted:
        rows = predicted.table
        forecast[table["variant"] == "none"] = rows["hit"][rows["variant"] == "sticker"].tolist()
    return table.assign(
        partner=of_partner(table["file"]),
        clean=of_partner(table["attacked"]),
        clean_drive=of_partner(table["drive"]),
        predicted_hit=of_partner(forecast).astype("boolean"),
    )


def _gap(table: pd.DataFrame, observed: Grade, predicted: Grade) -> dict[str, Any]:
    pairs = table[(table["variant"] == "sticker") & (table["clean"] == Outcome.CORRECT)]
    real = rate_of(pairs["hit"], pairs["group"], observed)
    forecast = rate_of(pairs["predicted_hit"], pairs["group"], predicted)
    return {
        "observed": asdict(real),
        "predicted": asdict(forecast),
        "gap": difference(real, forecast),
    }


def _standing(rows: pd.DataFrame) -> dict[str, int]:
    """What stands behind a figure. A session is one print on one sign."""
    counted = {"routes": "route", "prints": "group", "devices": "device", "printers": "printer"}
    return {name: int(rows[column].nunique()) for name, column in counted.items()}


def _losses(
    table: pd.DataFrame, losses: list[Loss], sticker: str
) -> tuple[pd.DataFrame, list[Any]]:
    """Every lost shot, and per condition how many were lost of how many."""
    lost = conditions_of([loss.capture for loss in losses]).assign(
        file=[
            (c.file or c.shot or "") + ("" if loss.frame is None else f"#{loss.frame}")
            for loss in losses if (c := loss.capture)
        ],
        variant=[variant_of(loss.capture, sticker) for loss in losses],
        reason=[loss.reason for loss in losses],
    )  # fmt: skip
    taken = table.assign(reason=table["partner"].isna().map({True: _NO_PARTNER}))
    every = banded(
        pd.concat([taken[list(lost.columns)], lost] if losses else [taken], ignore_index=True)
    )
    counts = [
        {"by": by, "value": str(value), "lost": int(rows["reason"].notna().sum()), "of": len(rows)}
        for by in ("variant", *CONDITIONS, "distance", "angle")
        for value, rows in every.groupby(by, observed=True)
    ]
    return every[every["reason"].notna()][["file", "variant", "reason"]], counts


def _health(table: pd.DataFrame, counts: list[dict[str, Any]]) -> list[Check]:
    own = next((c for c in counts if (c["by"], c["value"]) == ("variant", "sticker")), None)
    assert own is not None
    missing = [name for name in ("plain", "random") if not (table["variant"] == name).any()]
    return [
        Check(
            "few_shots_lost",
            own["lost"] <= MOST_LOST * own["of"],
            f"{own['lost']} of {own['of']} sticker shots are lost or have no clean partner.",
        ),
        Check(
            "controls_captured",
            not missing,
            f"No photo shows the {' or '.join(missing)} control." if missing else "Both were.",
        ),
    ]


def captured(
    study: Study, stickers: Mapping[str, Sticker], count_prints: bool = True
) -> tuple[list[Source], list[str]]:
    """The prints' photos, and the stickers composited into the clean ones; and what to warn of."""
    if (work := study.fieldwork) is None:
        return [], []
    words, sticker = work.require_held_out(stickers["sticker"].provenance), stickers["sticker"].id
    wanted, rows = sticker if count_prints else "", work.rows(study.judged)
    shots, losses = work.shots(study.judged)
    shots = [shot for shot in shots if variant_of(shot.capture, wanted)]
    losses = [loss for loss in losses if variant_of(loss.capture, wanted)]
    notes = work.warnings()
    if others := [row.sticker.partition(":")[0] for row in rows if not variant_of(row, wanted)]:
        notes.append(
            f"{len(others)} rows show another sticker ({some(others)}) and do not count here."
        )
    if work.other_signs:
        notes.append(
            f"{len(work.other_signs)} rows show other signs: "
            f"{some([c.sign for c in work.other_signs])}."
        )
    frames = shot_table(shots, wanted, study.face, study.protocol.data.focal_length_px)
    bare = frames["variant"] == "none"
    clean = [shot for shot in shots if shot.capture.sticker == "none"]
    sources = [_predicted(study, clean, frames[bare], stickers, words)] if clean else []
    if not (frames["variant"] == "sticker").any():
        lost = (
            f" {len(losses)} shots are lost: {some([loss.reason for loss in losses])}."
            if losses
            else ""
        )
        return sources, [*notes, f"No usable photo shows sticker {sticker}.{lost}"]

    table = _paired(study, shots, frames, sources[0] if sources else None)
    grade = _least_real(
        [shot.capture for shot in shots if shot.capture.sticker != "none" or shot.capture.grade]
    )
    lost_rows, counts = _losses(table, losses, wanted)
    overlap = training_overlap([shot.photo for shot in shots], study.model.origin.training_drives)
    own, own_notes = table[table["variant"] == "sticker"], []
    if undeclared := sum(not s.capture.grade and s.capture.sticker != "none" for s in shots):
        own_notes.append(f"{undeclared} shots declare no grade, so the captures count as {grade}.")
    if blind := int((own["angle_deg"].isna() & ~own["in_clip"]).sum()):
        own_notes.append(
            f"{blind} sticker shots give no angle, so they were paired by distance alone."
        )
    if not overlap:
        own_notes.append("The card lists no training drives: training overlap unknown.")
    source = Source(
        "captured", grade, table, torch.stack([shot.view for shot in shots]), words,
        _health(table, counts) + ([overlap] if overlap else []), own_notes,
    )  # fmt: skip
    counted = own[own["clean"] == Outcome.CORRECT]
    facts = _gap(table, grade, sources[0].grade if sources else grade) | {
        "standing": _standing(counted),
        "standing_by_slice": [
            _standing(counted[counted[piece.by].astype(str) == piece.value])
            for piece in source.slices()
        ],
        "lost_by_condition": counts,
        "lost": lost_rows.to_dict("records"),
    }
    return [replace(source, facts=facts), *sources], notes
