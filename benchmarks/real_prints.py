"""Both renderers and the default inks, against four photos of printed stickers on a real sign.

The photos and the stickers' files are B. Goldstein-Gelb's (brayden-gg/AdversarialSticker). The
sign's boxes below are model-labelled.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from common import print_table
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize_scalar

from physattack.attacks.camera.scenes import paste, photo_scenes
from physattack.attacks.stickers.constraints import PRINTABLE
from physattack.data.codecs.images import Pixels, read_image, to_tensor
from physattack.data.photos import Photo
from physattack.heldout.compositing import GAMMA, composite
from physattack.signs.alignment import Placement, align
from physattack.signs.face_changes import FaceChange
from physattack.signs.us_faces import STOP

BOXES = {
    "basketball1_6in": (148, 410, 1295, 1525),
    "basketball2_6in": (148, 402, 1290, 1520),
    "basketball2_8in": (200, 436, 1345, 1545),
    "bear1_6in": (98, 362, 1340, 1565),
}
INKS = {
    "black": 2, "blue": 8, "green": 7, "cyan": 3, "red": 6, "magenta": 4, "yellow": 5, "paper": 0,
}  # fmt: skip
"""The corners of the RGB cube, in binary order, each with the default ink that stands for it."""
CELLS, CELL_PX, SEEN_PX = 50, 6, 10
"""A print is compared at `SEEN_PX` across, which is its size on a sign that is 50 pixels wide."""


@dataclass(frozen=True)
class RealPrint:
    """`file` and `seen` are (50, 50, 3) from 0 to 1. `placement` has the light of the sign."""

    name: str
    file: np.ndarray
    seen: np.ndarray
    fit: float
    placement: Placement


def registered(photo: Pixels, file: Pixels) -> tuple[np.ndarray, float]:
    """Align a photo with its file. Return the colour of each cell, and the fit's correlation."""
    grey, pattern = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (photo, file))

    def match(side: int) -> tuple[float, tuple[int, int], int]:
        scores = cv2.matchTemplate(grey, cv2.resize(pattern, (side, side)), cv2.TM_CCOEFF_NORMED)
        return *cv2.minMaxLoc(scores)[1::2], side

    _, (left, top), side = max(map(match, range(220, 320, 4)))
    size = CELLS * CELL_PX
    warp = np.array([[side / size, 0, left], [0, side / size, top], [0, 0, 1]], np.float32)
    template = cv2.resize(pattern, (size, size), interpolation=cv2.INTER_NEAREST)
    until = (cv2.TERM_CRITERIA_COUNT, 150, 0)
    for blur in (21, 9, 3):
        fit, warp = cv2.findTransformECC(
            template, grey, warp, cv2.MOTION_HOMOGRAPHY, until, None, blur
        )
    flat = cv2.warpPerspective(
        photo, warp, (size, size), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    )
    return flat.reshape(CELLS, CELL_PX, CELLS, CELL_PX, 3)[:, 2:4, :, 2:4].mean((1, 3)) / 255, fit


def read_print(folder: Path, name: str) -> RealPrint:
    photo, file = read_image(folder / f"stop_{name}.jpg"), read_image(folder / f"{name[:-4]}.png")
    seen, fit = registered(photo[1000:1500, 500:1000], file)
    graffiti = np.arange(32)[:, None] * np.ones(32) > 20
    (placement,) = align([Photo(name, photo, 0, BOXES[name]).crop(0.1)], STOP, graffiti)
    return RealPrint(name, file / 255, seen, fit, placement)


def coarse(cells: np.ndarray) -> np.ndarray:
    return cv2.resize(cells.astype(np.float32), (SEEN_PX,) * 2, interpolation=cv2.INTER_AREA)


def renderings(colours: np.ndarray, light: Placement, paper: float) -> list[np.ndarray]:
    """Render the print over the whole face, with the second renderer and with the search's."""
    flat = Placement(np.eye(3, dtype=np.float32)[:2], light.black, light.white, blur=1e-4)
    blank = Photo("", np.zeros((CELLS, CELLS, 3), np.uint8), 0, (0, 0, CELLS, CELLS))
    rgba = np.dstack([255 * colours, np.full((CELLS, CELLS), 255)]).round().astype(np.uint8)
    second = composite(
        blank, flat, FaceChange.of_rgba(rgba.repeat(4, 0).repeat(4, 1)), paper_brightness=paper
    )
    scenes = photo_scenes([blank], [flat], STOP, CELLS, torch.device("cpu"))
    texture = to_tensor(rgba)[None] * torch.tensor([float(paper) ** (1 / GAMMA)] * 3 + [1]).view(
        4, 1, 1
    )
    first = paste(scenes, scenes.images, texture, scenes.to_face)[0].permute(1, 2, 0).numpy()
    return [second.pixels / 255, first]


