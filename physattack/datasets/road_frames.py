"""`data.frames`: whole road frames with their boxes, as photos of signs and as backgrounds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from physattack.data.assembling import seam, set_into
from physattack.data.codecs.images import Pixels, read_image
from physattack.data.codecs.metadata import Metadata, read_metadata
from physattack.data.files.archive import Archive
from physattack.data.files.counts import FileCounts, PassedOver, Skipped
from physattack.data.files.tables import Box
from physattack.data.frames import Frame, Setting
from physattack.data.photos import GTSRB_MARGIN, Photo, by_drive
from physattack.data.splits import Split, parse_split, split_of
from physattack.data.traces import Trace
from physattack.datasets.boxes.annotations import (
    FORMATS,
    SUFFIXES,
    labels_by_photo,
    read_label_file,
)
from physattack.datasets.boxes.labels import Label
from physattack.datasets.boxes.yolo import ReadYaml
from physattack.datasets.listing import is_picture
from physattack.errors import InputError
from physattack.files import derive_seed
from physattack.heldout.leakage import require_apart
from physattack.locator.checking import box_on_sign
from physattack.progress import announce
from physattack.signs.catalogue import Catalogue, SignClass
from physattack.signs.class_names import GTSRB_CLASSES, find_class, gtsrb_labels

_KEPT_MARGIN = 3 * GTSRB_MARGIN
_COMPARED_FRAMES, _COMPARED_CROPS = 12, 6
_NO_DRIVE = ("images", "jpegimages", "img", "frames")


@dataclass(frozen=True)
class Background:
    """`labels` are the model's classes that have a box in it."""

    frame: Frame
    split: Split
    labels: frozenset[int]
    trace: Trace


