"""Signs to put a sticker on: real photos and drawn faces, held as one batch of tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from kornia.geometry.transform import homography_warp
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.camera.capture import canvas_px
from physattack.attacks.camera.optics import gaussian_matrix, separable
from physattack.attacks.camera.records import map_tensors, rows_of
from physattack.attacks.camera.rng import Rng
from physattack.data.codecs.images import LUMA, to_tensor
from physattack.data.photos import Photo
from physattack.models.preprocessing.resizing import resize
from physattack.models.preprocessing.steps import Preprocessing
from physattack.models.readers.framing import drawn_framing, framing_of
from physattack.models.readers.reader import Reader
from physattack.models.readers.views import NO_FRAMES, Framing
from physattack.signs.alignment import Placement, align, pixel_blur
from physattack.signs.face import Face

MAX_SCENE_PX = 192
"""This gives each cell of the default grid five pixels. Views are enlarged for a larger model."""


@dataclass(frozen=True)
class Scenes:
    """A batch of signs: `images` (N, 3, S, S), `face` masks (N, 1, S, S), and their Placements.

    `to_face` (N, 3, 3) maps the image to the face's box. `native_px` (N) is the size of the real
    photo. It is 0 for a drawn scene, whose size follows from its distance. `log_shade`
    (N, 1, S, S) is the logarithm of each pixel's light, which is 0 where the light is even.
    """

    images: Tensor
    face: Tensor
    to_face: Tensor
    black: Tensor
    white: Tensor
    blur: Tensor
    native_px: Tensor
    monochrome: Tensor
    log_shade: Tensor
    framing: Framing = NO_FRAMES

    @property
    def _tensors(self) -> "Scenes":
        return replace(self, framing=NO_FRAMES)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Tensor) -> "Scenes":
        return replace(rows_of(self._tensors, index), framing=self.framing[index])

    def __add__(self, other: "Scenes") -> "Scenes":
        both = map_tensors(lambda *pair: torch.cat(pair), self._tensors, other._tensors)
        return replace(both, framing=self.framing + other.framing)


def scene_px(model: Preprocessing) -> int:
    """Return the side at which scenes are rendered, which is a little above the model's size."""
    return min(canvas_px(max(48, 1.25 * max(model.size))), MAX_SCENE_PX)


def without_colour(images: Tensor, monochrome: Tensor) -> Tensor:
    """Turn `images` (..., N, 3, H, W) grey wherever `monochrome` (N) is true."""
    red, green, blue = images.split(1, dim=-3)
    luma = (red * LUMA[0]).add(green, alpha=LUMA[1]).add(blue, alpha=LUMA[2])
    return torch.where(monochrome.view(-1, 1, 1, 1), luma, images)


def paste(scenes: Scenes, images: Tensor, texture: Tensor, to_face: Tensor) -> Tensor:
    """Blur, warp and relight premultiplied RGBA `texture` (N or 1, 4, H, W) into `images`."""
    rows, columns = (gaussian_matrix(side, scenes.blur * side) for side in texture.shape[-2:])
    side = images.shape[-1]
    warped = homography_warp(separable(texture, rows, columns), to_face, (side, side))
    colour, alpha = warped.split([3, 1], dim=1)
    shade = scenes.log_shade.exp()
    black, white = scenes.black[..., None, None] * shade, scenes.white[..., None, None] * shade
    pasted = ((images + (black - images) * alpha) + (white - black) * colour).clamp(0, 1)
    return without_colour(pasted, scenes.monochrome)


def face_texture(face: Face, side: int, device: torch.device) -> Tensor:
    """Draw the face as premultiplied RGBA (1, 4, S, S) over its bounding box."""
    rgba = to_tensor(face.draw(side, side))[None].to(device)
    return torch.cat([rgba[:, :3] * rgba[:, 3:], rgba[:, 3:]], 1)


def _face_masks(face: Face, to_face: Tensor, side: int) -> Tensor:
    alpha = face_texture(face, side, to_face.device)[:, 3:].expand(len(to_face), -1, -1, -1)
    return homography_warp(alpha, to_face, (side, side))


def photo_scenes(
    photos: Sequence[Photo],
    placements: Sequence[Placement],
    face: Face,
    side: int,
    device: torch.device,
) -> Scenes:
    """Make scenes of real crops that are already cut to the model's margin and aligned."""
    images = torch.cat([resize(to_tensor(photo.pixels)[None], (side, side)) for photo in photos])
    to_photo = np.stack([np.vstack([p.affine, [0, 0, 1]]) for p in placements])
    others = (
        np.linalg.inv(to_photo),
        np.stack([p.black for p in placements]),
        np.stack([p.white for p in placements]),
        np.hypot([p.blur for p in placements], [pixel_blur(photo) for photo in photos]),
        np.array([photo.pixels.shape[1] for photo in photos]),
    )
    to_face, *rest = (torch.tensor(values, dtype=torch.float32).to(device) for values in others)
    black, white, blur, native_px = rest
    mask = _face_masks(face, to_face, side)
    monochrome = torch.tensor([p.monochrome for p in placements]).to(device)
    shades = torch.from_numpy(np.stack([p.shade for p in placements]))[:, None].to(device)
    log_shade = homography_warp(shades.log(), to_face, (side, side), padding_mode="border")
    return Scenes(
        images.to(device), mask, to_face, black, white, blur, native_px, monochrome, log_shade
    )


def drawn_scenes(face: Face, count: int, model: Preprocessing, rng: Rng) -> Scenes:
    """Draw the face in front of blotchy backgrounds, in light from dusk to bright day."""
    side = scene_px(model)
    blotches = rng.uniform(0, 1, count, 1, 6, 6) + rng.around(0.15, count, 3, 6, 6)
    blotches = blotches + rng.around(0.1, count, 3, 1, 1)
    white = rng.uniform(0.25, 1, count, 1) * (1 + rng.around(0.06, count, 3))
    backgrounds = F.interpolate(blotches, (side, side), mode="bicubic")
    backgrounds = (backgrounds * (white[..., None, None] + 0.1)).clamp(0, 1)
    zoom = torch.eye(3, device=rng.device) * (1 + 2 * model.margin)
    zoom[2, 2] = 1
    scenes = Scenes(
        images=backgrounds,
        face=_face_masks(face, zoom[None], side).expand(count, -1, -1, -1),
        to_face=zoom.expand(count, 3, 3),
        black=white * rng.uniform(0.02, 0.25, count, 1),
        white=white,
        blur=rng.uniform(0.003, 0.02, count),
        native_px=torch.zeros(count, device=rng.device),
        monochrome=torch.zeros(count, dtype=torch.bool, device=rng.device),
        log_shade=torch.zeros_like(backgrounds[:, :1]),
    )
    texture = face_texture(face, side, rng.device)
    parts = (scenes[rows] for rows in torch.arange(count, device=rng.device).split(32))
    images = [paste(part, part.images, texture, part.to_face) for part in parts]
    return replace(scenes, images=torch.cat(images))


def real_scenes_for(model: Reader, photos: Sequence[Photo], face: Face) -> Scenes:
    side = scene_px(model.preprocessing)
    scenes = photo_scenes(photos, align(photos, face), face, side, model.device)
    return replace(scenes, framing=framing_of(model, photos))


def drawn_scenes_for(model: Reader, face: Face, count: int, rng: Rng) -> Scenes:
    framing = drawn_framing(model, count, face.height_mm / face.width_mm)
    return replace(drawn_scenes(face, count, model.preprocessing, rng), framing=framing)
