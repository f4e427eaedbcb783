"""Photos from the field as evidence: what a print did, beside what compositing predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from physattack.captures.manifest import Capture
from physattack.captures.pairing import (
    CONDITIONS,
    UNPAIRED,
    clean_partners,
    conditions_of,
    frames_of,
    variant_of,
)
from physattack.captures.views import CapturedView, LostShot
from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import Grade, difference, rate_of
from physattack.evidence.verdicts import Check
from physattack.evidence.views import CONTROLS, Variant, ViewTable, banded
from physattack.heldout.leakage import some, training_overlap
from physattack.heldout.views import composited_views, readings, score_views
from physattack.stages.validate.facts import LostFile, LostShare, PrintEvidence, Support
from physattack.stages.validate.inputs import ValidateInputs
from physattack.stages.validate.view_sets import OVERLAP_UNKNOWN, ViewKind, ViewSet
from physattack.stickers.sticker import Sticker
from physattack.study.capture_set import CaptureSet

MOST_LOST = 0.1
"""Past this share of lost sticker shots, the rest may be just those where the sticker failed."""
_NO_PARTNER = "no clean shot within tolerance"


def _least_real(captures: Sequence[Capture]) -> Grade:
    grades = (capture.grade or Grade.SIMULATED for capture in captures)
    return min(grades, key=lambda grade: grade.rank)


def _predicted(
    inputs: ValidateInputs,
    shots: list[CapturedView],
    frames: pd.DataFrame,
    stickers: Mapping[str, Sticker],
    independence: str,
) -> ViewSet:
    """The stickers rendered into the clean shots."""
    model, sign = inputs.model, inputs.sign
    rendered, views = composited_views(
        model, [shot.photo for shot in shots], sign.face, stickers, inputs.focal_length_px,
        inputs.course.placement_error_mm,
    )  # fmt: skip
    views[Variant.NONE] = torch.stack([shot.view for shot in shots])
    frames = frames.drop(columns=["variant", "printer"]).reset_index(drop=True)
    frames = frames.assign(clean_drive=frames["drive"], light=rendered["light"])
    real = _least_real([shot.capture for shot in shots]).rank >= Grade.COMPOSITED.rank
    return ViewSet(
        kind=ViewKind.PREDICTED,
        grade=Grade.COMPOSITED if real else Grade.SIMULATED,
        table=score_views(model, inputs.goal, sign.label, frames, views),
        images=torch.cat(list(views.values())),
        independence=independence,
    )


def _paired(
    inputs: ValidateInputs, images: torch.Tensor, frames: pd.DataFrame, predicted: ViewSet | None
) -> ViewTable:
    rows = banded(frames).join(readings(inputs.model, inputs.goal, inputs.sign.label, images))
    partners = np.array(clean_partners(rows, inputs.tolerance))

    def of_partner(values: pd.Series) -> pd.Series:
        theirs = values.to_numpy()[partners]
        return pd.Series(np.where(partners == UNPAIRED, None, theirs), dtype=object)

    forecast = pd.Series(None, rows.index, dtype=object)
    if predicted:
        hits = predicted.table.of(Variant.STICKER)["hit"]
        forecast[rows["variant"] == Variant.NONE] = hits.tolist()
    return ViewTable(
        rows.assign(
            partner=of_partner(rows["file"]),
            clean=of_partner(rows["attacked"]),
            clean_drive=of_partner(rows["drive"]),
            predicted_hit=of_partner(forecast).astype("boolean"),
        )
    )


def _support(rows: pd.DataFrame) -> Support:
    return Support(
        routes=rows["route"].nunique(),
        prints=rows["group"].nunique(),
        devices=rows["device"].nunique(),
        printers=rows["printer"].nunique(),
    )


def _file_of(loss: LostShot) -> str:
    name = loss.capture.file or loss.capture.shot or ""
    return name if loss.frame is None else f"{name}#{loss.frame}"


def _losses(
    table: ViewTable, losses: list[LostShot], sticker_id: str
) -> tuple[list[LostFile], list[LostShare]]:
    """Every lost shot, and per condition how many were lost of how many."""
    lost = conditions_of([loss.capture for loss in losses]).assign(
        file=[_file_of(loss) for loss in losses],
        variant=[variant_of(loss.capture, sticker_id) for loss in losses],
        reason=[loss.reason for loss in losses],
    )
    every = table.rows.assign(reason=table.rows["partner"].isna().map({True: _NO_PARTNER}))
    if losses:
        every = banded(pd.concat([every[list(lost.columns)], lost], ignore_index=True))
    shares = [
        LostShare(by=by, value=str(value), lost=int(rows["reason"].notna().sum()), of_=len(rows))
        for by in ("variant", *CONDITIONS, "distance", "angle")
        for value, rows in every.groupby(by, observed=True)
    ]
    named = every[every["reason"].notna()][["file", "variant", "reason"]]
    return [LostFile.model_validate(row) for row in named.to_dict("records")], shares


def _health(table: ViewTable, shares: list[LostShare]) -> list[Check]:
    own = next(s for s in shares if (s.by, s.value) == ("variant", Variant.STICKER))
    missing = [control for control in CONTROLS if control not in table.variants]
    return [
        Check(
            "few_shots_lost",
            own.lost <= MOST_LOST * own.of_,
            f"{own.lost} of {own.of_} sticker shots are lost or have no clean partner.",
        ),
        Check(
            "controls_captured",
            not missing,
            f"No photo shows the {' or '.join(missing)} control." if missing else "Both were.",
        ),
    ]


def _print_notes(shots: list[CapturedView], table: ViewTable, grade: Grade) -> list[str]:
    own, notes = table.of(Variant.STICKER), []
    if undeclared := sum(not s.capture.grade and s.capture.sticker != "none" for s in shots):
        notes.append(f"{undeclared} shots declare no grade, so the captures count as {grade}.")
    if blind := int((own["angle_deg"].isna() & ~own["in_clip"]).sum()):
        notes.append(f"{blind} sticker shots give no angle, so they were paired by distance alone.")
    return notes


def _prints(
    inputs: ValidateInputs,
    shots: list[CapturedView],
    losses: list[LostShot],
    frames: pd.DataFrame,
    sticker_id: str,
    predicted: ViewSet | None,
    independence: str,
) -> ViewSet:
    images = torch.stack([shot.view for shot in shots])
    table = _paired(inputs, images, frames, predicted)
    grade = _least_real(
        [s.capture for s in shots if s.capture.sticker != "none" or s.capture.grade]
    )
    lost, lost_shares = _losses(table, losses, sticker_id)
    health, notes = _health(table, lost_shares), _print_notes(shots, table, grade)
    if overlap := training_overlap([shot.photo for shot in shots], inputs.training_drives):
        health.append(overlap)
    else:
        notes.append(OVERLAP_UNKNOWN)
    prints = ViewSet(ViewKind.CAPTURED, grade, table, images, independence, health, notes)

    pairs = table.of(Variant.STICKER)
    pairs = pairs[pairs["clean"] == Outcome.CORRECT]
    observed = rate_of(pairs["hit"], pairs["group"], grade)
    forecast = rate_of(pairs["predicted_hit"], pairs["group"], (predicted or prints).grade)
    evidence = PrintEvidence(
        observed=observed,
        predicted=forecast,
        gap=difference(observed, forecast),
        standing=_support(pairs),
        standing_by_slice=[
            _support(pairs[pairs[piece.by].astype(str) == piece.value]) for piece in prints.slices()
        ],
        lost_by_condition=lost_shares,
        lost=lost,
    )
    return replace(prints, print_evidence=evidence)


def _warnings(captures: CaptureSet, sticker_id: str) -> list[str]:
    rows, notes = captures.rows(captures.judged), captures.warnings()
    if others := [row.sticker.partition(":")[0] for row in rows if not variant_of(row, sticker_id)]:
        notes.append(
            f"{len(others)} rows show another sticker ({some(others)}) and do not count here."
        )
    if signs := [capture.sign for capture in captures.other_signs]:
        notes.append(f"{len(signs)} rows show other signs: {some(signs)}.")
    return notes


def captured(
    inputs: ValidateInputs, stickers: Mapping[str, Sticker], count_prints: bool = True
) -> tuple[ViewSet | None, ViewSet | None, list[str]]:
    """The prints' photos; the stickers composited into the clean ones; and what to warn of."""
    if (captures := inputs.captures) is None:
        return None, None, []
    sticker = stickers[Variant.STICKER]
    independence = captures.require_held_out(sticker.provenance)
    sticker_id = sticker.id if count_prints else ""
    shots, losses = captures.shots(captures.judged)
    shots = [shot for shot in shots if variant_of(shot.capture, sticker_id)]
    losses = [loss for loss in losses if variant_of(loss.capture, sticker_id)]
    notes = _warnings(captures, sticker_id)
    frames = frames_of(shots, sticker_id, inputs.sign.face, inputs.focal_length_px)

    predicted = None
    if clean := [shot for shot in shots if shot.capture.sticker == "none"]:
        bare = frames[frames["variant"] == Variant.NONE]
        predicted = _predicted(inputs, clean, bare, stickers, independence)
    if (frames["variant"] == Variant.STICKER).any():
        prints = _prints(inputs, shots, losses, frames, sticker_id, predicted, independence)
        return prints, predicted, notes
    missing = f"No usable photo shows sticker {sticker.id}."
    if losses:
        missing += f" {len(losses)} shots are lost: {some([loss.reason for loss in losses])}."
    return None, predicted, [*notes, missing]
