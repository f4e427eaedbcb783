"""Rendering stickers on their signs. All random draws are made first, so rendering is pure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import torch
from kornia.geometry.grid import create_meshgrid
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.camera.capture import Exposure, Sensor, warp
from physattack.attacks.camera.conditions import (
    Conditions,
    ViewingRanges,
    draw_conditions,
    misplacement,
)
from physattack.attacks.camera.lighting import GAMMA
from physattack.attacks.camera.optics import gaussian_matrix, separable
from physattack.attacks.camera.records import map_tensors
from physattack.attacks.camera.rng import Rng
from physattack.attacks.camera.scenes import Scenes, drawn_scenes, without_colour
from physattack.data.codecs.images import on_grid, to_pixels
from physattack.data.photos import Photo
from physattack.files import derive_seed
from physattack.models.preprocessing.steps import Preprocessing
from physattack.models.readers.views import NO_FRAMES, Framing, Views
from physattack.signs.face import Face

_FADING = 6.0


@dataclass(frozen=True)
class ViewNoise:
    """The random draws for N views. Every tensor has one row per view.

    `grid` (N, 2, S, S) says where on the face each pixel lies. A printed colour c appears as
    `black` + `contrast` * c, times the `shade` (N, 1, S, S) at its pixel. One unit of widening adds
    `misfit` to the grid, and takes the share `fading` from the contrast.
    """

    background: Tensor
    grid: Tensor
    misfit: Tensor
    blur: Tensor
    black: Tensor
    contrast: Tensor
    shade: Tensor
    fading: Tensor
    exposure: Exposure
    sensor: Sensor
    monochrome: Tensor
    framing: Framing = NO_FRAMES

    def __len__(self) -> int:
        return len(self.background)

    def render(self, textures: Tensor | None, widening: Tensor | None = None) -> Tensor:
        """Render (R, N, 3, H, W): each view of each premultiplied RGBA texture (R, 4, ., .).

        `widening` (R) goes beyond the ranges: it adds errors of position, size and rotation, in
        face widths, and it dulls the paper. The result is differentiable with respect to
        `textures`. If that is None, R is 1 and the sign is bare.
        """
        if textures is None:
            return self._recorded(self.background[None])
        rows, columns = (gaussian_matrix(side, self.blur * side) for side in textures.shape[-2:])
        blurred = separable(textures[:, None], rows, columns)
        grid = self.grid.expand(len(textures), -1, -1, -1, -1)
        contrast = self.contrast
        if widening is not None:
            widening = widening.view(-1, 1, 1, 1, 1)
            grid = torch.addcmul(grid, self.misfit, widening)
            contrast = contrast * (1 - self.fading * widening)
        places = grid.flatten(0, 1).permute(0, 2, 3, 1)
        warped = F.grid_sample(blurred.flatten(0, 1), places, align_corners=False)
        colour, alpha = warped.unflatten(0, blurred.shape[:2]).split([3, 1], dim=2)
        covered = torch.addcmul(self.background, self.black * self.shade - self.background, alpha)
        # Paper may be brighter than the sign's white; the sensor clips it, after the light.
        return self._recorded(torch.addcmul(covered, contrast, colour * self.shade))

    def views(self, textures: Tensor | None, widening: Tensor | None = None) -> Views:
        """Render R sticker textures in N views each, with each view's place in its camera frame."""
        images = self.render(textures, widening)
        return Views(images.flatten(0, 1), self.framing.repeated(len(images)))

    def scored_views(self, textures: Tensor | None) -> Views:
        """Render sticker textures in every view, and round the pixels to 8 bits for scoring."""
        views = self.views(textures)
        return views.showing(on_grid(views.images))

    def _recorded(self, scenes: Tensor) -> Tensor:
        return without_colour(self.sensor(self.exposure(scenes)), self.monochrome)


