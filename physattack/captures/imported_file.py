"""What an import is asked, what it finds, and one file's rows as it edits them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from physattack.captures.editor import Cells, ManifestEditor
from physattack.captures.inspection import FileRecord
from physattack.captures.tally import Tally
from physattack.locator.detections import DOUBTFUL
from physattack.signs.catalogue import Catalogue, SignClass
from physattack.signs.class_names import canonical, find_class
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

    def likeness(self, sign: str) -> Face | None:
        """Enough of the face to know it in a photo."""
        return self.own_face(sign) or self.known(sign).likeness

    def _sized(self, sign: str) -> Face | None:
        known = self.known(sign)
        return known.face if known.sized else None


@dataclass
class Imported:
    """`problems` pairs files with reasons. `counts` says how the rows got their boxes.

    `files` counts photos and clips. `file_tally` has those and every other file that was found.
    """

    manifest: Path
    files: int = 0
    decoded: int = 0
    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[tuple[str, str]] = field(default_factory=list)
    empty: Counter[str] = field(default_factory=Counter)
    sheets: list[Path] = field(default_factory=list)
    file_tally: Tally = field(default_factory=Tally)
    label_tally: Tally = field(default_factory=Tally)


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
        if self.wrote(row, columns):
            for column in columns:
                self.editor.set(row, column, None)
                self.filled(row).pop(column, None)

    def offer(self, key: str, values: Mapping[str, object]) -> Cells | None:
        """Each row is added once, so one that the user has deleted stays away."""
        if key in self.record.offered:
            return None
        self.record.offered.append(key)
        self.rows.append(row := self.editor.append({"file": self.name}))
        self.fill(row, values)
        return row

    def wrote(self, row: Cells, columns: Sequence[str]) -> bool:
        """Whether those cells are as an import left them."""
        filled, view = self.filled(row), self.editor.view(row)
        return all(view.text(column) == filled.get(column, "") for column in columns)

    def doubt(self, row: Cells, reason: str) -> None:
        """Ask for a review of the row's box, unless a person has given one."""
        self.fill(row, {"review": DOUBTFUL})
        if self.editor.view(row).text("review").lower() == DOUBTFUL:
            self.problem(f"{DOUBTFUL}: {reason}")

    def sign_of(self, row: Cells) -> str:
        written = self.editor.view(row).text("sign") or self.settings.values.get("sign", "")
        return self.settings.class_of(written) or written
