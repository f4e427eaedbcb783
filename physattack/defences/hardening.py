"""Fine-tuning against an attack, or without one as its control. It resumes from a checkpoint."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.attacks.goals import without
from physattack.attacks.gradients import Gradients
from physattack.camera.draws import Draws
from physattack.defences.league import League
from physattack.defences.material import Material
from physattack.defences.sparring import BATCH, Method
from physattack.errors import InputError
from physattack.files import derive_seed, write_atomically
from physattack.models.trainable import Trainable

_CHECKPOINT_EVERY, _WARM_UP = 50, 0.15
_PROTECTED_SHARE = 2 / 3  # of the attacked images, where classes are protected
LEAGUE_SHARE = 0.9
"""Of the steps, where there is a league. It gets the last ones."""


@dataclass(frozen=True)
class Regimen:
    """`method` is None for a control. `protected` lists class ids."""

    method: Method | None
    strength: float
    steps: int
    learning_rate: float = 1.5e-3
    seed: int = 0
    protected: tuple[int, ...] = ()
    league_steps: int = 0
    batch: int = BATCH

    @property
    def attacked(self) -> int:
        """Images of each batch, outside the league's steps."""
        return round(self.method.attacked * self.batch / BATCH) if self.method else 0

    @property
    def passes(self) -> int:
        """Images sent through the network for a gradient, the attack's included.

        The league shares training's forward pass, and so costs half a pass more.
        """
        attacks = self.method.passes * self.attacked if self.method else 0
        quick = self.steps - self.league_steps
        return self.steps * self.batch + quick * attacks + self.league_steps * self.batch // 2

    def control(self) -> "Regimen":
        """No attack, and so more steps for the same passes."""
        steps = math.ceil(self.passes / self.batch)
        return Regimen(None, 0.0, steps, self.learning_rate, self.seed, batch=self.batch)


def _attacked_batch(
    model: Trainable, material: Material, regimen: Regimen, step: int, draws: Draws
) -> tuple[Tensor, Tensor]:
    method, usual = regimen.method, material.weights
    if method is None:
        return material.batch(usual, regimen.batch, draws)
    protected, weights = torch.tensor(regimen.protected, dtype=torch.long).to(model.device), usual
    own = torch.isin(material.labels, protected)
    if focused := method.others < 1 and bool(own.any()):
        weights = (usual / usual.sum()).lerp(own * usual / usual[own].sum(), _PROTECTED_SHARE)
    images, labels = material.batch(weights, regimen.attacked, draws)
    share = torch.isin(labels, protected).float()
    share = share.clamp(min=method.others if focused else 1)
    strength = share * regimen.strength * min(1, (step + 1) / (_WARM_UP * regimen.steps))
    model.learning(False)
    harder = method.attack(Gradients(model), images, labels, strength.view(-1, 1, 1, 1), draws)
    if not (spare := regimen.batch - regimen.attacked):
        return harder, labels
    # Half of the clean images are of the classes that the attack imitated, or those would be lost.
    others = without(model(harder), labels)
    imitated = others.argmax(1).bincount(minlength=others.shape[1]).float()
    clean, theirs = material.batch(material.favouring(imitated), spare, draws)
    return torch.cat([harder, clean]), torch.cat([labels, theirs])


def _league_loss(model: Trainable, batch: int, league: League, step: int, draws: Draws) -> Tensor:
    model.learning(True)
    images, labels, textures = league.views(draws)
    clean, theirs = league.beside(labels, batch - len(labels), draws)
    # In one batch: apart, normalisation statistics would tell the stickered half from the other.
    logits = model(torch.cat([images, clean]))
    league.learn(logits, textures, step, draws)
    return F.cross_entropy(logits, torch.cat([labels, theirs]))


def _loss(
    model: Trainable, material: Material, regimen: Regimen, league: League | None, step: int
) -> Tensor:
    draws = Draws.seeded(derive_seed(regimen.seed, step), model.device)
    if league and step >= regimen.steps - regimen.league_steps:
        return _league_loss(model, regimen.batch, league, step, draws)
    images, labels = _attacked_batch(model, material, regimen, step, draws)
    model.learning(True)
    return F.cross_entropy(model(images), labels)


def fine_tune(
    model: Trainable,
    material: Material,
    regimen: Regimen,
    checkpoint: Path,
    progress: Callable[[int, int], None],
    league: League | None = None,
) -> None:
    """Train `model` in place. Every draw follows from its step, so a resumed run ends the same."""
    weights, first, material = model.weights, 0, material.to(model.device)
    optimiser = torch.optim.AdamW(weights, weight_decay=0.05)
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=model.device, weights_only=True)
        model.network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        first = saved["steps"]
        if league:
            league.restore(saved["league"])
    with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        for step in range(first, regimen.steps):
            torch.manual_seed(derive_seed(regimen.seed, step, "dropout"))
            done = (step + 0.5) / regimen.steps
            rate = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            optimiser.param_groups[0]["lr"] = regimen.learning_rate * rate
            optimiser.zero_grad()
            (loss := _loss(model, material, regimen, league, step)).backward(inputs=weights)
            torch.nn.utils.clip_grad_norm_(weights, 5.0)
            optimiser.step()
            if (step + 1) % _CHECKPOINT_EVERY == 0 or step + 1 == regimen.steps:
                if not loss.isfinite():
                    raise InputError("training diverged. Lower --learning-rate.")
                state = {"network": model.network.state_dict(), "optimiser": optimiser.state_dict()}
                state |= {"league": league.state()} if league else {}
                torch.save(state | {"steps": step + 1}, file := io.BytesIO())
                write_atomically(checkpoint, file.getvalue())
            progress(step + 1, regimen.steps)
    model.learning(False)
