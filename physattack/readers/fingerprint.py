"""What tells one model from another in a cache key."""

import hashlib
import secrets

import torch

from physattack.files import digest
from physattack.readers.reader import Reader


def answers_digest(model: Reader) -> str:
    with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(0)
        logits = model.score(model.probes())
    return hashlib.sha256(logits.numpy().round(3).tobytes()).hexdigest()


def fingerprint(model: Reader) -> str:
    """Its files, settings and code; and its answers, since that code may read what we cannot see.

    A random model's answers count only if a seed makes them repeat.
    """
    if not model.origin.sha256:
        return secrets.token_hex()  # an object in memory can change without trace
    answers = answers_digest(model)
    repeatable = not model.traits.random or answers == answers_digest(model)
    parts = (model.identity, model.origin.code_sha256, answers if repeatable else None)
    return digest(
        *parts, *filter(None, ("sigmoid" * model.traits.sigmoid, model.traits.conventions))
    )
