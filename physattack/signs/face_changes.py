"""A change to a sign's face, as a gain and an offset in face coordinates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Plane = NDArray[np.float32]
"""(H, W) over the face's bounding box."""


@dataclass(frozen=True, eq=False)
class FaceChange:
    """A colour c becomes `gain` (H, W) * c + `offset` (H, W, 3). The sign's white is 1."""

    gain: Plane
    offset: NDArray[np.float32]

    @classmethod
    def cover(cls, opacity: Plane, colour: ArrayLike) -> "FaceChange":
        """`colour` is one RGB value, or one for each pixel."""
        return cls(1 - opacity, opacity[..., None] * np.asarray(colour, np.float32))

    @classmethod
    def shade(cls, gain: Plane) -> "FaceChange":
        return cls(gain, np.zeros((*gain.shape, 3), np.float32))

    @property
    def layer(self) -> NDArray[np.float32]:
        """(H, W, 4) premultiplied RGBA, which is how both renderers take it, and a sticker too."""
        return np.dstack([self.offset, 1 - self.gain]).astype(np.float32, copy=False)
