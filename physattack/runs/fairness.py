"""Two runs can be set side by side only if nothing but the model differs."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from physattack.errors import InputError
from physattack.protocol.schema import Protocol
from physattack.runs.results import Run

_FIXED = (
    "asset",
    "threat",
    "harm",
    "acceptance",
    "digital",
    "camera",
    "transforms",
    "patch",
    "validation",
)
_FREE = ("asset.plausible_accuracy", "patch.paper", "patch.sticker")
_DATA = {
    "test": "the test images",
    "search": "the search drives",
    "tuning": "the tuning drives",
    "held_out": "the held_out drives",
}
Saved = Mapping[str, Any]


def _portable(value: Any) -> Any:
    """A run folder may have come from another machine, so only a path's last part counts."""
    if isinstance(value, list):
        return [_portable(item) for item in value]
    return (
        PurePath(value).name if isinstance(value, str) and PurePath(value).is_absolute() else value
    )


def differences(old: Saved, new: Saved) -> Iterator[str]:
    """Between two summaries' threat models, budgets and data. A key that one lacks is newer."""
    for section in _FIXED:
        for key, was in old["protocol"][section].items():
            now = new["protocol"][section].get(key, was)
            if f"{section}.{key}" not in _FREE and _portable(was) != _portable(now):
                yield f"{section}.{key} is {now}, and was {was}"
    for part, name in _DATA.items():
        if old["audit"]["data_sha256"][part] != new["audit"]["data_sha256"][part]:
            yield f"{name} differ from the earlier run's"


def require_comparable(old: Run, new: Saved) -> None:
    if found := list(differences(old.summary, new)):
        raise InputError(
            f"this cannot be compared with {old.path}: {'; '.join(found)}. Only the model may "
            "differ. Restore the rest, or start afresh with 'physattack run'."
        )


def require_fair(protocol: Protocol, audited: Saved) -> None:
    """Before any work: against the run being retested, and the one that the gate has approved."""
    new = {"protocol": protocol.model_dump(mode="json"), "audit": audited}
    for folder in filter(None, (protocol.retest.baseline, protocol.gate.approved)):
        require_comparable(earlier := Run(Path(folder)), new)
        seed = earlier.summary["audit"]["seed"]
        if folder == protocol.retest.baseline and seed != protocol.seed and not audited["sign_off"]:
            raise InputError(
                f"seed is {protocol.seed}, and was {seed} in {folder}. A retest keeps it."
            )
