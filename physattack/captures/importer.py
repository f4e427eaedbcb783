"""`captures import`: from a folder of photos and clips to a manifest."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from physattack.captures.annotations import SUFFIXES, Label, ReadYaml, labels_by_photo, read_labels
from physattack.captures.contact_sheet import contact_sheet
from physattack.captures.editor import Cells, ManifestEditor
from physattack.captures.inspection import Inspector
from physattack.captures.manifest import COLUMNS, REQUIRED, file_of
from physattack.captures.manifest_rows import Imported, ImportedFile, ImportSettings, update_rows
from physattack.captures.matching import match_by_name, match_in_order
from physattack.data.archive import Archive
from physattack.data.clips import CLIP_SUFFIXES
from physattack.data.images import IMAGE_SUFFIXES, read_image
from physattack.data.tables import CORNERS
from physattack.errors import InputError, did_you_mean
from physattack.files import relative_path
from physattack.progress import Progress, silent

_TILES_A_SHEET = 96
_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".gif", ".avif")


def _labels(
    paths: Sequence[Path], read_yaml: ReadYaml, photos: list[Path], result: Imported
) -> dict[Path, list[Label]]:
    labels = []
    for path in paths:
        try:
            labels += read_labels(path, read_yaml)
        except InputError as error:
            result.problems.append((path.name, str(error).removeprefix(f"{path}: ")))
    return labels_by_photo(labels, photos)


def _write_sheets(tiles: dict[str, str], inspector: Inspector, result: Imported) -> None:
    """Doubtful ones first."""
    captions = [c for c in tiles if (inspector.folder / tiles[c]).exists()]
    captions.sort(key=lambda caption: caption.endswith(" "))
    for old in inspector.folder.glob("review-*.png"):
        old.unlink()
    for number, start in enumerate(range(0, len(captions), _TILES_A_SHEET), 1):
        some = captions[start : start + _TILES_A_SHEET]
        sheet = contact_sheet([read_image(inspector.folder / tiles[c]) for c in some], some)
        result.sheets.append(inspector.folder / f"review-{number}.png")
        sheet.save(result.sheets[-1])


def _files_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder.")
    names = [n for n in Archive(folder).names() if not Path(n).parent.name.endswith(".import")]
    return [folder.resolve() / name for name in names]


def import_folder(
    folder: Path,
    read_yaml: ReadYaml,
    manifest: Path | None = None,
    settings: ImportSettings = ImportSettings(),  # noqa: B008
    boxes: Sequence[Path] = (),
    in_order: bool = False,
    progress: Progress = silent,
) -> Imported:
    """Add a row for each new sign, and fill empty cells. No original and no edit is changed."""
    if unknown := [c for c in settings.values if c not in COLUMNS or c in ("file", *CORNERS)]:
        raise InputError(f"cannot set '{unknown[0]}'. {did_you_mean(unknown[0], COLUMNS[1:9])}")
    every, editor = _files_in(folder), ManifestEditor(manifest or folder / "manifest.csv")
    home, result = editor.path.resolve().parent, Imported(editor.path)
    photos = [
        path for path in every if path.suffix.lower() in IMAGE_SUFFIXES + CLIP_SUFFIXES + _RAW
    ]
    if not photos:
        raise InputError(f"{folder}: no photos or clips in it.")
    paths = {relative_path(path, home).as_posix(): path for path in photos}
    others = [p for box in boxes for p in (_files_in(box) if box.is_dir() else [box.resolve()])]
    labelled = [p for p in dict.fromkeys(every + others) if p.suffix.lower() in SUFFIXES]
    labels = _labels(labelled, cache(read_yaml), photos, result)
    inspector = Inspector(home / f"{editor.path.stem}.import")
    for record in inspector.records.values() if not editor.existed else ():
        record.offered, record.filled = [], []

    def rows_by_path() -> dict[Path, list[Cells]]:
        rows: dict[Path, list[Cells]] = {}
        for row in editor.rows:
            rows.setdefault((home / file_of(editor.view(row))).resolve(), []).append(row)
        return rows

    listed, recalled = rows_by_path(), {n: inspector.recall(n, path) for n, path in paths.items()}
    new = [
        n
        for n, path in paths.items()
        if path.resolve() not in listed and not recalled[n][0].offered
    ]
    new = match_by_name(editor, new)
    if in_order:
        times: dict[str, str | None] = dict.fromkeys(new)
        for name in new:
            with suppress(InputError):
                times[name] = inspector.metadata(name, paths[name]).time
        match_in_order(editor, times, settings.values)

    listed, tiles = rows_by_path(), dict[str, str]()
    for done, (name, path) in enumerate(paths.items(), 1):
        record, changed = recalled[name]
        file = ImportedFile(
            name, path, editor, listed.get(path.resolve(), []), record, settings, result
        )
        for row in file.rows if changed else ():
            for columns in ([*CORNERS, "frame"], ["review"]):
                file.take_back(row, columns)
        tiles |= update_rows(file, labels.get(path, []), inspector)
        progress("importing", done, len(paths))
    editor.save()
    inspector.save()
    _write_sheets(tiles, inspector, result)
    taken = [view for view in map(editor.view, editor.rows) if view.text("file")]
    result.empty.update(
        c for view in taken for c in (*REQUIRED, "device", "grade") if not view.text(c)
    )
    result.files, result.decoded, result.rows = len(paths), len(inspector.decoded), len(taken)
    return result
