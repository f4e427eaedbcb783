"""The protocol's `fusion` block. Each safeguard's keys come from its own dataclass."""

import dataclasses
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, create_model, model_validator

from physattack.driving.episodes import Preference
from physattack.driving.interface import Safeguard
from physattack.driving.safeguards import ON_BY_DEFAULT, SAFEGUARDS
from physattack.driving.search import AcceptableCost
from physattack.protocol.fields import Listed, Number, Section, Share, Speed, Whole, keyword

Word = keyword()
_VEHICLE = ("speed_kmh", "frame_rate_hz", "latency_s", "braking_ms2", "friction")
_DETAILS = ("offset_m", "range_m", "outline", "role", "watch", "jerk_ms3")


class _Generated(Section):
    # It has no source in which to find docstrings, and looking for that takes seconds.
    model_config = ConfigDict(use_attribute_docstrings=False)


def _switch(value: Any) -> Any:
    word = str(value).casefold()
    if word in ("off", "false", "no", "none"):
        return None
    return {} if word in ("on", "true", "yes") else value


def _key(setting: dataclasses.Field[Any]) -> Any:
    allowed, described = setting.metadata["allowed"], Field(description=setting.metadata["meaning"])
    if isinstance(setting.default, bool):
        return Annotated[bool, described], setting.default
    if isinstance(setting.default, str):
        return Annotated[Literal[allowed], Word, described], setting.default
    kind = Whole if isinstance(setting.default, int) else Number
    kind = Speed if setting.name.endswith("_kmh") else kind
    return Annotated[kind, Field(ge=allowed[0], le=allowed[1]), described], setting.default


def _block(name: str, kind: Any) -> Any:
    keys = {setting.name: _key(setting) for setting in dataclasses.fields(kind)}
    section = create_model(kind.__name__, __base__=_Generated, **keys)
    annotation = Annotated[
        section | None, BeforeValidator(_switch), Field(description=kind.__doc__)
    ]
    return annotation, section() if name in ON_BY_DEFAULT else None


_Safeguards: Any = create_model(
    "Safeguards",
    __base__=_Generated,
    **{name: _block(name, kind) for name, kind in SAFEGUARDS.items()},
)


class CleanCost(Section):
    harm: Share = AcceptableCost.harm
    """Largest rise in the share of clean approaches with harm that advice on safeguards accepts."""
    false_alarms: Share = AcceptableCost.false_alarms
    """Largest rise in the share of clean approaches with a false alarm that advice accepts."""
    needless_stops: Share = AcceptableCost.needless_stops
    """Largest rise in the share of clean approaches with a needless stop that advice accepts."""


class Fusion(_Safeguards):
    model_config = ConfigDict(use_attribute_docstrings=True)

    speed_kmh: Annotated[Speed, Field(ge=5, le=300)] | None = None
    """Speed on the approach, which may be written as `40 mph`. By default it suits the sign."""
    frame_rate_hz: Annotated[Number, Field(ge=1, le=120)] = 20.0
    """Rate of the camera and the control loop."""
    latency_s: Annotated[Number, Field(ge=0, le=5)] = 0.3
    """Time from an exposure until the brakes act."""
    braking_ms2: Annotated[Number, Field(gt=0, le=15)] = 6.0
    """The hardest braking that the car allows."""
    friction: Annotated[Number, Field(gt=0, le=2)] = 0.8
    """Friction coefficient of the road. Braking cannot exceed it times g."""
    detection_range_m: Annotated[Number, Field(gt=0)] | None = None
    """Distance beyond which the detector finds nothing."""
    missed_detections: Share = 0.0
    """Share of the frames within its range that the detector misses."""
    missed_run: Annotated[Whole, Field(ge=1, le=1000)] = 3
    """Frames that the detector misses in a row."""
    prefer: Annotated[Preference, Word] = "slower"
    """What is obeyed where the camera and another source conflict."""
    policy: str | None = None
    """`path/to/file.py:callable`, your own rule in place of `prefer`."""
    least_frames: Annotated[Whole, Field(ge=1, le=1000)] = 3
    """Distinct frames that a drive needs in the braking window; at least the tracker's count."""
    episodes: Annotated[Whole, Field(ge=1, le=100_000)] = 100
    """Episodes simulated for each recorded drive."""
    acceptable_cost: CleanCost = CleanCost()
    """What a recommended set of safeguards may cost on clean drives. It decides no verdict."""
    our_defaults: Annotated[tuple[str, ...], Listed] = ()
    """In a saved protocol, the deciding keys that you had not set. Remove those you now set."""

    @model_validator(mode="after")
    def _note_defaults(self) -> Self:
        unset = [key for key in _VEHICLE if key not in self.model_fields_set]
        unset += ["speed_kmh"] * (self.speed_kmh is None)
        for name in SAFEGUARDS:
            if block := getattr(self, name):
                keys = [key for key in type(block).model_fields if key not in _DETAILS]
                unset += [f"{name}.{key}" for key in keys if key not in block.model_fields_set]
        listed = [k for k in self.our_defaults if getattr(self, k.split(".")[0], None) is not None]
        object.__setattr__(self, "our_defaults", tuple(sorted({*unset, *listed})))
        rules: Any = self.safeguards().get("plausibility")
        if rules and rules.lowest_kmh > rules.highest_kmh:
            raise ValueError("fusion.plausibility.lowest_kmh is above highest_kmh")
        return self

    def safeguards(self) -> dict[str, Safeguard]:
        blocks = {name: getattr(self, name) for name in SAFEGUARDS}
        return {name: SAFEGUARDS[name](**b.model_dump()) for name, b in blocks.items() if b}
