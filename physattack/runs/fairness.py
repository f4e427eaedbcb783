"""Two runs can be set side by side only if nothing but the model differs."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from physattack.errors import InputError
from physattack.files import file_digest
from physattack.protocol.schema import Protocol
from physattack.runs.integrity import require_intact
from physattack.runs.results import Run

_FREE = (
    "format_version", "seed", "model", "gate", "fusion", "retest", "acceptance.reduced_effort",
    "asset.plausible_accuracy", "patch.paper", "patch.sticker", "data.tracks", "data.test",
    "data.captures", "data.sealed", "data.shared_device", "data.captures_share_device",
)  # fmt: skip
"""Every other key is fixed, so a new key cannot be forgotten. Data is compared by its content."""
_DATA = {
    "test": "the test images",
    "test_labels": "the test images' labels",
    "search": "the search drives",
    "tuning": "the tuning drives",
    "held_out": "the held_out drives",
    "sealed": "the sealed drives",
    "boxes": "the boxes of the drives",
}
Saved = Mapping[str, Any]


def _fixed_values(protocol: Saved) -> dict[str, Any]:
    """A key that an older run lacks has its default."""
    values = Protocol.model_validate(protocol).model_dump(mode="json")
    return {
        f"{section}.{key}": value
        for section, block in values.items() if section not in _FREE
        for key, value in block.items() if f"{section}.{key}" not in _FREE
    }  # fmt: skip


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and PurePath(value).is_absolute()


def _alike(was: Any, now: Any) -> bool:
    """For a run that recorded no hashes: files as they are now, or by name if they have gone."""
    if not (_is_path(was) and _is_path(now)):
        return bool(was == now)
    if Path(was).is_file() and Path(now).is_file():
        return file_digest(Path(was)) == file_digest(Path(now))
    return PurePath(was).name == PurePath(now).name


def _hashes(summary: Saved) -> Mapping[str, str]:
    hashes: Mapping[str, str] = summary["audit"].get("files_sha256", {})
    return hashes


def differences(old: Saved, new: Saved) -> Iterator[str]:
    """Between two summaries' threat models, budgets, named files and data."""
    present = _fixed_values(new["protocol"])
    for key, was in _fixed_values(old["protocol"]).items():
        now = present[key]
        if key in _hashes(old) and key in _hashes(new):
            same = _hashes(old)[key] == _hashes(new)[key]
        else:
            same = len(_listed(was)) == len(_listed(now))
            same = same and all(map(_alike, _listed(was), _listed(now)))
        if not same and was == now:
            yield f"{key} names {', '.join(_listed(now))}, whose content has changed"
        elif not same:
            yield f"{key} is {now}, and was {was}"
    ours, theirs = old["audit"]["data_sha256"], new["audit"]["data_sha256"]
    for part, name in _DATA.items():
        if part in ours and part in theirs and ours[part] != theirs[part]:
            yield f"{name} differ from the earlier run's"


def assumptions(old: Saved, new: Saved) -> list[str]:
    """What could not be checked, or differs on our side, between two comparable runs."""
    notes = []
    unhashed = [
        key for key, value in _fixed_values(old["protocol"]).items()
        if any(map(_is_path, _listed(value))) and not (key in _hashes(old) and key in _hashes(new))
    ]  # fmt: skip
    if unhashed:
        notes.append(
            f"One run recorded only the names of {', '.join(unhashed)}, so those files are taken "
            "to be unchanged."
        )
    versions = [summary["audit"].get("stage_versions", {}) for summary in (old, new)]
    both = [name for name, stage in old["stages"].items() if stage["deciding"]]
    if revised := [name for name in both if versions[0].get(name) != versions[1].get(name)]:
        notes.append(f"The runs come from other versions of these stages: {', '.join(revised)}.")
    return notes


def require_comparable(old: Run, new: Saved) -> None:
    if found := list(differences(old.summary, new)):
        raise InputError(
            f"this cannot be compared with {old.path}: {'; '.join(found)}. Only the model may "
            "differ. Restore the rest, or start afresh with 'physattack run'."
        )


def require_fair(protocol: Protocol, audited: Saved) -> None:
    """Before any work: against the run being retested, and the one that the gate has approved."""
    new = {"protocol": protocol.model_dump(mode="json"), "audit": audited}
    if protocol.gate.approved:
        require_intact(approved := Run(protocol.gate.approved), "the approved run")
        require_comparable(approved, new)
    if folder := protocol.retest.baseline:
        require_intact(baseline := Run(folder), "retested", whole=False)
        require_comparable(baseline, new)
        seed = baseline.summary["audit"]["seed"]
        if seed != protocol.seed and not audited["sign_off"]:
            raise InputError(
                f"seed is {protocol.seed}, and was {seed} in {folder}. A retest keeps it."
            )
