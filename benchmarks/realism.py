"""The camera model against real photos, and against simulated scenes whose truth is known."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from common import print_table
from torch import Tensor

from physattack.attacks.camera.conditions import ViewingRanges
from physattack.attacks.camera.rendering import CameraModel
from physattack.attacks.camera.rng import Rng
from physattack.attacks.camera.scenes import Scenes, drawn_scenes, face_texture, paste, photo_scenes
from physattack.data.codecs.images import on_grid
from physattack.data.photos import Photo
from physattack.data.splits import Split, parse_split
from physattack.datasets.dataset import Dataset
from physattack.heldout.simulation import simulated_drives
from physattack.models.readers.classifier import Classifier
from physattack.protocol.card import load_card
from physattack.signs.alignment import align
from physattack.signs.face import Face
from physattack.signs.faces import FACES

CPU, SIDE = torch.device("cpu"), 48
# Rows and columns of a 32-cell grid. Each region holds two of the sign's inks, and a tenth of it.
REGIONS = {"stop": (slice(10, 22), slice(9, 16)), "speed_limit_30": (slice(9, 23), slice(16, 22))}
INKS = {"black": (30, 30, 30), "blue": (45, 50, 140), "green": (0, 150, 75)}
SIZES_PX = ((10, 20), (20, 25), (25, 32), (32, 48), (48, 200))


def region_of(face: Face) -> np.ndarray:
    region = np.zeros((32, 32), dtype=bool)
    region[REGIONS[face.name]] = True
    return region


def seen_from_outside(photos: list[Photo], face: Face) -> tuple[Scenes, Tensor]:
    """Align and light the scenes while ignoring the test region. Also return its mask in each."""
    region = region_of(face)
    scenes = photo_scenes(photos, align(photos, face, region), face, SIDE, CPU)
    mask = torch.from_numpy(region).float().expand(1, 4, 32, 32)
    return scenes, paste(unlit(scenes), torch.zeros_like(scenes.images), mask, scenes.to_face)[
        :, :1
    ]


def evenly_lit(scenes: Scenes, black: Tensor, white: Tensor) -> Scenes:
    return replace(scenes, black=black, white=white, log_shade=0 * scenes.log_shade)


def unlit(scenes: Scenes) -> Scenes:
    return evenly_lit(scenes, 0 * scenes.black, torch.ones_like(scenes.white))


def rmse(rendered: Tensor, truth: Tensor, share: Tensor) -> str:
    inside = (share > 0.5).float()
    errors = ((rendered - truth).square().mean(1, keepdim=True) * inside).sum((1, 2, 3))
    return f"{(errors / inside.sum((1, 2, 3))).sqrt().mean():.4f}"


def relighting(photos: list[Photo], face: Face) -> list[object]:
    """Compare the methods of relighting. All get our alignment and blur, so only light differs."""
    scenes, share = seen_from_outside(photos, face)
    outside = ((scenes.face > 0.99) & (share < 0.01)).expand_as(scenes.images)
    pixels = scenes.images.where(outside, torch.nan)

    def drawn(lit: Scenes) -> Tensor:
        return paste(lit, scenes.images, face_texture(face, 64, CPU), scenes.to_face)

    def percentile(share_: float) -> str:
        """Map the sign's low and high percentiles to black and white, as REAP does."""
        low, high = pixels.flatten(1).nanquantile(torch.tensor([share_, 1 - share_]), dim=1)
        lit = evenly_lit(scenes, low[:, None].expand(-1, 3), high[:, None].expand(-1, 3))
        return rmse(drawn(lit), scenes.images, share)

    others = (drawn(scenes), drawn(unlit(scenes)), pixels.nanmean((2, 3), keepdim=True))
    best_percentile = min(percentile(p) for p in (0.01, 0.02, 0.05, 0.1, 0.2, 0.3))
    return [
        face.name,
        len(photos),
        *(rmse(image, scenes.images, share) for image in others),
        best_percentile,
    ]


