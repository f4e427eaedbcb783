"""Stickers in photos: planning a day in the field, and bringing its photos in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from physattack.api.chain import open_run
from physattack.data.classes import GTSRB_CLASSES
from physattack.data.images import Pixels, read_image
from physattack.data.tables import Box
from physattack.errors import InputError
from physattack.field import contact, rehearsal
from physattack.field.compositing import stickered
from physattack.field.editing import Draft
from physattack.field.planning import Outing, shot_list, shot_list_pdf
from physattack.files import write_new
from physattack.progress import Progress, silent
from physattack.protocol.card import CardFile
from physattack.runs.entering import Hints, Imported
from physattack.runs.importing import import_folder
from physattack.runs.results import Run
from physattack.signs.artwork import face_from_artwork
from physattack.signs.faces import face_named
from physattack.stages.shelf import with_controls
from physattack.stickers.sticker import Sticker


def apply_sticker(
    sticker: Sticker | str | Path, photo: Pixels | str | Path, box: Box | None = None
) -> Pixels:
    """The photo as (H, W, 3) bytes, with the sticker aligned to the sign in `box` and relit."""
    sticker = sticker if isinstance(sticker, Sticker) else Sticker.load(Path(sticker))
    return stickered(
        read_image(Path(photo)) if isinstance(photo, str | Path) else photo, box, sticker
    )


def _stickers(run: Run) -> dict[str, Sticker]:
    if run.findings["patch"].deciding is None:
        raise InputError(f"{run.path} has no sticker yet. Run its patch stage first.")
    return with_controls(run.path / "patch" / "sticker.png")


def plan_captures(run: Run | str | Path, out: str | Path, **outing: Any) -> Path:
    """Write `shots.pdf` and `manifest.csv` for a run's sticker into `out`. Returns the manifest.

    `outing` takes the lists `devices`, `routes`, `printers`, `weathers`, `distances_m` and
    `angles_deg`, and the counts `clips` and `sessions`.
    """
    run, manifest = open_run(run), Path(out) / "manifest.csv"
    sticker, protocol = _stickers(run)["sticker"], run.summary["protocol"]
    rows = shot_list(
        Outing(**outing), sticker.face.name, sticker.id, protocol["acceptance"]["success"]
    )
    if manifest.exists():
        raise InputError(f"{manifest} exists already. Move it, or choose another --out.")
    write_new(
        Path(out) / "shots.pdf",
        shot_list_pdf(rows, run.summary["run_id"], protocol["patch"]["paper"]),
    )
    draft = Draft(manifest)
    for row in rows:
        draft.append(row)
    draft.save()
    return manifest


def rehearse(
    run: Run | str | Path,
    manifest: str | Path,
    strength: rehearsal.Strength | None = None,
    boxes: bool = True,
    progress: Progress = silent,
) -> int:
    """Fill a plan with the second renderer's pictures, declared `simulated`. Returns how many."""
    return rehearsal.rehearse(Path(manifest), _stickers(open_run(run)), strength, boxes, progress)


def import_captures(
    folder: str | Path,
    manifest: str | Path | None = None,
    values: Mapping[str, str] | None = None,
    names: Mapping[str, str] | None = None,
    boxes: Sequence[str | Path] = (),
    in_order: bool = False,
    model: str | Path | None = None,
    artwork: str | Path | None = None,
    size_mm: float | None = None,
    progress: Progress = silent,
) -> Imported:
    """Build or update a manifest, by default `folder/manifest.csv`.

    `values` fill empty cells, and `names` maps a labelling tool's classes to yours. Only the class
    names are taken from `model`. `artwork` and `size_mm` describe the sign of `values["sign"]`.
    """
    hints = Hints(
        values or {}, names or {}, CardFile.read(model).card.classes if model else GTSRB_CLASSES
    )
    if artwork or size_mm:
        if not size_mm or not 20 <= size_mm <= 10_000 or not (sign := hints.values.get("sign")):
            raise InputError("--artwork and --size-mm need --sign, and a width of 20 to 10,000 mm.")
        sign = hints.class_of(sign) or sign
        face = face_from_artwork(Path(artwork), sign, size_mm) if artwork else face_named(sign)
        hints = replace(hints, face=replace(face.resized(size_mm), name=sign))
    return import_folder(
        Path(folder),
        Path(manifest) if manifest else None,
        hints,
        list(map(Path, boxes)),
        in_order,
        progress,
    )


def contact_sheet(
    pictures: Sequence[Pixels], captions: Sequence[str], columns: int = 8
) -> Image.Image:
    """Pictures of (H, W, 3) bytes on one sheet, which a notebook shows."""
    return contact.contact_sheet(pictures, captions, columns)
