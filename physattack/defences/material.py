"""The images that a model is fine-tuned on, and how they are varied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.camera.draws import Draws
from physattack.camera.optics import gaussian_matrix, separable
from physattack.camera.scenes import drawn_scenes
from physattack.data.classes import canonical
from physattack.data.photos import Photo
from physattack.defences.training import augment, class_weights, training_set
from physattack.models.preprocessing import Preprocessing, resize
from physattack.signs.faces import FACES, likeness_of

DRAWN_SHARE = 0.5
"""Drawn signs for each real photo of a class that has a drawn face."""
_NEW_BACKGROUND = 0.8


@dataclass(frozen=True)
class Material:
    """`images` and `labels` stay on the CPU. Each is drawn as often as its weight says.

    `backgrounds` (classes, 1, H, W) marks what lies round each class's sign, once diversified.
    """

    images: Tensor
    labels: Tensor
    weights: Tensor
    model: Preprocessing
    backgrounds: Tensor | None = None

    @classmethod
    def of(cls, photos: Sequence[Photo], model: Preprocessing) -> "Material":
        return cls(*training_set(photos, model), model)

    @property
    def size(self) -> tuple[int, int]:
        return self.images.shape[-2], self.images.shape[-1]

    def diversified(self, classes: Sequence[str], seed: int) -> "Material":
        """With drawn signs, and from now on with other backgrounds, lenses and light.

        A stickered 30 is so like an 80 that a model would sooner learn each drive by heart.
        """
        draws, images, labels = Draws.seeded(seed), [self.images], [self.labels]
        backgrounds = torch.zeros(len(classes), 1, *self.size)
        for label, name in enumerate(classes):
            if outline := likeness_of(name):
                sign = resize(drawn_scenes(outline, 1, self.model, draws).face, self.size)
                backgrounds[label] = 1 - (2 * F.avg_pool2d(sign, 3, 1, 1)).clamp(max=1)
            count = round(DRAWN_SHARE * int((self.labels == label).sum()))
            if count and (face := FACES.get(canonical(name))):
                drawn = drawn_scenes(face, count, self.model, draws)
                images.append(resize(drawn.images, self.size))
                labels.append(torch.full((count,), label))
        every = torch.cat(labels)
        return replace(
            self, images=torch.cat(images), labels=every, weights=class_weights(every),
            backgrounds=backgrounds,
        )  # fmt: skip

    def favouring(self, classes: Tensor) -> Tensor:
        """Weights that sum to 1, plus a share of 1 for the classes in proportion to `classes`."""
        each = (classes / classes.sum().clamp(min=1e-30))[self.labels]
        return self.weights / self.weights.sum() + each / self.labels.bincount()[self.labels]

    def batch(self, weights: Tensor, count: int, draws: Draws) -> tuple[Tensor, Tensor]:
        picks = torch.multinomial(weights, count, True, generator=draws.generator)
        labels = self.labels[picks].to(draws.device)
        return self.varied(self.images[picks].to(draws.device), labels, draws), labels

    def varied(self, images: Tensor, labels: Tensor, draws: Draws) -> Tensor:
        """From the stored size to the model's. It is differentiable."""
        if self.backgrounds is not None:
            count = len(images)
            others = self.images[draws.integers(len(self.images), count).cpu()].to(draws.device)
            others = others * _level(images) / _level(others)
            swapped = draws.uniform(0, 1, count, 1, 1, 1) < _NEW_BACKGROUND
            around = self.backgrounds[labels.cpu()].to(draws.device) * swapped
            images = _retaken(images.lerp(others.clamp(0, 1), around), draws)
        return augment(images, self.model.size, draws.generator)


def _level(images: Tensor) -> Tensor:
    return images.detach().mean((1, 2, 3), True).clamp(min=1e-3)


def _retaken(images: Tensor, draws: Draws) -> Tensor:
    """Slightly bent, blurred or sharpened, hazier or harder, and in other, uneven light."""
    count, _, height, width = images.shape

    def field(half_width: float, channels: int, knots: int) -> Tensor:
        values = draws.around(half_width, count, channels, knots, knots)
        return F.interpolate(values, (height, width), mode="bilinear", align_corners=True)

    def each(low: float, high: float) -> Tensor:
        return draws.uniform(low, high, count, 1, 1, 1)

    straight = torch.eye(3, device=draws.device)[None, :2]
    grid = F.affine_grid(straight, [1, 3, height, width], align_corners=False)
    grid = grid + field(0.03, 2, 5).permute(0, 2, 3, 1)
    images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    blur = draws.uniform(0.01, 0.033, count)
    rows, columns = (gaussian_matrix(side, blur * side) for side in (height, width))
    images = images.lerp(separable(images, rows, columns), each(-0.8, 1))
    images = images.lerp(images.detach().mean((2, 3), True), each(-0.25, 0.35))
    exposure = (each(0.08, 0.6) / _level(images)) ** each(0, 0.7)
    return (images * exposure * (field(0.25, 1, 4) + field(0.08, 3, 2)).exp()).clamp(0, 1)
