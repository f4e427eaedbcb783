"""Which layout a data set has: the lists or the class folders that label its pictures."""

from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from physattack.data.archive import Archive
from physattack.data.class_folders import ClassFolders
from physattack.data.classes import canonical
from physattack.data.label_lists import LabelList, read_csv_list
from physattack.data.listing import Listing, Part, is_picture, of_part, outside, part_named_in
from physattack.data.parquet_lists import read_parquet_list
from physattack.data.tables import CORNERS, MissingColumns
from physattack.errors import InputError

LAYOUTS = (
    "These layouts are read, in a folder or a zip: GTSRB with its CSV files; one folder of images "
    "per class; a CSV list with 'file' and 'label' columns; Roboflow's _classes.csv; and Parquet "
    "with 'image' and 'label' columns, as Hugging Face writes it."
)
_LISTS = (".csv", ".tsv", ".parquet")
_PICKLES = (".p", ".pkl", ".pickle")
_NO_PICKLES = "A pickle is never opened, since it can run code. Save its pictures as files."
_BEYOND_A_FOLDER = {"drive", "device", "split", "x", "x0", "x1", "cx"}
"""Columns that say more than a class folder can."""


def _read_list(archive: Archive, name: str) -> LabelList:
    reader = read_parquet_list if name.lower().endswith(".parquet") else read_csv_list
    return reader(archive, name)


def _lists_in(
    archive: Archive, names: Sequence[str], part: Part, passed_over: dict[str, str]
) -> list[LabelList]:
    """A damaged list is refused if it could be the wanted one."""
    tables = [name for name in names if name.lower().endswith(_LISTS)]
    wanted, lists = of_part({name: part_named_in(name) for name in tables}, part), []
    for name in tables:
        try:
            if Path(name).name.lower() == "meta.csv":
                passed_over[name] = "it describes the classes, not photos."
            else:
                lists.append(_read_list(archive, name))
        except InputError as error:
            if name in wanted and not isinstance(error, MissingColumns):
                raise
            passed_over[name] = str(error).removeprefix(str(archive.path / name)).lstrip(":, ")
    return lists


def _labels_by_sign(table: LabelList) -> dict[tuple[str, ...], str]:
    return {
        (file, *map(row.text, CORNERS)): canonical(row.name("label")) for file, row in table.rows
    }


def _without_extracts(lists: list[LabelList], passed_over: dict[str, str]) -> list[LabelList]:
    """A list of some of another list's files adds nothing, and must not overrule its labels."""
    labels, kept = {table.name: _labels_by_sign(table) for table in lists}, list(lists)
    for extract, whole in permutations([table for table in lists if table.files], 2):
        if not extract.files <= whole.files or {extract.name, whole.name} & passed_over.keys():
            continue
        own, others = labels[extract.name], labels[whole.name]
        if extract.files < whole.files and (
            own.keys() <= others.keys() or not _BEYOND_A_FOLDER & extract.columns.keys()
        ):
            passed_over[extract.name] = f"it lists only some of the files of {whole.name}."
            kept.remove(extract)
        elif sign := next((key for key in own if others.get(key, own[key]) != own[key]), None):
            raise InputError(
                f"{extract.source} and {whole.name} give {sign[0]} different labels. Name the list "
                "that is to be read, in place of its folder."
            )
    return kept


def _folders_prevail(lists: Sequence[LabelList], folders: ClassFolders) -> bool:
    """Whether the pictures lie in class folders, of which these lists are a mere extract."""
    folder_of = {name: folder for folder, names in folders.files.items() for name in names}
    name_of = {folder: canonical(folder[folders.class_depth(folder)]) for folder in folders.files}
    listed = [
        (file, canonical(row.name("label")))
        for table in lists for file, row in table.rows if file in folder_of
    ]  # fmt: skip
    homes = {folder_of[file][: folders.class_depth(folder_of[file])] for file, _ in listed}
    rivals = [own for own in folders.files if not homes or own[: folders.class_depth(own)] in homes]
    names = {name_of[folder] for folder in rivals}
    signs = any(map(folders.names_a_sign, names))
    if any(table.embedded for table in lists) or (len(names) < 2 and not signs):
        return False
    if not listed:
        return True
    pairs = {(name_of[folder_of[file]], label) for file, label in listed}
    one_label_each = len(pairs) == len({name for name, _ in pairs})
    named_by_labels = any(label in names for _, label in pairs)
    results = all(table.holds_results for table in lists)
    if not (signs or named_by_labels or one_label_each or (results and len(pairs) > 1)):
        return False  # the folders stand for something else, such as days
    pictures = {name for folder in rivals for name in folders.files[folder] if is_picture(name)}
    share = len(pictures & set().union(*(table.files for table in lists))) / len(pictures)
    says_more = any(_BEYOND_A_FOLDER & table.columns.keys() for table in lists)
    if results or (share < 1 and not says_more and (signs or named_by_labels or share < 0.5)):
        return True
    if share < 0.5 and (signs or named_by_labels) and not any("drive" in t.columns for t in lists):
        return not any("roi" in table.columns for table in lists)
    for file, label in listed if not says_more else ():
        if label in names and label != name_of[folder_of[file]]:
            raise InputError(
                f"{lists[0].source}: {file} is labelled '{label}', but lies in another class's "
                "folder. Name the list to use its labels, or move it away to use the folders."
            )
    return False


