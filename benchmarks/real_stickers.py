"""Both renderers against real stickers.

Each sticker is lifted from its drive's nearest frame, and rendered into the far frames from which
it was painted out. The result is compared with the real frame, as the model is shown both.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from common import print_table
from PIL import Image
from stickered_drives import WHITE, Frame, StickeredDrive, stickered_drives, warped
from torch import Tensor

from physattack.attacks.camera.scenes import paste, photo_scenes, scene_px
from physattack.data.codecs.images import on_grid, to_pixels
from physattack.heldout.compositing import GAMMA, composite, shade_in
from physattack.models.readers.classifier import Classifier
from physattack.protocol.card import load_card
from physattack.signs.alignment import Placement, align
from physattack.signs.face_changes import FaceChange, Layer

LAYER_PX, CLIPPED = 128, 250
PERCENTILES, PAPERS = (1, 2, 5, 10, 20), (0.8, 1, 1.25, 1.73, 3)
LUMA = np.array([0.299, 0.587, 0.114])
OURS, UNLIT = "second renderer", "pasted unlit"


def pose(placement: Placement) -> np.ndarray:
    return np.vstack([placement.affine, [0, 0, 1]])


def lifted(frame: Frame, placement: Placement) -> Layer:
    """Return the sticker over the face's box with the light undone, so values may exceed 1."""
    even = frame.real.pixels / 255 / shade_in(frame.real, placement)
    inks = (even - placement.black) / (placement.white - placement.black)
    alpha = frame.sticker[..., None]
    return warped(np.dstack([inks * alpha, alpha]), np.linalg.inv(pose(placement)), [LAYER_PX] * 2)