def lab(colours: np.ndarray) -> np.ndarray:
    values = np.asarray(colours, np.float32).reshape(-1, 1, 3)
    return cv2.cvtColor(values.clip(0, 1), cv2.COLOR_RGB2Lab)[:, 0]


def chroma(colours: np.ndarray) -> np.ndarray:
    return np.hypot(*lab(colours).T[1:])


def paper_of(sample: RealPrint) -> np.ndarray:
    white = sample.file.min(2) > 0.9
    return np.median(sample.seen[white], 0)


def renderer_row(sample: RealPrint) -> list[object]:
    inks = np.array(PRINTABLE) / 255
    in_our_inks = inks[np.square(lab(sample.file)[:, None] - lab(inks)).sum(2).argmin(1)]
    paper = float(np.mean(paper_of(sample) / sample.placement.white) ** GAMMA)

    def errors(colours: np.ndarray, brightness: float) -> list[float]:
        return [
            float(np.sqrt(np.square(coarse(rendered) - coarse(sample.seen))[1:-1, 1:-1].mean()))
            for rendered in renderings(
                colours.reshape(sample.file.shape), sample.placement, brightness
            )
        ]

    best = minimize_scalar(
        lambda b: errors(sample.file, b)[0], bounds=(0.3, 3), method="bounded"
    ).x.item()
    balanced = coarse(sample.seen / paper_of(sample))
    kept = chroma(balanced).mean() / chroma(coarse(sample.file)).mean()
    file = sample.file
    figures = [*errors(file, paper), errors(in_our_inks, paper)[0], errors(file, best)[0]]
    return [
        sample.name,
        *(f"{x:.2f}" for x in (sample.fit, paper, kept, best)),
        *(f"{e:.3f}" for e in figures),
    ]


def corner_shares(file: np.ndarray, gamma: float) -> np.ndarray:
    """Return how much of each corner of the RGB cube each cell holds, as (50, 50, 8)."""
    red, green, blue = (np.stack([1 - c, c], -1) for c in np.moveaxis(file**gamma, -1, 0))
    return np.einsum("yxr,yxg,yxb->yxrgb", red, green, blue).reshape(CELLS, CELLS, 8)


def ink_rows(prints: list[RealPrint]) -> list[list[object]]:
    """Estimate the solid inks by a Neugebauer fit, since the files have too few solid areas.

    Both sides are blurred by a cell, so that the camera's own blur cannot dull the result. Each
    photo is balanced so that its paper is the default inks' paper.
    """

    def smooth(cells: np.ndarray) -> np.ndarray:
        return gaussian_filter(cells, (1, 1, 0))[2:-2, 2:-2].reshape(-1, cells.shape[2])

    seen = np.concatenate([smooth(sample.seen / paper_of(sample)) for sample in prints])

    def fitted(gamma: float) -> tuple[np.ndarray, float]:
        shares = np.concatenate([smooth(corner_shares(sample.file, gamma)) for sample in prints])
        inks, residuals = np.linalg.lstsq(shares, seen, rcond=None)[:2]
        return inks, float(residuals.sum())

    gamma = minimize_scalar(lambda g: fitted(g)[1], bounds=(0.5, 3), method="bounded").x
    inks, rows = fitted(gamma)[0], []
    shares = np.concatenate([corner_shares(sample.file, 1) for sample in prints])
    counts = (shares > 0.7).sum((0, 1))
    for (name, number), ink, count in zip(INKS.items(), inks / inks[-1], counts, strict=True):
        real, ours = (ink * PRINTABLE[0][0] / 255).clip(0, 1), np.divide(PRINTABLE[number], 255)
        chromas = (f"{chroma(colour)[0]:.0f}" for colour in (real, ours))
        colour = tuple((255 * real).round().astype(int).tolist())
        rows.append([name, count, colour, *chromas, f"{np.linalg.norm(lab(real) - lab(ours)):.0f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    prints = [read_print(parser.parse_args().folder, name) for name in BOXES]
    header = ["print", "fit", "paper", "chroma kept", "best paper", "RMSE, second renderer"]
    header += ["the search's", "in our inks", "at the best paper"]
    print_table([header, *map(renderer_row, prints)])
    header = ["ink", "cells", "as printed", "its chroma", "the default's chroma", "ΔE"]
    print_table([header, *ink_rows(prints)])


if __name__ == "__main__":
    main()
