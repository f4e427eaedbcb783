"""What became of every file of a data set: it was used, or skipped for a reason."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from physattack.data.files.file_names import printable

_REASONS_SHOWN = 8
OTHER_CLASS, OTHER_SPLIT = "it shows another class.", "it belongs to another split."
_NEVER_WANTED = {OTHER_CLASS: "of other classes", OTHER_SPLIT: "of other splits"}
"""These files are counted apart from those that were lost."""


@dataclass(frozen=True)
class Skipped:
    """An input that took no part in a result, and why."""

    file: str
    reason: str


class PassedOver(Skipped):
    """A skipped file that is no labelled picture, so that the data set lost nothing by it."""


@dataclass(frozen=True)
class SkipReason:
    reason: str
    count: int
    example: str


@dataclass(frozen=True)
class FileCounts:
    """`found` is `used` and `skipped` together, and the `reasons` share out the skipped.

    Of the used files, so many are `lists` of labels. `notes` say what a reader assumed.
    """

    found: int
    used: int
    skipped: int
    lists: int
    reasons: tuple[SkipReason, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        pictures: Collection[str],
        lists: Collection[str],
        unused: Mapping[str, str],
        notes: Iterable[str] = (),
    ) -> Self:
        """From the `pictures` and `lists` that were used, and each other file's reason."""
        examples = {reason: file for file, reason in reversed(list(unused.items()))}
        return cls(
            found=len({*pictures, *lists, *unused}),
            used=len(pictures) + len(lists),
            skipped=len(unused),
            lists=len(lists),
            reasons=tuple(
                SkipReason(printable(reason), count, printable(examples[reason]))
                for reason, count in Counter(unused.values()).most_common()
            ),
            notes=tuple(map(printable, dict.fromkeys(notes))),
        )

    def __post_init__(self) -> None:
        if self.found != self.used + self.skipped:
            raise ValueError(f"the counts of files do not add up: {self}")

    def lines(self) -> list[str]:
        """The counts, then the commonest reasons, then the notes."""
        lists = f" ({self.lists} of them labels)" if self.lists else ""
        reasons = [own for own in self.reasons if own.reason not in _NEVER_WANTED]
        skipped = sum(own.count for own in reasons)
        others = "".join(
            f"{own.count} {_NEVER_WANTED[own.reason]}, "
            for own in self.reasons
            if own.reason in _NEVER_WANTED
        )
        lines = [f"{self.found} files found, {self.used} used{lists}, {others}{skipped} skipped."]
        for own in reasons[:_REASONS_SHOWN]:
            more = f" and {own.count - 1} more" if own.count > 1 else ""
            lines.append(f"Skipped {own.example}{more}: {own.reason}")
        if rest := sum(own.count for own in reasons[_REASONS_SHOWN:]):
            lines.append(f"Skipped {rest} more for other reasons.")
        return [*lines, *self.notes]

    def described(self, name: object) -> str:
        return f"{name}: " + "\n  ".join(self.lines())
