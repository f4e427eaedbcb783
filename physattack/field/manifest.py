"""The capture manifest: one CSV row per photo taken in the field."""

import re
from dataclasses import dataclass
from pathlib import Path

import pi_heif
from PIL import ExifTags, Image

from physattack.data.splits import Split, parse_split
from physattack.data.tables import Box, Row, read_table
from physattack.data.text import read_limited
from physattack.errors import InputError, did_you_mean, first_line
from physattack.evidence.rates import Grade

FORMAT_VERSION = 1
MAX_BYTES = 32 * 2**20
_REQUIRED = ("file", "sign", "sticker", "route")
_OPTIONAL = (
    "device", "printer", "distance_m", "angle_deg", "weather", "x1", "y1", "x2", "y2",
    "split", "grade", "session", "pass", "speed_kmh", "format_version",
)  # fmt: skip
_MOST_ERRORS = 20


@dataclass(frozen=True)
class Capture:
    """`sticker` is an id, `ID:plain`, `ID:random` or `none`. `box` is on the upright photo."""

    file: str
    sign: str
    sticker: str
    device: str
    route: str
    box: Box | None
    width: int
    height: int
    printer: str | None
    distance_m: float | None
    angle_deg: float | None
    weather: str | None
    split: Split | None
    grade: Grade | None
    session: str | None
    pass_: str | None
    speed_kmh: float | None


def _header(path: Path, row: Row) -> tuple[int, int, str]:
    """The upright width and height, and the camera named in EXIF. No pixel is decoded."""
    pi_heif.register_heif_opener()
    try:
        with Image.open(path) as image:
            (width, height), exif = image.size, image.getexif()
    except FileNotFoundError as error:
        raise row.error(f"no such file: {path}") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise row.error(f"{path} is not a readable photo: {first_line(error)}") from error
    if exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
        width, height = height, width
    make, model = (
        str(exif.get(tag, "")).strip("\0 ") for tag in (ExifTags.Base.Make, ExifTags.Base.Model)
    )
    return (
        width,
        height,
        model if model.lower().startswith(make.lower()) else f"{make} {model}".strip(),
    )


def _sticker(row: Row) -> str:
    name, colon, control = (part.strip() for part in row.text("sticker").partition(":"))
    if colon and control.lower() not in ("plain", "random"):
        raise row.error(f"sticker '{row.text('sticker')}': a control is ID:plain or ID:random.")
    return "none" if name.lower() == "none" else name + colon + control.lower()


def _within(row: Row, column: str, low: float, high: float) -> float | None:
    value = row.number(column)
    if value is not None and not low <= value <= high:
        raise row.error(f"{column} is {value:g}; it must lie between {low:g} and {high:g}.")
    return value


def _capture(row: Row, folder: Path) -> Capture:
    if missing := [column for column in _REQUIRED if not row.text(column)]:
        raise row.error(f"'{missing[0]}' is empty.")
    if (row.number("format_version") or 1) > FORMAT_VERSION:
        raise row.error("this manifest was written for a newer physattack.")
    file = row.text("file").replace("\\", "/")
    width, height, camera = _header(folder / file, row)
    if not (device := row.text("device") or camera):
        raise row.error(f"'device' is empty, and {file} names no camera in its EXIF.")
    box = row.box()
    if box and (min(box) < 0 or box[2] > width or box[3] > height):
        raise row.error(f"the box {list(box)} leaves the upright {width}x{height} photo.")
    split, grade = parse_split(row.text("split")), row.text("grade").lower()
    if row.text("split") and split is None:
        raise row.error(f"no split '{row.text('split')}'. {did_you_mean(row.text('split'), Split)}")
    if grade and grade not in set(Grade):
        raise row.error(f"no grade '{grade}'. {did_you_mean(grade, Grade)}")
    return Capture(
        file=file,
        sign=row.text("sign"),
        sticker=_sticker(row),
        device=device,
        route=row.text("route"),
        box=box,
        width=width,
        height=height,
        printer=row.text("printer") or None,
        distance_m=_within(row, "distance_m", 0.01, 1000),
        angle_deg=_within(row, "angle_deg", -90, 90),
        weather=row.text("weather") or None,
        split=split,
        grade=Grade(grade) if grade else None,
        session=row.text("session") or None,
        pass_=re.sub(r"^(\d+)[.,]0+$", r"\1", row.text("pass")) or None,
        speed_kmh=_within(row, "speed_kmh", 0, 400),
    )


def read_manifest(path: Path) -> list[Capture]:
    """Every row, checked against its photo. All faulty rows are reported together."""
    columns = dict.fromkeys(_REQUIRED + _OPTIONAL, ())
    captures, problems = [], []
    for row in read_table(read_limited(path, MAX_BYTES), str(path), columns, _REQUIRED):
        try:
            captures.append(_capture(row, path.parent))
        except InputError as error:
            problems.append(str(error))
    if problems:
        more = len(problems) - _MOST_ERRORS
        raise InputError(
            "\n".join(problems[:_MOST_ERRORS] + [f"... and {more} more."] * (more > 0))
        )
    return captures
