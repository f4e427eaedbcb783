"""The threat model, as the attacks take it."""

from dataclasses import dataclass, replace

import torch

from physattack.attacks.goals import Goal, GoalKind, goal_type
from physattack.attacks.runner import Access
from physattack.camera.rng import Rng
from physattack.data.classes import find_class
from physattack.errors import InputError
from physattack.evidence.pairing import Outcome
from physattack.files import derive_seed
from physattack.models.classifier import Classifier
from physattack.models.detection.reader import Detector
from physattack.models.devices import on_device
from physattack.protocol.card import load_card
from physattack.protocol.schema import Protocol
from physattack.study.targets import target_of


@dataclass(frozen=True)
class ThreatModel:
    """What the attacker wants and may see, and the success rate that is too high."""

    goal: Goal
    access: Access
    threshold: float
    seed: int

    def rng(self, device: torch.device, *purpose: str) -> Rng:
        return Rng.seeded(derive_seed(self.seed, *purpose), device)


def goal_of(protocol: Protocol, model: Classifier, kind: GoalKind) -> Goal:
    """It holds only the settings that this kind of goal uses."""
    threat = protocol.threat
    harmful, missed = set(map(Outcome, protocol.harm.outcomes)), model.missed
    if missed is None and harmful == {Outcome.MISSED}:
        raise InputError("harm.outcomes lists only missed, and a classifier cannot miss a sign.")
    if missed is None:
        harmful.discard(Outcome.MISSED)
    elif Outcome.REJECTED in harmful:  # a score under the detector's threshold is its rejection
        harmful.add(Outcome.MISSED)
    return goal_type(model)(
        kind=kind,
        target=target_of(threat.target or "", model, frozenset(harmful))
        if kind == "targeted"
        else None,
        confidence=threat.confidence if kind == "confidence" else Goal.confidence,
        reject_below=protocol.asset.reject_below,
        harmful=frozenset(harmful),
        missed=missed,
    )


def any_failure(protocol: Protocol, model: Classifier) -> Goal:
    """For damage, which has no goal. A detector fails whether it misses the sign or misreads it."""
    goal = goal_of(protocol, model, "untargeted")
    if goal.missed is None:
        return goal
    return replace(goal, harmful=goal.harmful | {Outcome.WRONG, Outcome.MISSED})


def _require_confidence(protocol: Protocol, model: Classifier) -> None:
    goals = (protocol.threat.goal, *protocol.digital.goals)
    alone = isinstance(model, Detector) and model.classifier is None
    if model.missed is not None and "confidence" in goals:
        raise InputError(
            "threat.goal: a detector has no confidence goal. Use harm.outcomes: missed."
        )
    behind = model.classifier if isinstance(model, Detector) else None
    if behind and behind.traits.sigmoid and protocol.asset.reject_below:
        raise InputError("asset.reject_below: behind a detector, it needs a softmax classifier.")
    if alone and protocol.asset.reject_below:
        raise InputError("asset.reject_below is for a classifier. Set the card's score_threshold.")


def _surrogate(card: str, model: Classifier) -> Classifier:
    surrogate = on_device(load_card(card), model.device)
    if surrogate.copy is None:
        raise InputError(f"threat.surrogates: {card} gives no gradients.")
    order = [find_class(name, surrogate.classes) for name in model.classes]
    if order != list(range(len(surrogate.classes))):
        raise InputError(f"threat.surrogates: {card} has other classes than the model.")
    return surrogate


def threat_of(protocol: Protocol, model: Classifier) -> ThreatModel:
    _require_confidence(protocol, model)
    threat = protocol.threat
    cards = threat.surrogates if threat.knowledge == "transfer" else ()
    return ThreatModel(
        goal=goal_of(protocol, model, threat.goal),
        access=Access(threat.knowledge, surrogates=[_surrogate(card, model) for card in cards]),
        threshold=protocol.acceptance.success,
        seed=protocol.seed,
    )