@dataclass(frozen=True)
class CameraModel:
    """Photographs a face's scenes, with or without a sticker, under random conditions.

    A real photo has been through a camera already. `as_taken` is the share of the views of real
    photos that add no second one: they get only the sticker, its placement error and the box
    error, as the held-out photos do.
    """

    face: Face
    model: Preprocessing
    ranges: ViewingRanges = ViewingRanges()  # noqa: RUF009
    as_taken: float = 0.0

    def on_paper(self, brightness: float) -> "CameraModel":
        return replace(self, ranges=replace(self.ranges, paper_brightness=(brightness, brightness)))

    def draw(self, scenes: Scenes, rng: Rng) -> ViewNoise:
        """Draw the random conditions for one view of each scene."""
        simulated = self._draw_simulated(scenes, rng)
        if not self.as_taken:
            return simulated
        chosen = (scenes.native_px > 0) & (rng.uniform(0, 1, len(scenes)) < self.as_taken)

        def pick(photographed: Tensor, other: Tensor) -> Tensor:
            return photographed.where(chosen.view(-1, *[1] * (other.ndim - 1)), other)

        simulated = replace(simulated, framing=NO_FRAMES)
        mixed = map_tensors(pick, self._without_camera(simulated, scenes, rng), simulated)
        return replace(mixed, framing=scenes.framing)

    def _paper_gain(self, count: int, rng: Rng) -> Tensor:
        """Draw the (N, 1, 1, 1) factors by which the paper brightens the encoded ink colours."""
        low, high = map(math.log, self.ranges.paper_brightness)
        return (rng.uniform(low, high, count, 1, 1, 1) / GAMMA).exp()

    def _without_camera(self, simulated: ViewNoise, scenes: Scenes, rng: Rng) -> ViewNoise:
        """Return the same views with no change of pose or light, and no blur, noise or JPEG."""
        count, side, face = len(scenes), scenes.images.shape[-1], self.face
        misplaced = misplacement(count, face, self.ranges.placement_error_mm, rng)
        grid = _grid(side, misplaced @ scenes.to_face)
        # A detector finds its own box in the frame.
        box_error = self.ranges.box_error if scenes.framing.index is None else 0.0
        near, far = rng.around(box_error / (1 + 2 * self.model.margin), 2, count, 2)
        one = torch.ones_like(scenes.blur)
        shape = torch.stack([one * face.width_mm, one * face.height_mm], 1)
        crop_only = Conditions(distance_m=one, box=torch.stack([near, 1 + far], 1))
        sensor = Sensor.draw((side, side), crop_only, self.model, rng, shape)
        one = one.view(-1, 1, 1, 1)
        return replace(
            simulated,
            background=scenes.images,
            grid=grid,
            misfit=_misfit(grid, rng),
            shade=scenes.log_shade.exp(),
            contrast=(scenes.white - scenes.black)[..., None, None] * self._paper_gain(count, rng),
            exposure=Exposure(gain=one, veil=0 * one, gamma=one),
            sensor=replace(sensor, quality=simulated.sensor.quality, kept=0 * one),
        )

    def _draw_simulated(self, scenes: Scenes, rng: Rng) -> ViewNoise:
        """Draw a pose, a light and a sensor for each scene."""
        count, ranges, side = len(scenes), self.ranges, scenes.images.shape[-1]
        drawn = draw_conditions(count, ranges, self.face, self.model.margin, rng)
        assert drawn.sensor_px is not None and drawn.to_source is not None and drawn.weather
        paper, surroundings = (
            drawn.weather[name].view(-1, 1, 1, 1) for name in ("paper", "surroundings")
        )
        dimmed = scenes.images * surroundings.lerp(torch.ones_like(paper), scenes.face)
        printed = paper * (1 + rng.around(ranges.print_error, count, 3, 1, 1))
        misplaced = misplacement(count, self.face, ranges.placement_error_mm, rng)
        to_source = drawn.to_source
        grid = _grid(side, misplaced @ scenes.to_face @ to_source)
        # A real photo has its own distance already; sampling it finer avoids blurring it twice.
        native_px = scenes.native_px[:, None] * rng.uniform(1.0, 1.5, count, 1)
        shape_px = drawn.sensor_px
        drawn = replace(drawn, sensor_px=torch.where(native_px > 0, native_px, drawn.sensor_px))
        exposure = Exposure.draw((side, side), drawn, rng)
        sensor = Sensor.draw((side, side), drawn, self.model, rng, shape_px)
        by_day = self._paper_gain(count, rng)
        return ViewNoise(
            background=warp(dimmed, to_source),
            grid=grid,
            misfit=_misfit(grid, rng),
            blur=scenes.blur,
            black=scenes.black[..., None, None],
            contrast=(scenes.white - scenes.black)[..., None, None] * printed * by_day,
            shade=warp(scenes.log_shade, to_source).exp(),
            fading=rng.uniform(0, _FADING, count, 1, 1, 1),
            exposure=exposure,
            sensor=sensor,
            monochrome=scenes.monochrome,
            framing=scenes.framing,
        )

    def views(self, scenes: Scenes, texture: Tensor | None, rng: Rng) -> Tensor:
        """Return views (N, 3, H, W) at the model's size, with a `texture` (1, 4, ., .) or none.

        The draws do not depend on `texture`, so the same seed gives paired views.
        """
        return self.draw(scenes, rng).render(texture)[0]


def _grid(side: int, transform: Tensor) -> Tensor:
    """Map each pixel's centre through `transform` (N, 3, 3), as a faster Kornia warp_grid."""
    centres = create_meshgrid(side, side, device=transform.device).flatten(0, 2) * (1 - 1 / side)
    points = (transform @ F.pad(centres, (0, 1), value=1.0).T).unflatten(-1, (side, side))
    return points[:, :2] / points[:, 2:]


def _misfit(grid: Tensor, rng: Rng) -> Tensor:
    """Draw a shift, a stretch and a rotation that each move the face's edge by up to its width."""
    shift, stretch = rng.around(2, len(grid), 2, 1), rng.around(2, len(grid), 2)
    turn = torch.diag_embed(rng.around(1, len(grid), 1).expand(-1, 2)).flip(1)
    linear = torch.diag_embed(stretch) + turn.triu() - turn.tril()
    return torch.baddbmm(shift, linear, grid.flatten(2)).view_as(grid)


def drawn_photos(labels: Mapping[Face, int], count: int, model: Preprocessing) -> list[Photo]:
    """Simulate a fixed test set of `count` photos of the drawn signs, with the default camera.

    The signs take turns.
    """
    photos, per_round = [], 10
    for round_ in range(math.ceil(count / (per_round * len(labels)))):
        views = {}
        for face in labels:
            rng = Rng.seeded(derive_seed(face.name, round_))
            scenes = drawn_scenes(face, per_round, model, rng)
            views[face] = to_pixels(CameraModel(face, model).views(scenes, None, rng))
        for i, (face, label) in product(range(per_round), labels.items()):
            name = f"drawn {face.name} {round_ * per_round + i}"
            photos.append(Photo(name, views[face][i], label, drive=name, device="simulated"))
    return photos[:count]