def _keep_the_part_by_folder(listing: Listing, part: Part) -> None:
    """One list may span the folders train/ and test/, and have no split column."""
    parts = {entry.file: entry.file.partition("/")[0] for entry in listing.entries}
    named = {file: part_named_in(top) if top.isalpha() else None for file, top in parts.items()}
    if None not in named.values() and not any(entry.split for entry in listing.entries):
        wanted = set(of_part(named, part))
        listing.keep(lambda entry: entry.file in wanted, outside(part))


def _unlabelled(name: str, listed: bool) -> str:
    if name.lower().endswith(_PICKLES):
        return _NO_PICKLES
    if not is_picture(name):
        return "neither a picture nor a list of labels."
    return "no list gives it a label." if listed else "it lies in no class folder."


def _list_archive(archive: Archive, part: Part, classes: Sequence[str]) -> Listing:
    names, passed_over = archive.names(), dict[str, str]()
    every = _lists_in(archive, names, part, passed_over)
    lists = [table for table in every if not table.holds_results] or every
    passed_over |= {own.name: "it holds a model's results." for own in every if own not in lists}
    by_name = {table.name: table for table in lists}
    wanted = of_part({name: part_named_in(name) for name in by_name}, part)
    chosen = _without_extracts([by_name[name] for name in wanted], passed_over)
    folders = ClassFolders(archive, names, part, classes)
    if not chosen or _folders_prevail(chosen, folders):
        listing = folders.listing()
        reason = "the class folders label the pictures. Name this list itself to use it instead."
        passed_over |= {table.name: reason for table in chosen}
    else:
        listing = Listing()
        for table in chosen:
            table.add_to(listing)
        _keep_the_part_by_folder(listing, part)
    for table in (table for table in lists if table.name not in wanted):
        present = table.embedded.keys() | table.files.intersection(names)
        listing.set_aside |= dict.fromkeys([table.name, *sorted(present)], outside(part))
    known = {entry.file for entry in listing.entries} | {*listing.lists, *listing.set_aside}
    listing.passed_over = {
        name: listing.passed_over.get(name)
        or passed_over.get(name)
        or _unlabelled(name, bool(listing.lists))
        for name in (*names, *listing.passed_over)
        if name not in known
    }
    return listing


def open_listing(path: Path, part: Part, classes: Sequence[str] = ()) -> tuple[Archive, Listing]:
    """Every labelled file, in the order of its list, or by name where there is no list."""
    if path.is_file() and path.suffix.lower() in (*_LISTS, ".txt"):
        archive, listing = Archive(path.parent), Listing()
        try:
            _read_list(archive, path.name).add_to(listing)
        except MissingColumns as error:
            raise InputError(f"{error} {LAYOUTS}") from error
    else:
        try:
            archive = Archive(path)
        except InputError as error:
            if not path.is_file():
                raise
            problem = f"{path}: {_NO_PICKLES}" if path.suffix.lower() in _PICKLES else error
            raise InputError(f"{problem} {LAYOUTS}") from error
        listing = _list_archive(archive, part, classes)
    if not listing.entries:
        reasons = {reason: file for file, reason in reversed(listing.passed_over.items())}
        some = "".join(f" {file}: {reason}" for reason, file in list(reasons.items())[:3])
        raise InputError(f"{path}: no labelled images found.{some} {LAYOUTS}")
    return archive, listing
