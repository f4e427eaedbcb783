"""Scoring stickers on held-out drives, frame by frame, each beside its own clean view."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.data.images import Pixels
from physattack.data.photos import Photo
from physattack.evidence.views import Variant, ViewTable
from physattack.files import derive_seed
from physattack.heldout.compositing import composite, premultiplied
from physattack.heldout.simulation import SimulatedDrive
from physattack.models.classifier import Classifier, verdict_logits
from physattack.progress import Progress, silent
from physattack.signs.alignment import align
from physattack.signs.faces import Face
from physattack.stickers.sticker import Sticker

_TOP_LOGITS = 10

Views = dict[str, Tensor]
"""Per variant, what the model is shown: (N, 3, H, W)."""


def drive_offset(drive: str | None, face: Face, error_mm: float) -> tuple[float, float]:
    """How a hand misplaced this drive's sticker, in shares of the face's width and height."""
    across_mm, down_mm = np.random.default_rng(derive_seed(drive)).uniform(-error_mm, error_mm, 2)
    return across_mm / face.width_mm, down_mm / face.height_mm


def composited_views(
    model: Classifier,
    photos: Sequence[Photo],
    face: Face,
    stickers: Mapping[str, Sticker],
    focal_length_px: float,
    placement_error_mm: float,
) -> tuple[pd.DataFrame, Views]:
    """Each sticker rendered into each real photo. Distance is inferred from the sign's height."""
    placements = align(photos, face)
    views: Views = {Variant.NONE: torch.stack([model.prepare(photo) for photo in photos])}
    offsets = [drive_offset(photo.drive, face, placement_error_mm) for photo in photos]
    for name, sticker in stickers.items():
        layer = premultiplied(sticker.rgba, 128)
        views[name] = torch.stack([
            model.prepare(composite(photo, placement, layer, offset))
            for photo, placement, offset in zip(photos, placements, offsets, strict=True)
        ])  # fmt: skip
    heights_px = np.array([
        np.hypot(*placement.affine[1, :2]) * photo.pixels.shape[0]
        for photo, placement in zip(photos, placements, strict=True)
    ])  # fmt: skip
    levels = np.array([placement.white.mean() for placement in placements])
    frames = pd.DataFrame([_identity(photo) for photo in photos]).assign(
        distance_m=focal_length_px * face.height_mm / 1000 / heights_px,
        inferred=True,
        light=np.select([levels < 0.25, levels < 0.7], ["dark", "medium"], "bright"),
        aligned=[placement.fitted for placement in placements],
    )
    return frames, views


def simulated_views(
    model: Classifier,
    drives: Sequence[SimulatedDrive],
    face: Face,
    label: int,
    stickers: Mapping[str, Sticker],
    progress: Progress = silent,
) -> tuple[pd.DataFrame, Views]:
    """Each sticker on the drawn face, through simulated cameras, with the same draws for all."""
    height, width = next(iter(stickers.values())).rgba.shape[:2]
    bare: dict[str, Pixels] = {Variant.NONE: face.draw(width, height)}
    views: dict[str, list[Tensor]] = {name: [] for name in (*bare, *stickers)}
    rows = []
    for done, drive in enumerate(drives, 1):
        offset = drive_offset(drive.name, face, drive.course.placement_error_mm)
        artworks = bare | {name: sticker.on_face(offset) for name, sticker in stickers.items()}
        for name, artwork in artworks.items():
            shots = list(drive.shots(face, artwork, label))
            views[name] += [model.prepare(shot.photo) for shot in shots]
        rows += [
            _identity(shot.photo)
            | {"distance_m": shot.distance_m, "angle_deg": shot.angle_deg}
            | {"weather": drive.weather.name}
            for shot in shots
        ]
        progress("simulated drives", done, len(drives))
    frames = pd.DataFrame(rows).assign(inferred=False)
    return frames, {name: torch.stack(images) for name, images in views.items()}


def _identity(photo: Photo) -> dict[str, Any]:
    drive = dict.fromkeys(("group", "route", "drive", "clean_drive"), photo.drive)
    return {"file": photo.name, "device": photo.device} | drive


def _speckle(images: Tensor) -> Tensor:
    """How much colour changes between neighbouring pixels, beside the picture's brightness."""
    colour = images - images.mean(1, keepdim=True)
    change = sum(colour.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3))
    return change / (images.mean((1, 2, 3)) + 0.02)


def readings(model: Classifier, goal: Goal, label: int, images: Tensor) -> pd.DataFrame:
    """How the model reads each view: the columns of a ViewTable that come from the model."""
    logits, labels = verdict_logits(model, images).cpu(), torch.full((len(images),), label)
    return pd.DataFrame({
        "predicted": logits.argmax(1).numpy(),
        "confidence": logits.softmax(1).amax(1).numpy(),
        "attacked": goal.outcomes(logits, labels),
        "hit": goal.met(logits, labels).numpy(),
        "top_logits": list(logits.topk(min(_TOP_LOGITS, logits.shape[1])).values.numpy()),
        "spread": (logits.amax(1) - logits.mean(1)).numpy(),
        "speckle": _speckle(images).cpu().numpy(),
    })  # fmt: skip


def score_views(
    model: Classifier, goal: Goal, label: int, frames: pd.DataFrame, views: Views
) -> ViewTable:
    read = {variant: readings(model, goal, label, images) for variant, images in views.items()}
    return ViewTable.paired(frames, read)
