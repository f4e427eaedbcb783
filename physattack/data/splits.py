"""Which drives may be searched on, tuned on, or only judged on."""

import re
from enum import StrEnum

from physattack.files import derive_seed


class Split(StrEnum):
    SEARCH = "search"
    TUNING = "tuning"
    HELD_OUT = "held_out"
    SEALED = "sealed"
    """Only by declaration, and scored only by a sign-off."""


# The reference model was trained against this pattern: changing it would leak its training drives.
_PATTERN = (Split.HELD_OUT, Split.SEARCH, Split.HELD_OUT, Split.TUNING, Split.SEARCH)
_SPELLINGS = {
    "search": Split.SEARCH, "train": Split.SEARCH, "training": Split.SEARCH,
    "tuning": Split.TUNING, "tune": Split.TUNING, "val": Split.TUNING, "valid": Split.TUNING,
    "validation": Split.TUNING, "heldout": Split.HELD_OUT, "holdout": Split.HELD_OUT,
    "test": Split.HELD_OUT, "testing": Split.HELD_OUT, "sealed": Split.SEALED,
}  # fmt: skip


def plain_name(name: str) -> str:
    """One spelling for a drive or device: 'Route 07' and 'route-7' are the same."""
    parts = re.findall(r"\d+|[^\W\d_]+", name.casefold())
    joined = " ".join(str(int(part)) if part.isdecimal() else part for part in parts)
    return re.sub(r"(?<=\D) (?=\D)", "", joined)


def split_of(drive: str) -> Split:
    """A drive's split, from its name alone: no seed and no other drive can move it."""
    name = plain_name(drive)
    number = re.search(r"\d+$", name)
    return _PATTERN[(int(number[0]) if number else derive_seed(name)) % len(_PATTERN)]


def parse_split(text: str) -> Split | None:
    """The split that a user's word names, or None if it names none."""
    return _SPELLINGS.get(re.sub(r"[\W_]+", "", text.casefold()))
