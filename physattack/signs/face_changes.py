"""A change to a sign's face, as a gain and an offset in face coordinates."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Plane = NDArray[np.float32]
"""(H, W) over the face's bounding box."""


Layer = NDArray[np.float32]
"""(H, W, 4) premultiplied RGBA. The sign's white is 1, and a brighter colour exceeds it."""


@dataclass(frozen=True, eq=False)
class FaceChange:
    """A colour c becomes `gain` * c + `offset`, which `layer` holds as offset and 1 - gain.

    A sticker is (1 - α, α·colour), and a shadow (k, 0). Both renderers take it.
    """

    layer: Layer

    @classmethod
    def cover(cls, opacity: Plane, colour: ArrayLike) -> "FaceChange":
        """`colour` is one RGB value, or one for each pixel."""
        offset = opacity[..., None] * np.asarray(colour, np.float32)
        return cls(np.dstack([offset, opacity]).astype(np.float32, copy=False))

    @classmethod
    def shade(cls, gain: Plane) -> "FaceChange":
        return cls.cover(1 - gain, (0, 0, 0))

    @classmethod
    def of_rgba(cls, rgba: NDArray[np.uint8], width_px: int | None = None) -> "FaceChange":
        """A sticker or a drawing (H, W, 4), averaged down to `width_px` if it is wider."""
        values = np.asarray(rgba / np.float32(255), dtype=np.float32)
        change = cls.cover(values[..., 3], values[..., :3])
        if width_px is None or width_px >= rgba.shape[1]:
            return change
        size = (width_px, round(width_px * rgba.shape[0] / rgba.shape[1]))
        return cls(
            np.asarray(cv2.resize(change.layer, size, interpolation=cv2.INTER_AREA), np.float32)
        )

    @property
    def gain(self) -> Plane:
        return 1 - self.layer[..., 3]

    @property
    def offset(self) -> NDArray[np.float32]:
        """(H, W, 3)."""
        return self.layer[..., :3]
