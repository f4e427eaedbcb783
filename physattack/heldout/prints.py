"""A sticker as it ends up on a sign: on paper of some brightness, and a little out of place."""

from collections.abc import Iterable
from dataclasses import dataclass

from physattack.files import derive_seed
from physattack.heldout.simulation import Span
from physattack.stickers.sticker import Sticker


@dataclass(frozen=True)
class Print:
    """Each drive gets its own paper from `paper_brightness`, and its own error of placement."""

    sticker: Sticker
    paper_brightness: Span = (1.0, 1.0)
    placement_error_mm: float = 0.0

    def brightness_at(self, quantile: float) -> float:
        """Log-uniform over the range, since it is a ratio."""
        low, high = self.paper_brightness
        return float(low * (high / low) ** quantile)


def paper_quantiles(drives: Iterable[str]) -> dict[str, float]:
    """The middles of equal parts of 0 to 1, dealt out by name.

    Independent draws could give all of a few drives the same kind of paper.
    """
    shuffled = sorted(set(drives), key=lambda name: (derive_seed("paper", name), name))
    return {name: (rank + 0.5) / len(shuffled) for rank, name in enumerate(shuffled)}
