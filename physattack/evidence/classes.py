"""Clean accuracy class by class: a mean can hide a class that is no longer read at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from scipy.special import bdtr

from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import TAIL

MAX_CLASS_DROP = 0.1
_FEWEST_LOST = 3


@dataclass(frozen=True)
class ClassChange:
    """Of the class's `images`, `before` were read correctly by the earlier model.

    The later model `lost` some of those and `gained` others. It reads the lost ones most often as
    `read_as`, `read_as_count` times; `read_as` is None if it lost none.
    """

    name: str
    images: int
    before: int
    lost: int
    gained: int
    read_as: str | None
    read_as_count: int

    @property
    def after(self) -> int:
        return self.before - self.lost + self.gained

    @property
    def drop(self) -> float:
        return (self.lost - self.gained) / self.images

    def fell(self, limit: float) -> bool:
        """By more than `limit`, and by more than luck (McNemar's exact test).

        That test cannot judge a class of under six images, so losing half of a class counts too.
        """
        unlikely = bdtr(self.gained, self.lost + self.gained, 0.5) < TAIL
        halved = self.lost - self.gained >= _FEWEST_LOST and self.drop >= 0.5
        return self.drop > limit and bool(unlikely or halved)

    def __str__(self) -> str:
        if self.read_as is None:
            reading = ""
        else:
            verb = "rejected" if self.read_as == Outcome.REJECTED else f"read as {self.read_as}"
            reading = f", and {self.read_as_count} of the {self.lost} lost are now {verb}"
        moved = "fell" if self.drop > 0 else "went"
        return (
            f"{self.name} {moved} from {self.before / self.images:.1%} "
            f"to {self.after / self.images:.1%} ({self.before} to {self.after} of {self.images} "
            f"images{reading})"
        )


def class_changes(
    before: pd.DataFrame, after: pd.DataFrame, classes: Sequence[str]
) -> list[ClassChange]:
    """From two models' `outcome` on the same images, the largest drop first.

    `classes` names the `label` and `predicted` of `after`: the models' orders may differ.
    """
    right = after["outcome"] == Outcome.CORRECT
    was_right = before["outcome"].to_numpy() == Outcome.CORRECT
    readings = after["predicted"].map(classes.__getitem__)
    paired = pd.DataFrame({
        "before": was_right,
        "lost": was_right & ~right,
        "gained": ~was_right & right,
        "read_as": readings.where(after["outcome"] != Outcome.REJECTED, Outcome.REJECTED.value),
    })  # fmt: skip
    changes = []
    for label, rows in paired.groupby(after["label"]):
        counts = rows["read_as"][rows["lost"]].value_counts()
        changes.append(
            ClassChange(
                name=classes[int(str(label))],
                images=len(rows),
                before=int(rows["before"].sum()),
                lost=int(rows["lost"].sum()),
                gained=int(rows["gained"].sum()),
                read_as=str(counts.index[0]) if len(counts) else None,
                read_as_count=int(counts.iloc[0]) if len(counts) else 0,
            )
        )
    return sorted(changes, key=lambda change: (-change.drop, -change.images))
