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
from physattack.defences.sparring import BATCH, Method
from physattack.defences.training import augment
from physattack.errors import InputError
from physattack.files import derive_seed, write_atomically
from physattack.models.trainable import Trainable

_CHECKPOINT_EVERY, _WARM_UP = 50, 0.15
_PROTECTED_SHARE = 2 / 3  # of the attacked images, where classes are protected


@dataclass(frozen=True)
class Regimen:
    """`method` is None for a control. `protected` lists class ids."""

    method: Method | None
    strength: float
    steps: int
    learning_rate: float = 1.5e-3
    seed: int = 0
    protected: tuple[int, ...] = ()

    @property
    def passes(self) -> int:
        """Images sent forwards and backwards through the network, the attack's included."""
        attacks = self.method.passes * self.method.attacked if self.method else 0
        return self.steps * (BATCH + attacks)

    def control(self) -> "Regimen":
        """No attack, and so more steps for the same passes."""
        return Regimen(None, 0.0, math.ceil(self.passes / BATCH), self.learning_rate, self.seed)


def _batch(
    model: Trainable, data: tuple[Tensor, Tensor, Tensor], regimen: Regimen, step: int
) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(derive_seed(regimen.seed, step))
    every, (classes, usual), method = data[0], data[1:], regimen.method

    def drawn(weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
        picks = torch.multinomial(weights, count, True, generator=generator)
        images = augment(every[picks].to(model.device), model.preprocessing.size, generator)
        return images, classes[picks].to(model.device)

    if method is None:
        return drawn(usual, BATCH)
    protected, weights = torch.tensor(regimen.protected, dtype=torch.long), usual
    if focused := method.others < 1 and bool((own := torch.isin(classes, protected)).any()):
        weights = (usual / usual.sum()).lerp(own * usual / usual[own].sum(), _PROTECTED_SHARE)
    images, labels = drawn(weights, method.attacked)
    share = (
        torch.isin(labels, protected.to(model.device))
        .float()
        .clamp(min=method.others if focused else 1)
    )
    strength = share * regimen.strength * min(1, (step + 1) / (_WARM_UP * regimen.steps))
    model.learning(False)
    draws = Draws(generator, model.device)
    harder = method.attack(Gradients(model), images, labels, strength.view(-1, 1, 1, 1), draws)
    if not (spare := BATCH - method.attacked):
        return harder, labels
    # Half of the clean images are of the classes that the attack imitated, or those would be lost.
    rivals = without(model(harder), labels).argmax(1).cpu()
    imitated = (classes[:, None] == rivals).sum(1) / classes.bincount()[classes] / len(rivals)
    clean, theirs = drawn(usual / usual.sum() + imitated, spare)
    return torch.cat([harder, clean]), torch.cat([labels, theirs])


def fine_tune(
    model: Trainable,
    data: tuple[Tensor, Tensor, Tensor],
    regimen: Regimen,
    checkpoint: Path,
    progress: Callable[[int, int], None],
) -> None:
    """Train `model` in place. Every draw follows from its step, so a resumed run ends the same."""
    weights, first = model.weights, 0
    optimiser = torch.optim.AdamW(weights, weight_decay=0.05)
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=model.device, weights_only=True)
        model.network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        first = saved["steps"]
    with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        for step in range(first, regimen.steps):
            torch.manual_seed(derive_seed(regimen.seed, step, "dropout"))
            images, labels = _batch(model, data, regimen, step)
            done = (step + 0.5) / regimen.steps
            rate = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            optimiser.param_groups[0]["lr"] = regimen.learning_rate * rate
            model.learning(True)
            optimiser.zero_grad()
            (loss := F.cross_entropy(model(images), labels)).backward()
            torch.nn.utils.clip_grad_norm_(weights, 5.0)
            optimiser.step()
            if (step + 1) % _CHECKPOINT_EVERY == 0 or step + 1 == regimen.steps:
                if not loss.isfinite():
                    raise InputError("training diverged. Lower --learning-rate.")
                state = {"network": model.network.state_dict(), "optimiser": optimiser.state_dict()}
                torch.save(state | {"steps": step + 1}, file := io.BytesIO())
                write_atomically(checkpoint, file.getvalue())
            progress(step + 1, regimen.steps)
    model.learning(False)
