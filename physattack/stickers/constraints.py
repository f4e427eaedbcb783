"""What may be printed, and where on the face it may go."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.errors import InputError
from physattack.signs.faces import Colour, Face

PRINTABLE: tuple[Colour, ...] = (
    (242, 242, 242), (128, 128, 128), (30, 30, 30), (0, 160, 220), (220, 30, 130),
    (250, 225, 30), (215, 35, 40), (0, 150, 75), (45, 50, 140), (240, 135, 30),
)  # fmt: skip
"""Paper, grey, and the solid inks and overprints of a four-colour printer, as sRGB."""


@dataclass(frozen=True)
class Constraints:
    """The face is a grid `columns` wide; a sticker is up to `pieces` rectangles of its cells."""

    face: Face
    max_area: float = 0.1
    pieces: int = 4
    palette: tuple[Colour, ...] = PRINTABLE
    columns: int = 32

    def __post_init__(self) -> None:
        if self.max_cells < 1:
            raise InputError(
                f"an area of {self.max_area:.3%} is less than one cell of a grid "
                f"{self.columns} wide. Raise the area or the number of cells."
            )

    @property
    def shape(self) -> tuple[int, int]:
        return round(self.columns * self.face.height_mm / self.face.width_mm), self.columns

    @cached_property
    def allowed(self) -> Tensor:
        """(rows, columns): the cells that lie wholly on the face."""
        rows, columns = self.shape
        x = np.linspace(0, self.face.width_mm, columns + 1)
        y = np.linspace(0, self.face.height_mm, rows + 1)
        inside = self.face.contains(np.stack(np.meshgrid(x, y), -1), 0.005 * self.face.width_mm)
        return torch.from_numpy(
            inside[1:, 1:] & inside[1:, :-1] & inside[:-1, 1:] & inside[:-1, :-1]
        )

    @property
    def max_cells(self) -> int:
        cell_mm2 = self.face.width_mm * self.face.height_mm / math.prod(self.shape)
        return math.floor(self.max_area * self.face.area_mm2 / cell_mm2)

    def inks(self, device: torch.device) -> Tensor:
        return torch.tensor(self.palette, device=device) / 255

    def rectangles(self, heat: Tensor, pieces: int) -> Tensor:
        """A mask of at most `pieces` rectangles, within the area, that covers the most `heat`."""
        mask, heat = torch.zeros_like(self.allowed), heat.cpu().clamp(min=0) + 1e-4
        for piece in range(pieces):
            share = math.ceil((self.max_cells - int(mask.sum())) / (pieces - piece))
            while share > 0 and not _add_rectangle(mask, heat, self.allowed, share):
                share = int(share * 0.9)
        return mask


def _add_rectangle(mask: Tensor, heat: Tensor, allowed: Tensor, cells: int) -> bool:
    """Add to `mask` the hottest free rectangle of about `cells` cells, if one fits."""
    worth = heat.where(allowed & ~mask, -1e9)[None]
    thinnest = 2 if cells >= 4 else 1
    best: tuple[float, slice, slice] | None = None
    for height in range(thinnest, min(cells // thinnest, heat.shape[0]) + 1):
        width = min(cells // height, heat.shape[1])
        if height * width < 0.85 * cells:
            continue
        sums = F.avg_pool2d(worth, (height, width), 1, divisor_override=1)[0]
        top, left = divmod(int(sums.argmax()), sums.shape[1])
        if (total := float(sums[top, left])) > (best[0] if best else 0):
            best = (total, slice(top, top + height), slice(left, left + width))
    if best:
        mask[best[1], best[2]] = True
    return best is not None


def nearest_ink(colours: Tensor, inks: Tensor) -> Tensor:
    """(3, rows, columns), each cell replaced by the nearest of `inks` (K, 3)."""
    distances = (colours[None] - inks[..., None, None]).square().sum(1)
    return inks[distances.argmin(0)].permute(2, 0, 1)
