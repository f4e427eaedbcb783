"""What an import learns from a file's pixels, kept so that only changed files are decoded again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from physattack.captures.contact_sheet import marked
from physattack.data.codecs.clips import is_clip
from physattack.data.codecs.images import Pixels, encode_png
from physattack.data.codecs.metadata import Metadata, read_metadata
from physattack.data.files.tables import Box
from physattack.errors import InputError
from physattack.files import digest, write_atomically, write_json
from physattack.locator.checking import box_on_sign
from physattack.locator.detections import DOUBTFUL, Detection, detections, picture
from physattack.signs.face import Face

FORMAT_VERSION = 2
_CLIP_TILES = 8


@dataclass(frozen=True)
class Localisation:
    """Where a sign was found. `tiles` maps pictures to captions; `lost` counts doubtful frames.

    `followed` has the box in each of a clip's other frames, where it is not doubtful.
    """

    box: Box | None
    frame: int | None
    doubt: str | None
    frames: int
    lost: int
    tiles: dict[str, str]
    followed: Sequence[tuple[int, Box]] = ()


@dataclass
class FileRecord:
    """Of one file. `filled` holds, per row, the cells that an import wrote."""

    stamp: list[int]
    metadata: dict[str, Any] | None = None
    error: str | None = None
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)
    offered: list[str] = field(default_factory=list)
    filled: list[dict[str, str]] = field(default_factory=list)

    @property
    def is_well_formed(self) -> bool:
        mappings = [self.metadata or {}, *self.searches.values(), *self.filled]
        return isinstance(self.offered, list) and all(isinstance(own, dict) for own in mappings)


class Inspector:
    """`folder` is ours, beside the manifest. `decoded` names the files that were decoded."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.decoded = folder, set[str]()
        self.records: dict[str, FileRecord] = {}
        with suppress(
            OSError, ValueError, KeyError, TypeError, AttributeError
        ):  # it is only a cache
            saved = json.loads((folder / "index.json").read_text(encoding="utf-8"))
            if saved["format_version"] <= FORMAT_VERSION:
                records = {name: FileRecord(**values) for name, values in saved["files"].items()}
                self.records = {name: own for name, own in records.items() if own.is_well_formed}
            for name, record in self.records.items() if saved["format_version"] == 1 else ():
                record.searches = {}
                if is_clip(name):  # its frames were numbered by inexact seeks, so start afresh
                    record.stamp = []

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
            # The next import will ask with the box that this one wrote.
            searches[digest(found.box, found.frame or 0, found.doubt)] = searches[key]
        return Localisation(**searches[key])

    def check(
        self, name: str, path: Path, candidates: Sequence[Box], frame: int | None, face: Face
    ) -> Box | None:
        """The one of `candidates` that shows the sign, if the picture settles it."""
        searches = self.records[name].searches
        if (key := digest("check", candidates, frame or 0, face)) not in searches:
            self.decoded.add(name)
            searches[key] = {"box": box_on_sign(picture(path, frame), face, candidates)}
        chosen = searches[key]["box"]
        return next((box for box in candidates if chosen and list(box) == list(chosen)), None)

    def tiles_of_located(self, name: str, box: Box) -> dict[str, str]:
        """The tile of an earlier import, if the locator found this box in the photo."""
        return dict(self.records[name].searches.get(digest(box, 0, None), {}).get("tiles", {}))

    def show_doubtful(self, name: str, path: Path, box: Box, frame: int | None) -> dict[str, str]:
        """The tile of just that box, since it is what a person is asked to accept."""
        searches = self.records[name].searches
        if (key := digest(box, frame or 0, DOUBTFUL)) not in searches:
            self.decoded.add(name)
            seen = Detection(picture(path, frame), box, frame, DOUBTFUL)
            searches[key] = {"tiles": self._save_tile(name, seen, marked(seen.pixels, box))}
        return dict(searches[key]["tiles"])

    def _save_tile(self, name: str, seen: Detection, tile: Pixels) -> dict[str, str]:
        self.folder.mkdir(parents=True, exist_ok=True)
        file = f"{digest(name, seen.frame, seen.box)[:20]}.png"
        write_atomically(self.folder / file, encode_png(tile))
        place = f"frame {seen.frame or 0}" if is_clip(name) else ""
        return {file: f"{name}\n{place} {seen.doubt or ''}"}

    def _search(
        self, name: str, path: Path, box: Box | None, frame: int | None, face: Face | None
    ) -> Localisation:
        # Only a tile of each frame is kept, so that a long clip fits in memory.
        seen = [
            replace(own, pixels=marked(own.pixels, own.box))
            for own in detections(path, box, frame, face)
        ]
        first, doubtful = seen[0], [own for own in seen if own.doubt]
        ordered = sorted(seen, key=lambda own: own.frame or 0)
        tiles: dict[str, str] = {}
        for own in [*ordered[:: max(1, len(seen) // _CLIP_TILES)], *doubtful[:_CLIP_TILES]]:
            tiles |= self._save_tile(name, own, own.pixels)
        followed = [(own.frame or 0, own.box) for own in seen[1:] if own.box and not own.doubt]
        return Localisation(
            first.box, first.frame, first.doubt, len(seen), len(doubtful), tiles, followed
        )

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        files = {name: asdict(record) for name, record in self.records.items()}
        write_json(self.folder / "index.json", {"format_version": FORMAT_VERSION, "files": files})