def enclosing(nearest: Frame, placement: Placement) -> float:
    """Return the factor by which the face's box must grow to hold the sticker after a poor fit."""
    height, width = nearest.sticker.shape
    rows, columns = np.nonzero(nearest.sticker)
    points = [(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1, np.ones(len(rows))]
    return max(1.0, 1.1 * float(np.abs(np.linalg.solve(pose(placement), points)[:2]).max()))


def fitted(drive: StickeredDrive) -> list[Placement]:
    """Fit the pose and light of each frame, nearest first.

    As in the product, they come from frames without the sticker.
    """
    placements = align([frame.painted_out for frame in (drive.nearest, *drive.far)], drive.face)
    growth = enclosing(drive.nearest, placements[0])
    # The lifted sticker has the nearest frame's blur already.
    blurs = [max(fit.blur**2 - placements[0].blur ** 2, 0.004**2) ** 0.5 for fit in placements]
    return [
        replace(fit, affine=fit.affine * np.float32([growth, growth, 1]), blur=blur / growth)
        for fit, blur in zip(placements, blurs, strict=True)
    ]


def unlit(placement: Placement) -> Placement:
    return Placement(
        placement.affine, np.zeros(3, np.float32), np.ones(3, np.float32), placement.blur
    )


def by_percentile(placement: Placement, frame: Frame, percentile: float) -> Placement:
    """Take the face's low and high percentiles as black and white, as REAP does."""
    on_face = frame.painted_out.pixels[frame.face > 0.5] / 255
    black, white = np.percentile(on_face, [percentile, 100 - percentile])
    return Placement(placement.affine, np.full(3, black), np.full(3, white), placement.blur)


def through_kornia(
    model: Classifier, drive: StickeredDrive, frame: Frame, placement: Placement, layer: Layer
) -> Tensor:
    side, cpu = scene_px(model.preprocessing), torch.device("cpu")
    scenes = photo_scenes([frame.painted_out], [placement], drive.face, side, cpu)
    texture = torch.from_numpy(layer).movedim(2, 0)[None]
    return on_grid(model.preprocessing.fit(paste(scenes, scenes.images, texture, scenes.to_face)))[
        0
    ]


def renderings(model: Classifier, drive: StickeredDrive) -> Iterator[dict[str, Tensor]]:
    """Yield each method's view of each far frame. All but one use our pose and blur."""
    near, *placements = fitted(drive)
    layer = lifted(drive.nearest, near)
    for frame, far in zip(drive.far, placements, strict=True):
        registered = replace(far, affine=(frame.from_nearest @ pose(near))[:2])
        prints = {
            OURS: (far, layer),
            f"{OURS}, registered pose": (registered, layer),
            UNLIT: (unlit(far), lifted(drive.nearest, unlit(near))),
        }
        for percentile in PERCENTILES:
            inks = lifted(drive.nearest, by_percentile(near, drive.nearest, percentile))
            prints[f"percentile {percentile}"] = (by_percentile(far, frame, percentile), inks)
        photos = {
            name: composite(frame.painted_out, at, FaceChange(inks))
            for name, (at, inks) in prints.items()
        }
        if drive.name in WHITE:
            blank = FaceChange(layer[..., 3:].repeat(4, 2))
            for paper in PAPERS:
                photo = composite(frame.painted_out, registered, blank, paper_brightness=paper)
                photos[f"blank paper at {paper:g}"] = photo
        photos = {"real": frame.real, "painted out": frame.painted_out, **photos}
        views = {name: model.prepare(photo) for name, photo in photos.items()}
        yield views | {"search's renderer": through_kornia(model, drive, frame, far, layer)}


def compared(model: Classifier, frame: Frame, views: dict[str, Tensor]) -> pd.DataFrame:
    """Compare each method's view with the real one, in a row per method.

    `effect` is how far the sticker moves the true class's lead, in logits.
    """
    images = torch.stack(list(views.values()))
    real, painted_out = list(views).index("real"), list(views).index("painted out")
    share = model.preprocessing.fit(torch.from_numpy(frame.sticker)[None, None])[0, 0]
    squares = (images - images[real]).square().mean(1)
    logits = model.score(images)
    logits = logits - logits.mean(1, keepdim=True)
    others = logits.index_fill(1, torch.tensor(frame.real.label), -torch.inf)
    lead = logits[:, frame.real.label] - others.amax(1)
    return pd.DataFrame({
        "method": list(views),
        "pixels": ((squares * share).sum((1, 2)) / share.sum()).sqrt(),
        "logits": (logits - logits[real]).square().mean(1).sqrt(),
        "effect": lead - lead[painted_out],
        "real_effect": float(lead[real] - lead[painted_out]),
        "same_class": logits.argmax(1) == logits[real].argmax(),
    })  # fmt: skip


def fidelity_table(scores: pd.DataFrame) -> list[list[object]]:
    """Tabulate each method's errors, averaged by drive. Only the best percentile is shown."""
    by_drive = scores.groupby(["method", "drive"], sort=False)[["pixels", "logits"]].mean()
    means = by_drive.groupby("method", sort=False).mean()
    percentile = means["pixels"].filter(like="percentile").idxmin()
    methods = [OURS, "search's renderer", percentile, UNLIT, "painted out"]
    rows: list[list[object]] = [
        ["method", "pixel RMSE", "drives where ours is closer", "logit RMSE", "effect r", "class"]
    ]
    for method in (*methods, f"{OURS}, registered pose"):
        part = scores[scores["method"] == method]
        closer = by_drive["pixels"][OURS] < by_drive["pixels"][method]
        rows.append([
            method,
            f"{means['pixels'][method]:.3f}",
            "" if method == OURS else f"{closer.sum()}/{len(closer)}",
            f"{means['logits'][method]:.3f}",
            f"{part['effect'].corr(part['real_effect']):.2f}" if part["effect"].any() else "",
            f"{part['same_class'].sum()}/{len(part)}",
        ])  # fmt: skip
    return rows


def brightest_ink(pixels: np.ndarray) -> float:
    """Split `pixels` (N, 3) by Otsu's threshold, and return the whiter part's median luma."""
    whiteness = pixels.min(1)
    threshold, _ = cv2.threshold(whiteness, 0, 255, cv2.THRESH_OTSU)
    return float(np.median(pixels[whiteness >= min(threshold + 1, whiteness.max())] @ LUMA))


def paper_table(drives: list[StickeredDrive]) -> list[list[object]]:
    """Tabulate each sticker's lightest part against the sign's white, in the nearest frame."""
    rows: list[list[object]] = [["drive", "sticker", "paper", "sign", "ratio", "paper brightness"]]
    for drive in drives:
        frame = drive.nearest
        paper = brightest_ink(frame.real.pixels[frame.sticker > 0.99])
        sign = brightest_ink(frame.real.pixels[(frame.face > 0.99) & (frame.sticker == 0)])
        kind, ratio = "white" if drive.name in WHITE else "other", paper / sign
        setting = "clipped" if max(paper, sign) >= CLIPPED else f"{ratio**GAMMA:.2f}"
        rows.append([drive.name, kind, f"{paper:.0f}", f"{sign:.0f}", f"{ratio:.2f}", setting])
    return [rows[0], *sorted(rows[1:], key=lambda row: (row[1] != "white", row[4]))]


def blank_paper_table(scores: pd.DataFrame) -> list[list[object]]:
    """Tabulate which paper brightness best reproduces the real pixels of white stickers."""
    blank = scores[scores["method"].str.startswith("blank")]
    errors = blank.pivot_table("pixels", "drive", "method", sort=False)
    best = errors.idxmin(axis=1)
    return [
        ["", *errors],
        ["pixel RMSE", *(f"{error:.3f}" for error in errors.mean())],
        ["drives that it fits best", *((best == method).sum() for method in errors)],
    ]


def save_sheet(samples: list[dict[str, Tensor]], path: Path) -> None:
    """Save a picture with a column per sample, each column brightened by one factor."""
    shown = ("real", "painted out", OURS, "search's renderer", "percentile 5", UNLIT)
    columns = [torch.cat([views[name] for name in shown], 1) for views in samples]
    sheet = torch.cat([column / column.quantile(0.9) for column in columns], 2)
    Image.fromarray(to_pixels(sheet).repeat(3, 0).repeat(3, 1)).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("artwork", type=Path, help="a folder of the signs' drawings, as NN_*.svg")
    parser.add_argument("--sheet", type=Path, help="save a picture of each drive's middle frame")
    parser.add_argument("--drives", type=int, help="only the first so many")
    options, model = parser.parse_args(), load_card("reference")

    found = stickered_drives(options.tracks, options.artwork, model.classes)
    drives = list(islice(found, options.drives))
    parts, samples = [], []
    for drive in drives:
        every = list(renderings(model, drive))
        samples += every[len(every) // 2 :][:1]
        for frame, views in zip(drive.far, every, strict=True):
            parts.append(compared(model, frame, views).assign(drive=drive.name))
    scores = pd.concat(parts, ignore_index=True)
    print(
        f"{len(parts)} far frames; {sum(drive.lost for drive in drives)} could not be registered."
    )
    effect = scores["real_effect"]
    print(f"Real stickers move the lead by {effect.mean():.2f} logits (sd {effect.std():.2f}).")
    for table in (fidelity_table(scores), paper_table(drives), blank_paper_table(scores)):
        print()
        print_table(table)
    if options.sheet:
        save_sheet(samples, options.sheet)


if __name__ == "__main__":
    main()
