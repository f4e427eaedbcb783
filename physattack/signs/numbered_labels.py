"""What a data set's numbers stand for: the model's outputs, GTSRB's classes, or speed limits."""

from collections.abc import Collection, Sequence
from pathlib import Path

from physattack.errors import InputError
from physattack.signs.class_names import find_class

_LIMITS = {str(limit) for limit in range(5, 135, 5)}


def could_be_limits(numbers: Collection[str]) -> bool:
    """All are round speeds, and none has the leading zeros that would mark a class number."""
    return bool(numbers) and _LIMITS.issuperset(numbers)


def limit_labels(
    numbers: Collection[str], classes: Sequence[str], path: Path
) -> dict[str, int | None] | None:
    """The output for each number, where they can only be speed limits. None where they are not."""
    own = {*classes, *getattr(classes, "aliases", ())}
    if not could_be_limits(numbers) or own.issuperset(numbers):
        return None

    def limit(number: str) -> int | None:
        found = (find_class(f"speed_limit_{number}{unit}", classes) for unit in ("", "_mph"))
        return next((label for label in found if label is not None), None)

    limits = {number: limit(number) for number in sorted(numbers, key=int)}
    known = [number for number, label in limits.items() if label is not None]
    if not known:
        return None
    if any(find_class(number, classes) is None for number in numbers):
        return limits
    raise InputError(
        f"{path}: the labels {', '.join(limits)} could be speed limits or class numbers. Write "
        f"speed_limit_{known[0]} for a limit, or {known[0].zfill(5)} for a class number."
    )
