"""Class names, and how what users type maps to a model's outputs."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from physattack.errors import InputError, did_you_mean

GTSRB_CLASSES = (
    "speed_limit_20", "speed_limit_30", "speed_limit_50", "speed_limit_60", "speed_limit_70",
    "speed_limit_80", "end_of_speed_limit_80", "speed_limit_100", "speed_limit_120",
    "no_overtaking", "no_overtaking_by_trucks", "priority_at_next_junction", "priority_road",
    "yield", "stop", "no_vehicles", "no_trucks", "no_entry", "general_caution", "bend_left",
    "bend_right", "double_bend", "uneven_road", "slippery_road", "road_narrows_right",
    "road_works", "traffic_signals", "pedestrians", "children", "cyclists", "ice_or_snow",
    "wild_animals", "end_of_all_limits", "turn_right_ahead", "turn_left_ahead", "ahead_only",
    "ahead_or_right", "ahead_or_left", "keep_right", "keep_left", "roundabout",
    "end_of_no_overtaking", "end_of_no_overtaking_by_trucks",
)  # fmt: skip

MISSED_CLASS = "(missed)"
"""The class that follows a detector's own: no detection matches the sign."""
REJECTED_CLASS = "(rejected)"
"""The last class of a reader that can refuse to answer."""
NON_READINGS = (MISSED_CLASS, REJECTED_CLASS)

_SYNONYMS = {
    "give_way": "yield", "stop_sign": "stop", "do_not_enter": "no_entry", "donotenter": "no_entry",
}  # fmt: skip


class ClassNames(tuple[str, ...]):
    """A model's names in output order. `aliases` gives the label for each other name.

    Only where they may be `german` can GTSRB's class numbers stand for the names.
    """

    aliases: dict[str, int]
    german: bool

    def __new__(
        cls, names: Iterable[str], aliases: Mapping[str, int] | None = None, german: bool = True
    ) -> Self:
        own = super().__new__(cls, names)
        own.aliases = {canonical(alias): label for alias, label in (aliases or {}).items()}
        own.german = german
        return own


def canonical(name: str | int) -> str:
    """One spelling per class: 'Speed limit (30km/h)' and 'limit-30' give 'speed_limit_30'."""
    words = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")
    if words.isdecimal() and not str(name).strip().startswith("-"):
        return str(int(words))
    if limit := re.fullmatch(r"(?:speed_?limit|limit|speed)_?(\d+)(?:_?km_?h|_?(mph))?", words):
        return f"speed_limit_{limit[1]}{'_mph' if limit[2] else ''}"
    return str(name) if words.isdecimal() else _SYNONYMS.get(words, words)


def find_class(name: str | int, classes: Sequence[str]) -> int | None:
    """The output index for a name, an alias or a number, in that order."""
    names, wanted = [canonical(known) for known in classes], canonical(name)
    if wanted in names:
        return names.index(wanted)
    if isinstance(classes, ClassNames) and wanted in classes.aliases:
        return classes.aliases[wanted]
    if isinstance(classes, ClassNames) and any(map(str.isdecimal, classes.aliases)):
        return None  # the catalogue has numbers of its own, and this is not one of them
    return int(wanted) if wanted.isdecimal() and int(wanted) < len(names) else None


def gtsrb_labels(classes: Sequence[str], highest: int) -> dict[int, int] | None:
    """The output for each GTSRB number, where the model has GTSRB's classes in another order, or
    only some of them. None where a data set's numbers, up to `highest`, are simply the outputs.
    """
    found = {number: find_class(name, classes) for number, name in enumerate(GTSRB_CLASSES)}
    named = {number: label for number, label in found.items() if label is not None}
    # In a larger model that has them elsewhere, such as COCO's, number 14 is not the stop sign.
    # LISA's are as many, but they are signs, and have numbers of their own.
    larger = len(set(classes) - set(NON_READINGS)) > len(GTSRB_CLASSES)
    foreign = isinstance(classes, ClassNames) and not classes.german and len(named) > 1
    if larger and not foreign and any(n != label for n, label in named.items()):
        return named
    if isinstance(classes, ClassNames) and not classes.german:
        return None
    if highest < len(classes) and (
        2 * len(named) <= len(classes) or all(number == label for number, label in named.items())
    ):
        return None
    numbered = {int(name): label for label, name in enumerate(classes) if name.isdecimal()}
    return numbered | named


def require_class(name: str | int, classes: Sequence[str], where: str) -> int:
    index = find_class(name, classes)
    if index is None:
        raise InputError(
            f"{where}: the model has no class '{name}' (its ids run from 0 to "
            f"{len(classes) - 1}). {did_you_mean(str(name), classes)}"
        )
    return index
