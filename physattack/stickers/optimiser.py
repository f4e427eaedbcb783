"""Taking a population of stickers through many steps, with no wait for the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.camera.rendering import ViewNoise
from physattack.data.codecs.images import to_pixels
from physattack.readers.reader import Logits
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.cuda_graph import graphed
from physattack.stickers.masks import MaskEditor
from physattack.stickers.population import Population
from physattack.stickers.rectangles import Rectangles, highest_cells
from physattack.stickers.step import EotStep, smoothed
from physattack.stickers.sticker import Provenance, Sticker
from physattack.stickers.views import ViewSampler, texture_of

Step = Callable[[Population, ViewNoise, Tensor], Population]
_WORTH_A_GRAPH = 20  # steps


@dataclass(frozen=True)
class Optimiser(ABC):
    """What a search needs, with gradients or without. `on_step` is told each step's share won."""

    sampler: ViewSampler
    limits: Constraints
    on_step: Callable[[Tensor], None] = field(default=lambda won: None, kw_only=True)

    @cached_property
    def inks(self) -> Tensor:
        return self.limits.inks(self.sampler.rng.device)

    @cached_property
    def allowed(self) -> Tensor:
        return torch.from_numpy(self.limits.allowed).to(self.sampler.rng.device)

    @cached_property
    def masks(self) -> MaskEditor:
        return MaskEditor.within(self.limits, self.sampler.rng.device)

    def on_paper(self, brightness: float | None) -> Self:
        """With that paper in every view. None keeps the camera's range of papers."""
        if brightness is None:
            return self
        camera = self.sampler.camera.on_paper(brightness)
        return replace(self, sampler=replace(self.sampler, camera=camera))

    def start(self, targets: Tensor) -> Population:
        """A row for each of `targets`: random colours, with the budget spread evenly."""
        count, limits, allowed = len(targets), self.limits, self.allowed
        budget = torch.full((count,), float(limits.max_cells), device=allowed.device)
        colours = self.sampler.rng.uniform(0.2, 0.8, count, 3, *limits.shape)
        alpha = (allowed * budget.view(-1, 1, 1) / allowed.sum()).clamp(max=1)
        pieces = targets.new_zeros(count, *limits.places.shape)
        return Population.new(targets, budget, colours, alpha, pieces)

    def cut(self, rows: Population, priority: Tensor) -> Population:
        """With masks that keep every limit, over the cells of the greatest `priority`."""
        pieces = self.masks.grown(priority, rows.budget, self.limits.max_cells)
        best = replace(rows.best, pieces=pieces)
        return replace(rows, pieces=pieces, alpha=self.masks.cover(pieces), best=best)

    @abstractmethod
    def place(self, rows: Population, steps: int) -> Population:
        """Find where on the face each row should lie."""

    @abstractmethod
    def refine(self, rows: Population, steps: int, start: float = 0, end: float = 1) -> Population:
        """Improve placed rows, from `start` to `end` of a schedule that ends at 1."""

    def textures(self, rows: Population) -> Tensor:
        return texture_of(nearest_ink(rows.colours, self.inks), rows.alpha)

    def rectangle_textures(self, stickers: Rectangles, budget: Tensor) -> Tensor:
        """Each `budget`, in cells, serves an equal run of the stickers."""
        colours, priority = stickers.drawn(self.limits.shape, self.inks)
        budget = budget.repeat_interleave(len(colours) // len(budget))
        return texture_of(colours, highest_cells(priority, self.allowed, budget))

    def stickers(self, rows: Population, provenance: Provenance) -> list[Sticker]:
        face = self.limits.face
        stickers = [Sticker(face, cells, provenance) for cells in to_pixels(self.textures(rows))]
        if breaches := [breach for s in stickers for breach in self.limits.breaches(s)]:
            raise RuntimeError(f"The search broke its limits: {', '.join(breaches)}.")
        return stickers


@dataclass(frozen=True)
class EotOptimiser(Optimiser):
    """Gradient ascent on all rows at once. The model takes `batch` views at a time."""

    model: Logits
    goal: Goal
    batch: int = 64
    cuda_graph: bool = True

    @cached_property
    def step(self) -> EotStep:
        label = self.sampler.label
        return EotStep(
            self.model, self.goal, label, self.inks, self.allowed, self.masks, self.batch
        )

    def _steps(
        self, step: Step, rows: Population, steps: int, start: float, end: float
    ) -> Population:
        if len(rows) > (most := max(1, self.batch // self.sampler.views)):
            parts = (rows[first : first + most] for first in range(0, len(rows), most))
            return Population.joined(*(self._steps(step, p, steps, start, end) for p in parts))
        device = self.sampler.rng.device
        schedule = torch.linspace(start, end, steps + 1, device=device)
        capture = self.cuda_graph and device.type == "cuda" and steps >= _WORTH_A_GRAPH
        for index, noise in enumerate(self.sampler.noise(steps)):
            if capture and index == 0:
                step = graphed(step, rows, noise, schedule[0])
            rows = step(rows, noise, schedule[index])
            self.on_step(rows.won)
        return rows

    def soften(self, rows: Population, steps: int) -> Population:
        """Optimise soft masks under their L1 budgets."""
        return self._steps(self.step.soft, rows, steps, 0, 1)

    def place(self, rows: Population, steps: int) -> Population:
        rows = self.soften(rows, steps)
        return self.cut(rows, smoothed(rows.alpha + 0.1 * rows.saliency, 0.6))

    def refine(self, rows: Population, steps: int, start: float = 0, end: float = 1) -> Population:
        return self._steps(self.step.hard, rows, steps, start, end)
