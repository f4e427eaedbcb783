"""Score photos from the field, and compare what a print did with what compositing predicted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from physattack.attacks.stickers.sticker import Sticker
from physattack.data.photos import Photo
from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import Grade, paired_difference, rate_of
from physattack.evidence.verdicts import Check
from physattack.evidence.views import CONTROLS, Variant, ViewTable, banded
from physattack.field.captures.manifest import Capture
from physattack.field.captures.pairing import (
    CONDITIONS,
    UNPAIRED,
    clean_partners,
    conditions_of,
    frames_of,
    variant_of,
)
from physattack.field.captures.views import CapturedView, LostShot
from physattack.heldout.leakage import some, training_overlap
from physattack.heldout.prints import Print
from physattack.heldout.views import RenderedView
from physattack.progress import Progress, silent
from physattack.protocol.study.capture_set import CaptureSet
from physattack.stages.sticker.held_out.facts import LostFile, LostShare, PrintEvidence, Support
from physattack.stages.sticker.held_out.inputs import ValidateInputs
from physattack.stages.sticker.held_out.pictures import picture_of
from physattack.stages.sticker.held_out.scoring import (
    SHEET_ROWS,
    contact_sheet,
    read_photos,
    sampled,
)
from physattack.stages.sticker.held_out.view_sets import (
    OVERLAP_UNKNOWN,
    Renderer,
    ViewKind,
    ViewSet,
    composited_into,
    rendered,
    reported,
)

MOST_LOST = 0.1
"""If a larger share of sticker shots is lost, the rest may be just those in which it failed."""
_NO_PARTNER = "no clean shot within tolerance"


def _least_real(captures: Sequence[Capture]) -> Grade:
    grades = (capture.grade or Grade.SIMULATED for capture in captures)
    return min(grades, key=lambda grade: grade.rank)


def _predictor(
    inputs: ValidateInputs, shots: list[CapturedView], frames: pd.DataFrame, independence: str
) -> Renderer:
    """Return a renderer that composites prints into clean `shots`, one per row of `frames`."""
    frames = frames.drop(columns=["variant", "printer"]).assign(clean_drive=frames["drive"])
    rows = [{str(key): value for key, value in row.items()} for row in frames.to_dict("records")]

    def render(prints: Sequence[Print]) -> Iterator[RenderedView]:
        views = composited_into(inputs, [shot.photo for shot in shots], prints)
        for shot, row, view in zip(shots, rows, views, strict=True):
            measured = {name: view.row[name] for name in ("light", "aligned")}
            yield RenderedView(row | measured, shot.shown, view.printed)

    real = _least_real([shot.capture for shot in shots]).rank >= Grade.COMPOSITED.rank
    grade = Grade.COMPOSITED if real else Grade.SIMULATED
    return Renderer(ViewKind.PREDICTED, grade, independence, len(shots), render)


def _sheet_rows(shots: list[CapturedView], frames: pd.DataFrame) -> dict[str, list[Photo]]:
    rows: dict[str, list[Photo]] = {}
    for variant in SHEET_ROWS:
        if len(numbers := np.flatnonzero(frames["variant"] == variant)):
            rows[variant] = [shots[number].shown for number in numbers[sampled(len(numbers))]]
    return rows


def _paired(
    inputs: ValidateInputs, read: pd.DataFrame, frames: pd.DataFrame, predicted: ViewSet | None
) -> ViewTable:
    rows = banded(frames).join(read)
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
    """List the field photos that could not be scored, and their share under each condition."""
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
    share = next(s for s in shares if (s.by, s.value) == ("variant", Variant.STICKER))
    missing = [control for control in CONTROLS if control not in table.variants]
    return [
        Check(
            "few_shots_lost",
            share.lost <= MOST_LOST * share.of_,
            f"{share.lost} of {share.of_} sticker shots are lost or have no clean partner.",
        ),
        Check(
            "controls_captured",
            not missing,
            f"No photo shows the {' or '.join(missing)} control." if missing else "Both were.",
        ),
    ]


def _print_notes(shots: list[CapturedView], table: ViewTable, grade: Grade) -> list[str]:
    stickered, notes = table.of(Variant.STICKER), []
    if undeclared := sum(not s.capture.grade and s.capture.sticker != "none" for s in shots):
        notes.append(f"{undeclared} shots declare no grade, so the captures count as {grade}.")
    if blind := int((stickered["angle_deg"].isna() & ~stickered["in_clip"]).sum()):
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
    progress: Progress,
) -> ViewSet:
    photos = [shot.shown for shot in shots]
    read = read_photos(inputs, reported(photos, ViewKind.CAPTURED, len(photos), progress))
    table = _paired(inputs, read, frames, predicted)
    grade = _least_real(
        [s.capture for s in shots if s.capture.sticker != "none" or s.capture.grade]
    )
    lost, lost_shares = _losses(table, losses, sticker_id)
    health, notes = _health(table, lost_shares), _print_notes(shots, table, grade)
    if overlap := training_overlap([shot.photo for shot in shots], inputs.training_drives):
        health.append(overlap)
    else:
        notes.append(OVERLAP_UNKNOWN)
    prints = ViewSet(
        kind=ViewKind.CAPTURED,
        grade=grade,
        table=table,
        sheet=contact_sheet(inputs.model, _sheet_rows(shots, frames)),
        picture=lambda row: picture_of(inputs.model, photos[row]),
        independence=independence,
        health=health,
        notes=notes,
    )

    pairs = table.of(Variant.STICKER)
    pairs = pairs[pairs["clean"] == Outcome.CORRECT]
    observed = rate_of(pairs["hit"], pairs["group"], grade)
    forecast = rate_of(pairs["predicted_hit"], pairs["group"], (predicted or prints).grade)
    evidence = PrintEvidence(
        observed=observed,
        predicted=forecast,
        gap=paired_difference(pairs["hit"], pairs["predicted_hit"], pairs["group"])
        if len(pairs)
        else None,
        standing=_support(pairs),
        standing_by_slice=[
            _support(pairs[pairs[piece.by].astype(str) == piece.value]) for piece in prints.slices
        ],
        lost_by_condition=lost_shares,
        lost=lost,
    )
    # A detector needs more than the crop, so keep some whole frames for `verify`.
    sample = {row: photos[row] for row in sampled(len(photos)) if photos[row].setting}
    return replace(prints, print_evidence=evidence, photos=photos, sample=sample)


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
    inputs: ValidateInputs,
    stickers: Mapping[str, Sticker],
    count_prints: bool = True,
    progress: Progress = silent,
    sweep: bool = False,
) -> tuple[ViewSet | None, ViewSet | None, list[str]]:
    """Score the photos of the print, and the stickers composited into the clean photos.

    Return those two sets of views (None for one without photos) and a list of warnings. `sweep`
    applies only to the composited stickers, since a real print has one paper and one placement.
    """
    if (captures := inputs.captures) is None:
        return None, None, []
    found = stickers[Variant.STICKER]
    sticker = captures.printed(found) if count_prints else found
    independence = captures.require_held_out(found.provenance)
    sticker_id = sticker.id if count_prints else ""
    shots, losses = captures.shots(captures.judged)
    shots = [shot for shot in shots if variant_of(shot.capture, sticker_id)]
    losses = [loss for loss in losses if variant_of(loss.capture, sticker_id)]
    notes = _warnings(captures, sticker_id)
    frames = frames_of(shots, sticker_id, inputs.sign.face, inputs.focal_length_px)

    predicted = forecast = None
    if clean := [shot for shot in shots if shot.capture.sticker == "none"]:
        bare = frames[frames["variant"] == Variant.NONE]
        predictor = _predictor(inputs, clean, bare, independence)
        predicted = forecast = rendered(inputs, predictor, stickers, progress, sweep)
        if sticker is not found:
            forecast = rendered(inputs, predictor, {Variant.STICKER: sticker}, progress, False)
    if (frames["variant"] == Variant.STICKER).any():
        prints = _prints(
            inputs, shots, losses, frames, sticker_id, forecast, independence, progress
        )
        if sticker.id != found.id:
            note = (
                f"The print is of sticker {sticker.id}, which was refined from {found.id} for a "
                f"paper brightness of {sticker.paper_brightness:g}."
            )
            prints = replace(prints, notes=[*prints.notes, note])
        return prints, predicted, notes
    missing = f"No usable photo shows sticker {sticker.id}."
    if losses:
        missing += f" {len(losses)} shots are lost: {some([loss.reason for loss in losses])}."
    return None, predicted, [*notes, missing]
