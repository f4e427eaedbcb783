"""Class names, and how what users type maps to a model's outputs."""

import re
import unicodedata
from collections.abc import Sequence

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

_SYNONYMS = {"give_way": "yield", "stop_sign": "stop", "do_not_enter": "no_entry"}


def canonical(name: str | int) -> str:
    """One spelling per class: 'Speed limit (30km/h)' and 'limit-30' give 'speed_limit_30'."""
    words = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")
    if words.isdecimal() and not str(name).strip().startswith("-"):
        return str(int(words))
    if limit := re.fullmatch(r"(?:speed_?limit|limit|speed)_?(\d+)(?:_?km_?h)?", words):
        return f"speed_limit_{limit[1]}"
    return str(name) if words.isdecimal() else _SYNONYMS.get(words, words)


def speed_limit_kmh(name: str) -> float | None:
    """The limit that a class name announces, if it is a speed limit."""
    limit = re.fullmatch(r"speed_limit_(\d+)", canonical(name))
    return float(limit[1]) if limit else None


def find_class(name: str | int, classes: Sequence[str]) -> int | None:
    """The output index for a class name or number. A name in `classes` wins over a number."""
    names, wanted = [canonical(known) for known in classes], canonical(name)
    if wanted in names:
        return names.index(wanted)
    if wanted.isdecimal():
        return int(wanted) if int(wanted) < len(names) else None
    if wanted in GTSRB_CLASSES and sorted(names) == sorted(map(str, range(len(GTSRB_CLASSES)))):
        return names.index(str(GTSRB_CLASSES.index(wanted)))
    return None


def find_gtsrb_class(number: int, classes: Sequence[str]) -> int | None:
    """The output index for a GTSRB class, for models that know only some of them too."""
    if not 0 <= number < len(GTSRB_CLASSES):
        return None
    names = [canonical(known) for known in classes]
    for name in (GTSRB_CLASSES[number], str(number)):
        if name in names:
            return names.index(name)
    # Other names for all 43 (another language, say) are taken to be in GTSRB's order.
    return number if len(names) == len(GTSRB_CLASSES) else None


def require_class(name: str | int, classes: Sequence[str], where: str) -> int:
    index = find_class(name, classes)
    if index is None:
        raise InputError(
            f"{where}: the model has no class '{name}' (its ids run from 0 to "
            f"{len(classes) - 1}). {did_you_mean(str(name), classes)}"
        )
    return index