@dataclass(frozen=True)
class RoadFrames:
    """`signs` are crops that know their frames. `others` counts boxes of no class of the model."""

    signs: list[Photo] = field(default_factory=list)
    backgrounds: list[Background] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    others: int = 0
    files: FileCounts | None = None

    def assembled(self, photos: Sequence[Photo]) -> list[Photo]:
        """Each crop in a frame of its own split that has no such sign, one frame for a drive."""
        frames = {name: self._background_for(own) for name, own in by_drive(photos).items()}
        return [set_into(photo, frames[photo.drive or photo.name]) for photo in photos]

    def _background_for(self, drive: Sequence[Photo]) -> Frame | None:
        """Of a few, that which is most like the crops' own surroundings where they will stand."""
        first, some = drive[0], drive[:: max(1, len(drive) // _COMPARED_CROPS)]
        free = [
            own.frame for own in self.backgrounds
            if own.split is first.split and first.label not in own.labels
        ]  # fmt: skip
        free.sort(key=lambda frame: derive_seed(first.drive, frame.cache_key))

        def seams(frame: Frame) -> float:
            return sum(seam(set_into(photo, frame)) for photo in some)

        return min(free[:_COMPARED_FRAMES], key=seams, default=None)


def _drive_and_split(name: Path) -> tuple[str | None, Split]:
    """A folder is a split if it is named for one, and otherwise a drive."""
    folders = [part for part in name.parent.parts if part.casefold() not in _NO_DRIVE]
    drive = "/".join(part for part in folders if not parse_split(part)) or None
    declared = next(filter(None, map(parse_split, folders)), None)
    return drive, declared or split_of(drive or name.stem)


def _outputs(labels: Sequence[Label], classes: Sequence[str]) -> dict[str, int | None]:
    """For each name in the files. GTSDB's numbers are GTSRB's."""
    names = {label.name for label in labels}
    highest = max((int(name) for name in names if name.isdecimal()), default=0)
    german = gtsrb_labels(classes, highest) if highest < len(GTSRB_CLASSES) else None
    return {
        name: german.get(int(name)) if german and name.isdecimal() else find_class(name, classes)
        for name in names
    }


def _require_apart(backgrounds: Sequence[Background]) -> None:
    seen = (Split.SEARCH, Split.TUNING)
    require_apart(
        [own.trace for own in backgrounds if own.split not in seen],
        [own.trace for own in backgrounds if own.split in seen],
        None,
    )


def _upright_box(label: Label, sign: SignClass, pixels: Pixels, photo: Metadata) -> Box:
    """A label file does not say whether its tool obeyed EXIF orientation, so the picture must."""
    readings = list(dict.fromkeys(label.readings(photo).values()))
    if len(readings) == 1 or label.known_upright(photo):
        return readings[0]
    if sign.likeness and (box := box_on_sign(pixels, sign.likeness, readings)):
        return box
    raise InputError(
        f"its EXIF orientation turns it, and the picture does not show whether the box of "
        f"{label.name} was drawn before or after that. Save it upright, and check its boxes."
    )


def read_road_frames(
    folder: Path, catalogue: Catalogue, read_yaml: ReadYaml, unsealed: bool = False
) -> RoadFrames:
    """Every picture in `folder`, with its boxes. Sealed ones are left out unless `unsealed`."""
    if not folder.is_dir():
        raise InputError(f"data.frames: {folder} is no folder of frames with their boxes.")
    files = [folder / name for name in Archive(folder).names()]
    pictures = [path for path in files if is_picture(path.name)]
    label_files = [
        found for path in files if path.suffix.lower() in SUFFIXES
        if (found := read_label_file(path, read_yaml))
    ]  # fmt: skip
    labels = [label for found in label_files for label in found.labels]
    if not (by_picture := labels_by_photo(labels, pictures)):
        raise InputError(
            f"data.frames: {folder} has {len(pictures)} pictures and no box for any of them. Boxes "
            f"may be in {FORMATS}. For clips, use 'captures import'."
        )
    output_of = _outputs(labels, catalogue.names)
    signs, backgrounds, skipped, sealed = [], [], [], []
    for path in pictures:
        drive, split = _drive_and_split(name := path.relative_to(folder))
        if split is Split.SEALED and not unsealed:
            sealed.append(name.as_posix())
            continue
        known = [(own, output_of[own.name]) for own in by_picture.get(path, ())]
        try:
            whole = Photo(
                name.as_posix(), read_image(path), 0, None, drive or name.as_posix(), split=split
            )
            boxes = [
                (label, _upright_box(own, catalogue[label], whole.pixels, read_metadata(path)))
                for own, label in known if label is not None
            ]  # fmt: skip
        except InputError as error:
            skipped.append(Skipped(name.as_posix(), str(error).removeprefix(f"{path}: ")))
            continue
        frame, trace = Frame(whole.fingerprint, partial(read_image, path)), whole.trace
        backgrounds.append(Background(frame, split, frozenset(n for n, _ in boxes), trace))
        for number, (label, box) in enumerate(boxes):
            sign = replace(
                whole, name=f"{whole.name}#{number}", label=label, box=box, cut_from=trace,
                setting=Setting(frame, lone=drive is None),
            )  # fmt: skip
            signs.append(sign.crop(_KEPT_MARGIN))
    _require_apart(backgrounds)
    others = sum(output_of[own.name] is None for every in by_picture.values() for own in every)

    matched = [own for every in by_picture.values() for own in every]
    sources = {own.source for own in matched}.intersection(files)
    skipped += [
        PassedOver(path.relative_to(folder).as_posix(), "it gives no box to any of the pictures.")
        for path in sorted(set(files) - set(pictures) - sources)
    ]
    unused = {item.file: item.reason for item in skipped} | dict.fromkeys(sealed, "it is sealed.")
    used = {path.relative_to(folder).as_posix() for path in pictures} - unused.keys()
    notes = [f"Boxes of no class of the model: {others}."] if others else []
    if (unmatched := len(labels) - len(matched)) > 0:
        notes.append(f"Boxes for pictures that are not in the folder: {unmatched}.")
    unread = Counter(shape.kind for found in label_files for shape in found.unread)
    notes += [f"Shapes that give no box, each being {kind}: {n}." for kind, n in unread.items()]
    counts = FileCounts.of(used, set(map(str, sources)), unused, notes)
    announce(counts.described(folder))
    return RoadFrames(signs, backgrounds, skipped, others, counts)
