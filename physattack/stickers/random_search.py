"""A sticker search for an attacker with no gradients: keep each random change that helps.

After Sparse-RS (Croce et al., AAAI 2022).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn import functional as F

from physattack.attacks.queries import random_windows
from physattack.stickers.merit import Judge, Merit
from physattack.stickers.optimiser import Optimiser
from physattack.stickers.population import Population
from physattack.stickers.views import FixedViews

TRIALS_PER_STEP = 2
"""A trial is one forward pass, where a gradient step is a forward and a backward one."""
_STEPS_PER_BATCH = 8  # then new views, or the sticker would be fitted to these few
_PLACES_AT_ONCE = 64


@dataclass(frozen=True)
class RandomOptimiser(Optimiser):
    """It learns only what `judge` says of each trial."""

    judge: Judge

    def _merit(self, row: Population, views: FixedViews) -> Merit:
        return self.judge.merits(views, self.textures(row), averaged=False)[0]

    def _climb(
        self, row: Population, steps: int, changed: Callable[[Population, int], Population]
    ) -> Population:
        """`changed` is given the best so far and the number of the trial."""
        sampler = self.sampler
        for step in range(steps):
            if step % _STEPS_PER_BATCH == 0:
                seed = int(sampler.rng.integers(2**31, 1))
                views = FixedViews(sampler.camera, sampler.some_scenes(), seed)
                best = self._merit(row, views)
            for number in range(step * TRIALS_PER_STEP, (step + 1) * TRIALS_PER_STEP):
                trial = changed(row, number)
                if (merit := self._merit(trial, views)).objective >= best.objective:
                    row, best = trial, merit
            self.on_step(torch.tensor([best.won]))
        return row

    def _random_places(self, row: Population, count: int) -> Population:
        rng, shape = self.sampler.rng, self.limits.shape
        sides = (5 + rng.integers(6, count)).tolist()
        blotches = [
            F.interpolate(rng.uniform(0, 1, 1, 1, n, n), shape, mode="bilinear") for n in sides
        ]
        blocks = self.inks[rng.integers(len(self.inks), count, 8, 8)].movedim(-1, 1)
        rows = replace(Population.joined(*[row] * count), colours=F.interpolate(blocks, shape))
        return self.cut(rows, torch.cat(blotches)[:, 0])

    def _place(self, row: Population, steps: int) -> Population:
        places = self._random_places(row, min(_PLACES_AT_ONCE, 1 + steps * TRIALS_PER_STEP))

        def moved(best: Population, number: int) -> Population:
            nonlocal places
            if (index := (number + 1) % _PLACES_AT_ONCE) == 0:
                places = self._random_places(row, _PLACES_AT_ONCE)
            return places[index : index + 1]

        return self._climb(places[:1], steps, moved)

    def place(self, rows: Population, steps: int) -> Population:
        return Population.joined(*(self._place(row, steps) for row in rows.each()))

    def refine(self, rows: Population, steps: int, start: float = 0, end: float = 1) -> Population:
        rng, (height, width) = self.sampler.rng, self.limits.shape

        def repainted(row: Population, number: int) -> Population:
            progress = start + (end - start) * number / (steps * TRIALS_PER_STEP)
            side = max(1, round(width / 6 * (1 - progress) + 1))
            windows = random_windows(32, height, width, side, rng)[:, 0]
            window = windows[(windows & (row.alpha > 0)).flatten(1).any(1).int().argmax()]
            ink = self.inks[rng.integers(len(self.inks), 1)].view(1, 3, 1, 1)
            return replace(row, colours=ink.where(window, row.colours))

        return Population.joined(*(self._climb(row, steps, repainted) for row in rows.each()))
