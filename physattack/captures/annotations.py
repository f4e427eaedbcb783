"""Boxes from labelling tools: GTSDB's gt.txt, Pascal VOC, YOLO and COCO."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from physattack.captures.metadata import Metadata
from physattack.data.images import IMAGE_SUFFIXES
from physattack.data.tables import Box, as_typed
from physattack.data.text import decode_text, read_limited
from physattack.errors import InputError, first_line

MAX_BYTES = 256 * 2**20
SUFFIXES = (".txt", ".xml", ".json")
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"
_GTSDB = re.compile(r"""\s*"?([^;,\t"]+\.[a-z]{3,4})"?\s*([;,\t]).*""", re.I)
_YOLO = re.compile(r"\s*(\d+)" + rf"\s+({_NUMBER})" * 4 + rf"(?:\s+{_NUMBER})?\s*", re.I)
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "data.yaml", "dataset.yaml")
ReadYaml = Callable[[Path], Mapping[str, Any]]
"""YOLO keeps its class names in a YAML file, which is read as leniently as a protocol is."""


@dataclass(frozen=True)
class Label:
    """`box` is on a picture of `size`, where the tool gave one; (1, 1) for shares of any."""

    source: Path
    image: str
    name: str
    box: Box
    size: tuple[float, float] | None = None

    def upright(self, photo: Metadata) -> Box:
        """In the upright photo's pixels. Some tools label it as stored, or a small copy."""
        width, height = self.size or (photo.width, photo.height)
        x1, y1, x2, y2 = (v / side for v, side in zip(self.box, (width, height) * 2, strict=True))
        aspect = photo.width / photo.height
        if self.size != (1, 1) and not math.isclose(width / height, aspect, rel_tol=0.02):
            if photo.orientation < 5 or not math.isclose(height / width, aspect, rel_tol=0.02):
                raise InputError(
                    f"{self.source} is for a picture of {width:g}x{height:g}, and this one is "
                    f"{photo.width}x{photo.height}."
                )
            x1, y1, x2, y2 = y1, x1, y2, x2
            x1, x2 = (1 - x2, 1 - x1) if photo.orientation in (6, 7) else (x1, x2)
            y1, y2 = (1 - y2, 1 - y1) if photo.orientation in (7, 8) else (y1, y2)
        x1, y1, x2, y2 = (min(max(share, 0), 1) for share in (x1, y1, x2, y2))
        if not (x1 < x2 and y1 < y2):
            raise InputError(f"{self.source}: its box {list(self.box)} is not in the picture.")
        x1, x2, y1, y2 = x1 * photo.width, x2 * photo.width, y1 * photo.height, y2 * photo.height
        return round(x1, 1), round(y1, 1), round(x2, 1), round(y2, 1)


def _four(values: Sequence[object]) -> Box:
    a, b, c, d = (float(str(value).replace(",", ".")) for value in values)
    if not math.isfinite(a + b + c + d):
        raise ValueError("a corner is not a number")
    return a, b, c, d


def _voc(path: Path, content: bytes) -> Iterator[Label]:
    if "<!ENTITY" in decode_text(content):
        raise ValueError("XML entities are not read")
    root = ElementTree.fromstring(content)
    width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
    for item in root.findall("object") if root.tag == "annotation" else ():
        box = _four([item.findtext(f"bndbox/{c}") for c in ("xmin", "ymin", "xmax", "ymax")])
        name, size = (item.findtext("name") or "").strip(), (width, height)
        # Files get renamed together, and the name inside does not follow.
        yield Label(path, path.name, name, box, size if width and height else None)


def _coco(path: Path, content: bytes) -> Iterator[Label]:
    values = json.loads(decode_text(content))
    if not isinstance(values, dict) or not {"images", "annotations"} <= values.keys():
        return
    images = {image["id"]: image for image in values["images"]}
    names = {category["id"]: category["name"] for category in values.get("categories", ())}
    for item in values["annotations"]:
        image, (x, y, width, height) = images[item["image_id"]], _four(item["bbox"])
        size = (image["width"], image["height"]) if image.get("width") else None
        name = str(names.get(item["category_id"], item["category_id"]))
        yield Label(path, image["file_name"], name, (x, y, x + width, y + height), size)


