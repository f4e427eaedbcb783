"""The scenes that a patch pool is rendered into, held so that one batch can mix their classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.camera.pose import scaling
from physattack.attacks.camera.rng import Rng
from physattack.attacks.camera.scenes import Scenes, drawn_scenes, paste, photo_scenes
from physattack.attacks.stickers.constraints import Constraints
from physattack.data.photos import Photo
from physattack.defences.training import stored_size
from physattack.models.preprocessing.resizing import resize
from physattack.models.readers.reader import Reader
from physattack.signs.alignment import align

_MISPLACED = 0.015  # of the face, at most


@dataclass(frozen=True)
class SignScenes:
    """Scenes of several signs, with tables that say for each class where a sticker may go.

    `first` and `count` locate a class's scenes. `allowed` marks the cells that a sticker may cover,
    and `most` is how many. Every face is stretched to one square grid. Scenes have the size of the
    other training images, or their blur alone would give the class away.
    """

    scenes: Scenes
    first: Tensor
    count: Tensor
    allowed: Tensor
    most: Tensor

    @classmethod
    def of(
        cls, photos: Sequence[Photo], labels: Sequence[int], area: float, model: Reader,
        rng: Rng,
    ) -> "SignScenes | None":  # fmt: skip
        """Build the scenes of those `labels` that have photos and a face, or None if none has."""
        side, parts = Constraints.columns, []
        count, most = torch.zeros(2, len(model.classes), dtype=torch.long)
        allowed = torch.zeros(len(count), side, side, dtype=torch.bool)
        for label in sorted(set(labels)):
            of_label = [photo for photo in photos if photo.label == label]
            if not of_label or not (face := model.catalogue[label].face):
                continue
            limits, size = (
                Constraints(face, area, keep_legend=True),
                max(stored_size(model.preprocessing)),
            )
            real = photo_scenes(of_label, align(of_label, face), face, size, model.device)
            drawn = drawn_scenes(face, math.ceil(len(of_label) / 4), model.preprocessing, rng)
            layers = (drawn.images, drawn.face, drawn.log_shade)
            images, faces, shade = (resize(layer, (size, size)) for layer in layers)
            parts.append(real + replace(drawn, images=images, face=faces, log_shade=shade))
            count[label], most[label] = len(parts[-1]), limits.max_cells * side // limits.shape[0]
            rows = (torch.arange(side) + 0.5) * limits.shape[0] / side
            allowed[label] = torch.from_numpy(limits.allowed)[rows.long()]
        tables = (count.cumsum(0) - count, count, allowed, most)
        return cls(reduce(add, parts), *(t.to(model.device) for t in tables)) if parts else None

    def render(self, textures: Tensor, labels: Tensor, rng: Rng) -> Tensor:
        """Render a random scene of each label, wearing the matching texture (N, 4, R, C).

        The errors in ink, blur and place range from none to those of a careless print, so that the
        model can count on neither an exact match nor a mismatch.
        """
        count = len(labels)
        picks = self.first[labels] + rng.integers(2**31, count) % self.count[labels]
        scenes, care = self.scenes[picks], rng.uniform(0, 1, count, 1)
        scenes = replace(
            scenes,
            blur=scenes.blur * rng.uniform(0.65, 1.15, count),
            black=scenes.black.lerp(scenes.white, care * rng.around(0.06, count, 1)),
        )
        ink = 1 + care * (rng.uniform(-0.15, 0.05, count, 1) + rng.around(0.04, count, 3))
        printed = textures * F.pad(ink, (0, 1), value=1.0)[..., None, None]
        shift = care * rng.around(2 * _MISPLACED, count, 2)
        misplaced = scaling(torch.ones_like(shift), shift)
        return paste(scenes, scenes.images, printed, misplaced @ scenes.to_face)
