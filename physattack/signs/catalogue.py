"""The signs of a model's classes: the one source of their faces, sizes, meanings and units."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from physattack.data.files.tables import KMH_PER_MPH
from physattack.signs.artwork import face_from_artwork
from physattack.signs.class_names import ClassNames, find_class
from physattack.signs.face import Face

Unit = Literal["km/h", "mph"]
KMH_PER: dict[Unit, float] = {"km/h": 1.0, "mph": KMH_PER_MPH}
Outline = tuple[float, float]
"""How much of its box a sign fills, and how high it sits: enough to tell outlines apart."""
ASSUMED_WIDTH_MM = 600.0


@dataclass(frozen=True)
class SignClass:
    """One class.

    Attributes:
        drawn: Its face, where we draw it. `artwork` takes its place.
        family: Its outline and colours alone, where those are known and the face is not.
        size_mm: The width, or the width and the height, where it is not the drawn face's own.
        demand_kmh: The speed that it allows: 0 where the car must stop, and None for any speed.
        known: Whether `demand_kmh` was stated. If not, None only means that we do not know.
    """

    name: str
    aliases: tuple[str, ...] = ()
    drawn: Face | None = None
    artwork: Path | None = None
    family: Face | None = None
    size_mm: tuple[float, ...] = ()
    demand_kmh: float | None = None
    known: bool = False

    @cached_property
    def face(self) -> Face | None:
        if self.artwork:
            return face_from_artwork(self.artwork, self.name, *self.size_or_assumed_mm)
        return self.drawn.resized(self.size_mm[0]) if self.drawn and self.size_mm else self.drawn

    @property
    def sized(self) -> bool:
        return bool(self.size_mm or self.drawn or self.family)

    @property
    def size_or_assumed_mm(self) -> tuple[float, ...]:
        usual = self.drawn or self.family
        return self.size_mm or (usual.width_mm if usual else ASSUMED_WIDTH_MM,)

    @property
    def likeness(self) -> Face | None:
        """Enough of the face to find it in a photo."""
        return self.face or self.family

    @cached_property
    def outline(self) -> Outline | None:
        if (face := self.likeness) is None:
            return None
        fill = face.area_mm2 / face.width_mm / face.height_mm
        return round(fill, 2), round(float(face.outline_mm[:, 1].mean()) / face.height_mm, 1)

    @property
    def must_stop(self) -> bool:
        return self.demand_kmh == 0

    @property
    def limit_kmh(self) -> float | None:
        return self.demand_kmh or None


@dataclass(frozen=True)
class Catalogue:
    """`signs` are in the order of the model's outputs. Speeds are shown in `unit`.

    A `guessed` one was made from a card's bare names. `others` are faces of the same country that
    a sticker could forge, whether the model knows them or not.
    """

    signs: tuple[SignClass, ...]
    unit: Unit = "km/h"
    guessed: bool = False
    german: bool = False
    others: tuple[Face, ...] = field(default=(), repr=False)

    def __getitem__(self, label: int) -> SignClass:
        return self.signs[label]

    def __iter__(self) -> Iterator[SignClass]:
        return iter(self.signs)

    @cached_property
    def names(self) -> ClassNames:
        aliases = {alias: label for label, sign in enumerate(self) for alias in sign.aliases}
        return ClassNames([sign.name for sign in self], aliases, self.german)

    def find(self, name: str | int) -> SignClass | None:
        label = find_class(name, self.names)
        return None if label is None else self[label]

    @cached_property
    def faces(self) -> dict[int, Face]:
        """By label, for the classes that have one."""
        return {label: sign.face for label, sign in enumerate(self) if sign.face}

    def forgeable(self, label: int) -> tuple[Face, ...]:
        """The faces that the sign of `label` might be turned into."""
        by_name = {face.name: face for face in (*self.others, *self.faces.values())}
        own = self.faces.get(label)
        return tuple(face for name, face in by_name.items() if not own or name != own.name)

    def speed(self, kmh: float) -> str:
        return f"{round(kmh / KMH_PER[self.unit], 1):g} {self.unit}"

    @property
    def cache_key(self) -> object:
        """What driving depends on. A stage that needs a face is handed that face."""
        return self.unit, [(s.name, s.demand_kmh, s.known, s.outline) for s in self]
