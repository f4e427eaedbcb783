"""Signs to put a sticker on: real photos and drawn faces, held as one batch of tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product

import numpy as np
import torch
from kornia.geometry.transform import homography_warp
from torch import Tensor
from torch.nn import functional as F

from physattack.camera.capture import canvas_px, light, repose, sense
from physattack.camera.conditions import Ranges, draw_conditions, jitter
from physattack.camera.draws import Draws
from physattack.camera.optics import gaussian_matrix, separable
from physattack.data.images import to_pixels, to_tensor
from physattack.data.photos import Photo
from physattack.files import derive_seed
from physattack.models.preprocessing import Preprocessing, resize
from physattack.signs.alignment import Placement
from physattack.signs.faces import Face

PLACEMENT_ERROR = 0.008
"""How far a hand misplaces a sticker, as a share of the face: 7 mm on a stop sign."""


@dataclass(frozen=True)
class Scenes:
    """`images` (N, 3, S, S), and per image the fields of its Placement.

    `to_face` (N, 3, 3) maps the image to the face's box. `native_px` (N) is the size of the real
    photo, and 0 for a drawn scene, whose size follows from its distance.
    """

    images: Tensor
    to_face: Tensor
    black: Tensor
    white: Tensor
    blur: Tensor
    native_px: Tensor

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Tensor) -> "Scenes":
        return Scenes(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: "Scenes") -> "Scenes":
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return Scenes(*(torch.cat(pair) for pair in pairs))


def scene_px(model: Preprocessing) -> int:
    """Scenes are rendered a little above the model's size; more detail would be thrown away."""
    return canvas_px(max(48, *model.size))


def paste(scenes: Scenes, images: Tensor, texture: Tensor, to_face: Tensor) -> Tensor:
    """Blur, warp and relight premultiplied RGBA `texture` (N or 1, 4, H, W) into `images`."""
    rows, columns = (gaussian_matrix(side, scenes.blur * side) for side in texture.shape[-2:])
    side = images.shape[-1]
    warped = homography_warp(separable(texture, rows, columns), to_face, (side, side))
    colour, alpha = warped.split([3, 1], dim=1)
    black, white = scenes.black[..., None, None], scenes.white[..., None, None]
    return ((images + (black - images) * alpha) + (white - black) * colour).clamp(0, 1)


def photo_scenes(
    photos: Sequence[Photo], placements: Sequence[Placement], side: int, device: torch.device
) -> Scenes:
    """Real crops, already cut to the model's margin and aligned."""
    images = torch.cat([resize(to_tensor(photo.pixels)[None], (side, side)) for photo in photos])
    to_photo = np.stack([np.vstack([p.affine, [0, 0, 1]]) for p in placements])
    others = (
        np.linalg.inv(to_photo),
        np.stack([p.black for p in placements]),
        np.stack([p.white for p in placements]),
        np.array([p.blur for p in placements]),
        np.array([photo.pixels.shape[1] for photo in photos]),
    )
    return Scenes(
        images.to(device), *(torch.tensor(a, dtype=torch.float32).to(device) for a in others)
    )


def drawn_scenes(face: Face, count: int, model: Preprocessing, draws: Draws) -> Scenes:
    """The drawn face, from dusk to bright day, before blotchy backgrounds."""
    side = scene_px(model)
    blotches = draws.uniform(0, 1, count, 1, 6, 6) + draws.around(0.15, count, 3, 6, 6)
    blotches = blotches + draws.around(0.1, count, 3, 1, 1)
    white = draws.uniform(0.25, 1, count, 1) * (1 + draws.around(0.06, count, 3))
    backgrounds = F.interpolate(blotches, (side, side), mode="bicubic")
    backgrounds = (backgrounds * (white[..., None, None] + 0.1)).clamp(0, 1)
    zoom = torch.eye(3, device=draws.device) * (1 + 2 * model.margin)
    zoom[2, 2] = 1
    scenes = Scenes(
        images=backgrounds,
        to_face=zoom.expand(count, 3, 3),
        black=white * draws.uniform(0.02, 0.25, count, 1),
        white=white,
        blur=draws.uniform(0.003, 0.02, count),
        native_px=torch.zeros(count, device=draws.device),
    )
    rgba = to_tensor(face.draw(side, side))[None].to(draws.device)
    texture = torch.cat([rgba[:, :3] * rgba[:, 3:], rgba[:, 3:]], 1)
    return replace(scenes, images=paste(scenes, backgrounds, texture, scenes.to_face))


@dataclass(frozen=True)
class Camera:
    """Photographs a face's scenes, with or without a sticker, under random conditions."""

    face: Face
    model: Preprocessing
    ranges: Ranges

    def views(self, scenes: Scenes, texture: Tensor | None, draws: Draws) -> Tensor:
        """(N, 3, H, W) at the model's size; differentiable with respect to `texture`.

        The draws do not depend on `texture`, so the same seed gives paired views.
        """
        count, crop_mm = len(scenes), self.face.width_mm * (1 + 2 * self.model.margin)
        conditions = draw_conditions(count, self.ranges, crop_mm, draws)
        assert conditions.sensor_px is not None and conditions.to_source is not None
        # A real photo has its own distance already; it can only be made a little smaller.
        smaller = scenes.native_px * draws.uniform(0.8, 1, count)
        sensor_px = torch.where(scenes.native_px > 0, smaller, conditions.sensor_px)
        to_face = jitter(count, PLACEMENT_ERROR, draws) @ scenes.to_face @ conditions.to_source
        images = repose(scenes.images, conditions)
        if texture is not None:
            images = paste(scenes, images, texture, to_face)
        conditions = replace(conditions, sensor_px=sensor_px)
        return sense(light(images, conditions), conditions, self.model, draws)


def drawn_photos(labels: Mapping[Face, int], count: int, model: Preprocessing) -> list[Photo]:
    """A fixed test set: the faces in turn, through the default camera, at the model's size."""
    photos, per_round = [], 10
    for round_ in range(math.ceil(count / (per_round * len(labels)))):
        views = {}
        for face in labels:
            draws = Draws.seeded(derive_seed(face.name, round_))
            scenes = drawn_scenes(face, per_round, model, draws)
            views[face] = to_pixels(Camera(face, model, Ranges()).views(scenes, None, draws))
        for i, (face, label) in product(range(per_round), labels.items()):
            name = f"drawn {face.name} {round_ * per_round + i}"
            photos.append(Photo(name, views[face][i], label, drive=name, device="simulated"))
    return photos[:count]
