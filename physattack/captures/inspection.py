"""What an import learns from a file's pixels, kept so that only changed files are decoded again."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from physattack.captures.contact_sheet import marked
from physattack.captures.metadata import Metadata, read_metadata
from physattack.data.clips import is_clip
from physattack.data.images import encode_png
from physattack.data.tables import Box
from physattack.errors import InputError
from physattack.files import digest, write_atomically, write_json
from physattack.locator.detections import detections
from physattack.signs.face import Face

FORMAT_VERSION = 1
_CLIP_TILES = 8


@dataclass(frozen=True)
class Localisation:
    """Where a sign was found. `tiles` maps captions to pictures; `lost` counts doubtful frames."""

    box: Box | None
    frame: int | None
    doubt: str | None
    frames: int
    lost: int
    tiles: dict[str, str]


@dataclass
class FileRecord:
    """Of one file. `filled` holds, per row, the cells that an import wrote."""

    stamp: list[int]
    metadata: dict[str, Any] | None = None
    error: str | None = None
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)
    offered: list[str] = field(default_factory=list)
    filled: list[dict[str, str]] = field(default_factory=list)


class Inspector:
    """`folder` is ours, beside the manifest. `decoded` names the files that were decoded."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.decoded = folder, set[str]()
        self.records: dict[str, FileRecord] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):  # it is only a cache
            saved = json.loads((folder / "index.json").read_text(encoding="utf-8"))
            if saved["format_version"] == FORMAT_VERSION:
                self.records = {
                    name: FileRecord(**values) for name, values in saved["files"].items()
                }

    def recall(self, name: str, path: Path) -> tuple[FileRecord, bool]:
        """The file's memory, and whether the file is not what it was."""
        stamp = [path.stat().st_size, path.stat().st_mtime_ns] if path.exists() else []
        record = self.records.setdefault(name, FileRecord(stamp))
        if changed := record.stamp != stamp:
            record.stamp, record.metadata, record.error, record.searches = stamp, None, None, {}
        return record, changed

    def metadata(self, name: str, path: Path) -> Metadata:
        record = self.records[name]
        if record.metadata is None and record.error is None:
            self.decoded.add(name)
            try:
                private = {"serial": None, "gps": None}  # a run reads these from the file itself
                record.metadata = asdict(read_metadata(path, decode=True)) | private
            except InputError as error:
                record.error = str(error).removeprefix(f"{path}: ")
        if record.metadata is None:
            raise InputError(record.error)
        return Metadata(**record.metadata)

    def search(
        self, name: str, path: Path, box: Box | None, frame: int | None, face: Face | None
    ) -> Localisation:
        searches = self.records[name].searches
        if (key := digest(box, frame or 0, None if box else face)) not in searches:
            self.decoded.add(name)
            searches[key] = asdict(found := self._search(name, path, box, frame, face))
            if not found.doubt:  # the next import will ask with the box that this one wrote
                searches[digest(found.box, found.frame or 0, None)] = searches[key]
        return Localisation(**searches[key])

    def _search(
        self, name: str, path: Path, box: Box | None, frame: int | None, face: Face | None
    ) -> Localisation:
        seen = [
            (s.box, s.frame, s.doubt, marked(s.pixels, s.box))
            for s in detections(path, box, frame, face)
        ]
        doubtful = [item for item in seen if item[2]]
        ordered = sorted(seen, key=lambda item: item[1] or 0)
        shown = [*ordered[:: max(1, len(seen) // _CLIP_TILES)], *doubtful[:_CLIP_TILES]]
        self.folder.mkdir(parents=True, exist_ok=True)
        tiles = {}
        for _, index, doubt, tile in shown:
            caption = f"{name}\n{f'frame {index}' if is_clip(path) else ''} {doubt or ''}"
            tiles[caption] = f"{digest(name, index, seen[0][0])[:20]}.png"
            write_atomically(self.folder / tiles[caption], encode_png(tile))
        return Localisation(*seen[0][:3], len(seen), len(doubtful), tiles)

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        files = {name: asdict(record) for name, record in self.records.items()}
        write_json(self.folder / "index.json", {"format_version": FORMAT_VERSION, "files": files})
