"""Printable stickers that keep adapting to a model while it learns to read past them.

A quick attack on one image misses what a long search finds: a 3 redrawn as an 8. These stickers
live for hundreds of steps, within the search's own limits, and ride on training's forward passes
(after Shafahi et al., "Universal Adversarial Training", AAAI 2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.goals import Goal, log_odds, without
from physattack.camera.conditions import misplacement
from physattack.camera.draws import Draws
from physattack.camera.scenes import Scenes, drawn_scenes, paste, photo_scenes, scene_px
from physattack.data.photos import Photo
from physattack.defences.material import DRAWN_SHARE, Material
from physattack.models.classifier import Classifier, Logits
from physattack.models.preprocessing import resize
from physattack.signs.alignment import align
from physattack.signs.faces import Face
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.descent import Draft, recut, smoothed, worth
from physattack.stickers.views import texture_of

_STICKERS, _PLAYING, _VIEWS, _REPLAYS = 14, 6, 4, 6
ATTACKED = _PLAYING * _VIEWS
"""Images in each batch that move a sticker too."""
_LIFE, _AIMED, _KEEP_EVERY, _KEPT = 300, 150, 50, 300  # the first three in a sticker's own steps
_PLACEMENT_MM = 9.0


@dataclass(frozen=True)
class Sign:
    """A protected class: where its stickers may go, and the scenes that wear them."""

    label: int
    limits: Constraints
    scenes: Scenes

    @classmethod
    def of(
        cls, photos: Sequence[Photo], face: Face, area: float, model: Classifier, draws: Draws
    ) -> "Sign":
        side, count = scene_px(model.preprocessing), max(1, round(DRAWN_SHARE * len(photos)))
        scenes = photo_scenes(photos, align(photos, face), face, side, model.device)
        scenes += drawn_scenes(face, count, model.preprocessing, draws)
        return cls(photos[0].label, Constraints(face, area), scenes)

    def wearing(self, texture: Tensor, count: int, draws: Draws) -> Tensor:
        """Ink, blur and place are all a little out, so that no exact mismatch gives it away."""
        scenes = self.scenes[draws.integers(len(self.scenes), count)]
        scenes = replace(
            scenes,
            blur=scenes.blur * draws.around(0.25, count).exp(),
            black=scenes.black.lerp(scenes.white, draws.around(0.06, count, 1)),
        )
        ink = draws.uniform(0.85, 1.05, count, 1, 1, 1) * (1 + draws.around(0.04, count, 3, 1, 1))
        printed = texture * F.pad(ink, (0, 0, 0, 0, 0, 1), value=1.0)
        misplaced = misplacement(count, self.limits.face, _PLACEMENT_MM, draws)
        return paste(scenes, scenes.images, printed, misplaced @ scenes.to_face)


@dataclass
class _Player:
    """One sticker for `sign`. While young it aims at `rival`. `mean` and `square` are Adam's."""

    sign: int
    rival: int
    mask: Tensor
    colours: Tensor
    heat: Tensor
    mean: Tensor
    square: Tensor
    life: int = _LIFE
    age: int = 0
    won: float = 0.0

    def texture(self, limits: Constraints) -> Tensor:
        return texture_of(nearest_ink(self.colours, limits.inks(self.mask.device)), self.mask)

    def learn(self, slope: Tensor, won: float, limits: Constraints) -> None:
        slope = slope.nan_to_num(0, 0, 0)
        slope, self.age = slope / slope.abs().amax().clamp(min=1e-30), self.age + 1
        self.mean, self.square = (
            self.mean.lerp(slope[:3], 0.2),
            self.square.lerp(slope[:3] ** 2, 0.02),
        )
        pace = (self.square / (1 - 0.98**self.age)).sqrt() + 1e-8
        inked = nearest_ink(self.colours, limits.inks(slope.device))
        self.colours = (self.colours + 0.15 * self.mean / pace).clamp(0, 1)
        self.heat = self.heat.lerp((slope[:3] * inked).sum(0) + slope[3], 0.08)
        self.won += 0.05 * (won - self.won)
        if self.age % 5 == 0:
            self.mask = recut(Draft(self.mask, self.colours, self.heat), limits).mask


