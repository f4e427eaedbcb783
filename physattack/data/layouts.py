"""Finding the labelled files in a folder or zip: GTSRB, CSV lists and class folders."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from physattack.data.archive import Archive
from physattack.data.images import IMAGE_SUFFIXES
from physattack.data.splits import Split, parse_split
from physattack.data.tables import Box, MissingColumns, Row, read_table
from physattack.errors import InputError

Part = Literal["train", "test"]

_COLUMNS = {
    "file": ("path", "filename", "filepath", "image", "image_path", "img"),
    "label": ("class_id", "class", "class_name", "sign", "category"),
    "x1": ("roi.x1", "xmin"),
    "y1": ("roi.y1", "ymin"),
    "x2": ("roi.x2", "xmax"),
    "y2": ("roi.y2", "ymax"),
    "drive": ("route", "track"),
    "device": ("camera",),
    "split": (),
    "roi": ("roi.x1",),
    "width": (),
    "height": (),
}
# TTTTT_FFFFF from the publishers; Kaggle puts the class number in front.
_GTSRB_FRAME = re.compile(r"(?:\d{5}_)?(\d{5})_\d{5}")


@dataclass(frozen=True)
class LabelledFile:
    """A labelled file that has not been decoded yet. A `precropped` one is in GTSRB's layout,
    whose lists also give the picture's width and height: its `listed_size`.
    """

    file: str
    label: str
    box: Box | None = None
    drive: str | None = None
    device: str = "unknown"
    split: Split | None = None
    precropped: bool = False
    listed_size: tuple[str, str] | None = None


def _gtsrb_drive(file: str, label: str) -> str | None:
    frame = _GTSRB_FRAME.fullmatch(PurePosixPath(file).stem)
    return f"{label.zfill(5)}/{frame[1]}" if frame else None


def _entry(row: Row, folder: str, by_case: dict[str, str]) -> LabelledFile:
    written = row.text("file").replace("\\", "/")
    label = row.name("label")
    if not written or not label:
        raise row.error("every row needs a file and a label.")
    # `data fetch` leaves the test labels where the publishers put them: away from the pictures.
    places = [
        posixpath.normpath(posixpath.join(folder, inner, written))
        for inner in ("", "GTSRB/Final_Test/Images", "Final_Test/Images", "Images")
    ]
    file = next((by_case[key] for p in places for key in (p, p.lower()) if key in by_case), None)
    split = parse_split(row.text("split"))
    if row.text("split") and split is None:
        raise row.error(f"split '{row.text('split')}' is not search, tuning, held_out or sealed.")
    return LabelledFile(
        file=file or places[0],
        label=label,
        box=row.box(),
        drive=row.text("drive") or _gtsrb_drive(written, label),
        device=row.text("device") or "unknown",
        split=split,
        precropped="roi" in row.cells,
        listed_size=(row.name("width"), row.name("height")) if "roi" in row.cells else None,
    )


def list_table(archive: Archive, table: str, by_case: dict[str, str]) -> list[LabelledFile]:
    """The rows of one CSV list. `by_case` maps file names, also in lower case, to real ones."""
    rows = read_table(archive.read(table), str(archive.path / table), _COLUMNS, ("file", "label"))
    return [_entry(row, posixpath.dirname(table), by_case) for row in rows]


def _part_of(name: str) -> str | None:
    words = set(re.split(r"[\W_]+", name.lower()))
    if words & {"test", "testing"}:
        return "test"
    if words & {"val", "valid", "validation"}:
        return "validation"
    return "train" if words & {"train", "training"} else None


def _choose_part(names: list[str], part: Part, key: list[str]) -> list[str]:
    """Where a set holds several parts, the wanted one; otherwise all of it."""
    parts = [_part_of(name) for name in key]
    for wanted in (part, "validation" if part == "test" else part):
        if wanted in parts:
            return [name for name, found in zip(names, parts, strict=True) if found == wanted]
    return names


def _from_tables(archive: Archive, names: list[str], part: Part) -> list[LabelledFile]:
    by_case = {name.lower(): name for name in names} | {name: name for name in names}
    tables = [
        name for name in names
        if name.lower().endswith(".csv") and PurePosixPath(name).name.lower() != "meta.csv"
    ]  # fmt: skip
    entries: list[LabelledFile] = []
    for table in _choose_part(tables, part, tables):
        try:
            entries += list_table(archive, table, by_case)
        except MissingColumns:
            continue  # not a list of labelled files, such as GTSRB's unlabelled test list
    return entries


def _from_folders(archive: Archive, names: list[str], part: Part) -> list[LabelledFile]:
    images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and "/" in name]
    above = [str(PurePosixPath(name).parent.parent) for name in images]
    chosen = [PurePosixPath(name) for name in _choose_part(images, part, above)]
    homes = Counter(path.parent.parent for path in chosen)
    if len(homes) > 1:
        raise InputError(
            f"{archive.path}: class folders were found in several places "
            f"({', '.join(map(str, list(homes)[:4]))}). Name the one folder that holds them."
        )
    return [
        LabelledFile(str(path), path.parent.name, drive=_gtsrb_drive(path.name, path.parent.name))
        for path in chosen
    ]


def list_entries(archive: Archive, part: Part) -> list[LabelledFile]:
    """Every labelled file, in the order of its list, or by name where there is no list."""
    names = archive.names()
    entries = _from_tables(archive, names, part) or _from_folders(archive, names, part)
    if not entries:
        raise InputError(
            f"{archive.path}: no labelled images found. Expected GTSRB with its CSV files, "
            "a CSV list with 'file' and 'label' columns, or one folder of images per class."
        )
    return entries
