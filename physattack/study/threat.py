"""The threat model, as the attacks take it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from physattack.attacks.goals import Goal, GoalKind
from physattack.attacks.runner import Access
from physattack.camera.rng import Rng
from physattack.data.classes import find_class, require_class
from physattack.errors import InputError
from physattack.evidence.pairing import Outcome
from physattack.files import derive_seed
from physattack.models.classifier import Classifier
from physattack.protocol.card import load_card
from physattack.protocol.schema import Protocol


@dataclass(frozen=True)
class ThreatModel:
    """What the attacker wants and may see, and the success rate that is too high."""

    goal: Goal
    access: Access
    threshold: float
    seed: int

    def rng(self, device: torch.device, *purpose: str) -> Rng:
        return Rng.seeded(derive_seed(self.seed, *purpose), device)


def goal_of(protocol: Protocol, classes: Sequence[str], kind: GoalKind) -> Goal:
    """It holds only the settings that this kind of goal uses."""
    threat, target = protocol.threat, None
    if kind == "targeted":
        target = require_class(threat.target or "", classes, "threat.target")
    return Goal(
        kind=kind,
        target=target,
        confidence=threat.confidence if kind == "confidence" else Goal.confidence,
        reject_below=protocol.asset.reject_below,
        harmful=frozenset(map(Outcome, protocol.harm.outcomes)),
    )


def _surrogate(card: str, model: Classifier) -> Classifier:
    surrogate = load_card(card).to(model.device)
    if surrogate.copy is None:
        raise InputError(f"threat.surrogates: {card} gives no gradients.")
    order = [find_class(name, surrogate.classes) for name in model.classes]
    if order != list(range(len(surrogate.classes))):
        raise InputError(f"threat.surrogates: {card} has other classes than the model.")
    return surrogate


def threat_of(protocol: Protocol, model: Classifier) -> ThreatModel:
    threat = protocol.threat
    cards = threat.surrogates if threat.knowledge == "transfer" else ()
    return ThreatModel(
        goal=goal_of(protocol, model.classes, threat.goal),
        access=Access(threat.knowledge, surrogates=[_surrogate(card, model) for card in cards]),
        threshold=protocol.acceptance.success,
        seed=protocol.seed,
    )
