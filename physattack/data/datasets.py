"""A labelled data set, decoded as it is read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, islice, zip_longest
from pathlib import Path
from typing import TypeVar

from physattack.data.archive import Archive
from physattack.data.classes import GTSRB_CLASSES, find_class, gtsrb_labels
from physattack.data.images import decode_image
from physattack.data.layouts import LabelledFile, Part, list_entries, list_table
from physattack.data.photos import Photo, Skipped
from physattack.data.splits import Split, split_of
from physattack.errors import InputError

Item = TypeVar("Item")
_GTSRB_TRACKS = 75  # in its largest class


def _could_be_gtsrb(entry: LabelledFile) -> bool:
    """Other sets, such as BelgiumTSC, share its layout, but not its classes and track numbers."""
    track = (entry.drive or "").rpartition("/")[2]
    numbered = entry.label.isdecimal() and int(entry.label) < len(GTSRB_CLASSES)
    return entry.precropped and numbered and not (track.isdecimal() and int(track) >= _GTSRB_TRACKS)


def _ordered_by_class(entries: Sequence[LabelledFile]) -> bool:
    """Each class comes in one stretch, or in under half as many as shuffling would give."""
    counts = Counter(entry.label for entry in entries)
    stretches = sum(1 for _ in groupby(entry.label for entry in entries))
    shuffled = len(entries) - sum(count**2 for count in counts.values()) / len(entries)
    return stretches == len(counts) or stretches < shuffled / 2


def in_turn(groups: Iterable[list[Item]]) -> list[Item]:
    """The first of each group, then the second of each, and so on."""
    return [entry for round_ in zip_longest(*groups) for entry in round_ if entry]


def _across_classes(entries: Sequence[LabelledFile]) -> list[LabelledFile]:
    """And within a class, across its drives: frames of one drive are nearly one image."""
    drives: dict[str, dict[str | None, list[LabelledFile]]] = {}
    for entry in entries:
        drives.setdefault(entry.label, {}).setdefault(entry.drive, []).append(entry)
    return in_turn(in_turn(own.values()) for own in drives.values())


class Dataset:
    """GTSRB's two layouts, class folders or a CSV list; a folder, a zip or the list itself.

    `part` picks among the training and test parts of a set that has both. Entries that are marked
    sealed are left out, unless the set is opened `unsealed`.
    """

    def __init__(self, path: Path, part: Part = "test", unsealed: bool = False) -> None:
        self.path = path
        self.skipped: list[Skipped] = []
        if path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file():
            self._archive = Archive(path.parent)
            self.entries = list_table(self._archive, path.name, {})
        else:
            self._archive = Archive(path)
            self.entries = list_entries(self._archive, part)
        # A row that is repeated word for word says nothing new.
        self.entries = [
            e for e in dict.fromkeys(self.entries) if unsealed or e.split is not Split.SEALED
        ]
        if not self.entries:
            raise InputError(f"{path}: it lists no image, or only sealed ones.")
        self.is_gtsrb = sum(map(_could_be_gtsrb, self.entries)) > 0.9 * len(self.entries)
        if self.is_gtsrb:
            self.entries = [
                replace(e, device="gtsrb") if e.device == "unknown" else e for e in self.entries
            ]
        numbers = (int(entry.label) for entry in self.entries if entry.label.isdecimal())
        self._numbers = sorted(set(numbers))

    def photos(self, classes: Sequence[str], only: int | None = None) -> Iterator[Photo]:
        """Photos labelled by index into `classes`. What cannot be used goes to `skipped`."""
        return self._read(self.entries, classes, only)

    def sample(self, classes: Sequence[str], count: int) -> Iterator[Photo]:
        """The first `count` photos; where the set is ordered by class, one of each in turn."""
        entries = _across_classes(self.entries) if _ordered_by_class(self.entries) else self.entries
        return islice(self._read(entries, classes), count)

    def labeller(self, classes: Sequence[str]) -> Callable[[str], int | None]:
        """From this set's labels to the model's outputs."""
        beyond = [n for n in self._numbers if find_class(n, classes) is None]
        highest = max((n for n in self._numbers if n < len(GTSRB_CLASSES)), default=0)
        by_gtsrb = gtsrb_labels(classes, highest) if self.is_gtsrb else None
        renumbered = any(name.isdecimal() for name in (*classes, *getattr(classes, "aliases", ())))
        if by_gtsrb is None and self.entries[0].precropped and len(beyond) > 1 and not renumbered:
            raise InputError(
                f"{self.path}: its class numbers run to {beyond[-1]}, and the model has "
                f"{len(classes)} classes, so they are not the model's outputs. Give each class its "
                "number in this set as an alias, in a catalogue."
            )

        @cache
        def index_of(label: str) -> int | None:
            if by_gtsrb is not None and label.isdecimal():
                return by_gtsrb.get(int(label))
            return find_class(label, classes)

        return index_of

    def _read(
        self, entries: Sequence[LabelledFile], classes: Sequence[str], only: int | None = None
    ) -> Iterator[Photo]:
        index_of = self.labeller(classes)
        self.skipped = []
        seen: set[tuple[str, object]] = set()
        for entry in entries:
            label = index_of(entry.label)
            if only is not None and label != only:
                continue
            try:
                if label is None:
                    raise InputError(f"the model has no class '{entry.label}'.")
                if (entry.file, entry.box) in seen:
                    raise InputError("listed twice, differently; only the first is used.")
                seen.add((entry.file, entry.box))
                yield self._decode(entry, label)
            except InputError as error:
                reason = str(error).removeprefix(f"{entry.file}: ")
                self.skipped.append(Skipped(entry.file, reason))

    def nothing_usable(self, what: str = "images") -> InputError:
        """The error for a read that gave no photo, with the first reason."""
        first = self.skipped[0] if self.skipped else None
        why = f" {len(self.skipped)} skipped, such as {first.file}: {first.reason}" if first else ""
        return InputError(f"{self.path}: no usable {what}.{why}")

    def _decode(self, entry: LabelledFile, label: int) -> Photo:
        pixels = decode_image(self._archive.read(entry.file), entry.file)
        height, width = pixels.shape[:2]
        box = entry.box
        if box and width != height and entry.listed_size == (str(height), str(width)):
            box = (box[1], box[0], box[3], box[2])  # BelgiumTSC's lists have x and y exchanged
        if box and not (box[0] < width - 1 and box[1] < height - 1 and min(box[2:]) > 1):
            raise InputError(f"the box {list(box)} lies outside the {width}x{height} picture.")
        split = entry.split or (split_of(entry.drive) if entry.drive else None)
        return Photo(
            entry.file, pixels, label, box, entry.drive, entry.device, split, entry.precropped
        )
