"""Does this machine's accelerator give the CPU's answers?"""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.camera.rng import Rng
from physattack.camera.scenes import CameraModel, drawn_scenes
from physattack.evidence.verdicts import Check
from physattack.models.classifier import Classifier, input_gradient
from physattack.signs.faces import FACES

_VIEWS, _ROUNDS = 64, 5
# Convolutions on a GPU may use 10-bit mantissas, and one JPEG rounding can fall the other way.
_TOLERANCES = {"views": 0.01, "logits": 0.05, "gradient": 0.15}


@dataclass(frozen=True)
class Probe:
    values: dict[str, Tensor]
    views_per_second: float


def probe(model: Classifier, device: torch.device) -> Probe:
    """A step of the sticker search, on the CPU's random numbers, so devices can be compared."""
    model, face = model.to(device), FACES["stop"]
    for round_ in range(_ROUNDS + 1):
        if round_ == 1:  # the first round warms up
            started = time.perf_counter()
        rng = Rng(torch.Generator().manual_seed(0), device)
        scenes = drawn_scenes(face, _VIEWS, model.preprocessing, rng)
        texture = rng.uniform(0, 0.3, 1, 4, 32, 32).requires_grad_()
        views = CameraModel(face, model.preprocessing).views(scenes, texture, rng)
        logits = model.score(views) if model.copy is None else model.differentiable(views)
        loss = Goal().loss(logits, torch.zeros(_VIEWS, dtype=torch.long, device=device)).sum()
        values = {"views": views, "logits": logits, "gradient": input_gradient(loss, texture)}
        values = {name: value.detach().cpu() for name, value in values.items()}
    return Probe(values, _VIEWS * _ROUNDS / (time.perf_counter() - started))


def compare(cpu: Probe, other: Probe) -> list[Check]:
    checks = []
    for name, tolerance in _TOLERANCES.items():
        gap = float(
            (other.values[name] - cpu.values[name]).norm()
            / cpu.values[name].norm().clamp(min=1e-30)
        )
        checks.append(
            Check(name, gap <= tolerance, f"{gap:.2%} from the CPU's; {tolerance:.0%} allowed")
        )
    return checks
