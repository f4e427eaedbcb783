"""A file of boxes: which labelling tool wrote it, and what it holds."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from physattack.data.files.text import decode_text, read_limited
from physattack.datasets.boxes import coco, cvat, gtsdb, label_studio, labelme, voc, yolo
from physattack.datasets.boxes.label_matching import labels_by_photo
from physattack.datasets.boxes.labels import Label, Shape, UnreadShape
from physattack.datasets.boxes.yolo import ReadYaml
from physattack.errors import InputError, first_line

__all__ = [
    "FORMATS", "SUFFIXES", "Label", "LabelFile", "ReadYaml", "labels_by_photo", "read_label_file",
    "read_labels",
]  # fmt: skip

MAX_BYTES = 256 * 2**20
SUFFIXES = (".txt", ".xml", ".json")
FORMATS = "GTSDB's gt.txt, Pascal VOC, YOLO, COCO, CVAT XML, LabelMe or Label Studio JSON"
_MALFORMED = (
    ValueError, LookupError, TypeError, AttributeError, RecursionError, ElementTree.ParseError,
)  # fmt: skip


@dataclass(frozen=True)
class LabelFile:
    """`class_list` is the file that names its class numbers, if there is one."""

    labels: Sequence[Label] = ()
    unread: Sequence[UnreadShape] = ()
    class_list: Path | None = None

    @classmethod
    def of(cls, shapes: Iterable[Shape], class_list: Path | None = None) -> "LabelFile":
        every = list(shapes)
        labels = [shape for shape in every if isinstance(shape, Label)]
        return cls(labels, [shape for shape in every if isinstance(shape, UnreadShape)], class_list)


def _of_xml(path: Path, content: bytes) -> LabelFile | None:
    if "<!ENTITY" in decode_text(content):
        raise ValueError("XML entities are not read")
    root = ElementTree.fromstring(content)
    if root.tag == "annotation":
        return LabelFile.of(voc.shapes(path, root))
    if root.tag == "annotations":
        return LabelFile.of(cvat.shapes(path, root))
    return None


def _of_json(path: Path, content: bytes) -> LabelFile | None:
    values = json.loads(decode_text(content))
    keys = values.keys() if isinstance(values, dict) else set()
    if {"images", "annotations"} <= keys:
        return LabelFile.of(coco.shapes(path, values))
    if {"shapes", "imagePath"} <= keys:
        return LabelFile.of(labelme.shapes(path, values))
    tasks = values if isinstance(values, list) else [values]
    if label_studio.is_export(tasks):
        return LabelFile.of(label_studio.shapes(path, tasks))
    return None


def _of_lines(path: Path, lines: Sequence[str], dataset: yolo.Dataset | None) -> Iterator[Label]:
    for number, line in enumerate(lines, 1):
        try:
            if label := gtsdb.label(path, line) or (dataset and yolo.label(path, line, dataset)):
                yield label
        except (ValueError, csv.Error) as error:
            raise ValueError(f"line {number}: {error}") from None


def _of_text(path: Path, content: bytes, read_yaml: ReadYaml) -> LabelFile | None:
    lines = decode_text(content).split("\n")
    dataset = yolo.Dataset.above(path, read_yaml) if any(map(yolo.is_line, lines)) else None
    found = LabelFile.of(_of_lines(path, lines, dataset), dataset.source if dataset else None)
    is_empty = not any(map(str.strip, lines))  # YOLO's way to say that a picture has no sign
    return found if found.labels or is_empty else None


def read_label_file(path: Path, read_yaml: ReadYaml) -> LabelFile | None:
    """None for a file of another kind."""
    content = read_limited(path, MAX_BYTES)
    try:
        if path.suffix.lower() == ".xml":
            return _of_xml(path, content)
        if path.suffix.lower() == ".json":
            return _of_json(path, content)
        return _of_text(path, content, read_yaml)
    except _MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{path}: not a readable file of boxes: {reason}.") from error


def read_labels(path: Path, read_yaml: ReadYaml) -> list[Label]:
    """No labels for a file of another kind."""
    return list((read_label_file(path, read_yaml) or LabelFile()).labels)