class League:
    """`imitated` (signs, classes) is how nearly each sign has lately been taken for each class."""

    def __init__(self, signs: Sequence[Sign], material: Material, classes: int) -> None:
        self._signs, self._material = signs, material
        self._players: list[_Player] = []
        self._kept: list[tuple[int, Tensor]] = []
        self.imitated = torch.full((len(signs), classes), 1e-3)
        self.imitated[range(len(signs)), [sign.label for sign in signs]] = 0

    def state(self) -> dict[str, Any]:
        players = [vars(player) for player in self._players]
        return {"players": players, "kept": self._kept, "imitated": self.imitated}

    def restore(self, state: dict[str, Any]) -> None:
        self._players = [_Player(**values) for values in state["players"]]
        self._kept, self.imitated = state["kept"], state["imitated"].cpu()

    def _newcomer(self, draws: Draws, life: int = _LIFE) -> _Player:
        """More often for the signs that are in trouble, and aimed at their likelier rivals."""

        def drawn(weights: Tensor) -> int:
            return int(torch.multinomial(weights + 1e-6, 1, generator=draws.generator))

        sign = drawn((self.imitated.sum(1) + 0.005).sqrt())
        limits = self._signs[sign].limits
        y, x = (torch.linspace(-1, 1, side, device=draws.device) for side in limits.shape)
        lumps = smoothed(draws.uniform(0, 1, *limits.shape), 1.5) * (y[:, None] ** 2 + x**2 < 0.4)
        colours = draws.uniform(0.2, 0.8, 3, *limits.shape)
        # The root keeps rivals in play that the model has only lately learned to tell apart.
        rival, none = drawn(self.imitated[sign] ** (1 / 3)), torch.zeros_like(colours)
        return _Player(sign, rival, limits.grow(lumps), colours, none[0], none, none, life)

    def _views(
        self, worn: list[tuple[int, Tensor]], each: int, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        signs = [self._signs[sign] for sign, _ in worn]
        images = [sign.wearing(t, each, draws) for sign, (_, t) in zip(signs, worn, strict=True)]
        labels = torch.tensor([sign.label for sign in signs], device=draws.device)
        labels, stored = (
            labels.repeat_interleave(each),
            resize(torch.cat(images), self._material.size),
        )
        return self._material.varied(stored, labels, draws), labels

    def replays(self, draws: Draws) -> list[tuple[Tensor, Tensor]]:
        """Images and labels with stickers that once did well, lest the model forget them."""
        if not self._kept:
            return []
        picks = draws.integers(len(self._kept), _REPLAYS).tolist()
        return [self._views([self._kept[pick] for pick in picks], 1, draws)]

    def play(self, model: Logits, step: int, draws: Draws) -> tuple[Tensor, Tensor]:
        """Move some stickers one step. Returns their views' logits and labels, to train on."""
        while (number := len(self._players)) < _STICKERS:  # their ends are spread out
            self._players.append(self._newcomer(draws, _LIFE * (number + 1) // _STICKERS))
        places = [(step * _PLAYING + i) % _STICKERS for i in range(_PLAYING)]
        players = [self._players[place] for place in places]
        worn = [(p.sign, p.texture(self._signs[p.sign].limits).requires_grad_()) for p in players]
        images, labels = self._views(worn, _VIEWS, draws)
        logits = model(images)
        goals = [Goal("targeted", p.rival) if p.age < _AIMED else Goal() for p in players]
        parts = list(zip(logits.split(_VIEWS), labels.split(_VIEWS), strict=True))
        gain = torch.stack([worth(g, *part) for g, part in zip(goals, parts, strict=True)]).sum()
        slopes = torch.autograd.grad(gain, [texture for _, texture in worn], retain_graph=True)
        for place, slope, (read, true) in zip(places, slopes, parts, strict=True):
            self._after_turn(place, slope[0], read.detach(), true, draws)
        return logits, labels

    def _after_turn(
        self, place: int, slope: Tensor, logits: Tensor, labels: Tensor, draws: Draws
    ) -> None:
        player = self._players[place]
        limits = self._signs[player.sign].limits
        player.learn(slope, float(Goal().met(logits, labels).float().mean()), limits)
        nearly = (3 - log_odds(logits, labels)).sigmoid()[:, None]
        taken_for = (without(logits, labels).softmax(1) * nearly).mean(0).nan_to_num(0).cpu()
        self.imitated[player.sign].lerp_(taken_for, 0.001)
        if player.age % _KEEP_EVERY == 0 and player.won > 0.1:
            self._kept = [*self._kept[1 - _KEPT :], (player.sign, player.texture(limits))]
        if player.age >= player.life:
            self._players[place] = self._newcomer(draws)