def simulated(face: Face) -> list[object]:
    """Compare a solid ink, put on the sign by the second renderer, with our rendering of it."""
    drives, region = simulated_drives(12, 6), region_of(face).repeat(16, 0).repeat(16, 1)

    def shots(artwork: np.ndarray) -> list[Photo]:
        return [shot.photo.crop(0.1) for d in drives for shot in d.shots(face, artwork, 0)]

    plain = face.draw(512)
    scenes, share = seen_from_outside(shots(plain), face)
    row: list[object] = [face.name]
    for ink in INKS.values():
        painted = shots(np.where(region[..., None], np.array([*ink, 255], np.uint8), plain))
        truth = photo_scenes(painted, align(painted, face), face, SIDE, CPU).images
        texture = (
            torch.from_numpy(region_of(face)) * torch.tensor([*ink, 255]).view(1, 4, 1, 1) / 255
        )
        lit, flat = (
            paste(s, scenes.images, texture, scenes.to_face) for s in (scenes, unlit(scenes))
        )
        row.append(f"{rmse(lit, truth, share)} ({rmse(flat, truth, share)})")
    return [*row, *alignment_error(face)]


def alignment_error(face: Face) -> list[str]:
    """Measure the error at the corners of the face's inner half, in pixels and in face widths."""
    shots = [s for d in simulated_drives(12, 6) for s in d.shots(face, face.draw(512), 0)]
    photos, errors = [shot.photo for shot in shots], []
    inner = 0.5 * np.array([[-1, -1, 2], [1, -1, 2], [1, 1, 2], [-1, 1, 2]])
    for shot, placement in zip(shots, align(photos, face), strict=True):
        found = (inner @ placement.affine.T + 1) / 2 * shot.photo.pixels.shape[1::-1]
        middle = shot.corners_px.mean(0)
        gap = np.linalg.norm(found - (middle + (shot.corners_px - middle) / 2), axis=1).mean()
        errors.append((gap, gap / np.ptp(shot.corners_px[:, 0])))
    pixels, widths = np.mean(errors, 0)
    return [f"{pixels:.2f} px, {widths:.1%}"]


def accuracy_by_size(model: Classifier, photos: list[Photo]) -> list[list[object]]:
    """Compare the accuracy on simulated and on real photos of the same classes, by sign size."""
    labels = {model.classes.index(name): face for name, face in FACES.items()}
    photos = [photo for photo in photos if photo.label in labels]
    correct = model.score(torch.stack([model.prepare(p) for p in photos])).argmax(1).numpy() == [
        p.label for p in photos
    ]
    widths, rows = np.array([p.sign_box[2] - p.sign_box[0] for p in photos]), []
    for low, high in SIZES_PX:
        chosen, rng, hits = np.flatnonzero((low <= widths) & (widths < high)), Rng.seeded(0), []
        for label, face in labels.items():
            if sizes := [widths[i] for i in chosen if photos[i].label == label]:
                scenes = drawn_scenes(face, len(sizes), model.preprocessing, rng)
                scenes = replace(scenes, native_px=1.25 * torch.tensor(sizes).float())
                views = on_grid(
                    CameraModel(face, model.preprocessing, ViewingRanges()).views(scenes, None, rng)
                )
                hits += (model.score(views).argmax(1) == label).tolist()
        rows.append(
            [f"{low}–{high}", len(chosen), f"{np.mean(hits):.1%}", f"{correct[chosen].mean():.1%}"]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("test", type=Path, help="the GTSRB test set")
    parser.add_argument("--split", type=parse_split, default=Split.HELD_OUT)
    parser.add_argument(
        "--photos", type=int, help="so many of each sign, and ten times as many tests"
    )
    options, model = parser.parse_args(), load_card("reference")
    rows: list[list[object]] = [
        ["sign", "photos", "ours", "no relighting", "flat fill", "best percentile"]
    ]
    for name in REGIONS:
        photos = Dataset(options.tracks, "train").photos(model.classes, model.classes.index(name))
        chosen = [photo for photo in photos if photo.split is options.split]
        rows.append(relighting(chosen[: options.photos], FACES[name]))
    print_table(rows)
    print_table(
        [
            ["sign", *(f"{ink} (unlit)" for ink in INKS), "alignment"],
            *(simulated(FACES[n]) for n in REGIONS),
        ]
    )
    tested = list(Dataset(options.test).photos(model.classes))
    sizes = accuracy_by_size(model, tested[: options.photos and 10 * options.photos])
    print_table([["sign width, px", "photos", "predicted", "real"], *sizes])


if __name__ == "__main__":
    main()
