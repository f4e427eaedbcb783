"""German sign faces, drawn from their geometry. Millimetres from the top left of the face."""

import io
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from physattack.data.classes import GTSRB_CLASSES, canonical, speed_limit_kmh
from physattack.data.images import Pixels
from physattack.errors import InputError, did_you_mean
from physattack.signs.lettering import GLYPHS, Point, lettering

Colour = tuple[int, int, int]
WHITE, RED, BLACK, YELLOW = (255, 255, 255), (190, 24, 30), (16, 16, 16), (245, 175, 10)
BLUE = (10, 80, 170)


@dataclass(frozen=True)
class Shape:
    """A filled polygon, or a line where `pen_mm` is given."""

    colour: Colour
    points_mm: tuple[Point, ...]
    pen_mm: float = 0.0


@dataclass(frozen=True)
class Face:
    """An upright sign. Its first shape is its convex outline.

    `artwork` is a PNG over its bounding box, which takes the place of the shapes where given.
    """

    name: str
    width_mm: float
    height_mm: float
    shapes: tuple[Shape, ...]
    artwork: bytes | None = None

    @property
    def outline_mm(self) -> NDArray[np.float64]:
        return np.array(self.shapes[0].points_mm)

    @cached_property
    def area_mm2(self) -> float:
        if self.artwork:
            covered = np.mean(np.array(_master(self).getchannel("A")) / 255)
            return float(covered * self.width_mm * self.height_mm)
        x, y = self.outline_mm.T
        return float(abs(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)

    @cached_property
    def inks(self) -> list[Colour]:
        """The main colours on the face, the lightest first."""
        inks = {shape.colour for shape in self.shapes}
        if self.artwork:
            pixels = np.array(_master(self))[::2, ::2].reshape(-1, 4)
            counts = Counter(map(tuple, pixels[pixels[:, 3] == 255, :3].tolist()))
            inks, rarest = set(), 0.002 * counts.total()
            for colour, count in counts.most_common(64):
                if not inks or (count >= rarest and all(math.dist(colour, i) > 60 for i in inks)):
                    inks.add(colour)
        return sorted(inks, key=lambda ink: (-sum(ink), ink))

    def resized(self, width_mm: float) -> "Face":
        scale = width_mm / self.width_mm
        shapes = tuple(
            Shape(s.colour, tuple((x * scale, y * scale) for x, y in s.points_mm), s.pen_mm * scale)
            for s in self.shapes
        )
        return replace(self, width_mm=width_mm, height_mm=self.height_mm * scale, shapes=shapes)

    def draw(self, width_px: int, height_px: int | None = None) -> Pixels:
        """(H, W, 4) RGBA over exactly the face's bounding box, antialiased."""
        height_px = height_px or round(width_px * self.height_mm / self.width_mm)
        return np.array(_master(self).resize((width_px, height_px), Image.Resampling.BOX))


@lru_cache(maxsize=4)
def _master(face: Face) -> Image.Image:
    if face.artwork:
        return Image.open(io.BytesIO(face.artwork)).convert("RGBA")
    scale = 1536 / face.width_mm
    image = Image.new("RGBA", (1536, round(face.height_mm * scale)), (*WHITE, 0))
    pen = ImageDraw.Draw(image)
    for shape in face.shapes:
        points = [(x * scale, y * scale) for x, y in shape.points_mm]
        if shape.pen_mm:
            pen.line(points, shape.colour, round(shape.pen_mm * scale), joint="curve")
        else:
            pen.polygon(points, shape.colour)
    return image


def _regular(colour: Colour, sides: int, centre: Point, apothem: float, turn_deg: float) -> Shape:
    radius = apothem / math.cos(math.pi / sides)
    angles = [math.radians(turn_deg + 360 * i / sides) for i in range(sides)]
    x, y = centre
    return Shape(
        colour, tuple((x + radius * math.cos(a), y + radius * math.sin(a)) for a in angles)
    )


def _rounded(shape: Shape, radius: float) -> Shape:
    """A regular polygon grown by `radius`, which rounds its corners."""
    centre, sides = np.mean(shape.points_mm, axis=0), len(shape.points_mm)
    points = []
    for x, y in shape.points_mm:
        outward = math.atan2(y - centre[1], x - centre[0])
        angles = outward + np.linspace(-1, 1, 13) * math.pi / sides
        points += [(x + radius * math.cos(a), y + radius * math.sin(a)) for a in angles]
    return Shape(shape.colour, tuple(points))


def _disc(colour: Colour, radius_mm: float) -> Shape:
    return _regular(colour, 180, (300, 300), radius_mm, 1)


def _text(text: str, colour: Colour, centre: Point, size: Point, pen_mm: float) -> list[Shape]:
    return [Shape(colour, tuple(line), pen_mm) for line in lettering(text, centre, *size, pen_mm)]


def _face(name: str, *shapes: Shape) -> Face:
    """Move the shapes so that the outline's bounding box starts at the origin."""
    low, high = np.min(shapes[0].points_mm, axis=0), np.max(shapes[0].points_mm, axis=0)
    moved = tuple(
        Shape(s.colour, tuple((x - low[0], y - low[1]) for x, y in s.points_mm), s.pen_mm)
        for s in shapes
    )
    width_mm, height_mm = (round(float(extent), 6) for extent in high - low)
    return Face(name, width_mm, height_mm, moved)


def _stop() -> Face:
    return _face(
        "stop",
        _regular(WHITE, 8, (450, 450), 450, 22.5),
        _regular(RED, 8, (450, 450), 405, 22.5),
        *_text("STOP", WHITE, (450, 450), (690, 322), 45),
    )


def _yield() -> Face:
    return _face(
        "yield",
        _rounded(_regular(WHITE, 3, (0, 0), 220, 90), 40),
        _rounded(_regular(RED, 3, (0, 0), 220, 90), 30),
        _regular(WHITE, 3, (0, 0), 168, 90),
    )


def _no_entry() -> Face:
    bar = Shape(WHITE, ((40, 255), (560, 255), (560, 345), (40, 345)))
    return _face("no_entry", _disc(WHITE, 300), _disc(RED, 290), bar)


def _priority_road() -> Face:
    return _face(
        "priority_road",
        _rounded(_regular(WHITE, 4, (0, 0), 260, 0), 40),
        _rounded(_regular(BLACK, 4, (0, 0), 260, 0), 30),
        _rounded(_regular(WHITE, 4, (0, 0), 260, 0), 15),
        _regular(BLACK, 4, (0, 0), 172, 0),
        _regular(YELLOW, 4, (0, 0), 165, 0),
    )


def _speed_limit(kmh: int) -> Face:
    size, pen_mm = ((308, 250), 35) if kmh < 100 else ((345, 215), 29)
    return _face(
        f"speed_limit_{kmh}",
        _disc(WHITE, 300),
        _disc(RED, 290),
        _disc(WHITE, 210),
        *_text(str(kmh), BLACK, (300, 300), size, pen_mm),
    )


FACES = {
    face.name: face
    for face in (
        _stop(), _yield(), _no_entry(), _priority_road(),
        *map(_speed_limit, (20, 30, 50, 60, 70, 80, 100, 120)),
    )
}  # fmt: skip


def _warning() -> Face:
    shapes = _yield().shapes
    flipped = (replace(s, points_mm=tuple((x, -y) for x, y in s.points_mm)) for s in shapes)
    return _face("warning", *flipped)


_FAMILIES = (
    (_face("prohibition", *_speed_limit(30).shapes[:3]), (9, 10, 15, 16)),
    (_warning(), (11, *range(18, 32))),
    (_face("direction", _disc(WHITE, 300), _disc(BLUE, 290)), range(33, 41)),
    (_face("end_of_limit", _disc(BLACK, 300), _disc(WHITE, 280)), (6, 32, 41, 42)),
)


def likeness_of(name: str) -> Face | None:
    """The class's face, or else its outline and colours alone: enough to find it."""
    key = canonical(name)
    if key in FACES:
        return FACES[key]
    if kmh := speed_limit_kmh(key):
        return _speed_limit(int(kmh)) if set(f"{kmh:.0f}") <= GLYPHS.keys() else _FAMILIES[0][0]
    number = GTSRB_CLASSES.index(key) if key in GTSRB_CLASSES else None
    return next((face for face, members in _FAMILIES if number in members), None)


def face_named(name: str | int) -> Face:
    """A face by class name or GTSRB number."""
    key = canonical(name)
    if key.isdecimal() and int(key) < len(GTSRB_CLASSES):
        key = GTSRB_CLASSES[int(key)]
    if key not in FACES:
        raise InputError(
            f"there is no drawn face for '{name}'. {did_you_mean(key, FACES)} "
            "For another sign, set asset.artwork and asset.size_mm."
        )
    return FACES[key]
