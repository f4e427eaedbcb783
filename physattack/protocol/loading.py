"""Reading a protocol with its overrides, and writing one back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from physattack.protocol.card import SHIPPED_MODELS, locate
from physattack.protocol.checking import check
from physattack.protocol.documents import Document, override, parse_setting, read_document
from physattack.protocol.fields import resolve
from physattack.protocol.profiles import is_file
from physattack.protocol.schema import Protocol

Settings = Mapping[str, Any] | Sequence[str]
"""{"patch.max_area": 0.05}, or ["patch.max_area=0.05"]."""

_PATHS = (
    "model",
    "asset.artwork",
    "data.tracks",
    "data.test",
    "data.frames",
    "data.captures",
    "data.sealed",
    "patch.sticker",
    "gate.approved",
    "gate.history",
    "fusion.policy",
    "threat.surrogates",
    "retest.baseline",
    "retest.model",
)
_PROFILES = ("camera.devices", "camera.weathers", "patch.printer")


def setting_pairs(settings: Settings) -> list[tuple[str, Any]]:
    if isinstance(settings, Mapping):
        return [
            (k, str(v) or None if isinstance(v, str | Path) else v) for k, v in settings.items()
        ]
    return [parse_setting(setting) for setting in settings]


def _anchored(value: Any, key: str, folder: Path) -> Any:
    if isinstance(value, tuple):
        return [_anchored(item, key, folder) for item in value]
    if key == "fusion.policy":
        return value and locate(value, folder)[0]
    if key in _PROFILES and not is_file(value):
        return value
    if isinstance(value, str) and value.casefold() in SHIPPED_MODELS:
        return value.casefold()
    return None if value is None else str(resolve(value, folder))


def _was_set(document: Document, key: str) -> bool:
    """By `--set` itself: a saved protocol lists every key, whoever chose its value."""
    return document.origins.get(tuple(key.split(".")), "").startswith("--set")


def load_protocol(path: Path, settings: Settings = ()) -> Protocol:
    """Paths come out absolute: from the file's folder, or for `settings` the working folder."""
    document = read_document(path)
    for key, value in setting_pairs(settings):
        override(document, key, value)
    values = check(document, Protocol).model_dump()
    values["fusion"]["our_defaults"] = [
        key for key in values["fusion"]["our_defaults"] if not _was_set(document, f"fusion.{key}")
    ]
    for key in _PATHS + _PROFILES:
        *sections, name = key.split(".")
        holder = values[sections[0]] if sections else values
        overridden = document.origin((*sections, name)).startswith("--set")
        holder[name] = _anchored(holder[name], key, Path() if overridden else document.folder)
    return Protocol.model_validate(values)


def protocol_yaml(protocol: Protocol) -> str:
    """Every value, defaults included, so that a later release's defaults cannot change it."""
    values = protocol.model_dump(mode="json")
    values["digital"]["epsilons"] = [f"{round(e * 255)}/255" for e in protocol.digital.epsilons]
    return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)
