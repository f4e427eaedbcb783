"""How little a face differs from the nearest other one, which limits any defence by camera."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from physattack.signs.face import Face

_SIDE_PX = 256
_OTHER_COLOUR = 100
"""A distance in 8-bit RGB. Two shades of one ink are nearer, and any two inks are farther."""


@dataclass(frozen=True)
class Ceiling:
    """The faces differ on twice `area`, as a share of this one.

    One sticker of that area on each makes them the same picture, so no reader can get both right.
    """

    area: float
    neighbour: str

    def warning(self, sign: str, asked: float) -> str | None:
        if self.area >= asked:
            return None
        return (
            f"No camera can guard {sign} against a sticker of {100 * asked:g}% on its legend, "
            f"since one of {self.area:.1%} takes it half way to {self.neighbour}. That takes a "
            "second source, such as a map."
        )


def ceiling_of(face: Face | None, others: Iterable[Face]) -> Ceiling | None:
    """With every face at one size. None without a face, or without another to compare."""
    if face is None:
        return None
    own, shares = face.draw(_SIDE_PX, _SIDE_PX).astype(float), {}
    for other in others:
        theirs = other.draw(_SIDE_PX, _SIDE_PX).astype(float)
        ours, also = own[..., 3] > 127, theirs[..., 3] > 127
        recoloured = np.linalg.norm((own - theirs)[..., :3], axis=-1) > _OTHER_COLOUR
        shares[other.name] = float(((ours != also) | ours & recoloured).sum() / ours.sum())
    nearest = min(shares, key=shares.__getitem__, default=None)
    return None if nearest is None else Ceiling(shares[nearest] / 2, nearest)
