"""The manifest rows of one photo or clip: its boxes, and what its header says."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from physattack.captures.annotations import Label
from physattack.captures.editor import Cells, ManifestEditor
from physattack.captures.inspection import FileRecord, Inspector
from physattack.captures.metadata import Metadata
from physattack.data.classes import canonical, find_class
from physattack.data.clips import is_clip
from physattack.data.tables import CORNERS, Box
from physattack.errors import InputError
from physattack.locator.detections import DOUBTFUL, NOT_FOUND, UNREADABLE
from physattack.locator.locating import overlap
from physattack.signs.catalogue import Catalogue, SignClass
from physattack.signs.countries import shipped_catalogue, sign_named
from physattack.signs.face import Face


@dataclass(frozen=True)
class ImportSettings:
    """`values` fill empty cells. `names` maps a labelling tool's classes to the catalogue's.

    `face` is the sign of `values["sign"]`, where that is not a drawn one of the usual size.
    """

    values: Mapping[str, str] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    catalogue: Catalogue = field(default_factory=lambda: shipped_catalogue("gtsrb"))
    face: Face | None = None

    @property
    def classes(self) -> Sequence[str]:
        return self.catalogue.names

    def known(self, sign: str) -> SignClass:
        """A name that the catalogue lacks may still be that of a sign that we draw."""
        if found := self.catalogue.find(sign):
            return found
        return sign_named(sign) if self.catalogue.german else SignClass(sign)

    def class_of(self, name: str) -> str | None:
        mapped = {canonical(theirs): ours for theirs, ours in self.names.items()}
        index = find_class(mapped.get(canonical(name), name), self.classes)
        return mapped.get(canonical(name)) if index is None else self.classes[index]

    def own_face(self, sign: str) -> Face | None:
        """One whose size can be trusted."""
        return self.face if self.face and self.face.name == sign else self._sized(sign)

    def _sized(self, sign: str) -> Face | None:
        known = self.known(sign)
        return known.face if known.sized else None


@dataclass
class Imported:
    """`problems` pairs files with reasons. `counts` says how the rows got their boxes."""

    manifest: Path
    files: int = 0
    decoded: int = 0
    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[tuple[str, str]] = field(default_factory=list)
    empty: Counter[str] = field(default_factory=Counter)
    sheets: list[Path] = field(default_factory=list)


@dataclass
class ImportedFile:
    """One photo or clip, and its rows."""

    name: str
    path: Path
    editor: ManifestEditor
    rows: list[Cells]
    record: FileRecord
    settings: ImportSettings
    result: Imported

    def problem(self, reason: str) -> None:
        if (self.name, reason) not in self.result.problems[-20:]:
            self.result.problems.append((self.name, reason))

    def filled(self, row: Cells) -> dict[str, str]:
        self.record.filled += [{} for _ in range(len(self.rows) - len(self.record.filled))]
        return self.record.filled[next(i for i, own in enumerate(self.rows) if own is row)]

    def fill(self, row: Cells, values: Mapping[str, object]) -> None:
        """Each cell is filled once, so one that the user has emptied stays empty."""
        filled = self.filled(row)
        for column, value in values.items():
            if (
                value is not None
                and column not in filled
                and not self.editor.view(row).text(column)
            ):
                filled[column] = self.editor.set(row, column, value)

    def take_back(self, row: Cells, columns: Sequence[str]) -> None:
        """Empty those cells, unless the user has changed one of them."""
        filled, view = self.filled(row), self.editor.view(row)
        if all(view.text(column) == filled.get(column, "") for column in columns):
            for column in columns:
                self.editor.set(row, column, None)
                filled.pop(column, None)

    def offer(self, key: str, values: Mapping[str, object]) -> None:
        """Each row is added once, so one that the user has deleted stays away."""
        if key not in self.record.offered:
            self.record.offered.append(key)
            self.rows.append(row := self.editor.append({"file": self.name}))
            self.fill(row, values)

    def sign_of(self, row: Cells) -> str:
        written = self.editor.view(row).text("sign") or self.settings.values.get("sign", "")
        return self.settings.class_of(written) or written


def _known_labels(
    file: ImportedFile, labels: Sequence[Label], photo: Metadata
) -> list[tuple[str, Box]]:
    known = []
    for label in labels:
        try:
            if (sign := file.settings.class_of(label.name)) is None:
                raise InputError(
                    f"unknown class '{label.name}'. Map it: --map '{label.name}=CLASS'."
                )
            known.append((sign, label.upright(photo)))
        except InputError as error:
            file.problem(str(error))
    return sorted(known, key=lambda item: item[1][1] - item[1][3])  # the tallest first


def _apply_labels(file: ImportedFile, labels: list[tuple[str, Box]]) -> None:
    """A label gives its box to a row of its class. It adds a row only beside rows that we added."""
    ours, wanted = not file.rows or bool(file.record.offered), file.settings.values.get("sign")
    for sign, box in labels:
        corners = dict(zip(CORNERS, box, strict=True))
        boxes = [file.editor.view(row).box() for row in file.rows]
        if any(other and overlap(box, other) > 0.5 for other in boxes):
            continue
        bare = [r for r, other in zip(file.rows, boxes, strict=True) if not other]
        if own := [row for row in bare if file.sign_of(row) in ("", sign)]:
            file.fill(own[0], {"sign": sign} | corners)
            file.take_back(own[0], ["review"])
        elif ours and (not wanted or file.settings.class_of(wanted) == sign):
            file.offer(f"{sign} {box}", {"sign": sign} | corners)


def _find_sign(file: ImportedFile, row: Cells, inspector: Inspector) -> dict[str, str]:
    """Box the row's sign, and follow it through a clip. Returns tiles for the contact sheet."""
    view, sign, counts = file.editor.view(row), file.sign_of(row), file.result.counts
    box, review = view.box(), view.text("review").lower()
    ours = review == DOUBTFUL == file.filled(row).get("review")
    if box and not ours and not is_clip(file.path):
        counts[review if review == DOUBTFUL else "boxed"] += 1
        return {}
    face = (
        (file.settings.own_face(sign) or file.settings.known(sign).likeness)
        if ours or not box
        else None
    )
    if not box and face is None:
        counts[NOT_FOUND] += 1
        file.problem(
            f"unknown class '{sign}': no face to look for. Give a box, or --artwork."
            if sign
            else "no box, and no class to look for. Give a box, or --sign CLASS."
        )
        return {}
    frame = int(view.number("frame") or 0) if face is None else None
    found = inspector.search(file.name, file.path, None if face else box, frame, face)
    if not box:
        corners = dict(zip(CORNERS, found.box or (), strict=False))
        file.take_back(row, ["review"])
        file.fill(row, corners | {"frame": found.frame, "review": found.doubt})
    counts[found.doubt or ("located" if face else "boxed")] += 1
    if found.doubt:
        file.problem(f"{found.doubt} (looking for {sign}).")
    elif is_clip(file.path):
        counts["frames followed"] += found.frames - found.lost
        counts["doubtful frames"] += found.lost
    return found.tiles


