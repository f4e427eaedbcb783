"""Many stickers that take a gradient step at once, with no wait for the device."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn import functional as F

LIFE = 150
"""Steps, over which a sticker cools."""
_FIRST_CUT, _LAST_CUT = 4, 0.85 * LIFE


def _pieces(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Pieces less holes (N, 1), and what covering each cell adds to that (N, cells).

    It is the Euler number: cells, less the pairs side by side, plus the squares of four.
    """
    padded = F.pad(mask.float(), (1, 1, 1, 1))
    above, level, below = padded[:, :-2], padded[:, 1:-1], padded[:, 2:]
    up, left, right, down = above[..., 1:-1], level[..., :-2], level[..., 2:], below[..., 1:-1]
    beside = up + left + right + down
    squares = up * (left * above[..., :-2] + right * above[..., 2:])
    squares = squares + down * (left * below[..., :-2] + right * below[..., 2:])
    number = (mask * (1 - beside / 2 + squares / 4)).sum((1, 2))
    return number[:, None], (1 - beside + squares).flatten(1)


def swapped(mask: Tensor, heat: Tensor, allowed: Tensor, most: Tensor, pieces: int) -> Tensor:
    """Masks (N, R, C) that each gain their hottest cell, and if over `most`, lose their coldest.

    One cell at a time, because heat prices each cell as if the others stayed.
    """
    heat, cells = heat.flatten(1), mask.flatten(1)
    number, change = _pieces(mask)
    free = allowed.flatten(1) & ~cells & (number + change <= number.clamp(min=pieces))
    hottest = heat.where(free, -torch.inf).argmax(1, keepdim=True)
    cells = cells.scatter(1, hottest, (free | cells).gather(1, hottest))
    number, change = _pieces(cells.view_as(mask))
    loose = (cells & (number - change <= pieces)).scatter(1, hottest, True)
    coldest = heat.where(loose, torch.inf).argmin(1, keepdim=True)
    stays = cells.gather(1, coldest) & (cells.sum(1) <= most)[:, None]
    return cells.scatter(1, coldest, stays).view_as(mask)


@dataclass(frozen=True)
class Players:
    """One row for each sticker. `sign` and `rival` are classes; `threat` is how nearly it wins.

    `mask` and `heat` are (N, R, C). `colours`, and Adam's `mean` and `square`, are (N, R, C, 3).
    """

    sign: Tensor
    rival: Tensor
    age: Tensor
    threat: Tensor
    mask: Tensor
    heat: Tensor
    colours: Tensor
    mean: Tensor
    square: Tensor

    @classmethod
    def new(cls, sign: Tensor, rival: Tensor, mask: Tensor, colours: Tensor) -> "Players":
        age, none = torch.zeros_like(sign), torch.zeros_like(colours)
        return cls(sign, rival, age, age.float(), mask, none[..., 0], colours, none, none)

    def where(self, kept: Tensor, others: "Players") -> "Players":
        pairs = ((getattr(self, f.name), getattr(others, f.name)) for f in fields(self))
        return Players(*(a.where(kept.view(-1, *[1] * (a.ndim - 1)), b) for a, b in pairs))

    def inked(self, inks: Tensor) -> Tensor:
        """(N, R, C): the nearest of `inks` (K, 3) to each cell's colour."""
        return (self.colours @ inks.T - 0.5 * inks.square().sum(1)).argmax(-1)

    def stepped(
        self, slope: Tensor, inks: Tensor, allowed: Tensor, most: Tensor, pieces: int
    ) -> "Players":
        """Up the `slope` (N, R, C, 4) of premultiplied RGBA, which was taken with `inks`."""
        slope = slope.nan_to_num(0, 0, 0)
        slope = slope / slope.abs().amax((1, 2, 3), True).clamp(min=1e-30)
        age, pull = (self.age + 1).view(-1, 1, 1), slope[..., :3]
        progress = (age / LIFE).clamp(max=1)
        mean, square = self.mean.lerp(pull, 0.2), self.square.lerp(pull**2, 0.02)
        rate = (0.15 - 0.135 * progress) * (1 - 0.98**age).sqrt()
        colours = (self.colours + rate[..., None] * mean / (square.sqrt() + 1e-8)).clamp(0, 1)
        heat = self.heat.lerp((pull * inks[self.inked(inks)]).sum(-1) + slope[..., 3], 0.08)
        # Covered cells are favoured, the more so later on, or noise alone would keep them moving.
        typical = (heat.abs() * self.mask).sum((1, 2), True) / most.view(-1, 1, 1)
        favoured = heat + (0.5 + 2 * progress) * typical * self.mask
        mask = swapped(self.mask, favoured, allowed, most, pieces)
        growing = mask.sum((1, 2), True) < most.view(-1, 1, 1)
        mask = swapped(mask, favoured, allowed, most, pieces).where(growing, mask)
        mask = mask.where((age >= _FIRST_CUT) & (age < _LAST_CUT), self.mask)
        return replace(
            self, age=self.age + 1, mask=mask, heat=heat, colours=colours, mean=mean, square=square
        )