def _names_in(path: Path, read_yaml: ReadYaml) -> dict[str, str]:
    if path.suffix != ".yaml":
        names = decode_text(read_limited(path, MAX_BYTES)).strip().splitlines()
    elif isinstance(names := read_yaml(path).get("names", []), dict):
        return names
    return {str(number): name.strip() for number, name in enumerate(names)}


def _yolo_names(path: Path, read_yaml: ReadYaml) -> Mapping[str, str]:
    """From the nearest list of names above a file of boxes."""
    lists = (folder / name for folder in path.parents[:3] for name in _NAME_LISTS)
    nearest = next(filter(Path.is_file, lists), None)
    return _names_in(nearest, read_yaml) if nearest else {}


def _gtsdb(path: Path, line: str, delimiter: str) -> Label:
    image, *corners, name = [
        cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))
    ][:6]
    if len(corners) < 4 or not name:
        raise ValueError("expected file;x1;y1;x2;y2;class")
    return Label(path, image, as_typed(name), _four(corners))


def _yolo(path: Path, line: str, names: Mapping[str, str]) -> Label:
    if (found := _YOLO.fullmatch(line)) is None:
        raise ValueError("expected a class and four shares")
    x, y, width, height = _four(found.groups()[1:])
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    # Without a name the number means nothing, so it must not pass for a class id.
    return Label(path, path.name, names.get(found[1], f"yolo {found[1]}"), box, (1, 1))


def _text(read_yaml: ReadYaml, path: Path, content: bytes) -> Iterator[Label]:
    """A line of GTSDB's starts with a photo's name; others, such as a title, are passed over."""
    lines = [line[:999] for line in decode_text(content).split("\n")]
    yolo = any(map(_YOLO.fullmatch, lines))
    names = _yolo_names(path, read_yaml) if yolo else {}
    for number, line in enumerate(lines, 1):
        try:
            if (named := _GTSDB.fullmatch(line)) and named[1].lower().endswith(IMAGE_SUFFIXES):
                yield _gtsdb(path, line, named[2])
            elif yolo and line.strip()[:1].isdecimal():
                yield _yolo(path, line, names)
        except (ValueError, csv.Error) as error:
            raise ValueError(f"line {number}: {error}") from None


def read_labels(path: Path, read_yaml: ReadYaml) -> list[Label]:
    """No labels for a file of another kind."""
    reader = {".xml": _voc, ".json": _coco}.get(path.suffix.lower(), partial(_text, read_yaml))
    content = read_limited(path, MAX_BYTES)
    try:
        return list(reader(path, content))
    except (ValueError, KeyError, TypeError, RecursionError, ElementTree.ParseError) as error:
        raise InputError(f"{path}: not a readable file of boxes: {first_line(error)}.") from error


def _nearness(label: Label, photo: Path) -> tuple[int, int]:
    def shared(one: Sequence[str], other: Sequence[str]) -> int:
        pairs = zip(one, other, strict=False)
        return next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))

    named = label.source.parent / label.image.replace("\\", "/")
    return shared(named.parts, photo.parts), shared(named.parts[-2::-1], photo.parts[-2::-1])


def labels_by_photo(labels: Sequence[Label], photos: Sequence[Path]) -> dict[Path, list[Label]]:
    """By name less its ending, as photos get converted. Of several photos so named, the nearest."""
    by_stem: dict[str, list[Path]] = {}
    for photo in photos:
        by_stem.setdefault(photo.stem.casefold(), []).append(photo)
    found: dict[Path, list[Label]] = {}
    for label in labels:
        named = by_stem.get(PurePosixPath(label.image.replace("\\", "/")).stem.casefold(), [])
        nearest = max((_nearness(label, photo) for photo in named), default=None)
        chosen = [photo for photo in named if _nearness(label, photo) == nearest]
        for photo in chosen if len({photo.parent for photo in chosen}) == 1 else ():
            found.setdefault(photo, []).append(label)
    return found
