"""The labelled files of a data set before they are decoded, and the parts that it may have."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal, TypeVar

from physattack.data.codecs.images import IMAGE_SUFFIXES
from physattack.data.files.tables import Box
from physattack.data.splits import Split

Part = Literal["train", "test"]
Item = TypeVar("Item")

_OTHER_PICTURES = (
    ".jxl", ".jp2", ".j2k", ".tga", ".exr", ".hdr", ".psd", ".svg", ".dng", ".cr2", ".cr3", ".nef",
    ".arw", ".raf", ".raw",
)  # fmt: skip
# TTTTT_FFFFF from the publishers; Kaggle puts the class number in front.
_GTSRB_FRAME = re.compile(r"(?:\d{5}_)?(\d{5})_\d{5}")


@dataclass(frozen=True)
class LabelledFile:
    """A labelled file that has not been decoded yet. A `precropped` one is in GTSRB's layout,
    whose lists also give the picture's width and height: its `listed_size`.

    A label that `is_class_id` is known to be no speed limit. A box `in_shares` runs from 0 to 1.
    """

    file: str
    label: str
    box: Box | None = None
    drive: str | None = None
    device: str = "unknown"
    split: Split | None = None
    precropped: bool = False
    listed_size: tuple[float, float] | None = None
    is_class_id: bool = False
    in_shares: bool = False
    distance_m: float | None = None
    time_s: float | None = None


@dataclass
class Listing:
    """Every file that was found is among the `entries`, or the `lists` that label them, or is
    `passed_over` as no labelled picture, or is `set_aside` for another use. Both give reasons.

    `classes` are the names that the set declares, in its order. `embedded` reads each picture that
    lies inside a list.
    """

    entries: list[LabelledFile] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)
    set_aside: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    classes: tuple[str, ...] = ()
    embedded: dict[str, Callable[[], bytes]] = field(default_factory=dict)

    def keep(self, wanted: Callable[[LabelledFile], bool], reason: str) -> None:
        """Set the other entries aside."""
        self.set_aside |= {entry.file: reason for entry in self.entries if not wanted(entry)}
        self.entries = list(filter(wanted, self.entries))


def is_picture(name: str) -> bool:
    """By its suffix, whether or not that format can be read."""
    return name.lower().endswith(IMAGE_SUFFIXES + _OTHER_PICTURES)


def gtsrb_drive(file: str, label: str) -> str | None:
    frame = _GTSRB_FRAME.fullmatch(PurePosixPath(file).stem)
    return f"{label.zfill(5)}/{frame[1]}" if frame else None


def words_in(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def part_named_in(name: str) -> str | None:
    words = words_in(name)
    if words & {"test", "testing"}:
        return "test"
    if words & {"val", "valid", "validation"}:
        return "validation"
    return "train" if words & {"train", "training"} else None


def of_part(parts: Mapping[Item, str | None], part: Part) -> list[Item]:
    """The wanted part, or all where none is named for it. Validation can stand for test."""
    for wanted in (part, "validation" if part == "test" else part):
        if wanted in parts.values():
            return [item for item, found in parts.items() if found == wanted]
    return list(parts)