def _describe(file: ImportedFile, row: Cells, photo: Metadata) -> None:
    file.fill(row, {"device": photo.camera})
    file.take_back(row, ["distance_m", "distance_from"])  # the box may have been corrected
    view, face = file.editor.view(row), file.settings.own_face(file.sign_of(row))
    if (box := view.box()) and face and photo.focal_length_px and not view.text("distance_m"):
        distance_m = round(photo.focal_length_px * face.height_mm / 1000 / (box[3] - box[1]), 1)
        file.fill(row, {"distance_m": max(distance_m, 0.1), "distance_from": "size"})


def update_rows(
    file: ImportedFile, labels: Sequence[Label], inspector: Inspector
) -> dict[str, str]:
    tiles: dict[str, str] = {}
    try:
        photo = inspector.metadata(file.name, file.path)
        _apply_labels(file, _known_labels(file, labels, photo))
        if not file.rows and not labels:
            file.offer("", {})
        if not file.rows and labels and file.settings.values.get("sign"):
            file.problem(f"none of its boxes is a {file.settings.values['sign']}.")
        for row in file.rows:
            file.fill(row, file.settings.values)
            tiles |= _find_sign(file, row, inspector)
            _describe(file, row, photo)
    except InputError as error:
        if str(error).startswith(str(file.editor.path)):
            raise  # a fault of the manifest's, not of this file's
        file.problem(f"{UNREADABLE}: {str(error).removeprefix(f'{file.path}: ')}")
        file.result.counts[UNREADABLE] += 1
        if not file.rows:
            file.offer("", {})
        for row in file.rows:
            file.fill(row, {**file.settings.values, "review": UNREADABLE})
    return tiles
