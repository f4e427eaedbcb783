"""Printable stickers that keep adapting to a model while it learns to read past them.

A quick attack on one image misses what a long search finds. These stickers keep the search's own
limits and the sign's legend, improve for many steps, leave heirs, and ride on training's forward
passes (after Shafahi et al., "Universal Adversarial Training", AAAI 2020).
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.goals import log_odds, without
from physattack.camera.draws import Draws
from physattack.defences.material import Material
from physattack.defences.players import LIFE, Players
from physattack.defences.wearers import Wearers
from physattack.models.preprocessing import resize
from physattack.stickers.constraints import Constraints
from physattack.stickers.descent import levelled
from physattack.stickers.printers import PRINTABLE

_PLAYED, _REPLAYED = 3 / 8, 1 / 8  # of each batch
_ROUND, _ROUNDS_KEPT = 25, 64
_AIMED = LIFE // 2  # steps for which a sticker aims at its rival, and not at any class
_NEAR = 3.0  # log-odds


def line_up(batch: int) -> tuple[int, int]:
    """How many stickers play in each batch, and on how many views each."""
    views = 4 if batch < 256 else 8
    return int(_PLAYED * batch) // views, views


class League:
    """`imitated` (classes, classes) is how nearly each sign has lately been taken for each class.

    After each round the stickers are kept, and those that have lived their life make way.
    """

    def __init__(self, wearers: Wearers, material: Material, batch: int) -> None:
        self._wearers, self._material, device = wearers, material, wearers.count.device
        (self._size, self._views), self._replays = line_up(batch), int(_REPLAYED * batch)
        self._inks = torch.tensor(PRINTABLE, device=device) / 255
        self._rgba = F.pad(F.pad(self._inks, (0, 1), value=1.0), (0, 0, 1, 0))
        self._players: Players | None = None
        kept, classes = _ROUNDS_KEPT * self._size, len(wearers.count)
        self._kept = {
            "cells": torch.zeros(kept, *wearers.allowed.shape[1:], dtype=torch.uint8),
            "sign": torch.zeros(kept, dtype=torch.long),
            "rival": torch.zeros(kept, dtype=torch.long),
            "threat": torch.zeros(kept),
        }
        self._kept = {name: values.to(device) for name, values in self._kept.items()}
        others = 1 - torch.eye(classes, device=device)
        self.imitated = 1e-3 * others * (wearers.count[:, None] > 0)
        self._shown = torch.zeros(2, classes, device=device)  # as in any training; for the league

    def state(self) -> dict[str, Any]:
        players = self._players and vars(self._players)
        state = {"players": players, "kept": self._kept, "imitated": self.imitated}
        return state | {"shown": self._shown}

    def restore(self, state: dict[str, Any]) -> None:
        self._players = state["players"] and Players(**state["players"])
        self._kept, self.imitated, self._shown = state["kept"], state["imitated"], state["shown"]

    @property
    def skew(self) -> Tensor:
        """Per class, the log of how many times more often it was shown because of the league."""
        usual, extra = self._shown
        return (extra / usual.clamp(min=1e-30)).log1p()

    def _newcomers(self, draws: Draws) -> Players:
        """More often for the signs that are in trouble, and aimed at their likelier rivals."""
        sign = draws.weighted(self.imitated.sum(1).sqrt(), self._size)
        # The root keeps rivals in play that the model has only lately learned to tell apart.
        rival = draws.weighted(self.imitated[sign] ** 0.4, 1)[:, 0]
        mask = torch.zeros_like(self._wearers.allowed[sign])
        return Players.new(sign, rival, mask, draws.uniform(0.2, 0.8, *mask.shape, 3))

    def _heirs(self, newcomers: Players, draws: Draws) -> Players:
        """Stickers that did well at the same aims, some with a side cut off to grow again."""
        alike = self._kept["sign"] == newcomers.sign[:, None]
        alike = alike & (self._kept["rival"] == newcomers.rival[:, None])
        picks = draws.weighted((alike + 1e-6) * self._kept["threat"] ** 2, 1)[:, 0]
        cells, sign, rival = (self._kept[name][picks] for name in ("cells", "sign", "rival"))
        across = torch.linspace(-1, 1, cells.shape[-1], device=draws.device)
        x, y, edge = draws.normal(3, self._size, 1, 1)
        mask = (cells > 0) & (x * across + y * across[:, None] < 0.4 + 0.4 * edge)
        colours = self._rgba[cells.long(), :3].where(mask[..., None], 0.5)
        return Players.new(sign, rival, mask, colours)

    def _begin(self, draws: Draws) -> Players:
        """Their ages are spread out, so that they do not all make way at once."""
        ages = torch.arange(self._size, device=draws.device) * (LIFE // 2) // self._size
        players = self._newcomers(draws)
        self._keep(players, slice(None), _ROUNDS_KEPT)
        return replace(players, age=ages)

    def _keep(self, players: Players, rows: Tensor | slice, copies: int = 1) -> None:
        cells = ((players.inked(self._inks) + 1) * players.mask).to(torch.uint8)
        values = vars(players) | {"cells": cells, "threat": players.threat + 1e-4}
        for name, kept in self._kept.items():
            kept[rows] = torch.cat([values[name]] * copies)

    def _after_round(self, players: Players, draws: Draws) -> Players:
        own = torch.arange(self._size, device=draws.device)
        self._keep(players, draws.integers(_ROUNDS_KEPT, self._size) * self._size + own)
        fresh = draws.uniform(0, 1, self._size) < 0.5
        newcomers = self._newcomers(draws)
        newcomers = newcomers.where(fresh, self._heirs(newcomers, draws))
        return players.where(players.age < LIFE, newcomers)

    def _note(self, signs: Tensor, taken_for: Tensor) -> None:
        whose = F.one_hot(signs, len(self.imitated)).T.float()
        playing = whose.sum(1, keepdim=True)
        lately = whose @ taken_for / playing.clamp(min=1) + 1e-6 * (self.imitated > 0)
        self.imitated = self.imitated.lerp(lately, 0.01 * (playing > 0))

    def views(self, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """Images and labels: the stickers in play, then kept ones, lest the model forget them.

        The third value holds the former's textures, for `learn`.
        """
        players = self._players = self._players or self._begin(draws)
        textures = self._rgba[(players.inked(self._inks) + 1) * players.mask].requires_grad_()
        picks = draws.weighted(self._kept["threat"], self._replays)
        labels = torch.cat([players.sign.repeat_interleave(self._views), self._kept["sign"][picks]])
        replayed = self._rgba[self._kept["cells"][picks].long()]
        worn = torch.cat([textures.repeat_interleave(self._views, 0), replayed])
        images = self._wearers.wearing(worn.movedim(-1, 1), labels, draws)
        images = self._material.varied(resize(images, self._material.size), labels, draws)
        return images, labels, textures

    def beside(self, labels: Tensor, count: int, draws: Draws) -> tuple[Tensor, Tensor]:
        """Clean images to go with views of `labels`. Half are of the classes that are imitated."""
        material, none = self._material, torch.zeros_like(self.imitated[0])
        weights, usual = material.favouring(self.imitated.sum(0)), material.favouring(none)
        parts = torch.stack([usual, weights - usual]) * count / weights.sum()
        self._shown = self._shown.index_add(1, material.labels, parts)
        self._shown[1] += F.one_hot(labels, len(none)).sum(0)
        return material.batch(weights, count, draws)

    def learn(self, logits: Tensor, textures: Tensor, step: int, draws: Draws) -> None:
        """Move each sticker in play, given logits that begin with those of its `views`."""
        assert self._players
        players, logits = self._players, logits[: self._size * self._views]
        labels, rivals, young = (
            values.repeat_interleave(self._views)
            for values in (players.sign, players.rival, players.age < _AIMED)
        )
        odds = log_odds(logits, labels)
        gain = levelled(log_odds(logits, rivals).where(young, -odds)).sum()
        slope = torch.autograd.grad(gain, textures, retain_graph=True)[0]
        # The model soon wins most views of the drives that it trains on, so near misses count.
        nearly = (_NEAR - odds.detach()).sigmoid()[:, None]
        taken_for = (without(logits.detach(), labels).softmax(1) * nearly).nan_to_num(0)
        taken_for = taken_for.view(self._size, self._views, -1).mean(1)
        self._note(players.sign, taken_for)
        rival = players.rival.where(players.age < _AIMED, taken_for.argmax(1))
        allowed, most = self._wearers.allowed[players.sign], self._wearers.most[players.sign]
        players = replace(players, rival=rival, threat=players.threat.lerp(taken_for.sum(1), 0.08))
        players = players.stepped(slope, self._inks, allowed, most, Constraints.pieces)
        self._players = players if (step + 1) % _ROUND else self._after_round(players, draws)
