"""What `effort` makes of a protocol's other keys. The sticker search reads `effort` by itself."""

from dataclasses import dataclass

from physattack.protocol.schema import Protocol

QUICK_CAPS = {
    "threat.queries": 100,
    "digital.samples": 16,
    "digital.steps": 10,
    "digital.restarts": 1,
    "transforms.samples": 8,
    "transforms.steps": 8,
    "transforms.views": 2,
    "validation.simulated_drives": 20,  # 17 are the fewest that can be below a threshold of 20%
    "validation.frames": 12,
    "fusion.episodes": 20,
    "wear.placements": 20,
    "wear.photos": 40,
}


@dataclass(frozen=True)
class Narrowing:
    """A key that quick effort lowers from its `written` value to the one that is `used`."""

    key: str
    written: int
    used: int


def narrowings(protocol: Protocol) -> list[Narrowing]:
    if protocol.effort != "quick":
        return []
    found = []
    for key, cap in QUICK_CAPS.items():
        section, name = key.split(".")
        if (written := getattr(getattr(protocol, section), name)) > cap:
            found.append(Narrowing(key, written, cap))
    return found


def _with(protocol: Protocol, key: str, value: object) -> Protocol:
    section, name = key.split(".")
    changed = getattr(protocol, section).model_copy(update={name: value})
    return protocol.model_copy(update={section: changed})


def at_its_effort(protocol: Protocol) -> Protocol:
    """The values that the stages obey. Applying this again changes nothing."""
    for narrowing in narrowings(protocol):
        protocol = _with(protocol, narrowing.key, narrowing.used)
    presets = {"quick": "default", "default": protocol.digital.preset, "thorough": "thorough"}
    return _with(protocol, "digital.preset", presets[protocol.effort])
