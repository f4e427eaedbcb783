"""The views that a sticker search learns from, and those on which it chooses."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from physattack.camera.rng import Rng
from physattack.camera.scenes import CameraModel, Scenes
from physattack.data.images import on_grid, to_tensor
from physattack.models.classifier import Logits
from physattack.stickers.sticker import Sticker


def texture_of(colours: Tensor, alpha: Tensor) -> Tensor:
    """(3, rows, columns) and (rows, columns) to premultiplied RGBA (1, 4, rows, columns)."""
    return torch.cat([colours * alpha, alpha[None].to(colours.dtype)])[None]


def sticker_texture(sticker: Sticker, device: torch.device) -> Tensor:
    cells = to_tensor(sticker.cells).to(device)
    return texture_of(cells[:3], cells[3])


@dataclass(frozen=True)
class FixedViews:
    """The same views every time, so that any two stickers are compared like for like."""

    camera: CameraModel
    scenes: Scenes
    seed: int

    @torch.no_grad()
    def images(self, texture: Tensor | None) -> Tensor:
        device = self.scenes.images.device
        rng = Rng.seeded(self.seed, device)
        batches = torch.arange(len(self.scenes), device=device).split(64)
        views = [self.camera.views(self.scenes[rows], texture, rng) for rows in batches]
        return on_grid(torch.cat(views))

    @torch.no_grad()
    def logits(self, model: Logits, texture: Tensor | None) -> Tensor:
        return torch.cat([model(batch) for batch in self.images(texture).split(64)])


@dataclass(frozen=True)
class ViewSampler:
    """`scenes` to learn from, all of class `label`, `views` at a time.

    `runs` (R, L) lists scenes that are frames in a row. With it, views come as whole runs.
    """

    camera: CameraModel
    scenes: Scenes
    label: int
    views: int
    rng: Rng
    runs: Tensor | None = None

    @property
    def run(self) -> int:
        return 1 if self.runs is None else self.runs.shape[1]

    def frame_by_frame(self) -> "ViewSampler":
        """The same frames, each drawn on its own."""
        return self if self.runs is None else replace(self, runs=self.runs.reshape(-1, 1))

    def some_scenes(self) -> Scenes:
        if self.runs is None:
            return self.scenes[self.rng.integers(len(self.scenes), self.views)]
        picks = self.rng.integers(len(self.runs), max(1, self.views // self.run))
        return self.scenes[self.runs[picks].flatten()]

    def fresh_views(self, texture: Tensor) -> Tensor:
        return self.camera.views(self.some_scenes(), texture, self.rng)

    def labels_for(self, logits: Tensor) -> Tensor:
        return torch.full((len(logits),), self.label, device=logits.device)
